// Connections, heartbeats, and control messages. session_calls.cc has what the application asks
// for, session_frames.cc the data, and session_restart.cc the move from one broker to the next.

#include "client/session.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/base/text.h"
#include "core/stream/control_stream.h"

namespace xrcbus::client {

using core::Cat;
using proto::Control;
using std::chrono::milliseconds;
using OpenFrames = Publisher::OpenFrames;

Session::Session(ClientOptions options, char* send_memory, const std::string& inbox_id,
                 std::function<core::Time()> clock)
    : options_(std::move(options)),
      clock_(std::move(clock)),
      publisher_(send_memory),
      subscriptions_([this](const Control& message) { Send(message); }),
      acknowledger_([this](const Control& message) { Send(message); }),
      replies_(inbox_id, timers_) {}

void Session::Attach(core::ClientConnection& connection, core::Time now) {
  XRCBUS_CHECK(connection_ == nullptr);
  connection_ = &connection;
  const proto::Welcome last = terms_.welcome;
  terms_ = connection.terms();
  OnRightsChanged();
  ticked_at_ = heard_at_ = now;
  frames_received_ = connection.frames_received();
  // Its answer comes before that to any subscribe, so no request meets an unknown clock.
  broker_clock_.OnConnection();
  Ping(now);
  ReportConnection();
  const bool resumed = generation_ > 0 && terms_.welcome.resumed();
  if (!resumed) {
    // The last broker may not have heard of a yield, and then it gave the jobs to nobody.
    for (const auto& subscription : subscriptions_.All()) {
      subscription->behind |=
          std::ranges::any_of(subscription->accounts, &SubscriptionState::Account::passed_over);
    }
    StartGeneration(last);
    acknowledger_.StartSession(*credit_);
  }
  // The broker took every job back when the last connection ended.
  acknowledger_.AllowYields(true);
  acknowledger_.YieldAll();
  alive_at_ = now;
  handovers_.clear();
  broker_holds_ = false;
  UpdateHold();
  publisher_.Connect(connection, credit_->windows());
  subscriptions_.Resend();
  for (const auto& subscription : subscriptions_.All()) credit_->RepeatAccounts(*subscription);
  // The last credit in either direction may have gone with the old connection.
  for (size_t stream = 0; resumed && stream < terms_.welcome.streams(); ++stream)
    credit_->Force(stream, proto::kAckWanted);
  if (std::exchange(stats_wanted_, false)) RequestStats();
  // Control messages may have come during the handshake.
  Progress(Next::kOther);
}

void Session::ReportConnection() {
  const bool first = generation_ == 0;
  const Transport preferred = Preferred(options_.transports);
  const Transport before = first ? preferred : info_.transport;
  info_ = {.connected = true,
           .server = terms_.server,
           .device = terms_.device,
           .transport = terms_.xrc   ? Transport::kXrc
                        : terms_.tcp ? Transport::kTcp
                                     : Transport::kRc,
           .fallback_reason = terms_.fallback_reason,
           .private_domain_reason = terms_.private_domain_reason,
           .shards = terms_.welcome.shards(),
           .max_payload = terms_.welcome.max_payload()};
  if (!first && !terms_.standby) {
    Announce(Event::Kind::kReconnected,
             Cat("reconnected to ", info_.server,
                 terms_.welcome.resumed() ? ", and resumed" : ", with a new session"));
  }
  if (info_.transport == before) return;
  const std::string uses = Cat("using ", terms_.xrc ? "XRC" : terms_.tcp ? "TCP" : "RC");
  if (info_.transport == preferred) return Announce(Event::Kind::kXrcRestored, uses + " again");
  Announce(Event::Kind::kFallback, Cat(uses, ": ", info_.fallback_reason));
}

void Session::Detach() {
  inbox_.Outlive(*std::exchange(connection_, nullptr));
  fetches_.Clear();
  publisher_.Disconnect();
  if (const ConsumersAnswer answer = std::exchange(consumers_, nullptr))
    *answer = absl::UnavailableError("the connection was lost before the broker answered");
  info_.connected = false;
}

bool Session::Progress(Next next, int polls) {
  if (!connected()) return false;
  hold_frames_ = next == Next::kDispatch;
  bool progressed = false;
  while (!progressed && polls-- > 0) progressed = connection_->Poll(*this);
  if (progressed) {
    if (!fetches_.empty()) fetches_.Advance([this](auto& waiting) { return TakeFetched(waiting); });
    publisher_.Reclaim();
  }
  Transmit(next == Next::kPublish ? OpenFrames::kKeep : OpenFrames::kSend);
  return progressed;
}

void Session::Transmit(OpenFrames open_frames) {
  if (!connected()) return;
  // A baseline stream has no accounts, so its credit must stop sooner.
  constexpr size_t kBaselineParkedBytes = size_t{2} << 20;
  const size_t parked = inbox_.parked_bytes();
  credit_->Withhold(parked > options_.max_parked_bytes ||
                    (parked > kBaselineParkedBytes && baseline()));
  publisher_.Send(acknowledger_.has_news() ? OpenFrames::kSend : open_frames);
  if (acknowledger_.has_news() && ResultsHaveLeft()) {
    results_.reset();
    acknowledger_.Report();
  }
  credit_->Send(*connection_, terms_.welcome.epoch());
}

bool Session::ResultsHaveLeft() {
  // The broker may itself be waiting for these jobs, to have room for their results.
  constexpr core::Duration kLongestWait = std::chrono::seconds(5);
  if (!publisher_.has_unsent() || broker_holds_ || publisher_.self_blocked()) return true;
  if (!results_ || results_->news_count != acknowledger_.news_count())
    results_ = Results{publisher_.PointNow(), acknowledger_.news_count(),
                       results_ ? results_->since : Now()};
  std::vector<size_t> silent;
  return publisher_.Reached(results_->point, silent) || Now() > results_->since + kLongestWait;
}

void Session::Send(const Control& message) {
  if (connected()) connection_->SendControl(message);
}

// A host's clients share a few moments in each interval, so that one waking of an idle broker
// answers several of them, and no burst of heartbeats holds up a busy one for long.
void Session::Ping(core::Time now) {
  constexpr int kMoments = 16;
  const core::Duration interval = milliseconds(terms_.welcome.heartbeat_interval_ms());
  ping_at_ = now + interval - now.time_since_epoch() % (interval / kMoments);
  broker_clock_.OnPing(now);
  Control ping;
  ping.mutable_ping();
  Send(ping);
}

void Session::Tick(core::Time now) {
  XRCBUS_CHECK(connection_ != nullptr);
  // Time for which this process was stopped is not the broker's silence.
  const milliseconds interval(terms_.welcome.heartbeat_interval_ms());
  const bool overslept = now > std::exchange(ticked_at_, now) + 2 * interval;
  const uint64_t received = connection_->frames_received();
  const bool heard = std::exchange(frames_received_, received) != received;
  if (heard || overslept) heard_at_ = now;
  if (heard && connected()) alive_at_ = now;
  if (now >= ping_at_) {
    Ping(now);
    inbox_.Trim();
    publisher_.Trim();
    connection_->Trim();
  }
  if (now - heard_at_ > milliseconds(terms_.welcome.heartbeat_timeout_ms()))
    connection_->Fail(absl::UnavailableError("the broker's heartbeats stopped"));
  if (acknowledger_.has_members()) acknowledger_.Watch(now, inbox_.empty(), inbox_.taken());
  credit_->Tick();
  Transmit(OpenFrames::kKeep);
}

void Session::OnControl(const Control& message) {
  if (message.has_subscribed()) {
    OnSubscribed(message.subscribed());
  } else if (message.has_hold() || message.has_proceed()) {
    broker_holds_ = message.has_hold();
    acknowledger_.AllowYields(!broker_holds_);
    UpdateHold();
  } else if (message.has_pong()) {
    broker_clock_.OnPong(message.pong(), Now());
  } else if (message.has_handover()) {
    OnHandover(message.handover());
  } else if (message.has_unsubscribed()) {
    subscriptions_.OnUnsubscribed(message.unsubscribed().id());
  } else if (message.has_no_responders()) {
    replies_.OnNoResponders(message.no_responders().reply());
  } else if (message.has_consumers() && consumers_ != nullptr) {
    const ConsumersAnswer answer = std::exchange(consumers_, nullptr);
    *answer = message.consumers();
    if (message.consumers().has_error()) *answer = core::ToStatus(message.consumers().error());
  } else if (message.has_stats()) {
    stats_wanted_ = false;
    stats_ = message.stats().json();
    if (message.stats().has_error()) stats_ = core::ToStatus(message.stats().error());
  } else if (message.has_rights()) {
    terms_.welcome.set_restricted(message.rights().restricted());
    *terms_.welcome.mutable_may_publish() = message.rights().may_publish();
    OnRightsChanged();
  } else if (message.has_refused()) {
    OnRefused(message.refused());
  } else if (message.has_farewell()) {
    had_farewell_ = true;
  } else if (message.has_error()) {
    may_reconnect_ = message.error().retry();
    connection_->Fail(core::ToStatus(message.error()));
  }
}

void Session::OnRefused(const proto::Refused& refused) {
  if (refused.stream() >= terms_.welcome.streams()) return;
  ++refusals_;
  last_refusal_ = Cat("the broker dropped a message: ", core::ToStatus(refused.error()));
  Announce(Event::Kind::kPublishesLost, last_refusal_);
  credit_->Force(refused.stream(), proto::kRefusalSeen);
}

void Session::OnSubscribed(const proto::Subscribed& answer) {
  const Subscriptions::Pointer* found = subscriptions_.Find(answer.id());
  const bool confirms = found != nullptr && !(*found)->confirmed && !answer.has_error();
  if (confirms) {
    (*found)->behind |= !handovers_.empty();  // Too late for the handover to speak of it.
    // A queue group cannot replay, so it may have missed whatever was routed before it was back.
    const auto is_first = [](uint64_t position) {
      return position == proto::FirstPosition(proto::ShardOfPosition(position));
    };
    if (std::exchange((*found)->rejoining, false) &&
        (baseline() || !std::ranges::all_of(answer.positions(), is_first))) {
      AnnounceGaps({*found});
    }
  }
  const Subscriptions::Pointer refused = subscriptions_.OnSubscribed(answer);
  if (refused != nullptr && !refused->awaited && refused->handler)
    inbox_.Add([this, refused] { return ReportEnd(*refused, refused->refusal); });
  if (refused != nullptr && refused == reply_subscription_) replies_.FailAll(refused->refusal);
  UpdateHold();
  if (!confirms) return;
  const Subscriptions::Pointer& subscription = *found;
  if (subscription->acks) acknowledger_.Join(subscription);
  const bool replays = subscription->from != From::kNow && subscription->options.queue.empty();
  if (!replays && subscription->options.on_caught_up &&
      !std::exchange(subscription->caught_up, true))
    inbox_.Add([subscription] { return ReportCaughtUp(*subscription); });
}

proto::FrameHeader Session::CreditOf(size_t stream) {
  proto::FrameHeader credit;
  credit_->windows()[stream].Stamp(credit);
  return credit;
}

}  // namespace xrcbus::client
