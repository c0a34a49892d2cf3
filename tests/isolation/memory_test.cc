// What the broker holds for a client is within its budgets, counted, and free when the client goes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdio>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "core/base/text.h"
#include "proto/record.h"
#include "tests/isolation/watched_broker.h"
#include "tests/isolation/wire_peer.h"
#include "tests/nats/peer.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using core::Cat;
using ::testing::IsEmpty;

constexpr absl::Duration kWait = absl::Milliseconds(kPatience.count());

bool FullRun() { return StressCount(2) == 2; }

// Each is routed before the next is sent, so that each could take a frame of its own.
void PublishLoneBytes(WatchedBroker& broker, size_t count) {
  Client writer = broker.Connect();
  for (size_t i = 0; i < count; ++i) {
    Must(writer.Publish("lone", "x"));
    Must(writer.Flush(kWait));
  }
}

TEST(Memory, ReplaysThatAreNeverReadDoNotPileUp) {
  WatchedBroker broker;
  Client client = broker.Connect();
  for (int i = 0; i < 8000; ++i) Must(client.Publish("retained", std::string(1000, 'x')));
  Must(client.Flush(kWait));
  for (size_t i = StressCount(10000); i > 0; --i) {
    Must(client.Subscribe(">", [](const Message&) {}, {.from = From::kStart})).Unsubscribe();
  }
  const int64_t counted = broker.Used("backlog") + broker.Used("retain");
  EXPECT_LT(broker.Used("backlog"), broker.Stats()["pools"]["backlog"]["limit"].integer() / 2);
  EXPECT_LT(broker.Growth(), counted * 6 / 5 + 8 * kMiB);
}

TEST(Memory, LoneBytesForAStoppedOlderPeerTakeTheirOwnSize) {
  const size_t count = StressCount(60000);
  WatchedBroker broker;
  WirePeer stopped(broker.address(), RawPeer::Kind::kOlder);
  stopped.Subscribe("lone");
  stopped.AwaitSubscribed();
  PublishLoneBytes(broker, count);
  // The log and the peer each have a copy of 29 bytes. A frame for each would be 16 KiB.
  EXPECT_LT(broker.Growth(), 4 * kMiB + 128 * static_cast<int64_t>(count));

  stopped.StartReading();
  EXPECT_TRUE(Eventually([&] {
    for (int i = 0; i < 100; ++i) stopped.Pump();
    return stopped.received().size() == count * proto::MessageParts{"lone", "", "", "x"}.size();
  }));
}

TEST(Memory, LoneBytesForAStalledUplinkTakeTheirOwnSize) {
  const size_t count = StressCount(60000);
  Port port;
  port.Listen();
  WatchedBroker broker({"--uplink", "nats-leaf://" + port.address(), "--retain", "1MiB"});
  Peer hub = port.Accept();
  hub.Send("INFO {\"leafnode_urls\":[\"127.0.0.1:1\"]}\r\nLS+ lone\r\nLS+ fill\r\n");
  while (hub.Next() != "LS+ $XRCBUS.gap") continue;
  // As much as the sockets and the broker's own buffer take.
  Client writer = broker.Connect();
  size_t filled = 0;
  for (; broker.Stats()["pending_bytes"].integer() < kMiB; ++filled) {
    Must(writer.Publish("fill", std::string(500'000, 'x')));
    Must(writer.Flush(kWait));
  }
  const int64_t before = broker.Growth();
  PublishLoneBytes(broker, count);
  EXPECT_LT(broker.Growth() - before, 4 * kMiB + 128 * static_cast<int64_t>(count));
  for (size_t i = 0; i < filled; ++i) ASSERT_TRUE(hub.Next().starts_with("LMSG fill "));
  for (size_t i = 0; i < count; ++i) ASSERT_EQ(hub.Next(), "LMSG lone 1|x");
}

TEST(Memory, OlderPeersThatStopInsideAMessageStayWithinTheReassemblyBudget) {
  WatchedBroker broker({"--reassembly", "16MiB", "--retain", "1MiB"});
  std::deque<WirePeer> peers;
  for (size_t i = FullRun() ? 40 : 5; i > 0; --i) {
    peers.emplace_back(broker.address(), RawPeer::Kind::kOlder).Publish("big", 8 * kMiB, 10000);
  }
  const auto pump = [](const auto& first, const auto& last) {
    const core::Time end = core::Now() + kPatience;
    for (bool done = false; !done && core::Now() < end;) {
      done = true;
      for (auto peer = first; peer != last; ++peer) done &= peer->Pump();
    }
  };
  pump(peers.begin(), peers.end());
  // Besides the budget: the spool's buffer, which fills if the disk is slow, and each peer's frames
  // on their way through the gateway and the mailbox.
  EXPECT_LT(broker.Growth(), 16 * kMiB + 16 * kMiB + std::ssize(peers) * (384 << 10));
  EXPECT_LT(broker.Used("gateway-memory"), 8 * kMiB);

  // None of it was lost.
  WirePeer reader(broker.address(), RawPeer::Kind::kOlder);
  reader.StartReading();
  reader.Subscribe("big");
  reader.AwaitSubscribed();
  peers.back().Resume();
  pump(peers.end() - 1, peers.end());
  ASSERT_TRUE(Eventually([&] {
    for (int i = 0; i < 1000; ++i) reader.Pump();
    return reader.received().size() > 8 * kMiB;
  }));
  EXPECT_TRUE(proto::Record(reader.received().data()).payload() == std::string(8 * kMiB, 'x'));
}

TEST(Memory, ManyStalledNatsSubscribersShareALargeFeedAndAllCatchUp) {
  constexpr size_t kMessages = 12;
  WatchedBroker broker({"--gateway-memory", "32MiB", "--retain", "8MiB"});
  std::vector<Peer> peers;
  for (size_t i = 0; i < 24; ++i) {
    peers.push_back(Peer::Connect(broker.nats_port()));
    ASSERT_THAT(peers.back().Exchange("SUB feed 1\r\n"), IsEmpty());
  }
  Client writer = broker.Connect();
  const auto payload = [](size_t i) { return std::string(2 * kMiB, static_cast<char>('a' + i)); };
  for (size_t i = 0; i < kMessages; ++i) Must(writer.Publish("feed", payload(i)));
  Must(writer.Flush(kWait));
  EXPECT_LT(broker.Used("gateway-memory"), 32 * kMiB);
  for (Peer& peer : peers) {
    for (size_t i = 0; i < kMessages; ++i) ASSERT_TRUE(peer.Next().ends_with(payload(i)));
  }
}

// How many times twenty clients each of two processes has.
class RudeMix : public ::testing::TestWithParam<size_t> {};

TEST_P(RudeMix, StaysWithinTheBudgetsAndIsAccountedFor) {
  if (GetParam() > 1 && !FullRun()) GTEST_SKIP() << "for tools/test --full";
  const size_t each = 20 * GetParam();
  // As docs/memory.md states them.
  const int64_t fixed = 64 * kMiB + 2 * static_cast<int64_t>(each) * kMiB / 3;
  WatchedBroker broker({"--retain",
                        "32MiB",
                        "--backlog",
                        "64MiB",
                        "--reassembly",
                        "32MiB",
                        "--subject-cache",
                        "32MiB",
                        "--conflation",
                        "8MiB",
                        "--subscription-memory",
                        "8MiB",
                        "--gateway-memory",
                        "64MiB",
                        "--large-memory",
                        "32MiB",
                        "--spool",
                        "2GiB",
                        "--resume-window",
                        "100ms"});
  const auto total = [&](const char* figure, bool with_caches) {
    const Json pools = broker.Stats()["pools"];
    int64_t sum = 0;
    for (const char* name :
         {"retain", "backlog", "reassembly", "subject-cache", "conflation", "subscription-memory",
          "gateway-memory", "spool-buffers", "connection-buffers", "large-memory"}) {
      if (with_caches || !pools[name]["cache"].boolean()) sum += pools[name][figure].integer();
    }
    return sum;
  };
  const auto start = [&](int seed) {
    return std::make_unique<Process>(Arguments{"tests/isolation/rude", broker.address(),
                                               Cat(broker.nats_port()), Cat(seed), Cat(each),
                                               "300"});
  };

  auto steady = start(1);
  auto mortal = start(2);
  Client bystander = broker.Connect();
  size_t received = 0;
  Must(bystander.Subscribe("bystander", [&](const Message&) { ++received; }));
  for (size_t lap = 1; lap <= 3; ++lap) {
    ASSERT_TRUE(mortal->WaitForOut("lap 1")) << *mortal;
    mortal = nullptr;
    mortal = start(static_cast<int>(2 + lap));
    Must(bystander.Publish("bystander", std::string(8 * kMiB, 'b'), {.timeout = kWait}));
    ASSERT_TRUE(
        Eventually([&] { return bystander.Poll(absl::Milliseconds(10)), received == lap; }));
  }
  ASSERT_TRUE(mortal->WaitForOut("lap 1")) << *mortal;
  // The flood must have been one.
  ASSERT_TRUE(Eventually([&] { return broker.Stats()["published_bytes"].integer() > 100 * kMiB; }));
  ASSERT_TRUE(steady->running()) << *steady;
  steady->Signal(SIGSTOP);
  mortal->Signal(SIGSTOP);

  const auto report = [&] {
    return Cat("grown by ", broker.Growth() / kMiB, " MiB, counted ", total("used", true) / kMiB,
               ", peak ", broker.Memory("VmHWM") / kMiB, ", shared ",
               broker.Memory("RssShmem") / kMiB, " ", broker.Stats()["pools"].dump());
  };
  const int64_t spool_buffers = broker.Stats()["pools"]["spool-buffers"]["limit"].integer();
  EXPECT_LT(broker.Memory("VmHWM"), total("limit", true) - spool_buffers + fixed) << report();
  EXPECT_TRUE(Eventually([&] {
    const int64_t grown = broker.Growth();
    const int64_t counted = total("used", true);
    return counted > grown * 4 / 5 && counted < grown * 6 / 5;
  })) << report();
  const Json pools = broker.Stats()["pools"];
  for (const char* name : {"backlog", "reassembly", "gateway-memory", "connection-buffers"})
    EXPECT_LE(pools[name]["used"].integer(), pools[name]["limit"].integer()) << name;
  std::puts(report().c_str());

  steady = nullptr;
  mortal = nullptr;
  EXPECT_TRUE(Eventually([&] { return total("used", false) < 16 * kMiB; })) << report();
}

INSTANTIATE_TEST_SUITE_P(, RudeMix, ::testing::Values(1, 10),
                         [](const auto& each) { return Cat(40 * each.param, "Clients"); });

}  // namespace
}  // namespace xrcbus::test
