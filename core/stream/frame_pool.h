// Buffers for the bodies of frames. The last one given back is the next one taken, so that a light
// load stays in the cache.

#ifndef XRCBUS_CORE_STREAM_FRAME_POOL_H_
#define XRCBUS_CORE_STREAM_FRAME_POOL_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/frame.h"
#include "proto/record.h"

namespace xrcbus::core {

// The memory of a record that is larger than a frame, shared by all who hold the record.
using Blob = std::shared_ptr<char[]>;

// Unregistered, and grows as needed. It counts what it has handed out, for its user to bound.
class FramePool {
 public:
  static constexpr size_t kBufferSize = proto::kMaxFrameSize;
  static constexpr size_t kLead = proto::kRecordHeaderSize;  // More bytes, just before a buffer.

  FramePool() = default;
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  // Every buffer must have been given back.
  ~FramePool() {
    for (const Buffer* buffer : free_) delete buffer;
  }

  char* Take() {
    if (free_.empty()) free_.push_back(new Buffer);
    Buffer* const buffer = free_.back();
    free_.pop_back();
    unused_ = std::min(unused_, free_.size());
    buffer->holders = 1;
    bytes_ += sizeof(Buffer);
    return buffer->bytes.data() + kLead;
  }

  // Adds a holder to a buffer that is taken. Each holder gives it back.
  static char* Share(char* bytes) {
    ++BufferOf(bytes)->holders;
    return bytes;
  }

  void Give(char* bytes) {
    if (--BufferOf(bytes)->holders > 0) return;
    free_.push_back(BufferOf(bytes));
    bytes_ -= sizeof(Buffer);
  }

  // A large record is counted, once, from its first Hold until as many Drops.
  void Hold(const Blob& record) {
    if (held_[record.get()]++ == 0) CountBlob(proto::Record(record.get()).size());
  }
  void Drop(const Blob& record) {
    const auto found = held_.find(record.get());
    if (--found->second > 0) return;
    CountBlob(-ptrdiff_t{proto::Record(record.get()).size()});
    held_.erase(found);
  }
  bool Holds(const Blob& record) const { return held_.contains(record.get()); }
  template <typename Visit>
  void ForEachHeld(Visit visit) const {
    for (const auto& [record, holders] : held_) visit(proto::Record(record));
  }

  // Buffers that are taken and large records that are held; the second alone; buffers that are
  // free.
  size_t bytes() const { return bytes_; }
  size_t blob_bytes() const { return blob_bytes_; }
  size_t spare_bytes() const { return free_.size() * sizeof(Buffer); }

  // Frees the buffers that nobody has needed since the last call, but for a few.
  void Trim() {
    constexpr size_t kKept = 4;
    for (; unused_ > kKept; --unused_) {
      delete free_.back();
      free_.pop_back();
    }
    unused_ = free_.size();
  }

 private:
  // The bytes lie in their cache lines as a body does in a frame, which makes copies quicker.
  struct alignas(64) Buffer {
    size_t holders;
    std::array<char, kLead + kBufferSize> bytes;
  };
  static_assert(offsetof(Buffer, bytes) + kLead == proto::kFrameHeaderSize);

  static Buffer* BufferOf(char* bytes) {
    return reinterpret_cast<Buffer*>(bytes - kLead - offsetof(Buffer, bytes));
  }

  void CountBlob(ptrdiff_t size) {
    bytes_ += size;
    blob_bytes_ += size;
  }

  std::vector<Buffer*> free_;
  size_t bytes_ = 0;
  size_t blob_bytes_ = 0;
  absl::flat_hash_map<const char*, size_t> held_;
  size_t unused_ = 0;  // The low-water mark of free_.size().
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_FRAME_POOL_H_
