// The path of a message through the router: check, match, wait or deliver, retain.

#include <algorithm>
#include <span>
#include <tuple>

#include "broker/routing/router.h"
#include "broker/store/disk/store.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

// The followers that one frame may visit before other publishers get a turn.
constexpr size_t kFrameWork = 65536;

}  // namespace

bool Router::FailAsMalformed(Session& from) const {
  from.Fail(absl::InvalidArgumentError(
      core::Cat("a record is malformed or too large: the broker's --max-payload is ",
                shard_.limits.max_payload)));
  return false;
}

bool Router::RouteFrame(Session& from, core::Unread& unread) {
  ReadWallClock(unread.body.size());
  work_ += 1 + unread.body.size() / 64;
  bool finished = false;
  if (unread.describes) [[unlikely]] {
    finished = RouteDescriptor(from, *proto::ParseDescribed(unread.body, SIZE_MAX));
  } else {
    from.confirmation.offset += unread.body.size();
    finished = from.upload ? RouteFragment(from, unread) : RouteRecords(from, unread);
    from.confirmation.offset -= unread.body.size();
  }
  if (commits_ != nullptr && from.upload == nullptr) from.confirmation.OnBoundary();
  shard_.subjects.Settle();
  return finished;
}

void Router::ReadWallClock(size_t frame_bytes) {
  // Where a frame has no room for a new time, that costs another frame, so long ones share one.
  constexpr uint64_t kSharedForNs = 50'000;
  const uint64_t time_ns = shard_.limits.wall_clock();
  if (frame_bytes < RecordBatch::kLong || time_ns >= receipt_ns_ + kSharedForNs)
    receipt_ns_ = std::max(receipt_ns_, time_ns);
  // With a store, the log has a message's time only when it has the message.
  if (commits_ == nullptr) shard_.log.SetTime(receipt_ns_);
}

bool Router::RouteRecords(Session& from, core::Unread& unread) {
  const size_t max_payload = shard_.limits.max_payload;
  shard_.subjects.LookAhead(unread.body);
  for (const size_t enough = work_ + kFrameWork; !unread.body.empty();) {
    const proto::Record record(unread.body.data());
    if (unread.continues || unread.body.size() < proto::kRecordHeaderSize ||
        !core::IsValidHeader(record, max_payload)) {
      return FailAsMalformed(from);
    }
    if (record.size() > unread.body.size()) {
      from.upload = std::make_unique<Upload>(shard_, record.header());
      unread.continues = true;
      return RouteFragment(from, unread);
    }
    if (work_ >= enough) {
      shard_.RetryBy(shard_.now);
      return false;
    }
    if (record.type() == proto::RecordType::kMessage && !Permit(from, record)) [[unlikely]] {
      if (from.halted()) return false;
    } else if (record.type() == proto::RecordType::kMessage && NeedsSeal(from, record)) {
      if (!RouteRequest(from, record, false, unread.body.size() - record.size())) return false;
    } else if (record.type() == proto::RecordType::kMessage) {
      if (commits_ != nullptr) {
        const Admission admission = Submit(from, unread.body, nullptr);
        if (admission == Admission::kWait) return false;
        if (admission == Admission::kTaken) continue;
      }
      if (RouteTogether(from, unread)) continue;
      if (!RouteMessage(from, record, nullptr)) return false;
    } else if (record.type() == proto::RecordType::kOnlyGroups && from.info.in_process) {
      from.only_groups = record.payload();
    } else if (record.type() == proto::RecordType::kBarrier && from.info.in_process) {
      if (from.confirmation.waiting() ||
          (from.is_behind_in_order() && from.in_order().floor() < from.own_copy_at)) {
        return false;
      }
      from.Append(record, nullptr);
    } else {
      NamePublisher(from, record, unread.body.size() - record.size());
    }
    unread.body.remove_prefix(record.size());
  }
  return true;
}

[[gnu::always_inline]] inline const SubjectEntry* Router::Admit(Session& from,
                                                                std::string_view subject) {
  if (const SubjectEntry* entry = Match(subject)) [[likely]]
    return entry;
  if (!from.info.in_process || !core::IsNatsSubject(subject)) {
    from.Fail(core::CheckSubject(subject));
    return nullptr;
  }
  return MatchAnew(subject);
}

const SubjectEntry* Router::MatchAnew(std::string_view subject) {
  SubjectEntry& entry = shard_.subjects.Uncached(subject);
  Rematch(entry);
  return &entry;
}

const SubjectEntry* Router::Check(Session& from, proto::Record record) {
  const SubjectEntry* entry = Admit(from, record.subject());
  if (entry == nullptr) return nullptr;
  const std::string_view reply = record.reply();
  if (!reply.empty() && !(from.info.uplink ? core::IsSubject(reply) : core::IsReply(reply)))
      [[unlikely]] {
    from.Fail(core::CheckReply(reply));
    return nullptr;
  }
  return entry;
}

[[gnu::always_inline]] inline Router::Plan Router::Prepare(Session& from, proto::Record record,
                                                           bool may_wait) {
  const SubjectEntry* entry = Check(from, record);
  if (entry == nullptr) return {};
  work_ += entry->matches.size();
  // A message goes to all or to none yet, so that every subscriber sees one order.
  const bool simple = !from.info.no_echo && AllHaveRoom(*entry);
  if (!simple && may_wait && MustWait(from, *entry, record)) return {};
  return {entry, simple};
}

[[gnu::always_inline]] inline void Router::Dispatch(Session& from, Plan plan, proto::Record record,
                                                    const core::Blob& blob, bool hurry) {
  const SubjectEntry& entry = *plan.entry;
  if (uncached_sealed_ && shard_.subjects.IsUncached(entry)) [[unlikely]]
    return DispatchAnswer(from, entry, record, blob != nullptr);
  const Routed message = {record, blob, shard_.log.next(), shard_.log.time_ns()};
  bool taken = !entry.matches.empty();
  if (plan.simple) [[likely]] {
    for (Follower* follower : entry.matches) AsSubscription(follower).Offer(message);
  } else {
    taken = Distribute(from, entry, message);
  }
  if (hurry) Send();
  uint8_t request = record.flags() & proto::kWantsResponder;
  if (request != 0 && !taken && from.attached() && !record.reply().empty()) {
    from.route().no_responders(record);
    request = kHadNoResponder;
  }
  ++from.traffic.published;
  from.traffic.published_bytes += record.payload().size();
  from.only_groups.reset();

  shard_.subjects.SetLast(message);
  Audience audience =
      excluded_.empty() && !shard_.subjects.IsUncached(entry) ? Audience() : AudienceOf(entry);
  audience.flags |= request;
  shard_.log.Append(record, blob, audience);
  TrimLog();
}

void Router::DispatchCopy(Session& from, const SubjectEntry& entry, proto::Record record,
                          const core::Blob& blob) {
  Dispatch(from, {&entry}, record, blob);
}

bool Router::RouteMessage(Session& from, proto::Record record, const core::Blob& blob) {
  const Plan plan = Prepare(from, record, blob == nullptr);
  if (plan.entry != nullptr) Dispatch(from, plan, record, blob);
  return plan.entry != nullptr;
}

bool Router::RouteAlone(Session& from, proto::Record record, bool hurry) {
  if (!Permit(from, record)) [[unlikely]]
    return !from.halted();
  const Plan plan = Prepare(from, record, true);
  if (plan.entry != nullptr) {
    ReadWallClock(0);  // This waits for the frame's bytes to arrive, so it comes late.
    Dispatch(from, plan, record, nullptr, hurry);
  }
  shard_.subjects.Settle();
  return plan.entry != nullptr;
}

void Router::RouteChecked(Session& from, std::string_view records, const core::Blob& blob) {
  for (core::Unread unread = {records}; !unread.body.empty();) {
    const proto::Record record(unread.body.data());
    if (blob == nullptr && RouteTogether(from, unread)) continue;
    const SubjectEntry* entry = Match(record.subject());
    if (entry == nullptr) entry = MatchAnew(record.subject());
    work_ += entry->matches.size();
    DispatchCopy(from, *entry, record, blob);
    unread.body.remove_prefix(record.size());
  }
  shard_.subjects.Settle();
}

void Router::Publish(const core::Blob& record) {
  if (!routing_) return;
  if (departed_publisher_ == nullptr)
    departed_publisher_ = std::make_unique<Session>(
        shard_, SessionInfo{.user = Access::Anyone(), .in_process = true});
  Session& from = *departed_publisher_;
  const proto::Record message(record.get());
  const core::Blob blob =
      message.size() > proto::kMaxFrameSize - proto::kFrameHeaderSize ? record : nullptr;
  ReadWallClock(0);
  const uint32_t log = Admit(from, message.subject())->log;
  if (commits_ != nullptr && (log != disk::Commit::kNoLog || !commits_->MayOvertake())) {
    CommitQueue::Run run = {.time_ns = receipt_ns_};
    run.log = log;
    run.count = 1;
    run.records = message.bytes();
    run.blob = blob;
    commits_->Add(std::move(run), std::nullopt);
    return shard_.subjects.Settle();
  }
  shard_.log.SetTime(receipt_ns_);
  RouteChecked(from, message.bytes(), blob);
  departed_ += std::exchange(from.traffic, {});
}

void Router::Rematch(SubjectEntry& entry) {
  auto& matches = entry.matches;
  matches.resize(0);
  entry.matched_at = shard_.followers.now();
  if (shard_.subjects.IsUncached(entry)) {
    MatchUncached(entry);
  } else {
    shard_.followers.matcher().Match(entry.subject, matches);
  }
  std::ranges::sort(matches, [](const Follower* a, const Follower* b) {
    return std::forward_as_tuple(a->spec().queue, a->serial()) <
           std::forward_as_tuple(b->spec().queue, b->serial());
  });
  entry.subscriptions =
      std::ranges::count_if(matches, [](Follower* each) { return each->spec().queue.empty(); });
  const auto subscriptions = std::span(matches).first(entry.subscriptions);
  entry.takes_batches = subscriptions.size() == matches.size() ||
                        (subscriptions.size() + 1 == matches.size() && matches.back()->is_group());
  if (entry.takes_batches && subscriptions.size() > 1) {
    for (Follower* each : subscriptions) AsSubscription(each).session().seen = false;
    entry.takes_batches = std::ranges::none_of(subscriptions, [](Follower* each) {
      return std::exchange(AsSubscription(each).session().seen, true);
    });
  }
  if (shard_.store) entry.log = shard_.store->catalog().LogFor(entry.subject);
  work_ += 8 * matches.size();
  shard_.subjects.Recharge(entry);
}

}  // namespace xrcbus::broker
