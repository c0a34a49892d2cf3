// A session as its owner holds it: checks each request, and passes it to the shards that it
// concerns. Rights and limits are enforced here, and so alike for every kind of client. It belongs
// to one thread, and destroying it ends the session.

#ifndef XRCBUS_BROKER_SESSIONS_SESSION_HANDLE_H_
#define XRCBUS_BROKER_SESSIONS_SESSION_HANDLE_H_

#include <cstdint>
#include <map>
#include <memory>

#include "broker/sessions/client_registry.h"
#include "core/base/subject.h"
#include "core/memory/memory_pool.h"

namespace xrcbus::broker {

class ShardSet;

class SessionHandle {
 public:
  // The broker that sessions are opened on, and the thread that opens them.
  struct Context {
    ClientRegistry& clients;
    const ShardSet& shards;
    core::Recipient<SessionOwner> owner;
  };
  struct Placement {
    core::Sharding::Range shards;
    size_t limit = 0;  // Of pending bytes, on each of them.
  };

  // `info.id` is filled in. `context` outlives the handle.
  static absl::StatusOr<std::unique_ptr<SessionHandle>> Open(const Context& context,
                                                             SessionInfo info);
  ~SessionHandle();

  const SessionInfo& info() const { return info_; }
  // After a reload: takes the user's present rights, and ends each subscription that they do not
  // allow. False if the user or its token has gone, and the session must end.
  bool FollowUser();

  // The stats list the client between these two.
  void Show(ClientStats description);
  void Hide();
  // Before it is destroyed, if its client never came back.
  void Abandon() { abandoned_ = true; }

  // `transport` is null for a client inside the broker.
  void Attach(const core::ReturnPath& path, core::BrokerTransport* transport);
  // `sent` is kept until nothing is on its way to the client.
  void Detach(const core::Latch& sent = nullptr);

  // The rest needs a connection. If the shards take the subscription, they answer the client with
  // `subscribed`. Asking again for an id changes nothing, and is answered again.
  absl::StatusOr<Placement> Subscribe(const SubscriptionSpec& spec);
  // `words` is by shard.
  void Unsubscribe(uint32_t id, const std::map<size_t, LastWord>& words);
  void Drain(uint32_t id);
  void Nak(const proto::Nak& nak);
  size_t subscriptions() const { return subscriptions_.size(); }

 private:
  struct Entry {
    std::shared_ptr<const SubscriptionSpec> spec;
    Placement placement;
    core::MemoryLease memory;
    ReplyRights::Claim inbox;
  };

  SessionHandle(const Context& context, SessionInfo info, core::MemoryPool& pool)
      : context_(context), clients_(context.clients), info_(std::move(info)), memory_(pool) {}
  absl::Status Check(const SubscriptionSpec& spec) const;
  bool MaySubscribe(std::string_view pattern) const;
  // Tells the uplink, if there is one.
  void ShowInterest(const SubscriptionSpec& spec, bool wanted);
  void CountSubscriptions();
  void SetConsumersConnected(bool connected);

  const Context& context_;
  ClientRegistry& clients_;
  SessionInfo info_;
  bool abandoned_ = false;
  core::ReturnPath path_;  // Its epoch is zero while detached.
  std::string name_;
  core::MemoryAccount memory_;  // For its subscriptions, here and on the shards.
  std::map<uint32_t, Entry> subscriptions_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_SESSIONS_SESSION_HANDLE_H_
