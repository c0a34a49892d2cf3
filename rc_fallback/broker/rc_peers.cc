#include "rc_fallback/broker/rc_peers.h"

#include "core/base/text.h"

namespace xrcbus::rc_fallback {
namespace {

// LAST_WQE_REACHED would say when a QP has let go of the SRQ, but some drivers never send it.
constexpr core::Duration kLinger = std::chrono::milliseconds(10);
constexpr core::Duration kLongestLinger = std::chrono::seconds(1);

bool HasLingered(RcPeers::Peer& peer, core::Time now) {
  if (peer.queues.removed) return true;
  const core::SendQueue& queue = peer.link.queue();
  if (now < peer.removed + (queue.completed() == queue.posted() ? kLinger : kLongestLinger))
    return false;
  // The time alone proves nothing: this thread may have been held up for all of it.
  if (!peer.drained_at) peer.drained_at = peer.queues.EndOfCq();
  return peer.queues.polled >= *peer.drained_at;
}

}  // namespace

RcPeers::Peer::Peer(uint64_t connection_epoch, std::shared_ptr<HomeQueuePair> home,
                    core::FramePool& frames, std::shared_ptr<core::MemoryPool> pool)
    : epoch(connection_epoch),
      queues(*home->queues),
      pair(std::move(home)),
      link(*pair->qp, *queues.sends, core::SendQueue::Signal::kEveryChain),
      relay(link, frames),
      memory(std::move(pool)) {}

void RcPeers::Add(uint64_t epoch, std::shared_ptr<HomeQueuePair> pair) {
  const ShardQueues& queues = *pair->queues;
  auto peer = std::make_unique<Peer>(epoch, std::move(pair), frames_, pool_);
  by_qp_[queues.Key(peer->pair->qp->number())] = peer.get();
  by_queue_[queues.Key(peer->link.queue().id())] = peer.get();
  by_epoch_[epoch] = std::move(peer);
}

void RcPeers::Remove(uint64_t epoch, core::Time now) {
  auto node = by_epoch_.extract(epoch);
  if (node.empty()) return;
  Peer& peer = *lingering_.emplace_back(std::move(node.mapped()));
  by_qp_.erase(peer.queues.Key(peer.pair->qp->number()));
  if (peer.busy) std::erase(busy_, &peer);
  peer.link.queue().Post();
  peer.failed = true;
  peer.removed = now;
}

void RcPeers::Fail(Peer& peer, const std::string& reason) {
  if (!std::exchange(peer.failed, true)) on_failure_(peer.epoch, reason);
}

RcPeers::Peer* RcPeers::Find(uint64_t epoch) const {
  const auto found = by_epoch_.find(epoch);
  return found == by_epoch_.end() ? nullptr : found->second.get();
}

RcPeers::Peer* RcPeers::FindByQp(const ShardQueues& queues, uint32_t qp_number) const {
  const auto found = by_qp_.find(queues.Key(qp_number));
  return found == by_qp_.end() ? nullptr : found->second;
}

RcPeers::Peer* RcPeers::FindWithRoom(uint64_t epoch) {
  Peer* peer = Find(epoch);
  if (peer == nullptr) return nullptr;
  peer->CountMemory();
  if (!peer->memory.MayAdd(peer->waiting_bytes())) Fail(*peer, peer->memory.Overrun());
  return peer->failed ? nullptr : peer;
}

void RcPeers::SendControl(uint64_t epoch, std::string_view bytes) {
  Peer* peer = FindWithRoom(epoch);
  if (peer == nullptr) return;
  peer->link.QueueControl(bytes);
  MarkBusy(*peer);
}

void RcPeers::Relay(uint64_t epoch, const proto::Frame& frame) {
  Peer* peer = FindWithRoom(epoch);
  if (peer == nullptr) return;
  peer->relay.Add(frame);
  MarkBusy(*peer);
}

core::TransferQueue& RcPeers::TransfersOf(Peer& peer) {
  if (peer.transfers == nullptr) {
    peer.transfers =
        std::make_unique<core::TransferQueue>(peer.link.queue(), peer.queues.device->messages());
  }
  MarkBusy(peer);
  return *peer.transfers;
}

bool RcPeers::OnSendCompletion(const ShardQueues& queues, const ibv_wc& completion) {
  const auto found = by_queue_.find(queues.Key(core::SendQueue::IdOf(completion.wr_id)));
  if (found == by_queue_.end()) return false;
  core::SendQueue& queue = found->second->link.queue();
  queue.Complete(completion);
  if (queue.failure() != nullptr)
    Fail(*found->second, core::Cat("a send failed: ", queue.failure()));
  return true;
}

void RcPeers::MarkBusy(Peer& peer) {
  if (!std::exchange(peer.busy, true)) busy_.push_back(&peer);
}

void RcPeers::FlushBusy() {
  std::erase_if(busy_, [this](Peer* peer) {
    peer->relay.Drain();
    peer->link.Post();
    peer->CountMemory();
    if (peer->transfers != nullptr) peer->transfers->Advance();
    if (const char* failure = peer->link.queue().failure()) Fail(*peer, failure);
    peer->busy = !peer->failed && (peer->relay.size() > 0 || peer->link.has_backlog() ||
                                   (peer->transfers != nullptr && peer->transfers->busy()));
    return !peer->busy;
  });
}

core::Time RcPeers::Tick(core::Time now) {
  for (std::unique_ptr<Peer>& peer : lingering_) {
    if (!HasLingered(*peer, now)) continue;
    by_queue_.erase(peer->queues.Key(peer->link.queue().id()));
    std::shared_ptr<HomeQueuePair> pair = std::move(peer->pair);
    peer.reset();  // First, since the pool of its sends may go with the pair.
    firmware_->Dispose(std::move(pair));
  }
  std::erase(lingering_, nullptr);
  if (busy_.empty()) frames_.Trim();
  return lingering_.empty() ? core::kNever : now + kLinger;
}

}  // namespace xrcbus::rc_fallback
