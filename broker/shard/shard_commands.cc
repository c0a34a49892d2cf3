// What a shard does for other threads. commands.h describes each command.

#include <algorithm>

#include "broker/shard/attachment.h"
#include "broker/shard/shard.h"
#include "core/base/check.h"
#include "core/base/text.h"

namespace xrcbus::broker {

// A session's handle attaches it before any other command, and closes it last.
Session& Shard::SessionOf(uint64_t id) {
  Session* session = router_.Find(id);
  XRCBUS_CHECK(session != nullptr);
  return *session;
}

void Shard::Handle(const AttachSession& command) {
  core::TransportWorker* worker = command.transport ? &command.transport->worker(index_) : nullptr;
  std::unique_ptr<Attachment>& attachment = attachments_[command.path.epoch];
  XRCBUS_CHECK(attachment == nullptr);
  attachment = std::make_unique<Attachment>(router_, worker, command);
}

void Shard::Handle(DetachSession command) {
  const auto node = attachments_.extract(command.epoch);
  XRCBUS_CHECK(!node.empty());
  node.mapped()->Detach(std::move(command.sent));
}

void Shard::Handle(CloseSession command) {
  Session* const session = router_.Find(command.session);
  if (session == nullptr) return;
  if (command.abandoned) router_.Abandon(*session);
  router_.Close(*session);
}

void Shard::Handle(const AddSubscription& command) {
  SubscribeRequest& request = *command.request;
  Session& session = SessionOf(request.session);
  session.name = request.client_name;
  Subscription& subscription =
      router_.Subscribe(session, request.spec, request.limit, command.nth == 0);
  subscription.WhenStarted([this, command, &subscription] { Answer(command, subscription); });
}

void Shard::Answer(const AddSubscription& command, const Subscription& subscription) {
  SubscribeRequest& request = *command.request;
  // A client whose connection has gone meanwhile asks again on the next.
  const auto attachment = attachments_.find(request.path.epoch);
  if (attachment == attachments_.end()) return;
  request.positions[command.nth] =
      subscription.member != nullptr ? subscription.member->group.start() : subscription.start();
  const auto finish = [shared = command.request] {
    if (--shared->missing > 0) return;
    proto::Control answer;
    proto::Subscribed& subscribed = *answer.mutable_subscribed();
    subscribed.set_id(shared->spec->id);
    subscribed.mutable_positions()->Add(shared->positions.begin(), shared->positions.end());
    subscribed.set_pending_limit(shared->limit);
    subscribed.set_acks(shared->spec->acks);
    shared->path.Send(answer);
  };
  // The client is answered once messages can reach it.
  attachment->second->Open() ? subscription.session().WhenFlowing(finish) : finish();
}

void Shard::Handle(const RemoveSubscription& command) {
  router_.Unsubscribe(SessionOf(command.session), command.id, command.word);
}

void Shard::Handle(const NakJob& command) {
  router_.Nak(SessionOf(command.session), command.id, command.job, command.delay, command.reason);
}

void Shard::Handle(const ChangeRights& command) {
  Session* session = router_.Find(command.session);
  if (session == nullptr) return;  // It has yet to be attached.
  session->SetUser(command.user);
  constexpr auto kStatus = static_cast<uint64_t>(proto::EndStatus::kNotAllowed);
  for (const uint32_t id : command.revoked) {
    if (!session->subscriptions.contains(id)) continue;
    router_.Unsubscribe(*session, id, {.begun = UINT64_MAX});
    session->Append(proto::Notice(proto::RecordType::kEnd, id, kStatus));
  }
}

void Shard::Handle(DrainSubscription command) {
  router_.Drain(SessionOf(command.session), command.id);
}

void Shard::Handle(const AddStats& command) {
  const RouterStats part = router_.GetStats();
  const ShardState& state = router_.state();
  const std::lock_guard lock(command.total->mutex);
  Stats& stats = command.total->stats;
  for (const RouterStats::Client& client : part.clients) {
    const auto found =
        std::ranges::lower_bound(stats.clients, client.session, {}, &ClientStats::id);
    if (found != stats.clients.end() && found->id == client.session)
      found->traffic += client.traffic;
  }
  stats.traffic += part.traffic;
  stats.lost_by_reason += state.losses;
  stats.subscriptions.Merge(part.subscriptions);
  stats.redelivered += state.redelivered;
  stats.dead_letters += state.dead_letters;
  stats.expired_requests += state.expired_requests;
  stats.retained_bytes += part.retained_bytes;
  stats.backlog_bytes += part.backlog_bytes;
  stats.pools["backlog"].used += part.backlog_bytes - part.spool_buffer_bytes + part.spare_bytes;
  stats.pools["spool-buffers"].used += part.spool_buffer_bytes;
  stats.pools["reassembly"].used += state.upload_memory_bytes;
  stats.pools["retain"].used += part.retained_bytes;
  stats.pools["subject-cache"].used += part.subject_cache_bytes;
  stats.pools["conflation"].used += state.conflated_bytes;
  // A subscription is admitted as if it shared nothing in the index with any other.
  uint64_t& subscriptions = stats.pools["subscription-memory"].used;
  subscriptions -=
      std::min(subscriptions, state.followers.matcher().shared_tokens() * kMatcherNodeBytes);
  stats.subjects += state.subjects.size();
  stats.subject_evictions += state.subjects.evictions();
  stats.conflation_evictions += state.conflation_evictions;
  for (const core::TransportWorker* worker : workers_) worker->AddTo(stats);
  stats.pools["large-memory"].used = stats.idle_large_bytes;
}

void Shard::Handle(DrainShard command) {
  router_.StopAccepting();
  draining_ = std::move(command.settled);
}

void Shard::Handle(const HandOverShard& command) {
  router_.StopRouting();
  for (const auto& [epoch, attachment] : attachments_)
    *command.unrouted_bytes += attachment->HandOver(index_);
  ReportLosses();
  router_.groups().ForEach([this](const QueueGroup& group) {
    if (group.backlog() == 0) return;
    options_.log(LogLevel::kWarning, "shutdown",
                 core::Cat("shard ", index_, ": queue group ", core::Quote(group.spec().queue),
                           " is left with ", group.backlog(), " jobs that no member has taken"));
  });
}

}  // namespace xrcbus::broker
