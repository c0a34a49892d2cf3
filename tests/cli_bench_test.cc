// `xrcbus bench` measures what it says. No test here depends on how fast anything is.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// The parameter is the kind of benchmark.
class Bench : public testing::TestWithParam<const char*> {
 protected:
  static Arguments With(Arguments arguments) {
    arguments.insert(arguments.begin(), {"bench", GetParam(), "--timeout", "100"});
    return arguments;
  }

  std::vector<Json> Measure(Arguments arguments) {
    arguments.emplace_back("--json");
    const Outcome outcome = broker_.Run(With(arguments));
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.err, "");
    return Json::ParseLines(outcome.out);
  }

  // A run that would take hours, once it is under way.
  std::unique_ptr<Process> StartLongRun() {
    const auto witness = broker_.Subscribe({"b", "--count", "1"});
    auto bench =
        broker_.Start(With({"--subject", "b", "--rate", "100", "--count", "1e6", "--warmup", "0"}));
    EXPECT_EQ(witness->Wait(), 0) << *bench;
    return bench;
  }

  BrokerProcess broker_;
};
INSTANTIATE_TEST_SUITE_P(Of, Bench, testing::Values("latency", "throughput"),
                         [](const auto& test) { return test.param; });

TEST_P(Bench, SendsWhatItReportsAtEachSize) {
  const std::vector<Json> results =
      Measure({"--size", "0,3,64,1MiB", "--count", "20", "--warmup", "5"});
  ASSERT_EQ(results.size(), 4);
  EXPECT_EQ(results[3]["size"].integer(), 1 << 20);
  const Json stats = broker_.Stats();
  EXPECT_EQ(stats["delivered"].integer(), 4 * 25);
  EXPECT_EQ(stats["published_bytes"].integer(), 25 * (3 + 64 + (1 << 20)));
  for (const Json& result : results) {
    EXPECT_EQ(result["device"].text(), stats["clients"].items().at(0)["device"].text());
    EXPECT_EQ(result["transport"].text(), "xrc");
    EXPECT_NEAR(result["msgs_per_s"].number() * result["seconds"].number(), 20, 0.5);
    EXPECT_EQ(result.has("p50_us"), result["benchmark"].text() == "latency");
  }
}

TEST_P(Bench, SweepsIntoATableThatNamesTheDevice) {
  const Outcome outcome = broker_.Run(With({"--sweep", "--count", "2", "--transports", "rc"}));
  EXPECT_THAT(outcome.out, ContainsRegex("over rc on [a-z].*delivered/s.*16 B +2 .*1 MiB +2 "))
      << outcome;
}

TEST_P(Bench, KeepsToItsRate) {
  const Json result = Measure({"--rate", "1000", "--count", "101", "--spin"}).at(0);
  EXPECT_GE(result["seconds"].number(), 0.1);
  EXPECT_EQ(result["waiting"].text(), "spin");
  double below = 0;
  for (const char* name :
       {"min_us", "p50_us", "p90_us", "p99_us", "p999_us", "p9999_us", "max_us"}) {
    EXPECT_GE(result[name].number(), below) << name;
    below = result[name].number();
  }
}

// All are due within 20 microseconds, so the last one's latency is nearly the whole run's time.
// Counted from the actual send, it would leave out the wait to be sent.
TEST_P(Bench, CountsLatencyFromWhenAMessageWasDue) {
  const Json result = Measure({"--rate", "1e9", "--count", "20000", "--size", "1KiB"}).at(0);
  EXPECT_NEAR(result["max_us"].number(), result["seconds"].number() * 1e6, 21);
}

TEST_P(Bench, FailsOnAMessageOutOfSequence) {
  const auto bench = StartLongRun();
  ASSERT_EQ(broker_.Run({"pub", "b", std::string(64, 'x')}).status, 0);
  EXPECT_EQ(bench->Wait(), 1);
  EXPECT_THAT(bench->err(), HasSubstr("something else arrived in place of message"));
  EXPECT_EQ(bench->out(), "");
}

TEST_P(Bench, FailsWhenTheBrokerDies) {
  const auto bench = StartLongRun();
  broker_.process().Signal(SIGKILL);
  EXPECT_EQ(bench->Wait(), 1) << *bench;
  EXPECT_EQ(bench->out(), "");
}

TEST_P(Bench, LeavesNothingBehindOnCtrlC) {
  const auto bench = StartLongRun();
  bench->Signal(SIGINT);
  EXPECT_EQ(bench->Wait(), 1);
  EXPECT_EQ(bench->err(), "xrcbus: interrupted\n");
  EXPECT_TRUE(Eventually([&] { return broker_.Stats()["clients"].size() == 1; }));
  EXPECT_EQ(broker_.Stats()["resumable_sessions"].integer(), 0);
}

TEST(BenchFanOut, CountsEverySubscribersDeliveries) {
  const BrokerProcess broker;
  const Outcome outcome =
      broker.Run({"bench", "throughput", "--subscribers", "3", "--count", "10000", "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome;
  const Json result = Json::Parse(outcome.out);
  EXPECT_NEAR(result["msgs_per_s"].number() / result["published_per_s"].number(), 3, 0.01);
  EXPECT_EQ(broker.Stats()["delivered"].integer(), 3 * 11'000);
}

}  // namespace
}  // namespace xrcbus::test
