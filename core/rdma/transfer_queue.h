// The one-sided work of one RC queue pair: core/stream/one_sided.h has the contract.
//
// A payload is exposed through a type 2 memory window, which is bound and invalidated by work
// requests, and is tied to the queue pair that bound it. A region's own key would be good for every
// queue pair of the protection domain, and would take a firmware command for each message.

#ifndef XRCBUS_CORE_RDMA_TRANSFER_QUEUE_H_
#define XRCBUS_CORE_RDMA_TRANSFER_QUEUE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/rdma/message_memory.h"
#include "core/rdma/send_queue.h"
#include "core/stream/one_sided.h"

namespace xrcbus::core {

// A transfer for TransferQueue::Expose, or null. It may be made on any thread, and so may the next.
std::shared_ptr<Transfer> PrepareToExpose(const Blob& record, const MessageMemory& memory);
// Readies one that has its descriptor for TransferQueue::Fetch. With no `room` from the
// MessageMemory, the record is on the heap.
void PrepareToFetch(Transfer& transfer, std::string_view head, Blob room);
// Follows PrepareToExpose where windows reach their whole region, on the thread that registers
// memory. False if the transfer is refused instead.
bool Fence(Transfer& transfer, MessageMemory& memory);

class TransferQueue {
 public:
  static constexpr size_t kWindows = 16;  // For a connection.

  // The queue pair must be in ERR, and drained or reset, before this is destroyed.
  TransferQueue(SendQueue& queue, MessageMemory& memory) : queue_(queue), memory_(memory) {}
  TransferQueue(const TransferQueue&) = delete;
  TransferQueue& operator=(const TransferQueue&) = delete;
  ~TransferQueue();

  // They stay the caller's, who frees them before the queue pair is reset or destroyed. Nothing
  // is exposed, or refused, until this has been called.
  void Use(std::span<verbs::Window> windows);

  // These only queue the work.
  void Expose(std::shared_ptr<Transfer> transfer);
  void Withdraw(Transfer& transfer);
  void Fetch(std::shared_ptr<Transfer> transfer);
  // Finishes what the send queue has completed, and posts what it has room for.
  void Advance();
  bool busy() const { return busy_; }  // Advance has something left to do.

 private:
  struct Slot {
    enum State : uint8_t { kFree, kBinding, kBound, kInvalidating };

    verbs::Window* window;
    State state = kFree;
    uint64_t until = 0;  // The queue's count of completions that ends kBinding or kInvalidating.
    std::shared_ptr<Transfer> transfer;
  };
  // One READ. For a record that is not in registered memory, it lands in one of the queue's
  // buffers.
  struct Piece {
    uint64_t until;
    std::shared_ptr<Transfer> transfer;
    std::span<char> part;
    char* buffer;
  };

  void Advance(Slot& slot);
  // These are false if they must wait.
  bool Bind(const std::shared_ptr<Transfer>& transfer);
  bool Read(const std::shared_ptr<Transfer>& transfer);

  SendQueue& queue_;
  MessageMemory& memory_;
  std::vector<Slot> slots_;
  std::deque<std::shared_ptr<Transfer>> unbound_;
  std::deque<std::shared_ptr<Transfer>> unread_;
  size_t asked_ = 0;  // Of the first of those.
  std::deque<Piece> pieces_;
  bool has_slots_ = false;
  bool busy_ = false;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_RDMA_TRANSFER_QUEUE_H_
