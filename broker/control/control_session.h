// The broker's end of one connection's control stream, from hello to goodbye, whichever transport
// carries it. It belongs to the coordinator's thread.

#ifndef XRCBUS_BROKER_CONTROL_CONTROL_SESSION_H_
#define XRCBUS_BROKER_CONTROL_CONTROL_SESSION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "broker/control/baseline_bridge.h"
#include "broker/control/session_table.h"
#include "broker/control/succession.h"
#include "core/stream/control_stream.h"

namespace xrcbus::broker {

class ControlSession {
 public:
  // The coordinator, which passes each command on if that connection is still there.
  class Owner {
   public:
    struct StatsReady {
      uint64_t epoch = 0;
      Stats stats;
    };
    // An older peer must go: its user has changed, or it is beyond a limit.
    struct BridgeEnded {
      uint64_t epoch = 0;
      absl::Status reason;
    };
    virtual ~Owner() = default;
    virtual void Handle(const BridgeEnded& ended) = 0;
    virtual void Handle(const StatsReady& ready) = 0;
  };

  // What the coordinator gives all its control sessions.
  struct Context {
    ClientRegistry& clients;
    const ShardSet& shards;
    SessionTable& sessions;
    Succession& succession;
    core::Recipient<Owner> owner;
    std::unique_ptr<Gateway> gateway;   // For older peers.
    size_t handshakes = 0;              // That are unfinished.
    core::Time tick_by = core::kNever;  // No session's Tick has anything to do before then.
  };

  // Whether the client may connect again, and to what.
  enum class Reconnect { kAndResume, kAfresh, kNever };

  ControlSession(Context& context, std::unique_ptr<core::BrokerEndpoint> endpoint, core::Time now);
  ~ControlSession();

  void OnFrame(std::string_view bytes, core::Time now);
  void OnStats(const Stats& stats);
  // After a reload: tells the client what it may publish now.
  void FollowUser();
  // Tells the client why, and gives it a moment to read that.
  void End(const absl::Status& reason, Reconnect reconnect);
  // The transport has gone, so there is nobody to tell.
  void OnLost(const std::string& reason);
  // False once the connection should be destroyed.
  bool Tick(core::Time now);
  bool settled() const { return bridge_ == nullptr || bridge_->settled(); }
  // Tells the client to hold its publishes or to proceed, if that has changed.
  void UpdateHold();
  // Those that the next broker may expect back.
  size_t subscriptions() const { return session_ ? session_->handle->subscriptions() : 0; }

 private:
  enum class State { kAwaitingHello, kAwaitingReady, kStatsOnly, kActive, kEnded };

  // A hello that waits for its proof.
  struct Challenge {
    proto::Hello hello;
    std::string nonce;
  };

  // control_session_handshake.cc
  absl::Status OnHello(const proto::Hello& hello);
  absl::Status SendChallenge(const proto::Hello& hello);
  absl::Status OnProof(const proto::Proof& proof);
  // `proof` is the broker's, or empty.
  absl::Status Welcome(const proto::Hello& hello, const std::string& proof);
  absl::Status StartBaseline(proto::Welcome& welcome);
  absl::Status StartSession(const proto::Hello& hello, proto::Welcome& welcome);
  absl::Status OnReady(const proto::Ready& ready);
  absl::Status TakeOverSession();
  proto::Rights PublishRights() const;
  void Describe(const core::BrokerEndpoint::Outcome& outcome);

  // control_session.cc
  absl::Status Read(std::string_view bytes);
  absl::Status OnControl(const proto::Control& message);
  void OnSubscribe(const proto::Subscribe& request);
  void OnUnsubscribe(const proto::Unsubscribe& request);
  void OnGetStats();
  // control_session_consumers.cc
  void OnGetConsumers(const proto::GetConsumers& request);
  void OnGoodbye();
  void ReleaseSession(Reconnect reconnect);
  void SetState(State state);
  void SetDeadline(core::Time deadline);
  void Log(LogLevel level, std::string_view topic, const std::string& what) const;

  Context& context_;
  ClientRegistry& clients_;
  const Options& options_;
  const std::unique_ptr<core::BrokerEndpoint> endpoint_;
  const core::ReturnPath& path_;
  State state_ = State::kAwaitingHello;
  core::Time deadline_;
  core::ControlReader reader_;

  ClientStats description_;
  std::optional<Challenge> challenge_;
  std::shared_ptr<const User> user_;
  bool takes_refusals_ = false;
  bool collecting_stats_ = false;
  std::shared_ptr<std::atomic<bool>> consumers_busy_;  // The store has yet to answer a request.
  SessionTable::Entry* session_ = nullptr;
  std::string standby_for_;  // The secret of a session that stays where it is until `ready`.
  bool returning_ = false;   // The client had a session that this broker does not know.
  bool holding_ = false;
  std::unique_ptr<BaselineBridge> bridge_;  // In place of a session.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_CONTROL_CONTROL_SESSION_H_
