// Turns one stream's frames back into records. A record within a frame is read where it lies; one
// that spans frames is copied together, and appears with its last fragment. It does no I/O.
//
//     Unread unread = {frame.body, (frame.header.flags & proto::kContinues) != 0};
//     while (reader.Peek(unread, record) == RecordReader::kRecord) {
//       Use(record);
//       reader.Pop(unread);
//     }

#ifndef XRCBUS_CORE_STREAM_RECORD_READER_H_
#define XRCBUS_CORE_STREAM_RECORD_READER_H_

#include <cstddef>
#include <string_view>

#include "core/stream/frame_pool.h"
#include "proto/frame.h"
#include "proto/record.h"

namespace xrcbus::core {

// What is left of a data frame.
struct Unread {
  std::string_view body;
  bool continues = false;
  bool describes = false;
};

inline Unread UnreadOf(const proto::Frame& frame) {
  return {{frame.body.data(), frame.body.size()},
          (frame.header.flags & proto::kContinues) != 0,
          (frame.header.flags & proto::kDescribes) != 0};
}

// Whether a record's sizes agree, and are within the limits. It reads only the header.
inline bool IsValidHeader(proto::Record record, size_t max_payload) {
  const size_t head = record.head_size();
  return head <= record.size() && head <= proto::kMaxRecordOverhead &&
         record.size() - head <= max_payload;
}

class RecordReader {
 public:
  enum Step {
    kRecord,
    kEndOfFrame,
    kMalformed,
  };

  explicit RecordReader(size_t max_payload) : max_payload_(max_payload) {}

  // Gives the same record until Pop.
  Step Peek(Unread& unread, proto::Record& record) {
    if (size_ == 0 && !unread.continues && unread.body.size() >= proto::kRecordHeaderSize) {
      record = proto::Record(unread.body.data());
      if (record.size() <= unread.body.size()) return ValidInFrame(record) ? kRecord : kMalformed;
    }
    return size_ == 0 && unread.body.empty() ? kEndOfFrame : Reassemble(unread, record);
  }

  // Whether `body`, which follows a record that was not reassembled, starts with another such.
  bool StartsWithRecord(std::string_view body) const {
    const proto::Record record(body.data());
    return body.size() >= proto::kRecordHeaderSize && record.size() <= body.size() &&
           ValidInFrame(record);
  }

  void Pop(Unread& unread) {
    if (size_ == 0) {
      unread.body.remove_prefix(proto::Record(unread.body.data()).size());
    } else {
      size_ = 0;
      blob_.reset();
    }
  }

  size_t max_payload() const { return max_payload_; }
  // The owner of the record from Peek; null if that lies in its frame.
  const Blob& blob() const { return blob_; }

 private:
  // IsValidHeader, for a record that ends within its frame.
  bool ValidInFrame(proto::Record record) const {
    static_assert(proto::kMaxFrameSize <= proto::kMaxRecordOverhead);
    return record.consistent() && record.payload().size() <= max_payload_;
  }
  Step Reassemble(Unread& unread, proto::Record& record);

  const size_t max_payload_;
  Blob blob_;
  size_t size_ = 0;  // Of the record in blob_.
  size_t filled_ = 0;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_RECORD_READER_H_
