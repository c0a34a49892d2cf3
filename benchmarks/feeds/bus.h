// What a workload needs of a messaging system, and is told of its run. Workloads are templates, so
// that they call a system as its users would: a layer between would slow the quickest most.

#ifndef XRCBUS_BENCHMARKS_FEEDS_BUS_H_
#define XRCBUS_BENCHMARKS_FEEDS_BUS_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace xrcbus::bench {

inline constexpr size_t kPayloadSize = 64;

struct Run {
  std::string address;
  uint64_t warmup = 0;  // These messages are not timed.
  uint64_t count = 0;

  uint64_t total() const { return warmup + count; }
};

// A system that has to choose between batching and sending at once is told which is wanted.
enum class Use { kThroughput, kLatency };

// One process's connection, made with the system's default settings. Whatever fails ends the
// process. A subject that it is given is followed by a NUL, as a C library needs.
template <typename T>
concept Bus = requires(T bus, std::string_view text, void (*handler)(std::string_view payload)) {
  T(std::string(), Use());
  // The path that the messages take, to be named beside the figures.
  { bus.device() } -> std::same_as<std::string>;

  bus.Publish(text, text);
  bus.Request(text, text);  // Waits for the answer, and checks that it is the payload.

  // These three return once the server has the subscription, of which there is one at most. Its
  // handler runs inside Wait, or on a thread of the library's.
  bus.Subscribe(text, handler);
  bus.Echo(text);  // Answers each request with its own payload.
  bus.Unsubscribe();

  bus.Wait();  // Lets handlers run, for a few milliseconds at most.
};

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_FEEDS_BUS_H_
