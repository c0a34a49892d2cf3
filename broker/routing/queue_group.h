// The members that share one queue name and one pattern on one shard. It does no I/O.
//
// A message goes straight to a member that has room, and the choice takes constant time. With none,
// the group falls behind, so its backlog is a position in the log and belongs to no member. What a
// member has been sent is kept as a job until it is done. It comes back if the member fails
// it, leaves, is away or yields it, and becomes a dead letter if it has failed too often. Jobs with
// keys go by way of the KeyQueues.

#ifndef XRCBUS_BROKER_ROUTING_QUEUE_GROUP_H_
#define XRCBUS_BROKER_ROUTING_QUEUE_GROUP_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "broker/routing/dead_letter.h"
#include "broker/routing/group_member.h"
#include "broker/routing/key_queues.h"
#include "broker/routing/scan.h"
#include "broker/routing/subscription.h"

namespace xrcbus::broker {

class StoredReplay;

// How good a place for a message each of those that share a queue name is, best first.
enum class Fitness { kIdle, kBusy, kFull, kUplink, kAway, kVacant, kUnwilling };

// Comes before Follower among a group's bases, since the scan must outlive that.
struct ScanOwner {
  explicit ScanOwner(ShardState& shard) : own_scan(shard, shard.tasks) {}
  Scan own_scan;
};

class QueueGroup final : private SpecOwner, private ScanOwner, public Follower, public Task {
 public:
  // The group takes the pattern and the name from `spec`.
  QueueGroup(ShardState& shard, std::shared_ptr<const SubscriptionSpec> spec, uint32_t reader);
  ~QueueGroup() override;

  void Join(Subscription& subscription);
  void Leave(Subscription& subscription);
  // The member's connection, state or room may have changed.
  void Update(GroupMember& member);
  // For a new group whose members come from the last broker: it takes all that the log has.
  void StartFromFirst();
  // The position that its jobs come after: the shard's first, if it has had all of this run's.
  uint64_t start() const;
  // queue_group_store.cc. A group that is a named consumer starts from that one's place, is
  // started() once the store has the consumer, and saves its place now and then and before it ends.
  bool named() const { return spec().hold != nullptr; }
  void StartFromStore();
  bool started() const { return started_; }
  void SavePlace();
  // Whether the member takes some more before it drains. The group then drains it.
  bool DelaysDrain(GroupMember& member);

  // With no member, before it ends: gives its jobs up in slices, and tells their requesters, until
  // it is dissolved() or a member joins. Of the log it reads only up to the last request.
  void Dissolve();
  bool dissolved() const { return waiting_ == 0 && (!behind() || taken_ >= last_request_); }
  uint64_t given_up() const { return given_up_; }

  // queue_group_jobs.cc has what a member says of its jobs. A name that is no job's is ignored.
  void OnHandled(GroupMember& member, size_t bytes);
  void OnRecord(GroupMember& member, proto::Record record);
  void OnNak(GroupMember& member, uint64_t name, core::Duration delay, std::string_view reason);
  // Before it leaves.
  void OnLastWord(GroupMember& member, const LastWord& word);

  bool has_members() const { return !members_.empty(); }
  const GroupMember* first_member() const { return members_.front(); }
  // Whether it goes on taking messages when it has no member, as one of the SDK's expects.
  bool lingers() const { return lingers_; }
  // The messages that wait for a member.
  uint64_t backlog() const { return waiting_ + (behind() ? owed() : 0); }
  // Whether a member that is here has yet to be given some of them.
  bool unsettled() const { return present_ > 0 && backlog() > 0 && !named(); }
  void AddLag(Lag& lag) const;

  // With no `rivals` it matters only whether it is willing, which is quicker to find.
  Fitness FitnessFor(const Session& from, proto::Record record, bool rivals);
  bool Holds(Session& from) override;
  // False if its policy has left the message out.
  bool Offer(const Session& from, const Routed& message);

  // A dead letter is a job only for a group that asks for those by name.
  bool Shuns(proto::Record record) const {
    return IsDeadLetter(record.subject()) && !IsDeadLetter(spec().pattern);
  }

  // queue_group_bundle.cc. Messages with no key and no reply subject, from a frame that has `bytes`
  // left, need no decision up to that count, if the last starts within that many bytes. With no
  // member they wait in the log.
  struct BatchRoom {
    size_t bytes = 0;
    size_t count = 0;
    GroupMember* member = nullptr;
  };
  BatchRoom RoomForBatch(size_t bytes);
  void Offer(const RecordBatch& batch, GroupMember* member);

  // For the GroupTable, while it has no member.
  core::ListNode<QueueGroup> vacant{this};
  core::Time expiry;

 private:
  static constexpr std::string_view kGone = "the member died or lost its connection";
  using Line = core::IntrusiveList<GroupMember>;

  // Jobs that have been taken off a member together, and are sorted out a slice at a time.
  struct Handback {
    Jobs jobs;
    bool repeat = true;       // The member may have handled them.
    std::string_view reason;  // They have failed, if there is one.
    bool begun = false;       // So the failure may be their own doing.
    uint32_t max_deliveries = 0;
  };

  // Null if no member has room. None is an echo to `from`.
  GroupMember* Available(const Session* from);
  GroupMember* FirstWithRoom(Line& line, const Session* from);
  // For a message of the backlog. With null, `waiter` is scheduled when that may have changed.
  Subscription* Taker(const Routed& message, Task& waiter);
  // Those with this name that match the message: a group with another pattern that has a member
  // here, and the uplink's subscription if it has room. Either may be null.
  struct Namesakes {
    QueueGroup* group = nullptr;
    Subscription* uplink = nullptr;
  };
  Namesakes NamesakesFor(const Routed& message);
  void SendFresh(Subscription& taker, const Routed& message);
  void SendFirst(Subscription& taker, Jobs& jobs);
  void Deliver(Subscription& taker, const Job& job);
  // Sends the member the last of its jobs.
  void Send(GroupMember& member);
  bool HasRoom(const GroupMember& member) const { return member.HasRoom(keys_ != nullptr); }
  // Whether more may be copied out of the log to wait here.
  bool MayWait(const Routed& message) const;
  // Counts it if so.
  bool HasExpired(proto::Record record);
  void Keep(const Routed& message, uint64_t key);
  KeyQueues& Keys();
  void UpdateKeyTaker(GroupMember& member, bool takes);
  // Each is false if the budget has run out.
  bool SendKeyed(Budget& budget);
  bool SendReturned(Budget& budget);
  void SendStored(Budget& budget);
  // Its consumer has been deleted, or taken over while every member was away.
  bool superseded() const;
  void Count(const GroupMember& member, int sign);
  size_t MembersOf(const Session* session) const;

  // queue_group_bundle.cc
  // The bundle's jobs that end after `consumed`.
  Jobs Unbundle(const Job& bundle, uint64_t consumed);
  // Makes the job that has byte `name` of the member's account a single one.
  void UnbundleAt(GroupMember& member, uint64_t name);

  // queue_group_jobs.cc
  Jobs::iterator FindSent(GroupMember& member, uint64_t name);
  void Charge(GroupMember& member, ptrdiff_t bytes);
  void CountWaiting(const Job& job, int sign);
  void Hold(GroupMember& member, uint64_t name);
  void Yield(GroupMember& member, uint64_t name);
  void NoteProgress(GroupMember& member);
  // Takes a job off its member, from `jobs` or `held`, and puts it first in `to`.
  void Recall(GroupMember& member, Jobs& from, Jobs::iterator job, Jobs& to);
  void ReleaseKey(Job& job);
  void Finish(GroupMember& member, Jobs& from, Jobs::iterator job);
  // Zero chooses the delay.
  void Fail(GroupMember& member, Jobs& from, Jobs::iterator job, core::Duration delay,
            std::string_view reason);
  // All of `jobs`, and with `held_too` those. They have failed, if there is a reason.
  void TakeBack(GroupMember& member, bool held_too, std::string_view reason);
  // The member's jobs from `first` on, which it is then no longer charged for.
  Jobs TakeSent(GroupMember& member, Jobs::iterator first);
  void Begin(Handback handback);
  // False if the budget has run out. Until it is true no job is sent, so that keys keep their
  // order.
  bool SortOutHandbacks(Budget& budget);
  // Gives up the first of `recalled`, if it has now failed too often.
  bool GiveUp(uint32_t max_deliveries, Jobs& recalled, std::string_view reason);
  // Has the first of `recalled` wait that long.
  void Delay(Jobs& recalled, core::Duration delay);
  // False if the budget has run out.
  bool AbandonWaiting(Budget& budget);
  void Abandon(proto::Record job);
  // They wait for a member again.
  void Return(Jobs& recalled);
  void CheckAckWait(GroupMember& member);
  void EndDelays();

  void Run(Budget& budget) override;
  Answer Take(const Routed& message) override;
  void OnCaughtUp() override {}
  bool KeepOrLose(uint64_t position) override;
  void OnDamage() override { unknown_gap_ = true; }

  Line members_;
  Line idle_;
  Line busy_;
  Line absent_;
  Line expected_;

  // The jobs that are out of the log and with no member.
  std::list<Handback> handbacks_;
  Jobs returned_;
  std::multimap<core::Time, Jobs> delayed_;
  std::unique_ptr<KeyQueues> keys_;  // From the first key on.
  size_t waiting_ = 0;
  size_t waiting_bytes_ = 0;
  Timer timer_;
  // The first of a client's members gets its keys.
  absl::flat_hash_map<uint64_t, absl::InlinedVector<GroupMember*, 1>> key_takers_;

  // Counts of the members that are accepting.
  size_t accepting_ = 0;
  size_t present_ = 0;
  size_t catching_up_ = 0;
  size_t blocking_ = 0;
  absl::flat_hash_map<const Session*, size_t> by_session_;

  uint64_t start_;
  const uint64_t made_at_;      // The log's position then.
  size_t block_after_ = 0;      // With `block`, the backlog that makes no publisher wait.
  uint64_t taken_ = 0;          // The last position that it has taken out of the log.
  uint64_t repeats_until_ = 0;  // An earlier group may have sent the jobs up to here.
  uint64_t last_request_ = 0;   // The position of the last that it has left in the log.
  uint64_t given_up_ = 0;       // While dissolving.
  bool dissolving_ = false;
  std::unique_ptr<StoredReplay> stored_;
  bool started_ = true;
  bool lingers_ = false;
  bool unknown_gap_ = false;
  core::Duration stall_timeout_ = {};
  StallTimer stall_;
  Pace pace_;
  core::Time progress_at_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_QUEUE_GROUP_H_
