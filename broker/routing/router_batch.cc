// The path of most messages under load: those of one frame that need no decision go together.

#include <algorithm>
#include <span>

#include "broker/routing/router.h"

namespace xrcbus::broker {
namespace {

// Whether `rest` starts with a whole message that asks for no answer.
[[gnu::always_inline]] inline bool StartsWithPlainMessage(std::string_view rest, size_t largest) {
  const proto::Record record(rest.data());
  return rest.size() >= proto::kRecordHeaderSize &&
         record.size() <= std::min(rest.size(), largest) && record.consistent() &&
         record.type() == proto::RecordType::kMessage && record.reply().empty();
}

// How many records in a row, up to `most`, are like the one that starts `rest` in all but their
// payloads' bytes, and start within `room` of it. They pass every test that it does.
size_t CountAlike(std::string_view rest, size_t room, size_t most) {
  const size_t size = proto::Record(rest.data()).size();
  const std::string_view head(rest.data(), proto::Record(rest.data()).head_size());
  const size_t end = std::min(room, rest.size() - size + 1);
  size_t count = 1;
  for (size_t at = size; at < end && count < most; at += size, ++count) {
    if (!proto::SameBytes({rest.data() + at, head.size()}, head)) break;
  }
  return count;
}

}  // namespace

[[gnu::always_inline]] inline const SubjectEntry* Router::MatchPlain(const Session& from,
                                                                     std::string_view subject) {
  if (from.restricted && !from.info.user->MayPublish(subject)) return nullptr;
  const SubjectEntry* const entry = Match(subject);
  return entry != nullptr && shard_.subjects.IsUncached(*entry) ? nullptr : entry;
}

bool Router::RouteTogether(Session& from, core::Unread& unread) {
  // After a shorter batch, neighbours are unlikely to have the same subscribers.
  constexpr size_t kLeastBatch = 4;
  if (from.info.no_echo || from.only_groups) return false;
  const SubjectEntry* const leader = Match(proto::Record(unread.body.data()).subject());
  if (leader == nullptr || shard_.subjects.IsUncached(*leader)) return false;
  const uint32_t log = leader->log;
  size_t count = leader->takes_batches ? RouteBatch(from, leader, unread) : 0;
  if (count < kLeastBatch && !unread.body.empty()) count += RouteMixed(from, log, unread);
  return count > 0;
}

size_t Router::RouteBatch(Session& from, const SubjectEntry* leader, core::Unread& unread) {
  const auto subscriptions = std::span(leader->matches).first(leader->subscriptions);
  const auto includes = [&](const Session& session) {
    return std::ranges::any_of(
        subscriptions, [&](Follower* each) { return &AsSubscription(each).session() == &session; });
  };
  QueueGroup* const group = subscriptions.size() < leader->matches.size()
                                ? static_cast<QueueGroup*>(leader->matches.back())
                                : nullptr;
  QueueGroup::BatchRoom room = {unread.body.size(), SIZE_MAX};
  if (group != nullptr) room = group->RoomForBatch(unread.body.size());
  if (room.member != nullptr && includes(room.member->subscription.session())) return 0;
  for (Follower* follower : subscriptions)
    room.bytes = std::min(room.bytes, AsSubscription(follower).room_for_batch());

  RecordBatch batch(unread.body.data(), shard_.log.next());
  const size_t largest = shard_.limits.max_payload;
  const uint64_t time_ns = shard_.log.time_ns();
  size_t head_bytes = 0;
  std::string_view subject;  // Of the last message, and known to belong.
  for (std::string_view rest = unread.body; batch.bytes() < room.bytes &&
                                            batch.count() < room.count &&
                                            StartsWithPlainMessage(rest, largest);) {
    const proto::Record record(rest.data());
    if (group != nullptr && KeyOf(record) != 0) break;
    size_t count = 1;
    if (batch.count() > 0 && proto::SameBytes(record.subject(), subject)) {
      count = CountAlike(rest, room.bytes - batch.bytes(), room.count - batch.count());
    } else {
      subject = record.subject();
      const SubjectEntry* entry = MatchPlain(from, subject);
      if (entry == nullptr ||
          (entry != leader && (entry->matches != leader->matches || entry->log != leader->log)) ||
          (group != nullptr && group->Shuns(record)))
        break;
    }
    head_bytes += count * record.head_size();
    rest.remove_prefix(count * record.size());
    batch.Add(record.size(), count);
    const size_t last = batch.count() - 1;
    shard_.subjects.SetLast(batch.record(last), batch.position(last), time_ns);
  }
  if (batch.count() == 0) return 0;

  if (room.member != nullptr ? batch.count() >= Bundle::kLeast : batch.is_long()) {
    const uint32_t id = !subscriptions.empty()   ? subscriptions[0]->spec().id
                        : room.member != nullptr ? room.member->spec().id
                                                 : 0;
    batch.ShareIn(shard_.frames.Take(), id);
  }
  for (Follower* follower : subscriptions) AsSubscription(follower).Offer(batch);
  if (group != nullptr) group->Offer(batch, room.member);
  if (from.is_behind_in_order() && includes(from)) [[unlikely]]
    from.own_copy_at = batch.position(batch.count() - 1);
  work_ += leader->matches.size();
  Log(from, batch, head_bytes, unread);
  if (batch.shared() != nullptr) shard_.frames.Give(batch.shared());
  return batch.count();
}

size_t Router::RouteMixed(Session& from, uint32_t log, core::Unread& unread) {
  // Then a batch is tried again, and other publishers may get their turn.
  constexpr size_t kMostWork = 256;
  const core::Blob no_blob;
  const size_t largest = shard_.limits.max_payload;
  const uint64_t time_ns = shard_.log.time_ns();
  RecordBatch batch(unread.body.data(), shard_.log.next());
  size_t head_bytes = 0;
  size_t work = 0;
  for (std::string_view rest = unread.body;
       work < kMostWork && StartsWithPlainMessage(rest, largest);) {
    const proto::Record record(rest.data());
    const SubjectEntry* const entry = MatchPlain(from, record.subject());
    if (entry == nullptr || entry->log != log || !AllHaveRoom(*entry)) break;
    // Room for one copy is no room for the thousands that a client's subscriptions may ask for.
    if (!entry->takes_batches && entry->matches.size() * record.size() > proto::kMaxFrameSize)
      break;
    const Routed message = {record, no_blob, batch.position(batch.count()), time_ns};
    for (Follower* follower : entry->matches) AsSubscription(follower).Deliver(message, 0);
    shard_.subjects.SetLast(record, message.position, time_ns);
    work += 1 + entry->matches.size();
    head_bytes += record.head_size();
    batch.Add(record.size());
    rest.remove_prefix(record.size());
  }
  work_ += work;
  if (batch.count() > 0) Log(from, batch, head_bytes, unread);
  return batch.count();
}

void Router::Log(Session& from, const RecordBatch& batch, size_t head_bytes, core::Unread& unread) {
  from.traffic.published += batch.count();
  from.traffic.published_bytes += batch.bytes() - head_bytes;
  unread.body.remove_prefix(batch.bytes());
  shard_.log.Append(batch);
  TrimLog();
}

}  // namespace xrcbus::broker
