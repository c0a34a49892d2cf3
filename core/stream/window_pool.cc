#include "core/stream/window_pool.h"

#include <algorithm>
#include <utility>

namespace xrcbus::core {

WindowPool::WindowPool(size_t streams, size_t spare, uint32_t first_window)
    : streams_(streams, Stream{ReceiveStream(first_window)}),
      spare_(spare),
      free_(spare - streams * (first_window - 1)) {}

ReceiveStream::Arrival WindowPool::Accept(size_t stream, uint64_t sequence, bool empty,
                                          uint32_t frames) {
  Stream& state = streams_[stream];
  const ReceiveStream::Arrival arrival = state.window.Accept(sequence, frames);
  if (arrival != ReceiveStream::Arrival::kInOrder) return arrival;
  if (state.spare_held() > 0) ++free_;
  state.window.Acknowledge();
  if (!empty) {
    state.recent = true;
    if (!std::exchange(state.busy, true)) ++busy_;
  }
  return arrival;
}

void WindowPool::Refill(size_t stream) {
  Stream& state = streams_[stream];
  const size_t held = state.spare_held();
  size_t share = 0;
  if (state.busy) share = busy_ == 1 ? spare_ : spare_ / busy_;
  const size_t more = share > held ? std::min(share - held, free_) : 0;
  if (held + more < share) shortage_ = true;
  free_ -= more;
  state.window.Grant(1 + held + more);
}

std::vector<size_t> WindowPool::EndPeriod() {
  const bool shortage = std::exchange(shortage_, false);
  std::vector<size_t> hoarders;
  busy_ = 0;
  for (size_t i = 0; i < streams_.size(); ++i) {
    Stream& state = streams_[i];
    state.busy = std::exchange(state.recent, false);
    if (state.busy) ++busy_;
    if (shortage && !state.busy && state.spare_held() > 0) hoarders.push_back(i);
  }
  return hoarders;
}

}  // namespace xrcbus::core
