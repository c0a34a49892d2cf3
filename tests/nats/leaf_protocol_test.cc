// The parts of the leaf-node protocol that Debian's nats-server is too old to show, or that need a
// supercluster, and the choice of subjects that cross.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <thread>

#include "core/base/text.h"
#include "tests/nats/scripted_hub.h"

namespace xrcbus::test {
namespace {

using namespace std::chrono_literals;
using core::Cat;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

constexpr char kAck[] = "$JS.ACK.S@1.c@2.1.7.7.1700000000000000000.0";
constexpr char kAckInterest[] = "LS+ $JS.ACK.S@1.c@2.*.*.*.*.*\r\n";

using LeafProtocol = ScriptedHub;

TEST_F(LeafProtocol, ADeliveryArrivesUnderItsStoredSubjectAndCanBeAcknowledged) {
  Start({}, {});
  Peer hub = Join();
  app_->Record("inbox");
  Peer stock = Peer::Connect(bus_->nats_port());
  ASSERT_THAT(stock.Exchange("SUB inbox 1\r\n"), IsEmpty());
  hub.Exchange(kAckInterest);
  size_t count = 0;
  for (const char* stored : {"orders.eu", "me@example.com", "a.*.>", "100%2E%.\xc3\xa9", "a..b"}) {
    for (const std::string& payload : {std::string("x"), std::string(100000, 'x')}) {
      hub.Send(Cat("LMSG inbox ", kAck, "@", stored, " ", payload.size(), "\r\n", payload, "\r\n"));
      EXPECT_TRUE(app_->Await(++count).back() == Cat(stored, " ", kAck, "|", payload)) << stored;
      EXPECT_TRUE(stock.Next() ==
                  Cat("MSG ", stored, " 1 ", kAck, " ", payload.size(), "|", payload));
    }
  }
  app_->Publish(kAck, "+ACK");
  EXPECT_EQ(hub.Next(), Cat("LMSG ", kAck, " 4|+ACK"));
  // As an SDK does that knows nothing of stored subjects.
  app_->Publish(Cat(kAck, "@orders%2Eeu"), "+ACK");
  EXPECT_EQ(hub.Next(), Cat("LMSG ", kAck, " 4|+ACK"));
  EXPECT_FALSE((*app_)->Publish("inbox", "", {.reply = Cat(kAck, "@forged")}).ok());
}

TEST_F(LeafProtocol, AnAnswerToAnotherClusterGoesUpUnderItsGatewayPrefix) {
  Start({}, {});
  Peer hub = Join();
  Peer stock = Peer::Connect(bus_->nats_port());
  ASSERT_THAT(stock.Exchange("SUB ask 1\r\n"), IsEmpty());
  ASSERT_EQ(hub.Next(), "LS+ ask");
  // The requester's interest has not come, and never does.
  hub.Send("LS+ _GR_.>\r\nLMSG ask _GR_.abcdef.ghijkl._INBOX.a.1 0\r\n\r\n");
  EXPECT_EQ(stock.Next(), "MSG ask 1 _INBOX.a.1 0|");
  stock.Send(Pub("_INBOX.a.1", "yes"));
  EXPECT_EQ(hub.Next(), "LMSG _GR_.abcdef.ghijkl._INBOX.a.1 3|yes");

  hub.Send(Cat("LMSG ask _GR_.abcdef.ghijkl.", kAck, "@a.b 0\r\n\r\n"));
  EXPECT_EQ(stock.Next(), Cat("MSG a.b 1 ", kAck, " 0|"));
  stock.Send(Pub(kAck, ""));
  EXPECT_EQ(hub.Next(), Cat("LMSG _GR_.abcdef.ghijkl.", kAck, " 0|"));

  EXPECT_TRUE(Eventually([&] {
    for (const broker::ClientStats& client : bus_->broker().GetStats().clients) {
      if (client.transport == "nats-leaf") return client.subscriptions == 1;
    }
    return false;
  })) << "the stand-ins should expire";
}

TEST_F(LeafProtocol, ClientsAreToldTheVersionOfAnOlderServer) {
  Start();
  for (const auto& [theirs, told] :
       {std::pair{"2.10.22-RC.1", "2.10.22"}, {"2.99.0", "2.14.5"}, {"\\r\\n", "2.14.5"}}) {
    Peer hub = Join(Cat("\"version\":\"", theirs, "\""));
    EXPECT_THAT(connect_, HasSubstr(R"("version":"2.14.5")"));
    EXPECT_THAT(connect_, HasSubstr(R"("remote_account":"$G")"));
    EXPECT_THAT(Peer::Dial(bus_->nats_port()).info(), HasSubstr(Cat("\"version\":\"", told, "\"")));
  }
}

TEST_F(LeafProtocol, JetStreamOutsideADomainCrossesOnlyIfTheServerWantsIt) {
  Start({}, {});
  Peer hub = Join();
  ASSERT_THAT(hub.Exchange("LS+ >\r\n"), IsEmpty());
  app_->Record("$KV.b.key");
  app_->Publish("$JS.API.INFO", "");
  app_->Publish("$JS.hub.API.INFO", "");
  EXPECT_EQ(hub.Next(), "LMSG $JS.hub.API.INFO 0|");
  ASSERT_THAT(hub.Exchange("LS+ $JS.API.>\r\n"), IsEmpty());
  app_->Publish("$JS.API.INFO", "");
  EXPECT_EQ(hub.Next(), "LMSG $JS.API.INFO 0|");
}

TEST_F(LeafProtocol, OnlyExportedSubjectsAndAnswersGoUp) {
  Start({.uplink_exports = {"orders.>", "*.eu"}}, {});
  Peer hub = Join();
  ASSERT_THAT(hub.Exchange("LS+ >\r\nLS+ > q 1\r\nLS+ feed.x\r\nLS+ _INBOX.far.*\r\n"), IsEmpty());
  ASSERT_THAT(hub.Exchange("LMSG ask _GR_.abcdef.ghijkl.feed.x 0\r\n\r\n"), IsEmpty());
  for (const char* subject : {"feed.x", "_INBOX.near.1", "orders.eu", "_INBOX.far.1"}) {
    app_->Publish(subject, "");
  }
  EXPECT_EQ(hub.Next(), "LMSG orders.eu | q 0|");
  EXPECT_EQ(hub.Next(), "LMSG _INBOX.far.1 0|");
  EXPECT_EQ(bus_->broker().GetStats().traffic.delivered, 4) << "the feed is not even copied";

  ASSERT_THAT(hub.Exchange("LS- >\r\nLS- > q\r\n"), IsEmpty());
  app_->Publish("orders.eu", "");
  app_->Publish("_INBOX.far.2", "");
  EXPECT_EQ(hub.Next(), "LMSG _INBOX.far.2 0|");
}

TEST_F(LeafProtocol, OnlyImportedSubjectsAndAnswersAreAskedFor) {
  Start({.uplink_imports = {"prices.*"}}, {});
  Peer hub = Join();
  Subscription all = app_->Record(">");
  EXPECT_EQ(hub.Next(), "LS+ prices.*");
  Subscription same = app_->Record("prices.>");
  app_->Record("other");
  app_->Record(">", "q");
  EXPECT_EQ(hub.Next(), "LS+ prices.* q 1");
  app_->Record("*.*", "q");
  EXPECT_EQ(hub.Next(), "LS+ prices.* q 2");
  hub.Send("LMSG other 0\r\n\r\nLMSG prices.a 0\r\n\r\n");
  EXPECT_THAT(app_->Await(2), ElementsAre("prices.a|", "prices.a|"));

  all.Unsubscribe();
  app_->Record("_INBOX.me.*");
  EXPECT_EQ(hub.Next(), "LS+ _INBOX.me.*");
  same.Unsubscribe();
  EXPECT_EQ(hub.Next(), "LS- prices.*");
}

TEST_F(LeafProtocol, AServerThatStillHasTheOldLinkIsVisitedAndThenThereIsAGap) {
  Port other;
  other.Listen();
  Start({.uplinks = {"nats-leaf://" + other.address()}, .eviction_wait = 0s});
  Peer first = Join(R"("server_id":"A")");
  const std::string identity = connect_;
  first.Close();
  port_.Accept().Close();
  Peer second = JoinAt(other, R"("server_id":"B")");

  // A load balancer could lead to the server that has the live link.
  Peer stranger = port_.Accept();
  stranger.Send(Info(port_, R"("server_id":"B")"));
  EXPECT_THAT(stranger.ReadToEnd(), IsEmpty());

  Peer visit = port_.Accept();
  app_->Record("a");
  visit.Send(Info(port_, R"("server_id":"A")"));
  EXPECT_THAT(visit.ReadToEnd(), ElementsAre(identity));
  EXPECT_TRUE(app_->Sees("gap ?"));
  EXPECT_EQ(bus_->Counter("nats_uplink_replaced_links"), 1);
  EXPECT_EQ(bus_->Counter("nats_uplink_drops"), 1);
}

// The broker leaves server A, which is then out of reach for a moment, and is accepted by B.
class Moving : public ScriptedHub {
 protected:
  Peer Move(core::Duration eviction_wait) {
    other_.Listen();
    Start({.uplinks = {"nats-leaf://" + other_.address()}, .eviction_wait = eviction_wait});
    app_->Record("job", "q");
    Join(R"("server_id":"A")").Close();
    port_.Accept().Close();
    Peer second = other_.Accept();
    second.Send(Info(other_, R"("server_id":"B")"));
    EXPECT_THAT(second.Next(), ::testing::StartsWith("CONNECT {"));
    EXPECT_EQ(second.Next(/*return_pings=*/true), "PING");
    second.Send("PONG\r\n");
    return second;
  }

  Port other_;
};

TEST_F(Moving, TheUplinkIsBackOnlyWhenTheFormerServerHasLetGo) {
  Peer second = Move(kPatience);
  Peer visit = port_.Accept();
  EXPECT_THAT(second.Exchange(), IsEmpty());
  EXPECT_EQ(bus_->Counter("nats_uplink_connects"), 1);
  visit.Send(Info(port_, R"("server_id":"A")"));
  visit.ReadToEnd();
  while (second.Next() != "LS+ job q 1") continue;
  EXPECT_EQ(second.Next(), kLossNotice);
  EXPECT_TRUE(bus_->CounterReaches("nats_uplink_connects", 2));
  EXPECT_EQ(bus_->Counter("nats_uplink_replaced_links"), 1);
}

TEST_F(Moving, ASilentFormerServerIsNotWaitedForLongAndItsEndIsAGap) {
  Peer second = Move(10ms);
  while (second.Next() != "LS+ job q 1") continue;
  ASSERT_TRUE(bus_->Logs("may go to the earlier uplink"));
  second.Exchange("LMSG job | q 1\r\n1\r\n");
  ASSERT_TRUE(app_->Sees("job|1"));
  const size_t before = app_->recorded().size();
  // It has restarted.
  for (int visits = 0; visits < 16; ++visits) {
    Peer visit = port_.Accept();
    visit.Send(Info(port_, R"("server_id":"A2")"));
    visit.ReadToEnd();
  }
  EXPECT_EQ(app_->Await(before + 1).back(), "gap ?");
}

// Linux takes 0.0.0.0 for this host, but it is no loopback address.
TEST_F(LeafProtocol, BeyondLoopbackNothingIsSentWithoutTlsUnlessThatIsAllowed) {
  for (const bool allowed : {false, true}) {
    Port port;
    port.Listen();
    Bus bus({.uplinks = {Cat("nats-leaf://0.0.0.0:", port.number())},
             .uplink_token = "secret",
             .allow_plaintext = allowed});
    Peer hub = port.Accept();
    hub.Send(Info(port));
    if (allowed) {
      EXPECT_THAT(hub.Next(), ::testing::HasSubstr("secret"));
    } else {
      EXPECT_THAT(hub.ReadToEnd(), IsEmpty());
      EXPECT_TRUE(bus.Logs("--allow-plaintext"));
    }
  }
}

TEST_F(LeafProtocol, ABrokerWhoseInterestLapsedAsItRejoinedIsToldWhereThatWas) {
  Start({}, {});
  Peer hub = Join();
  hub.Exchange("LS+ $XRCBUS.gap\r\nLS+ up\r\n");
  // The other broker has its gap already, and is back in time to get this.
  app_->Publish("up", "1");
  ASSERT_EQ(hub.Next(), "LMSG up 1|1");
  hub.Exchange("LS- up\r\n");
  app_->Publish("up", "2");
  hub.Send("LS+ up\r\nLMSG $XRCBUS.gap 0\r\n\r\n");
  EXPECT_EQ(hub.Next(), "LMSG $XRCBUS.gap 5|lapse");
  app_->Publish("up", "3");
  EXPECT_EQ(hub.Next(), "LMSG up 1|3");
}

TEST_F(LeafProtocol, TheNoticeOfALossIsRepeatedWhenOtherBrokersComeIntoView) {
  Start();
  app_->Publish("before", "the first connection");
  Peer hub = Join();
  EXPECT_EQ(hub.Next(), kLossNotice);
  hub.Send("LS+ $XRCBUS.gap\r\n");
  EXPECT_EQ(hub.Next(), kLossNotice);
}

TEST_F(LeafProtocol, LossesCloseTogetherEachStandInTheirPlace) {
  Start({}, {});
  app_->Record("down");
  Peer hub = Join(R"("max_payload":10)");
  hub.Exchange("LS+ $XRCBUS.gap\r\nLS+ up\r\n");
  Lines expected;
  for (int i = 0; i < 3; ++i) {
    Must((*app_)->Publish("up", "over the limit"));
    app_->Publish("up", Cat(i));
    ASSERT_EQ(hub.Next(), kLossNotice);
    ASSERT_EQ(hub.Next(), Cat("LMSG up 1|", i));
    hub.Send(Cat("LMSG $XRCBUS.gap 0\r\n\r\nLMSG down 1\r\n", i, "\r\n"));
    expected.insert(expected.end(), {"gap ?", Cat("down|", i)});
    ASSERT_EQ(app_->Await(expected.size()), expected);
  }
}

TEST_F(LeafProtocol, ARetiringBrokerTakesBackItsInterestAndDeliversWhatWasOnItsWay) {
  Start({}, {});
  app_->Record("job", "q");
  Peer hub = Join();
  ASSERT_EQ(hub.Next(), "LS+ job q 1");
  hub.Send("LMSG job | q 1\r\n1\r\n");
  std::jthread retiring([&] { bus_->Retire(); });
  EXPECT_EQ(hub.Next(), "LS- job q");
  EXPECT_EQ(hub.Next(/*return_pings=*/true), "PING");
  hub.Send("LMSG job | q 1\r\n2\r\nPONG\r\n");
  EXPECT_THAT(app_->Await(3), UnorderedElementsAre("job|1", "job|2", "gap ?"));
}

}  // namespace
}  // namespace xrcbus::test
