// A group's members, and what it does with a live message. queue_group_send.cc has the jobs' way to
// the members, and queue_group_jobs.cc what becomes of them there.

#include "broker/routing/queue_group.h"

#include <algorithm>
#include <utility>

#include "broker/routing/stored_replay.h"

namespace xrcbus::broker {

QueueGroup::QueueGroup(ShardState& shard, std::shared_ptr<const SubscriptionSpec> first_spec,
                       uint32_t its_reader)
    : SpecOwner{std::move(first_spec)},
      ScanOwner(shard),
      Follower(shard, *shared_spec, true, its_reader),
      Task(shard.tasks),
      timer_(shard.timers, [this] { EndDelays(); }),
      start_(shard.log.last()),
      made_at_(start_),
      progress_at_(shard.now) {}

QueueGroup::~QueueGroup() {
  for (Handback& handback : handbacks_) {
    for (; !handback.jobs.empty(); shard_.jobs.PopFront(handback.jobs))
      ReleaseKey(handback.jobs.front());
  }
  while (!returned_.empty()) shard_.jobs.PopFront(returned_);
  for (auto& [due, job] : delayed_) shard_.jobs.PopFront(job);
  shard_.RetryBy(shard_.now);
}

void QueueGroup::StartFromFirst() {
  FallBehind(own_scan, start_ = std::max(shard_.log.forgotten(), shard_.limits.first_position));
  own_scan.Wake(*this);
}

uint64_t QueueGroup::start() const {
  return start_ <= shard_.limits.first_position ? proto::FirstPosition(shard_.limits.index)
                                                : start_;
}

void QueueGroup::Join(Subscription& subscription) {
  subscription.member =
      std::make_unique<GroupMember>(*this, subscription, shard_.timers,
                                    [this, &subscription] { CheckAckWait(*subscription.member); });
  members_.PushBack(subscription.member->in_group);
  dissolving_ = false;
  if (given_up_ > 0) {
    shard_.losses[LossReason::kGroupEmpty] += given_up_;
    subscription.AnnounceGap(std::exchange(given_up_, 0));
  }
  lingers_ |= subscription.lossless() && !subscription.session().info.in_process;
  if (subscription.spec().policy == Policy::kBlock) {
    stall_timeout_ = subscription.spec().stall_timeout;
    block_after_ = subscription.spec().acks ? subscription.limit() : 0;
  }
  stall_.Progress(!behind());
  Update(*subscription.member);
}

void QueueGroup::Leave(Subscription& subscription) {
  const std::unique_ptr<GroupMember> member = std::move(subscription.member);
  Count(*member, -1);
  UpdateKeyTaker(*member, false);
  TakeBack(*member, true, subscription.session().attached() ? "" : kGone);
  Schedule();
  shard_.RetryBy(shard_.now);
}

bool QueueGroup::DelaysDrain(GroupMember& member) {
  // Before groups had a backlog, it would have been sent this much, and its program may rely on
  // that.
  if (!member.spec().acks || accepting_ > 1) return false;
  const Subscription& subscription = member.subscription;
  if (!member.last_jobs) {
    member.last_jobs = {static_cast<int64_t>(backlog() - delayed_.size()),
                        static_cast<int64_t>(std::min<size_t>(subscription.limit(), INT64_MAX) -
                                             subscription.account().pending())};
  }
  const bool more =
      member.last_jobs->count > 0 && member.last_jobs->bytes > 0 && backlog() > delayed_.size();
  return more || !member.jobs.empty();
}

void QueueGroup::Count(const GroupMember& member, int sign) {
  if (!member.accepting) return;
  const Subscription& subscription = member.subscription;
  const Session& session = subscription.session();
  accepting_ += sign;
  if (member.present) present_ += sign;
  if (subscription.spec().policy == Policy::kCatchUp) catching_up_ += sign;
  if (subscription.spec().policy == Policy::kBlock) blocking_ += sign;
  size_t& of_session = by_session_[&session];
  of_session += sign;
  if (of_session == 0) by_session_.erase(&session);
}

size_t QueueGroup::MembersOf(const Session* session) const {
  const auto found = by_session_.find(session);
  return found == by_session_.end() ? 0 : found->second;
}

void QueueGroup::Update(GroupMember& member) {
  Subscription& subscription = member.subscription;
  Session& session = subscription.session();
  if (member.accepting != subscription.accepting() || member.present != session.attached()) {
    Count(member, -1);
    member.accepting = subscription.accepting();
    member.present = session.attached();
    Count(member, 1);
    member.in_line.Unlink();
    shard_.RetryBy(shard_.now);
  }
  UpdateKeyTaker(member, member.accepting && member.present && !member.timed_out);
  if (member.yield_to_answer) {
    proto::RecordHeader answer = proto::Notice(proto::RecordType::kYield, member.spec().id, 0);
    answer.flags = *member.yield_to_answer;
    if (session.room() > 0) {
      session.Append(answer);
      member.yield_to_answer.reset();
    } else {
      subscription.Schedule();
    }
  }
  if (!member.present) {
    // One that acknowledges passes over its old jobs if it comes back.
    if (member.spec().acks) TakeBack(member, true, kGone);
    if (!member.jobs.empty()) absent_.PushBack(member.in_line);
  } else if (member.accepting && member.jobs.empty()) {
    idle_.PushBack(member.in_line);
  } else if (member.accepting && !member.in_line.linked()) {
    busy_.PushBack(member.in_line);
  }
  if (member.takes_keys && keys_ != nullptr) expected_.PushBack(member.expected);
  if (behind() || waiting_ > 0 || !absent_.empty() || !expected_.empty()) Schedule();
  if (member.last_jobs && member.accepting) subscription.Drain();
}

void QueueGroup::UpdateKeyTaker(GroupMember& member, bool takes) {
  if (std::exchange(member.takes_keys, takes) == takes) return;
  member.expected.Unlink();
  auto& takers = key_takers_[member.client()];
  if (takes) {
    takers.push_back(&member);
    if (takers.size() == 1 && keys_ != nullptr) keys_->Add(member.client());
    return;
  }
  takers.erase(std::ranges::find(takers, &member));
  if (!takers.empty()) return Update(*takers.front());
  key_takers_.erase(member.client());
  if (keys_ != nullptr) keys_->Remove(member.client());
}

KeyQueues& QueueGroup::Keys() {
  if (keys_ != nullptr) return *keys_;
  keys_ = std::make_unique<KeyQueues>(*shard_.limits.key_owners, spec().queue, shard_.jobs,
                                      [this](uint64_t client) {
                                        GroupMember& member = *key_takers_.at(client).front();
                                        if (!member.expected.linked())
                                          expected_.PushBack(member.expected);
                                        Schedule();
                                      });
  for (const auto& [client, takers] : key_takers_) keys_->Add(client);
  return *keys_;
}

GroupMember* QueueGroup::FirstWithRoom(Line& line, const Session* from) {
  for (auto* node = &line.end().next(); node->owner() != nullptr;) {
    GroupMember& member = *node->owner();
    node = &node->next();
    Subscription& subscription = member.subscription;
    Session& session = subscription.session();
    // Jobs with keys have no other member to go to, so they come first. SendKeyed puts it back.
    if (HasRoom(member) && !(member.expected.linked() && waiting_ > 0)) {
      if (from == nullptr || !subscription.IsEchoOf(*from)) return &member;
    } else {
      member.in_line.Unlink();
      if (session.room() == 0) subscription.Schedule();  // It runs, and so is back, with room.
    }
  }
  return nullptr;
}

GroupMember* QueueGroup::Available(const Session* from) {
  GroupMember* const idle = FirstWithRoom(idle_, from);
  return idle != nullptr ? idle : FirstWithRoom(busy_, from);
}

Fitness QueueGroup::FitnessFor(const Session& from, proto::Record record, bool rivals) {
  if (Shuns(record) || superseded()) return Fitness::kUnwilling;
  if (accepting_ == 0) {
    // A requester is better told at once that nobody is there.
    const bool waits = lingers_ && (record.flags() & proto::kWantsResponder) == 0;
    return waits ? Fitness::kVacant : Fitness::kUnwilling;
  }
  if (from.info.no_echo && MembersOf(&from) == accepting_) return Fitness::kUnwilling;
  if (!rivals) return Fitness::kBusy;
  if (present_ > 0 && KeyOf(record) != 0) return Fitness::kIdle;  // Always the same, for its order.
  const GroupMember* member = behind() ? nullptr : Available(&from);
  if (member == nullptr) return present_ > 0 ? Fitness::kFull : Fitness::kAway;
  return member->jobs.empty() ? Fitness::kIdle : Fitness::kBusy;
}

bool QueueGroup::Holds(Session& from) {
  if (catching_up_ > 0 && !shard_.pager.congested() && !pace_.Holds(behind(), shard_.now))
    return false;
  const bool full = Available(&from) == nullptr;
  if (!behind() && !full) return false;
  if (present_ > 0 && catching_up_ + blocking_ == 0) return false;
  const bool blocks = full && present_ > 0 && catching_up_ == 0 &&
                      (behind() ? owed_bytes() : 0) + waiting_bytes_ >= block_after_ &&
                      HoldsUntilStalled(stall_, stall_timeout_);
  if (blocks || HoldsForSpool(0, "")) {
    if (accepting_ > 0 && MembersOf(&from) == accepting_) from.SaySelfBlocked();
    return true;
  }
  return present_ > 0 && HoldsForPace(pace_, behind());
}

bool QueueGroup::Offer(const Session& from, const Routed& message) {
  if (!behind()) taken_ = message.position - 1;
  if (HasExpired(message.record)) return false;
  const uint64_t key = KeyOf(message.record);
  if (key != 0 && !behind() && MayWait(message)) {
    Keep(message, key);
    return true;
  }
  const bool direct = key == 0 && !behind() && shard_.HasRoomFor(message) &&
                      (returned_.empty() || catching_up_ + blocking_ == 0) &&
                      (waiting_ == 0 || MayWait(message));
  GroupMember* member = direct ? Available(&from) : nullptr;
  if (member != nullptr) {
    SendFresh(member->subscription, message);
    return true;
  }
  if (present_ > 0 && catching_up_ + blocking_ == 0) {
    do {  // The members take turns at losing it.
      member = members_.front();
      members_.PushBack(member->in_group);
    } while (!member->accepting || !member->present);
    member->subscription.Refuse();
    Update(*member);
    return false;
  }
  if (!behind()) {
    FallBehind(own_scan, message.position - 1);
    own_scan.Wake(*this);
  }
  if ((message.record.flags() & proto::kWantsResponder) != 0) last_request_ = message.position;
  Owe(1, message.record.size(), message.time_ns);
  pace_.Owed(message.record.size());
  return true;
}

void QueueGroup::AddLag(Lag& lag) const {
  Lag own = {.messages = waiting_};
  AddBacklog(own);
  if (!returned_.empty())
    own.time = std::max(own.time, shard_.AgeOf(returned_.front().stored.message().time_ns));
  lag.messages += own.messages;
  lag.time = std::max(lag.time, own.time);
  lag.stuck |= own.time >= kStuckAfter && shard_.now - progress_at_ >= kStuckAfter;
  lag.holds_publishers |= own.holds_publishers;
}

}  // namespace xrcbus::broker
