// Consecutive messages of one frame that all go to the same subscriptions. Under load most messages
// are in one, and it is copied whole instead of a message at a time. A long one is copied just
// once, and is then a frame of each subscriber's stream.

#ifndef XRCBUS_BROKER_STORE_RECORD_BATCH_H_
#define XRCBUS_BROKER_STORE_RECORD_BATCH_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "proto/frame.h"
#include "proto/record.h"

namespace xrcbus::broker {

class RecordBatch {
 public:
  static constexpr size_t kLong = proto::kMaxFrameSize / 2;

  RecordBatch(const char* data, uint64_t first_position)
      : data_(data), first_position_(first_position) {
    offsets_[0] = 0;
  }

  // Adds `count` records of one size. They must lie within one frame.
  void Add(size_t size, size_t count = 1) {
    size_t offset = bytes();
    for (size_t i = count_ + 1; i <= count_ + count; ++i)
      offsets_[i] = static_cast<uint16_t>(offset += size);
    count_ += count;
  }

  size_t count() const { return count_; }
  size_t bytes() const { return offsets_[count_]; }
  // Of records `first` up to but not including `end`.
  size_t bytes(size_t first, size_t end) const { return offsets_[end] - offsets_[first]; }
  proto::Record record(size_t index) const { return proto::Record(data_ + offsets_[index]); }
  uint64_t position(size_t index) const { return first_position_ + index; }

  // The end of the records from `first` on that fit in `room`.
  size_t Fit(size_t first, size_t room) const {
    if (bytes(first, count_) <= room) return count_;
    const auto* beyond =
        std::upper_bound(&offsets_[first], &offsets_[count_], offsets_[first] + room);
    return beyond - offsets_.data() - 1;
  }

  void Copy(size_t first, size_t end, char* out, uint32_t subscription) const {
    const size_t base = offsets_[first];
    const uint64_t first_position = first_position_;
    proto::CopyBytes(out, {data_ + base, bytes(first, end)});
    for (size_t i = first; i < end; ++i) {
      proto::Readdress(out + (offsets_[i] - base), subscription, 0, first_position + i);
    }
  }

  // Whether it is worth a frame of its own.
  bool is_long() const { return bytes() >= kLong; }
  // Copies all of it, with its positions, to a buffer of the shard's FramePool.
  void ShareIn(char* buffer, uint32_t subscription) {
    Copy(0, count_, buffer, subscription);
    shared_ = buffer;
  }
  // Null until then.
  char* shared() const { return shared_; }

 private:
  const char* const data_;
  char* shared_ = nullptr;
  const uint64_t first_position_;
  size_t count_ = 0;
  std::array<uint16_t, proto::kMaxFrameSize / proto::kRecordHeaderSize + 1> offsets_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_STORE_RECORD_BATCH_H_
