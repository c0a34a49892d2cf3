// The parts of the server that need no process. tests/operate has the rest.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "server/log_limiter.h"
#include "server/metrics.h"
#include "server/spelling.h"
#include "server/units.h"

namespace xrcbus::server {
namespace {

using broker::LogLevel;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(UnitsTest, ReadsSizes) {
  const std::vector<std::pair<const char*, size_t>> sizes = {{"0", 0},
                                                             {"4096", 4096},
                                                             {"12 bytes", 12},
                                                             {"64MiB", 64 << 20},
                                                             {"64mib", 64 << 20},
                                                             {"64M", 64 << 20},
                                                             {" 64 MB ", 64000000},
                                                             {"1.5GiB", 3 << 29},
                                                             {"1.1kB", 1100},
                                                             {"2TiB", size_t{2} << 40}};
  for (const auto& [text, bytes] : sizes) {
    EXPECT_EQ(ParseSize(text).value_or(1), bytes) << text;
    EXPECT_EQ(ParseSize(FormatSize(bytes)).value_or(1), bytes) << text;
  }
}

TEST(UnitsTest, RefusesWhatIsNotPlainlyASize) {
  for (const char* text : {"", "MiB", "-1", "1,024", "1,5 GB", "1.024", "1 024", "1e3", "0x10",
                           "1.2.3M", "64 MiBs", "1M1K", "2s", "nan", "99999999999TiB"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  }
}

TEST(UnitsTest, ReadsTimes) {
  const std::vector<std::pair<const char*, core::Duration>> times = {
      {"0", seconds(0)},
      {"2s", seconds(2)},
      {"2 Seconds", seconds(2)},
      {"0.25s", milliseconds(250)},
      {"50us", microseconds(50)},
      {"50 \u00b5s", microseconds(50)},
      {"1m30s", seconds(90)},
      {"1 h 1 min", seconds(3660)},
      {"forever", core::Duration::max()}};
  for (const auto& [text, time] : times) {
    EXPECT_EQ(ParseTime(text).value_or(seconds(-1)), time) << text;
    EXPECT_EQ(ParseTime(FormatTime(time)).value_or(seconds(-1)), time) << text;
  }
}

TEST(UnitsTest, RefusesWhatIsNotPlainlyATime) {
  for (const char* text : {"", "2", "1m30", "s", "-1s", "1,5s", "2MiB", "1:30", "99999999999h"}) {
    EXPECT_FALSE(ParseTime(text).ok()) << text;
  }
}

TEST(UnitsTest, CountsAreWholeAndNotNegative) {
  EXPECT_EQ(ParseCount(" 16 ").value_or(0), 16U);
  for (const char* text : {"", "-1", "1.5", "4k", "four", "99999999999999999999"}) {
    EXPECT_FALSE(ParseCount(text).ok()) << text;
  }
}

TEST(SpellingTest, FindsWhatWasMeant) {
  const std::vector<std::string_view> keys = {"backlog", "max-payload", "shard-tokens", "shards"};
  EXPECT_EQ(Nearest("shard", keys), "shards");
  EXPECT_EQ(Nearest("SHRADS", keys), "shards");
  EXPECT_EQ(Nearest("payload", keys), "max-payload");
  EXPECT_EQ(Nearest("shardTokens", keys), "shard-tokens");
}

TEST(LogLimiterTest, AFloodIsCountedAndHidesNoOtherKind) {
  const LogLimiter::Kind flood = {LogLevel::kInfo, "client"};
  const core::Time start;
  LogLimiter limiter;
  int admitted = 0;
  for (int i = 0; i < 10; ++i) admitted += limiter.Admit(flood, 3, start) ? 1 : 0;
  EXPECT_EQ(admitted, 3);
  EXPECT_TRUE(limiter.Admit({LogLevel::kInfo, "repair"}, 3, start));
  EXPECT_TRUE(limiter.Admit({LogLevel::kError, "client"}, 3, start));

  const core::Time end = start + LogLimiter::kWindow;
  EXPECT_THAT(limiter.Expire(end - milliseconds(1)), IsEmpty());
  const auto omissions = limiter.Expire(end);
  ASSERT_EQ(omissions.size(), 1U);
  EXPECT_EQ(omissions[0].kind, flood);
  EXPECT_EQ(omissions[0].lines, 7U);
  EXPECT_TRUE(limiter.Admit(flood, 3, end));
}

TEST(MetricsTest, LargeCountersAreExact) {
  const broker::Stats stats = {.traffic = {.published_bytes = 1234567890123457}};
  EXPECT_THAT(ToMetrics(stats), HasSubstr("\nxrcbus_published_bytes_total 1234567890123457"));
}

TEST(MetricsTest, ANameCannotLeaveItsLabel) {
  const broker::Stats stats = {
      .clients = {{.id = 7, .name = "a\"} 1\nforged\\\xff", .transport = "rc"}}};
  EXPECT_THAT(ToMetrics(stats), HasSubstr(R"({id="7",name="a\"} 1?forged\\?",user="",)"));
}

TEST(MetricsTest, OnlyTheWorstSubscriptionsHaveSeriesAndTheirPatternsStayText) {
  broker::Stats stats = {.clients = {{.id = 7, .name = "feed"}}};
  broker::SubscriptionList first;
  broker::SubscriptionList second;
  for (uint32_t id = 1; id <= 1000; ++id) {
    first.Add(7, {.id = id, .pattern = "a"}, {.messages = 1, .time = milliseconds(id * 10)}, 0,
              true);
  }
  const broker::SubscriptionSpec odd = {.id = 1001, .pattern = "b\"}\xff", .queue = "w\\"};
  first.Add(7, odd, {.messages = 2, .time = seconds(6), .stuck = true}, 0, true);
  second.Add(7, odd, {.messages = 3, .time = seconds(5), .stuck = true}, 0, false);
  stats.subscriptions.Merge(first);
  stats.subscriptions.Merge(second);

  const std::string text = ToMetrics(stats);
  EXPECT_THAT(text, HasSubstr("\nxrcbus_subscriptions 1001"));
  EXPECT_THAT(text, HasSubstr("\nxrcbus_stuck_subscriptions 1"));
  EXPECT_THAT(text, HasSubstr("\nxrcbus_lag_messages 1005"));
  EXPECT_THAT(text, HasSubstr(R"(lag_messages{id="7",name="feed",subscription="1001",)"
                              R"(pattern="b\"}?",group="w\\",policy=")"));
  const std::vector<broker::SubscriptionStats> worst = stats.subscriptions.Worst();
  ASSERT_EQ(worst.size(), broker::SubscriptionList::kMaxListed);
  EXPECT_EQ(worst.front().lag.messages, 5U) << "the stuck one, over both shards";
  EXPECT_THAT(text, HasSubstr(R"(subscription="902")"));
  EXPECT_THAT(text, testing::Not(HasSubstr(R"(subscription="901")")));
}

TEST(Metrics, HaveSeriesForABoundedNumberOfClientsAndTheSlowOnesFirst) {
  broker::Stats stats;
  for (uint64_t id = 1; id <= 1000; ++id) stats.clients.push_back({.id = id});
  stats.clients.back().traffic.slow_subscriptions = 1;
  const std::string text = ToMetrics(stats);
  EXPECT_THAT(text, HasSubstr(R"(client_pending_bytes{id="1000")"));
  EXPECT_THAT(text, HasSubstr(R"(client_pending_bytes{id="255")"));
  EXPECT_THAT(text, testing::Not(HasSubstr(R"({id="256")")));
}

}  // namespace
}  // namespace xrcbus::server
