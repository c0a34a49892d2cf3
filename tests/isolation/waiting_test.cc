// Nobody waits behind a stranger, and current values are current.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "core/base/text.h"
#include "tests/isolation/watched_broker.h"
#include "tests/nats/peer.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using core::Cat;
using ::testing::IsEmpty;

constexpr absl::Duration kWait = absl::Milliseconds(kPatience.count());

[[nodiscard]] bool PollUntil(Client& client, const std::function<bool()>& condition) {
  for (const absl::Time end = absl::Now() + kWait; !condition() && absl::Now() < end;) {
    client.Poll(absl::Milliseconds(10));
  }
  return condition();
}

// A message of `size` bytes on a subject of its own reaches an SDK client and a NATS client, from
// each of them.
void ExpectToPass(WatchedBroker& broker, size_t size) {
  const std::string payload(size, 'b');
  Client client = broker.Connect();
  Peer stock = Peer::Connect(broker.nats_port());
  size_t received = 0;
  Must(
      client.Subscribe("bystander", [&](const Message& m) { received += m.payload() == payload; }));
  ASSERT_THAT(stock.Exchange("SUB bystander 1\r\n"), IsEmpty());
  stock.Send(Pub("bystander", payload));
  EXPECT_TRUE(stock.Next().ends_with(payload));
  EXPECT_TRUE(PollUntil(client, [&] { return received == 1; }));
  Must(client.Publish("bystander", payload, {.timeout = kWait}));
  EXPECT_TRUE(PollUntil(client, [&] { return received == 2; }));
  EXPECT_TRUE(stock.Next().ends_with(payload));
}

TEST(Waiting, PublishersBehindAStalledSubscriberHoldUpNobodyElse) {
  constexpr int kPublishers = 16;
  constexpr int kFill = 2;  // As many as a subscription takes by default.
  WatchedBroker broker;
  Client stalled = broker.Connect();
  int handled = 0;
  Must(stalled.Subscribe("big", [&](const Message&) { ++handled; },
                         {.on_slow = SlowPolicy::kBlock, .stall_timeout = absl::ZeroDuration()}));
  const std::string payload(8 * kMiB, 'x');
  for (int i = 0; i < kFill; ++i) Must(stalled.Publish("big", payload));
  Must(stalled.Flush(kWait));
  std::vector<std::jthread> publishers;
  publishers.reserve(kPublishers);
  for (int i = 0; i < kPublishers; ++i) {
    publishers.emplace_back([&] {
      Client publisher = broker.Connect();
      EXPECT_TRUE(publisher.Publish("big", payload, {.timeout = kWait}).ok());
      EXPECT_TRUE(publisher.Flush(kWait).ok());
    });
  }
  ASSERT_TRUE(Eventually([&] { return broker.Stats()["credit_stalls"].integer() >= kPublishers; }));
  ExpectToPass(broker, 32768);
  ExpectToPass(broker, 8 * kMiB);
  EXPECT_TRUE(PollUntil(stalled, [&] { return handled == kPublishers + kFill; })) << handled;
}

TEST(Waiting, AWorkerThatPublishesWhatItGetsDoesNotDeadlock) {
  constexpr int kSources = 18;
  constexpr int kEach = 3;
  WatchedBroker broker;
  Client worker = broker.Connect();
  Client second = broker.Connect();
  int handled = 0;
  std::deque<std::string> results;
  const Subscription jobs = Must(
      worker.Subscribe("in", [&](const Message& job) { results.emplace_back(job.payload()); },
                       {.on_slow = SlowPolicy::kBlock, .stall_timeout = absl::ZeroDuration()}));
  const std::string payload(8 * kMiB, 'x');
  std::vector<std::jthread> sources;
  sources.reserve(kSources);
  for (int i = 0; i < kSources; ++i) {
    sources.emplace_back([&] {
      Client source = broker.Connect();
      for (int n = 0; n < kEach; ++n)
        EXPECT_TRUE(source.Publish("in", payload, {.timeout = kWait}).ok());
      EXPECT_TRUE(source.Flush(kWait).ok());
    });
  }
  EXPECT_TRUE(PollUntil(worker, [&] {
    for (; !results.empty(); results.pop_front(), ++handled) {
      Must(second.Publish("out", results.front(), {.timeout = kWait}));
      Must(second.Flush(kWait));
    }
    return handled == kSources * kEach;
  }));
  EXPECT_EQ(jobs.lost(), 0);
}

TEST(Waiting, NatsClientsThatStopInsideAMessageHoldUpNobody) {
  WatchedBroker broker;
  std::vector<Peer> peers;
  for (const size_t sent : {1, 8'000'000}) {
    for (int i = 0; i < 16; ++i) {
      peers.push_back(Peer::Connect(broker.nats_port()));
      peers.back().Send("PUB a 8388000\r\n" + std::string(sent, 'x'));
    }
    ExpectToPass(broker, 100'000);
  }
  ExpectToPass(broker, 8 * kMiB);
  EXPECT_LT(broker.Used("gateway-memory"), 32 * kMiB);

  Peer reader = Peer::Connect(broker.nats_port());
  ASSERT_THAT(reader.Exchange("SUB a 1\r\n"), IsEmpty());
  EXPECT_THAT(peers.back().Exchange(std::string(388'000, 'x') + "\r\n"), IsEmpty());
  EXPECT_TRUE(reader.Next() == "MSG a 1 8388000|" + std::string(8'388'000, 'x'));
}

TEST(CurrentValues, ABusySymbolKeepsItsPlaceInLine) {
  constexpr int kSymbols = 5000;
  WatchedBroker broker;
  Client reader = broker.Connect();
  Client writer = broker.Connect();
  std::map<std::string, int> deliveries;
  Must(reader.Subscribe("md.*", [&](const Message& m) { ++deliveries[std::string(m.subject())]; },
                        {.on_slow = SlowPolicy::kConflate}));
  // Each round updates every symbol, and the busy one last, while the reader takes about a tenth.
  const std::string quote(100, 'q');
  const auto run_until_last_symbol_comes = [&](int times) {
    for (int rounds = 0; deliveries[Cat("md.", kSymbols - 1)] < times; ++rounds) {
      ASSERT_LT(rounds, 10000);
      for (int i = 0; i < kSymbols; ++i) {
        Must(writer.Publish(Cat("md.", i), quote));
        if (i % 10 == 9) Must(writer.Publish("md.busy", quote));
      }
      Must(writer.Flush(kWait));
      reader.Poll(absl::Milliseconds(10), kSymbols / 10);
    }
  };
  run_until_last_symbol_comes(1);
  const int before = deliveries["md.busy"];
  run_until_last_symbol_comes(3);
  EXPECT_GT(deliveries["md.busy"], before);
}

TEST(CurrentValues, LargeMessagesDoNotPushOutSmallLastValues) {
  constexpr int kQuotes = 5000;
  WatchedBroker broker;
  Client client = broker.Connect();
  for (int i = 0; i < kQuotes; ++i) Must(client.Publish(Cat("md.", i), "quote"));
  const std::string large(4 * kMiB, 'x');
  for (int i = 0; i < 110; ++i) Must(client.Publish(Cat("file.", i), large));
  Must(client.Flush(kWait));
  int quotes = 0;
  bool whole = false;
  Must(client.Subscribe("md.*", [&](const Message&) { ++quotes; },
                        {.from = From::kLast, .on_caught_up = [&] { whole = true; }}));
  ASSERT_TRUE(PollUntil(client, [&] { return whole; }));
  EXPECT_EQ(quotes, kQuotes);
}

}  // namespace
}  // namespace xrcbus::test
