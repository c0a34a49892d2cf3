// All of one shard's messaging: frames in, matching, retention, back-pressure, frames out. It does
// no I/O, is given the time, and reaches clients only through their links.
//
// One turn is SetTime, any number of the other calls, then Flush. The work of a turn is bounded:
// what would take longer is left for the next, and deadline() says so.

#ifndef XRCBUS_BROKER_ROUTING_ROUTER_H_
#define XRCBUS_BROKER_ROUTING_ROUTER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/routing/commit_queue.h"
#include "broker/routing/group_table.h"
#include "broker/routing/session.h"
#include "broker/routing/subscription.h"

namespace xrcbus::broker {

struct RouterStats {
  struct Client {
    uint64_t session;
    Traffic traffic;
  };
  std::vector<Client> clients;
  Traffic traffic;  // Those that have left, too.
  SubscriptionList subscriptions;
  // Memory. A large record that several hold is counted once, for the first of these.
  size_t retained_bytes = 0;
  size_t subject_cache_bytes = 0;
  size_t backlog_bytes = 0;
  size_t spool_buffer_bytes = 0;  // The part of that which is the spool's own.
  size_t spare_bytes = 0;         // Buffers that the backlog may soon need again.
};

class Router {
 public:
  // `wake` is called from another thread when Flush is needed before deadline().
  explicit Router(const ShardLimits& limits, std::function<void()> wake = nullptr)
      : shard_(limits, std::move(wake)) {
    if (shard_.store) OpenStore();
  }
  ~Router();

  void SetTime(core::Time now) { shard_.now = now; }

  // Before any session. A record that is no message names a subject whose value is missing.
  void RestoreLastValue(proto::Record record, uint64_t time_ns);

  // Makes the session if it is new.
  Session& Attach(const SessionInfo& info, Route route);
  // Until it is attached again, it blocks no publisher, and its queue groups do without it.
  void Detach(Session& session);
  void Close(Session& session);
  // Before Close, if the client never came back: counts what was kept for it as lost.
  void Abandon(Session& session);
  Session* Find(uint64_t session);

  // An id that the session has already gives that subscription.
  Subscription& Subscribe(Session& session, const std::shared_ptr<const SubscriptionSpec>& spec,
                          size_t limit, bool first_shard);
  Subscription& Subscribe(Session& session, SubscriptionSpec spec, size_t limit, bool first_shard) {
    return Subscribe(session, std::make_shared<SubscriptionSpec>(std::move(spec)), limit,
                     first_shard);
  }
  void Unsubscribe(Session& session, uint32_t id, const LastWord& word);
  void Unsubscribe(Session& session, uint32_t id, uint64_t consumed) {
    Unsubscribe(session, id, LastWord{consumed, consumed});
  }
  void Drain(Session& session, uint32_t id);
  void Nak(Session& session, uint32_t id, uint64_t job, core::Duration delay,
           std::string_view reason);
  // A message of the broker's own, which waits for nobody.
  void Publish(const core::Blob& record);
  void AnnounceGap();

  // A data or credit frame that came by the session's present connection.
  void OnFrame(Session& session, const proto::Frame& frame);
  // A one-sided transfer of that connection has changed its state.
  void OnTransfer(Session& session);

  // Lets waiting publishers and replays go on, and sends.
  void Flush();
  // When Flush is next needed if nothing else happens.
  core::Time deadline() const;
  // Gives back memory that has not been needed since the last call.
  // With a store, it also brings consumers' places and publishers' news up to date.
  void Trim() {
    shard_.frames.Trim();
    shard_.jobs.Trim();
    if (commits_ != nullptr) ReviewStore();
  }

  // Later data frames are ignored, and so never acknowledged, unless they finish a large record.
  void StopAccepting() { accepting_ = false; }
  // After StopAccepting. Nothing more is routed or redelivered, so Session::Unrouted stays true.
  void StopRouting();
  // Whether all that was accepted has been routed, and has reached the clients that are attached.
  bool Settled() const;

  uint64_t last_publisher() const { return last_publisher_; }  // Its session's id.
  const GroupTable& groups() const { return groups_; }
  RouterStats GetStats();
  const ShardState& state() const { return shard_; }
  // Who has made publishers wait for the spool since the last call, if anyone has.
  std::optional<SpoolHolder> TakeHolder() { return std::exchange(shard_.holder, std::nullopt); }

 private:
  // A closed session, whose subscriptions go in slices.
  struct Closing {
    std::unique_ptr<Session> session;
    std::vector<std::unique_ptr<Subscription>> subscriptions;
  };

  // router.cc
  void Remove(Subscription& subscription);
  void UpdateGroups(Session& session);
  void OnCredit(Session& session, std::string_view body);
  void RetryWaiting();
  void RunTasks();
  void FinishClosing();
  void Send();

  // router_publish.cc. Those that give a bool are false if the publisher must wait, or has failed.
  bool RouteFrame(Session& from, core::Unread& unread);
  // Whether a frame is one message that needs no store and no seal, and is too short to share.
  bool IsAlone(const Session& from, const core::Unread& frame) const {
    const proto::Record record(frame.body.data());
    const size_t size = frame.body.size();
    return size >= proto::kRecordHeaderSize && size < RecordBatch::kLong && record.size() == size &&
           record.type() == proto::RecordType::kMessage && !frame.continues && !frame.describes &&
           from.upload == nullptr && commits_ == nullptr &&
           core::IsValidHeader(record, shard_.limits.max_payload) && !NeedsSeal(from, record);
  }
  // In a `hurry` nothing is likely to join it, so it is sent before it is retained.
  bool RouteAlone(Session& from, proto::Record record, bool hurry);
  bool RouteRecords(Session& from, core::Unread& unread);
  bool FailAsMalformed(Session& from) const;
  bool RouteMessage(Session& from, proto::Record record, const core::Blob& blob);
  // For messages that have been checked, and wait for nobody.
  void RouteChecked(Session& from, std::string_view records, const core::Blob& blob);
  struct Plan {
    const SubjectEntry* entry = nullptr;  // Null if the publisher must wait, or has failed.
    bool simple = false;                  // Every match gets it now.
  };
  Plan Prepare(Session& from, proto::Record record, bool may_wait);
  void Dispatch(Session& from, Plan plan, proto::Record record, const core::Blob& blob,
                bool hurry = false);
  void DispatchCopy(Session& from, const SubjectEntry& entry, proto::Record record,
                    const core::Blob& blob);
  void ReadWallClock(size_t frame_bytes);
  // Null, and the publisher has failed, if that is no subject.
  const SubjectEntry* Admit(Session& from, std::string_view subject);
  // The same, and for its reply subject too.
  const SubjectEntry* Check(Session& from, proto::Record record);
  [[gnu::always_inline]] const SubjectEntry* Match(std::string_view subject) {
    SubjectEntry* entry = shard_.subjects.Find(subject);
    if (entry != nullptr && !shard_.followers.IsCurrent(*entry)) Rematch(*entry);
    return entry;
  }
  // Whether its matches are all subscriptions, to which a message would simply be delivered.
  [[gnu::always_inline]] static bool AllHaveRoom(const SubjectEntry& entry) {
    bool all = entry.subscriptions == entry.matches.size();
    for (size_t i = 0; all && i < entry.subscriptions; ++i)
      all = AsSubscription(entry.matches[i]).has_room();
    return all;
  }
  const SubjectEntry* MatchAnew(std::string_view subject);  // One that the cache does not keep.
  void Rematch(SubjectEntry& entry);

  // router_batch.cc. Each routes messages from the start of `unread`, where there is one, for as
  // long as they need no decision. The first is false, and the others zero, if that is none.
  bool RouteTogether(Session& from, core::Unread& unread);
  // Those with the matches of `leader`, which get them in one piece.
  size_t RouteBatch(Session& from, const SubjectEntry* leader, core::Unread& unread);
  // Those with any subscriptions. Only the log gets them in one piece.
  size_t RouteMixed(Session& from, uint32_t log, core::Unread& unread);
  // Null if a message on `subject` needs a decision of its own.
  const SubjectEntry* MatchPlain(const Session& from, std::string_view subject);
  void Log(Session& from, const RecordBatch& batch, size_t head_bytes, core::Unread& unread);

  // router_large.cc. As in router_publish.cc, false means that the publisher waits or has failed.
  bool RouteFragment(Session& from, core::Unread& unread);
  bool RouteDescriptor(Session& from, const proto::Described& described);
  // Rights are judged before a payload takes memory, and again once it is whole.
  enum class Verdict { kRoute, kDrop, kHalt };
  Verdict Judge(Session& from, proto::Record head);
  bool MustWaitForLarge(Session& from, proto::Record head);  // True also if it has failed.
  bool RouteLarge(Session& from, const core::Blob& blob);
  // For a message that is in no frame, by way of the store if that takes it.
  bool RouteApart(Session& from, proto::Record record, const core::Blob& blob);

  // router_choice.cc
  bool MustWait(Session& from, const SubjectEntry& entry, proto::Record record);
  // True if anyone took it. It is not for those that are left in excluded_.
  bool Distribute(Session& from, const SubjectEntry& entry, const Routed& message);
  // Of those with one queue name, the one that gets the next message, or null.
  Follower* Choose(std::span<Follower* const> namesakes, const Session& from, proto::Record record);
  // For the log, after a message has been routed to `entry`. Empties excluded_.
  Audience AudienceOf(const SubjectEntry& entry);
  // Gives all in excluded_ a mark that no other follower knows.
  uint32_t MarkExcluded();

  // router_rights.cc
  // False if the publisher may not publish this. It is then dropped, unless the publisher has
  // halted.
  bool Permit(Session& from, proto::Record record) {
    const bool plain = record.reply().empty() &&
                       (!from.restricted || from.info.user->MayPublish(record.subject()));
    return plain || PermitRequestOrAnswer(from, record);
  }
  bool PermitRequestOrAnswer(Session& from, proto::Record record);
  [[gnu::always_inline]] bool NeedsSeal(const Session& from, proto::Record record) const {
    return !record.reply().empty() && shard_.limits.replies != nullptr &&
           shard_.limits.replies->NeedsSeal(from.tag, record.reply());
  }
  // Routes a copy that has its seal. `rest_of_frame` bytes follow the request.
  bool RouteRequest(Session& from, proto::Record request, bool large, size_t rest_of_frame);
  // For the uncached entry: finds its matches, which in an inbox are only one user's.
  void MatchUncached(SubjectEntry& entry);
  // Dispatches a copy that has no seal.
  void DispatchAnswer(Session& from, const SubjectEntry& entry, proto::Record answer, bool large);

  // router_store.cc
  enum class Admission { kTaken, kRouteNow, kWait };  // kWait also if the publisher has failed.
  void OpenStore();
  void NamePublisher(Session& from, proto::Record record, size_t rest_of_frame);
  // Gives the commit queue some messages from the start of `rest`, unless the first needs no store.
  Admission Submit(Session& from, std::string_view& rest, const core::Blob& blob);
  bool StoreHasRoom(Session& from, uint32_t log);
  // Passes over the messages for `log` that can be taken now, and returns how many they are.
  uint32_t CountRun(Session& from, std::string_view& rest, uint32_t log, bool large);
  void ServeStore();
  void ReviewStore();

  // router_spool.cc
  void TrimLog() {
    while (shard_.log.bytes() > shard_.limits.retain_bytes) ForgetOldestSegment();
  }
  void ForgetOldestSegment();
  void ServeSpool();
  Spool::Floors Floors();

  ShardState shard_;
  GroupTable groups_{shard_};
  absl::flat_hash_map<uint64_t, std::unique_ptr<Session>> sessions_;
  std::deque<Closing> closing_;
  std::unique_ptr<CommitQueue> commits_;  // Null with no store.
  // Stands for those who have left while their messages were on the way to the disk, and for the
  // broker itself.
  std::unique_ptr<Session> departed_publisher_;
  uint64_t receipt_ns_ = 0;  // Of the frame that is being read.
  uint64_t last_publisher_ = 0;

  std::deque<Session*> waiting_;  // Publishers with parked frames, in turn.
  std::vector<Session*> owed_;    // An acknowledgement that nobody is in a hurry for.
  core::Time ack_deadline_ = core::kNever;
  core::Time wake_sleepers_at_ = core::kNever;
  core::Time sweep_at_;
  size_t work_ = 0;         // Followers visited so far, as a measure of time.
  uint64_t tasks_saw_ = 0;  // The log's last position when tasks last had their turn.
  std::vector<Follower*> excluded_;
  std::map<std::vector<uint64_t>, uint32_t> marks_;  // By the serial numbers that each excludes.
  uint32_t last_mark_ = 0;
  uint32_t uncached_reader_ = 0;  // The tag of the user whose inbox the uncached entry is in.
  bool uncached_sealed_ = false;  // Its matches are those of its subject without the seal.
  std::string request_copy_;      // Scratch, as is the next.
  std::string answer_copy_;
  bool in_lull_ = false;  // The last turn had nothing to do, and this one has had no frame.
  bool accepting_ = true;
  bool routing_ = true;

  Traffic departed_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_ROUTER_H_
