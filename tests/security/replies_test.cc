// Who may read an answer, and who may give one.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/security/users_rig.h"
#include "tests/support/broker_process.h"
#include "tests/support/raw_peer.h"

namespace xrcbus::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

class Replies : public UsersRig {
 protected:
  Replies()
      : UsersRig({NamedUser("ann", {"ask", "ann.*"}, {"ann.*"}), NamedUser("bob", {"ask"}, {}),
                  NamedUser("service", {"orders"}, {"ask"}), NamedUser("admin", {">"}, {">"})}) {
    service_.Serve("ask", "secret ");
  }

  // It has the shard of the inboxes, and so comes after every answer so far.
  static constexpr char kLast[] = "_INBOX|last";
  static void PublishLast(Client& admin) { Must(admin.Publish("_INBOX", "last")); }

  App service_{bus_, {.token = "service", .transports = GetParam()}};
};
XRCBUS_OVER_XRC_AND_TCP(Replies);

TEST_P(Replies, NeedNoRightOnInboxesAtEitherEnd) {
  EXPECT_EQ(Must(Login("bob").Request("ask", "1", kWait)).payload, "secret 1");
  Peer nats = NatsLogin("bob");
  nats.Send("SUB _INBOX.n.* 1\r\nPUB ask _INBOX.n.1 1\r\n2\r\n");
  EXPECT_EQ(nats.Next(), "MSG _INBOX.n.1 1 8|secret 2");
  const std::string large(100'000, 'x');
  EXPECT_TRUE(Must(Login("bob").Request("ask", large, kWait)).payload == "secret " + large);
}

TEST_P(Replies, ReachNoOtherUserLiveOrReplayedWhateverItsLists) {
  Client admin = Login("admin");
  Peer nats = NatsLogin("admin");
  nats.Exchange("SUB _INBOX.> 1\r\nSUB _INBOX.> group 2\r\nSUB _INBOX 3\r\n");
  Lines live;
  Watch(admin, "_INBOX.>", live);
  Watch(admin, "*.*.*", live, {.queue = "group"});
  Watch(admin, "_INBOX", live);
  {
    Client ann = Login("ann");
    for (int i = 0; i < 20; ++i) Must(ann.Request("ask", "x", kWait));
  }
  PublishLast(admin);
  ASSERT_TRUE(PollUntil(admin, [&] { return !live.empty(); }));
  EXPECT_THAT(live, ElementsAre(kLast));
  EXPECT_EQ(nats.Next(), "MSG _INBOX 3 4|last");

  for (const From from : {From::kStart, From::kLast}) {
    Lines replayed;
    Subscription all = Watch(admin, ">", replayed, {.from = from});
    ASSERT_TRUE(PollUntil(admin, [&] { return std::ranges::count(replayed, kLast) > 0; }));
    EXPECT_THAT(replayed, testing::Not(Contains(HasSubstr("secret"))));
    all.Unsubscribe();
  }
}

TEST_P(Replies, StayPrivateInTheMiddleOfABurst) {
  Client ann = Login("ann");
  Client admin = Login("admin");
  Lines anns;
  Lines admins;
  Watch(ann, "_INBOX.a.*", anns);
  Watch(admin, ">", admins);
  for (int i = 0; i < 200; ++i) {
    Must(admin.Publish("_INBOX", "public"));
    Must(admin.Publish(i % 2 == 0 ? "_INBOX.a.1" : "_INBOX.nobodys.1", "secret"));
  }
  PublishLast(admin);
  ASSERT_TRUE(PollUntil(admin, [&] { return std::ranges::count(admins, kLast) > 0; }));
  EXPECT_EQ(admins.size(), 201);
  EXPECT_TRUE(PollUntil(ann, [&] { return anns.size() == 100; }));
}

TEST_P(Replies, AreOnlyTheirOwnUsersToReplay) {
  Client ann = Login("ann");
  Must(ann.Publish("ask", "1", {.reply = "_INBOX.a.1"}));
  Must(ann.Flush(kWait));
  ASSERT_EQ(ann.Close(kWait), absl::OkStatus());
  Client again = Login("ann");
  Lines replayed;
  Watch(again, "_INBOX.a.*", replayed, {.from = From::kStart});
  ASSERT_TRUE(PollUntil(again, [&] { return !replayed.empty(); }));
  EXPECT_THAT(replayed, ElementsAre("_INBOX.a.1|secret 1"));
  for (const char* user : {"bob", "admin"}) {
    Client other = Login(user);
    Lines others;
    Watch(other, "_INBOX.a.*", others, {.from = From::kStart});
    Must(other.Publish("ask", user, {.reply = "_INBOX.a.1"}));
    ASSERT_TRUE(PollUntil(other, [&] { return !others.empty(); }));
    EXPECT_THAT(others, ElementsAre(std::string("_INBOX.a.1|secret ") + user));
  }
}

TEST_P(Replies, SayThatNobodyResponds) {
  EXPECT_TRUE(absl::IsNotFound(Login("ann").Request("ann.nobody", "", kWait).status()));
  Peer nats =
      Peer::Connect(bus_.nats_port(), R"("auth_token":"ann","headers":true,"no_responders":true)");
  nats.Send("SUB _INBOX.n.1 1\r\nPUB ann.nobody _INBOX.n.1 0\r\n\r\n");
  EXPECT_THAT(nats.Next(), StartsWith("HMSG _INBOX.n.1 1 "));
}

TEST_P(Replies, ThatTheBrokerDropsFailTheNextFlushAndNoOther) {
  App admin(bus_, {.token = "admin"});
  admin.Record("orders");
  Lines expected;
  for (int round = 0; round < 10; ++round) {
    for (const size_t size : {1, 100'000}) {
      // It has had a request, so only the broker can tell that this answers none.
      Must(Login("bob").Request("ask", "", kWait));
      Must(service_->Publish("_INBOX.a.1", std::string(size, 'x')));
      Must(service_->Publish("orders", "after"));
      EXPECT_THAT(service_->Flush(kWait).ToString(),
                  HasSubstr("PERMISSION_DENIED: the broker dropped a message: not allowed"));
      service_.Publish("orders", "alone");
      expected.insert(expected.end(), {"orders|after", "orders|alone"});
    }
  }
  EXPECT_EQ(admin.Await(expected.size()), expected);
}

TEST_P(Replies, WaitForAReaderThatIsBehindAndForNoOther) {
  Client ann = Login("ann");
  Client admin = Login("admin");
  Lines anns;
  Lines admins;
  // Neither is polled yet, so all of these fall behind. The groups take turns at being left out.
  Watch(ann, "_INBOX.a.*", anns, {.max_pending_bytes = 100});
  Watch(ann, "_INBOX.a.*", anns, {.queue = "q", .max_pending_bytes = 100});
  Watch(ann, "_INBOX.a.>", anns, {.queue = "q", .max_pending_bytes = 100});
  Watch(admin, ">", admins, {.max_pending_bytes = 100});
  Client writer = Login("admin");
  for (int i = 0; i < 60; ++i) {
    Must(writer.Publish("_INBOX", "public"));
    Must(writer.Publish("_INBOX.a.1", "secret"));
  }
  PublishLast(writer);
  Must(writer.Flush(kWait));
  ASSERT_TRUE(PollUntil(admin, [&] { return std::ranges::count(admins, kLast) > 0; }));
  EXPECT_EQ(admins.size(), 61);
  EXPECT_TRUE(PollUntil(ann, [&] { return anns.size() == 120; })) << anns.size();
}

TEST_P(Replies, GoOnlyWhereTheRequesterCouldPublishItself) {
  Client admin = Login("admin");
  Lines orders;
  Watch(admin, "orders", orders);
  EXPECT_TRUE(absl::IsPermissionDenied(Login("bob").Publish("ask", "x", {.reply = "orders"})));
  EXPECT_THAT(NatsLogin("bob").Exchange("PUB ask orders 1\r\nx\r\n"),
              ElementsAre("-ERR 'Permissions Violation for Publish with Reply of \"orders\"'"));

  Client ann = Login("ann");
  Lines anns;
  Watch(ann, "_INBOX.a.*", anns);
  Watch(ann, "ann.answers", anns);
  Client bob = Login("bob");
  Lines bobs;
  Watch(bob, "_INBOX.a.*", bobs);
  Must(bob.Publish("ask", "forged", {.reply = "_INBOX.a.1"}));
  ASSERT_TRUE(PollUntil(bob, [&] { return !bobs.empty(); }));

  // The service has no right there, but was asked to answer there.
  Must(ann.Publish("ask", "1", {.reply = "ann.answers"}));
  ASSERT_TRUE(PollUntil(ann, [&] { return !anns.empty(); }));
  EXPECT_THAT(anns, ElementsAre("ann.answers|secret 1"));
  Must(admin.Flush(kWait));
  admin.Poll(absl::ZeroDuration());
  EXPECT_THAT(orders, IsEmpty());
}

TEST_P(Replies, CannotBeGivenByAUserThatWasNotAsked) {
  Client ann = Login("ann");
  Lines anns;
  Watch(ann, "_INBOX.a.*", anns);
  EXPECT_TRUE(absl::IsPermissionDenied(Login("bob").Publish("_INBOX.a.1", "forged")));
  EXPECT_THAT(NatsLogin("service").Exchange("PUB _INBOX.a.1 6\r\nforged\r\n"),
              ElementsAre(StartsWith("-ERR 'Permissions Violation for Publish to")));
  for (const RawPeer::Kind kind : {RawPeer::Kind::kRc, RawPeer::Kind::kOlder}) {
    const uint64_t published = bus_.broker().GetStats().traffic.published;
    RawPeer raw(bus_.address(), kind);
    ASSERT_EQ(raw.LogIn("service"), absl::OkStatus());
    raw.Publish("_INBOX.a.1.~" + std::string(28, '1'));  // As for a user that has been removed.
    raw.Publish("orders");                               // Its session goes on.
    ASSERT_TRUE(Eventually([&] { return bus_.broker().GetStats().traffic.published > published; }));
  }
  Must(ann.Publish("ask", "1", {.reply = "_INBOX.a.2"}));
  ASSERT_TRUE(PollUntil(ann, [&] { return !anns.empty(); }));
  EXPECT_THAT(anns, ElementsAre("_INBOX.a.2|secret 1"));
}

TEST(RepliesInAStore, AreNotReplayedToAnotherUserAfterARestart) {
  BrokerProcess broker({"--data-dir", TempPath("data"), "--config", TempFile("broker.toml", R"(
      [[stores]]
      subjects = ["_INBOX.>", "last"]
      [[users]]
      name = "admin"
      token = "admin"
      publish = ">"
      subscribe = ">"
      )")});
  const std::string token = TempFile("token", "admin");
  for (const char* subject : {"_INBOX.a.1", "last"})
    ASSERT_EQ(broker.Run({"pub", subject, subject, "--token-file", token}).status, 0);
  broker.Restart();
  const Outcome replay = broker.Run(
      {"sub", ">", "--from", "start", "--count", "1", "--format", "raw", "--token-file", token});
  EXPECT_EQ(replay.out, "last\n") << replay;
}

TEST(RepliesThroughTheUplink, AreAsPrivateInBothDirections) {
  NatsServer hub;
  hub.Start();
  Bus bus({.uplinks = {hub.leaf_url()}},
          {.users = {NamedUser("ann", {"far"}, {"near"}), NamedUser("admin", {">"}, {">"})}});
  App ann(bus, {.token = "ann"});
  App admin(bus, {.token = "admin"});
  ann.Serve("near", "secret ");
  admin.Record("_INBOX.>");
  admin.Record("last");
  ASSERT_TRUE(bus.Logs("uplink joined"));
  Peer remote = Peer::Connect(hub.port());
  remote.Exchange("SUB _INBOX.far.* 1\r\n");
  // The hub learns of this broker's subscriptions in its own time.
  Lines answers;
  ASSERT_TRUE(Eventually([&] {
    answers = remote.Exchange("PUB near _INBOX.far.1 1\r\nx\r\n");
    return !answers.empty();
  }));
  EXPECT_EQ(answers.front(), "MSG _INBOX.far.1 1 8|secret x");

  Peer service = Peer::Connect(hub.port());
  service.Exchange("SUB far 1\r\n");
  const std::jthread answering([&] {
    const std::string request = service.Next();
    const size_t inbox = request.find("_INBOX");
    service.Exchange("PUB " + request.substr(inbox, request.find(' ', inbox) - inbox) +
                     " 6\r\nsecret\r\nPUB last 0\r\n\r\n");
  });
  absl::StatusOr<Reply> reply;
  ASSERT_TRUE(Eventually(
      [&] { return !absl::IsNotFound((reply = ann->Request("far", "", kWait)).status()); }));
  EXPECT_EQ(Must(reply).payload, "secret");
  ASSERT_TRUE(admin.Sees("last|"));
  EXPECT_THAT(admin.recorded(), testing::Not(Contains(HasSubstr("secret"))));
}

}  // namespace
}  // namespace xrcbus::test
