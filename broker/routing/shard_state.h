// What the sessions and followers of one shard share. It belongs to the shard's thread.

#ifndef XRCBUS_BROKER_ROUTING_SHARD_STATE_H_
#define XRCBUS_BROKER_ROUTING_SHARD_STATE_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/common/memory_pools.h"
#include "broker/common/options.h"
#include "broker/common/reply_rights.h"
#include "broker/common/stats.h"
#include "broker/routing/follower_index.h"
#include "broker/routing/job.h"
#include "broker/routing/key_owners.h"
#include "broker/routing/store_link.h"
#include "broker/routing/task.h"
#include "broker/routing/timer.h"
#include "broker/store/record_log.h"
#include "broker/store/spool.h"
#include "core/base/clock.h"
#include "core/memory/memory_pool.h"

namespace xrcbus::broker {

namespace disk {
struct Consumer;
}  // namespace disk

class Session;
class Subscription;

// The sizes are this shard's share of the broker's.
struct ShardLimits {
  size_t index = 0;
  uint64_t broker_id = 0;
  uint32_t window = 32;  // The credit of a publisher that is not held back.
  size_t max_payload = 0;
  size_t retain_bytes = 0;
  size_t subject_cache_bytes = 0;
  size_t conflation_bytes = 0;
  size_t backlog_bytes = 0;
  // For what is on its way to the spool's disk, and again for what has been read back.
  size_t spool_buffer_bytes = size_t{16} << 20;
  core::Duration resume_window = {};
  // All shards share these two. With null, there is no limit on reassembly, and no disk.
  core::MemoryPool* reassembly = nullptr;
  SpoolDisk* spool = nullptr;
  // Nanoseconds since the Unix epoch.
  uint64_t (*wall_clock)() = [] { return uint64_t{1}; };
  ReplyRights* replies = nullptr;  // All shards share it. With null, only the allow lists count.
  uint32_t clock_id = 0;           // Of the time that the shard is given.
  std::shared_ptr<KeyOwners> key_owners = std::make_shared<KeyOwners>();  // All shards share it.
  // Has a record of the broker's own routed, later, by the shard that has its subject.
  std::function<void(core::Blob)> publish;
  // Null with none. It outlives the shard, and is started after the shard is made.
  disk::Store* store = nullptr;
  // This run's messages come after it. Only with a store does it go on from the last run's.
  uint64_t first_position = proto::FirstPosition(index);
};

// The follower that is most to blame for publishers' waiting on the spool.
struct SpoolHolder {
  uint64_t client = 0;  // Zero for a queue group.
  std::string client_name;
  std::string pattern;
  std::string queue;
  size_t owed_bytes = 0;
};

struct ShardState {
  ShardState(const ShardLimits& shard_limits, std::function<void()> wake)
      : limits(shard_limits),
        log(limits.first_position),
        subjects(limits.subject_cache_bytes),
        store(limits.store, wake),
        pager(limits.spool, limits.spool_buffer_bytes, std::move(wake)),
        spool(pager, limits.spool_buffer_bytes) {}

  // The memory that holds messages for clients, and from publishers that wait.
  size_t backlog_bytes() const { return frames.bytes() + jobs.bytes() + page_bytes; }
  // The last quarter is only for the least that each client needs to get on.
  bool backlog_is_short() const { return backlog_bytes() >= limits.backlog_bytes / 4 * 3; }
  // What one client may hold of it. Half goes to whoever comes first. The rest is shared out
  // evenly, so that frozen clients cannot take it from those that keep up.
  size_t backlog_share() const {
    constexpr size_t kLeast = 4 * core::FramePool::kBufferSize;
    const size_t half = limits.backlog_bytes / 2;
    if (backlog_bytes() < half) return std::max(kLeast, half / 2);
    return backlog_is_short() ? kLeast : std::max(kLeast, half / std::max<size_t>(2, sessions));
  }
  // A share leaves room for one more message of any size, so large ones have a limit of their own.
  bool HasRoomFor(const Routed& message) const {
    if (message.blob == nullptr || frames.Holds(message.blob)) return true;
    const size_t wanted = frames.blob_bytes() + message.record.size();
    return wanted <= MemoryPools::kLargeInBacklog * limits.max_payload ||
           (wanted <= limits.backlog_bytes / 2 && !backlog_is_short());
  }
  // When the pager is congested, the log's memory may yet be added to what it holds. Beyond that
  // and a margin for followers that are only a little behind, nothing more may be owed to anyone.
  bool spool_exhausted() const {
    return pager.unwritten_bytes() >= limits.retain_bytes + 2 * limits.spool_buffer_bytes;
  }
  core::Duration AgeOf(uint64_t time_ns) const {
    return core::Duration(std::max(limits.wall_clock(), time_ns) - time_ns);
  }
  void RetryBy(core::Time time) { retry_at = std::min(retry_at, time); }

  const ShardLimits limits;
  core::Time now;
  core::FramePool frames;
  JobPool jobs{frames};
  RecordLog log;
  SubjectCache subjects;
  FollowerIndex followers;
  uint64_t last_serial = 0;
  size_t sessions = 0;

  StoreLink store;
  absl::flat_hash_map<const disk::Consumer*, Subscription*> consumers;  // Those that are held.
  size_t page_bytes = 0;           // Read from the store for replays.
  bool abandoned_commits = false;  // Routing has stopped with messages on their way to the disk.

  Pager pager;
  Spool spool;
  core::IntrusiveList<Scan> scans;  // Those that have followers.
  size_t last_slot = 0;
  bool sweep_due = false;  // The spool may have blocks that nobody needs.
  std::optional<SpoolHolder> holder;

  Timer::Queue timers;
  TaskQueue tasks;
  core::IntrusiveList<Task> sleepers;  // They wait for the disk, or for memory that others hold.

  size_t parked_bytes = 0;         // From publishers that wait.
  size_t upload_memory_bytes = 0;  // Of large messages that are still arriving.
  size_t upload_disk_bytes = 0;
  size_t conflated_bytes = 0;
  // Those that hold them. The first is the next to give up any.
  std::list<Subscription*> conflating;
  uint64_t conflation_evictions = 0;
  uint64_t redelivered = 0;
  uint64_t expired_requests = 0;
  uint64_t dead_letters = 0;
  std::string last_dead_letter;  // For the log.
  Losses losses;

  std::vector<Session*> dirty;  // Sessions that may have something to send.
  // When publishers that wait should try again: at once if room has been made.
  core::Time retry_at = core::kNever;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_SHARD_STATE_H_
