// The tail of a shard's log, in unregistered memory. Small records are copied into chunks, and
// large ones are shared. It forgets a segment, at most a chunk or one large record, at a time.

#ifndef XRCBUS_BROKER_STORE_RECORD_LOG_H_
#define XRCBUS_BROKER_STORE_RECORD_LOG_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "broker/store/record_batch.h"
#include "broker/store/record_run.h"
#include "core/base/check.h"
#include "core/base/ring.h"

namespace xrcbus::broker {

class RecordLog {
 public:
  // The first message will have the position after `position`.
  explicit RecordLog(uint64_t position)
      : forgotten_(position), last_(position), next_(position + 1) {}

  // The time of the messages that are appended from now on. It never goes back.
  uint64_t time_ns() const { return time_ns_; }
  void SetTime(uint64_t time_ns) { time_ns_ = std::max(time_ns_, time_ns); }

  // The position of the newest message, and that of the next. Only a leap leaves any between them.
  uint64_t last() const { return last_; }
  uint64_t next() const { return next_; }
  void LeapTo(uint64_t next) {
    XRCBUS_CHECK(next >= next_);
    next_ = next;
  }
  void Append(proto::Record record, const core::Blob& blob, Audience audience = {}) {
    const size_t size = record.size();
    if (time_ns_ != last_time_ns_) WriteTime();
    if (size > room_ || blob != nullptr) return AppendInNewSegment(record, blob, audience);
    proto::CopyBytes(write_, record.bytes());
    Stamp(write_, audience);
    Wrote(size);
  }
  void Append(const RecordBatch& batch);

  size_t bytes() const { return bytes_; }
  // It holds every message after this position, and none before.
  uint64_t forgotten() const { return forgotten_; }
  uint64_t forgotten_time_ns() const { return forgotten_time_ns_; }

  // The segment that has the message after `position`, which must be from forgotten() to before
  // last(). It is valid until the log changes. The newest segment may yet grow.
  RecordRun After(uint64_t position) const { return Run(IndexAfter(position)); }
  // The position that the messages from `time_ns` on come after.
  uint64_t PositionAt(uint64_t time_ns) const;

  void ForgetOldestSegment();

 private:
  static constexpr size_t kChunkSize = size_t{64} << 10;

  // It starts with a message.
  struct Segment {
    core::Blob owner;
    const char* data = nullptr;
    size_t size = 0;
    bool large = false;
    uint64_t after = 0;  // The position before its first message.
    uint64_t time_ns = 0;
    uint64_t earlier_time_ns = 0;  // Of the message before it.
  };

  void Stamp(char* copy, Audience audience) {
    proto::Readdress(copy, audience.number, audience.flags, last_ = next_++);
    last_time_ns_ = time_ns_;
  }
  void Wrote(size_t size) {
    write_ += size;
    room_ -= size;
    open_->size += size;
    bytes_ += size;
    // The log is far larger than any cache, and the next message should not wait for memory.
    __builtin_prefetch(write_ + std::min<size_t>(room_, 192), 1);
    __builtin_prefetch(write_ + std::min<size_t>(room_, 256), 1);
  }
  void WriteTime();
  void AppendInNewSegment(proto::Record record, const core::Blob& blob, Audience audience);
  size_t IndexAfter(uint64_t position) const;
  RecordRun Run(size_t index) const;

  core::Ring<Segment> segments_;
  uint64_t forgotten_;
  uint64_t forgotten_time_ns_ = 0;
  uint64_t last_;
  uint64_t next_;
  uint64_t last_time_ns_ = 0;
  uint64_t time_ns_ = 0;
  size_t bytes_ = 0;
  core::Blob chunk_;  // Being filled. Segments on both sides of a large record share it.
  core::Blob spare_;
  char* write_ = nullptr;
  size_t room_ = 0;          // In the open segment; zero with none.
  Segment* open_ = nullptr;  // Valid while room_ > 0.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_STORE_RECORD_LOG_H_
