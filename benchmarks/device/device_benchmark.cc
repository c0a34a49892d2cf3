// What the software device's send and poll cost, each beside the floor that it cannot beat.

#include <benchmark/benchmark.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "softrdma/faults.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

constexpr uint64_t kCells = 32;
constexpr size_t kSmall = 64;
constexpr uint64_t kSignalInterval = 16;
constexpr uint64_t kTrips = 100'000;

// One end of a pair of XRC connections, one each way.
class End {
 public:
  explicit End(size_t cell_bytes) : station_(cell_bytes, kCells + 1) {
    for (uint64_t cell = 0; cell < kCells; ++cell) station_.Receive(srq_, cell);
  }

  Station& station() { return station_; }

  void SendTo(End& other) {
    Connect(initiator_, other.target_->qp_num);
    Connect(other.target_, initiator_->qp_num);
    destination_ = NumberOf(other.srq_);
  }

  void Send(size_t length) {
    const unsigned flags = (length <= Station::kInlineBytes ? IBV_SEND_INLINE : 0) |
                           (++sent_ % kSignalInterval == 0 ? IBV_SEND_SIGNALED : 0);
    while (station_.Send(initiator_, kCells, length, destination_, flags) == ENOMEM) {
      Require(ibv_poll_cq(station_.cq(), 1, &wc_) >= 0, "poll");
    }
  }

  // Spins until a message comes, and returns its length.
  uint32_t Take() {
    while (ibv_poll_cq(station_.cq(), 1, &wc_) == 0 || wc_.opcode != IBV_WC_RECV) {
      Require(wc_.status == IBV_WC_SUCCESS, "send");
    }
    return wc_.byte_len;
  }

  void Repost() { station_.Receive(srq_, wc_.wr_id); }

 private:
  Station station_;
  ibv_srq* srq_ = station_.MakeSrq(kCells);
  ibv_qp* initiator_ = station_.Make(IBV_QPT_XRC_SEND);
  ibv_qp* target_ = station_.Make(IBV_QPT_XRC_RECV);
  uint32_t destination_ = 0;
  uint64_t sent_ = 0;
  ibv_wc wc_{};
};

// Send, poll and repost on one thread: the instructions, without the trips between cores.
void SendAndPoll(benchmark::State& state, const char* faults) {
  const auto length = static_cast<size_t>(state.range(0));
  End from(length);
  End to(length);
  from.SendTo(to);
  Require(InjectFaults(faults), "inject faults");
  for ([[maybe_unused]] auto iteration : state) {
    from.Send(length);
    to.Take();
    to.Repost();
  }
  ClearFaults();
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK_CAPTURE(SendAndPoll, checked, "")->Arg(kSmall)->Arg(1024)->Arg(16384)->Arg(1 << 20);
BENCHMARK_CAPTURE(SendAndPoll, unchecked, "trust_send_buffers")->Arg(16384);
BENCHMARK_CAPTURE(SendAndPoll, with_a_setup_fault, "fail:accept")->Arg(kSmall);

// The floor for that: a copy into a slot and a copy out, over as much memory.
void TwoCopies(benchmark::State& state) {
  const auto length = static_cast<size_t>(state.range(0));
  const std::vector<char> source(length);
  std::vector<char> slots(length * kCells);
  std::vector<char> buffers(length * kCells);
  size_t turn = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const size_t offset = turn++ % kCells * length;
    std::memcpy(&slots[offset], source.data(), length);
    benchmark::ClobberMemory();
    std::memcpy(&buffers[offset], &slots[offset], length);
    benchmark::DoNotOptimize(buffers.data());
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(TwoCopies)->Arg(16384)->Arg(1 << 20);

// A CQ with this many QPs, each of which has had a message.
void EmptyPoll(benchmark::State& state) {
  Station here;
  Station there;
  for (int64_t i = 0; i < state.range(0); ++i) {
    ibv_qp* const sender = here.Make(IBV_QPT_RC);
    ibv_qp* const receiver = there.Make(IBV_QPT_RC);
    Connect(sender, receiver->qp_num);
    Connect(receiver, sender->qp_num);
    there.Receive(receiver, 0);
    there.Receive(receiver, 1);
    here.Send(sender, 0, kSmall);
    here.Await();
    there.Await();
  }
  ibv_wc wc;
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(ibv_poll_cq(there.cq(), 1, &wc));
  }
}
BENCHMARK(EmptyPoll)->Arg(1)->Arg(10)->Arg(1000);

// Keeps a thread on the nth of the cores that the process may use, so that two spinners never
// share.
class Pinned {
 public:
  explicit Pinned(int nth) {
    static const cpu_set_t kAllowed = [] {
      cpu_set_t set;
      sched_getaffinity(0, sizeof(set), &set);
      return set;
    }();
    allowed_ = kAllowed;
    cpu_set_t one{};
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed_) && nth-- == 0) CPU_SET(cpu, &one);
    }
    Require(sched_setaffinity(0, sizeof(one), &one) == 0, "find two cores");
  }
  ~Pinned() { sched_setaffinity(0, sizeof(allowed_), &allowed_); }

 private:
  cpu_set_t allowed_{};
};

// Reports the median of short batches, which other work on the machine disturbs less than the mean.
template <typename Trip>
void TimeTrips(benchmark::State& state, Trip trip) {
  constexpr int kBatch = 50;
  const Pinned pinned(0);
  std::vector<double> batches;
  while (state.KeepRunningBatch(kBatch)) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kBatch; ++i) trip();
    batches.push_back(static_cast<double>((std::chrono::steady_clock::now() - start).count()));
  }
  std::ranges::sort(batches);
  state.counters["median_ns"] = batches[batches.size() / 2] / kBatch;
}

// There and back between two spinning threads. An empty message ends the echo.
void RoundTrip(benchmark::State& state) {
  End near(16384);
  End far(16384);
  near.SendTo(far);
  far.SendTo(near);
  const std::jthread echo([&] {
    const Pinned pinned(1);
    while (far.Take() != 0) {
      far.Send(kSmall);
      far.Repost();
    }
  });
  near.Send(kSmall);
  TimeTrips(state, [&] {
    near.Take();
    near.Send(kSmall);
    near.Repost();
  });
  near.Send(0);
}
BENCHMARK(RoundTrip)->UseRealTime()->Iterations(kTrips);

// The floor for that: a ring each way with one writer, and no checks.
void BareRingRoundTrip(benchmark::State& state) {
  struct alignas(128) Cell {
    std::atomic<uint64_t> sequence = 0;
    std::array<char, kSmall> bytes{};
  };
  using Ring = std::array<Cell, kCells>;
  const auto put = [](Ring& ring, uint64_t sequence, const std::array<char, kSmall>& bytes) {
    ring[sequence % kCells].bytes = bytes;
    ring[sequence % kCells].sequence.store(sequence, std::memory_order_release);
  };
  const auto take = [](const Ring& ring, uint64_t sequence) {
    while (ring[sequence % kCells].sequence.load(std::memory_order_acquire) != sequence) {
    }
    return ring[sequence % kCells].bytes;
  };
  Ring out;
  Ring back;
  const std::jthread echo([&] {
    const Pinned pinned(1);
    for (uint64_t sequence = 1; sequence <= kTrips; ++sequence) {
      put(back, sequence, take(out, sequence));
    }
  });
  std::array<char, kSmall> bytes{};
  uint64_t sequence = 0;
  TimeTrips(state, [&] {
    put(out, ++sequence, bytes);
    bytes = take(back, sequence);
  });
}
BENCHMARK(BareRingRoundTrip)->UseRealTime()->Iterations(kTrips);

}  // namespace
}  // namespace softrdma::testing

BENCHMARK_MAIN();
