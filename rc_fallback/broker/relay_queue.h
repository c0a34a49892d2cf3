// Frames that other threads have made for an RC connection, waiting for room on it. This hop is
// what RC costs with several shards; XRC has none.

#ifndef XRCBUS_RC_FALLBACK_BROKER_RELAY_QUEUE_H_
#define XRCBUS_RC_FALLBACK_BROKER_RELAY_QUEUE_H_

#include <cstddef>

#include "core/base/ring.h"
#include "core/stream/frame_pool.h"
#include "core/stream/link.h"
#include "proto/frame.h"

namespace xrcbus::rc_fallback {

class RelayQueue {
 public:
  RelayQueue(core::Link& link, core::FramePool& pool) : link_(link), pool_(pool) {}
  RelayQueue(const RelayQueue&) = delete;
  RelayQueue& operator=(const RelayQueue&) = delete;
  ~RelayQueue();

  // Stages the frame, or keeps a copy. Credit frames overtake data.
  void Add(const proto::Frame& frame);
  // Stages what there is room for.
  void Drain();
  size_t size() const { return credit_.size() + data_.size(); }
  size_t bytes() const { return size() * sizeof(Waiting) + bodies_ * core::FramePool::kBufferSize; }

 private:
  struct Waiting {
    proto::FrameHeader header;
    char* body = nullptr;
    size_t size = 0;
  };

  void Pop(core::Ring<Waiting>& queue);

  core::Link& link_;
  core::FramePool& pool_;
  core::Ring<Waiting> credit_;
  core::Ring<Waiting> data_;
  size_t bodies_ = 0;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_RELAY_QUEUE_H_
