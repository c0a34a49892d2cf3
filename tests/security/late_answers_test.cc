// An answer that comes when the broker knows nothing of its request any more.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "tests/nats/scripted_hub.h"
#include "tests/security/users_rig.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

using core::Cat;
using ::testing::IsEmpty;

// Of a line "MSG SUBJECT SID REPLY SIZE|PAYLOAD".
std::string ReplyOf(const std::string& message) {
  return std::vector<std::string>(absl::StrSplit(message, ' ')).at(3);
}

// The parameter is --shard-tokens.
class LateAnswers : public testing::TestWithParam<size_t> {
 protected:
  void Restart() {
    bus_.emplace(nats::Options(), broker::Options{.shards = 3,
                                                  .shard_tokens = GetParam(),
                                                  .users = {NamedUser("ann", {"ask"}, {}),
                                                            NamedUser("admin", {">"}, {">"}),
                                                            NamedUser("service", {}, {"ask"})}});
  }
  Peer Login(const std::string& user, const std::string& pattern) {
    Peer peer = Peer::Connect(bus_->nats_port(), Cat(R"("auth_token":")", user, "\""));
    EXPECT_THAT(peer.Exchange(Cat("SUB ", pattern, " 1\r\n")), IsEmpty()) << user;
    return peer;
  }

  std::optional<Bus> bus_;
};
INSTANTIATE_TEST_SUITE_P(ShardTokens, LateAnswers, testing::Values(1, 0, 4));

TEST_P(LateAnswers, GoToTheirRequesterThoughAnotherUserTakesItsNameFirst) {
  Restart();
  Lines replies;
  {
    Peer service = Login("service", "ask");
    Peer ann = Login("ann", "_INBOX.a.*");
    for (int i = 0; i < 8; ++i) {
      ann.Send(Cat("PUB ask _INBOX.a.", i, " 0\r\n\r\n"));
      replies.push_back(ReplyOf(service.Next()));
    }
  }
  Restart();
  Peer admin = Login("admin", "_INBOX.a.>");
  admin.Exchange("PUB elsewhere _INBOX.a.0 0\r\n\r\n");
  Peer ann = Login("ann", "_INBOX.a.*");
  Peer service = Login("service", "ask");
  for (int i = 0; i < 8; ++i) {
    ASSERT_THAT(service.Exchange(Pub(replies[i], "secret")), IsEmpty());
    EXPECT_EQ(ann.Next(), Cat("MSG _INBOX.a.", i, " 1 6|secret"));
  }
  EXPECT_THAT(admin.Exchange("UNSUB 1\r\n"), IsEmpty());
}

TEST(StoredRequests, AreAnsweredAfterACrashByAResponderWithNoRightToPublish) {
  BrokerProcess broker({"--data-dir", TempPath("data"), "--config", TempFile("broker.toml", R"(
      [[users]]
      name = "ann"
      token = "ann"
      publish = "ask"
      [[users]]
      name = "service"
      token = "service"
      subscribe = "ask"
      )")});
  Client ann = Must(Client::Connect(broker.address(), {.token = "ann"}));
  std::vector<size_t> answers;
  Must(ann.Subscribe("_INBOX.a.*",
                     [&](const Message& answer) { answers.push_back(answer.payload().size()); }));
  // The second fits a frame until the broker has added to its reply subject.
  const std::vector<size_t> sizes = {1, 16'300, 2, 100'000, 3};
  for (const size_t size : sizes) {
    Must(ann.Publish("ask", "no request"));
    Must(ann.Publish("ask", std::string(size, 'x'), {.reply = Cat("_INBOX.a.", size)}));
  }
  Must(ann.Flush(kWait));
  broker.Restart();
  Must(ann.Publish("ask", "last"));
  Must(ann.Flush(kWait));

  Client service = Must(Client::Connect(broker.address(), {.token = "service"}));
  size_t seen = 0;
  const auto answer = [&](const Message& request) {
    ++seen;
    if (!request.reply().empty()) Must(service.Publish(request.reply(), request.payload()));
  };
  Must(service.Subscribe("ask", answer, {.from = From::kStart}));
  ASSERT_TRUE(Eventually([&] {
    service.Poll(absl::Milliseconds(2));
    ann.Poll(absl::Milliseconds(2));
    return answers.size() == sizes.size() && seen > 2 * sizes.size();
  }));
  EXPECT_EQ(answers, sizes);
  EXPECT_EQ(seen, 2 * sizes.size() + 1);

  // A store's confirmation does not overtake a refusal either.
  EXPECT_EQ(service.Flush(kWait), absl::OkStatus());
  Must(service.Publish("_INBOX.a.1", "no answer"));
  EXPECT_TRUE(absl::IsPermissionDenied(service.Flush(kWait)));
}

using SealsOnTheUplink = ScriptedHub;

TEST_F(SealsOnTheUplink, BringAJetStreamDeliveryToTheUserThatPulledItAndLetItAcknowledge) {
  port_.Listen();
  Bus bus({.uplinks = {"nats-leaf://" + port_.address()}},
          {.shards = 1, .users = {NamedUser("ann", {"next"}, {}), NamedUser("bob", {}, {})}});
  Peer hub = Join();
  hub.Exchange("LS+ next\r\nLS+ $JS.ACK.>\r\n");
  Peer bob = Peer::Connect(bus.nats_port(), R"("auth_token":"bob")");
  bob.Exchange("SUB _INBOX.a.1 1\r\n");
  EXPECT_THAT((Lines{hub.Next(), hub.Next()}),
              testing::UnorderedElementsAre("LS+ _INBOX.a.1", "LS+ _INBOX.a.1.*"));
  Peer ann = Peer::Connect(bus.nats_port(), R"("auth_token":"ann")");
  ann.Exchange("SUB _INBOX.a.1 1\r\nPUB next _INBOX.a.1 0\r\n\r\n");
  std::string request;
  while (!(request = hub.Next()).starts_with("LMSG")) continue;
  const std::string reply = std::vector<std::string>(absl::StrSplit(request, ' ')).at(2);

  const std::string ack = "$JS.ACK.S.c.1.1.1.1.0";
  hub.Send(Cat("LMSG ", reply, " ", ack, "@orders 1\r\nx\r\n"));
  EXPECT_EQ(ann.Next(), Cat("MSG orders 1 ", ack, " 1|x"));
  EXPECT_THAT(bob.Exchange(Pub(ack, "+TERM")),
              testing::ElementsAre(testing::StartsWith("-ERR 'Permissions Violation")));
  EXPECT_THAT(ann.Exchange(Pub(ack, "+ACK")), IsEmpty());
  EXPECT_EQ(hub.Next(), Cat("LMSG ", ack, " 4|+ACK"));
}

}  // namespace
}  // namespace xrcbus::test
