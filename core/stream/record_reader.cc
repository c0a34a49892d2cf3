#include "core/stream/record_reader.h"

#include <cstring>

namespace xrcbus::core {

RecordReader::Step RecordReader::Reassemble(Unread& unread, proto::Record& record) {
  if (size_ == 0) {
    if (unread.continues || unread.body.size() < proto::kRecordHeaderSize) return kMalformed;
    const proto::Record head(unread.body.data());
    if (!IsValidHeader(head, max_payload_)) return kMalformed;
    size_ = head.size();
    filled_ = 0;
    blob_ = std::make_shared_for_overwrite<char[]>(size_);
  } else if (!unread.body.empty() && !unread.continues) {
    return kMalformed;
  }
  if (unread.body.size() > size_ - filled_) return kMalformed;
  if (!unread.body.empty()) {
    std::memcpy(blob_.get() + filled_, unread.body.data(), unread.body.size());
    filled_ += unread.body.size();
    unread.body = {};
  }
  if (filled_ < size_) return kEndOfFrame;
  record = proto::Record(blob_.get());
  return kRecord;
}

}  // namespace xrcbus::core
