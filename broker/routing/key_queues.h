// A queue group's jobs that have a key and wait for a member: a queue for each key, in the order of
// the log. It does no I/O.
//
// A key stays with a client for as long as that has any of its jobs, on any shard. So an event
// builder that holds one fragment gets the others, whoever joins meanwhile. A key that is free goes
// to the client that consistent hashing picks, so few keys move when the members change.

#ifndef XRCBUS_BROKER_ROUTING_KEY_QUEUES_H_
#define XRCBUS_BROKER_ROUTING_KEY_QUEUES_H_

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/node_hash_map.h"
#include "broker/routing/job.h"
#include "broker/routing/key_owners.h"
#include "broker/routing/task.h"
#include "core/base/intrusive_list.h"

namespace xrcbus::broker {

class KeyQueues {
 public:
  static constexpr size_t kPlacingCost = 16;  // Of one key, from a Budget.

  // `on_ready` is told of a client that may have a job to take. It must not call back.
  KeyQueues(KeyOwners& owners, std::string_view group, JobPool& pool,
            std::function<void(uint64_t client)> on_ready);
  // No job may be out.
  ~KeyQueues();

  // The clients that take keys.
  void Add(uint64_t client);
  void Remove(uint64_t client);

  // Takes the job out of `from`.
  void Wait(Jobs& from, Jobs::iterator job);
  // Moves the client's oldest job to the end of `to`; it is then *out*. False if it has none.
  bool Take(uint64_t client, Jobs& to);
  // With no client left: moves out any job whose key is not delayed. False if there is none.
  bool TakeAny(Jobs& to);
  // A job that was out is done, or is about to wait again.
  void Release(const Job& job);
  // Between these, the job is elsewhere, and no other of its key is taken.
  void Delay(const Job& job);
  void EndDelay(const Job& job);

  // The position of the oldest job here; all ones if there is none.
  uint64_t OldestWaiting() const;

  // Keys whose owner is no client here wait for it to let go elsewhere, which nothing announces.
  bool has_stranded() const { return !stranded_.empty(); }
  void RetryStranded() { stranded_.PushBack(end_of_retry_); }

  // Does the work that Add, Remove and RetryStranded leave, with up to half of the budget. False if
  // there is more.
  bool PlaceAgain(Budget& budget);

 private:
  struct Key {
    uint64_t hash = 0;
    Jobs waiting;
    size_t out = 0;
    size_t delayed = 0;
    uint64_t client = 0;    // That has those that are out, or is to take the next.
    uint64_t ready_at = 0;  // The position under which it is in `ready_`, or zero.
    core::ListNode<Key> stranded{this};
  };

  uint64_t Shared(const Key& key) const { return key.hash ^ group_hash_; }
  bool Has(uint64_t client) const;
  uint64_t Choose(uint64_t hash) const;
  // After any change of the key, which it may erase.
  void Place(Key& key);

  KeyOwners& owners_;
  const uint64_t group_hash_;
  JobPool& pool_;
  const std::function<void(uint64_t)> on_ready_;
  absl::btree_map<uint64_t, uint64_t> ring_;                    // Clients, by their points.
  absl::btree_map<std::pair<uint64_t, uint64_t>, Key*> ready_;  // By client and position.
  std::vector<uint64_t> removed_;  // Clients that may still have keys in `ready_`.
  core::IntrusiveList<Key> stranded_;
  core::ListNode<Key> end_of_retry_;  // Among them, after those that are to be tried again.
  absl::node_hash_map<uint64_t, Key> keys_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_KEY_QUEUES_H_
