// The work of `xrcbus bench`, for any other messaging system: numbered messages, each one checked.
// A peer implements System, and its main returns RunWorkload, which prints one JSON object.
//
//     PROGRAM latency|throughput SIZE WARMUP COUNT SUBSCRIBERS [ADDRESS [SOURCE]]
//
// Latency is one client receiving its own messages, one at a time. Throughput is one publisher and
// its subscribers. Each of them, and the middle, is a process of its own.

#ifndef XRCBUS_BENCHMARKS_PEERS_WORKLOAD_H_
#define XRCBUS_BENCHMARKS_PEERS_WORKLOAD_H_

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "benchmarks/basics.h"

namespace xrcbus::bench {

struct Work {
  bool latency = true;
  size_t size = 0;
  uint64_t warmup = 0;
  uint64_t count = 0;
  size_t subscribers = 1;
  std::string address;
  std::string source;

  uint64_t total() const { return warmup + count; }
  // For a poll that found nothing. A throughput run may have more processes than cores.
  void Idle() const {
    if (!latency) sched_yield();
  }
};

// Checks what one subscriber receives. It lives in memory that all the processes share.
class alignas(128) Checker {
 public:
  explicit Checker(const Work& work)
      : size_(work.size), warmup_(work.warmup), total_(work.total()) {}

  // An empty message is a probe, sent until the path from the publisher is known to be open.
  void Take(std::string_view message) {
    if (message.empty()) [[unlikely]]
      return reached_.store(true);
    if (message.size() != size_ || std::memcmp(message.data(), &next_, sizeof(next_)) != 0 ||
        std::memcmp(message.data() + size_ - sizeof(next_), &next_, sizeof(next_)) != 0) {
      Die("message " + std::to_string(next_) + " was lost, repeated or damaged");
    }
    if (++next_ == total_) finished_ns_ = NowNs();
    if (next_ % 16 == 0 || next_ == warmup_ || next_ == total_)
      progress_.store(next_, std::memory_order_release);
  }

  // For the thread that calls Take.
  uint64_t received() const { return next_; }
  // For anyone. Progress lags by under 16, except at the ends of the warm-up and of the run.
  bool reached() const { return reached_; }
  uint64_t progress() const { return progress_; }
  int64_t finished_ns() const { return finished_ns_; }

 private:
  const size_t size_;
  const uint64_t warmup_;
  const uint64_t total_;
  uint64_t next_ = 0;
  std::atomic<bool> reached_ = false;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<int64_t> finished_ns_ = 0;
};

class Endpoint {
 public:
  virtual ~Endpoint() = default;

  virtual void Publish(std::string_view message) = 0;
  // Sends whatever Publish has only buffered.
  virtual void Flush() {}
  // Gives the checker what has arrived. It may wait a few milliseconds for that, and no longer.
  virtual void Receive() = 0;
};

class System {
 public:
  virtual ~System() = default;

  // The path that the messages take, to be named beside the figures.
  virtual std::string device() const = 0;
  // Runs the middle process until `stop`, which also interrupts its system calls. A system whose
  // server is another program has nothing to do here.
  virtual void Relay(const Work& /*work*/, const std::atomic<bool>& /*stop*/) {}
  // It subscribes if it has a checker.
  virtual std::unique_ptr<Endpoint> Connect(const Work& work, bool publishes, Checker* checker) = 0;
};

// `system` is copied by fork, so it must have started no thread.
int RunWorkload(System& system, int argc, char** argv);

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_PEERS_WORKLOAD_H_
