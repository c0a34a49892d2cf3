// A group that is a named consumer. Its backlog is in the store, so it needs no member to keep it:
// a new group reads from the consumer's place, which is just before the oldest job that is not
// done.

#include <algorithm>
#include <utility>

#include "broker/routing/queue_group.h"
#include "broker/routing/stored_replay.h"
#include "broker/store/disk/store.h"

namespace xrcbus::broker {

void QueueGroup::StartFromStore() {
  const RecordLog& log = shard_.log;
  const disk::Consumer& consumer = *spec().hold->consumer;
  const disk::Consumer::Place& place = consumer.places[shard_.limits.index];
  const uint64_t first = proto::FirstPosition(shard_.limits.index);
  taken_ = std::clamp(place.handled.load(), first, log.last());
  repeats_until_ = place.delivered;
  uint64_t time_ns = taken_ == first ? consumer.from_time_ns : 0;
  if (time_ns != 0 && log.PositionAt(time_ns) > log.forgotten())
    taken_ = log.PositionAt(std::exchange(time_ns, 0));
  stored_ = std::make_unique<StoredReplay>(shard_, *this, spec(), taken_, time_ns, true);
  started_ = false;
  FallBehind(own_scan, std::max(taken_, log.forgotten()));
  Schedule();
}

void QueueGroup::SendStored(Budget& budget) {
  stored_->Fetch();
  if (!stored_->started()) return;
  if (!std::exchange(started_, true)) {
    for (auto* node = &members_.end().next(); node->owner() != nullptr; node = &node->next()) {
      if (const auto callback = std::exchange(node->owner()->when_started, nullptr)) callback();
    }
  }
  for (; const std::optional<Routed> next = stored_->Peek(); stored_->Pop()) {
    if (!budget) return Schedule();
    budget.SpendOnCopy(next->blob == nullptr ? next->record.size() : proto::kMaxFrameSize);
    if (next->record.type() == proto::RecordType::kGap) {
      const uint64_t count = next->record.value();
      if (count != proto::kUnknownGap) shard_.losses[LossReason::kOvertaken] += count;
      members_.front()->subscription.AnnounceGap(count);
    } else if (MayReadUntagged(next->record) && Take(*next) != Answer::kTaken) {
      return Sleep(shard_.sleepers);
    }
  }
  taken_ = std::max(taken_, stored_->position());
  if (stored_->finished()) stored_.reset();
}

bool QueueGroup::KeepOrLose(uint64_t /*position*/) {
  return stored_ == nullptr || !stored_->follows_memory();
}

bool QueueGroup::superseded() const { return named() && !spec().hold->current(); }

void QueueGroup::SavePlace() {
  uint64_t handled = behind() ? taken_ : shard_.log.last();
  const auto keep = [&handled](const Jobs& jobs) {
    for (const Job& job : jobs) handled = std::min(handled, job.stored.position() - 1);
  };
  for (auto* node = &members_.end().next(); node->owner() != nullptr; node = &node->next()) {
    if (superseded()) node->owner()->subscription.EndWithConsumer();
    keep(node->owner()->jobs);
    keep(node->owner()->held);
  }
  if (superseded()) return;
  for (const Handback& handback : handbacks_) keep(handback.jobs);
  keep(returned_);
  for (const auto& [due, job] : delayed_) keep(job);
  if (keys_ != nullptr) handled = std::min(handled, keys_->OldestWaiting() - 1);
  disk::Consumer::Place& place = spec().hold->consumer->places[shard_.limits.index];
  place.handled = std::max(place.handled.load(), handled);
  place.delivered = std::max({place.delivered.load(), taken_, handled});
  if (!has_members()) shard_.store->saves().Post({[](const absl::Status&) {}});
}

}  // namespace xrcbus::broker
