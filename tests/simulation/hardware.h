// A card's XRC objects, at their least forgiving:
//
// - A destroyed SRQ's or target's number goes to the very next one that is made.
// - A target lives while any process has it open, and any of them may change it.
// - An initiator works in order, so an empty SRQ holds up all that is behind it.
// - A send to a missing SRQ puts both ends in ERR. A failed send may have been delivered.
// - A target whose PSN is ahead acknowledges sends and delivers nothing.

#ifndef XRCBUS_TESTS_SIMULATION_HARDWARE_H_
#define XRCBUS_TESTS_SIMULATION_HARDWARE_H_

#include <map>
#include <memory>
#include <optional>

#include "tests/simulation/world.h"

namespace xrcbus::simulation {

struct Srq {
  uint32_t number = 0;
  uint64_t epoch = 0;  // Its owner's.
  size_t buffers = 0;
  std::deque<FrameBytes> completions;  // Each holds a buffer.
  std::set<size_t> synced_shards;      // For the checks only.
};

struct Target {
  uint32_t number = 0;
  bool receiving = false;
  uint32_t initiator = 0;
  uint32_t psn = 0;
};

// One host's XRC domain. A shared_ptr is a process's handle.
class Domain {
 public:
  std::shared_ptr<Srq> CreateSrq() { return Create(srqs_); }
  std::shared_ptr<Target> CreateTarget() { return Create(targets_); }
  // Null if there is none.
  std::shared_ptr<Srq> FindSrq(uint32_t number) { return srqs_[number].lock(); }
  std::shared_ptr<Target> OpenTarget(uint32_t number) { return targets_[number].lock(); }

 private:
  template <typename T>
  static std::shared_ptr<T> Create(std::map<uint32_t, std::weak_ptr<T>>& objects) {
    auto object = std::make_shared<T>(T{.number = 1});
    while (!objects[object->number].expired()) ++object->number;
    objects[object->number] = object;
    return object;
  }

  std::map<uint32_t, std::weak_ptr<Srq>> srqs_;
  std::map<uint32_t, std::weak_ptr<Target>> targets_;
};

class Initiator {
 public:
  Initiator(World& world, Domain& domain, size_t shard)
      : world_(world), domain_(domain), shard_(shard), number_(1000 * (shard + 1)) {}

  uint32_t number() const { return number_; }
  // Another QP, with another number.
  void Replace() { ++number_; }
  void Reset();
  void Connect(uint32_t target, uint32_t psn);
  void Fail() { sending_ = false; }

  // False if the queue is full.
  bool Post(uint32_t srq_number, FrameBytes frame);
  // Works on the oldest send. False if there is none.
  bool Execute();
  // The oldest completion: why the send failed, or null.
  std::optional<const char*> Poll();

  uint64_t posted() const { return completed_ + completions_.size() + sends_.size(); }
  uint64_t completed() const { return completed_; }

  // Faults.
  void LoseNextAcknowledgement() { lose_acknowledgement_ = true; }
  void FailTarget();

 private:
  struct Send {
    uint32_t srq_number = 0;
    FrameBytes frame;
    int rnr_waits = 0;
  };

  // As Poll's result. Nothing while the send waits.
  std::optional<const char*> Transmit(Send& send);

  World& world_;
  Domain& domain_;
  const size_t shard_;
  uint32_t number_;
  bool sending_ = false;
  bool lose_acknowledgement_ = false;
  uint32_t target_ = 0;
  uint32_t psn_ = 0;
  std::deque<Send> sends_;
  std::deque<const char*> completions_;
  uint64_t completed_ = 0;
};

}  // namespace xrcbus::simulation

#endif  // XRCBUS_TESTS_SIMULATION_HARDWARE_H_
