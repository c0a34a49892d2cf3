#include "tests/wire/raw_peer.h"

#include <cstring>
#include <stdexcept>

#include "tests/support/environment.h"

namespace xrcbus::test {
namespace {

constexpr size_t kReceives = 64;

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

void WaitUntil(const std::function<bool()>& condition) {
  if (!Eventually(condition)) throw std::runtime_error("the broker did not answer");
}

}  // namespace

RawPeer::RawPeer(const std::string& address, const std::string& private_data) {
  const verbs::Address to = Must(verbs::Address::Resolve(Must(verbs::ParseHostPort(address))))[0];
  channel_ = Must(verbs::CmChannel::Create(verbs::ApiFor(to)));
  id_ = Must(channel_->CreateId());
  Must(id_->ResolveAddress(nullptr, to, 2000));
  NextEvent();
  Must(id_->ResolveRoute(2000));
  NextEvent();
  device_ = Must(verbs::Device::Open(id_->api(), id_->context()));
  cq_ = Must(verbs::CompletionQueue::Create(*device_, 2 * kReceives));
  outgoing_ = Must(verbs::Region::Allocate(*device_, 2 * proto::kMaxFrameSize));
  incoming_ = Must(core::ReceivePool::Create(*device_, {0, kReceives, proto::kMaxFrameSize, 1}));
  qp_ = Must(verbs::QueuePair::CreateRc(*device_, *cq_, nullptr, 4, kReceives));
  Must(qp_->Initialize(Must(id_->GetTransition(IBV_QPS_INIT))));
  Must(incoming_->Fill(qp_->get()));
  Must(id_->Connect(*qp_, private_data));
  if (verbs::CmEvent answer = NextEvent(); answer.type == RDMA_CM_EVENT_REJECTED) {
    rejection_ = answer.private_data;
    return;
  }
  Must(qp_->ConnectRc(Must(id_->GetPath())));
  Must(id_->Establish());
}

RawPeer::~RawPeer() { id_->Disconnect(); }

verbs::CmEvent RawPeer::NextEvent() {
  std::optional<verbs::CmEvent> event;
  WaitUntil([&] { return (event = channel_->NextEvent()).has_value(); });
  return *std::move(event);
}

void RawPeer::Poll() {
  for (ibv_wc completion; cq_->Poll({&completion, 1}) > 0;) {
    if (core::SendQueue::IsSend(completion.wr_id)) {
      sending_ = false;
    } else if (completion.status == IBV_WC_SUCCESS) {
      const proto::Frame frame = proto::ParseFrame(incoming_->Bytes(completion)).value();
      if (frame.header.kind == proto::FrameKind::kControl) reader_.Feed(frame.body);
      incoming_->Release(completion.wr_id);
    }
  }
}

void RawPeer::SendBytes(std::string_view bytes) {
  char* buffer = outgoing_->pages()->data();
  std::memcpy(buffer, bytes.data(), bytes.size());
  ibv_sge segment = {reinterpret_cast<uintptr_t>(buffer), static_cast<uint32_t>(bytes.size()),
                     outgoing_->lkey()};
  ibv_send_wr request = {.wr_id = uint64_t{1} << 63,
                         .sg_list = &segment,
                         .num_sge = 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* refused = nullptr;
  sending_ = ibv_post_send(qp_->get(), &request, &refused) == 0;
  WaitUntil([this] {
    Poll();
    return !sending_;
  });
}

void RawPeer::SendFrame(const proto::FrameHeader& header, std::string_view body) {
  SendBytes(std::string(proto::Bytes(header)).append(body));
}

void RawPeer::Send(const proto::Control& message) {
  SendFrame({.kind = proto::FrameKind::kControl}, core::EncodeControl(message));
}

proto::Control RawPeer::Await(proto::Control::BodyCase wanted) {
  proto::Control message;
  WaitUntil([&] {
    Poll();
    while (Must(reader_.Next(message))) {
      if (message.body_case() == wanted || message.has_error()) return true;
    }
    return false;
  });
  return message;
}

proto::Welcome RawPeer::Start(bool baseline) {
  proto::Control message;
  message.mutable_hello()->set_frame_size(baseline ? 0 : proto::kMaxFrameSize);
  Send(message);
  const proto::Control answer = Await(proto::Control::kWelcome);
  if (!baseline) {
    message.mutable_ready();
    Send(message);
    Await(proto::Control::kStarted);
  }
  return answer.welcome();
}

}  // namespace xrcbus::test
