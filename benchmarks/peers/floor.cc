// The floor: a relay that copies from one shared-memory ring to another and does nothing else.
// No system with a process in the middle can be faster on the same cores.

#include <array>

#include "benchmarks/peers/workload.h"

namespace xrcbus::bench {
namespace {

// One writer and one reader. The reader polls the slot itself, so a message costs the cache lines
// that hold it and no others.
class Ring {
 public:
  static constexpr size_t kLargest = 120;

  void Put(std::string_view message, const Work& work) {
    while (written_ == write_limit_) {
      write_limit_ = freed_.load(std::memory_order_acquire) + kSlots;
      if (written_ == write_limit_) work.Idle();
    }
    Slot& slot = slots_[written_ % kSlots];
    std::memcpy(slot.bytes.data(), message.data(), message.size());
    slot.size = message.size();
    slot.number.store(++written_, std::memory_order_release);
  }

  template <typename Use>
  bool Take(Use use) {
    const Slot& slot = slots_[read_ % kSlots];
    if (slot.number.load(std::memory_order_acquire) != read_ + 1) return false;
    use(std::string_view(slot.bytes.data(), slot.size));
    if (++read_ % (kSlots / 8) == 0) freed_.store(read_, std::memory_order_release);
    return true;
  }

 private:
  static constexpr uint32_t kSlots = 4096;

  struct alignas(128) Slot {
    std::atomic<uint32_t> number = 0;
    uint32_t size = 0;
    std::array<char, kLargest> bytes;
  };

  std::array<Slot, kSlots> slots_;
  alignas(128) uint32_t written_ = 0;
  uint32_t write_limit_ = kSlots;
  alignas(128) uint32_t read_ = 0;
  alignas(128) std::atomic<uint32_t> freed_ = 0;
};

class RingEndpoint : public Endpoint {
 public:
  RingEndpoint(const Work& work, std::span<Ring> rings, Checker* checker)
      : work_(work), rings_(rings), checker_(checker) {}

  void Publish(std::string_view message) override { rings_[0].Put(message, work_); }
  void Receive() override {
    if (!rings_[1].Take([this](std::string_view message) { checker_->Take(message); }))
      work_.Idle();
  }

 private:
  const Work& work_;
  const std::span<Ring> rings_;
  Checker* const checker_;
};

class Floor : public System {
  std::string device() const override { return "shared memory"; }

  void Relay(const Work& work, const std::atomic<bool>& stop) override {
    const auto forward = [&](std::string_view message) { rings_[1].Put(message, work); };
    while (!stop.load(std::memory_order_relaxed)) {
      if (!rings_[0].Take(forward)) work.Idle();
    }
  }

  std::unique_ptr<Endpoint> Connect(const Work& work, bool, Checker* checker) override {
    if (work.size > Ring::kLargest || work.subscribers > 1)
      Die("the floor takes one subscriber and up to 120 bytes");
    return std::make_unique<RingEndpoint>(work, rings_, checker);
  }

  const std::span<Ring> rings_ = MakeShared<Ring>(2);
};

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) {
  xrcbus::bench::Floor system;
  return RunWorkload(system, argc, argv);
}
