// A control session's life once it is admitted. control_session_handshake.cc has how it gets there.

#include "broker/control/control_session.h"

#include <algorithm>

#include "broker/shard/shard_set.h"
#include "core/base/os.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/net/address.h"

namespace xrcbus::broker {
namespace {

using core::Cat;
using proto::Control;

// How long a client has to read the broker's last word and disconnect.
constexpr core::Duration kLastWord = std::chrono::seconds(3);

absl::StatusOr<SubscriptionSpec> ToSpec(const proto::Subscribe& request) {
  if (!proto::Subscribe::Policy_IsValid(request.policy()) ||
      !proto::Subscribe::From_IsValid(request.from())) {
    return absl::UnimplementedError("the broker does not know that slow policy or starting point");
  }
  if (request.cursor_positions_size() > static_cast<int>(proto::kMaxShards)) {
    return absl::InvalidArgumentError("the cursor is too long");
  }
  SubscriptionSpec spec = {
      .id = request.id(),
      .pattern = request.pattern(),
      .queue = request.queue(),
      .policy = request.catch_up() && request.policy() == proto::Subscribe::BLOCK
                    ? Policy::kCatchUp
                    : static_cast<Policy>(request.policy()),
      .max_pending_bytes = request.max_pending_bytes(),
      .from = static_cast<From>(request.from()),
      .cursor_broker_id = request.cursor_broker_id(),
      .cursor_positions = {request.cursor_positions().begin(), request.cursor_positions().end()},
      .from_time_ns = request.from_time_ns(),
      .notices = request.notices(),
      .consumer = request.consumer(),
      .handed_over = request.handed_over(),
      .independent = request.independent()};
  if (const uint32_t stall_ms = request.stall_timeout_ms(); stall_ms != 0) {
    spec.stall_timeout = std::chrono::milliseconds(stall_ms == UINT32_MAX ? 0 : stall_ms);
  }
  spec.acks = request.acks() && !spec.queue.empty();
  if (const uint32_t wait_ms = request.ack_wait_ms(); wait_ms != 0)
    spec.ack_wait =
        wait_ms == UINT32_MAX ? core::Duration::max() : std::chrono::milliseconds(wait_ms);
  if (request.max_deliveries() != 0) spec.max_deliveries = request.max_deliveries();
  spec.max_held = request.max_held();
  return spec;
}

}  // namespace

ControlSession::ControlSession(Context& context, std::unique_ptr<core::BrokerEndpoint> endpoint,
                               core::Time now)
    : context_(context),
      clients_(context.clients),
      options_(clients_.options()),
      endpoint_(std::move(endpoint)),
      path_(endpoint_->return_path()),
      reader_(options_.max_control_bytes),
      description_{.address = endpoint_->peer_address(), .device = endpoint_->device()} {
  SetDeadline(core::After(now, options_.handshake_timeout));
  clients_.UpdateStats([this](Stats& stats) { stats.handshakes = ++context_.handshakes; });
}

ControlSession::~ControlSession() { ReleaseSession(Reconnect::kAndResume); }

void ControlSession::SetState(State state) {
  if (state_ <= State::kAwaitingReady && state > State::kAwaitingReady) {
    clients_.UpdateStats([this](Stats& stats) { stats.handshakes = --context_.handshakes; });
  }
  state_ = state;
}

void ControlSession::SetDeadline(core::Time deadline) {
  deadline_ = deadline;
  context_.tick_by = std::min(context_.tick_by, deadline);
}

void ControlSession::Log(LogLevel level, std::string_view topic, const std::string& what) const {
  options_.log(
      level, topic,
      Cat("client ", core::Quote(description_.name), " at ", description_.address, " ", what));
}

void ControlSession::OnFrame(std::string_view bytes, core::Time now) {
  if (state_ == State::kEnded) return;
  const absl::Status status = Read(bytes);
  if (absl::IsUnavailable(status) || absl::IsResourceExhausted(status)) {
    clients_.UpdateStats([](Stats& stats) { ++stats.refused_connections; });
    End(status, Reconnect::kAfresh);
  } else if (!status.ok()) {
    clients_.UpdateStats([&](Stats& stats) {
      ++(absl::IsInvalidArgument(status) ? stats.protocol_errors : stats.refused_connections);
    });
    End(status, Reconnect::kNever);
  } else if (state_ == State::kActive || state_ == State::kStatsOnly) {
    SetDeadline(core::After(now, options_.heartbeat_timeout));
  }
}

absl::Status ControlSession::Read(std::string_view bytes) {
  const std::optional<proto::Frame> frame = proto::ParseFrame(bytes);
  if (!frame) return absl::InvalidArgumentError("a frame is malformed");
  if (frame->header.kind != proto::FrameKind::kControl) {
    if (bridge_ != nullptr && frame->header.epoch == path_.epoch) return bridge_->OnFrame(*frame);
    return absl::InvalidArgumentError("a frame came too early, or has a bad stream or epoch");
  }
  reader_.Feed(frame->body);
  Control message;
  while (state_ != State::kEnded) {
    XRCBUS_ASSIGN_OR_RETURN(const bool whole, reader_.Next(message));
    if (!whole) break;
    XRCBUS_RETURN_IF_ERROR(OnControl(message));
  }
  return absl::OkStatus();
}

absl::Status ControlSession::OnControl(const Control& message) {
  if (message.body_case() == Control::BODY_NOT_SET) return absl::OkStatus();
  if (state_ == State::kAwaitingHello && !challenge_ && message.has_hello())
    return OnHello(message.hello());
  if (challenge_ && message.has_proof()) return OnProof(message.proof());
  if (state_ == State::kAwaitingReady && message.has_ready()) return OnReady(message.ready());
  const bool active = state_ == State::kActive;
  const bool admitted = active || state_ == State::kStatsOnly;
  if (admitted && message.has_ping()) {
    Control pong;
    pong.mutable_pong()->set_clock_id(core::ClockId());
    pong.mutable_pong()->set_clock_ns(core::Now().time_since_epoch().count());
    path_.Send(pong);
  } else if (admitted && message.has_get_stats()) {
    OnGetStats();
  } else if (admitted && message.has_get_consumers()) {
    OnGetConsumers(message.get_consumers());
  } else if (state_ != State::kAwaitingHello && message.has_goodbye()) {
    OnGoodbye();
  } else if (active && message.has_subscribe()) {
    OnSubscribe(message.subscribe());
  } else if (active && message.has_unsubscribe()) {
    OnUnsubscribe(message.unsubscribe());
  } else if (active && session_ != nullptr && message.has_nak()) {
    session_->handle->Nak(message.nak());
  } else {
    return active || state_ == State::kAwaitingReady ? endpoint_->OnControl(message)
                                                     : core::OutOfPlace(message);
  }
  return absl::OkStatus();
}

void ControlSession::OnSubscribe(const proto::Subscribe& request) {
  absl::StatusOr<SubscriptionSpec> spec = ToSpec(request);
  if (spec.ok() && bridge_) spec->acks = false;  // The baseline has no accounts.
  absl::Status status = spec.status();
  if (spec.ok())
    status =
        bridge_ ? bridge_->client().Subscribe(*spec) : session_->handle->Subscribe(*spec).status();
  if (returning_) context_.succession.CountReturn();
  if (status.ok()) return;
  Log(LogLevel::kWarning, "subscribe", Cat("was refused a subscription: ", status));
  Control refusal;
  refusal.mutable_subscribed()->set_id(request.id());
  core::SetError(*refusal.mutable_subscribed()->mutable_error(), status);
  path_.Send(refusal);
}

void ControlSession::OnUnsubscribe(const proto::Unsubscribe& request) {
  if (request.drain())
    return bridge_ ? bridge_->client().Drain(request.id()) : session_->handle->Drain(request.id());
  std::map<size_t, LastWord> words;
  for (const auto& account : request.consumed()) {
    LastWord& word = words[account.stream()];
    word = {account.bytes(), account.begun(), {account.held().begin(), account.held().end()}};
    std::ranges::sort(word.held);
  }
  bridge_ ? bridge_->client().Unsubscribe(request.id())
          : session_->handle->Unsubscribe(request.id(), words);
  Control answer;
  answer.mutable_unsubscribed()->set_id(request.id());
  path_.Send(answer);
}

void ControlSession::UpdateHold() {
  const bool hold = clients_.draining() || (returning_ && context_.succession.waiting());
  if (state_ != State::kActive || session_ == nullptr || std::exchange(holding_, hold) == hold)
    return;
  Control message;
  hold ? message.mutable_hold() : message.mutable_proceed();
  path_.Send(message);
}

void ControlSession::OnGetStats() {
  FollowUser();  // No reload is announced here for an older peer.
  if (!user_->stats) {
    Control refusal;
    core::SetError(*refusal.mutable_stats()->mutable_error(),
                   absl::PermissionDeniedError("not allowed to read the stats"));
    return path_.Send(refusal);
  }
  if (std::exchange(collecting_stats_, true)) return;  // One answer serves both.
  context_.shards.CompleteStats(clients_.GetStats(),
                                [owner = context_.owner, epoch = path_.epoch](Stats stats) {
                                  owner.Post(Owner::StatsReady{epoch, std::move(stats)});
                                });
}

void ControlSession::OnStats(const Stats& stats) {
  collecting_stats_ = false;
  Control answer;
  answer.mutable_stats()->set_json(ToJson(stats));
  path_.Send(answer);
}

void ControlSession::OnGoodbye() {
  Log(LogLevel::kDebug, "client", "left");
  // The client keeps its receive buffers until the farewell, so that no send to it fails.
  const core::Latch sent = core::MakeLatch([path = path_] {
    Control farewell;
    farewell.mutable_farewell();
    path.Send(farewell);
  });
  if (session_ != nullptr) session_->handle->Detach(sent);
  ReleaseSession(Reconnect::kNever);
  SetDeadline(core::After(core::Now(), options_.heartbeat_timeout));
}

void ControlSession::ReleaseSession(Reconnect reconnect) {
  // Until a client is active it has nothing to resume, unless it came with it.
  if (SessionTable::Entry* session = std::exchange(session_, nullptr)) {
    const bool used = state_ == State::kActive || session->expiry != core::kNever;
    if (reconnect == Reconnect::kAndResume && used) {
      context_.sessions.Release(*session, core::Now());
    } else {
      context_.sessions.Close(*session);
    }
  }
  bridge_.reset();
  SetState(State::kEnded);
}

void ControlSession::End(const absl::Status& reason, Reconnect reconnect) {
  if (state_ == State::kEnded) return;
  const bool planned = clients_.draining() || absl::IsAborted(reason);
  Log(planned ? LogLevel::kDebug : LogLevel::kWarning, "disconnect",
      Cat("was disconnected: ", reason));
  Control message;
  core::SetError(*message.mutable_error(), reason, reconnect != Reconnect::kNever);
  path_.Send(message);
  ReleaseSession(reconnect);
  SetDeadline(core::Now() + kLastWord);
}

void ControlSession::OnLost(const std::string& reason) {
  if (state_ == State::kActive) Log(LogLevel::kInfo, "disconnect", "is gone: " + reason);
  ReleaseSession(Reconnect::kAndResume);
}

bool ControlSession::Tick(core::Time now) {
  if (now < deadline_) {
    context_.tick_by = std::min(context_.tick_by, deadline_);
    return true;
  }
  if (state_ <= State::kAwaitingReady)
    Log(LogLevel::kInfo, "handshake", "did not finish its handshake in time");
  OnLost("its heartbeats stopped");
  return false;
}

}  // namespace xrcbus::broker
