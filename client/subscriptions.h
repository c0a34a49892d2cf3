// A client's subscriptions, and the control messages that keep the broker's copy of them right
// through reconnects. It does no I/O.

#ifndef XRCBUS_CLIENT_SUBSCRIPTIONS_H_
#define XRCBUS_CLIENT_SUBSCRIPTIONS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "client/subscription_state.h"
#include "proto/control.pb.h"

namespace xrcbus::client {

class Subscriptions {
 public:
  using Pointer = std::shared_ptr<SubscriptionState>;
  // Drops the message while there is no connection; Resend makes up for that.
  using Send = std::function<void(const proto::Control&)>;

  explicit Subscriptions(Send send) : send_(std::move(send)) {}

  // Every subscription must be asked for again. One that was in effect starts from now.
  void StartSession(const core::Sharding& sharding, uint64_t broker_id);
  // On a new connection: repeats each request that has had no answer.
  void Resend();

  // Gives it an id, and asks for it.
  void Add(const Pointer& subscription);
  void Drain(SubscriptionState& subscription);
  // Its accounts must be up to date.
  void Remove(SubscriptionState& subscription);

  // Its handlers will not run again, and wait to be destroyed with the client unlocked.
  void Retire(Pointer subscription) { retired_.push_back(std::move(subscription)); }
  bool has_retired() const { return !retired_.empty(); }
  std::vector<Pointer> TakeRetired() { return std::exchange(retired_, {}); }

  // Gives the subscription if the broker refused it, which removes it.
  Pointer OnSubscribed(const proto::Subscribed& answer);
  void OnUnsubscribed(uint32_t id) { leaving_.erase(id); }

  // Null if there is none.
  const Pointer* Find(uint32_t id) const {
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : &found->second;
  }
  // In the order in which they were made.
  std::vector<Pointer> All() const;
  // Whether the broker has yet to confirm one that no call of Subscribe waits for.
  bool has_unawaited() const { return !unawaited_.empty(); }

 private:
  void Place(SubscriptionState& subscription);
  void Ask(const SubscriptionState& subscription) const;
  void AskToDrain(const SubscriptionState& subscription) const;

  const Send send_;
  core::Sharding sharding_;
  uint64_t broker_id_ = 0;
  uint32_t last_id_ = 0;
  absl::flat_hash_map<uint32_t, Pointer> by_id_;
  absl::flat_hash_set<uint32_t> unawaited_;
  std::map<uint32_t, proto::Control> leaving_;
  std::vector<Pointer> retired_;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIPTIONS_H_
