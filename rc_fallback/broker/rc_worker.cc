#include "rc_fallback/broker/rc_worker.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/base/text.h"
#include "core/transport/dispatch.h"

namespace xrcbus::rc_fallback {

RcWorker::RcWorker(const core::BrokerTransport::Context& context, size_t shard,
                   std::shared_ptr<core::Mailbox> firmware)
    : context_(context),
      shard_(shard),
      firmware_(std::move(firmware)),
      peers_(firmware_, context.buffers,
             [this](uint64_t epoch, const std::string& reason) { ReportLost(epoch, reason); }),
      transfers_(context.shards[shard], firmware_, peers_) {}

void RcWorker::ReportLost(uint64_t epoch, std::string reason) const {
  core::Recipient(context_.coordinator, context_.owner)
      .Post(core::BrokerTransport::ConnectionLost{epoch, std::move(reason)});
}

std::string RcWorker::ReceiveFailure(const ibv_wc& completion) {
  return core::Cat("a receive failed: ", ibv_wc_status_str(completion.status));
}

void RcWorker::Handle(AddDevice command) {
  ShardQueues& queues = command.device->shard(shard_);
  devices_.push_back({std::move(command.device), &queues});
}

void RcWorker::Handle(RemoveDevice command) {
  const auto found = std::ranges::find_if(
      devices_, [&](const Polled& polled) { return polled.device.get() == command.device; });
  XRCBUS_CHECK(found != devices_.end());
  found->queues->removed = true;
  OnDeviceRemoved(*found->queues);
  firmware_->Dispose(std::move(found->device));
  devices_.erase(found);
}

RcWorker::Binding RcWorker::Bind(uint64_t epoch, core::StreamEnd& end) {
  RcPeers::Peer* peer = peers_.Find(epoch);
  return {.link = peer == nullptr ? nullptr : &peer->link,
          .one_sided = transfers_.Attach(epoch, end)};
}

RcWorker::Binding RcWorker::Attach(uint64_t epoch, core::StreamEnd& end) {
  if (RcPeers::Peer* peer = peers_.Find(epoch)) peer->end = &end;
  return Bind(epoch, end);
}

// A send that finds the client gone harms only its own queue pair, so none is waited for.
void RcWorker::Detach(uint64_t epoch, core::Latch /*sent*/) {
  if (RcPeers::Peer* peer = peers_.Find(epoch)) peer->end = nullptr;
  transfers_.Detach(epoch);
}

void RcWorker::Forward(core::MailKind kind, uint64_t epoch, std::string_view bytes) {
  if (kind == core::MailKind::kControlToClient) return peers_.SendControl(epoch, bytes);
  peers_.Relay(epoch, *proto::ParseFrame(bytes));
}

bool RcWorker::Poll(int attempts) {
  bool any = false;
  for (Polled& polled : devices_) {
    int count = 0;
    for (int i = 0; count == 0 && i < attempts; ++i)
      count = polled.queues->Poll(polled.completions);
    polled.count = count;
    any |= count > 0;
  }
  return any;
}

RcWorker::Delivered RcWorker::Deliver(core::Time now) {
  Delivered delivered;
  for (Polled& polled : devices_) {
    ShardQueues& queues = *polled.queues;
    for (int i = 0; i < polled.count; ++i) {
      const ibv_wc& completion = polled.completions[i];
      const bool is_send = core::SendQueue::IsSend(completion.wr_id);
      if (!is_send && core::ReceivePool::TagOf(completion.wr_id) != ShardQueues::kUpgradeTag) {
        delivered.frames |= OnReceive(queues, completion);
      } else if (!is_send || !peers_.OnSendCompletion(queues, completion)) {
        OnOtherCompletion(queues, completion, now, delivered);
      }
    }
  }
  return delivered;
}

bool RcWorker::OnReceive(ShardQueues& queues, const ibv_wc& completion) {
  // The sender is known by the QP that it reached, never by what the frame says.
  RcPeers::Peer* peer = peers_.FindByQp(queues, completion.qp_num);
  if (peer != nullptr && completion.status != IBV_WC_SUCCESS)
    peers_.Fail(*peer, ReceiveFailure(completion));
  if (peer == nullptr || peer->failed) {
    // A queue pair's own buffers are not posted again: it would only flush them.
    if (queues.receives != nullptr) queues.receives->Release(completion.wr_id);
    return false;
  }
  core::ReceivePool& pool = queues.receives != nullptr ? *queues.receives : *peer->pair->receives;
  const std::string_view bytes = pool.Bytes(completion);
  const bool is_report = peer->link.TakeReport(bytes);
  const bool was_data = !is_report && OnFrame(*peer, bytes);
  pool.Release(completion.wr_id);
  if (!is_report) peer->link.CountReceive();
  if (peer->link.has_backlog()) peers_.MarkBusy(*peer);
  return was_data;
}

bool RcWorker::OnFrame(RcPeers::Peer& peer, std::string_view bytes) {
  return core::DispatchFrame(context_, shard_, peer.epoch, peer.end, bytes,
                             [&](const std::string& reason) { peers_.Fail(peer, reason); });
}

void RcWorker::Arm(std::vector<pollfd>& fds) {
  for (const Polled& polled : devices_) {
    polled.queues->cq->Arm();
    fds.push_back(core::Readable(polled.queues->cq->fd()));
  }
}

void RcWorker::Woken(std::span<const pollfd> fds) {
  for (const Polled& polled : devices_) {
    if (core::EventsOn(polled.queues->cq->fd(), fds) != 0) polled.queues->cq->NoteEvent();
  }
}

void RcWorker::AddTo(core::TransportStats& stats) const {
  transfers_.AddTo(stats);
  if (shard_ != 0) return;  // Every shard has every device.
  for (const Polled& polled : devices_) {
    const verbs::Device::Census& census = polled.device->device().census();
    stats.rc_queue_pairs += census.rc;
    stats.xrc_send_queue_pairs += census.xrc_send;
    stats.xrc_recv_queue_pairs += census.xrc_recv;
    stats.registered_bytes += census.registered_bytes;
    stats.idle_large_bytes += polled.device->messages().idle_bytes();
  }
}

}  // namespace xrcbus::rc_fallback
