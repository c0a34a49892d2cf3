// A broker of real Routers, and connections to it on which control messages and each stream's
// frames move one at a time, and so overtake each other. For the simulation of queue groups.

#ifndef XRCBUS_TESTS_SIMULATION_FARM_MODEL_H_
#define XRCBUS_TESTS_SIMULATION_FARM_MODEL_H_

#include <array>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "broker/routing/router.h"
#include "tests/support/stepped_connection.h"

namespace xrcbus::simulation {

inline constexpr size_t kFarmShards = 2;

class FarmBroker {
 public:
  FarmBroker();

  broker::Router& shard(size_t index) { return *routers_[index]; }
  // Gives each shard a turn.
  void Turn(core::Time now);
  void Close(uint64_t client);

  std::vector<std::string> dead_letters;  // Their payloads.

 private:
  std::array<std::unique_ptr<broker::Router>, kFarmShards> routers_;
};

// Destroying it loses what is on its way, and detaches the session.
class FarmConnection final : public test::SteppedConnection {
 public:
  // Each direction has a lane for each stream, and one for control.
  static constexpr size_t kLanes = 2 * (kFarmShards + 1);

  FarmConnection(FarmBroker& broker, uint64_t client, bool resumed);
  ~FarmConnection() override;

  // Moves the next of one lane. What reaches the client waits for Poll. False if there is none.
  bool Move(size_t lane);

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override;
  void SendControl(const proto::Control& message) override { requests_.push_back(message); }
  bool Poll(Receiver& receiver) override;

 private:
  broker::Session& SessionOn(size_t shard) { return *broker_.shard(shard).Find(client_); }
  void Serve(const proto::Control& request);

  FarmBroker& broker_;
  const uint64_t client_;
  std::array<test::FrameQueue, kFarmShards> up_;
  std::array<test::FrameQueue, kFarmShards> down_;
  std::deque<proto::Control> requests_;
  std::deque<proto::Control> answers_;
  std::vector<std::string> arrived_frames_;
  std::vector<proto::Control> arrived_answers_;
};

}  // namespace xrcbus::simulation

#endif  // XRCBUS_TESTS_SIMULATION_FARM_MODEL_H_
