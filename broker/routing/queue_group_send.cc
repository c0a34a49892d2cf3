// How a group's backlog reaches its members: jobs with keys, those that came back, then the log.

#include <iterator>
#include <utility>
#include <vector>

#include "broker/routing/queue_group.h"
#include "proto/expiry.h"

namespace xrcbus::broker {

bool QueueGroup::MayWait(const Routed& message) const {
  constexpr size_t kLeast = size_t{64} << 10;
  const size_t backlog = shard_.limits.backlog_bytes;
  return waiting_bytes_ < (shard_.backlog_bytes() < backlog / 2 ? backlog / 16 : kLeast) &&
         shard_.HasRoomFor(message);
}

bool QueueGroup::HasExpired(proto::Record record) {
  if (record.reply().empty() || !proto::HasExpired(record.reply(), shard_.limits.clock_id,
                                                   shard_.now.time_since_epoch().count())) {
    return false;
  }
  ++shard_.expired_requests;
  return true;
}

void QueueGroup::Keep(const Routed& message, uint64_t key) {
  Jobs job;
  shard_.jobs.PushBack(job, message, key);
  CountWaiting(job.front(), 1);
  Keys().Wait(job, job.begin());
  taken_ = message.position;
  Schedule();
}

void QueueGroup::SendFresh(Subscription& taker, const Routed& message) {
  Jobs fresh;
  shard_.jobs.PushBack(taker.member != nullptr ? taker.member->jobs : fresh, message, 0);
  taken_ = message.position;
  taker.member != nullptr ? Send(*taker.member) : SendFirst(taker, fresh);
}

void QueueGroup::SendFirst(Subscription& taker, Jobs& jobs) {
  if (taker.member == nullptr) {
    Deliver(taker, jobs.front());
    return shard_.jobs.PopFront(jobs);
  }
  taker.member->jobs.splice(taker.member->jobs.end(), jobs, jobs.begin());
  Send(*taker.member);
}

void QueueGroup::Deliver(Subscription& taker, const Job& job) {
  if (std::exchange(unknown_gap_, false)) taker.AnnounceGap(proto::kUnknownGap);
  taker.SendNotices();
  const bool repeat = job.repeat || job.stored.position() <= repeats_until_;
  taker.Deliver(job.stored.message(), repeat ? proto::kRedelivered : 0);
  shard_.redelivered += repeat ? 1 : 0;
}

// The member may be of another group of this name.
void QueueGroup::Send(GroupMember& member) {
  Subscription& subscription = member.subscription;
  Job& job = member.jobs.back();
  Deliver(subscription, job);
  job.done_at = subscription.account().sent();
  Charge(member, static_cast<ptrdiff_t>(job.bytes()));
  if (member.jobs.size() == 1) NoteProgress(member);
  if (member.last_jobs) {
    --member.last_jobs->count;
    member.last_jobs->bytes -= job.stored.record().size();
  }
  member.group.busy_.PushBack(member.in_line);
  if (!subscription.accepting()) member.group.Update(member);  // That was the last of its quota.
}

QueueGroup::Namesakes QueueGroup::NamesakesFor(const Routed& message) {
  if (named()) return {};  // Its place must cover every job that it has taken.
  std::vector<Follower*> matches;
  shard_.followers.matcher().Match(message.record.subject(), matches);
  Namesakes found;
  for (Follower* match : matches) {
    if (match->spec().queue != spec().queue || match->spec().hold != nullptr) continue;
    if (match->reader() != reader() && !InboxOf(message.record.subject()).empty()) continue;
    if (!match->is_group()) {
      if (static_cast<Subscription*>(match)->has_room())
        found.uplink = static_cast<Subscription*>(match);
      continue;
    }
    auto* const group = static_cast<QueueGroup*>(match);
    if (group->present_ > 0 && (found.group == nullptr || group->Available(nullptr) != nullptr))
      found.group = group;
  }
  return found;
}

Subscription* QueueGroup::Taker(const Routed& message, Task& waiter) {
  const auto [group, uplink] = present_ > 0 ? Namesakes{.group = this} : NamesakesFor(message);
  const GroupMember* const member = group != nullptr ? group->Available(nullptr) : nullptr;
  Subscription* const taker = member != nullptr ? &member->subscription : uplink;
  if (taker != nullptr && shard_.HasRoomFor(message)) return taker;
  if (taker != nullptr || group != this) waiter.Sleep(shard_.sleepers);
  return nullptr;
}

void QueueGroup::Run(Budget& budget) {
  // One that is away and does not acknowledge keeps what no other can take, in case it comes back.
  while (GroupMember* absent = absent_.front()) {
    if (!absent->jobs.empty() && present_ == 0 &&
        Taker(absent->jobs.front().stored.message(), *this) == nullptr)
      break;
    absent_.PopFront();
    TakeBack(*absent, true, kGone);
  }
  if (!handbacks_.empty() && !SortOutHandbacks(budget)) return Schedule();
  if (dissolving_ && !AbandonWaiting(budget)) return Schedule();
  const bool placed = keys_ == nullptr || keys_->PlaceAgain(budget);
  if (!placed) Schedule();
  if (!SendKeyed(budget) || !SendReturned(budget)) return Schedule();
  if (stored_ != nullptr && returned_.empty()) SendStored(budget);
  if (behind() && returned_.empty() && stored_ == nullptr) own_scan.Wake(*this);
  if (placed && keys_ != nullptr && keys_->has_stranded() && !key_takers_.empty())
    timer_.SetBy(shard_.now + std::chrono::milliseconds(5));
  // Jobs that expire are no member's news.
  if (accepting_ == 1 && members_.front()->last_jobs) members_.front()->subscription.Drain();
}

bool QueueGroup::SendKeyed(Budget& budget) {
  while (GroupMember* member = expected_.front()) {
    if (!budget) return false;
    budget.Spend(4);
    const bool room = HasRoom(*member) && key_takers_.at(member->client()).front() == member;
    if (!room || !keys_->Take(member->client(), member->jobs)) {
      member->expected.Unlink();
      if (member->subscription.session().room() == 0) member->subscription.Schedule();
      if (!member->in_line.linked())
        (member->jobs.empty() ? idle_ : busy_).PushBack(member->in_line);
      continue;
    }
    expected_.PushBack(member->expected);
    const Job& job = member->jobs.back();
    CountWaiting(job, -1);
    budget.SpendOnCopy(job.bytes());
    if (!HasExpired(job.stored.record())) {
      Send(*member);
      continue;
    }
    Charge(*member, static_cast<ptrdiff_t>(job.bytes()));
    Finish(*member, member->jobs, std::prev(member->jobs.end()));
  }
  return true;
}

bool QueueGroup::SendReturned(Budget& budget) {
  while (!returned_.empty()) {
    if (!budget) return false;
    const Job& job = returned_.front();
    budget.SpendOnCopy(job.bytes());
    const bool expired = HasExpired(job.stored.record());
    Subscription* const heir = expired ? nullptr : Taker(job.stored.message(), *this);
    if (heir == nullptr && !expired) break;
    CountWaiting(job, -1);
    expired ? shard_.jobs.PopFront(returned_) : SendFirst(*heir, returned_);
  }
  return true;
}

Follower::Answer QueueGroup::Take(const Routed& message) {
  if (!returned_.empty()) {  // Those are older. Run wakes the scan after them.
    Schedule();
    return Answer::kPause;
  }
  // From before the group was made: its requester was told that nobody was there.
  const bool unwanted = message.position <= made_at_ &&
                        ((message.record.flags() & kHadNoResponder) != 0 || Shuns(message.record));
  if (unwanted || HasExpired(message.record)) return Answer::kTaken;
  if (dissolving_) {
    Abandon(message.record);
    taken_ = message.position;
    return Answer::kTaken;
  }
  const uint64_t key = KeyOf(message.record);
  // With no member here to have its key, it goes to whoever has the group's name.
  QueueGroup* const home = key == 0 ? nullptr : present_ > 0 ? this : NamesakesFor(message).group;
  if (home != nullptr ? !home->MayWait(message) : waiting_ > 0 && !MayWait(message)) {
    own_scan.Sleep(shard_.sleepers);
    return Answer::kPause;
  }
  if (home != nullptr) {
    home->Keep(message, key);
    return Answer::kTaken;
  }
  Subscription* const taker = Taker(message, own_scan);
  if (taker == nullptr) return Answer::kPause;
  SendFresh(*taker, message);
  return Answer::kTaken;
}

}  // namespace xrcbus::broker
