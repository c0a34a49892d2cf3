// The path of a message when the broker has a store: check it, give it to the commit queue, and
// route it once it is synced. Messages that no store takes go router_publish.cc's way.

#include <algorithm>
#include <utility>

#include "broker/routing/router.h"
#include "broker/store/disk/store.h"

namespace xrcbus::broker {
namespace {

constexpr uint32_t kNoLog = disk::Commit::kNoLog;
// Room in a store comes with no event.
constexpr core::Duration kRoomRetry = std::chrono::milliseconds(5);
constexpr size_t kRoutingWork = 16384;

// The first record of `rest`, if it is a whole message.
std::optional<proto::Record> FirstMessage(std::string_view rest, size_t max_payload) {
  const proto::Record record(rest.data());
  const bool whole = rest.size() >= proto::kRecordHeaderSize && record.size() <= rest.size() &&
                     core::IsValidHeader(record, max_payload);
  return whole && record.type() == proto::RecordType::kMessage ? std::optional(record)
                                                               : std::nullopt;
}

}  // namespace

void Router::OpenStore() {
  commits_ = std::make_unique<CommitQueue>(shard_);
  departed_publisher_ =
      std::make_unique<Session>(shard_, SessionInfo{.user = Access::Anyone(), .in_process = true});
}

void Router::RestoreLastValue(proto::Record record, uint64_t time_ns) {
  if (record.type() != proto::RecordType::kMessage)
    return shard_.subjects.NoteEvicted(record.subject());
  if (shard_.subjects.Find(record.subject()) == nullptr) return;
  core::Blob blob;
  if (record.size() > proto::kMaxFrameSize - proto::kFrameHeaderSize) {
    blob = std::make_shared_for_overwrite<char[]>(record.size());
    proto::CopyBytes(blob.get(), record.bytes());
  }
  shard_.subjects.SetLast(
      {blob ? proto::Record(blob.get()) : record, blob, record.value(), time_ns});
  shard_.subjects.Settle();
}

void Router::NamePublisher(Session& from, proto::Record record, size_t rest_of_frame) {
  Confirmation& confirmation = from.confirmation;
  if (commits_ == nullptr || from.in.ack() > 0 || confirmation.waiting()) return;
  if (record.type() == proto::RecordType::kPublisher) confirmation.publisher = record.value();
  if (record.type() == proto::RecordType::kOffset)
    confirmation.offset = record.value() + rest_of_frame;
}

bool Router::StoreHasRoom(Session& from, uint32_t log) {
  if (commits_->HasRoom(log)) return true;
  if (log != kNoLog && shard_.store->health().Refuses(log)) {
    from.SayTrouble(shard_.store->health().Refusal(log));
    shard_.RetryBy(shard_.now + kRoomRetry);
  }
  return false;
}

Router::Admission Router::Submit(Session& from, std::string_view& rest, const core::Blob& blob) {
  const size_t max_payload = shard_.limits.max_payload;
  const Confirmation& confirmation = from.confirmation;
  const std::string_view all = rest;
  CommitQueue::Run run = {
      .time_ns = receipt_ns_, .publisher = confirmation.publisher, .session = from.info.id};

  const uint64_t had = run.publisher == 0 ? 0 : commits_->OffsetOf(run.publisher);
  const auto is_repeat = [&](proto::Record record) {
    return run.publisher != 0 && confirmation.offset - rest.size() + record.size() <= had;
  };
  if (is_repeat(proto::Record(rest.data()))) {
    if (blob == nullptr && !commits_->HasRoom(kNoLog)) return Admission::kWait;
    for (std::optional<proto::Record> record;
         (record = FirstMessage(rest, max_payload)) && is_repeat(*record);)
      rest.remove_prefix(record->size());
    // The first copies may have come by an earlier session, and still be on their way to the disk.
    if (commits_->empty()) return Admission::kTaken;
  } else {
    const SubjectEntry* entry = Check(from, proto::Record(rest.data()));
    if (entry == nullptr) return Admission::kWait;
    run.log = entry->log;
    if (run.log == kNoLog && !confirmation.waiting()) {
      if (commits_->MayOvertake()) {
        shard_.log.SetTime(receipt_ns_);
        return Admission::kRouteNow;
      }
      if (blob == nullptr) return Admission::kWait;
    }
    // A large message has waited already, before it took memory to be put together in.
    if (blob == nullptr && !StoreHasRoom(from, run.log)) return Admission::kWait;
    run.count = CountRun(from, rest, run.log, blob != nullptr);
    if (run.count == 0) return Admission::kWait;
    run.records = all.substr(0, all.size() - rest.size());
    run.blob = blob;
  }
  run.offset = confirmation.offset - rest.size();
  commits_->Add(std::move(run), std::exchange(from.only_groups, std::nullopt));
  from.confirmation.OnRunTaken();
  return Admission::kTaken;
}

uint32_t Router::CountRun(Session& from, std::string_view& rest, uint32_t log, bool large) {
  uint32_t count = 0;
  std::string_view subject;  // Of the last message, which has passed.
  while (const std::optional<proto::Record> record =
             FirstMessage(rest, shard_.limits.max_payload)) {
    if (count == 0 || !record->reply().empty() || !proto::SameBytes(record->subject(), subject)) {
      if (count > 0 && (NeedsSeal(from, *record) || !Permit(from, *record))) break;
      subject = record->subject();
      const SubjectEntry* entry = Check(from, *record);
      // Once it is synced it waits for nobody, so this is where subscribers slow a publisher.
      if (entry == nullptr || entry->log != log || (!large && MustWait(from, *entry, *record)))
        break;
      work_ += entry->matches.size();
    }
    rest.remove_prefix(record->size());
    ++count;
    if (from.only_groups) break;
  }
  return count;
}

void Router::ServeStore() {
  shard_.store.Poll();
  for (const size_t enough = work_ + kRoutingWork; routing_ && work_ < enough; commits_->Pop()) {
    const std::optional<CommitQueue::Synced> synced = commits_->Peek();
    if (!synced) break;
    const CommitQueue::Run& run = synced->run;
    Session* const publisher = Find(run.session);
    Session& from = publisher != nullptr ? *publisher : *departed_publisher_;
    work_ += 1 + run.records.size() / 64;
    if (run.count > 0) {
      std::optional<std::string> for_its_next = std::exchange(from.only_groups, std::nullopt);
      if (synced->only_groups != nullptr) from.only_groups = *synced->only_groups;
      shard_.log.LeapTo(synced->after + 1);
      shard_.log.SetTime(run.time_ns);
      RouteChecked(from, run.records, run.blob);
      from.only_groups = std::move(for_its_next);
    }
    if (publisher != nullptr) publisher->OnRunRouted(run.offset);
  }
  departed_ += std::exchange(departed_publisher_->traffic, {});
}

void Router::ReviewStore() {
  groups_.SavePlaces();
  std::vector<Subscription*> named;
  named.reserve(shard_.consumers.size());
  for (const auto& [consumer, subscription] : shard_.consumers) named.push_back(subscription);
  for (Subscription* subscription : named) subscription->ReviewConsumer();
  // Those that have sent all that they have, and wait only for a commit, are told here.
  const absl::Status disk = shard_.store->health().disk();
  if (disk.ok()) return;
  for (const auto& [id, session] : sessions_) {
    if (session->confirmation.waiting()) session->SayTrouble(disk);
  }
}

}  // namespace xrcbus::broker
