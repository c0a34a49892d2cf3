#include "client/publish/unconfirmed.h"

#include <algorithm>

namespace xrcbus::client {

uint64_t Unconfirmed::OffsetOf(core::SendStream& out, uint64_t sequence) const {
  uint64_t offset = acked_;
  for (uint64_t i = std::max<uint64_t>(1, out.acked()); i < sequence; ++i)
    offset += out.at(i).size + out.at(i).tail.size();
  return offset;
}

void Unconfirmed::Keep(std::string_view body) {
  acked_ += body.size();
  if (acked_ <= confirmed_) return;
  if (copies_.empty() || copies_.back().size + body.size() > proto::kMaxFrameSize) {
    if (spare_.empty())
      spare_.push_back(std::make_unique_for_overwrite<char[]>(proto::kMaxFrameSize));
    copies_.push_back({std::move(spare_.back())});
    spare_.pop_back();
    unused_ = std::min(unused_, spare_.size());
  }
  Copy& copy = copies_.back();
  proto::CopyBytes(copy.bytes.get() + copy.size, body);
  copy.size += body.size();
  copy.end = acked_;
}

void Unconfirmed::Confirm(uint64_t offset) {
  confirmed_ = std::max(confirmed_, offset);
  for (; !copies_.empty() && copies_.front().end <= confirmed_; copies_.pop_front())
    spare_.push_back(std::move(copies_.front().bytes));
}

void Unconfirmed::Trim() {
  spare_.resize(spare_.size() - unused_);
  unused_ = spare_.size();
}

std::string Unconfirmed::Bytes(core::SendStream& out) const {
  std::string bytes;
  for (size_t i = 0; i < copies_.size(); ++i) bytes.append(copies_[i].bytes.get(), copies_[i].size);
  const uint64_t begin = acked_ - bytes.size();
  for (uint64_t i = std::max<uint64_t>(1, out.acked()); i < out.end(); ++i) {
    const core::SendStream::Frame& frame = out.at(i);
    std::string_view rest = frame.blob ? frame.tail : std::string_view(frame.body, frame.size);
    if (frame.blob != nullptr && frame.claims > 0) rest = out.LargeRecordFrom(i);
    // A record that is still claimed is padding, and its payload may be being written.
    while (frame.claims > 0 && !rest.empty()) {
      const proto::Record record(rest.data());
      const size_t unread =
          record.type() == proto::RecordType::kPadding ? record.payload().size() : 0;
      bytes.append(rest.substr(0, record.size() - unread)).append(unread, '\0');
      rest.remove_prefix(record.size());
    }
    bytes += rest;
  }
  return bytes.erase(0, confirmed_ - begin);
}

}  // namespace xrcbus::client
