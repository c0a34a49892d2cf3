// The thread that admits connections and reads their control streams, so that no shard ever waits
// for a listener, or parses a control message.

#ifndef XRCBUS_BROKER_CONTROL_COORDINATOR_H_
#define XRCBUS_BROKER_CONTROL_COORDINATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "broker/control/control_session.h"

namespace xrcbus::broker {

class Coordinator final : public core::BrokerTransport::Owner,
                          public ControlSession::Owner,
                          public SessionOwner {
 public:
  // The broker has begun to drain, so clients keep their next publishes for the next broker.
  struct HoldPublishes {};
  // Keeps `settled` until older peers have acknowledged all that there is for them.
  struct AwaitOlderPeers {
    core::Latch settled;
  };
  // Ends every connection, and keeps `gone` until the clients have hung up.
  struct DisconnectAll {
    core::Latch gone;
  };

  Coordinator(ClientRegistry& clients, const ShardSet& shards);

  // Its thread's, after Start.
  Succession& succession() { return succession_; }
  // The transports outlive Stop.
  absl::Status Start(const std::vector<std::unique_ptr<core::BrokerTransport>>& transports);
  // Drops every connection. Commands wait from then on, until the mailbox is closed.
  void Stop();
  const core::Recipient<Coordinator>& address() const { return address_; }

  // The rest is for its own thread.
  std::string WhyRefuse() const override;
  void OnRefused(const std::string& address, const std::string& reason) override;
  void OnAccepted(std::unique_ptr<core::BrokerEndpoint> endpoint) override;
  void Handle(const core::BrokerTransport::ConnectionLost& lost) override;
  void Handle(const StatsReady& ready) override;
  void Handle(const BridgeEnded& ended) override;
  void Handle(const SessionFailed& failed) override;
  void Handle(UsersChanged changed) override;
  void Handle(AwaitOlderPeers command) { older_peers_settled_ = std::move(command.settled); }
  void Handle(HoldPublishes /*command*/) { UpdateHolds(); }
  void Handle(DisconnectAll command);

 private:
  friend class core::Recipient<Coordinator>;
  struct StopCoordinator {};

  void Handle(StopCoordinator /*command*/) { stopping_ = true; }
  void Run();
  void Tick(core::Time now);
  void UpdateHolds();
  ControlSession* Find(uint64_t epoch) const;

  ClientRegistry& clients_;
  const core::Recipient<Coordinator> address_{std::make_shared<core::Mailbox>(), *this};
  std::vector<core::BrokerTransport*> transports_;
  SessionTable sessions_;
  Succession succession_;
  ControlSession::Context context_;
  std::map<uint64_t, std::unique_ptr<ControlSession>> controls_;  // By epoch.
  std::optional<core::Latch> older_peers_settled_;
  std::optional<core::Latch> all_gone_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_CONTROL_COORDINATOR_H_
