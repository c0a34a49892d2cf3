// A spinning client and broker allocate nothing and make no system call for a message.
//
// Both are in this process, so every thread of each is counted. Heartbeats and timers do allocate
// and call, by the clock, so a loaded machine sees more of them among the same messages. The tests
// therefore wait for a long unbroken run of messages with none, which any cost for each message,
// frame or batch of frames would make impossible.

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "broker/broker.h"
#include "tests/speed/meter.h"
#include "tests/support/environment.h"
#include "xrcbus/client.h"

namespace xrcbus::test {
namespace {

constexpr char kSubject[] = "md.xnas.AAPL";

TEST(Meter, SeesOtherThreads) {
  StartCountingSystemCalls();
  std::thread([] {
    const uint64_t calls = SystemCalls();
    const uint64_t allocations = Allocations();
    getppid();
    const std::string text(100, 'x');
    EXPECT_GT(SystemCalls(), calls);
    EXPECT_GT(Allocations(), allocations) << text;
  }).join();
}

class SteadyState : public testing::TestWithParam<Transports> {
 protected:
  void SetUp() override {
    StartCountingSystemCalls();
    ASSERT_EQ(sched_getaffinity(0, sizeof(allowed_), &allowed_), 0);
    if (CPU_COUNT(&allowed_) < 2) GTEST_SKIP() << "two spinning threads need two cores";
    // On one core they would take turns, a time slice for each message.
    MoveToCore(0);
    // The log is small, so that a run of packed messages goes right round it.
    auto broker = broker::Broker::Start(
        {.listen = {"127.0.0.1:0"}, .spin = core::Duration::max(), .retain_bytes = 1 << 20});
    ASSERT_TRUE(broker.ok()) << broker.status();
    broker_ = *std::move(broker);
    MoveToCore(1);
    auto client = Client::Connect(broker_->addresses()[0], {.transports = GetParam(),
                                                            .connect_timeout = absl::Minutes(1),
                                                            .spin = absl::InfiniteDuration()});
    ASSERT_TRUE(client.ok()) << client.status();
    client_.emplace(*std::move(client));
    const auto check = [this](const Message& message) {
      in_order_ &= std::memcmp(message.payload().data(), &received_, sizeof(received_)) == 0;
      ++received_;
    };
    ASSERT_TRUE(client_->Subscribe(kSubject, check).ok());
  }

  void TearDown() override { sched_setaffinity(0, sizeof(allowed_), &allowed_); }

  // Sends `burst` messages and takes them back, again and again, until `wanted` in a row have left
  // `count` as it was. Returns the longest such run.
  uint64_t LongestRun(uint64_t (*count)(), uint64_t burst, uint64_t wanted) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience / 2;
    uint64_t longest = 0;
    uint64_t start = received_;
    for (uint64_t before = count(); longest < wanted;) {
      const uint64_t end = received_ + burst;
      for (uint64_t number = received_; number < end; ++number) {
        std::memcpy(payload_.data(), &number, sizeof(number));
        if (!client_->Publish(kSubject, payload_).ok()) return longest;
      }
      while (received_ < end && std::chrono::steady_clock::now() < deadline)
        client_->Poll(absl::Seconds(1));
      if (received_ < end || !in_order_) return longest;
      if (const uint64_t now = count(); std::exchange(before, now) != now) start = received_;
      longest = std::max(longest, received_ - start);
    }
    return longest;
  }

 private:
  void MoveToCore(int rank) {
    int core = 0;
    while (!CPU_ISSET(core, &allowed_) || rank-- > 0) ++core;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  }

  cpu_set_t allowed_ = {};
  std::unique_ptr<broker::Broker> broker_;
  std::optional<Client> client_;
  std::string payload_ = std::string(64, 'x');
  uint64_t received_ = 0;
  bool in_order_ = true;
};

TEST_P(SteadyState, MessagesSentOneAtATimeAllocateNothing) {
  EXPECT_GE(LongestRun(Allocations, 1, 500), 500U);
}

TEST_P(SteadyState, PackedMessagesAllocateNothing) {
  EXPECT_GE(LongestRun(Allocations, 1000, 10'000), 10'000U);
}

TEST_P(SteadyState, MessagesSentOneAtATimeMakeNoSystemCall) {
  EXPECT_GE(LongestRun(SystemCalls, 1, 500), 500U) << "the last was number " << LastSystemCall();
}

// While it packs, the client's background thread wakes each millisecond to send any tail.
TEST_P(SteadyState, PackedMessagesMakeNoSystemCall) {
  EXPECT_GE(LongestRun(SystemCalls, 300, 3000), 3000U)
      << "the last was number " << LastSystemCall();
}

INSTANTIATE_TEST_SUITE_P(, SteadyState, testing::Values(Transports::kXrcOnly, Transports::kRcOnly),
                         [](const auto& test) {
                           return test.param == Transports::kXrcOnly ? "Xrc" : "Rc";
                         });

}  // namespace
}  // namespace xrcbus::test
