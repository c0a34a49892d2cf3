// A client's connection, as the real Session sees it, over the modelled device. Each Poll takes one
// step, which the schedule has chosen.

#ifndef XRCBUS_TESTS_SIMULATION_TRANSPORT_MODEL_H_
#define XRCBUS_TESTS_SIMULATION_TRANSPORT_MODEL_H_

#include <functional>
#include <memory>
#include <optional>

#include "tests/simulation/hardware.h"
#include "tests/support/stepped_connection.h"

namespace xrcbus::simulation {

// The position that the client's subscription on a shard starts after, if the shard has it.
using StartOf = std::function<std::optional<uint64_t>(size_t shard)>;

class ConnectionModel final : public test::SteppedConnection {
 public:
  enum class Step { kNone, kControl, kCompletion };
  // The client's stream to one shard, as this connection has carried it.
  struct Outgoing {
    uint64_t sent = 0;
    uint64_t acked = 0;
    uint64_t limit = 0;
  };

  // Begins the handshake.
  ConnectionModel(World& world, Domain& domain, std::shared_ptr<Connection> wire, bool xrc,
                  StartOf start_of);
  ~ConnectionModel() override;

  Connection& wire() const { return *wire_; }
  // Ends the handshake, if the broker has answered.
  bool Start();
  // Whether it is part of the way through a HELP or SYNC. It sends nothing meanwhile.
  bool repairing() const { return request_.has_value(); }
  bool CanTake(Step step) const;
  void Choose(Step step) { step_ = step; }
  const Outgoing& outgoing(size_t shard) const { return outgoing_[shard]; }

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override;
  void SendControl(const proto::Control& message) override;
  bool Poll(Receiver& receiver) override;
  void Release(uint64_t buffer) override;
  std::shared_ptr<void> receive_memory() const override { return buffers_; }

 private:
  // A body that the device may still read, and what it held when it was sent.
  struct Loan {
    std::string_view body;
    std::string copy;
  };

  bool Subscribed() const;
  void ReadControl(Receiver& receiver);
  void ReadCompletion(Receiver& receiver);
  void Deliver(FrameBytes bytes, Receiver& receiver);
  void Drain(Receiver& receiver);
  void Help(const proto::Channel& request, Receiver& receiver);
  void Sync(const proto::Channel& request, Receiver& receiver);
  void Answer(proto::Channel answer);

  World& world_;
  Domain& domain_;
  const std::shared_ptr<Connection> wire_;
  const StartOf start_of_;
  std::shared_ptr<Srq> srq_;
  std::vector<std::shared_ptr<Target>> targets_;  // By shard.
  std::vector<Outgoing> outgoing_;
  std::deque<Loan> loans_;
  // One more than the Session may hold. Each is empty unless it is lent.
  const std::shared_ptr<std::vector<FrameBytes>> buffers_ =
      std::make_shared<std::vector<FrameBytes>>(core::kHeldInPlace + 1);
  Step step_ = Step::kNone;
  bool subscribing_ = false;
  bool leaving_ = false;
  std::optional<proto::Channel> request_;
  int request_step_ = 0;
};

}  // namespace xrcbus::simulation

#endif  // XRCBUS_TESTS_SIMULATION_TRANSPORT_MODEL_H_
