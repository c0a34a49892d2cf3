// The cluster's interest, as subscriptions of the uplink's client: what the server has asked for by
// LS+, cut down to what --uplink-export lets cross.
//
// It also stands in for a requester in another cluster, whose interest in the answer may not have
// come this far yet. Such a request's reply subject has a gateway prefix. Local clients see it
// without, and for a while an answer to that goes up with the prefix back on.

#ifndef XRCBUS_NATS_REMOTE_INTEREST_H_
#define XRCBUS_NATS_REMOTE_INTEREST_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "broker/common/subscription_spec.h"
#include "core/base/clock.h"
#include "core/memory/memory_pool.h"
#include "nats/subjects.h"

namespace xrcbus::nats {

class RemoteInterest {
 public:
  struct Subscriber {
    std::function<absl::Status(const broker::SubscriptionSpec&)> subscribe;
    // Ends a subscription after the messages that it has been given.
    std::function<void(uint32_t id)> drain;
  };

  RemoteInterest(SubjectFilter exports, Subscriber subscriber, core::PoolAllocator<char> memory)
      : exports_(exports), subscriber_(std::move(subscriber)), memory_(memory) {}

  // `queue` is empty for none. Adding what is there changes nothing.
  absl::Status Add(std::string_view pattern, std::string_view queue);
  void Remove(std::string_view pattern, std::string_view queue);
  // Whether plain interest in `pattern` was removed before. Inboxes and the distant past are left
  // out.
  bool WasRemoved(std::string_view pattern) const;
  // Whether messages may still come for such interest.
  bool draining() const { return !draining_.empty(); }
  // The queue group of a subscription, until its kEnd has been given to OnEnded.
  std::string_view QueueOf(uint32_t id) const;
  void OnEnded(uint32_t id);

  // `routed` is a reply subject with a gateway prefix.
  absl::Status ExpectAnswer(std::string_view routed, core::Time now);
  // The subject under which a message goes up.
  std::string_view Route(std::string_view subject) const;
  // Stops expecting old answers, and returns when to call it again.
  core::Time Expire(core::Time now);

  // Ids are never used twice, so the connection has to start again when they run out.
  bool exhausted() const { return last_id_ > kLastId; }

 private:
  static constexpr uint32_t kLastId = 0xf0000000;
  template <typename Key, typename Value>
  using Map = std::map<Key, Value, std::less<>, core::PoolAllocator<std::pair<const Key, Value>>>;
  struct Ids {
    uint32_t first = 0;
    uint32_t end = 0;
  };
  struct Answer {
    Answer(std::string_view subject, core::PoolAllocator<char> memory) : routed(subject, memory) {}

    core::PoolString routed;
    uint32_t id = 0;  // Of the latest request's subscription.
  };
  struct Expiry {
    core::Time time;
    uint32_t id = 0;
  };

  const SubjectFilter exports_;
  const Subscriber subscriber_;
  const core::PoolAllocator<char> memory_;
  uint32_t last_id_ = 0;
  Map<core::PoolString, Ids> ids_{memory_};  // By "PATTERN QUEUE".
  std::set<uint32_t, std::less<>, core::PoolAllocator<uint32_t>> draining_{memory_};
  std::bitset<1 << 16> removed_;  // By a pattern's hash.
  size_t removals_ = 0;
  Map<uint32_t, core::PoolString> queues_{memory_};
  Map<core::PoolString, Answer> answers_{memory_};  // By the plain reply subject.
  Map<uint32_t, core::PoolString> answer_subjects_{memory_};
  std::deque<Expiry, core::PoolAllocator<Expiry>> expiries_{memory_};
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_REMOTE_INTEREST_H_
