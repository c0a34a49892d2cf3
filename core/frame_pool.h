// Buffers for the bodies of frames. The last one given back is the next one taken, so that a light
// load stays in the cache.

#ifndef XRCBUS_CORE_FRAME_POOL_H_
#define XRCBUS_CORE_FRAME_POOL_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "proto/frame.h"

namespace xrcbus::core {

// The memory of a record that is larger than a frame, shared by all who hold the record.
using Blob = std::shared_ptr<char[]>;

// Unregistered, and grows as needed: what uses it is bounded by credit or by a budget.
class FramePool {
 public:
  static constexpr size_t kBufferSize = proto::kMaxFrameSize;

  FramePool() = default;
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  // Every buffer must have been given back.
  ~FramePool() {
    for (char* buffer : free_) delete[] buffer;
  }

  char* Take() {
    if (free_.empty()) return new char[kBufferSize];
    char* buffer = free_.back();
    free_.pop_back();
    unused_ = std::min(unused_, free_.size());
    return buffer;
  }

  void Give(char* buffer) { free_.push_back(buffer); }

  // Frees the buffers that nobody has needed since the last call, but for a few.
  void Trim() {
    constexpr size_t kKept = 4;
    for (; unused_ > kKept; --unused_) {
      delete[] free_.back();
      free_.pop_back();
    }
    unused_ = free_.size();
  }

 private:
  std::vector<char*> free_;
  size_t unused_ = 0;  // The low-water mark of free_.size().
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_FRAME_POOL_H_
