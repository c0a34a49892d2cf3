// What all the benchmarks' programs need: a clock, shared memory, and a way to give up.

#ifndef XRCBUS_BENCHMARKS_BASICS_H_
#define XRCBUS_BENCHMARKS_BASICS_H_

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace xrcbus::bench {

// CLOCK_MONOTONIC, so all processes of a host agree on it.
inline int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A run that went wrong gives no figure.
[[noreturn]] inline void Die(const std::string& reason) {
  std::fprintf(stderr, "%s\n", reason.c_str());
  _exit(1);
}

// These take absl::Status and absl::StatusOr.
template <typename Status>
void Check(const Status& status) {
  if (!status.ok()) Die(std::string(status.message()));
}

template <typename StatusOr>
auto Must(StatusOr result) {
  Check(result.status());
  return *std::move(result);
}

inline uint64_t Number(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    Die("not a number: " + std::string(text));
  return number;
}

// `count` objects that later forks share. They last as long as the process.
template <typename T, typename... Arguments>
std::span<T> MakeShared(size_t count, const Arguments&... arguments) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) Die("cannot map shared memory");
  const std::span objects(static_cast<T*>(memory), count);
  for (T& object : objects) new (&object) T(arguments...);
  return objects;
}

// In microseconds. It reorders the samples, of which there must be one.
inline double QuantileUs(std::vector<int64_t>& samples_ns, double fraction) {
  const auto place = samples_ns.begin() + static_cast<ptrdiff_t>(fraction * samples_ns.size());
  std::ranges::nth_element(samples_ns, place);
  return *place / 1e3;
}

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_BASICS_H_
