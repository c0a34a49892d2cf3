// One client as one shard knows it: a stream each way. It outlives the client's connections, so
// that both streams resume where they were. It does no I/O.

#ifndef XRCBUS_BROKER_ROUTING_SESSION_H_
#define XRCBUS_BROKER_ROUTING_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/common/access.h"
#include "broker/common/stats.h"
#include "broker/routing/confirmation.h"
#include "broker/routing/download.h"
#include "broker/routing/scan.h"
#include "broker/routing/shard_state.h"
#include "broker/routing/upload.h"
#include "core/stream/link.h"
#include "core/stream/receive_stream.h"
#include "core/stream/record_reader.h"
#include "core/stream/send_stream.h"

namespace xrcbus::broker {

class Subscription;

struct SessionInfo {
  uint64_t id = 0;
  std::shared_ptr<const User> user;
  size_t frame_size = proto::kMaxFrameSize;
  bool in_process = false;
  bool no_echo = false;
  bool uplink = false;
  bool takes_refusals = false;  // A publish beyond its rights is dropped, and does not fail it.
};

// The present connection.
struct Route {
  uint64_t epoch = 0;
  // For frames that need no credit. It never shares another client's fate.
  core::Link* credit = nullptr;
  std::function<void(proto::Record request)> no_responders;
  // The client has broken the protocol or exceeded its rights.
  std::function<void(absl::Status)> fail;
  // With `takes_refusals`: a publish on this stream is to be dropped.
  std::function<void(size_t stream, const absl::Status&)> refused;
  core::OneSided* one_sided = nullptr;  // If both ends have agreed to descriptors.
};

// It is the task that runs its subscriptions' tasks, and does so only while it has room.
class Session final : public Task {
 public:
  Session(ShardState& shard, SessionInfo session_info);
  ~Session() override;

  void Attach(Route route);
  void Detach();
  bool attached() const { return route_.has_value(); }
  const Route& route() const { return *route_; }
  // It takes nothing more, and waits only for its subscriptions to be removed.
  void Close();
  bool closed() const { return most_held_ == 0; }

  // Data frames go to `link` between these two, starting again from the last acknowledgement.
  void Resume(core::Link& link);
  void Pause();
  bool flowing() const { return data_ != nullptr; }
  // Runs `callback` at once or at the next Resume; never, if Detach comes first.
  void WhenFlowing(std::function<void()> callback);

  // Ignores the client from now on, and says why.
  void Fail(absl::Status reason);
  bool failed() const { return failed_; }
  // The client has published on `subject` beyond its rights. That message is dropped, or it fails.
  void Refuse(std::string_view subject, absl::Status reason);
  // After Refuse: the stream cannot go past that message. An acknowledgement could overtake the
  // refusal, and pass for success, so the stream waits until the client says that it has had it.
  bool halted() const {
    return failed_ || refusal_ == Refusal::kUnsaid || refusal_ == Refusal::kSaid;
  }
  // The same user, with the rights that a reload has given it.
  void SetUser(std::shared_ptr<const User> user);

  // Takes the credit and flags of one of the client's frames.
  void OnHeader(const proto::FrameHeader& header);
  // Adds a record to the stream to the client, and returns its header for Readdress.
  [[gnu::always_inline]] char* Append(proto::Record record, const core::Blob& blob) {
    Touch();
    return out.Append(record, blob);
  }

  void Append(const proto::RecordHeader& notice) {
    Touch();
    proto::Write(out.Reserve(sizeof notice), notice);
  }
  // Of messages that the log is about to have.
  void Append(const RecordBatch& batch, uint32_t subscription, bool with_time);
  // The time of the messages that are appended next.
  void SayTime(uint64_t time_ns) {
    if (std::exchange(time_said_ns_, time_ns) != time_ns)
      Append(proto::Notice(proto::RecordType::kTime, 0, time_ns));
  }
  // For an uplink, which wants to know when the same message follows for another subscription.
  void JoinCopies(char* copy, uint64_t position);
  bool HasCopyOf(uint64_t position) const { return last_copy_position_ == position; }

  // What is left of its share of the backlog. A frame counts in full until it is acknowledged.
  size_t room() const {
    const size_t held = (out.end() - out.acked()) * core::FramePool::kBufferSize + job_bytes_;
    const size_t share = std::min(most_held_, shard_.backlog_share());
    return share - std::min(share, held);
  }
  void ChargeForJobs(ptrdiff_t bytes) {
    job_bytes_ += bytes;
    if (bytes < 0 && !tasks.empty()) Schedule();
  }

  // For its subscriptions that are behind. The first stops when any of them is full, and the second
  // goes on without those that are.
  Scan& in_order() { return MakeOnce(in_order_); }
  Scan& independent() { return MakeOnce(independent_); }
  bool is_behind_in_order() const { return in_order_ != nullptr && !in_order_->empty(); }

  // Keeps the rest of a frame that cannot be routed yet.
  void Park(core::Unread unread, uint64_t sequence);
  // Forgets the first descriptor that is parked, and all behind it, as if they had never come. A
  // key ends with its connection, and the client still has them.
  void RetractDescriptors();
  core::Unread* parked() { return parked_.empty() ? nullptr : &parked_.front().unread; }
  void PopParked();
  // The oldest frame that was accepted has been routed, or given to the store.
  void FinishFrame();
  // Its oldest messages that were given to the store, up to `offset` in its stream, have been
  // routed.
  void OnRunRouted(uint64_t offset);
  // Tells a publisher that has named itself why the store keeps it waiting.
  void SayTrouble(const absl::Status& trouble);
  void AcknowledgeNow();
  // Tells the client, once for each frame, that it waits for its own subscription.
  void SaySelfBlocked();

  // For a broker that shuts down.
  bool IsNextFragment(const proto::FrameHeader& header) const;
  // Whether the client has all that there is for it, and knows what became of all that it sent.
  bool Settled() const;
  // What has been accepted and not routed, as the bytes of records; the last may be cut short.
  // Nothing, if some of it is on the spool's disk, or the store may have what was never routed.
  std::optional<std::string> Unrouted() const;

  // It may have something to send.
  void Touch() {
    if (!dirty) MarkDirty();
  }
  // Stages what can be sent, and Post sends it. False if a link has no room for all of it.
  bool Stage();
  void Post();

  SessionInfo info;
  const uint32_t tag;  // Its user's.
  bool restricted;     // Its user may not publish on every subject.
  std::string name;    // The client's own, for the log.
  Traffic traffic;
  core::ReceiveStream in;
  std::unique_ptr<Upload> upload;
  std::unique_ptr<Download> download;  // For the first frame that is parked.
  Confirmation confirmation;
  core::PooledStream out;
  TaskQueue tasks{this};
  // The position of its last message that waits in the log for one of its own subscriptions.
  uint64_t own_copy_at = 0;
  Pace pace;
  core::Time progress_at;  // When the client last handled anything.
  absl::flat_hash_map<uint32_t, std::unique_ptr<Subscription>> subscriptions;
  std::optional<std::string> only_groups;  // For the next message.
  // Whether it is in ShardState::dirty, and in the router's list of those owed an acknowledgement.
  bool dirty = false;
  bool owed = false;
  bool held_back = false;  // Its parked frames have been counted as a stall.
  bool seen = false;       // Scratch for one pass over a subject's matches.
  // The broker has told it to come back over RC, so it still slows its publishers meanwhile.
  bool moving = false;

 private:
  struct Parked {
    char* buffer = nullptr;
    core::Unread unread;
    uint64_t sequence = 0;
  };

  void Run(Budget& budget) override;
  Scan& MakeOnce(std::unique_ptr<Scan>& scan);
  void MarkDirty();
  void Free(const Parked& parked);
  proto::FrameHeader Header(proto::FrameKind kind) const;
  bool HasPayloadsToRead() const;
  void Told();
  void Acknowledge();

  ShardState& shard_;
  // Most clients never fall behind, and each has a session on every shard.
  std::unique_ptr<Scan> in_order_;
  std::unique_ptr<Scan> independent_;
  size_t most_held_;
  size_t job_bytes_ = 0;
  uint64_t time_said_ns_ = 0;
  // The last record delivered to an uplink, until anything is sent.
  char* last_copy_ = nullptr;
  uint64_t last_copy_position_ = 0;
  std::optional<Route> route_;
  core::Link* data_ = nullptr;
  std::vector<std::function<void()>> when_flowing_;
  core::Ring<Parked> parked_;
  bool failed_ = false;
  // For the present frame, or large message.
  enum class Refusal : uint8_t { kNone, kUnsaid, kSaid, kSeen } refusal_ = Refusal::kNone;
  bool credit_due_ = false;
  bool ack_wanted_ = false;  // Until all that has arrived is acknowledged.
  bool self_blocked_due_ = false;
  bool self_blocked_said_ = false;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_SESSION_H_
