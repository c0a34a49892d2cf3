#include "broker/sessions/session_handle.h"

#include <algorithm>

#include "broker/shard/shard_set.h"
#include "core/base/check.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

constexpr size_t kKiB = 1024;

SessionHandle::Placement Place(const core::Sharding& sharding, const SubscriptionSpec& spec) {
  size_t total = spec.max_pending_bytes;
  if (total == 0 && spec.policy == Policy::kConflate) total = 64 * kKiB;
  if (total == 0) total = spec.queue.empty() ? 2048 * kKiB : 256 * kKiB;
  const core::Sharding::Range shards = sharding.ShardsOf(spec.pattern);
  // A share too small for a few frames would stall a busy shard at every turn.
  return {shards, std::max(total / shards.size(), std::min(total, 64 * kKiB))};
}

// What a subscription takes here and on its shards, if it shares nothing in their indexes.
size_t MemoryOf(const SubscriptionSpec& spec, size_t shards) {
  constexpr size_t kTableEntries = 96;
  const size_t tokens = 1 + std::ranges::count(spec.pattern, '.');
  size_t each = sizeof(Subscription) + kTableEntries + tokens * kMatcherNodeBytes;
  if (spec.pattern.size() > 16 * tokens) each += spec.pattern.size();
  if (!spec.queue.empty()) each += sizeof(GroupMember) + sizeof(QueueGroup);
  return sizeof spec + kTableEntries + spec.pattern.size() + spec.queue.size() +
         spec.cursor_positions.size() * sizeof(uint64_t) + shards * each;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SessionHandle>> SessionHandle::Open(const Context& context,
                                                                   SessionInfo info) {
  XRCBUS_ASSIGN_OR_RETURN(info.id, context.clients.Add({info.user, context.owner}, info.uplink));
  return std::unique_ptr<SessionHandle>(
      new SessionHandle(context, std::move(info), context.shards.pools().subscriptions));
}

SessionHandle::~SessionHandle() {
  for (const auto& [id, entry] : subscriptions_) {
    ShowInterest(*entry.spec, false);
  }
  Detach();
  context_.shards.Broadcast(CloseSession{info_.id, abandoned_});
  clients_.Remove(info_.id);
}

void SessionHandle::Show(ClientStats description) {
  name_ = description.name;
  description.id = info_.id;
  description.user = info_.user->name;
  description.subscriptions = subscriptions_.size();
  clients_.Update(info_.id, [&](ClientRegistry::Client& client) {
    client.stats = std::move(description);
    client.connected = true;
  });
}

void SessionHandle::Hide() {
  clients_.Update(info_.id, [](ClientRegistry::Client& client) { client.connected = false; });
}

void SessionHandle::Attach(const core::ReturnPath& path, core::BrokerTransport* transport) {
  XRCBUS_CHECK(path_.epoch == 0);
  path_ = path;
  SetConsumersConnected(true);
  context_.shards.Broadcast(AttachSession{info_, path, transport, context_.owner});
}

void SessionHandle::Detach(const core::Latch& sent) {
  Hide();
  if (path_.epoch != 0) context_.shards.Broadcast(DetachSession{path_.epoch, sent});
  path_ = {};
  SetConsumersConnected(false);
}

void SessionHandle::SetConsumersConnected(bool connected) {
  if (context_.shards.store() == nullptr) return;
  for (const auto& [id, entry] : subscriptions_) {
    if (entry.spec->hold != nullptr) entry.spec->hold->connected = connected;
  }
}

bool SessionHandle::FollowUser() {
  if (info_.uplink) return true;
  const std::shared_ptr<const User> user = clients_.access().Successor(info_.user);
  if (user == nullptr) return false;
  if (std::exchange(info_.user, user) == user) return true;
  clients_.Update(info_.id, [&](ClientRegistry::Client& client) { client.user = user; });
  ChangeRights change = {info_.id, user};
  for (const auto& [id, entry] : subscriptions_) {
    if (!MaySubscribe(entry.spec->pattern)) change.revoked.push_back(id);
  }
  context_.shards.Broadcast(change);
  for (const uint32_t id : change.revoked) Unsubscribe(id, {});
  return true;
}

bool SessionHandle::MaySubscribe(std::string_view pattern) const {
  return IsWithinOneInbox(pattern) || info_.user->MaySubscribe(pattern);
}

absl::Status SessionHandle::Check(const SubscriptionSpec& spec) const {
  if (spec.id == 0) return absl::InvalidArgumentError("a subscription's id may not be zero");
  XRCBUS_RETURN_IF_ERROR(core::CheckPattern(spec.pattern));
  XRCBUS_RETURN_IF_ERROR(core::CheckQueueName(spec.queue));
  if (!spec.queue.empty() && (spec.from != From::kNow || spec.policy == Policy::kConflate)) {
    return absl::InvalidArgumentError("a member of a queue group can neither replay nor conflate");
  }
  if (!MaySubscribe(spec.pattern)) {
    return absl::PermissionDeniedError("not allowed to subscribe to " + core::Quote(spec.pattern));
  }
  if (!spec.consumer.empty() && context_.shards.store() == nullptr) return disk::NeedsAStore();
  if (subscriptions_.size() >= clients_.options().max_subscriptions && !info_.uplink) {
    return absl::ResourceExhaustedError(
        core::Cat("the client has ", subscriptions_.size(),
                  " subscriptions, the broker's --max-subscriptions"));
  }
  return absl::OkStatus();
}

absl::StatusOr<SessionHandle::Placement> SessionHandle::Subscribe(const SubscriptionSpec& spec) {
  XRCBUS_CHECK(path_.epoch != 0);
  if (!subscriptions_.contains(spec.id)) {
    XRCBUS_RETURN_IF_ERROR(Check(spec));
    const Placement placement = Place(context_.shards.sharding(), spec);
    const size_t bytes = MemoryOf(spec, placement.shards.size());
    if (!memory_.HasRoom(bytes)) return memory_.Refusal("a subscription");
    ReplyRights::Claim inbox;
    if (info_.user != Access::Anyone())
      inbox = context_.shards.replies().ClaimInbox(*info_.user, spec.pattern);
    auto shared = std::make_shared<SubscriptionSpec>(spec);
    if (!spec.consumer.empty()) {
      XRCBUS_ASSIGN_OR_RETURN(shared->hold,
                              context_.shards.store()->consumers().Hold(*info_.user, spec));
    }
    subscriptions_[spec.id] = {std::move(shared), placement, core::MemoryLease(memory_, bytes),
                               std::move(inbox)};
    ShowInterest(spec, true);
    CountSubscriptions();
  }
  const Entry& entry = subscriptions_[spec.id];
  const core::Sharding::Range shards = entry.placement.shards;
  const auto request = std::make_shared<SubscribeRequest>();
  request->session = info_.id;
  request->client_name = name_;
  request->spec = entry.spec;
  request->limit = entry.placement.limit;
  request->path = path_;
  request->positions.resize(shards.size());
  request->missing = shards.size();
  for (size_t nth = 0; nth < shards.size(); ++nth)
    context_.shards[shards.first + nth].Post(AddSubscription{request, nth});
  return entry.placement;
}

void SessionHandle::Unsubscribe(uint32_t id, const std::map<size_t, LastWord>& words) {
  const auto node = subscriptions_.extract(id);
  if (node.empty()) return;
  const auto& [spec, placement, memory, inbox] = node.mapped();
  ShowInterest(*spec, false);
  CountSubscriptions();
  for (size_t i = placement.shards.first; i < placement.shards.end; ++i) {
    // With no word from the client, its handler may have seen all that was sent.
    const LastWord word = words.contains(i) ? words.at(i) : LastWord{.begun = UINT64_MAX};
    context_.shards[i].Post(RemoveSubscription{info_.id, id, word});
  }
  if (spec->hold != nullptr) spec->hold->connected = false;
}

void SessionHandle::Nak(const proto::Nak& nak) {
  constexpr size_t kLongestReason = 256;
  if (nak.stream() >= context_.shards.size()) return;
  context_.shards[nak.stream()].Post(NakJob{info_.id, nak.id(), nak.job(),
                                            std::chrono::milliseconds(nak.delay_ms()),
                                            nak.reason().substr(0, kLongestReason)});
}

void SessionHandle::Drain(uint32_t id) {
  const auto found = subscriptions_.find(id);
  if (found == subscriptions_.end()) return;
  const core::Sharding::Range shards = found->second.placement.shards;
  for (size_t i = shards.first; i < shards.end; ++i)
    context_.shards[i].Post(DrainSubscription{info_.id, id});
}

void SessionHandle::ShowInterest(const SubscriptionSpec& spec, bool wanted) {
  if (info_.uplink) return;
  Interest& interest = clients_.interest();
  const auto show = [&](const std::string& pattern) {
    wanted ? interest.Add(pattern, spec.queue) : interest.Remove(pattern, spec.queue);
  };
  show(spec.pattern);
  if (info_.user == Access::Anyone()) return;
  if (const std::string sealed = SealedPattern(spec.pattern); !sealed.empty()) show(sealed);
}

void SessionHandle::CountSubscriptions() {
  clients_.Update(info_.id, [this](ClientRegistry::Client& client) {
    client.stats.subscriptions = subscriptions_.size();
  });
}

}  // namespace xrcbus::broker
