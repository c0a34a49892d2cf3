// The workloads that time each message.

#ifndef XRCBUS_BENCHMARKS_FEEDS_LATENCIES_H_
#define XRCBUS_BENCHMARKS_FEEDS_LATENCIES_H_

#include <atomic>
#include <cstring>

#include "benchmarks/basics.h"
#include "benchmarks/feeds/bus.h"

namespace xrcbus::bench {

inline constexpr char kSubject[] = "bench.feed";

struct Stage {
  std::atomic<bool> ready = false;
  std::atomic<bool> over = false;
};

// What a paced message starts with.
struct Stamp {
  uint64_t number;
  int64_t sent_ns;
};

// One request at a time, to a process that echoes it.
template <Bus System>
void RunRequests(const Run& run) {
  Stage& stage = MakeShared<Stage>(1).front();
  Spawn([&] {
    System bus(run.address, Use::kLatency);
    bus.Echo(kSubject);
    stage.ready = true;
    while (!stage.over) bus.Wait();
  });
  Spawn([&] {
    System bus(run.address, Use::kLatency);
    while (!stage.ready) usleep(1000);
    std::string payload(kPayloadSize, 'x');
    std::vector<int64_t> samples_ns(run.count);
    int64_t began_ns = 0;
    for (uint64_t number = 0; number < run.total(); ++number) {
      std::memcpy(payload.data(), &number, sizeof number);
      const int64_t sent_ns = NowNs();
      bus.Request(kSubject, payload);
      if (number >= run.warmup) samples_ns[number - run.warmup] = NowNs() - sent_ns;
      if (number == run.warmup) began_ns = sent_ns;
    }
    PrintLatencies(bus.device(), NowNs() - began_ns, samples_ns);
    stage.over = true;
  });
  AwaitChildren();
}

// From a publisher to a subscriber, which both have time to sleep between messages. The publisher
// does not wait for a message to arrive, so a stall shows in every message that it delays.
template <Bus System>
void RunPaced(const Run& run, uint64_t per_second) {
  Stage& stage = MakeShared<Stage>(1).front();
  Spawn([&] {
    std::vector<int64_t> samples_ns(run.count);
    uint64_t next = 0;
    int64_t began_ns = 0;
    System bus(run.address, Use::kLatency);
    bus.Subscribe(kSubject, [&](std::string_view payload) {
      const int64_t now_ns = NowNs();
      Stamp stamp = {};
      payload.copy(reinterpret_cast<char*>(&stamp), sizeof stamp);
      if (stamp.number != next) Die("message " + std::to_string(next) + " was not next");
      if (next == run.warmup) began_ns = stamp.sent_ns;
      if (next >= run.warmup) samples_ns[next - run.warmup] = now_ns - stamp.sent_ns;
      if (++next == run.total()) stage.over = true;
    });
    stage.ready = true;
    while (!stage.over) bus.Wait();
    PrintLatencies(bus.device(), NowNs() - began_ns, samples_ns);
  });
  Spawn([&] {
    System bus(run.address, Use::kLatency);
    while (!stage.ready) usleep(1000);
    std::string payload(kPayloadSize, 'x');
    Pace pace(1'000'000'000 / per_second);
    for (uint64_t number = 0; number < run.total(); ++number, pace.Wait()) {
      const Stamp stamp = {number, NowNs()};
      std::memcpy(payload.data(), &stamp, sizeof stamp);
      bus.Publish(kSubject, payload);
    }
    while (!stage.over) usleep(1000);
  });
  AwaitChildren();
}

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_FEEDS_LATENCIES_H_
