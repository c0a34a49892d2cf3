#include "rc_fallback/client/transfers.h"

#include <utility>

namespace xrcbus::rc_fallback {

core::Blob ClientTransfers::Allocate(size_t head_size, size_t payload_size) {
  const bool can_expose =
      (asked_for_windows_ ? !windows_.empty() : device_.has_windows()) && memory_.trusts_windows();
  return can_expose ? memory_.Allocate(head_size, payload_size) : nullptr;
}

std::shared_ptr<core::Transfer> ClientTransfers::Expose(const core::Blob& record) {
  std::shared_ptr<core::Transfer> transfer = core::PrepareToExpose(record, memory_);
  if (transfer == nullptr) return nullptr;
  if (!std::exchange(asked_for_windows_, true))
    queue_.Use(windows_ = verbs::Window::Create(device_, core::TransferQueue::kWindows));
  begun_ = true;
  queue_.Expose(transfer);
  queue_.Advance();
  return transfer;
}

void ClientTransfers::Withdraw(std::shared_ptr<core::Transfer> exposed) {
  worked_ = true;
  queue_.Withdraw(*exposed);
  queue_.Advance();
}

std::shared_ptr<core::Transfer> ClientTransfers::Fetch(const proto::Described& described) {
  core::Blob room = memory_.Allocate(described.head.size(), described.payload_size());
  auto transfer = std::make_shared<core::Transfer>();
  transfer->descriptor = described.descriptor;
  transfer->survives_fork = room == nullptr || memory_.survives_fork();
  core::PrepareToFetch(*transfer, described.head, std::move(room));
  transfer->on_change = [this] { worked_ = true; };
  begun_ = true;
  queue_.Fetch(transfer);
  queue_.Advance();
  return transfer;
}

}  // namespace xrcbus::rc_fallback
