// A subscription's messages from the cache of last values and from the log.

#include <algorithm>

#include "broker/routing/stored_replay.h"
#include "broker/routing/subscription.h"

namespace xrcbus::broker {

void Subscription::StartReplay() {
  const RecordLog& log = shard_.log;
  replaying_ = true;
  // With the spool in this state, what is already in the log cannot be promised.
  if (shard_.spool_exhausted()) spooled_after_ = log.last();
  // kLast with this broker's id takes the log instead, like a cursor, while that has everything.
  const bool continues =
      spec().cursor_broker_id != 0 && spec().cursor_broker_id == shard_.limits.broker_id;
  const bool has_first = log.forgotten() == shard_.limits.first_position;
  if (shard_.store && StartFromStore()) {
    // It has set start_.
  } else if (spec().from == From::kLast && !(continues && has_first)) {
    snapshot_ = std::make_unique<Snapshot>(shard_.subjects, spec().pattern, start_);
    unknown_gap_ = continues;
  } else if (spec().from == From::kCursor) {
    start_ = CursorStart();
  } else if (spec().from == From::kTime) {
    start_ = log.PositionAt(spec().from_time_ns);
    unknown_gap_ = !has_first && spec().from_time_ns <= log.forgotten_time_ns();
  } else {
    start_ = log.forgotten();
  }
  FallBehind(session_.independent(), std::max(start_, log.forgotten()));
  if (spec().policy == Policy::kConflate) StopAtPresent();
  Schedule();
}

uint64_t Subscription::CursorPosition() const {
  // A cursor from a narrower pattern may not know this shard.
  uint64_t wanted = proto::FirstPosition(shard_.limits.index);
  for (const uint64_t position : spec().cursor_positions) {
    if (proto::ShardOfPosition(position) == shard_.limits.index) wanted = position;
  }
  return spec().handed_over ? std::max(wanted, shard_.limits.first_position) : wanted;
}

uint64_t Subscription::CursorStart() {
  const RecordLog& log = shard_.log;
  if (spec().cursor_broker_id != shard_.limits.broker_id) {
    unknown_gap_ = first_shard_;
    return log.forgotten();
  }
  const uint64_t wanted = CursorPosition();
  // A position beyond the log is left by a store that has gone back to a backup.
  unknown_gap_ = wanted < log.forgotten() || (wanted > log.last() && shard_.store);
  return std::clamp(wanted, log.forgotten(), log.last());
}

void Subscription::SendSnapshot(Budget& budget) {
  for (;; snapshot_->Pop()) {
    const StoredRecord* value = snapshot_->Peek(budget);
    if (value == nullptr && !snapshot_->finished()) return Schedule();
    unknown_gap_ |= snapshot_->TakeGap();
    if (value == nullptr) return snapshot_.reset();
    if (full()) return;
    if (!shard_.HasRoomFor(value->message())) return Sleep(shard_.sleepers);
    SendNotices();
    Deliver(value->message(), 0);
    budget.SpendOnCopy(value->record().size());
  }
}

Follower::Answer Subscription::Take(const Routed& message) {
  if (CanTake(message)) {
    if (!gaps_after_.empty() && gaps_after_.front() < message.position) {
      std::erase_if(gaps_after_, [&](uint64_t position) { return position < message.position; });
      unknown_gap_ = true;
    }
    SendNotices();
    Deliver(message, 0);
    return Answer::kTaken;
  }
  if (spec().policy == Policy::kBlock) shard_.RetryBy(shard_.now);  // It may now block its client.
  if (at_limit()) return in_order_ ? Answer::kPause : Answer::kLeave;
  session_.room() == 0 ? scan().Schedule() : scan().Sleep(shard_.sleepers);
  return Answer::kPause;
}

void Subscription::OnCaughtUp() {
  unknown_gap_ |= !std::exchange(gaps_after_, {}).empty();
  if (std::exchange(replaying_, false)) caught_up_due_ = spec().notices;
  UpdateFastLimit();
  if (!plain()) Schedule();
}

bool Subscription::KeepOrLose(uint64_t position) {
  if (stored_ != nullptr && stored_->follows_memory()) return false;
  if (lossless() && position > spooled_after_) return true;
  Lose(LossReason::kOvertaken);
  return false;
}

void Subscription::OnDamage() { unknown_gap_ = true; }

}  // namespace xrcbus::broker
