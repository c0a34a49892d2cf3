// What the router tells an operator.

#include "broker/routing/router.h"

namespace xrcbus::broker {

RouterStats Router::GetStats() {
  RouterStats stats = {.traffic = departed_};
  stats.traffic.lost += shard_.losses[LossReason::kGroupEmpty];
  for (const Closing& closing : closing_) stats.traffic += closing.session->traffic;
  for (const auto& [session_id, session] : sessions_) {
    Traffic traffic = session->traffic;
    for (const auto& [id, subscription] : session->subscriptions) {
      traffic.pending_bytes += subscription->account().pending();
      if (subscription->full() || subscription->behind()) ++traffic.slow_subscriptions;
      const GroupMember* member = subscription->member.get();
      const bool relieved = member != nullptr && !member->present && member->jobs.empty();
      Lag lag = relieved ? Lag() : subscription->lag();  // Its group has taken its jobs back.
      // A group's own backlog is shown with one of its members.
      if (member != nullptr && member == member->group.first_member()) member->group.AddLag(lag);
      stats.subscriptions.Add(session_id, subscription->spec(), lag, subscription->lost(),
                              subscription->first_shard());
    }
    stats.traffic += traffic;
    stats.clients.push_back({session_id, traffic});
  }
  groups_.ForEach([&](const QueueGroup& group) {
    if (group.has_members() || group.backlog() == 0) return;
    Lag lag;
    group.AddLag(lag);
    SubscriptionSpec listed = group.spec();
    listed.id =
        static_cast<uint32_t>(std::hash<std::string>()(listed.queue + ' ' + listed.pattern));
    stats.subscriptions.Add(0, listed, lag, 0, false);
  });

  const uint64_t forgotten = shard_.log.forgotten();
  stats.retained_bytes = shard_.log.bytes();
  stats.subject_cache_bytes = shard_.subjects.bytes() - shard_.subjects.SharedAfter(forgotten);
  stats.spool_buffer_bytes = shard_.pager.unwritten_bytes() + shard_.spool.memory();
  stats.backlog_bytes =
      shard_.backlog_bytes() + stats.spool_buffer_bytes + (commits_ ? commits_->bytes() : 0);
  shard_.frames.ForEachHeld([&](proto::Record record) {
    const SubjectEntry* entry = shard_.subjects.Peek(record.subject());
    const bool cached = entry != nullptr && entry->last.blob().get() == record.bytes().data();
    if (cached || record.value() > forgotten) stats.backlog_bytes -= record.size();
  });
  stats.spare_bytes = shard_.frames.spare_bytes() + shard_.jobs.spare_bytes();
  return stats;
}

}  // namespace xrcbus::broker
