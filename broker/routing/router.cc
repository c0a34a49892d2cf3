// The router's sessions, subscriptions and turn. router_publish.cc has the path of a message.

#include "broker/routing/router.h"

#include <algorithm>

namespace xrcbus::broker {
namespace {

constexpr core::Duration kLazyAck = std::chrono::milliseconds(10);
constexpr core::Duration kSleep = std::chrono::milliseconds(20);
// What one turn spends on each kind of work that can wait. Each takes well under a millisecond.
constexpr size_t kRetryWork = 32768;
constexpr size_t kTaskUnits = 4096;
constexpr size_t kRemovals = 256;

// For a publisher whose frame could not be routed. The time that a payload is being read is no
// stall.
void CountStall(Session& session) {
  const bool held_back = session.download == nullptr;
  if (!std::exchange(session.held_back, held_back) && held_back) ++session.traffic.credit_stalls;
}

}  // namespace

Router::~Router() {
  std::vector<Session*> open;
  open.reserve(sessions_.size());
  for (const auto& [id, session] : sessions_) open.push_back(session.get());
  for (Session* session : open) Close(*session);
  while (!closing_.empty()) FinishClosing();
}

Session& Router::Attach(const SessionInfo& info, Route route) {
  std::unique_ptr<Session>& session = sessions_[info.id];
  if (session == nullptr) session = std::make_unique<Session>(shard_, info);
  session->Attach(std::move(route));
  if (session->failed()) session->route().fail(absl::InvalidArgumentError("a frame was malformed"));
  UpdateGroups(*session);
  return *session;
}

void Router::Detach(Session& session) {
  session.Detach();
  if (session.parked() == nullptr) std::erase(waiting_, &session);
  UpdateGroups(session);
  shard_.RetryBy(shard_.now);
}

void Router::UpdateGroups(Session& session) {
  for (const auto& [id, subscription] : session.subscriptions) {
    if (GroupMember* member = subscription->member.get()) member->group.Update(*member);
  }
}

void Router::Abandon(Session& session) {
  for (const auto& [id, subscription] : session.subscriptions) {
    // A group keeps a member's jobs, and the store a named consumer's messages.
    if (!subscription->lossless() || subscription->member || !subscription->spec().consumer.empty())
      continue;
    const uint64_t kept = subscription->lag().messages;
    session.traffic.lost += kept;
    shard_.losses[LossReason::kAway] += kept;
  }
}

void Router::Close(Session& session) {
  session.Close();
  UpdateGroups(session);
  std::erase(waiting_, &session);
  if (session.owed) std::erase(owed_, &session);
  Closing& closing = closing_.emplace_back();
  for (auto& [id, subscription] : session.subscriptions)
    closing.subscriptions.push_back(std::move(subscription));
  session.subscriptions.clear();
  closing.session = std::move(sessions_.extract(session.info.id).mapped());
  FinishClosing();
}

void Router::FinishClosing() {
  auto& [session, subscriptions] = closing_.front();
  for (size_t left = kRemovals; !subscriptions.empty(); subscriptions.pop_back()) {
    if (left-- == 0) return;
    Remove(*subscriptions.back());
  }
  departed_ += session->traffic;
  closing_.pop_front();
}

Session* Router::Find(uint64_t session) {
  const auto found = sessions_.find(session);
  return found == sessions_.end() ? nullptr : found->second.get();
}

Subscription& Router::Subscribe(Session& session,
                                const std::shared_ptr<const SubscriptionSpec>& spec, size_t limit,
                                bool first_shard) {
  std::unique_ptr<Subscription>& subscription = session.subscriptions[spec->id];
  if (subscription != nullptr) return *subscription;
  subscription = std::make_unique<Subscription>(shard_, session, spec, limit, first_shard);
  spec->queue.empty() ? shard_.followers.Add(*subscription) : groups_.Join(*subscription, spec);
  return *subscription;
}

void Router::Unsubscribe(Session& session, uint32_t id, const LastWord& word) {
  const auto node = session.subscriptions.extract(id);
  if (node.empty()) return;
  if (GroupMember* member = node.mapped()->member.get()) member->group.OnLastWord(*member, word);
  node.mapped()->Leave(word);
  Remove(*node.mapped());
}

void Router::Nak(Session& session, uint32_t id, uint64_t job, core::Duration delay,
                 std::string_view reason) {
  const auto found = session.subscriptions.find(id);
  GroupMember* const member =
      found == session.subscriptions.end() ? nullptr : found->second->member.get();
  if (member != nullptr && member->spec().acks) member->group.OnNak(*member, job, delay, reason);
}

void Router::Remove(Subscription& subscription) {
  subscription.spec().queue.empty() ? shard_.followers.Remove(subscription)
                                    : groups_.Leave(subscription);
}

void Router::Drain(Session& session, uint32_t id) {
  const auto found = session.subscriptions.find(id);
  if (found != session.subscriptions.end()) found->second->Drain();
}

void Router::AnnounceGap() {
  for (const auto& [session_id, session] : sessions_) {
    for (const auto& [id, subscription] : session->subscriptions) {
      if (subscription->first_shard()) subscription->AnnounceGap(proto::kUnknownGap);
    }
  }
}

void Router::OnFrame(Session& session, const proto::Frame& frame) {
  if (session.failed()) return;
  session.OnHeader(frame.header);
  if (frame.header.kind == proto::FrameKind::kCredit) return OnCredit(session, frame.body);
  const bool wanted = accepting_ || (routing_ && session.IsNextFragment(frame.header));
  if (!wanted || session.failed()) return;
  last_publisher_ = session.info.id;
  core::Unread unread = core::UnreadOf(frame);
  uint32_t frames = 1;
  if (unread.describes) [[unlikely]] {
    const auto described = proto::ParseDescribed(frame.body, shard_.limits.max_payload);
    if (!described || session.route().one_sided == nullptr) return void(FailAsMalformed(session));
    frames = described->descriptor.frames;
  }
  switch (session.in.Accept(frame.header.sequence, frames)) {
    case core::ReceiveStream::Arrival::kInOrder:
      break;
    case core::ReceiveStream::Arrival::kDuplicate:
      return session.AcknowledgeNow();
    case core::ReceiveStream::Arrival::kViolation:
      return session.Fail(
          absl::InvalidArgumentError("a data frame is out of order or has no credit"));
  }
  if (session.parked() == nullptr) {
    // An acknowledgement that is wanted had better go with the message.
    const bool hurry = std::exchange(in_lull_, false) && frame.header.flags == 0;
    if (IsAlone(session, unread) ? RouteAlone(session, proto::Record(unread.body.data()), hurry)
                                 : RouteFrame(session, unread)) {
      return session.FinishFrame();
    }
    session.held_back = false;
    CountStall(session);
    waiting_.push_back(&session);
  }
  session.Park(unread, frame.header.sequence);
}

void Router::OnTransfer(Session& session) {
  session.Touch();
  if (session.download != nullptr) shard_.RetryBy(shard_.now);
}

void Router::OnCredit(Session& session, std::string_view body) {
  while (!body.empty()) {
    const proto::Record record(body.data());
    if (body.size() < proto::kRecordHeaderSize || !record.consistent() ||
        record.size() > body.size()) {
      return session.Fail(absl::InvalidArgumentError("a credit frame is malformed"));
    }
    body.remove_prefix(record.size());
    const auto found = session.subscriptions.find(record.subscription());
    if (found == session.subscriptions.end()) continue;
    if (record.type() != proto::RecordType::kConsumed) {
      if (GroupMember* member = found->second->member.get())
        member->group.OnRecord(*member, record);
    } else if (!found->second->Consume(record.value())) {
      return session.Fail(
          absl::InvalidArgumentError("a subscription consumed more than it was sent"));
    }
  }
}

void Router::RetryWaiting() {
  // A frame each in turn, so that the room is shared, until a whole round has moved nothing.
  shard_.retry_at = core::kNever;
  const size_t enough = work_ + kRetryWork;
  for (size_t fruitless = 0; fruitless < waiting_.size();) {
    if (work_ >= enough) return shard_.RetryBy(shard_.now);
    Session& session = *waiting_.front();
    waiting_.pop_front();
    const uint64_t before = shard_.log.last();
    const bool finished = !session.failed() && RouteFrame(session, *session.parked());
    if (finished) {
      session.PopParked();
      session.FinishFrame();
    } else if (shard_.log.last() == before) {
      work_ = std::min(work_, enough - 1);  // Or the shard might ask for ever, and never sleep.
    }
    if (!finished) CountStall(session);
    const bool stays = session.parked() != nullptr;
    if (stays) waiting_.push_back(&session);
    fruitless = finished ? 0 : fruitless + 1;
  }
}

void Router::RunTasks() {
  if (shard_.now >= wake_sleepers_at_) {
    wake_sleepers_at_ = core::kNever;
    while (Task* sleeper = shard_.sleepers.PopFront()) sleeper->Schedule();
  }
  // A scan must be quicker than the publishers, or it would never reach the end of the log.
  const uint64_t routed = shard_.log.last() - std::exchange(tasks_saw_, shard_.log.last());
  Budget budget(static_cast<ptrdiff_t>(kTaskUnits + std::min(4 * routed, 16 * kTaskUnits)));
  while (budget && !shard_.tasks.empty()) shard_.tasks.RunNext(budget);
  if (!shard_.sleepers.empty())
    wake_sleepers_at_ = std::min(wake_sleepers_at_, shard_.now + kSleep);
}

void Router::Flush() {
  in_lull_ = shard_.dirty.empty() && waiting_.empty() && shard_.tasks.empty();
  // What has just been routed waits for nothing else, unless more is about to join it.
  if (!shard_.dirty.empty() && waiting_.empty() && shard_.tasks.empty()) Send();
  if (!closing_.empty()) FinishClosing();
  if (!shard_.pager.idle() || !shard_.spool.empty()) ServeSpool();
  if (commits_ != nullptr) ServeStore();
  if (routing_ && !shard_.timers.empty()) Timer::Run(shard_.timers, shard_.now);
  if (routing_) RunTasks();
  if (shard_.now >= groups_.deadline()) groups_.Expire();
  if (shard_.now >= shard_.retry_at) RetryWaiting();
  if (commits_ != nullptr) commits_->Submit();
  if (shard_.now >= ack_deadline_) {
    ack_deadline_ = core::kNever;
    for (Session* session : owed_) {
      session->owed = false;
      if (session->in.has_news()) session->AcknowledgeNow();
    }
    owed_.clear();
  }
  if (!shard_.dirty.empty()) Send();
}

[[gnu::flatten]] void Router::Send() {
  // Staging for all before posting for any makes one chain of the sends that share a host channel.
  for (Session* session : shard_.dirty) session->dirty = !session->Stage();
  for (Session* session : shard_.dirty) session->Post();
  std::erase_if(shard_.dirty, [this](Session* session) {
    if (session->attached() && session->in.has_news() && !std::exchange(session->owed, true)) {
      owed_.push_back(session);
      ack_deadline_ = std::min(ack_deadline_, shard_.now + kLazyAck);
    }
    return !session->dirty;
  });
  // Those that found no room take turns at going first.
  if (shard_.dirty.size() > 1)
    std::rotate(shard_.dirty.begin(), shard_.dirty.begin() + 1, shard_.dirty.end());
}

core::Time Router::deadline() const {
  if (!routing_) return ack_deadline_;
  if (!shard_.tasks.empty() || !closing_.empty()) return shard_.now;
  if (commits_ != nullptr && commits_->Peek()) return shard_.now;
  const bool sweeps = shard_.sweep_due && !shard_.spool.empty();
  const core::Time wanted =
      std::min({shard_.retry_at, ack_deadline_, wake_sleepers_at_, groups_.deadline(),
                Timer::Next(shard_.timers), shard_.pager.deadline(),
                sweeps ? sweep_at_ : core::kNever, commits_ ? commits_->deadline() : core::kNever});
  return std::max(wanted, shard_.now);
}

void Router::StopRouting() {
  routing_ = false;
  shard_.abandoned_commits = commits_ != nullptr && !commits_->empty();
  waiting_.clear();
  for (const auto& [id, session] : sessions_) session->RetractDescriptors();
}

bool Router::Settled() const {
  return waiting_.empty() && (commits_ == nullptr || commits_->empty()) &&
         std::ranges::all_of(sessions_, [](const auto& entry) {
           return !entry.second->attached() || entry.second->Settled();
         });
}

}  // namespace xrcbus::broker
