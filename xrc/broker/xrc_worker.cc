#include "xrc/broker/xrc_worker.h"

#include <algorithm>

#include "xrc/broker/xrc_queues.h"

namespace xrcbus::xrc {

void XrcWorker::Handle(AddClient command) {
  const uint64_t epoch = command.client.path.epoch;
  clients_[epoch] = std::make_unique<XrcClient>(std::move(command.client));
}

void XrcWorker::Handle(RemoveClient command) {
  const auto found = clients_.find(command.epoch);
  if (found != clients_.end() && found->second->end == nullptr) clients_.erase(found);
}

void XrcWorker::Handle(const ChannelAnswer& command) {
  channels_.OnAnswer(command.epoch, command.answer, command.path, core::Now());
}

XrcWorker::Binding XrcWorker::Attach(uint64_t epoch, core::StreamEnd& end) {
  const auto found = clients_.find(epoch);
  if (found == clients_.end()) return RcWorker::Attach(epoch, end);
  XrcClient& client = *found->second;
  client.end = &end;
  by_target_[client.queues->Key(client.target_qpn)] = &client;
  channels_.Contest(client);
  // Credit goes over RC, so that a repair never delays an acknowledgement.
  Binding binding = Bind(epoch, end);
  binding.negotiated = true;
  return binding;
}

void XrcWorker::Detach(uint64_t epoch, core::Latch sent) {
  const auto node = clients_.extract(epoch);
  RcWorker::Detach(epoch, nullptr);
  if (node.empty()) return;
  by_target_.erase(node.mapped()->queues->Key(node.mapped()->target_qpn));
  channels_.Leave(epoch, std::move(sent));
}

void XrcWorker::OnOtherCompletion(rc_fallback::ShardQueues& queues, const ibv_wc& completion,
                                  core::Time now, Delivered& delivered) {
  if (core::SendQueue::IsSend(completion.wr_id)) {
    delivered.tick_at =
        std::min(delivered.tick_at, channels_.OnSendCompletion(queues, completion, now));
    return;
  }
  core::ReceivePool& pool = *XrcQueues::Of(*queues.device).receivers()[shard()].buffers;
  // The sender is known by the target that it reached, never by what the frame says.
  if (const auto found = by_target_.find(queues.Key(completion.qp_num));
      found != by_target_.end()) {
    if (completion.status == IBV_WC_SUCCESS) {
      delivered.frames |= OnFrame(*found->second, pool.Bytes(completion));
    } else {
      ReportLost(found->second->path.epoch, ReceiveFailure(completion));
    }
  }
  pool.Release(completion.wr_id);
}

bool XrcWorker::OnFrame(const XrcClient& client, std::string_view bytes) const {
  proto::Frame frame;
  const bool parsed = proto::ParseFrame(bytes, frame);
  // It may be from an earlier connection whose target had this number.
  if (parsed && frame.header.epoch != client.path.epoch) return false;
  if (!parsed || frame.header.kind == proto::FrameKind::kControl ||
      frame.header.stream != shard()) {
    client.end->Fail(absl::InvalidArgumentError("a frame is malformed"));
    return false;
  }
  client.end->OnFrame(frame);
  return true;
}

core::Time XrcWorker::Tick(core::Time now) {
  return std::min(RcWorker::Tick(now), channels_.Tick(now));
}

void XrcWorker::AddTo(core::TransportStats& stats) const {
  RcWorker::AddTo(stats);
  stats.channel_repairs += channels_.repairs();
}

}  // namespace xrcbus::xrc
