// A broker with no users, and how it gets its first.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>

#include "core/net/socket_owner.h"
#include "tests/operate/tcp_client.h"
#include "tests/support/broker_process.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class AsNobody : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can run a client as another user";
  }

  static BrokerProcess Start(Arguments arguments = {}) {
    arguments.insert(arguments.end(),
                     {"--nats-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"});
    return BrokerProcess(arguments);
  }

  // That user cannot reach the program by its path, so it is descriptor 3.
  static Outcome Run(const Arguments& command) {
    Arguments whole = {"sh", "-c",
                       R"(exec setpriv --reuid nobody --regid nogroup --clear-groups "$@" 3<$0)",
                       kCliProgram};
    whole.insert(whole.end(), command.begin(), command.end());
    return RunToEnd(whole);
  }
  static Outcome Xrcbus(const BrokerProcess& broker, const Arguments& arguments) {
    Arguments command = broker.Command(arguments);
    command.front() = "/proc/self/fd/3";
    command.insert(command.end(), {"--xrc-domain", "/dev/null"});
    return Run(command);
  }
  // Sends `lines`, and gives the first two that come back.
  static std::string Talk(const std::string& address, const std::string& lines) {
    return Run({"bash", "-c", R"(exec 4<>/dev/tcp/${0/://}; read -r first <&4; echo "$first"
                                 trap '' PIPE; printf %s "$1" >&4; read -r next <&4; echo "$next")",
                address, lines})
        .out;
  }
  static std::string Fetch(BrokerProcess& broker, const std::string& path) {
    return Run({"curl", "-si", "--noproxy", "*", "http://" + ServedAt(broker, "HTTP") + path}).out;
  }

  static void ExpectToBeAdmitted(BrokerProcess& broker) {
    EXPECT_EQ(Xrcbus(broker, {"pub", "a", "b", "--transports", "tcp"}).status, 0);
    EXPECT_THAT(Talk(ServedAt(broker, "NATS"), "PING\r\n"), HasSubstr("PONG"));
    EXPECT_THAT(Fetch(broker, "/stats"), HasSubstr("200 OK"));
  }
};

TEST_F(AsNobody, NothingCanBeReadOrPublishedOnAnyListener) {
  BrokerProcess broker = Start();
  ASSERT_EQ(broker.Run({"pub", "a", "classified"}).status, 0);
  for (const char* transports : {"xrc,rc,tcp", "xrc", "rc", "tcp"}) {
    for (Arguments command : std::vector<Arguments>{
             {"pub", "a", "b"}, {"sub", "a", "--from", "last", "--count", "1"}, {"stats"}}) {
      command.insert(command.end(), {"--transports", transports});
      const Outcome refused = Xrcbus(broker, command);
      EXPECT_EQ(refused.status, 1) << refused;
      EXPECT_EQ(refused.out, "");
      EXPECT_THAT(refused.err, HasSubstr("--local-group"));
    }
  }
  EXPECT_THAT(Talk(ServedAt(broker, "NATS"), "PUB a 0\r\n\r\nPING\r\n"),
              HasSubstr("Authorization Violation"));
  for (const char* page : {"/stats", "/metrics"})
    EXPECT_THAT(Fetch(broker, page), AllOf(HasSubstr(" 403 "), Not(HasSubstr("published"))));
  EXPECT_THAT(Fetch(broker, "/healthz"), HasSubstr("200 OK"));
  EXPECT_EQ(broker.Stats()["published"].integer(), 1);
}

TEST_F(AsNobody, TheLocalGroupOpensEveryListener) {
  BrokerProcess broker = Start({"--local-group", "nogroup"});
  ExpectToBeAdmitted(broker);
}

TEST_F(AsNobody, AllowAnonymousDoesToo) {
  BrokerProcess broker = Start({"--allow-anonymous"});
  ExpectToBeAdmitted(broker);
  EXPECT_THAT(Xrcbus(broker, {"pub", "a", "b"}).err,
              HasSubstr("connected over tcp (the broker runs as another user"));
}

// The kernel shows such a socket as root's.
TEST(SocketOwner, OfAPeerThatHasClosedIsNobody) {
  for (const char* host : {"127.0.0.1", "::1"}) {
    const core::Socket listener =
        Must(core::Listen(Must(core::Address::Resolve({host, 0})).front()));
    core::Socket peer = Must(core::Dial(listener.address));
    core::Socket accepted;
    ASSERT_TRUE(Eventually([&] { return (accepted = core::Accept(listener)).fd.valid(); }));
    EXPECT_EQ(Must(core::PeerUser(accepted)), geteuid());
    peer = {};
    EXPECT_TRUE(absl::IsNotFound(core::PeerUser(accepted).status()));
  }
}

TEST(NoUsers, AndAListenerBeyondLoopbackIsWrongUsage) {
  for (const char* flag : {"--listen", "--tcp-listen", "--nats-listen", "--http-listen"}) {
    for (const char* address : {"0.0.0.0:0", "[::]:0", "203.0.113.1:0"}) {
      const Outcome refused = RunToEnd({kBrokerProgram, flag, address, "--check-config"});
      EXPECT_EQ(refused.status, 2);
      EXPECT_THAT(refused.err,
                  AllOf(HasSubstr(flag), HasSubstr("--add-user"), HasSubstr("--allow-anonymous")));
    }
    const std::string open = TempFile("open.toml", "allow-anonymous = true\n");
    EXPECT_EQ(
        RunToEnd({kBrokerProgram, flag, "0.0.0.0:0", "--config", open, "--check-config"}).status,
        0);
  }
  EXPECT_EQ(RunToEnd({kBrokerProgram, "--listen", "203.0.113.1:0"}).status, 2);
}

constexpr char kOneUser[] = "[[users]]\nname = \"ann\"\ntoken = \"secret\"\n";

TEST(Tokens, DoNotCrossANetworkInTheClearUnlessThatIsAllowed) {
  const std::string config = TempFile("users.toml", kOneUser);
  for (const char* flag : {"--nats-listen", "--http-listen"}) {
    Arguments check = {kBrokerProgram, "--config", config, "--check-config", flag, "0.0.0.0:0"};
    const Outcome refused = RunToEnd(check);
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err,
                AllOf(HasSubstr(flag), HasSubstr("--tls-cert"), HasSubstr("--allow-plaintext")));
    check.emplace_back("--allow-plaintext");
    EXPECT_EQ(RunToEnd(check).status, 0);
  }
}

TEST(Tokens, AreNotAddedByAReloadToAListenerThatStartedInTheClear) {
  if (RunToEnd({"/usr/bin/unshare", "--net", "true"}).status != 0)
    GTEST_SKIP() << "it needs a network namespace";
  const std::string config =
      TempFile("open.toml", "allow-anonymous = true\nnats-listen = '0.0.0.0:0'\n");
  Process broker({"/usr/bin/unshare", "--net", kBrokerProgram, "--config", config, "--listen",
                  "0.0.0.0:0", "--transports", "tcp"});
  ASSERT_TRUE(broker.WaitForErr("serving NATS")) << broker;
  WriteFile(config, kOneUser);
  broker.Signal(SIGHUP);
  EXPECT_TRUE(broker.WaitForErr("nothing was changed: the first users need a restart")) << broker;
}

TEST(NoUsers, AClientWithATokenRefusesTheBroker) {
  const BrokerProcess broker;
  for (const char* transport : {"xrc", "tcp"}) {
    const Outcome refused = broker.Run(
        {"pub", "a", "b", "--token-file", TempFile("token", "t"), "--transports", transport});
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, HasSubstr("has no users"));
  }
}

TEST(AddUser, MakesAPrivateTokenAndATableThatWorks) {
  const std::string folder = TempPath("etc");
  std::filesystem::create_directory(folder);
  const std::string config = folder + "/broker.toml";
  const Arguments add = {kBrokerProgram, "--config", config, "--add-user", "feed"};
  const Outcome added = RunToEnd(add);
  ASSERT_EQ(added.status, 0) << added;
  const std::string token = ReadFile(folder + "/feed.token");
  EXPECT_THAT(token, testing::MatchesRegex("[0-9a-f]{64}\n"));
  EXPECT_THAT(added.out + added.err, Not(HasSubstr(token.substr(0, 16))));
  struct stat status = {};
  ASSERT_EQ(stat((folder + "/feed.token").c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & S_IRWXO, 0);

  EXPECT_THAT(RunToEnd(add).err, HasSubstr("exists already"));
  WriteFile(config, "shards = 2" + added.out);
  EXPECT_THAT(RunToEnd(add).err, HasSubstr("has a user \"feed\" already"));
  EXPECT_EQ(ReadFile(folder + "/feed.token"), token);
  for (const char* name : {"../up", "a b", "a\"b", ".hidden", ""})
    EXPECT_EQ(RunToEnd({kBrokerProgram, "--config", config, "--add-user", name}).status, 2) << name;

  const BrokerProcess broker({"--config", config});
  EXPECT_EQ(broker.Run({"pub", "a", "b"}).status, 1);
  EXPECT_EQ(broker.Run({"pub", "a", "b", "--token-file", folder + "/feed.token"}).status, 0);
}

}  // namespace
}  // namespace xrcbus::test
