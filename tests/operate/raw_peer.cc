#include "tests/operate/raw_peer.h"

#include <stdexcept>

#include "core/text.h"
#include "proto/private_data.h"
#include "proto/record.h"
#include "tests/support/environment.h"
#include "verbs/status.h"

namespace xrcbus::test {
namespace {

using proto::Control;
using verbs::QueuePair;

// As many again are for sending, each used once.
constexpr size_t kBuffers = 64;
constexpr size_t kFrameSize = proto::kBaselineFrameSize;
constexpr int kResolveTimeoutMs = 10000;

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace

RawPeer::RawPeer(const std::string& address, Kind kind) : kind_(kind) {
  const verbs::Address peer =
      Must(verbs::Address::Resolve(Must(verbs::ParseHostPort(address)))).front();
  const verbs::Api& api = verbs::ApiFor(peer);
  channel_ = Must(verbs::CmChannel::Create(api));
  id_ = Must(channel_->CreateId());
  Must(id_->ResolveAddress(nullptr, peer, kResolveTimeoutMs));
  AwaitEvent(RDMA_CM_EVENT_ADDR_RESOLVED);
  Must(id_->ResolveRoute(kResolveTimeoutMs));
  AwaitEvent(RDMA_CM_EVENT_ROUTE_RESOLVED);

  device_ = Must(verbs::Device::Open(api, id_->context()));
  region_ = Must(verbs::Region::Allocate(*device_, 2 * kBuffers * kFrameSize));
  cq_ = Must(verbs::CompletionQueue::Create(*device_, 4 * kBuffers));
  rc_ = Must(QueuePair::CreateRc(*device_, *cq_, nullptr, kBuffers, kBuffers));
  Must(rc_->Initialize(Must(id_->GetTransition(IBV_QPS_INIT))));
  for (size_t index = 0; index < kBuffers; ++index) PostReceive(index);

  const std::string greeting = proto::EncodeGreeting({.capabilities = proto::kCanXrc});
  Must(id_->Connect(*rc_, kind == Kind::kOlder ? "" : greeting));
  accept_data_ = AwaitEvent(RDMA_CM_EVENT_CONNECT_RESPONSE).private_data;
  Must(rc_->ConnectRc(Must(id_->GetPath())));
  Must(id_->Establish());
}

verbs::CmEvent RawPeer::AwaitEvent(rdma_cm_event_type type) {
  std::optional<verbs::CmEvent> event;
  if (!Eventually([&] { return (event = channel_->NextEvent()).has_value(); }) ||
      event->type != type) {
    throw std::runtime_error(event ? event->ToString() : "rdma_cm gave no event");
  }
  return *std::move(event);
}

absl::Status RawPeer::LogIn(const std::string& token) {
  Control message;
  message.mutable_hello()->set_token(token);
  message.mutable_hello()->set_frame_size(kind_ == Kind::kOlder ? 0 : kFrameSize);
  message.mutable_hello()->set_wants_xrc(kind_ == Kind::kXrc);
  Send(message);
  XRCBUS_ASSIGN_OR_RETURN(const Control answer, Await(Control::kWelcome));
  welcome_ = answer.welcome();
  if (kind_ == Kind::kOlder) return absl::OkStatus();
  if (kind_ == Kind::kXrc) XRCBUS_RETURN_IF_ERROR(Upgrade());
  message.mutable_ready()->set_xrc(kind_ == Kind::kXrc);
  Send(message);
  return Await(Control::kStarted).status();
}

absl::Status RawPeer::Upgrade() {
  constexpr uint32_t kPsn = 7;
  domain_ = Must(verbs::OpenXrcDomain(*device_, -1));
  srq_ = Must(verbs::SharedReceiveQueue::CreateXrc(*device_, kBuffers, domain_.get(), *cq_));
  initiator_ = Must(QueuePair::CreateInitiator(*device_, *cq_, kBuffers));
  Control message;
  message.mutable_upgrade()->set_initiator_qpn(initiator_->number());
  message.mutable_upgrade()->set_psn(kPsn);
  message.mutable_upgrade()->set_srq_number(srq_->number());
  message.mutable_upgrade()->set_domain(core::Cat("private ", srq_->number()));
  Send(message);
  XRCBUS_ASSIGN_OR_RETURN(const Control answer, Await(Control::kUpgraded));
  return initiator_->ConnectXrc(Must(id_->GetPath()), answer.upgraded().target_qpn(), kPsn);
}

void RawPeer::Send(const Control& message) {
  SendFrame(*rc_, {.kind = proto::FrameKind::kControl}, core::EncodeControl(message));
}

void RawPeer::Publish(std::string_view subject) {
  const proto::MessageParts parts = {.subject = subject};
  std::string record(parts.size(), '\0');
  parts.Encode(record.data());
  SendFrame(initiator_ != nullptr ? *initiator_ : *rc_,
            {.epoch = welcome_.epoch(), .sequence = next_sequence_++}, record);
}

absl::StatusOr<Control> RawPeer::Await(Control::BodyCase body) {
  const auto found = [&] {
    Poll();
    for (; awaited_ < heard_.size(); ++awaited_) {
      if (heard_[awaited_].has_error() || heard_[awaited_].body_case() == body) return true;
    }
    return false;
  };
  if (!Eventually(found)) return absl::DeadlineExceededError("the broker did not answer");
  if (heard_[awaited_].has_error()) return core::ToStatus(heard_[awaited_].error());
  return heard_[awaited_++];
}

std::vector<std::string> RawPeer::AwaitSubjects(size_t count) {
  (void)Eventually([&] {
    Poll();
    return subjects_.size() >= count;
  });
  return subjects_;
}

char* RawPeer::Buffer(size_t index) const { return region_->pages()->data() + index * kFrameSize; }

void RawPeer::PostReceive(size_t index) {
  ibv_sge piece = {reinterpret_cast<uintptr_t>(Buffer(index)), kFrameSize, region_->lkey()};
  ibv_recv_wr request = {.wr_id = index, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  if (const int error = ibv_post_recv(rc_->get(), &request, &bad)) {
    Must(verbs::Cannot("post a receive", error));
  }
}

void RawPeer::SendFrame(QueuePair& qp, const proto::FrameHeader& header, std::string_view body) {
  const std::string frame = core::Cat(proto::Bytes(header), body);
  if (frames_sent_ == kBuffers || frame.size() > kFrameSize) throw std::length_error("no buffer");
  const size_t index = kBuffers + frames_sent_++;
  ibv_sge piece = {reinterpret_cast<uintptr_t>(Buffer(index)),
                   static_cast<uint32_t>(frame.copy(Buffer(index), frame.size())), region_->lkey()};
  ibv_send_wr request = {.wr_id = index,
                         .sg_list = &piece,
                         .num_sge = 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED};
  if (&qp == initiator_.get()) request.qp_type.xrc.remote_srqn = welcome_.srq_numbers(0);
  ibv_send_wr* bad = nullptr;
  if (const int error = ibv_post_send(qp.get(), &request, &bad)) {
    Must(verbs::Cannot("post a send", error));
  }
}

void RawPeer::Poll() {
  ibv_wc completion = {};
  while (cq_->Poll({&completion, 1}) > 0) {
    if (completion.status != IBV_WC_SUCCESS || completion.wr_id >= kBuffers) continue;
    const proto::Frame frame =
        proto::ParseFrame({Buffer(completion.wr_id), completion.byte_len}).value();
    if (frame.header.kind == proto::FrameKind::kControl) {
      reader_.Feed(frame.body);
      for (Control message; Must(reader_.Next(message));) heard_.push_back(message);
    } else {
      for (std::string_view rest = frame.body; !rest.empty();) {
        const proto::Record record(rest.data());
        if (record.type() == proto::RecordType::kMessage) subjects_.emplace_back(record.subject());
        rest.remove_prefix(record.size());
      }
    }
    PostReceive(completion.wr_id);
  }
}

}  // namespace xrcbus::test
