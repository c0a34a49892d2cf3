// A client's side of the protocol, from its first connection until it closes: what it publishes,
// what it receives, and what it must repeat after a reconnect. It does no I/O but through the
// connection that it is given, reads no other clock than it is given, takes no lock and never
// waits. So tests and the simulation run it as it is; in the SDK, the Waiter's lock guards it.

#ifndef XRCBUS_CLIENT_SESSION_H_
#define XRCBUS_CLIENT_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/publish/answer_rights.h"
#include "client/publish/publisher.h"
#include "client/subscribe/acknowledger.h"
#include "client/subscribe/broker_clock.h"
#include "client/subscribe/credit_reporter.h"
#include "client/subscribe/fetches.h"
#include "client/subscribe/inbox.h"
#include "client/subscribe/replies.h"
#include "client/subscribe/subscriptions.h"

namespace xrcbus::client {

inline absl::Status ClosedError() { return absl::FailedPreconditionError("the client is closed"); }

class Session final : public core::ClientConnection::Receiver {
 public:
  // What the caller of Progress does next. kDispatch leaves frames in their receive buffers, and
  // kPublish leaves a frame open for more messages.
  enum class Next { kDispatch, kPublish, kOther };
  enum class Placed { kInOpenFrame, kInNewFrame, kInOwnFrames, kTooLarge, kNoRoom };
  static constexpr core::Duration kTickPeriod = std::chrono::milliseconds(20);

  // `send_memory` is the transport's. `inbox_id` is unique, and names the subjects of replies.
  Session(ClientOptions options, char* send_memory, const std::string& inbox_id,
          std::function<core::Time()> clock = core::Now);

  // The connection resumes the broker's session, or starts another. It lives until Detach.
  void Attach(core::ClientConnection& connection, core::Time now);
  void Detach();
  // Takes a batch of what has arrived, looking up to `polls` times, and sends what is due. False if
  // nothing had happened.
  bool Progress(Next next, int polls = 1);
  // Sends what is due, without polling.
  void Transmit(Publisher::OpenFrames open_frames);
  // Sends heartbeats and delayed credit, and fails a connection that has gone silent. Call it by
  // next_ping(), and unless idle() by next_tick().
  void Tick(core::Time now);
  core::Time next_ping() const { return ping_at_; }
  core::Time next_tick() const { return std::min(ping_at_, ticked_at_ + kTickPeriod); }
  bool idle() const {
    return credit_->idle() && !acknowledger_.has_news() &&
           (inbox_.empty() || !acknowledger_.watching());
  }
  // Whether a data or credit frame has come since the last call.
  bool TakeHadFrames() { return std::exchange(had_frames_, false); }
  core::Time Now() const { return clock_(); }
  // Requests time out, and messages come again, when the thread that polls runs these.
  Timers& timers() { return timers_; }
  const BrokerClock& broker_clock() const { return broker_clock_; }

  // The steps of closing: refuse new work (false if it does already), tell the broker, and end.
  bool BeginClose();
  void SayGoodbye();
  void Close(absl::Status reason);
  bool closing() const { return closing_; }
  bool said_goodbye() const { return said_goodbye_; }
  bool had_farewell() const { return had_farewell_; }

  // Publish and Claim follow an OK from CheckPublish, which finds the subject's stream(). Pack
  // needs no check. It is false, and does nothing, unless the open frame has room and a quick look
  // shows that CheckPublish would be OK.
  [[gnu::always_inline]] bool Pack(const proto::MessageParts& message) {
    if (!subject_checked_ || message.payload.size() > info_.max_payload) [[unlikely]]
      return false;
    size_t stream = stream_;
    if (!proto::SameBytes(message.subject, subject_)) {
      if (!core::IsPlainSubject(message.subject) || !IsAllowedAsLast(message.subject)) return false;
      stream = publisher_.sharding().ShardOf(message.subject);
    }
    char* const room = publisher_.Extend(stream, message.size());
    if (room == nullptr) [[unlikely]]
      return false;
    // The device has had these lines, and a store that waits for one holds up all behind it.
    __builtin_prefetch(room + 960, 1);
    __builtin_prefetch(room + 1024, 1);
    message.Encode(room);
    return true;
  }
  absl::Status CheckPublish(std::string_view subject, size_t payload_size = 0);
  // A requester may not have a responder publish where it may not itself.
  absl::Status CheckReply(std::string_view reply) const;
  AnswerRights& answer_rights() { return answer_rights_; }
  size_t stream() const { return stream_; }
  Placed Publish(const proto::MessageParts& message);
  // Sets `record`, which is padding unless it is committed. Release is false if it has been lost.
  Placed Claim(size_t payload_size, char*& record);
  bool Release(char* record, bool commit);
  // For a message that Publish could not place. See Publisher::Queue.
  uint64_t Queue(const proto::MessageParts& message) { return publisher_.Queue(message); }
  void OwnQueued(uint64_t ticket) { publisher_.Own(ticket); }
  // Whether all before `point` is acknowledged or lost. Asks the broker to acknowledge at once.
  bool Flushed(Publisher::FlushPoint& point);
  // How often the broker has dropped a publish as not allowed, and its last reason.
  uint64_t refusals() const { return refusals_; }
  const std::string& last_refusal() const { return last_refusal_; }
  // Whether, with a baseline broker, a publish may be waiting for this client's own Poll.
  bool may_block_self() const { return credit_->may_block_self(); }

  absl::Status Subscribe(const Subscriptions::Pointer& subscription);
  void Drain(SubscriptionState& subscription) { subscriptions_.Drain(subscription); }
  void Unsubscribe(SubscriptionState& subscription);
  // Handlers have finished with `bytes` of records that came on `stream`.
  void Consumed(SubscriptionState& subscription, size_t stream, uint64_t bytes) {
    acknowledger_.Handled(subscription, stream, bytes);
  }
  Acknowledger& acknowledger() { return acknowledger_; }
  std::vector<Subscriptions::Pointer> TakeRetired() { return subscriptions_.TakeRetired(); }
  void Retire(Subscriptions::Pointer ended) { subscriptions_.Retire(std::move(ended)); }

  // Answers to requests come by one subscription, which the caller subscribes.
  Subscriptions::Pointer NewReplySubscription();
  const Subscriptions::Pointer& reply_subscription() const { return reply_subscription_; }
  // See Replies::Expect.
  std::string ExpectReplies(Replies::Receiver receiver, size_t replies, core::Time deadline) {
    return replies_.Expect(std::move(receiver), replies, deadline,
                           broker_clock_.ExpirySuffix(deadline));
  }
  // From then on the request ends if the broker loses it.
  void NoteRequestPublished(const std::string& reply, std::string_view subject);
  bool expects_replies() const { return !replies_.empty(); }
  bool ForgetReply(const std::string& subject) { return replies_.Forget(subject); }
  void RequestStats();
  const std::optional<absl::StatusOr<std::string>>& stats() const { return stats_; }
  // One at a time. It lists them, or deletes the one called `remove`.
  using ConsumersAnswer = std::shared_ptr<std::optional<absl::StatusOr<proto::Consumers>>>;
  bool may_request_consumers() const { return connected() && consumers_ == nullptr; }
  ConsumersAnswer RequestConsumers(std::string_view remove);

  // The session's output, which the Dispatcher empties. Announce adds an event to it.
  Inbox& inbox() { return inbox_; }
  void Announce(Event::Kind kind, std::string detail);
  // These run the application's handlers, so the client must be unlocked.
  size_t ReportGap(SubscriptionState& subscription, Gap gap) const;
  static size_t ReportCaughtUp(const SubscriptionState& subscription);
  size_t ReportEnd(const SubscriptionState& subscription, const absl::Status& reason) const;

  const ClientOptions& options() const { return options_; }
  const absl::Status& status() const { return status_; }  // Not OK once it is closed.
  bool connected() const { return connection_ != nullptr && connection_->failure().ok(); }
  // Unless the broker said that it is futile.
  bool may_reconnect() const { return may_reconnect_; }
  const ConnectionInfo& info() const { return info_; }
  // Rises each time that the broker starts a session where it could not resume one.
  uint64_t generation() const { return generation_; }
  // Whether positions of that generation are the present broker's. With a store they outlive it.
  bool SharesPositions(uint64_t generation) const { return generation >= first_shared_generation_; }
  const Publisher& publisher() const { return publisher_; }
  const Subscriptions& subscriptions() const { return subscriptions_; }

 private:
  void OnFrame(const proto::Frame& frame, uint64_t buffer) override;
  // Takes a frame's credit and its answers. True if the rest is for the inbox.
  bool Accept(const proto::Frame& frame, uint32_t frames);
  // False if it must wait longer.
  bool TakeFetched(Fetches::Waiting& waiting);
  void OnControl(const proto::Control& message) override;
  proto::FrameHeader CreditOf(size_t stream) override;
  void Send(const proto::Control& message);
  void ReportConnection();
  void OnRightsChanged();
  void OnRefused(const proto::Refused& refused);
  void OnSubscribed(const proto::Subscribed& answer);
  void OnHandover(const proto::Handover& handover);
  // `last` is the Welcome of the session that has ended.
  void StartGeneration(const proto::Welcome& last);
  // Whether the subscription can ask for what follows its last message, and so miss nothing unless
  // the broker says so.
  bool CanContinue(const SubscriptionState& subscription) const;
  absl::Status CheckStore() const;
  void AnnounceStoreTrouble();
  // Whether the last broker said that it had sent all that it owed, and all of that has come.
  bool WasHandedOver(const SubscriptionState& subscription);
  void AnnounceGaps(std::vector<Subscriptions::Pointer> interrupted);
  // Control and data overtake each other, so a handler's next publish waits for its subscribe.
  void UpdateHold() { publisher_.Hold(broker_holds_ || subscriptions_.has_unawaited()); }
  void Ping(core::Time now);
  // Whether what the handlers of finished jobs published is on its way, or waited for no longer.
  bool ResultsHaveLeft();
  absl::Status CheckUsable() const;
  [[gnu::always_inline]] bool IsAllowedAsLast(std::string_view subject) const {
    return !terms_.welcome.restricted() ||
           proto::SameBytes(subject.substr(0, allowed_prefix_.size()), allowed_prefix_);
  }
  Placed Reserve(size_t size, char*& record);
  // Claims it. With `anywhere` it need not be in memory that can be exposed.
  Placed ReserveLarge(const proto::MessageParts& head, size_t payload_size, bool anywhere,
                      char*& record);
  bool baseline() const { return terms_.welcome.session().empty(); }

  const ClientOptions options_;
  const std::function<core::Time()> clock_;
  absl::Status status_;
  core::ClientConnection* connection_ = nullptr;
  core::ConnectionTerms terms_;  // These two are the last connection's.
  ConnectionInfo info_;
  uint64_t generation_ = 0;
  uint64_t first_shared_generation_ = 0;
  bool may_reconnect_ = true;
  bool closing_ = false;
  bool said_goodbye_ = false;
  bool had_farewell_ = false;
  bool broker_holds_ = false;  // The broker has asked for no new publishes.
  Publisher::Handovers handovers_;

  Publisher publisher_;
  std::string subject_;  // The last to pass CheckPublish, and its stream.
  size_t stream_ = 0;
  // For a restricted user, the start of subjects that the last one's rule allows. No subject starts
  // with a dot.
  std::string allowed_prefix_ = ".";
  AnswerRights answer_rights_;
  bool subject_checked_ = false;  // That check still holds.

  std::optional<CreditReporter> credit_;
  Fetches fetches_;
  Inbox inbox_;
  bool hold_frames_ = false;  // During Progress(Next::kDispatch).
  bool had_frames_ = false;
  Subscriptions subscriptions_;
  Acknowledger acknowledger_;
  // While the Acknowledger's news waits: for what, as of which news, and since when.
  struct Results {
    Publisher::FlushPoint point;
    uint64_t news_count = 0;
    core::Time since;
  };
  std::optional<Results> results_;
  Timers timers_;
  BrokerClock broker_clock_;
  Replies replies_;
  Subscriptions::Pointer reply_subscription_;
  std::optional<absl::StatusOr<std::string>> stats_;
  bool stats_wanted_ = false;
  ConsumersAnswer consumers_;  // While it is awaited.
  uint64_t refusals_ = 0;
  std::string last_refusal_;
  std::string store_trouble_;  // As last announced.
  core::Time store_trouble_at_;

  core::Time ticked_at_;
  core::Time ping_at_;
  core::Time heard_at_;  // The last tick that found `frames_received_` out of date.
  core::Time alive_at_;  // The same, but only while the connection had not failed.
  uint64_t frames_received_ = 0;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SESSION_H_
