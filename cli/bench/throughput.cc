// A publisher and its subscribers, each a child process. The parent only watches them, through
// shared memory that they touch once for each batch of messages.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/bench/measure.h"
#include "cli/common/console.h"
#include "cli/common/interrupt.h"

namespace xrcbus::cli {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(20);
constexpr size_t kLeastClaimed = size_t{128} << 10;

class SharedText {
 public:
  void Set(const std::string& text) { size_ = text.copy(bytes_.data(), bytes_.size()); }
  std::string Get() const { return {bytes_.data(), size_}; }

 private:
  std::array<char, 1024> bytes_ = {};
  size_t size_ = 0;
};

// One child's. What is not atomic is read only once that child has ended.
struct alignas(128) Slot {
  std::atomic<bool> subscribed = false;
  std::atomic<uint64_t> received = 0;
  // The publisher's first timed publish, or a subscriber's last receipt.
  std::atomic<int64_t> time_ns = 0;
  absl::StatusCode code = absl::StatusCode::kOk;
  SharedText error;
  SharedText device;
  Transport transport = Transport::kRc;
  SharedText fallback_reason;
  Histogram latency;
};

class ThroughputRun {
 public:
  // The first slot is the publisher's.
  ThroughputRun(const Plan& plan, std::span<Slot> slots)
      : plan_(plan), slots_(slots), publisher_(slots[0]), subscribers_(slots.subspan(1)) {}
  ThroughputRun(const ThroughputRun&) = delete;
  ThroughputRun& operator=(const ThroughputRun&) = delete;

  ~ThroughputRun() {
    // A child that is stopped, or held up by someone else's subscriber, cannot leave gracefully.
    constexpr int64_t kGraceNs = 10'000'000'000;
    for (const Child& child : children_) kill(child.pid, SIGTERM);
    for (const int64_t began_ns = NowNs(); !children_.empty(); Reap().IgnoreError()) {
      absl::SleepFor(kWatchInterval);
      if (NowNs() - began_ns < kGraceNs) continue;
      for (const Child& child : children_) kill(child.pid, SIGKILL);
    }
  }

  absl::StatusOr<Result> Run() {
    const pid_t parent = getpid();
    for (Slot& slot : slots_) {
      const pid_t pid = fork();
      if (pid < 0) return SystemError("cannot start a process");
      if (pid == 0) BeChild(slot, parent);
      children_.push_back({pid, &slot});
    }
    Progress progress(plan_);
    while (!children_.empty()) {
      absl::SleepFor(kWatchInterval);
      absl::Status status = progress.Update(LeastReceived(), NowNs());
      if (status.ok()) status = Reap();
      if (!status.ok()) return status;
    }
    return Collect();
  }

 private:
  struct Child {
    pid_t pid;
    Slot* slot;
  };

  [[noreturn]] void BeChild(Slot& slot, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent) _exit(kFailed);
    const absl::Status status = Work(slot);
    slot.code = status.code();
    slot.error.Set(std::string(status.message()));
    _exit(kDone);
  }

  absl::Status Work(Slot& slot) {
    Connection connection = plan_.connection;
    const bool publishes = &slot == &publisher_;
    connection.options.name += publishes ? "-pub" : absl::StrFormat("-sub%d", &slot - &publisher_);
    absl::StatusOr<Client> client = Connect(connection);
    if (!client.ok()) return client.status();
    absl::Status status = publishes ? Publish(*client) : Receive(*client, slot);
    const ConnectionInfo info = client->info();
    slot.device.Set(info.device);
    slot.transport = info.transport;
    slot.fallback_reason.Set(info.fallback_reason);
    return status;
  }

  absl::Status Receive(Client& client, Slot& slot) {
    Receiver receiver(plan_);
    int64_t received_ns = 0;
    const auto time = [&](uint64_t number) {
      if (number < plan_.warmup) return;
      received_ns = NowNs();
      slot.latency.Record(received_ns - publisher_.time_ns - plan_.DueNs(number));
    };
    absl::Status status = plan_.command.rate > 0 ? receiver.Subscribe(client, time)
                                                 : receiver.Subscribe(client, [](uint64_t) {});
    slot.subscribed = status.ok();
    while (status.ok() && receiver.received() < plan_.total()) {
      if (Interrupted()) return absl::CancelledError("interrupted");
      status = client.Poll(kInterruptCheck) == 0 ? client.status() : receiver.status();
      slot.received.store(receiver.received(), std::memory_order_relaxed);
    }
    slot.time_ns = plan_.command.rate > 0 ? received_ns : NowNs();
    if (!status.ok()) return status;
    // A process that leaves takes processor time from those that are still being timed.
    return Await([&] { return LeastReceived() == plan_.total(); }, absl::Milliseconds(10));
  }

  absl::Status Publish(Client& client) {
    constexpr absl::Duration kSoon = absl::Microseconds(200);
    NumberedPayload payload(plan_.size);
    const auto subscribed = [](const Slot& slot) { return slot.subscribed.load(); };
    absl::Status status =
        Await([&] { return std::ranges::all_of(subscribers_, subscribed); }, kSoon);
    if (status.ok()) status = Send(client, payload, 0, plan_.warmup);
    if (status.ok()) status = Await([&] { return LeastReceived() >= plan_.warmup; }, kSoon);
    if (!status.ok()) return status;

    publisher_.time_ns = NowNs();
    status = plan_.command.rate > 0 ? SendPaced(client, payload)
                                    : Send(client, payload, plan_.warmup, plan_.total());
    return status.ok() ? Leave(client) : status;
  }

  absl::Status Send(Client& client, NumberedPayload& payload, uint64_t begin, uint64_t end) const {
    const std::string_view subject = plan_.subject;
    const bool in_place = plan_.size >= kLeastClaimed && !plan_.command.copy;
    for (uint64_t number = begin; number < end; ++number) {
      absl::Status status =
          in_place ? SendInPlace(client, number) : client.Publish(subject, payload.Stamp(number));
      if (!status.ok()) [[unlikely]]
        return status;
      if (number % 64 == 0 && Interrupted()) return absl::CancelledError("interrupted");
    }
    return absl::OkStatus();
  }

  absl::Status SendInPlace(Client& client, uint64_t number) const {
    absl::StatusOr<Claim> claim = client.ClaimPayload(plan_.subject, plan_.size);
    if (!claim.ok()) return claim.status();
    NumberedPayload::Stamp(claim->payload(), number);
    return claim->Commit();
  }

  absl::Status SendPaced(Client& client, NumberedPayload& payload) const {
    const int64_t began_ns = publisher_.time_ns;
    for (uint64_t number = plan_.warmup; number < plan_.total();) {
      if (Interrupted()) return absl::CancelledError("interrupted");
      const int64_t early_ns = began_ns + plan_.DueNs(number) - NowNs();
      if (early_ns > 0) {
        // Polling also sends what the client has packed.
        client.Poll(std::clamp(absl::Nanoseconds(early_ns - kPacingSpinNs), absl::ZeroDuration(),
                               kInterruptCheck));
        continue;
      }
      if (absl::Status status = Send(client, payload, number, number + 1); !status.ok())
        return status;
      ++number;
    }
    return absl::OkStatus();
  }

  // The parent interrupts a child whose fellows fail or stall.
  static absl::Status Await(const std::function<bool()>& condition, absl::Duration pause) {
    while (!condition()) {
      if (Interrupted()) return absl::CancelledError("interrupted");
      absl::SleepFor(pause);
    }
    return absl::OkStatus();
  }

  uint64_t LeastReceived() const {
    uint64_t least = plan_.total();
    for (const Slot& slot : subscribers_) least = std::min(least, slot.received.load());
    return least;
  }

  // Forgets the children that have ended, and fails if one of them did.
  absl::Status Reap() {
    absl::Status status;
    std::erase_if(children_, [&](const Child& child) {
      int ending = 0;
      if (waitpid(child.pid, &ending, WNOHANG) == 0) return false;
      status.Update(ending == 0 ? absl::Status(child.slot->code, child.slot->error.Get())
                                : absl::AbortedError(absl::StrFormat(
                                      "the benchmark's process %d died", child.pid)));
      return true;
    });
    return status;
  }

  Result Collect() const {
    // A run counts under the slowest transport that any of it had.
    const Slot& shown = *std::ranges::max_element(slots_, {}, &Slot::transport);
    Result result = {shown.device.Get(), shown.transport, shown.fallback_reason.Get()};
    for (const Slot& slot : subscribers_) {
      result.elapsed_ns = std::max(result.elapsed_ns, slot.time_ns - publisher_.time_ns);
      result.latency.Merge(slot.latency);
    }
    return result;
  }

  const Plan& plan_;
  std::span<Slot> slots_;
  Slot& publisher_;
  std::span<Slot> subscribers_;
  std::vector<Child> children_;  // Those not yet waited for.
};

}  // namespace

absl::StatusOr<Result> MeasureThroughput(const Plan& plan) {
  // If SIGCHLD is inherited as ignored, children vanish with their exit status.
  std::signal(SIGCHLD, SIG_DFL);
  const size_t count = 1 + plan.command.subscribers;
  const size_t bytes = count * sizeof(Slot);
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return SystemError("cannot map memory for the benchmark's processes");
  const absl::Cleanup unmap = [&] { munmap(memory, bytes); };
  const std::span slots(static_cast<Slot*>(memory), count);
  std::uninitialized_default_construct(slots.begin(), slots.end());
  return ThroughputRun(plan, slots).Run();
}

}  // namespace xrcbus::cli
