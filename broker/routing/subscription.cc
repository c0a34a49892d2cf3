// A subscription's live messages. subscription_replay.cc has those from the log and the cache.

#include "broker/routing/subscription.h"

#include <algorithm>

#include "broker/routing/queue_group.h"
#include "broker/routing/stored_replay.h"

namespace xrcbus::broker {
namespace {

// A queue group may have members of several users, unless its pattern is within one inbox.
uint32_t ReaderOf(const Session& session, const SubscriptionSpec& spec) {
  const bool shared = !spec.queue.empty() && !IsWithinOneInbox(spec.pattern);
  return shared && session.tag != 0 ? Follower::kNoInboxes : session.tag;
}

}  // namespace

Subscription::Subscription(ShardState& shard, Session& session,
                           std::shared_ptr<const SubscriptionSpec> wanted, size_t limit,
                           bool first_shard)
    : SpecOwner{std::move(wanted)},
      Follower(shard, *shared_spec, false, ReaderOf(session, *shared_spec)),
      Task(session.tasks),
      session_(session),
      first_shard_(first_shard),
      // The copies of a message must reach an uplink together, so only its session fills up.
      limit_(session.info.uplink ? SIZE_MAX : limit),
      start_(shard.log.last()) {
  if (spec().from != From::kNow || (spec().hold != nullptr && spec().queue.empty())) StartReplay();
  UpdateFastLimit();
}

Subscription::~Subscription() {
  if (conflator_ != nullptr) StopConflating();
  if (consumer_ != nullptr) ReleaseConsumer();
  shard_.RetryBy(shard_.now);
}

size_t Subscription::room_for_batch() const {
  if (has_room())
    return session_.info.uplink || consumer_
               ? 0
               : std::min(fast_limit_ - account_.pending(), session_.room());
  const bool only_counts = behind() && accepting() && spec().policy == Policy::kCatchUp &&
                           !shard_.pager.congested() && !session_.pace.Holds(true, shard_.now);
  return only_counts ? SIZE_MAX : 0;
}

void Subscription::Offer(const RecordBatch& batch) {
  const uint64_t time_ns = shard_.log.time_ns();
  if (behind()) {
    session_.pace.Owed(batch.bytes());
    return Owe(batch.count(), batch.bytes(), time_ns);
  }
  session_.Append(batch, spec().id, spec().notices);
  Charge(batch.count(), batch.bytes(), time_ns);
}

bool Subscription::Holds(Session& from) {
  if (!lossless() || !accepting()) return false;
  if (!behind() && !waits_its_turn() && !full()) return false;
  const bool present = session_.attached() || session_.moving;
  const bool blocks = spec().policy == Policy::kBlock && full() && present &&
                      HoldsUntilStalled(stall_, spec().stall_timeout);
  if (blocks || HoldsForSpool(session_.info.id, session_.name)) {
    if (&from == &session_) from.SaySelfBlocked();
    return true;
  }
  if (!present) return false;
  if (!behind() && !waits_its_turn())
    session_.pace.Filled(account_.pending(), account_.progress_at());
  return HoldsForPace(session_.pace, behind() || waits_its_turn());
}

bool Subscription::CanTake(const Routed& message) const {
  return (!full() && shard_.HasRoomFor(message)) || session_.HasCopyOf(message.position);
}

void Subscription::Decide(const Routed& message) {
  if (!accepting()) return;
  if (spec().policy == Policy::kConflate && (replaying_ || conflator_ || !CanTake(message))) {
    Conflate(message);
  } else if (!behind() && !waits_its_turn() && CanTake(message)) {
    SendNotices();
    Deliver(message, 0);
  } else if (behind() || lossless()) {
    if (!behind()) {
      FallBehind(in_order_ ? session_.in_order() : session_.independent(), message.position - 1);
      scan().Wake(*this);
    }
    Owe(1, message.record.size(), message.time_ns);
    session_.pace.Owed(message.record.size());
  } else {
    Refuse();
  }
  UpdateFastLimit();
}

void Subscription::Refuse() {
  const bool ends = spec().policy == Policy::kDisconnect && session_.attached();
  if (ends) state_ = State::kTooSlow;
  const LossReason connected = ends ? LossReason::kDisconnected : LossReason::kDropped;
  Lose(session_.attached() ? connected : LossReason::kAway);
}

void Subscription::Conflate(const Routed& message) {
  std::list<Subscription*>& holders = shard_.conflating;
  if (conflator_ == nullptr) {
    conflator_ = std::make_unique<Conflator>(shard_.conflated_bytes);
    place_ = holders.insert(holders.end(), this);
    Schedule();
  }
  if (conflator_->Put(message)) Lose(LossReason::kConflated);
  while (shard_.conflated_bytes > shard_.limits.conflation_bytes) {
    // Only one that holds at least the average pays, so a frozen one cannot empty the others.
    Subscription& holder = *holders.front();
    if (holder.conflator_->bytes() * holders.size() < shard_.conflated_bytes) {
      holders.splice(holders.end(), holders, holders.begin());
      continue;
    }
    holder.conflator_->PopOldest();
    holder.Lose(LossReason::kEvicted);
    ++shard_.conflation_evictions;
  }
}

void Subscription::SendConflated(Budget& budget) {
  for (; !conflator_->empty(); conflator_->PopOldest()) {
    const Routed oldest = conflator_->oldest().message();
    if (!budget) return Schedule();
    if (full()) return;
    if (!shard_.HasRoomFor(oldest)) return Sleep(shard_.sleepers);
    SendNotices();
    Deliver(oldest, 0);
    budget.SpendOnCopy(oldest.record.size());
  }
  StopConflating();
}

void Subscription::StopConflating() {
  conflator_.reset();
  shard_.conflating.erase(place_);
}

bool Subscription::Consume(uint64_t total) {
  if (total > account_.sent()) return false;
  if (total <= account_.consumed()) return true;
  const size_t handled = total - account_.consumed();
  account_.Consume(total, shard_.now);
  if (consumer_ != nullptr) consumer_->OnConsumed(total);
  if (member != nullptr) {
    member->group.OnHandled(*member, handled);
  } else {
    session_.pace.Handled(handled, shard_.now);
    session_.progress_at = shard_.now;
    stall_.Progress(!behind() && account_.pending() <= limit_ / 2);
  }
  if (!plain()) Schedule();
  shard_.RetryBy(shard_.now);
  return true;
}

void Subscription::Leave(const LastWord& word) {
  Consume(word.consumed);
  if (consumer_ != nullptr) consumer_->OnLeft(word.begun);
}

// The session runs its tasks only while it has room.
void Subscription::Run(Budget& budget) {
  if (state_ == State::kEnded) return;
  const bool had_room = !full();
  if (snapshot_ != nullptr) SendSnapshot(budget);
  if (stored_ != nullptr) SendStored(budget);
  if (behind() && snapshot_ == nullptr && stored_ == nullptr && !at_limit()) scan().Wake(*this);
  if (conflator_ != nullptr && !replaying_) SendConflated(budget);
  if (had_room && full()) shard_.RetryBy(shard_.now);  // A publisher may now wait for itself.

  const bool delivered_all = !replaying_ && !behind() && conflator_ == nullptr;
  if (state_ == State::kTooSlow || state_ == State::kConsumerTaken ||
      (state_ == State::kDraining && delivered_all)) {
    SendNotices();
    const auto status = state_ == State::kTooSlow         ? proto::EndStatus::kTooSlow
                        : state_ == State::kConsumerTaken ? proto::EndStatus::kConsumerTaken
                                                          : proto::EndStatus::kDrained;
    Notify(proto::RecordType::kEnd, static_cast<uint64_t>(status));
    state_ = State::kEnded;
  } else if (!full()) {
    SendNotices();
  }
  UpdateFastLimit();
  if (member != nullptr) member->group.Update(*member);
  if (session_.room() == 0 && !plain() && state_ != State::kEnded) Schedule();
}

void Subscription::AnnounceGap(uint64_t count) {
  if (!accepting()) return;
  if (count == proto::kUnknownGap && behind()) {
    constexpr size_t kMostPlaces = 1024;
    if (gaps_after_.size() == kMostPlaces) gaps_after_.pop_back();
    gaps_after_.push_back(shard_.log.last());
  } else if (count == proto::kUnknownGap) {
    unknown_gap_ = true;
  } else {
    gap_ += count;
  }
  fast_limit_ = 0;
  Schedule();
}

void Subscription::Drain() {
  if (!accepting() || (member != nullptr && member->group.DelaysDrain(*member))) return;
  state_ = State::kDraining;
  fast_limit_ = 0;
  if (behind()) StopAtPresent();
  if (stored_ != nullptr) stored_->StopFollowing();
  if (member != nullptr) member->group.Update(*member);
  shard_.RetryBy(shard_.now);
  Schedule();
}

void Subscription::Lose(LossReason reason, uint64_t count) {
  lost_ += count;
  session_.traffic.lost += count;
  shard_.losses[reason] += count;
  fast_limit_ = 0;
  if (std::exchange(gap_, gap_ + count) == 0 || state_ == State::kTooSlow) Schedule();
}

void Subscription::SendNotices() {
  if (std::exchange(unknown_gap_, false)) Notify(proto::RecordType::kGap, proto::kUnknownGap);
  if (gap_ > 0) Notify(proto::RecordType::kGap, std::exchange(gap_, 0));
  if (std::exchange(caught_up_due_, false)) Notify(proto::RecordType::kCaughtUp, 0);
}

void Subscription::Notify(proto::RecordType type, uint64_t value) {
  if (type == proto::RecordType::kGap) ++session_.traffic.gaps;
  session_.Append(proto::Notice(type, spec().id, value));
}

bool Subscription::unsettled() const {
  if (state_ != State::kOpen) return state_ != State::kEnded;
  return !plain() || (member != nullptr && member->group.unsettled());
}

bool Subscription::has_jobs() const {
  return member != nullptr && member->job_bytes > 0 && !member->group.named();
}

bool Subscription::plain() const {
  return state_ == State::kOpen && !replaying_ && !behind() && conflator_ == nullptr && gap_ == 0 &&
         !unknown_gap_ && !caught_up_due_;
}

void Subscription::UpdateFastLimit() {
  fast_limit_ = plain() && spec().quota == nullptr ? limit_ : 0;
  // Answers do not wait behind the rest, and the rest do not wait behind a replay.
  in_order_ = spec().policy == Policy::kCatchUp && !spec().independent && !replaying_ &&
              (session_.info.in_process || !spec().pattern.starts_with(core::kInboxPrefix));
}

Lag Subscription::lag() const {
  Lag lag = {.messages = account_.pending_messages() + (conflator_ ? conflator_->size() : 0)};
  AddBacklog(lag);
  if (account_.pending() > 0) {
    lag.time = std::max(lag.time, shard_.AgeOf(account_.oldest_time_ns()));
    lag.stuck = shard_.now - account_.progress_at() >= kStuckAfter;
  } else {  // It may be waiting behind its client's other subscriptions.
    lag.stuck = lag.time >= kStuckAfter && shard_.now - session_.progress_at >= kStuckAfter;
  }
  return lag;
}

}  // namespace xrcbus::broker
