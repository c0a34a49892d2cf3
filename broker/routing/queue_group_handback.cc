// How jobs come back from a member to wait again, or to be given up with their group. A member may
// have tens of thousands, so they leave it at once and are then sorted out in slices.

#include <algorithm>
#include <iterator>
#include <utility>

#include "broker/routing/queue_group.h"
#include "core/base/retry.h"

namespace xrcbus::broker {
namespace {

constexpr ptrdiff_t kAtOnce = 256;  // A few jobs need not wait for the group's turn.

bool Older(const Job& a, const Job& b) { return a.stored.position() < b.stored.position(); }

}  // namespace

Jobs QueueGroup::TakeSent(GroupMember& member, Jobs::iterator first) {
  Jobs taken;
  taken.splice(taken.end(), member.jobs, first, member.jobs.end());
  size_t bytes = 0;
  for (const Job& job : taken) {
    bytes += job.charge();
    member.bundled -= job.others();
    waiting_ += job.others();
  }
  Charge(member, -static_cast<ptrdiff_t>(bytes));
  return taken;
}

void QueueGroup::TakeBack(GroupMember& member, bool held_too, std::string_view reason) {
  if (!member.spec().acks) reason = "";  // It may well have done them.
  UnbundleAt(member, 0);                 // Some of the first may be done.
  const uint32_t most = member.spec().max_deliveries;
  // Of several, it is not known which had begun. None is given up for what may be another's doing.
  const bool alone = member.jobs.size() == 1;
  if (!held_too) return Begin({TakeSent(member, member.jobs.begin()), true, reason, alone, most});
  Charge(member, -static_cast<ptrdiff_t>(member.job_bytes));
  member.held_by_name.clear();
  waiting_ += std::exchange(member.bundled, 0);
  Begin({std::exchange(member.jobs, {}), true, reason, alone, most});
  Begin({std::exchange(member.held, {}), true, reason, true, most});
}

void QueueGroup::Begin(Handback handback) {
  if (handback.jobs.empty()) return;
  waiting_ += handback.jobs.size();
  handbacks_.push_back(std::move(handback));
  Budget budget(handbacks_.size() == 1 ? kAtOnce : 0);
  SortOutHandbacks(budget);
  Schedule();
}

bool QueueGroup::SortOutHandbacks(Budget& budget) {
  Jobs recalled;
  while (budget && !handbacks_.empty()) {
    // The newest first, so that each goes to the front of its queue.
    Handback& handback = handbacks_.front();
    recalled.splice(recalled.begin(), handback.jobs, std::prev(handback.jobs.end()));
    if (recalled.front().bundle != nullptr) {
      budget.Spend(recalled.front().others());
      handback.jobs.splice(handback.jobs.end(), Unbundle(recalled.front(), 0));
      shard_.jobs.PopFront(recalled);
      continue;
    }
    --waiting_;
    Job& job = recalled.front();
    budget.Spend(job.key != 0 ? KeyQueues::kPlacingCost : 1);
    ReleaseKey(job);
    job.repeat |= handback.repeat;
    const uint32_t failures = handback.reason.empty() ? 0 : ++job.failures;
    if (failures > 0 && handback.begun &&
        GiveUp(handback.max_deliveries, recalled, handback.reason)) {
      budget.Spend(32);
    } else if (failures > 1) {
      // When many members die together the broker learns of one at a time, and a job that went
      // from each to the next would use up its deliveries.
      Delay(recalled, core::RetryDelay(std::min(failures, handback.max_deliveries) - 1));
    }
    if (handback.jobs.empty()) handbacks_.pop_front();
  }
  Return(recalled);
  return handbacks_.empty();
}

void QueueGroup::Return(Jobs& recalled) {
  if (recalled.empty()) return;
  if (!std::ranges::is_sorted(recalled, Older)) recalled.sort(Older);
  // The newest first, so that each goes to the front of its queue.
  Jobs plain;
  while (!recalled.empty()) {
    const auto job = std::prev(recalled.end());
    CountWaiting(*job, 1);
    job->key != 0 ? keys_->Wait(recalled, job) : plain.splice(plain.begin(), recalled, job);
  }
  const bool first =
      !plain.empty() && !returned_.empty() && Older(plain.front(), returned_.front());
  returned_.splice(first ? returned_.begin() : returned_.end(), plain);
  Schedule();
}

void QueueGroup::Dissolve() {
  dissolving_ = true;
  Budget budget(kAtOnce);
  AbandonWaiting(budget);
  Schedule();
}

bool QueueGroup::AbandonWaiting(Budget& budget) {
  for (Jobs next; budget; shard_.jobs.PopFront(next)) {
    if (!delayed_.empty()) {
      next = std::move(delayed_.extract(delayed_.begin()).mapped());
      if (next.front().key != 0) keys_->EndDelay(next.front());
    } else if (!returned_.empty()) {
      next.splice(next.end(), returned_, returned_.begin());
    } else if (keys_ == nullptr || !keys_->TakeAny(next)) {
      return true;
    }
    budget.Spend(KeyQueues::kPlacingCost);
    CountWaiting(next.front(), -1);
    Abandon(next.front().stored.record());
  }
  return false;
}

void QueueGroup::Abandon(proto::Record job) {
  ++given_up_;
  core::Blob refusal = MakeRefusal(job, "it had no member for the broker's --resume-window");
  if (refusal != nullptr && shard_.limits.publish != nullptr)
    shard_.limits.publish(std::move(refusal));
}

}  // namespace xrcbus::broker
