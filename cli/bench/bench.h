// `xrcbus bench`: latency and throughput through any broker, using only the public SDK.

#ifndef XRCBUS_CLI_BENCH_BENCH_H_
#define XRCBUS_CLI_BENCH_BENCH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cli/common/connection.h"

namespace xrcbus::cli {

inline constexpr std::array<size_t, 9> kSweepSizes = {
    16, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20};

// What is left empty is chosen to suit the rest.
struct BenchCommand {
  enum class Kind { kLatency, kThroughput };

  Kind kind;
  std::vector<size_t> sizes;
  std::optional<uint64_t> count;
  std::optional<uint64_t> warmup;
  uint64_t rate = 0;  // Messages a second; zero is unpaced.
  size_t subscribers = 1;
  bool spin = false;
  std::string subject;
  absl::Duration timeout = absl::Seconds(30);  // With no progress.
  bool json = false;
  bool copy = false;  // Large messages too go by Publish, and are not claimed.
};

// Says its own errors and returns the exit status. It forks, so the process must have one thread.
int Run(const BenchCommand& command, const Connection& connection);

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_BENCH_BENCH_H_
