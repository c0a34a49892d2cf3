// What waits for Poll, in order: frames, and notices that must run between them. A frame that is
// about to be handled stays in its receive buffer; any other is copied out, so that the receive
// queue never depends on the application.

#ifndef XRCBUS_CLIENT_SUBSCRIBE_INBOX_H_
#define XRCBUS_CLIENT_SUBSCRIBE_INBOX_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "core/base/ring.h"
#include "core/stream/frame_pool.h"
#include "core/stream/one_sided.h"
#include "core/stream/record_reader.h"
#include "core/transport/client_transport.h"

namespace xrcbus::client {

class Inbox {
 public:
  // Runs with the client unlocked, and returns how many of the application's handlers it ran.
  using Notice = std::function<size_t()>;

  struct Item {
    core::Unread unread;
    uint64_t generation = 0;  // The Session's when the frame came. Zero for a notice.
    uint16_t stream = 0;
    char* copy = nullptr;
    // Without a copy: whose receive buffer it lies in. Null once that connection has gone.
    core::ClientConnection* lender = nullptr;
    uint64_t buffer = 0;
    // Or else it is one large record, where it was fetched to.
    core::Blob large;
    bool survives_fork = false;
  };

  ~Inbox();

  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size(); }
  uint64_t taken() const { return taken_; }  // The items that have left it.
  size_t parked_bytes() const { return copies_ * core::FramePool::kBufferSize + large_bytes_; }

  // Keeps a frame in its receive buffer, and releases that later. False if too many are kept.
  bool Hold(const proto::Frame& frame, uint64_t generation, core::ClientConnection& lender,
            uint64_t buffer);
  void AddCopy(const proto::Frame& frame, uint64_t generation);
  void AddLarge(const core::Transfer& fetched, uint64_t generation, uint16_t stream);
  void Add(Notice notice);

  // The front's bytes stay where they are until Pop, even if the connection ends.
  Item& front() { return items_.front(); }
  Notice TakeNotice();
  void Pop();

  // Keeps the frames that are held in place readable after the connection is destroyed.
  void Outlive(const core::ClientConnection& connection);
  void Trim() { frames_.Trim(); }

 private:
  core::FramePool frames_;
  core::Ring<Item> items_;
  std::deque<Notice> notices_;
  uint64_t taken_ = 0;
  size_t copies_ = 0;
  size_t large_bytes_ = 0;
  size_t held_ = 0;
  size_t orphans_ = 0;  // Items in the buffers of connections that have gone.
  std::vector<std::shared_ptr<void>> orphans_memory_;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIBE_INBOX_H_
