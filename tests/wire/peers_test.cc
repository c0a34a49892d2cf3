// Peers that are not the SDK. Whatever a bad one sends ends only its own connection, and an older
// one works beside the rest.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/private_data.h"
#include "proto/record.h"
#include "tests/support/broker_process.h"
#include "tests/support/environment.h"
#include "tests/support/must.h"
#include "tests/support/raw_peer.h"

namespace xrcbus::test {
namespace {

using proto::Control;
using proto::FrameHeader;
using proto::FrameKind;
using ::testing::HasSubstr;
using Kind = RawPeer::Kind;

std::string Encoded(const proto::MessageParts& message) {
  std::string bytes(message.size(), '\0');
  message.Encode(bytes.data());
  return bytes;
}

std::string Encoded(const proto::RecordHeader& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

// An XRC subscriber to everything, which must see the test's one good message and nothing else.
class BadPeerTest : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(broker_.Run({"pub", "still.here", "yes"}).status, 0);
    EXPECT_EQ(bystander_->Wait(), 0) << *bystander_;
    EXPECT_EQ(bystander_->out(), "yes\n");
    EXPECT_EQ(broker_.Stats()["channel_repairs"].integer(), 0);
  }

  std::unique_ptr<RawPeer> Connect(Kind kind = Kind::kRc) {
    return std::make_unique<RawPeer>(broker_.address(), kind);
  }

  std::unique_ptr<RawPeer> LogIn(Kind kind = Kind::kRc) {
    std::unique_ptr<RawPeer> peer = Connect(kind);
    Must(peer->LogIn());
    return peer;
  }

  BrokerProcess broker_{{"--shards", "2", "--max-payload", "1MiB", "--heartbeat-timeout", "200s"}};
  std::unique_ptr<Process> bystander_ = broker_.Subscribe({">", "--count", "1", "--format", "raw"});
};

TEST_F(BadPeerTest, AMalformedFrameEndsItsConnection) {
  const std::string good = Encoded({.subject = "a", .payload = "x"});
  const struct {
    const char* name;
    FrameHeader header;
    std::string body;
  } cases[] = {
      {"unknown kind", {.kind = static_cast<FrameKind>(9)}, good},
      {"stream out of range", {.stream = 2}, good},
      {"another epoch", {.epoch = 2}, good},
      {"skipped sequence number", {.sequence = 1}, good},
      {"acknowledges nothing sent", {.ack = 5}, good},
      {"continues nothing", {.flags = proto::kContinues}, good},
      {"half a record header", {}, good.substr(0, 10)},
      {"record of size zero", {}, Encoded(proto::RecordHeader{.size = 0})},
      {"subject beyond the record", {}, Encoded(proto::RecordHeader{.subject_size = 9})},
      {"payload over the limit",
       {},
       Encoded(proto::RecordHeader{.size = 2 << 20, .subject_size = 1}) + "a"},
      {"empty subject", {}, Encoded({.payload = "x"})},
      {"subject with a line end", {}, Encoded({.subject = "a\r\nb"})},
      {"wildcard subject", {}, Encoded({.subject = "a.*"})},
      {"reply with a space", {}, Encoded({.subject = "a", .reply = "b c"})},
      {"control that is no protobuf",
       {.kind = FrameKind::kControl},
       std::string("\3\0\0\0\xff\xff\xff", 7)},
      {"control over the limit", {.kind = FrameKind::kControl}, std::string("\0\0\0\x7f", 4)},
  };
  int64_t errors = 0;
  for (const bool baseline : {false, true}) {
    for (const auto& bad : cases) {
      SCOPED_TRACE(std::string(bad.name) + (baseline ? ", on the baseline" : ""));
      const auto peer = LogIn(baseline ? Kind::kOlder : Kind::kRc);
      FrameHeader header = bad.header;
      header.epoch ^= peer->welcome().epoch();
      peer->SendFrame(header, bad.body);
      ASSERT_EQ(peer->AwaitError().code(), absl::StatusCode::kInvalidArgument);
      EXPECT_FALSE(peer->heard().back().error().retry());
      ++errors;
    }
  }
  EXPECT_EQ(broker_.Stats()["protocol_errors"].integer(), errors);
}

TEST_F(BadPeerTest, ATruncatedOrOversizedFrameEndsItsConnection) {
  const auto truncated = LogIn();
  truncated->SendBytes("short");
  EXPECT_THAT(truncated->AwaitError().ToString(), HasSubstr("malformed"));

  const auto oversized = LogIn();
  ASSERT_EQ(broker_.Stats()["clients"].size(), 3);
  oversized->SendBytes(std::string(proto::kMaxFrameSize + 1, '\2'));
  EXPECT_TRUE(Eventually([&] { return broker_.Stats()["clients"].size() == 2; }));
}

TEST_F(BadPeerTest, NothingIsTakenBeforeHello) {
  const auto publisher = Connect();
  publisher->SendFrame({}, Encoded({.subject = "a", .payload = "early"}));
  EXPECT_THAT(publisher->AwaitError().ToString(), HasSubstr("too early"));

  const auto subscriber = Connect();
  Control message;
  message.mutable_subscribe()->set_id(1);
  message.mutable_subscribe()->set_pattern(">");
  subscriber->Send(message);
  EXPECT_THAT(subscriber->AwaitError().ToString(), HasSubstr("out of place"));
}

TEST_F(BadPeerTest, AnotherClientsEpochGivesNoPowerOverIt) {
  const auto victim = LogIn();
  const auto forger = LogIn();
  forger->SendFrame({.epoch = victim->welcome().epoch()},
                    Encoded({.subject = "a", .payload = "forged"}));
  EXPECT_EQ(forger->AwaitError().code(), absl::StatusCode::kInvalidArgument);

  Control ping;
  ping.mutable_ping();
  victim->Send(ping);
  EXPECT_TRUE(victim->Await(Control::kPong).ok());
}

TEST_F(BadPeerTest, ClaimingAnSrqNumberInAnotherDomainDisturbsNoChannel) {
  // Whatever number the bystander's SRQ has, this peer's channel is its own to break.
  const auto peer = Connect();
  Control message;
  message.mutable_hello()->set_frame_size(proto::kMaxFrameSize);
  message.mutable_hello()->set_wants_xrc(true);
  peer->Send(message);
  const proto::Welcome welcome = Must(peer->Await(Control::kWelcome)).welcome();
  ASSERT_EQ(welcome.srq_numbers_size(), 2);
  message.mutable_upgrade()->set_domain("a guess");
  message.mutable_upgrade()->set_srq_number(welcome.srq_numbers(0));
  message.mutable_upgrade()->set_initiator_qpn(1);
  peer->Send(message);
  ASSERT_TRUE(peer->Await(Control::kUpgraded).ok());
  message.mutable_ready()->set_xrc(true);
  peer->Send(message);
  ASSERT_TRUE(peer->Await(Control::kStarted).ok());
  message.mutable_subscribe()->set_id(1);
  message.mutable_subscribe()->set_pattern("mine");
  peer->Send(message);

  // It fails every request for help, until it is sent to RC alone.
  for (int step = 0; step < 100 && message.channel().step() != proto::Channel::EVICT; ++step) {
    message = Must(peer->Await(Control::kChannel));
    Control answer = message;
    if (message.channel().step() == proto::Channel::HELP)
      answer.mutable_channel()->set_failure("will not");
    peer->Send(answer);
  }
  EXPECT_EQ(message.channel().step(), proto::Channel::EVICT);
  for (const Json& client : broker_.Stats()["clients"].items()) {
    if (client["name"].text().starts_with("sub")) {
      EXPECT_EQ(client["transport"].text(), "xrc");
    }
  }
}

TEST_F(BadPeerTest, WhatIsUnknownIsIgnored) {
  RawPeer peer(broker_.address(), Kind::kRc,
               proto::EncodeGreeting({.newest_version = 9, .capabilities = 0xfffffffe}) + "more");
  ASSERT_FALSE(peer.rejected());
  Must(peer.LogIn());
  // A control message with only field 1000, an unknown flag, and an unknown type of record.
  peer.SendFrame({.kind = FrameKind::kControl}, std::string("\3\0\0\0\xc0\x3e\1", 7));
  peer.SendFrame({.flags = 0x80, .epoch = peer.welcome().epoch()},
                 Encoded(proto::Notice(static_cast<proto::RecordType>(77), 0, 0)));
  Control ping;
  ping.mutable_ping();
  peer.Send(ping);
  EXPECT_TRUE(peer.Await(Control::kPong).ok());
  EXPECT_EQ(broker_.Stats()["protocol_errors"].integer(), 0);
}

TEST_F(BadPeerTest, AnotherVersionOrProtocolIsRejectedWithTheReason) {
  const RawPeer newer(broker_.address(), Kind::kRc,
                      proto::EncodeGreeting({.oldest_version = 2, .newest_version = 3}));
  const proto::Refusal refusal = proto::DecodeRefusal(newer.answer()).value();
  EXPECT_EQ(refusal.retry_after_ms, 0);
  EXPECT_THAT(refusal.reason, HasSubstr("version mismatch: one end speaks 2 to 3 and the other 1"));

  const RawPeer stranger(broker_.address(), Kind::kRc, "NVMe");
  EXPECT_THAT(proto::DecodeRefusal(stranger.answer()).value().reason, HasSubstr("not xrcbus"));
}

class LegacyClientTest : public ::testing::Test {
 protected:
  std::unique_ptr<Process> Legacy(const Arguments& arguments, std::string input = "") {
    Arguments command = {"examples/legacy_client", "127.0.0.1", std::to_string(broker_.port())};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return std::make_unique<Process>(
        command,
        ProcessOptions{.input = std::move(input),
                       .environment = {{"LD_PRELOAD", "softrdma/preload/libsoftrdma-preload.so"}}});
  }

  BrokerProcess broker_{{"--shards", "4"}};
};

TEST_F(LegacyClientTest, PublishesAndSubscribesBesideXrcClients) {
  std::string lines;
  const size_t count = StressCount(2000);
  for (size_t i = 1; i < count; ++i) lines += "line " + std::to_string(i) + "\n";
  lines += std::string(100'000, 'L') + "\n";  // Many frames.
  const std::string both = std::to_string(2 * count);

  const auto old_subscriber = Legacy({"sub", "*.x", both});
  ASSERT_TRUE(old_subscriber->WaitForErr("subscribed to")) << *old_subscriber;
  const auto new_subscriber =
      broker_.Subscribe({"*.x", "--count", both, "--format", "raw", "--transports", "xrc"});
  const Json legacy = broker_.Stats()["clients"].named("legacy");
  EXPECT_EQ(legacy["transport"].text(), "rc");
  EXPECT_THAT(legacy["fallback_reason"].text(), HasSubstr("older peer"));

  const auto old_publisher = Legacy({"pub", "old.x"}, lines);
  EXPECT_EQ(old_publisher->Wait(), 0) << *old_publisher;
  EXPECT_EQ(broker_.Run({"pub", "old.x", "--transports", "xrc"}, {.input = lines}).status, 0);
  for (Process* subscriber : {old_subscriber.get(), new_subscriber.get()}) {
    EXPECT_EQ(subscriber->Wait(), 0) << *subscriber;
    EXPECT_TRUE(subscriber->out() == lines + lines);
  }
}

}  // namespace
}  // namespace xrcbus::test
