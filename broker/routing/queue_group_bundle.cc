// A group's part in a batch. A member with quick jobs takes many at once, and they are kept as one
// bundle: the frame that they went in. It becomes single jobs only if one of them is held or comes
// back, so a job that is simply done costs next to nothing.

#include <algorithm>
#include <memory>

#include "broker/routing/queue_group.h"

namespace xrcbus::broker {
namespace {

// Fewer are better spread over the members.
constexpr size_t kLeastBytes = 2048;
constexpr uint64_t kLeastWindow = 64;

}  // namespace

QueueGroup::BatchRoom QueueGroup::RoomForBatch(size_t bytes) {
  if (accepting_ == 0 || superseded()) return {};
  if (behind()) {
    const bool only_counts =
        catching_up_ > 0 && !shard_.pager.congested() && !pace_.Holds(true, shard_.now);
    return only_counts ? BatchRoom{SIZE_MAX, SIZE_MAX} : BatchRoom{};
  }
  if (bytes < kLeastBytes || waiting_ > 0 || unknown_gap_ || shard_.log.last() < repeats_until_)
    return {};
  GroupMember* const member = Available(nullptr);
  if (member == nullptr || member->window < kLeastWindow || member->has_held || member->last_jobs)
    return {};
  const uint64_t most = member->spec().max_held;
  const uint64_t window = most != 0 ? std::min(most, member->window) : member->window;
  return {member->subscription.room_for_batch(), window - std::min(window, member->sent()), member};
}

void QueueGroup::Offer(const RecordBatch& batch, GroupMember* member) {
  const uint64_t time_ns = shard_.log.time_ns();
  if (member == nullptr) {
    pace_.Owed(batch.bytes());
    return Owe(batch.count(), batch.bytes(), time_ns);
  }
  if (batch.shared() == nullptr) {
    for (size_t i = 0; i < batch.count(); ++i)
      SendFresh(member->subscription, {batch.record(i), nullptr, batch.position(i), time_ns});
    return;
  }
  taken_ = batch.position(batch.count() - 1);
  member->subscription.Offer(batch);
  shard_.jobs.PushBack(member->jobs, {batch.record(0), nullptr, batch.position(0), time_ns}, 0);
  Job& job = member->jobs.back();
  job.bundle =
      std::make_unique<Bundle>(shard_.frames, batch.shared(), batch.bytes(), batch.count());
  job.done_at = member->subscription.account().sent();
  member->bundled += job.others();
  Charge(*member, static_cast<ptrdiff_t>(job.charge()));
  if (member->jobs.size() == 1) NoteProgress(*member);
  busy_.PushBack(member->in_line);
}

Jobs QueueGroup::Unbundle(const Job& bundle, uint64_t consumed) {
  Jobs jobs;
  uint64_t end = bundle.name();
  for (std::string_view rest = bundle.bundle->records(); !rest.empty();) {
    const proto::Record record(rest.data());
    rest.remove_prefix(record.size());
    end += record.size();
    if (end <= consumed) continue;
    shard_.jobs.PushBack(jobs, {record, nullptr, record.value(), bundle.stored.time_ns()}, 0);
    jobs.back().done_at = end;
  }
  return jobs;
}

void QueueGroup::UnbundleAt(GroupMember& member, uint64_t name) {
  if (member.bundled == 0) return;
  const auto job =
      std::ranges::find_if(member.jobs, [&](const Job& each) { return each.done_at > name; });
  if (job == member.jobs.end() || job->bundle == nullptr) return;
  Jobs singles = Unbundle(*job, member.subscription.account().consumed());
  for (const Job& single : singles) Charge(member, static_cast<ptrdiff_t>(single.charge()));
  member.jobs.splice(job, singles);
  Finish(member, member.jobs, job);
}

}  // namespace xrcbus::broker
