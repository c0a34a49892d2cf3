#include "broker/control/coordinator.h"

#include <algorithm>
#include <cerrno>

#include "broker/shard/shard_set.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

using core::Cat;
using Reconnect = ControlSession::Reconnect;

constexpr core::Duration kTick = std::chrono::milliseconds(100);

void EndForChangedUser(ControlSession& control) {
  control.End(absl::UnavailableError("its user or its token has been removed"), Reconnect::kAfresh);
}

}  // namespace

Coordinator::Coordinator(ClientRegistry& clients, const ShardSet& shards)
    : clients_(clients),
      sessions_({clients, shards, {address_.mailbox(), *this}}),
      succession_(shards.run_id(), clients.options().drain_timeout / 2),
      context_{clients, shards, sessions_, succession_, {address_.mailbox(), *this}} {}

absl::Status Coordinator::Start(
    const std::vector<std::unique_ptr<core::BrokerTransport>>& transports) {
  if (!address_.mailbox()->valid()) return core::Cannot("start", EMFILE);
  for (const auto& transport : transports) transports_.push_back(transport.get());
  XRCBUS_ASSIGN_OR_RETURN(context_.gateway, Gateway::Create(clients_, context_.shards));
  XRCBUS_ASSIGN_OR_RETURN(thread_, core::StartThread("coordinator", [this] { Run(); }));
  return absl::OkStatus();
}

void Coordinator::Stop() {
  address_.Post(StopCoordinator{});
  if (thread_.joinable()) thread_.join();
  controls_.clear();
}

void Coordinator::Run() {
  core::Mailbox& mailbox = *address_.mailbox();
  Gateway& gateway = *context_.gateway;
  std::vector<pollfd> fds;
  core::Time tick_at = core::Now();
  while (!stopping_) {
    fds.assign({core::Readable(mailbox.fd()), core::Readable(gateway.fd())});
    for (core::BrokerTransport* transport : transports_) transport->Watch(fds);
    const bool idle = gateway.PrepareToSleep() && mailbox.PrepareToSleep();
    core::WaitFor(fds, idle ? tick_at : core::Time());

    // The mail first: a client's goodbye comes before its disconnect.
    const core::Time now = core::Now();
    const bool was_waiting = succession_.waiting();
    mailbox.Drain([&](core::MailKind /*kind*/, uint64_t epoch, std::string_view bytes) {
      if (ControlSession* control = Find(epoch)) control->OnFrame(bytes, now);
    });
    gateway.Process();
    for (core::BrokerTransport* transport : transports_) transport->Serve(fds);
    if (now >= tick_at) {
      // If this thread was itself held up, its clients' heartbeats have yet to be read.
      if (now < tick_at + clients_.options().heartbeat_interval) Tick(now);
      tick_at = now + kTick;
    }
    if (was_waiting && !succession_.waiting()) UpdateHolds();
    const auto settled = [](const auto& entry) { return entry.second->settled(); };
    if (older_peers_settled_ && std::ranges::all_of(controls_, settled))
      older_peers_settled_.reset();
    if (controls_.empty()) all_gone_.reset();
  }
}

void Coordinator::Tick(core::Time now) {
  if (now >= context_.tick_by) {
    context_.tick_by = core::kNever;
    std::erase_if(controls_, [now](const auto& entry) { return !entry.second->Tick(now); });
  }
  sessions_.Expire(now);
  succession_.Tick(now);
  std::string outage;
  for (core::BrokerTransport* transport : transports_) {
    transport->Tick(now);
    if (outage.empty()) outage = transport->outage();
  }
  clients_.UpdateStats([&](Stats& stats) { stats.outage = std::move(outage); });
}

void Coordinator::UpdateHolds() {
  for (const auto& [epoch, control] : controls_) control->UpdateHold();
}

ControlSession* Coordinator::Find(uint64_t epoch) const {
  const auto found = controls_.find(epoch);
  return found == controls_.end() ? nullptr : found->second.get();
}

std::string Coordinator::WhyRefuse() const {
  if (clients_.draining()) return "the broker is shutting down";
  if (context_.handshakes < clients_.options().max_handshakes) return "";
  return Cat("the broker has ", context_.handshakes,
             " unfinished handshakes, its --max-handshakes");
}

void Coordinator::OnRefused(const std::string& address, const std::string& reason) {
  clients_.UpdateStats([](Stats& stats) { ++stats.refused_connections; });
  clients_.options().log(LogLevel::kWarning, "admission", Cat("refused ", address, ": ", reason));
}

void Coordinator::OnAccepted(std::unique_ptr<core::BrokerEndpoint> endpoint) {
  const uint64_t epoch = endpoint->return_path().epoch;
  controls_[epoch] = std::make_unique<ControlSession>(context_, std::move(endpoint), core::Now());
}

void Coordinator::Handle(const core::BrokerTransport::ConnectionLost& lost) {
  if (const auto node = controls_.extract(lost.epoch)) node.mapped()->OnLost(lost.reason);
}

void Coordinator::Handle(const StatsReady& ready) {
  if (ControlSession* control = Find(ready.epoch)) control->OnStats(ready.stats);
}

void Coordinator::Handle(const BridgeEnded& ended) {
  if (ControlSession* control = Find(ended.epoch)) control->End(ended.reason, Reconnect::kAfresh);
}

void Coordinator::Handle(const SessionFailed& failed) {
  ControlSession* control = Find(failed.epoch);
  if (control == nullptr) return;
  clients_.UpdateStats([](Stats& stats) { ++stats.protocol_errors; });
  control->End(failed.reason, Reconnect::kNever);
}

void Coordinator::Handle(UsersChanged /*changed*/) {
  for (SessionTable::Entry* session : sessions_.FollowUsers())
    session->control == nullptr ? sessions_.Close(*session) : EndForChangedUser(*session->control);
  for (const auto& [epoch, control] : controls_) control->FollowUser();
}

void Coordinator::Handle(DisconnectAll command) {
  size_t subscriptions = 0;
  for (const auto& [epoch, control] : controls_) {
    subscriptions += control->subscriptions();
    control->End(absl::UnavailableError("the broker is shutting down"), Reconnect::kAfresh);
  }
  if (const absl::Status recorded = succession_.Finish(subscriptions); !recorded.ok()) {
    clients_.options().log(LogLevel::kWarning, "restart",
                           Cat("subscribers will be told of a gap: ", recorded));
  }
  all_gone_ = std::move(command.gone);
}

}  // namespace xrcbus::broker
