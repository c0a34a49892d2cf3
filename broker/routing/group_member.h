// One subscription as its queue group knows it: the jobs that it has, and whether it wants more.

#ifndef XRCBUS_BROKER_ROUTING_GROUP_MEMBER_H_
#define XRCBUS_BROKER_ROUTING_GROUP_MEMBER_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "broker/routing/job.h"
#include "broker/routing/subscription.h"
#include "broker/routing/timer.h"

namespace xrcbus::broker {

class QueueGroup;

struct GroupMember {
  // No member may have more on their way, which bounds the work that one of its records can cause.
  static constexpr uint64_t kWidestWindow = 16384;

  GroupMember(QueueGroup& its_group, Subscription& its_subscription, Timer::Queue& timers,
              std::function<void()> on_timer)
      : group(its_group), subscription(its_subscription), timer(timers, std::move(on_timer)) {}

  const SubscriptionSpec& spec() const { return subscription.spec(); }
  uint64_t client() const { return subscription.session().info.id; }
  uint64_t sent() const { return jobs.size() + bundled; }

  // A job that may have killed its members has nothing sent behind it. If this one dies too, it is
  // then known which job to blame.
  bool IsSuspect(const Job& job) const {
    return job.failures > 0 && (job.failures >= 2 || job.failures + 1 >= spec().max_deliveries);
  }

  bool HasRoom(bool group_has_keys) const {
    if (!subscription.accepting() || subscription.full()) return false;
    if (!jobs.empty() && IsSuspect(jobs.back())) return false;
    if (!spec().acks) return true;
    // Where being full loses messages, only the limit on bytes counts.
    if (timed_out || window == 0 || (subscription.lossless() && sent() >= window)) return false;
    if (last_jobs && (last_jobs->count <= 0 || last_jobs->bytes <= 0)) return false;
    const size_t chosen = !has_held ? SIZE_MAX : group_has_keys ? 65536 : 1024;
    return sent() + held.size() < (spec().max_held != 0 ? spec().max_held : chosen);
  }

  QueueGroup& group;
  Subscription& subscription;
  Jobs jobs;             // Sent, and their handlers have not returned. Oldest first.
  size_t bundled = 0;    // The sum of their Job::others.
  size_t job_bytes = 0;  // What its session is charged for them, and for those that it holds.
  core::ListNode<GroupMember> in_group{this};
  // Among those that have room, or those that are away with jobs.
  core::ListNode<GroupMember> in_line{this};
  // Among those for which jobs with keys may be waiting.
  core::ListNode<GroupMember> expected{this};
  std::function<void()> when_started;  // Until its group has.
  // As the group has counted it.
  bool accepting = false;
  bool present = false;
  bool takes_keys = false;

  // The rest is for a member that acknowledges.
  Jobs held;  // By when they are due.
  absl::flat_hash_map<uint64_t, Jobs::iterator> held_by_name;
  bool has_held = false;
  uint64_t window = 1;
  std::optional<uint8_t> yield_to_answer;
  core::Time progress_at;
  bool timed_out = false;  // It has shown no progress for its ack_wait, and none since.
  Timer timer;
  // What the group's last member still takes of the backlog, once it has begun to drain.
  struct Allowance {
    int64_t count = 0;
    int64_t bytes = 0;
  };
  std::optional<Allowance> last_jobs;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_GROUP_MEMBER_H_
