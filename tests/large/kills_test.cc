// A process is killed at each of its work requests in turn, while a large message is on its way.

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <tuple>

#include "softrdma/faults.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

constexpr int kKilled = 128 + SIGKILL;

// The transport, and whether messages go by descriptor.
class LargeTransfer : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  static bool one_sided() { return std::get<1>(GetParam()); }
  static ProcessOptions KilledAt(int send) {
    return {.environment = {{"SOFTRDMA_FAULTS", "kill:post_send@" + std::to_string(send)}}};
  }
  static Arguments Over(Arguments arguments) {
    arguments.insert(arguments.end(), {"--transports", std::get<0>(GetParam())});
    return arguments;
  }
  static std::string Payload() {
    std::string payload;
    while (payload.size() < 300'000) payload += std::to_string(payload.size()) + " ";
    return payload;
  }

  // Ends the test's traffic, and gives how many large messages the neighbour got. Each was whole.
  size_t WholeMessages() {
    EXPECT_EQ(broker_.Run(Over({"pub", "large", "the end"})).status, 0);
    EXPECT_TRUE(neighbour_->WaitForOut("the end")) << *neighbour_;
    const std::string out = neighbour_->out();
    std::string expected;
    const size_t count = out.size() / payload_.size();
    for (size_t i = 0; i < count; ++i) expected += payload_ + "\n";
    EXPECT_TRUE(out == expected + "the end\n");
    EXPECT_EQ(broker_.Stats()["payloads_served"].integer() > 0, one_sided());
    EXPECT_EQ(neighbour_->Terminate(), 0) << *neighbour_;
    EXPECT_EQ(neighbour_->err().find("connect"), std::string::npos) << *neighbour_;
    return count;
  }

  const std::string payload_ = Payload();
  const Arguments publish_ = Over({"pub", "large", "--file", TempFile("payload", payload_)});
  const BrokerProcess broker_{one_sided() ? Arguments{} : Arguments{"--large-memory", "0"}};
  const std::unique_ptr<Process> neighbour_ =
      broker_.Subscribe(Over({"large", "--format", "raw", "--stall-timeout", "0"}));
};
INSTANTIATE_TEST_SUITE_P(Over, LargeTransfer,
                         testing::Combine(testing::Values("xrc", "rc"), testing::Bool()),
                         [](const auto& each) {
                           return std::get<0>(each.param) +
                                  (std::get<1>(each.param) ? "_read" : "_frames");
                         });

TEST_P(LargeTransfer, AKilledPublisherDeliversAllOfItsMessageOrNone) {
  size_t runs = 1;
  for (int status = 0; (status = broker_.Run(publish_, KilledAt(runs)).status) != 0; ++runs)
    ASSERT_EQ(status, kKilled) << "at send " << runs;
  const size_t whole = WholeMessages();
  EXPECT_GE(whole, 1);
  EXPECT_GT(runs - whole, one_sided() ? 2 : 10) << "too few died part-way";
}

TEST_P(LargeTransfer, AKilledSubscriberCostsItsNeighbourNothing) {
  constexpr size_t kEach = 4;
  size_t published = 0;
  for (int send = 1;; ++send) {
    const auto victim =
        broker_.Start(Over({"sub", "large", "--format", "raw", "--count", std::to_string(kEach)}),
                      KilledAt(send));
    if (victim->WaitForErr("subscribed to")) {
      for (size_t i = 0; i < kEach; ++i, ++published) ASSERT_EQ(broker_.Run(publish_).status, 0);
    }
    if (victim->Wait() == 0) break;
    ASSERT_EQ(victim->Wait(), kKilled) << *victim;
  }
  EXPECT_GT(published, kEach) << "none died after it had subscribed";
  EXPECT_EQ(WholeMessages(), published);
}

// A process with the usual memlock limit leaves that to its queues and buffers.
TEST_P(LargeTransfer, GoesInFramesOrSmallReadsWhereLittleCanBeLocked) {
  rlimit limit = {};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const rlimit usual = {std::min<rlim_t>(8 << 20, limit.rlim_max), limit.rlim_max};
  setrlimit(RLIMIT_MEMLOCK, &usual);
  const ProcessOptions locked = {.environment = {{"SOFTRDMA_FAULTS", "memlock=8388608"}}};
  const auto reader = broker_.Start(Over({"sub", "large", "--format", "raw"}), locked);
  ASSERT_TRUE(reader->WaitForErr("subscribed to"));
  EXPECT_EQ(broker_.Run(publish_, locked).status, 0);
  setrlimit(RLIMIT_MEMLOCK, &limit);
  EXPECT_EQ(broker_.Stats()["payloads_fetched"].integer(), 0);
  EXPECT_EQ(broker_.Run(publish_).status, 0);
  EXPECT_TRUE(reader->WaitForOut(payload_ + "\n" + payload_ + "\n"));
  const softrdma::Counters counters = softrdma::ReadCountersOf(reader->pid()).value();
  EXPECT_LT(counters.registered_bytes, 2 << 20);
  EXPECT_EQ(counters.read_bytes, one_sided() ? payload_.size() : 0);
  EXPECT_EQ(WholeMessages(), 2);
}

}  // namespace
}  // namespace xrcbus::test
