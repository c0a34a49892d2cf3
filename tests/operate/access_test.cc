// Users and allow lists, as the broker enforces them on each kind of client.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <memory>
#include <string>
#include <vector>

#include "proto/private_data.h"
#include "tests/operate/tcp_client.h"
#include "tests/support/broker_process.h"
#include "tests/support/raw_peer.h"

namespace xrcbus::test {
namespace {

using proto::Control;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::StartsWith;
using Kind = RawPeer::Kind;

constexpr char kAdmin[] = R"(
[[users]]
name = "admin"
token = "secret-admin"
publish = [">"]
subscribe = [">"]
stats = true
)";
constexpr char kGuest[] = R"(
[[users]]
name = "guest"
token = "secret-guest"
publish = ["open.*"]
subscribe = ["open.*"]
)";

class AccessTest : public ::testing::Test {
 protected:
  // A raw peer sends no heartbeats.
  explicit AccessTest(const std::string& nats_listen = "")
      : broker_({"--config", config_, "--nats-listen", nats_listen, "--log-level", "debug",
                 "--heartbeat-timeout", "10m", "--handshake-timeout", "10m"}) {}
  ~AccessTest() override { EXPECT_THAT(broker_.process().err(), Not(HasSubstr("secret-"))); }

  static Arguments As(const std::string& user, Arguments arguments) {
    arguments.insert(arguments.end(), {"--token-file", TempFile("token", "secret-" + user)});
    return arguments;
  }

  void AdminPublishes(const std::string& subject) {
    ASSERT_EQ(broker_.Run(As("admin", {"pub", subject, subject})).status, 0);
  }

  int64_t Published() { return broker_.Stats(As("admin", {}))["published"].integer(); }

  void RemoveGuest() {
    WriteFile(config_, kAdmin);
    broker_.process().Signal(SIGHUP);
    ASSERT_TRUE(broker_.process().WaitForErr("users reloaded"));
  }

  const std::string config_ = TempFile("users.toml", std::string(kAdmin) + kGuest);
  BrokerProcess broker_;
};

class RawAccessTest : public AccessTest, public ::testing::WithParamInterface<Kind> {
 protected:
  RawPeer peer_{broker_.address(), GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, RawAccessTest, ::testing::Values(Kind::kXrc, Kind::kRc, Kind::kOlder),
                         [](const auto& instance) {
                           return instance.param == Kind::kXrc  ? "Xrc"
                                  : instance.param == Kind::kRc ? "Rc"
                                                                : "OlderPeer";
                         });

TEST_P(RawAccessTest, AWrongTokenLearnsNothingButThat) {
  EXPECT_EQ(peer_.LogIn("secret-wrong").code(), absl::StatusCode::kUnauthenticated);
  ASSERT_THAT(peer_.heard(), SizeIs(1));
  // Past the greeting's versions and capabilities, there is no room for an SRQ number.
  EXPECT_EQ(peer_.answer().find_first_not_of('\0', proto::EncodeGreeting({}).size()),
            std::string::npos);
}

TEST_P(RawAccessTest, NothingIsDoneBeforeHello) {
  Control subscribe;
  subscribe.mutable_subscribe()->set_id(1);
  subscribe.mutable_subscribe()->set_pattern("open.a");
  Control stats;
  stats.mutable_get_stats();
  Control upgrade;
  upgrade.mutable_upgrade()->set_domain("domain");
  for (const Control& message : {subscribe, stats, upgrade}) {
    RawPeer early(broker_.address(), GetParam());
    early.Send(message);
    EXPECT_EQ(early.LogIn("secret-admin").code(), absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(early.heard(), SizeIs(1));
  }
  peer_.Publish("open.a");
  EXPECT_EQ(peer_.LogIn("secret-admin").code(), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(Published(), 0);
}

TEST_P(RawAccessTest, TheBrokerItselfRefusesAForbiddenPublish) {
  ASSERT_EQ(peer_.LogIn("secret-guest"), absl::OkStatus());
  peer_.Publish("open.a");
  ASSERT_TRUE(Eventually([&] { return Published() == 1; }));
  peer_.Publish("closed.a");
  EXPECT_EQ(peer_.AwaitError().code(), absl::StatusCode::kPermissionDenied);
  EXPECT_EQ(Published(), 1);
}

TEST_P(RawAccessTest, StatsNeedThePermission) {
  ASSERT_EQ(peer_.LogIn("secret-guest"), absl::OkStatus());
  Control request;
  request.mutable_get_stats();
  peer_.Send(request);
  const proto::Stats answer = peer_.Await(Control::kStats).value().stats();
  EXPECT_EQ(answer.json(), "");
  EXPECT_EQ(core::ToStatus(answer.error()).code(), absl::StatusCode::kPermissionDenied);
}

TEST_P(RawAccessTest, ARemovedUserIsDisconnected) {
  ASSERT_EQ(peer_.LogIn("secret-guest"), absl::OkStatus());
  RemoveGuest();
  EXPECT_THAT(peer_.AwaitError().ToString(), HasSubstr("user"));
}

TEST_F(AccessTest, AnOlderPeerSubscribesAndReplaysOnlyWithinItsList) {
  AdminPublishes("closed.old");
  AdminPublishes("open.old");
  RawPeer peer(broker_.address(), Kind::kOlder);
  ASSERT_EQ(peer.LogIn("secret-guest"), absl::OkStatus());
  uint32_t id = 0;
  const auto subscribe = [&](const char* pattern, proto::Subscribe::From from) {
    Control request;
    request.mutable_subscribe()->set_id(++id);
    request.mutable_subscribe()->set_pattern(pattern);
    request.mutable_subscribe()->set_from(from);
    peer.Send(request);
    return absl::StatusCode(peer.Await(Control::kSubscribed).value().subscribed().error().code());
  };
  for (const auto from : {proto::Subscribe::NOW, proto::Subscribe::LAST, proto::Subscribe::START}) {
    EXPECT_EQ(subscribe(">", from), absl::StatusCode::kPermissionDenied);
  }
  EXPECT_EQ(subscribe("open.*", proto::Subscribe::START), absl::StatusCode::kOk);
  AdminPublishes("closed.new");
  AdminPublishes("open.new");
  EXPECT_THAT(peer.AwaitSubjects(2), ElementsAre("open.old", "open.new"));
}

TEST_F(AccessTest, XrcAndRcSubscribeAndReplayOnlyWithinTheList) {
  AdminPublishes("open.first");
  AdminPublishes("closed.old");
  AdminPublishes("open.old");
  const Outcome first =
      broker_.Run(As("admin", {"sub", ">", "--from", "start", "--count", "1", "--format", "json"}));
  const std::string cursor = Json::Parse(first.out)["cursor"].text();

  for (const char* transport : {"xrc", "rc"}) {
    const auto subscribe = [&](const char* pattern, const std::string& from) {
      return broker_.Run(As("guest", {"sub", pattern, "--from", from, "--count", "1", "--format",
                                      "raw", "--transports", transport}));
    };
    for (const std::string& from : Arguments{"now", "last", "start", cursor}) {
      for (const char* pattern : {"closed.old", "*.old"}) {
        const Outcome refused = subscribe(pattern, from);
        EXPECT_EQ(refused.status, 1) << refused;
        EXPECT_THAT(refused.err, HasSubstr("not allowed to subscribe"));
        EXPECT_EQ(refused.out, "");
      }
    }
    EXPECT_EQ(subscribe("open.old", "last").out, "open.old\n");
    // Another user's cursor opens nothing: the next message after it is closed.old.
    EXPECT_EQ(subscribe("open.*", cursor).out, "open.old\n");
  }
}

TEST_F(AccessTest, TheCommandLineSaysWhatWasRefused) {
  for (const auto& [arguments, complaint] : std::vector<std::pair<Arguments, std::string>>{
           {{"pub", "open.a", "x"}, "needs a token"},
           {As("wrong", {"pub", "open.a", "x"}), "has that token"},
           {As("guest", {"pub", "closed.a", "x"}), "not allowed to publish"},
           {As("guest", {"stats"}), "not allowed to read the stats"}}) {
    const Outcome refused = broker_.Run(arguments);
    EXPECT_EQ(refused.status, 1) << refused;
    EXPECT_THAT(refused.err, AllOf(HasSubstr(complaint), Not(HasSubstr("secret-"))));
  }
  EXPECT_EQ(Published(), 0);
  EXPECT_THAT(broker_.Run(As("guest", {"doctor"})).out, HasSubstr("may not publish and subscribe"));
}

class NatsAccessTest : public AccessTest {
 protected:
  NatsAccessTest() : AccessTest("127.0.0.1:0") {
    EXPECT_THAT(nats_.ReadLine().value_or(""), HasSubstr("\"auth_required\":true"));
  }

  // The first line that the broker sends after these.
  std::string Say(const std::string& lines) {
    nats_.Send(lines);
    return nats_.ReadLine().value_or("closed");
  }
  std::string LogIn(const std::string& token) {
    return Say(R"(CONNECT {"verbose":false,"auth_token":")" + token + "\"}\r\nPING\r\n");
  }

  TcpClient nats_{ServedAt(broker_, "NATS")};
};

TEST_F(NatsAccessTest, AWrongTokenIsRefused) {
  EXPECT_EQ(LogIn("secret-wrong"), "-ERR 'Authorization Violation'");
  EXPECT_EQ(nats_.ReadToEnd(), "");
}

TEST_F(NatsAccessTest, NothingIsDoneBeforeConnect) {
  EXPECT_EQ(Say("PUB open.a 0\r\n\r\n"), "-ERR 'Authorization Violation'");
  EXPECT_EQ(Published(), 0);
}

TEST_F(NatsAccessTest, BothListsApply) {
  ASSERT_EQ(LogIn("secret-guest"), "PONG");
  EXPECT_THAT(Say("SUB > 1\r\n"), StartsWith("-ERR 'Permissions Violation for Subscription"));
  EXPECT_THAT(Say("PUB closed.a 0\r\n\r\n"), StartsWith("-ERR 'Permissions Violation for Publish"));
  ASSERT_EQ(Say("SUB open.* 2\r\nPING\r\n"), "PONG");
  AdminPublishes("closed.b");
  EXPECT_EQ(Say("PUB open.a 0\r\n\r\n"), "MSG open.a 2 0");
  EXPECT_EQ(Published(), 2);
}

TEST_F(NatsAccessTest, ARemovedUserIsDisconnected) {
  ASSERT_EQ(LogIn("secret-guest"), "PONG");
  RemoveGuest();
  EXPECT_THAT(Say(""), StartsWith("-ERR"));
  EXPECT_EQ(Say("PING\r\n"), "closed");
}

}  // namespace
}  // namespace xrcbus::test
