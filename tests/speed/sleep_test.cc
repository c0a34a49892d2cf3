// Both ends sleep when idle, and never sleep through a message.
//
// The tests read the kernel's account of each thread, not a stopwatch. A thread that only waits for
// a core is not asleep, so a loaded machine cannot fail them.

#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "tests/support/broker_process.h"
#include "xrcbus/client.h"

namespace xrcbus::test {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

struct Threads {
  bool asleep = true;     // All of them.
  uint64_t switches = 0;  // How often one has left a core.
};

std::filesystem::directory_iterator Tasks(pid_t process) {
  return std::filesystem::directory_iterator("/proc/" + std::to_string(process) + "/task");
}

// A process's threads, but for the caller.
Threads Observe(pid_t process) {
  Threads threads;
  for (const auto& task : Tasks(process)) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::ifstream status(task.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State:")) threads.asleep &= line.ends_with("(sleeping)");
      if (line.find("ctxt_switches:") != std::string::npos)
        threads.switches += std::stoull(line.substr(line.find(':') + 1));
    }
  }
  return threads;
}

// Whether every other thread of the broker and of this process slept through a short wait.
bool EverythingSleeps(pid_t broker) {
  const auto observe = [broker] {
    const Threads theirs = Observe(broker);
    const Threads ours = Observe(getpid());
    return Threads{theirs.asleep && ours.asleep, theirs.switches + ours.switches};
  };
  const Threads before = observe();
  // Longer than a packed tail waits, and shorter than the timers that would hide a lost wake-up.
  std::this_thread::sleep_for(milliseconds(3));
  if (!before.asleep) return false;
  const Threads after = observe();
  return after.asleep && after.switches == before.switches;
}

enum class Waits { kInPoll, kOnDescriptor };

// A client that receives its own messages.
class Echo {
 public:
  Echo(const BrokerProcess& broker, Transports transports, Waits waits, absl::Duration spin)
      : client_(Client::Connect(
                    broker.address(),
                    {.transports = transports, .connect_timeout = absl::Minutes(1), .spin = spin})
                    .value()),
        fd_(waits == Waits::kOnDescriptor ? client_.fd() : -1) {
    EXPECT_TRUE(client_.Subscribe("*", [this](const Message&) { ++received_; }).ok());
  }

  uint64_t received() const { return received_; }
  // The number of the message that is on its way, or zero.
  uint64_t awaited() const { return sent_ > received_ ? sent_.load() : 0; }

  void Send() {
    // Enough subjects to reach both shards, and so over RC the queue between them.
    EXPECT_TRUE(client_.Publish(std::to_string(sent_ % 7), "tick").ok());
    ++sent_;
  }

  void Wait() {
    if (fd_ < 0) {
      client_.Poll(absl::Seconds(2));
      return;
    }
    pollfd readable = {.fd = fd_, .events = POLLIN};
    if (poll(&readable, 1, 2000) > 0) client_.Poll(absl::ZeroDuration());
  }

  void AwaitAll() {
    for (const auto deadline = Clock::now() + kPatience; received_ < sent_; Wait())
      ASSERT_LT(Clock::now(), deadline);
  }

 private:
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<uint64_t> received_ = 0;
  Client client_;
  const int fd_;
};

// On one core the two ends would take turns, and never race.
void SeparateFrom(pid_t broker) {
  cpu_set_t theirs;
  ASSERT_EQ(sched_getaffinity(0, sizeof(theirs), &theirs), 0);
  if (CPU_COUNT(&theirs) < 2) return;
  const int core = sched_getcpu();
  cpu_set_t ours;
  CPU_ZERO(&ours);
  CPU_SET(core, &ours);
  CPU_CLR(core, &theirs);
  sched_setaffinity(0, sizeof(ours), &ours);
  for (const auto& task : Tasks(broker))
    sched_setaffinity(std::stoi(task.path().filename()), sizeof(theirs), &theirs);
}

void ExpectNoLostWakeUp(pid_t broker, Echo& echo) {
  const size_t count = StressCount(5000);
  std::atomic<bool> finished = false;
  const std::jthread application([&] {
    SeparateFrom(broker);
    std::minstd_rand random(count);
    // So that messages come before, while and after an end goes to sleep.
    const auto dawdle = [&](uint32_t longest_ns) {
      const auto due = Clock::now() + std::chrono::nanoseconds(random() % longest_ns);
      while (Clock::now() < due) {
      }
    };
    for (size_t i = 0; i < count && !testing::Test::HasFailure(); ++i) {
      dawdle(4000);
      echo.Send();
      dawdle(1500);
      echo.AwaitAll();
    }
    finished = true;
  });
  while (!finished) {
    const uint64_t awaited = echo.awaited();
    std::this_thread::sleep_for(milliseconds(1));
    if (awaited == 0 || echo.awaited() != awaited) continue;
    ASSERT_FALSE(EverythingSleeps(broker) && echo.awaited() == awaited)
        << "every thread sleeps while message " << awaited << " is on its way";
  }
  EXPECT_EQ(echo.received(), count);
}

class Sleep : public testing::TestWithParam<std::tuple<Transports, Waits>> {
 protected:
  Echo Connect(const BrokerProcess& broker, absl::Duration spin) {
    return {broker, std::get<Transports>(GetParam()), std::get<Waits>(GetParam()), spin};
  }
};

TEST_P(Sleep, AnIdleBrokerAndClientWakeOnlyForTimers) {
  // For a whole process. Heartbeats, housekeeping and a sanitizer's thread come to about half.
  constexpr double kWakeUpsPerSecond = 40;
  BrokerProcess broker({"--shards", "2"});
  Echo echo = Connect(broker, ClientOptions().spin);
  for (int i = 0; i < 100; ++i) echo.Send();
  echo.AwaitAll();
  std::jthread application([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) echo.Wait();
  });

  const std::vector<pid_t> processes = {broker.process().pid(), getpid()};
  std::string seen;
  EXPECT_TRUE(Eventually([&] {
    const Clock::time_point began = Clock::now();
    std::map<pid_t, Threads> before;
    for (const pid_t process : processes) before[process] = Observe(process);
    std::this_thread::sleep_for(milliseconds(500));
    return std::ranges::all_of(processes, [&](pid_t process) {
      const Threads after = Observe(process);
      const double rate = (after.switches - before[process].switches) /
                          std::chrono::duration<double>(Clock::now() - began).count();
      seen = std::string(process == getpid() ? "the client" : "the broker") +
             (after.asleep ? " woke " + std::to_string(rate) + " times a second" : " is running");
      return before[process].asleep && after.asleep && rate <= kWakeUpsPerSecond;
    });
  })) << seen;
  // It is what the next tests take for a lost wake-up, so it must be possible to see.
  EXPECT_TRUE(Eventually([&] { return EverythingSleeps(processes[0]); }));
  application.request_stop();
  echo.Send();
}

// In each of these, the other end spins for long enough to answer at once.
TEST_P(Sleep, TheBrokerLosesNoWakeUpBetweenSpinningAndSleeping) {
  BrokerProcess broker({"--shards", "2", "--spin", "2us"});
  Echo echo = Connect(broker, absl::Microseconds(200));
  ExpectNoLostWakeUp(broker.process().pid(), echo);
}

TEST_P(Sleep, TheClientLosesNoWakeUpBetweenSpinningAndSleeping) {
  BrokerProcess broker({"--spin", "200us"});
  Echo echo = Connect(broker, absl::ZeroDuration());
  ExpectNoLostWakeUp(broker.process().pid(), echo);
}

INSTANTIATE_TEST_SUITE_P(
    , Sleep,
    testing::Combine(testing::Values(Transports::kXrcOnly, Transports::kRcOnly),
                     testing::Values(Waits::kInPoll, Waits::kOnDescriptor)),
    [](const auto& test) {
      return std::string(std::get<0>(test.param) == Transports::kXrcOnly ? "Xrc" : "Rc") +
             (std::get<1>(test.param) == Waits::kInPoll ? "InPoll" : "OnDescriptor");
    });

}  // namespace
}  // namespace xrcbus::test
