#include "rc_fallback/broker/relay_queue.h"

#include "proto/record.h"

namespace xrcbus::rc_fallback {

RelayQueue::~RelayQueue() {
  for (core::Ring<Waiting>* queue : {&credit_, &data_}) {
    while (!queue->empty()) Pop(*queue);
  }
}

void RelayQueue::Add(const proto::Frame& frame) {
  core::Ring<Waiting>& queue = frame.header.kind == proto::FrameKind::kData ? data_ : credit_;
  if (queue.empty() && link_.Send(frame.header, frame.body, {})) return;
  char* body = frame.body.empty() ? nullptr : pool_.Take();
  if (body != nullptr) proto::CopyBytes(body, frame.body);
  bodies_ += body != nullptr ? 1 : 0;
  queue.push_back({frame.header, body, frame.body.size()});
}

void RelayQueue::Drain() {
  for (core::Ring<Waiting>* queue : {&credit_, &data_}) {
    while (!queue->empty() &&
           link_.Send(queue->front().header, {queue->front().body, queue->front().size}, {})) {
      Pop(*queue);
    }
  }
}

void RelayQueue::Pop(core::Ring<Waiting>& queue) {
  if (queue.front().body != nullptr) pool_.Give(queue.front().body);
  bodies_ -= queue.front().body != nullptr ? 1 : 0;
  queue.pop_front();
}

}  // namespace xrcbus::rc_fallback
