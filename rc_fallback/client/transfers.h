// A client's one-sided transfers, over its connection's RC queue pair. It has no windows and no
// registered memory for them until it meets a large message.

#ifndef XRCBUS_RC_FALLBACK_CLIENT_TRANSFERS_H_
#define XRCBUS_RC_FALLBACK_CLIENT_TRANSFERS_H_

#include <memory>
#include <vector>

#include "core/rdma/transfer_queue.h"

namespace xrcbus::rc_fallback {

class ClientTransfers final : public core::OneSided {
 public:
  ClientTransfers(verbs::Device& device, core::SendQueue& queue, core::MessageMemory& memory)
      : device_(device), memory_(memory), queue_(queue, memory) {}

  // As ClientConnection::AllocateToExpose.
  core::Blob Allocate(size_t head_size, size_t payload_size);
  std::shared_ptr<core::Transfer> Expose(const core::Blob& record) override;
  void Withdraw(std::shared_ptr<core::Transfer> exposed) override;
  std::shared_ptr<core::Transfer> Fetch(const proto::Described& described) override;

  // After the send queue has had completions.
  void Advance() {
    if (queue_.busy()) queue_.Advance();
  }
  // Once the queue pair is in ERR, and before it is reset. Nothing else may be called afterwards.
  void FreeWindows() { windows_.clear(); }
  // Whether it has begun a transfer, and none is known to have worked.
  bool in_doubt() const { return begun_ && !worked_; }

 private:
  verbs::Device& device_;
  core::MessageMemory& memory_;
  core::TransferQueue queue_;
  std::vector<verbs::Window> windows_;
  bool asked_for_windows_ = false;
  bool begun_ = false;
  bool worked_ = false;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_CLIENT_TRANSFERS_H_
