// An operator can see who is behind and which limit was met, also for clients that are not the SDK.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "core/base/text.h"
#include "tests/isolation/watched_broker.h"
#include "tests/isolation/wire_peer.h"
#include "tests/nats/peer.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using core::Cat;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Operator, SeesWhichSubscriptionsAreStuck) {
  WatchedBroker broker({"--http-listen", "127.0.0.1:0"});
  Peer stalled = Peer::Connect(broker.nats_port(), R"("name":"risk")");
  stalled.Exchange("SUB md.> 1\r\n");
  WirePeer older(broker.address(), RawPeer::Kind::kOlder);
  proto::Subscribe dropping;
  dropping.set_policy(proto::Subscribe::DROP);
  older.Subscribe("md.*", dropping);
  older.AwaitSubscribed();
  Peer healthy = Peer::Connect(broker.nats_port(), R"("name":"calm")");
  healthy.Exchange("SUB quiet 1\r\n");
  Client writer = broker.Connect();
  for (int i = 0; i < 3000; ++i) Must(writer.Publish("md.a", std::string(10000, 'x')));
  Must(writer.Flush());
  ASSERT_TRUE(Eventually([&] { return broker.Stats()["subscriptions"]["stuck"].integer() == 2; }));

  const std::string table = broker.Run({"stats"}).out;
  EXPECT_THAT(table, ContainsRegex("STUCK +risk +catch-up +[1-9][0-9]+ +[0-9.]+s +0 +- +md\\.>"));
  EXPECT_THAT(table, ContainsRegex("current +calm "));
  EXPECT_THAT(table, ContainsRegex("dropped +[1-9]"));
  EXPECT_THAT(table, ContainsRegex("gateway-memory +[0-9.]+ [KM]iB +256 MiB"));

  EXPECT_THAT(table, HasSubstr("spool (disk)"));

  const std::string line = broker.process().WaitForErr("serving HTTP at ").value();
  const std::string page = RunToEnd({"curl", "--silent", "--noproxy", "*",
                                     line.substr(line.rfind(' ') + 1) + "/metrics"})
                               .out;
  EXPECT_THAT(page, ContainsRegex("xrcbus_subscription_stuck\\{[^}]*name=\"risk\"[^}]*\\} 1"));
  EXPECT_THAT(page,
              ContainsRegex("xrcbus_lost_messages_by_reason_total\\{reason=\"dropped\"\\} [1-9]"));
  EXPECT_THAT(page, ContainsRegex("xrcbus_spool_limit_bytes [1-9]"));
  EXPECT_THAT(page, Not(HasSubstr("pattern=\"quiet\""))) << "a healthy one has no series";
}

TEST(Operator, SeesWhoHoldsPublishersWhenTheSpoolIsFull) {
  WatchedBroker broker({"--spool", "0", "--retain", "1MiB"});
  Client stalled = broker.Connect({.name = "archive"});
  Must(stalled.Subscribe("md.>", [](const Message&) {}));
  Client writer = broker.Connect();
  ASSERT_TRUE(Eventually([&] {
    while (writer.TryPublish("md.a", std::string(10000, 'x')).ok()) continue;
    return broker.Stats()["subscriptions"]["worst"].items().at(0)["holds_publishers"].boolean();
  }));
  EXPECT_THAT(broker.Run({"stats"}).out, ContainsRegex("HOLDING +archive +catch-up .*md\\.>"));
  EXPECT_TRUE(broker.process().WaitForErr("publishers wait for client"));

  Must(stalled.Close());
  Must(writer.Flush());
  EXPECT_THAT(broker.Run({"stats"}).out, Not(HasSubstr("HOLDING")));
}

TEST(Operator, IsToldWhichLimitANatsClientMet) {
  WatchedBroker broker({"--max-payload", "1MiB", "--subscription-memory", "1MiB"});
  // No payload follows, so the refusal cannot have waited for it.
  Peer large = Peer::Connect(broker.nats_port());
  large.Send("PUB a 1048577\r\n");
  EXPECT_EQ(large.Next(), "-ERR 'Maximum Payload Violation'");
  EXPECT_TRUE(broker.process().WaitForErr("--max-payload is 1048576 bytes"));

  std::string script;
  for (int i = 0; i < 2000; ++i) script += Cat("SUB a.", i, " ", i, "\r\n");
  Peer greedy = Peer::Connect(broker.nats_port());
  EXPECT_THAT(greedy.Exchange(script), Contains("-ERR 'maximum subscriptions exceeded'"));
  EXPECT_TRUE(broker.process().WaitForErr("--subscription-memory"));
  EXPECT_THAT(Peer::Connect(broker.nats_port()).Exchange("SUB b 1\r\n" + Pub("b", "")),
              ::testing::ElementsAre("MSG b 1 0|"));
}

TEST(Operator, AnOlderPeerIsToldOfTheLimitAtItsFirstFrame) {
  WatchedBroker broker({"--max-payload", "1MiB"});
  WirePeer older(broker.address(), RawPeer::Kind::kOlder);
  older.Publish("a", 2 * kMiB, 2 * kMiB - 1);
  ASSERT_TRUE(Eventually([&] { return older.Pump(), older.ended(); }));
  EXPECT_TRUE(broker.process().WaitForErr("--max-payload is 1048576 bytes"));
}

}  // namespace
}  // namespace xrcbus::test
