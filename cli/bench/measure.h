// One run of a benchmark, at one size, and the parts that the two kinds of run share.

#ifndef XRCBUS_CLI_BENCH_MEASURE_H_
#define XRCBUS_CLI_BENCH_MEASURE_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cli/bench/bench.h"
#include "cli/bench/histogram.h"
#include "cli/bench/sequence.h"

namespace xrcbus::cli {

// Monotonic, and the same for all processes of a host.
inline int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Messages are numbered from zero, and those from `warmup` on are timed.
struct Plan {
  BenchCommand command;
  Connection connection;
  std::string subject;
  size_t size = 0;
  uint64_t warmup = 0;
  uint64_t count = 0;

  uint64_t total() const { return warmup + count; }
  // At a fixed rate, how long after the first timed message this one is due.
  int64_t DueNs(uint64_t number) const {
    return static_cast<int64_t>(static_cast<double>(number - warmup) * 1e9 / command.rate);
  }
};

struct Result {
  std::string device;
  Transport transport = Transport::kRc;
  std::string fallback_reason;
  // From the first timed publish to the last receipt.
  int64_t elapsed_ns = 0;
  // Empty for an unpaced throughput run, which reads no clock for each message.
  Histogram latency;
};

// A sleep may overrun by this much, so a paced sender spins through the end of each wait.
inline constexpr int64_t kPacingSpinNs = 2'000'000;

absl::StatusOr<Result> MeasureLatency(const Plan& plan);
absl::StatusOr<Result> MeasureThroughput(const Plan& plan);

// Subscribes so that nothing may be dropped, and checks each message's place in the sequence.
// `on_message` gets the number of each good one. It must outlive the client's last Poll.
class Receiver {
 public:
  explicit Receiver(const Plan& plan) : plan_(plan) {}

  template <typename OnMessage>
  absl::Status Subscribe(Client& client, OnMessage on_message) {
    const auto check = [this, on_message, size = plan_.size](const Message& message) {
      if (NumberedPayload::Matches(message.payload(), size, received_)) [[likely]] {
        on_message(received_++);
      } else {
        OutOfSequence();
      }
    };
    return client.Subscribe(plan_.subject, check, Options()).status();
  }

  uint64_t received() const { return received_; }
  const absl::Status& status() const { return status_; }

 private:
  SubscribeOptions Options();
  void OutOfSequence();

  const Plan& plan_;
  uint64_t received_ = 0;
  absl::Status status_;
};

// Follows a run: shows its progress if standard error is a terminal, and notices when it stops.
class Progress {
 public:
  explicit Progress(const Plan& plan);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Fails after Ctrl-C, and after the plan's timeout with no change in `received`.
  absl::Status Update(uint64_t received, int64_t now_ns) {
    return now_ns < next_look_ns_ ? absl::OkStatus() : Look(received, now_ns);
  }

 private:
  absl::Status Look(uint64_t received, int64_t now_ns);

  const Plan& plan_;
  bool shown_;
  uint64_t received_ = 0;
  int64_t changed_ns_;
  int64_t next_look_ns_ = 0;
};

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_BENCH_MEASURE_H_
