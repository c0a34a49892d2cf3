// One subscription on one shard: its account, its slow policy, and its replay. It does no I/O.
//
// The account is end to end. A message is pending from when it is put on the session's stream until
// the client says that it was handled. The subscription is full when its limit is pending, or its
// client has used its share of the backlog, and then its policy acts.

#ifndef XRCBUS_BROKER_ROUTING_SUBSCRIPTION_H_
#define XRCBUS_BROKER_ROUTING_SUBSCRIPTION_H_

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "broker/common/subscription_spec.h"
#include "broker/routing/account.h"
#include "broker/routing/conflator.h"
#include "broker/routing/consumer_progress.h"
#include "broker/routing/session.h"
#include "broker/routing/snapshot.h"

namespace xrcbus::broker {

struct GroupMember;
class StoredReplay;

// Comes first among a follower's bases, so that the spec outlives the Follower.
struct SpecOwner {
  const std::shared_ptr<const SubscriptionSpec> shared_spec;
};

class Subscription final : private SpecOwner, public Follower, public Task {
 public:
  // `limit` is this shard's share of the spec's. `first_shard` reports the gaps that concern the
  // subscription as a whole.
  Subscription(ShardState& shard, Session& session, std::shared_ptr<const SubscriptionSpec> spec,
               size_t limit, bool first_shard);
  ~Subscription() override;

  Session& session() const { return session_; }
  // Whether it is of a publisher that has asked not to get its own messages.
  bool IsEchoOf(const Session& from) const { return from.info.no_echo && &from == &session_; }
  bool first_shard() const { return first_shard_; }
  // Runs `callback` at once, unless the store must first find its start or save its consumer.
  void WhenStarted(std::function<void()> callback);
  // Once it has started: the position that its messages come after.
  uint64_t start() const { return start_; }
  size_t limit() const { return limit_; }
  const Account& account() const { return account_; }
  uint64_t lost() const { return lost_; }
  bool accepting() const {
    return state_ == State::kOpen && !session_.closed() && !(spec().quota && spec().quota->spent());
  }
  bool full() const { return at_limit() || session_.room() == 0; }
  bool lossless() const {
    return spec().policy == Policy::kCatchUp || spec().policy == Policy::kBlock;
  }
  // Whether it is owed a message or a notice that is not yet on the session's stream.
  bool unsettled() const;
  // Whether it is a queue group's member, and has jobs that are not done and in no store.
  bool has_jobs() const;
  Lag lag() const;

  // True if a message would simply be delivered.
  [[gnu::always_inline]] bool has_room() const {
    return account_.pending() < fast_limit_ && session_.room() > 0 && !waits_its_turn();
  }
  // A batch needs no decision if its last message starts within this many bytes.
  size_t room_for_batch() const;
  void Offer(const RecordBatch& batch);
  bool Holds(Session& from) override;
  [[gnu::always_inline]] void Offer(const Routed& message) {
    if (has_room() && message.blob == nullptr) return Deliver(message, 0);
    Decide(message);
  }
  // Whatever the limit.
  [[gnu::always_inline]] void Deliver(const Routed& message, uint8_t flags) {
    if (spec().notices) session_.SayTime(message.time_ns);
    if (consumer_ != nullptr)
      flags |= consumer_->OnSent(account_.sent() + message.record.size(), message.position);
    char* copy = session_.Append(message.record, message.blob);
    proto::Readdress(copy, spec().id, flags, message.position);
    Charge(1, message.record.size(), message.time_ns);
    if (session_.info.uplink) session_.JoinCopies(copy, message.position);
    if (spec().quota != nullptr) spec().quota->Count();
  }
  // Leaves a message out, as `drop` and `disconnect` do.
  void Refuse();

  // False if that is more than was sent.
  bool Consume(uint64_t total);
  // It is about to be removed.
  void Leave(const LastWord& word);
  // For a named consumer, now and then.
  void ReviewConsumer();
  // Of `count` messages that are counted as lost elsewhere, or of kUnknownGap.
  void AnnounceGap(uint64_t count);
  // Puts the gaps and other notices that are due on the stream.
  void SendNotices();
  void Drain();
  // Its named consumer is another's now, or has been deleted.
  void EndWithConsumer();

  // In a queue group, which then offers it its messages. An uplink's subscription stands for
  // members elsewhere and joins no group here, so that all copies of a message travel together.
  std::unique_ptr<GroupMember> member;

 private:
  enum class State : uint8_t { kOpen, kDraining, kTooSlow, kConsumerTaken, kEnded };

  // With the default limit, a lossless subscription takes a few large messages beyond it. With only
  // two, the broker and the subscriber would read them by turns, and not at the same time.
  bool at_limit() const {
    constexpr size_t kLeastMessages = 4;
    constexpr size_t kMostLimits = 8;
    const size_t pending = account_.pending();
    return pending >= limit_ && !(stretches_ && account_.pending_messages() < kLeastMessages &&
                                  pending / kMostLimits < limit_);
  }

  // subscription.cc
  // A client's catch-up subscriptions keep one order, so when one is behind the others wait too.
  bool waits_its_turn() const { return in_order_ && session_.is_behind_in_order(); }
  void Charge(size_t messages, size_t bytes, uint64_t time_ns) {
    account_.Sent(messages, bytes, time_ns, shard_.now);
    session_.traffic.delivered += messages;
  }
  bool CanTake(const Routed& message) const;
  void Decide(const Routed& message);
  void Conflate(const Routed& message);
  void SendConflated(Budget& budget);
  void StopConflating();
  void Run(Budget& budget) override;
  void Lose(LossReason reason, uint64_t count = 1);
  void Notify(proto::RecordType type, uint64_t value);
  // Whether nothing must go before the next message.
  bool plain() const;
  void UpdateFastLimit();

  // subscription_replay.cc
  void StartReplay();
  // What its cursor, which is of this broker, asks for.
  uint64_t CursorPosition() const;
  uint64_t CursorStart();
  void SendSnapshot(Budget& budget);
  Answer Take(const Routed& message) override;
  void OnCaughtUp() override;
  bool KeepOrLose(uint64_t position) override;
  void OnDamage() override;

  // subscription_store.cc. The first is false if the store has nothing to do with its start.
  bool StartFromStore();
  void SendStored(Budget& budget);
  void TakeConsumer();
  void LoseConsumer();
  void ReleaseConsumer();

  Session& session_;
  Account account_;
  size_t fast_limit_ = 0;  // limit_, or zero while each message needs a decision.
  bool in_order_ = false;
  const bool first_shard_;
  const bool stretches_ = spec().max_pending_bytes == 0 && spec().queue.empty() && lossless();
  State state_ = State::kOpen;
  bool started_ = true;
  bool replaying_ = false;  // It has yet to reach the live messages for the first time.
  bool caught_up_due_ = false;
  bool unknown_gap_ = false;
  const size_t limit_;
  uint64_t start_;
  uint64_t spooled_after_ = 0;  // The spool keeps nothing before this for it.

  uint64_t gap_ = 0;  // Lost and not yet reported.
  uint64_t lost_ = 0;
  // While it is behind: the positions after which gaps of unknown size were announced.
  std::vector<uint64_t> gaps_after_;
  StallTimer stall_;
  std::unique_ptr<Snapshot> snapshot_;
  std::unique_ptr<StoredReplay> stored_;
  std::unique_ptr<ConsumerProgress> consumer_;
  std::unique_ptr<Conflator> conflator_;      // While it holds anything.
  std::list<Subscription*>::iterator place_;  // In ShardState::conflating, with a conflator.
};

inline Subscription& AsSubscription(Follower* follower) {
  return *static_cast<Subscription*>(follower);
}

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_SUBSCRIPTION_H_
