// The steps that set up an RcClientConnection.

#include <algorithm>
#include <cerrno>

#include "core/base/os.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/net/token_key.h"
#include "core/transport/client_handshake.h"
#include "proto/private_data.h"
#include "rc_fallback/client/connection.h"
#include "rc_fallback/negotiation.h"

namespace xrcbus::rc_fallback {
namespace {

using core::Cat;
using proto::Control;
using Reach = core::ConnectAttempt::Reach;

constexpr int kResolveTimeoutMs = 2000;

}  // namespace

core::ConnectResult RcClientTransport::Connect(core::ConnectAttempt& attempt) {
  auto connection = std::make_unique<RcClientConnection>(*this, attempt);
  XRCBUS_RETURN_IF_ERROR(connection->FindDevice());
  XRCBUS_RETURN_IF_ERROR(connection->Greet(false));
  proto::Ready ready;
  ready.set_fallback_reason("the client asked for RC (--transports rc)");
  XRCBUS_RETURN_IF_ERROR(connection->Finish(ready));
  return connection;
}

absl::Status RcClientConnection::FindDevice() {
  attempt_->reach = Reach::kNothing;
  if (transport_.spare_ != nullptr && transport_.spare_->DeviceWasRemoved())
    transport_.spare_.reset();
  sockaddr* const address = attempt_->address.get();
  sockaddr* const source = attempt_->source != nullptr ? attempt_->source->get() : nullptr;
  XRCBUS_ASSIGN_OR_RETURN(channel_, verbs::CmChannel::Create(verbs::ApiFor(address)));
  XRCBUS_ASSIGN_OR_RETURN(id_, channel_->CreateId());
  Configure(*id_, transport_.path_);
  XRCBUS_RETURN_IF_ERROR(id_->ResolveAddress(source, address, kResolveTimeoutMs));
  XRCBUS_RETURN_IF_ERROR(Await(RDMA_CM_EVENT_ADDR_RESOLVED).status());
  XRCBUS_RETURN_IF_ERROR(id_->ResolveRoute(kResolveTimeoutMs));
  XRCBUS_RETURN_IF_ERROR(Await(RDMA_CM_EVENT_ROUTE_RESOLVED).status());

  endpoint_ = std::move(transport_.spare_);
  XRCBUS_ASSIGN_OR_RETURN(const verbs::Transition init, id_->GetTransition(IBV_QPS_INIT));
  // A device whose QPs cannot connect twice, as irdma, says so only when one is initialized again.
  if (endpoint_ == nullptr || endpoint_->device->context() != id_->context() ||
      !endpoint_->qp->Initialize(init).ok()) {
    endpoint_.reset();
    XRCBUS_ASSIGN_OR_RETURN(endpoint_, ClientEndpoint::Create(*id_, transport_.pages_));
    XRCBUS_RETURN_IF_ERROR(endpoint_->qp->Initialize(init));
  }
  terms_.server = attempt_->server;
  terms_.device = endpoint_->device->name();
  rc_.emplace(*endpoint_->qp, *endpoint_->sends, core::SendQueue::Signal::kSparingly);
  // The first receives are fewer than its window needs, but only the welcome comes before the rest.
  if (id_->is_iwarp()) rc_->StartLinkCredit();
  data_queue_ = &rc_->queue();
  return AddPool(kFirst, kFirstReceives, proto::kMaxFrameSize);
}

absl::Status RcClientConnection::Greet(bool wants_xrc) {
  step_ = "connect";
  attempt_->reach = Reach::kRoute;
  verbs::QueuePair& qp = *endpoint_->qp;
  XRCBUS_RETURN_IF_ERROR(RequestConnection(*id_, qp, wants_xrc ? proto::kCanXrc : 0));
  XRCBUS_ASSIGN_OR_RETURN(const verbs::CmEvent response, Await(id_->response_type()));
  attempt_->reach = Reach::kBroker;
  XRCBUS_ASSIGN_OR_RETURN(newer_, FinishConnection(*id_, qp, response.private_data));

  Control message;
  proto::Hello& hello = *message.mutable_hello() = attempt_->hello;
  hello.set_frame_size(newer_ ? proto::kMaxFrameSize : 0);
  hello.set_wants_xrc(newer_ && wants_xrc);
  hello.set_one_sided(newer_ && qp.reads().made > 0 && qp.reads().served > 0 &&
                      transport_.doubts_ < 2);
  if (!newer_) hello.clear_session();
  const core::Time asked = core::Now();
  XRCBUS_ASSIGN_OR_RETURN(
      message, hello.token().empty() ? Ask("hello", message, Control::kWelcome, attempt_->deadline)
                                     : Prove(hello));
  XRCBUS_RETURN_IF_ERROR(core::TakeWelcome(message.welcome(), asked, terms_));
  if (terms_.welcome.one_sided()) StartTransfers();
  const bool stranger = attempt_->hello.standby() && !terms_.welcome.resumed();
  return stranger ? absl::NotFoundError("another broker has the address") : absl::OkStatus();
}

void RcClientConnection::StartTransfers() {
  constexpr size_t kUsualLimit = size_t{64} << 20;
  if (endpoint_->messages == nullptr) {
    endpoint_->messages = std::make_unique<core::MessageMemory>(
        *endpoint_->device, std::max(kUsualLimit, size_t{4} * terms_.welcome.max_payload()));
  }
  transfers_.emplace(*endpoint_->device, rc_->queue(), *endpoint_->messages);
}

absl::StatusOr<Control> RcClientConnection::Prove(const proto::Hello& hello) {
  constexpr char kTooOld[] = "it is no broker, or one older than 0.2; upgrade brokers first";
  const core::TokenKey key(hello.token());
  core::TokenKey::Exchange exchange = {
      .client_nonce = core::RandomBytes(core::TokenKey::kNonceSize),
      .broker_address = core::Address(id_->peer_address()).Unmapped().ToString()};
  Control message;
  *message.mutable_hello() = hello;
  message.mutable_hello()->clear_token();
  message.mutable_hello()->set_key_id(key.id());
  message.mutable_hello()->set_nonce(exchange.client_nonce);
  const absl::StatusOr<Control> challenge =
      Ask("hello", message, Control::kChallenge, attempt_->deadline);
  // An older broker takes that hello for one with no token.
  if (challenge.status().message() == core::kNoToken) return core::Unproven(kTooOld);
  XRCBUS_RETURN_IF_ERROR(challenge.status());
  exchange.broker_nonce = challenge->challenge().nonce();
  if (exchange.broker_nonce.size() != core::TokenKey::kNonceSize) return core::Unproven(kTooOld);

  message.mutable_proof()->set_proof(key.ClientProof(exchange));
  message.mutable_proof()->set_broker_address(exchange.broker_address);
  XRCBUS_ASSIGN_OR_RETURN(message, Ask("proof", message, Control::kWelcome, attempt_->deadline));
  if (core::IsSameSecret(message.welcome().proof(), key.BrokerProof(exchange))) return message;
  return core::Unproven("its proof is wrong");
}

absl::Status RcClientConnection::Finish(const proto::Ready& ready) {
  terms_.xrc = ready.xrc();
  terms_.fallback_reason = ready.fallback_reason();
  if (!ready.xrc()) {
    terms_.client_opens_streams = true;
    if (terms_.welcome.xrc_only()) {
      terms_.restriction = absl::FailedPreconditionError(
          "the broker takes only XRC (--transports xrc), but " + terms_.fallback_reason);
    }
    absl::Status added =
        AddPool(kData, DataReceives(terms_.welcome.streams()), terms_.welcome.frame_size());
    if (!added.ok()) attempt_->reach = Reach::kNothing;  // The memlock limit, as a rule.
    XRCBUS_RETURN_IF_ERROR(added);
  }
  if (!newer_) return absl::OkStatus();
  Control message;
  *message.mutable_ready() = ready;
  XRCBUS_RETURN_IF_ERROR(Ask("ready", message, Control::kStarted, attempt_->deadline).status());
  terms_.standby = attempt_->hello.standby();
  return absl::OkStatus();
}

absl::StatusOr<verbs::CmEvent> RcClientConnection::Await(rdma_cm_event_type wanted) {
  for (;;) {
    if (std::optional<verbs::CmEvent> event = channel_->NextEvent()) {
      if (event->type != wanted) return Explain(*event);
      return *std::move(event);
    }
    XRCBUS_RETURN_IF_ERROR(Sleep(false, std::min(attempt_->deadline, attempt_->reach_by)));
  }
}

absl::Status RcClientConnection::Explain(const verbs::CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_ERROR || event.type == RDMA_CM_EVENT_ROUTE_ERROR) {
    return absl::UnavailableError(
        Cat("no RDMA device has a route there (", event.ToString(), "); see xrcbus doctor"));
  }
  if (event.status == -EACCES) {
    return absl::PermissionDeniedError(
        "the broker runs as another user, and this one is not in its --local-group");
  }
  if (event.type != RDMA_CM_EVENT_REJECTED)
    return absl::UnavailableError("the connection had " + event.ToString());
  if (event.status == verbs::kRejectNoListener) return absl::UnavailableError(core::kNoBroker);
  // The broker has yet to notice that the last connection of this QP is gone.
  if (event.status == verbs::kRejectStaleConnection) {
    attempt_->reach = Reach::kBroker;
    return absl::AbortedError("the last connection has not ended");
  }
  const std::optional<proto::Refusal> refusal = proto::DecodeRefusal(event.private_data);
  if (!refusal) {
    const std::string text = event.private_data.substr(0, event.private_data.find('\0'));
    return absl::UnavailableError(
        Cat("refused: ", text.empty() ? event.ToString() : core::Printable(text)));
  }
  attempt_->reach = Reach::kBroker;
  attempt_->retry_after =
      std::chrono::milliseconds(std::min<uint32_t>(refusal->retry_after_ms, 10'000));
  return {refusal->retry_after_ms > 0 ? absl::StatusCode::kAborted
                                      : absl::StatusCode::kFailedPrecondition,
          "refused: " + core::Printable(refusal->reason)};
}

absl::StatusOr<Control> RcClientConnection::Ask(const char* step, const Control& request,
                                                Control::BodyCase answer, core::Time deadline) {
  step_ = step;
  SendControl(request);
  // Only credit can come before the handshake ends, and the broker gives that again when asked.
  for (absl::Status ended;;) {
    for (Control message; NextControl(message);) {
      // A welcome in place of a challenge is for Prove to refuse.
      if (message.body_case() == answer || (answer == Control::kChallenge && message.has_welcome()))
        return message;
      if (message.has_error()) {
        Fail(core::ToStatus(message.error()));
        break;
      }
      early_.push_back(message);
    }
    XRCBUS_RETURN_IF_ERROR(failure());
    if (PollFrames(nullptr)) continue;
    // The broker's last message is read before its disconnect counts.
    Fail(ended);
    XRCBUS_RETURN_IF_ERROR(ended);
    ended = TakeEvents();
    Arm();
    if (ended.ok() && !PollFrames(nullptr)) XRCBUS_RETURN_IF_ERROR(Sleep(true, deadline));
  }
}

absl::Status RcClientConnection::Sleep(bool for_completions, core::Time deadline) {
  if (core::Now() >= deadline) return core::NoAnswer(overdue_step_ ? overdue_step_ : step_);
  std::array<pollfd, 3> fds = {core::Readable(attempt_->cancel_fd), core::Readable(event_fd()),
                               core::Readable(for_completions ? wake_fd() : -1)};
  core::WaitFor(fds, deadline);
  if (overdue_step_ == nullptr && core::Now() >= attempt_->deadline) overdue_step_ = step_;
  if (fds[2].revents != 0) TakeWakeUp();
  return fds[0].revents == 0 ? absl::OkStatus() : absl::CancelledError("the client is closing");
}

}  // namespace xrcbus::rc_fallback
