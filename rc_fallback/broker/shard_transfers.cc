#include "rc_fallback/broker/shard_transfers.h"

#include <utility>

namespace xrcbus::rc_fallback {

using core::Transfer;

class ShardTransfers::Connection final : public core::OneSided {
 public:
  Connection(ShardTransfers& shard, Allow allowed) : shard_(shard), allowed_(std::move(allowed)) {}

  std::shared_ptr<Transfer> Expose(const core::Blob& record) override {
    if (!allowed_.device->device().has_windows()) return nullptr;
    std::shared_ptr<Transfer> transfer = core::PrepareToExpose(record, allowed_.device->messages());
    if (transfer == nullptr) return nullptr;
    if (allowed_.device->device().has_unbounded_windows()) {
      shard_.firmware_.Post(Registrar::MakeFence{allowed_, Watch(transfer)});
    } else {
      allowed_.home.Post(Work{allowed_.epoch, Work::kExpose, Watch(transfer)});
    }
    return transfer;
  }

  void Withdraw(std::shared_ptr<Transfer> exposed) override {
    ++shard_.served_;
    allowed_.home.Post(Work{allowed_.epoch, Work::kWithdraw, std::move(exposed)});
  }

  std::shared_ptr<Transfer> Fetch(const proto::Described& described) override {
    ++shard_.fetched_;
    core::MessageMemory& memory = allowed_.device->messages();
    auto transfer = Watch(std::make_shared<Transfer>());
    transfer->descriptor = described.descriptor;
    core::Blob room = memory.Take(described.head.size(), described.payload_size());
    if (room == nullptr && memory.may_grow()) {
      shard_.firmware_.Post(Registrar::MakeRoom{allowed_, transfer, std::string(described.head)});
    } else {
      core::PrepareToFetch(*transfer, described.head, std::move(room));
      allowed_.home.Post(Work{allowed_.epoch, Work::kFetch, transfer});
    }
    return transfer;
  }

  core::StreamEnd* end = nullptr;

 private:
  std::shared_ptr<Transfer> Watch(std::shared_ptr<Transfer> transfer) const {
    transfer->on_change = [&shard = shard_.address_, epoch = allowed_.epoch] {
      shard.Post(Changed{epoch});
    };
    return transfer;
  }

  ShardTransfers& shard_;
  const Allow allowed_;
};

ShardTransfers::ShardTransfers(std::shared_ptr<core::Mailbox> shard,
                               std::shared_ptr<core::Mailbox> firmware, RcPeers& peers)
    : address_(std::move(shard), *this),
      firmware_(std::move(firmware), registrar_),
      peers_(peers) {}

void ShardTransfers::Handle(Allow command) {
  const uint64_t epoch = command.epoch;
  connections_[epoch] = std::make_shared<Connection>(*this, std::move(command));
}

std::shared_ptr<core::OneSided> ShardTransfers::Attach(uint64_t epoch, core::StreamEnd& end) {
  const auto found = connections_.find(epoch);
  if (found == connections_.end()) return nullptr;
  found->second->end = &end;
  return found->second;
}

void ShardTransfers::Handle(Work command) {
  RcPeers::Peer* const peer = peers_.Find(command.epoch);
  if (peer == nullptr || peer->failed) return;
  core::TransferQueue& queue = peers_.TransfersOf(*peer);
  if (command.kind == Work::kFetch) return queue.Fetch(std::move(command.transfer));
  if (command.kind == Work::kWithdraw) return queue.Withdraw(*command.transfer);
  if (!std::exchange(peer->asked_for_windows, true))
    firmware_.Post(Registrar::MakeWindows{{command.epoch, peer->pair}, address_});
  queue.Expose(std::move(command.transfer));
}

void ShardTransfers::Registrar::Handle(MakeWindows command) {
  HomeQueuePair& pair = *command.answer.pair;
  pair.windows = verbs::Window::Create(pair.device->device(), core::TransferQueue::kWindows);
  command.home.Post(std::move(command.answer));
}

void ShardTransfers::Handle(Windows command) {
  if (RcPeers::Peer* const peer = peers_.Find(command.epoch))
    peers_.TransfersOf(*peer).Use(command.pair->windows);
  firmware_.mailbox()->Dispose(std::move(command.pair));
}

void ShardTransfers::Registrar::Handle(MakeRoom command) {
  const size_t head_size = command.head.size();
  const size_t payload_size = proto::Record(command.head.data()).size() - head_size;
  core::PrepareToFetch(*command.transfer, command.head,
                       command.connection.device->messages().Allocate(head_size, payload_size));
  command.connection.home.Post(
      Work{command.connection.epoch, Work::kFetch, std::move(command.transfer)});
}

void ShardTransfers::Registrar::Handle(MakeFence command) {
  if (!core::Fence(*command.transfer, command.connection.device->messages())) return;
  command.connection.home.Post(
      Work{command.connection.epoch, Work::kExpose, std::move(command.transfer)});
}

void ShardTransfers::Handle(Changed command) {
  const auto found = connections_.find(command.epoch);
  if (found != connections_.end()) found->second->end->OnTransfer();
}

void ShardTransfers::AddTo(core::TransportStats& stats) const {
  stats.payloads_fetched += fetched_;
  stats.payloads_served += served_;
}

}  // namespace xrcbus::rc_fallback
