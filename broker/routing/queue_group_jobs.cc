// What becomes of the jobs that members have: they are done, held, given back or given up.

#include <algorithm>
#include <iterator>
#include <utility>

#include "broker/routing/dead_letter.h"
#include "broker/routing/queue_group.h"
#include "core/base/retry.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

constexpr std::string_view kNoProgress = "its ack_wait passed with no sign of progress";

}  // namespace

Jobs::iterator QueueGroup::FindSent(GroupMember& member, uint64_t name) {
  UnbundleAt(member, name);
  const auto job =
      std::ranges::find_if(member.jobs, [&](const Job& each) { return each.done_at > name; });
  return job != member.jobs.end() && job->name() == name ? job : member.jobs.end();
}

void QueueGroup::Charge(GroupMember& member, ptrdiff_t bytes) {
  member.job_bytes += bytes;
  member.subscription.session().ChargeForJobs(bytes);
}

void QueueGroup::CountWaiting(const Job& job, int sign) {
  waiting_ += sign;
  waiting_bytes_ +=
      sign * (job.bytes() + (job.stored.blob() != nullptr ? job.stored.record().size() : 0));
}

void QueueGroup::NoteProgress(GroupMember& member) {
  if (!member.spec().acks) return;
  member.progress_at = shard_.now;
  member.timed_out = false;
  member.timer.SetBy(core::After(shard_.now, member.spec().ack_wait));
}

void QueueGroup::OnHandled(GroupMember& member, size_t bytes) {
  const uint64_t consumed = member.subscription.account().consumed();
  while (!member.jobs.empty() && member.jobs.front().done_at <= consumed)
    Finish(member, member.jobs, member.jobs.begin());
  progress_at_ = shard_.now;
  pace_.Handled(bytes, shard_.now);
  stall_.Progress(!behind());
  NoteProgress(member);
  Update(member);
}

void QueueGroup::OnRecord(GroupMember& member, proto::Record record) {
  using enum proto::RecordType;
  if (!member.spec().acks) return;
  const auto held = member.held_by_name.find(record.value());
  const bool is_held = held != member.held_by_name.end();
  if (record.type() == kHeld) {
    Hold(member, record.value());
  } else if (record.type() == kAck) {
    if (is_held) Finish(member, member.held, held->second);
  } else if (record.type() == kInProgress && is_held) {
    held->second->due = core::After(shard_.now, member.spec().ack_wait);
    member.held.splice(member.held.end(), member.held, held->second);
  } else if (record.type() == kInProgress) {
    NoteProgress(member);  // Its handler has yet to return.
  } else if (record.type() == kFailing) {
    const auto job = FindSent(member, record.value());
    if (job != member.jobs.end() && job->key != 0 && !std::exchange(job->failing, true))
      keys_->Delay(*job);
  } else if (record.type() == kWindow) {
    member.window = std::min(record.value(), GroupMember::kWidestWindow);
    NoteProgress(member);
  } else if (record.type() == kYield) {
    Yield(member, record.value());
    member.yield_to_answer = record.flags();
  }
  shard_.RetryBy(shard_.now);
  Update(member);
}

void QueueGroup::Hold(GroupMember& member, uint64_t name) {
  UnbundleAt(member, name);
  // The handlers of earlier jobs have returned, and any that is held was named before.
  while (!member.jobs.empty() && member.jobs.front().done_at <= name)
    Finish(member, member.jobs, member.jobs.begin());
  if (member.jobs.empty() || member.jobs.front().name() != name) return;
  member.jobs.front().due = core::After(shard_.now, member.spec().ack_wait);
  member.held_by_name[name] = member.jobs.begin();
  member.held.splice(member.held.end(), member.jobs, member.jobs.begin());
  member.has_held = true;
  NoteProgress(member);
}

void QueueGroup::Yield(GroupMember& member, uint64_t name) {
  // One with no window and no job has its ack_wait too, since jobs with keys may wait for it.
  if (std::exchange(member.window, 0) != 0 && member.jobs.empty() && !member.timed_out)
    NoteProgress(member);
  UnbundleAt(member, name);
  auto first = member.jobs.end();
  while (first != member.jobs.begin() && std::prev(first)->name() >= name) {
    --first;
    if (!member.last_jobs) continue;
    member.last_jobs->count += static_cast<int64_t>(1 + first->others());
    member.last_jobs->bytes += static_cast<int64_t>(first->done_at - first->name());
  }
  Begin({.jobs = TakeSent(member, first), .repeat = false});
}

void QueueGroup::OnNak(GroupMember& member, uint64_t name, core::Duration delay,
                       std::string_view reason) {
  // It comes by another way than the record that says that the job is held, and may be first.
  if (const auto held = member.held_by_name.find(name); held != member.held_by_name.end()) {
    Fail(member, member.held, held->second, delay, reason);
  } else if (const auto job = FindSent(member, name); job != member.jobs.end()) {
    Fail(member, member.jobs, job, delay, reason);
  }
  Update(member);
}

void QueueGroup::OnLastWord(GroupMember& member, const LastWord& word) {
  if (!member.spec().acks) return;
  Yield(member, word.begun);
  for (const uint64_t name : word.held) Hold(member, name);
  for (auto job = member.held.begin(); job != member.held.end();) {
    const bool done =
        job->done_at <= word.consumed && !std::ranges::binary_search(word.held, job->name());
    const auto each = job++;
    if (done) Finish(member, member.held, each);
  }
}

void QueueGroup::Recall(GroupMember& member, Jobs& from, Jobs::iterator job, Jobs& to) {
  Charge(member, -static_cast<ptrdiff_t>(job->charge()));
  member.bundled -= job->others();
  if (&from == &member.held) member.held_by_name.erase(job->name());
  ReleaseKey(*job);
  to.splice(to.begin(), from, job);
}

void QueueGroup::ReleaseKey(Job& job) {
  if (std::exchange(job.failing, false)) keys_->EndDelay(job);
  if (job.key != 0) keys_->Release(job);
}

void QueueGroup::Finish(GroupMember& member, Jobs& from, Jobs::iterator job) {
  Recall(member, from, job, from);
  shard_.jobs.PopFront(from);
}

bool QueueGroup::GiveUp(uint32_t max_deliveries, Jobs& recalled, std::string_view reason) {
  const Job& job = recalled.front();
  if (job.failures < max_deliveries) return false;
  const proto::Record record = job.stored.record();
  ++shard_.dead_letters;
  shard_.last_dead_letter = core::Cat("group ", core::Quote(spec().queue), " on ",
                                      core::Quote(record.subject()), ": ", core::Printable(reason));
  // A dead letter that fails is in the log as one already, and another would go round for ever.
  if (shard_.limits.publish != nullptr && !IsDeadLetter(record.subject())) {
    // A dead letter is for anyone who may subscribe to it, so a private reply makes none.
    if (MayReadUntagged(record))
      shard_.limits.publish(MakeDeadLetter(record, spec().queue, job.failures, reason));
    if (core::Blob refusal = MakeRefusal(record, core::Cat("it failed too often: ", reason)))
      shard_.limits.publish(std::move(refusal));
  }
  shard_.jobs.PopFront(recalled);
  return true;
}

void QueueGroup::Fail(GroupMember& member, Jobs& from, Jobs::iterator job, core::Duration delay,
                      std::string_view reason) {
  Jobs recalled;
  Recall(member, from, job, recalled);
  job->repeat = true;
  ++job->failures;
  if (GiveUp(member.spec().max_deliveries, recalled, reason)) return;
  Delay(recalled, delay == core::Duration::zero() ? core::RetryDelay(job->failures) : delay);
}

void QueueGroup::Delay(Jobs& recalled, core::Duration delay) {
  if (recalled.front().key != 0) keys_->Delay(recalled.front());
  CountWaiting(recalled.front(), 1);
  const core::Time due = core::After(shard_.now, delay);
  Jobs& place = delayed_.emplace(due, Jobs())->second;
  place.splice(place.end(), recalled, recalled.begin());
  timer_.SetBy(due);
}

void QueueGroup::EndDelays() {
  Jobs due;
  for (int left = 1024; left > 0 && !delayed_.empty() && delayed_.begin()->first <= shard_.now;
       --left) {
    due.splice(due.end(), delayed_.extract(delayed_.begin()).mapped());
    CountWaiting(due.back(), -1);
    if (due.back().key != 0) keys_->EndDelay(due.back());
  }
  if (!delayed_.empty()) timer_.SetBy(delayed_.begin()->first);
  Return(due);
  if (keys_ != nullptr) keys_->RetryStranded();
  Schedule();
}

void QueueGroup::CheckAckWait(GroupMember& member) {
  for (int left = 1024; left > 0 && !member.held.empty() && member.held.front().due <= shard_.now;
       --left)
    Fail(member, member.held, member.held.begin(), core::Duration(1), kNoProgress);
  if (!member.held.empty()) member.timer.SetBy(member.held.front().due);
  if (!member.timed_out && (!member.jobs.empty() || member.window == 0)) {
    const core::Time due = core::After(member.progress_at, member.spec().ack_wait);
    member.timed_out = due <= shard_.now;
    member.timed_out ? TakeBack(member, false, kNoProgress) : member.timer.SetBy(due);
  }
  Update(member);
}

}  // namespace xrcbus::broker
