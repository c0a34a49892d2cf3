// Shares a client's receive buffers among its streams. It does no I/O.
//
// Every stream always has one frame of credit, and the spare buffers go to the busy ones. The
// windows never sum to more than streams + spare, so a sender within its credit never finds the
// receive queue empty. Credit cannot be taken back: an idle stream is asked to spend it instead.

#ifndef XRCBUS_CORE_STREAM_WINDOW_POOL_H_
#define XRCBUS_CORE_STREAM_WINDOW_POOL_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/stream/receive_stream.h"

namespace xrcbus::core {

class WindowPool {
 public:
  WindowPool(size_t streams, size_t spare, uint32_t first_window = 1);

  size_t size() const { return streams_.size(); }
  ReceiveStream& operator[](size_t stream) { return streams_[stream].window; }

  // Takes and acknowledges a frame, but gives no new credit. An empty frame only spends credit, so
  // it does not make the stream busy.
  ReceiveStream::Arrival Accept(size_t stream, uint64_t sequence, bool empty, uint32_t frames = 1);
  // Tops up a stream's credit to its share.
  void Refill(size_t stream);

  // Ends a period of some tens of milliseconds. If a stream went short in it, returns the idle
  // streams that hold spare buffers.
  std::vector<size_t> EndPeriod();
  bool has_busy_streams() const { return busy_ > 0; }

 private:
  struct Stream {
    ReceiveStream window;
    bool busy = false;    // It had a frame in this period or the last.
    bool recent = false;  // It had one in this period.

    size_t outstanding() const { return window.limit() - window.ack(); }
    size_t spare_held() const { return outstanding() > 0 ? outstanding() - 1 : 0; }
  };

  std::vector<Stream> streams_;
  size_t spare_;
  size_t free_;
  size_t busy_ = 0;
  bool shortage_ = false;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_WINDOW_POOL_H_
