#include "broker/broker.h"

#include <sys/resource.h>

#include <atomic>
#include <future>
#include <utility>

#include "broker/control/coordinator.h"
#include "broker/shard/shard_set.h"
#include "broker/transports.h"
#include "core/base/status.h"

namespace xrcbus::broker {
namespace {

constexpr int kMostDrainPeriods = 12;  // A minute by default, within systemd's patience.
// For clients to read the broker's last word.
constexpr core::Duration kFarewellTime = std::chrono::milliseconds(500);
// And more, when that word gives a megabyte or so of their publishes back.
constexpr size_t kLongFarewellBytes = size_t{1} << 20;
constexpr core::Duration kLongFarewellTime = std::chrono::seconds(3);

void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Calls `post` with a latch. The future is ready once every copy of that has gone.
template <typename Post>
std::future<void> Begin(Post post) {
  const auto released = std::make_shared<std::promise<void>>();
  std::future<void> done = released->get_future();
  post(core::MakeLatch([released] { released->set_value(); }));
  return done;
}

template <typename Post>
void Await(core::Time deadline, Post post) {
  Begin(post).wait_until(deadline);
}

}  // namespace

Broker::Broker(Options options)
    : options_(std::move(options)),
      shards_(std::make_unique<ShardSet>(options_)),
      clients_(std::make_unique<ClientRegistry>(options_, shards_->pools())),
      coordinator_(std::make_unique<Coordinator>(*clients_, *shards_)) {
  shards_->replies().SetUsers(options_.users);
  core::BrokerTransport::Context context = {.owner = *coordinator_,
                                            .coordinator = coordinator_->address().mailbox(),
                                            .log = options_.log,
                                            .buffers = shards_->pools().connections};
  for (size_t i = 0; i < shards_->size(); ++i) context.shards.push_back((*shards_)[i].mailbox());
  for (const auto& mailbox : context.shards) mailbox->CountIn(context.buffers);
  context.coordinator->CountIn(context.buffers);
  transports_ = std::make_unique<Transports>(options_, access(), context);
}

Broker::~Broker() {
  coordinator_->Stop();
  shards_->Stop();
  coordinator_->address().mailbox()->Close();
}

absl::StatusOr<std::unique_ptr<Broker>> Broker::Start(Options options) {
  XRCBUS_RETURN_IF_ERROR(CheckOptions(options));
  RaiseDescriptorLimit();
  std::unique_ptr<Broker> broker(new Broker(std::move(options)));
  XRCBUS_RETURN_IF_ERROR(broker->shards_->Start(broker->transports_->all()));
  XRCBUS_RETURN_IF_ERROR(broker->transports_->Listen());
  for (const std::string& address : broker->addresses())
    broker->coordinator_->succession().TakeOver(address);
  XRCBUS_RETURN_IF_ERROR(broker->coordinator_->Start(broker->transports_->all()));
  return broker;
}

const std::vector<std::string>& Broker::addresses() const { return transports_->addresses(); }

const std::vector<std::string>& Broker::tcp_addresses() const {
  return transports_->tcp_addresses();
}

const Access& Broker::access() const { return clients_->access(); }

MemoryPools& Broker::pools() { return shards_->pools(); }

Interest& Broker::interest() { return clients_->interest(); }

absl::StatusOr<std::unique_ptr<Gateway>> Broker::OpenGateway() {
  return Gateway::Create(*clients_, *shards_);
}

Stats Broker::GetStats() {
  const auto answer = std::make_shared<std::promise<Stats>>();
  std::future<Stats> stats = answer->get_future();
  shards_->CompleteStats(clients_->GetStats(),
                         [answer](Stats whole) { answer->set_value(std::move(whole)); });
  return stats.get();
}

void Broker::Count(const std::string& counter, uint64_t amount) {
  clients_->UpdateStats([&](Stats& stats) { stats.gateway_counters[counter] += amount; });
}

absl::Status Broker::ReloadUsers(const std::vector<User>& users) {
  XRCBUS_RETURN_IF_ERROR(CheckUsers(users));
  shards_->replies().SetUsers(users);
  clients_->ReplaceUsers(users);
  return absl::OkStatus();
}

void Broker::AnnounceGap() { shards_->Broadcast(broker::AnnounceGap{}); }

void Broker::Drain() {
  core::Time deadline = core::After(core::Now(), options_.drain_timeout);
  const core::Recipient<Coordinator>& coordinator = coordinator_->address();
  clients_->StartDraining();
  coordinator.Post(Coordinator::HoldPublishes{});
  const std::future<void> settled =
      Begin([&](const core::Latch& latch) { shards_->Broadcast(DrainShard{latch}); });
  // A subscriber that is catching up gets more time, for as long as it is getting on.
  uint64_t delivered = GetStats().traffic.delivered;
  for (int periods = 1;
       settled.wait_until(deadline) == std::future_status::timeout && periods < kMostDrainPeriods;
       ++periods) {
    const uint64_t before = std::exchange(delivered, GetStats().traffic.delivered);
    if (delivered == before) break;
    deadline = core::After(core::Now(), options_.drain_timeout);
  }
  Await(deadline,
        [&](const core::Latch& latch) { coordinator.Post(Coordinator::AwaitOlderPeers{latch}); });
  const auto unrouted = std::make_shared<std::atomic<size_t>>();
  Await(core::Now() + kLongFarewellTime,
        [&](const core::Latch& latch) { shards_->Broadcast(HandOverShard{latch, unrouted}); });
  Await(core::Now() + (*unrouted < kLongFarewellBytes ? kFarewellTime : kLongFarewellTime),
        [&](const core::Latch& latch) { coordinator.Post(Coordinator::DisconnectAll{latch}); });
}

}  // namespace xrcbus::broker
