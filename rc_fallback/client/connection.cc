#include "rc_fallback/client/connection.h"

#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::rc_fallback {
namespace {

using core::Cat;

constexpr size_t kReceiveDepth = kFirstReceives + DataReceives(proto::kMaxShards);
constexpr size_t kCompletions = kReceiveDepth + kControlReceives + 2 * kSendDepth;

// False if the queue has failed, or never empties.
bool Discard(verbs::CompletionQueue& cq) {
  std::array<ibv_wc, 16> completions;
  for (size_t batch = 0; batch < kCompletions; ++batch) {
    if (const int count = cq.Poll(completions); count <= 0) return count == 0;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ClientEndpoint>> ClientEndpoint::Create(
    const verbs::CmId& id, std::shared_ptr<verbs::Pages> send_memory) {
  auto endpoint = std::make_unique<ClientEndpoint>();
  core::Address source(id.local_address());
  source.set_port(0);
  XRCBUS_ASSIGN_OR_RETURN(endpoint->device_events, verbs::CmChannel::Create(id.api()));
  XRCBUS_ASSIGN_OR_RETURN(endpoint->device_id, endpoint->device_events->CreateId());
  XRCBUS_RETURN_IF_ERROR(endpoint->device_id->Bind(source.get()));
  XRCBUS_ASSIGN_OR_RETURN(endpoint->device, verbs::Device::Open(id.api(), id.context()));
  verbs::Device& device = *endpoint->device;
  XRCBUS_ASSIGN_OR_RETURN(endpoint->cq, verbs::CompletionQueue::Create(device, kCompletions));
  XRCBUS_ASSIGN_OR_RETURN(endpoint->send_region,
                          verbs::Region::Register(device, std::move(send_memory)));
  const core::SendPool::Shape shape = {kCopiedFrames, proto::kMaxFrameSize, 4 * kSendDepth};
  XRCBUS_ASSIGN_OR_RETURN(endpoint->sends, core::SendPool::Create(device, shape));
  endpoint->sends->SendInPlaceFrom(endpoint->send_region.get());
  XRCBUS_ASSIGN_OR_RETURN(endpoint->qp, verbs::QueuePair::CreateRc(device, *endpoint->cq, nullptr,
                                                                   kSendDepth, kReceiveDepth));
  return endpoint;
}

bool ClientEndpoint::DeviceWasRemoved() const {
  while (const std::optional<verbs::CmEvent> event = device_events->NextEvent()) {
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) return true;
  }
  return false;
}

// A device may lose or keep the completions of what is reset or destroyed, so the CQ is emptied
// both here, before that, and in the destructor, after.
void RcClientConnection::Disconnect() {
  if (id_ == nullptr) return;
  id_->Disconnect();
  id_.reset();
  if (endpoint_ == nullptr) return;
  endpoint_->qp->Fail();
  Discard(*endpoint_->cq);
}

RcClientConnection::~RcClientConnection() {
  Disconnect();
  const bool last = --transport_.connections_ == 0;
  if (endpoint_ == nullptr) return;
  if (transfers_) transfers_->FreeWindows();
  if (terms_.welcome.epoch() != 0)
    transport_.doubts_ = transfers_ && transfers_->in_doubt() ? transport_.doubts_ + 1 : 0;
  // Where several devices have the source address, the bound id may be keeping another one.
  const bool reusable = last && endpoint_->device_id->context() == endpoint_->device->context() &&
                        endpoint_->qp->Reset().ok() && Discard(*endpoint_->cq);
  if (!reusable) endpoint_->qp.reset();
  transfers_.reset();
  rc_.reset();
  pools_ = {};
  if (reusable) transport_.spare_ = std::move(endpoint_);
}

absl::Status RcClientConnection::AddPool(Pool pool, size_t buffers, size_t size, ibv_srq* srq) {
  const size_t batch = pool == kFirst ? 1 : kRepostBatch;
  XRCBUS_ASSIGN_OR_RETURN(
      pools_[pool], core::ReceivePool::Create(*endpoint_->device, {pool, buffers, size, batch}));
  if (pool == kData) data_on_srq_ = srq != nullptr;
  return srq != nullptr ? pools_[pool]->Fill(srq) : pools_[pool]->Fill(endpoint_->qp->get());
}

void RcClientConnection::SendControl(const proto::Control& message) {
  rc_->QueueControl(core::EncodeControl(message));
  PostOn(*rc_);
}

void RcClientConnection::FailSend(const core::SendQueue& queue) {
  Fail(absl::UnavailableError(Cat("a send failed: ", queue.failure())));
}

bool RcClientConnection::NextControl(proto::Control& message) {
  const absl::StatusOr<bool> whole = control_.Next(message);
  if (!whole.ok()) Fail(absl::UnavailableError(Cat("from the broker, ", whole.status())));
  return whole.value_or(false);
}

bool RcClientConnection::Poll(Receiver& receiver) {
  const bool completed = PollFrames(&receiver);
  if (!may_have_control_) [[likely]]
    return completed;
  TakeControl(receiver);
  return true;
}

[[gnu::noinline]] void RcClientConnection::TakeControl(Receiver& receiver) {
  for (const proto::Control& message : std::exchange(early_, {})) OnControl(message, receiver);
  for (proto::Control message; NextControl(message);) OnControl(message, receiver);
  may_have_control_ = false;
}

bool RcClientConnection::PollFrames(Receiver* receiver) {
  std::array<ibv_wc, core::kHeldInPlace> completions;
  const int count = endpoint_->cq->Poll(completions);
  if (count == 0) return false;
  if (count < 0) Fail(absl::UnavailableError("the completion queue has failed"));
  for (int i = 0; i < count; ++i) {
    proto::Frame frame;
    if (!TakeCompletion(completions[i], frame)) continue;
    receiver != nullptr ? receiver->OnFrame(frame, completions[i].wr_id)
                        : Release(completions[i].wr_id);
  }
  if (transfers_) transfers_->Advance();
  if (rc_->has_backlog() || rc_->queue().failure() != nullptr) PostOn(*rc_);
  return count > 0;
}

bool RcClientConnection::TakeCompletion(const ibv_wc& completion, proto::Frame& frame) {
  if (core::SendQueue::IsSend(completion.wr_id)) {
    const uint32_t id = core::SendQueue::IdOf(completion.wr_id);
    core::SendQueue& queue = id == data_queue_->id() ? *data_queue_ : rc_->queue();
    if (id == queue.id()) queue.Complete(completion);
    if (queue.failure() != nullptr) FailSend(queue);
    loans_returned_ = data_queue_->completed();
    return false;
  }
  const uint32_t tag = core::ReceivePool::TagOf(completion.wr_id);
  if (pools_[tag] == nullptr) return false;  // Of an upgrade that was undone.
  // Others can send to an SRQ too, so what is wrong there is a stray frame and not a failure.
  const bool shared = tag == kData && data_on_srq_;
  if (completion.status != IBV_WC_SUCCESS && !shared) {
    Fail(absl::UnavailableError(Cat("a receive failed: ", ibv_wc_status_str(completion.status))));
    return false;
  }
  const bool parsed = completion.status == IBV_WC_SUCCESS &&
                      proto::ParseFrame(pools_[tag]->Bytes(completion), frame);
  const bool is_report = parsed && !shared && rc_->TakeReport(pools_[tag]->Bytes(completion));
  if (parsed && !shared && !is_report) rc_->CountReceive();
  if (is_report) {
    ++frames_received_;
  } else if (parsed && frame.header.kind == proto::FrameKind::kControl && !shared) {
    ++frames_received_;
    control_.Feed(frame.body);
    may_have_control_ = true;
  } else if (parsed && frame.header.kind != proto::FrameKind::kControl &&
             frame.header.epoch == terms_.welcome.epoch() &&
             frame.header.stream < terms_.welcome.streams()) {
    ++frames_received_;
    return true;
  } else if (!shared) {
    Fail(absl::UnavailableError("a frame from the broker is malformed"));
  }
  Release(completion.wr_id);
  return false;
}

void RcClientConnection::TakeWakeUp() {
  if (!endpoint_->cq->NoteEvent()) Fail(absl::UnavailableError(terms_.device + " was removed"));
}

absl::Status RcClientConnection::TakeEvents() {
  while (const std::optional<verbs::CmEvent> event = channel_->NextEvent()) {
    if (event->type == RDMA_CM_EVENT_DISCONNECTED)
      return absl::UnavailableError("the broker closed the connection");
    if (event->type != RDMA_CM_EVENT_ESTABLISHED)
      return absl::UnavailableError("the connection had " + event->ToString());
  }
  return absl::OkStatus();
}

std::shared_ptr<void> RcClientConnection::receive_memory() const {
  const auto memory = std::make_shared<std::array<std::shared_ptr<verbs::Pages>, kPools>>();
  for (size_t i = 0; i < kPools; ++i)
    (*memory)[i] = pools_[i] != nullptr ? pools_[i]->pages() : nullptr;
  return memory;
}

}  // namespace xrcbus::rc_fallback
