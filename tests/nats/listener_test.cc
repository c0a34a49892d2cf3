// The listener, spoken to by hand: what it shares with SDK clients, its users and its limits.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "core/base/text.h"
#include "tests/nats/harness.h"

namespace xrcbus::test {
namespace {

using namespace std::chrono_literals;
using core::Cat;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAre;

constexpr size_t kMiB = size_t{1} << 20;
constexpr char kHeaders[] = R"("headers":true,"no_responders":true)";

std::vector<broker::User> Users() {
  return {{.name = "ada", .token = "ada-secret", .publish = {"a.>"}, .subscribe = {"a.*"}},
          {.name = "bob", .token = "bob-secret", .publish = {">"}, .subscribe = {">"}}};
}

std::string Token(const std::string& token) { return Cat("\"auth_token\":\"", token, "\""); }

TEST(Listener, CarriesRepliesAndHeadersBothWaysOverXrcAndRc) {
  Bus bus({}, {.shards = 3});
  for (const Transports transports : {Transports::kXrcOnly, Transports::kRcOnly}) {
    App app(bus, {.transports = transports});
    app.Record("in.*");
    Peer peer = Peer::Connect(bus.nats_port(), kHeaders);
    Peer plain = Peer::Connect(bus.nats_port());
    EXPECT_THAT(plain.Exchange("SUB out.> 2\r\n"), IsEmpty());
    EXPECT_THAT(peer.Exchange("SUB out.> 1\r\nHPUB in.a r 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n"),
                IsEmpty());
    EXPECT_THAT(app.Await(1), ElementsAre("in.a r K=v|hi"));

    const Headers headers = {{"K", "w"}};
    app.Publish("out.b", "ho", {.reply = "s", .headers = &headers});
    EXPECT_EQ(peer.Next(), "HMSG out.b 1 s 18 20|NATS/1.0\r\nK: w\r\n\r\nho");
    EXPECT_EQ(plain.Next(), "MSG out.b 2 s 2|ho");
  }
}

TEST(Listener, CarriesTheLargestPayloadAndRefusesOneByteMore) {
  // The limit on pending bytes must let one such message through.
  Bus bus({.max_pending_bytes = 4096}, {.max_payload = 2 * kMiB});
  std::string payload(2 * kMiB, '\0');
  for (size_t i = 0; i < payload.size(); ++i) payload[i] = static_cast<char>(i * 31 % 251);
  App app(bus);
  app.Record("big");
  Peer peer = Peer::Connect(bus.nats_port());
  EXPECT_THAT(peer.info(), HasSubstr("\"max_payload\":2097152"));
  peer.Send("SUB big 1\r\n" + Pub("big", payload));
  EXPECT_TRUE(peer.Next() == "MSG big 1 2097152|" + payload);
  EXPECT_TRUE(app.Await(1)[0] == "big|" + payload);
  EXPECT_THAT(peer.Exchange(Pub("big", payload + "x")),
              ElementsAre("-ERR 'Maximum Payload Violation'", Peer::kClosed));
}

TEST(Listener, LargeMessagesTakeTurnsWithinTheReassemblyBudget) {
  Bus bus({}, {.max_payload = kMiB, .reassembly_bytes = 3 * kMiB});
  App app(bus);
  app.Record("big");
  const std::string message = Pub("big", std::string(kMiB, 'x'));
  std::vector<Peer> peers;
  for (int i = 0; i < 6; ++i) {
    peers.push_back(Peer::Connect(bus.nats_port()));
    peers.back().Send(message.substr(0, 1000));
  }
  std::vector<size_t> sent(peers.size(), 1000);
  ASSERT_TRUE(Eventually([&] {
    for (size_t i = 0; i < peers.size(); ++i) {
      sent[i] += peers[i].TrySend(std::string_view(message).substr(sent[i]));
    }
    return app.recorded().size() == peers.size();
  }));
}

TEST(Listener, APayloadOrHeaderThatLooksLikeProtocolStaysData) {
  Bus bus;
  App app(bus);
  Peer peer = Peer::Connect(bus.nats_port(), kHeaders);
  EXPECT_THAT(peer.Exchange("SUB > 1\r\n"), IsEmpty());
  const Headers split = {{"K", "v\r\n-ERR 'x'"}};
  EXPECT_FALSE(app->Publish("a 1 0\r\n\r\n-ERR", "").ok());
  EXPECT_FALSE(app->Publish("a", "", {.reply = "r 0\r\n\r\n-ERR"}).ok());
  EXPECT_FALSE(app->Publish("a", "", {.headers = &split}).ok());
  app.Publish("a", "\r\n-ERR 'x'\r\n");
  EXPECT_EQ(peer.Next(), "MSG a 1 12|\r\n-ERR 'x'\r\n");
  EXPECT_THAT(peer.Exchange(), IsEmpty());
}

TEST(Listener, AClientsNameStaysOnOneLineOfTheLog) {
  Bus bus;
  Peer peer = Peer::Connect(bus.nats_port(), R"("name":"x\nforged\u001b")");
  EXPECT_THAT(peer.Exchange("?"), ElementsAre("-ERR 'Unknown Protocol Operation'", Peer::kClosed));
  EXPECT_THAT(bus.log(), HasSubstr(R"(closed NATS client "x\nforged\x1b" at 127.0.0.1)"));
  EXPECT_EQ(bus.Counter("nats_protocol_errors"), 1);
}

TEST(Listener, RoutesAllThatAClientSentBeforeItLeft) {
  Bus bus;
  App app(bus);
  app.Record("a");
  std::string burst;
  for (int i = 0; i < 5000; ++i) burst += Pub("a", Cat(i));
  Peer peer = Peer::Connect(bus.nats_port());
  peer.Send(burst + "SUB b 1\r\n" + Pub("b", "last"));
  peer.ShutDownSending();
  EXPECT_THAT(peer.ReadToEnd(), ElementsAre("MSG b 1 4|last"));
  const Lines got = app.Await(5000);
  for (int i = 0; i < 5000; ++i) ASSERT_EQ(got[i], Cat("a|", i));
}

TEST(Listener, APongAfterUnsubFollowsAllThatWasRouted) {
  Bus bus({}, {.shards = 2});
  App app(bus);
  Peer peer = Peer::Connect(bus.nats_port());
  for (int round = 0; round < 20; ++round) {
    ASSERT_THAT(peer.Exchange("SUB * 1\r\n"), IsEmpty());
    for (int i = 0; i < 50; ++i) Must(app->Publish(Cat(i), "x"));
    Must(app->Flush());
    ASSERT_EQ(peer.Exchange("UNSUB 1\r\n").size(), 50);
  }
}

TEST(Listener, AQueueMemberThatReachesItsLimitLeavesTheRestToTheGroupInOrder) {
  Bus bus;
  App app(bus);
  app.Record("job", "workers");
  Peer peer = Peer::Connect(bus.nats_port());
  std::string script = "SUB job workers 1\r\nUNSUB 1 2\r\n";
  for (int i = 0; i < 200; ++i) script += Pub("job", Cat(i));
  EXPECT_EQ(peer.Exchange(script).size(), 2);
  const Lines others = app.Await(198);
  EXPECT_TRUE(std::ranges::is_sorted(others, {}, [](const std::string& line) {
    return std::stoi(line.substr(line.find('|') + 1));
  }));
}

TEST(Listener, ASlowSubscriberCatchesUpInOrderAndHoldsUpNobody) {
  constexpr int kCount = 4000;
  Bus bus({.max_pending_bytes = kMiB}, {.retain_bytes = 4 * kMiB});
  App app(bus);
  Peer slow = Peer::Connect(bus.nats_port());
  Peer other = Peer::Connect(bus.nats_port());
  ASSERT_THAT(slow.Exchange("SUB flood.0 0\r\nSUB flood.1 1\r\n"), IsEmpty());
  ASSERT_THAT(other.Exchange("SUB calm 1\r\n"), IsEmpty());
  const std::string filler(10000, 'x');
  for (int i = 0; i < kCount; ++i) Must(app->Publish(Cat("flood.", i % 2), Cat(i, " ", filler)));
  app.Publish("calm", "x");
  EXPECT_EQ(other.Next(), "MSG calm 1 1|x");
  slow.Send(Pub("calm", "y"));
  EXPECT_EQ(other.Next(), "MSG calm 1 1|y");
  EXPECT_LT(bus.broker().pools().gateway.used(), 8 * kMiB);

  const Lines got = slow.Exchange("UNSUB 0\r\nUNSUB 1\r\n");
  ASSERT_EQ(got.size(), kCount);
  for (int i = 0; i < kCount; ++i) ASSERT_TRUE(got[i].ends_with(Cat("|", i, " ", filler))) << i;
}

TEST(Listener, APongFollowsOwnCopiesThatAreManyFramesLong) {
  Bus bus({}, {.shards = 2});
  Peer peer = Peer::Connect(bus.nats_port());
  std::string script = "SUB * 1\r\nSUB > 2\r\n";
  for (int i = 0; i < 40; ++i) script += Pub(Cat(i), std::string(10000, 'x'));
  EXPECT_EQ(peer.Exchange(script).size(), 80);
}

TEST(Listener, ClosesAClientThatNeitherReadsNorCanBeRead) {
  Bus bus({.max_pending_bytes = 4096, .ping_interval = 20ms, .max_pings_out = 20});
  App app(bus);
  Peer peer = Peer::Connect(bus.nats_port());
  peer.Send("SUB a 1\r\n");
  ASSERT_TRUE(Eventually([&] {
    app.Publish("a", std::string(4 * kMiB, 'x'));
    peer.Send("PONG\r\n");
    // On a slow machine its time may be over before it is full.
    return bus.broker().GetStats().traffic.slow_subscriptions > 0 ||
           bus.Counter("nats_stale_connections") > 0;
  }));
  peer.Send("UNSUB 1\r\nPING\r\n");
  EXPECT_TRUE(bus.CounterReaches("nats_stale_connections", 1));
}

TEST(Listener, StopsReadingABlockedPublisherAndLosesNothing) {
  Bus bus;
  Client reader = Must(Client::Connect(bus.address()));
  const std::string filler(4000, 'x');
  size_t received = 0;
  const auto count = [&](const Message& m) { EXPECT_EQ(m.payload(), Cat(received++, filler)); };
  Must(reader.Subscribe("a", count,
                        {.on_slow = SlowPolicy::kBlock, .stall_timeout = absl::ZeroDuration()}));

  // Far more than the subscription and both sockets hold.
  constexpr size_t kCount = 10000;
  std::string stream;
  for (size_t i = 0; i < kCount; ++i) stream += Pub("a", Cat(i, filler));
  std::string_view rest = stream;
  Peer publisher = Peer::Connect(bus.nats_port());
  ASSERT_TRUE(Eventually([&] {
    const size_t sent = publisher.TrySend(rest);
    rest.remove_prefix(sent);
    return sent == 0 && bus.broker().GetStats().traffic.slow_subscriptions > 0;
  }));
  EXPECT_FALSE(rest.empty());
  EXPECT_THAT(Peer::Connect(bus.nats_port()).Exchange("SUB b 1\r\n" + Pub("b", "")),
              ElementsAre("MSG b 1 0|"));

  for (const core::Time end = core::Now() + kPatience; received < kCount && core::Now() < end;) {
    rest.remove_prefix(publisher.TrySend(rest));
    reader.Poll(absl::Milliseconds(1));
  }
  EXPECT_EQ(received, kCount);
}

TEST(Listener, ClosesAConnectionThatAnswersNoPing) {
  Bus bus({.ping_interval = 20ms, .max_pings_out = 2});
  Peer peer = Peer::Dial(bus.nats_port());
  ASSERT_TRUE(bus.CounterReaches("nats_stale_connections", 1));
  for (const char* line : {"PING", "PING", "-ERR 'Stale Connection'", Peer::kClosed}) {
    EXPECT_EQ(peer.Next(/*return_pings=*/true), line);
  }
}

TEST(Listener, KeepsAConnectionThatAnswersPings) {
  Bus bus({.ping_interval = 2ms, .max_pings_out = 500});
  Peer peer = Peer::Dial(bus.nats_port());
  for (int i = 0; i < 510; ++i) {
    ASSERT_EQ(peer.Next(/*return_pings=*/true), "PING");
    peer.Send("PONG\r\n");
  }
}

TEST(Listener, AdmitsOnlyUsersAndNeverLogsAToken) {
  Bus bus({}, {.users = Users()});
  for (const std::string& attempt :
       Lines{"", "PUB a.b 9999\r\n", "CONNECT {}\r\n", "CONNECT {" + Token("ada-secre") + "}\r\n",
             std::string(R"(CONNECT {"user":"bob","pass":"ada-secret"})") + "\r\n"}) {
    Peer peer = Peer::Dial(bus.nats_port());
    EXPECT_THAT(peer.info(), HasSubstr("\"auth_required\":true"));
    EXPECT_THAT(peer.Exchange(attempt),
                ElementsAre("-ERR 'Authorization Violation'", Peer::kClosed));
  }
  EXPECT_EQ(bus.Counter("nats_auth_failures"), 5);
  Peer ada = Peer::Connect(bus.nats_port(), R"("user":"ada","pass":"ada-secret")");
  EXPECT_THAT(ada.Exchange("CONNECT {" + Token("bob-secret") + "}\r\n"),
              ElementsAre("-ERR 'Authorization Violation'", Peer::kClosed));
  EXPECT_THAT(bus.log(), Not(HasSubstr("secre")));
}

TEST(Listener, EnforcesAllowListsWithNatssErrors) {
  Bus bus({}, {.users = Users()});
  Peer bob = Peer::Connect(bus.nats_port(), Token("bob-secret"));
  ASSERT_THAT(bob.Exchange("SUB > 1\r\n"), IsEmpty());
  Peer ada = Peer::Connect(bus.nats_port(), Token("ada-secret"));
  EXPECT_THAT(
      ada.Exchange("SUB a.> 1\r\nSUB b q 2\r\nSUB a.x 3\r\n" + Pub("b", "no") + Pub("a.x", "yes")),
      ElementsAre(R"(-ERR 'Permissions Violation for Subscription to "a.>"')",
                  R"(-ERR 'Permissions Violation for Subscription to "b" using queue "q"')",
                  R"(-ERR 'Permissions Violation for Publish to "b"')", "MSG a.x 3 3|yes"));
  EXPECT_EQ(bob.Next(), "MSG a.x 1 3|yes");
}

TEST(Listener, ClosesOnlyTheClientsOfARemovedUser) {
  Bus bus({}, {.users = Users()});
  Peer ada = Peer::Connect(bus.nats_port(), Token("ada-secret"));
  Peer bob = Peer::Connect(bus.nats_port(), Token("bob-secret"));
  Must(bus.broker().ReloadUsers({Users()[1]}));
  EXPECT_THAT(ada.ReadToEnd(), ElementsAre("-ERR 'User Authentication Revoked'"));
  EXPECT_THAT(bob.Exchange(), IsEmpty());
}

TEST(Listener, StrangersAreBoundedAndTimed) {
  Bus bus({}, {.max_handshakes = 1, .handshake_timeout = 50ms, .users = Users()});
  Peer first = Peer::Dial(bus.nats_port());
  Peer second = Peer::Dial(bus.nats_port());
  EXPECT_GE(bus.Counter("nats_auth_failures"), 1) << "the second was greeted too early";
  EXPECT_THAT(first.ReadToEnd(), ElementsAre("-ERR 'Authentication Timeout'"));
}

TEST(Listener, HoldsClientsAndSubscriptionsToTheBrokersLimits) {
  Bus bus({}, {.max_clients = 1, .max_subscriptions = 1});
  Peer first = Peer::Connect(bus.nats_port());
  EXPECT_THAT(first.Exchange("SUB a 1\r\nSUB b 2\r\n"),
              ElementsAre("-ERR 'maximum subscriptions exceeded'"));
  EXPECT_THAT(Peer::Dial(bus.nats_port()).Exchange("CONNECT {}\r\n"),
              ElementsAre("-ERR 'maximum connections exceeded'", Peer::kClosed));
  first.Close();
  ASSERT_TRUE(Eventually([&] { return bus.broker().GetStats().clients.empty(); }));
  EXPECT_THAT(Peer::Connect(bus.nats_port()).Exchange(), IsEmpty());
}

TEST(Listener, AGapOfUnknownSizeDoesNotEndAClient) {
  Bus bus;
  App app(bus);
  app.Record("a");
  Peer peer = Peer::Connect(bus.nats_port());
  ASSERT_THAT(peer.Exchange("SUB a 1\r\n"), IsEmpty());
  bus.broker().AnnounceGap();
  ASSERT_TRUE(app.Sees("gap ?"));
  EXPECT_THAT(peer.Exchange(Pub("a", "x")), ElementsAre("MSG a 1 1|x"));
}

TEST(Listener, DeliversWhatWasRoutedBeforeItStops) {
  Bus bus;
  Peer subscriber = Peer::Connect(bus.nats_port());
  ASSERT_THAT(subscriber.Exchange("SUB a 1\r\n"), IsEmpty());
  std::string burst;
  for (int i = 0; i < 1000; ++i) burst += Pub("a", "x");
  Peer publisher = Peer::Connect(bus.nats_port());
  ASSERT_THAT(publisher.Exchange(burst), IsEmpty());
  bus.broker().Drain();
  publisher.Send(Pub("a", "late") + "PING\r\n");
  bus.StopService();
  EXPECT_EQ(subscriber.ReadToEnd().size(), 1000);
  EXPECT_THAT(publisher.ReadToEnd(), IsEmpty()) << "no PONG may confirm a refused message";
}

TEST(Listener, SaysWhoItIsAndWhereTheClientIs) {
  Bus bus;
  const Peer peer = Peer::Dial(bus.nats_port());
  EXPECT_THAT(peer.info(), HasSubstr(R"("version":"2.14.5")"));
  EXPECT_THAT(peer.info(), HasSubstr(R"("client_ip":"127.0.0.1")"));
}

TEST(Listener, RetiresWithANoticeAndRoutesWhatWasSentBeforeThat) {
  Bus bus;
  App app(bus);
  app.Record("a");
  Peer modern = Peer::Connect(bus.nats_port(), R"("protocol":1)");
  Peer plain = Peer::Connect(bus.nats_port());
  std::string burst;
  for (int i = 0; i < 5000; ++i) burst += Pub("a", "x");
  std::jthread retiring([&] { bus.Retire(); });
  modern.Send(burst);
  EXPECT_THAT(modern.Next(), AllOf(StartsWith("INFO {"), HasSubstr(R"("ldm":true)")));
  EXPECT_THAT(modern.Exchange(), IsEmpty());
  EXPECT_THAT(plain.Exchange(), IsEmpty()) << "its protocol has no second INFO";
  retiring.join();
  EXPECT_THROW(Peer::Dial(bus.nats_port()), std::runtime_error);
  EXPECT_EQ(app.Await(5000).size(), 5000);
}

TEST(Listener, A503NamesTheRequestsSubjectAlsoJustAfterALimitIsReached) {
  Bus bus;
  Peer peer = Peer::Connect(bus.nats_port(), kHeaders);
  EXPECT_THAT(
      peer.Exchange("SUB r 1\r\nSUB a 2\r\nUNSUB 2 1\r\n" + Pub("a", "") + Pub("a r", "")),
      UnorderedElementsAre("MSG a 2 0|", "HMSG r 1 33 33|NATS/1.0 503\r\nNats-Subject: a\r\n\r\n"));
}

TEST(Listener, ASecondConnectStartsWithNoSubscriptions) {
  Bus bus;
  Peer peer = Peer::Connect(bus.nats_port());
  EXPECT_THAT(peer.Exchange("SUB a 1\r\nCONNECT {}\r\nSUB a 2\r\n" + Pub("a", "")),
              ElementsAre("MSG a 2 0|"));
}

TEST(Listener, AMessageThatIsOnlyToBeTracedIsNotDelivered) {
  Bus bus;
  Peer peer = Peer::Connect(bus.nats_port(), kHeaders);
  const std::string headers = "NATS/1.0\r\nNats-Trace-Dest: t\r\nNats-Trace-Only: True\r\n\r\n";
  std::string script = "SUB a 1\r\n";
  for (const size_t size : {0, 100000}) {
    script += Cat("HPUB a ", headers.size(), " ", headers.size() + size, "\r\n", headers,
                  std::string(size, 'x'), "\r\n");
  }
  EXPECT_THAT(peer.Exchange(script + Pub("a", "")), ElementsAre("MSG a 1 0|"));
}

TEST(Service, SaysWhyItCannotStart) {
  Bus bus;
  const auto error = [&](const nats::Options& options) {
    return std::string(nats::Service::Start(bus.broker(), options).status().message());
  };
  EXPECT_THAT(error({.listen = Cat("127.0.0.1:", bus.nats_port())}), HasSubstr("already in use"));
  EXPECT_THAT(error({.listen = "127.0.0.1:99999"}), StartsWith("--nats-listen "));
  EXPECT_THAT(error({.max_pending_bytes = 0}), StartsWith("--nats-max-pending "));
  const auto url_error = [](const char* url) {
    return std::string(nats::CheckOptions({.uplinks = {url}}).message());
  };
  for (const char* url : {"127.0.0.1:1", "ws://127.0.0.1:1", "nats-leaf://",
                          "nats-leaf://127.0.0.1:0", "nats-leaf://u:secret@127.0.0.1:1"}) {
    EXPECT_THAT(url_error(url), StartsWith("--uplink ")) << url;
    EXPECT_THAT(url_error(url), Not(HasSubstr("secret")));
  }
  EXPECT_EQ(url_error("nats-leaf://[::1]"), "");
}

TEST(Flush, FollowsAClientsOwnMessagesWhileItCatchesUp) {
  Bus bus;
  Peer peer = Peer::Connect(bus.nats_port());
  // More than the sockets and the broker hold for a subscriber that does not read.
  constexpr size_t kMessages = 3000;
  std::string burst = "SUB a 1\r\n";
  for (size_t i = 0; i < kMessages; ++i) burst += Pub("a", std::string(8000, 'x'));
  EXPECT_EQ(peer.Exchange(burst).size(), kMessages);
  EXPECT_EQ(peer.Exchange(burst + Pub("a", std::string(100'000, 'x'))).size(), kMessages + 1);
}

}  // namespace
}  // namespace xrcbus::test
