// What all the benchmarks' programs need: a clock, processes, shared memory, and a way to give up.

#ifndef XRCBUS_BENCHMARKS_BASICS_H_
#define XRCBUS_BENCHMARKS_BASICS_H_

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace xrcbus::bench {

// CLOCK_MONOTONIC, so all processes of a host agree on it.
inline int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Ticks at a fixed period. After a late tick the next ones are not hurried.
class Pace {
 public:
  explicit Pace(int64_t period_ns) : period_ns_(period_ns) {}

  void Wait() {
    const int64_t now_ns = NowNs();
    do {
      next_ns_ += period_ns_;
    } while (next_ns_ <= now_ns);
    std::this_thread::sleep_for(std::chrono::nanoseconds(next_ns_ - now_ns));
  }

 private:
  const int64_t period_ns_;
  int64_t next_ns_ = NowNs();
};

// A run that went wrong gives no figure.
[[noreturn, gnu::noinline]] inline void Die(std::string_view reason) {
  std::fprintf(stderr, "%s\n", std::string(reason).c_str());
  _exit(1);
}

// These take absl::Status and absl::StatusOr.
template <typename Status>
inline void Check(const Status& status) {
  if (!status.ok()) Die({status.message().data(), status.message().size()});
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

// Runs `body` in a process that dies with this one.
inline pid_t Spawn(const std::function<void()>& body) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) Die("cannot start a process");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  body();
  std::exit(0);  // Not _exit: iceoryx leaves its daemon from a static destructor.
}

inline void AwaitChildren() {
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) Die("one of the run's processes failed");
  }
}

// In microseconds. It reorders the samples, of which there must be one.
inline double QuantileUs(std::vector<int64_t>& samples_ns, double fraction) {
  const auto place = samples_ns.begin() + static_cast<ptrdiff_t>(fraction * samples_ns.size());
  std::ranges::nth_element(samples_ns, place);
  return *place / 1e3;
}

inline void PrintLatencies(const std::string& device, int64_t took_ns,
                           std::vector<int64_t>& samples_ns) {
  std::printf(R"({"device":"%s","seconds":%.9f,"p50_us":%.3f,"p99_us":%.3f,"p999_us":%.3f})"
              "\n",
              device.c_str(), took_ns / 1e9, QuantileUs(samples_ns, 0.5),
              QuantileUs(samples_ns, 0.99), QuantileUs(samples_ns, 0.999));
}

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_BASICS_H_
