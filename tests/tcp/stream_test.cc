// What a byte stream can do to a connection that RDMA cannot, plain and under TLS.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "core/stream/control_stream.h"
#include "tcp/wire.h"
#include "tests/operate/tcp_client.h"
#include "tests/support/broker_process.h"
#include "tests/support/must.h"
#include "tests/support/wiretap.h"
#include "xrcbus/client.h"

namespace xrcbus::test {
namespace {

using ::testing::HasSubstr;

const absl::Duration kLong = absl::FromChrono(kPatience);

// The parameter says whether the clients have a token, and so TLS.
class Stream : public testing::TestWithParam<bool> {
 protected:
  static BrokerProcess Start(Arguments arguments = {}) {
    arguments.insert(arguments.end(), {"--shards", "2", "--resume-window", "10m"});
    if (GetParam()) {
      arguments.insert(arguments.end(),
                       {"--config", TempFile("users.toml",
                                             "[[users]]\nname='u'\ntoken='secret'\n"
                                             "publish='>'\nsubscribe='>'\n")});
    }
    return BrokerProcess(arguments);
  }

  Client Connect(const std::string& address) {
    const ClientOptions options = {.token = GetParam() ? "secret" : "",
                                   .transports = Transports::kTcpOnly,
                                   .connect_timeout = kLong,
                                   .on_event = [this](const Event& event) {
                                     reconnects_ += event.kind == Event::Kind::kReconnected;
                                     EXPECT_NE(event.kind, Event::Kind::kGap);
                                     EXPECT_NE(event.kind, Event::Kind::kPublishesLost);
                                   }};
    absl::StatusOr<Client> client = absl::UnknownError("");
    // A cut may fall in the first handshake, which is not tried again.
    EXPECT_TRUE(Eventually([&] {
      client = Client::Connect(address, options);
      return !absl::IsUnavailable(client.status());
    }));
    return Must(std::move(client));
  }

  // Sends messages of many sizes on both shards, and expects each once and in order. `midway` runs
  // when half have been published.
  void ExpectAllToArrive(
      const std::string& address, size_t count, size_t largest,
      const std::function<void()>& midway = [] {}) {
    const auto payload = [largest](size_t number) {
      return std::to_string(number) + std::string(number * 7919 % largest, 'a' + number % 26);
    };
    const std::vector<std::string> subjects = {"a", "b", "c", "d"};
    Client reader = Connect(address);
    Client writer = Connect(address);
    std::vector<size_t> next = {0, 1, 2, 3};
    size_t received = 0;
    Must(reader.Subscribe("*",
                          [&](const Message& message) {
                            size_t& number = next[message.subject()[0] - 'a'];
                            EXPECT_TRUE(message.payload() == payload(number)) << number;
                            number += subjects.size();
                            ++received;
                          },
                          {.stall_timeout = absl::ZeroDuration()}));
    const std::jthread writing([&] {
      for (size_t number = 0; number < count; ++number) {
        if (number == count / 2) midway();
        EXPECT_EQ(writer.Publish(subjects[number % 4], payload(number), {.timeout = kLong}),
                  absl::OkStatus());
      }
      EXPECT_EQ(writer.Flush(kLong), absl::OkStatus());
    });
    EXPECT_TRUE(Eventually([&] {
      while (reader.Poll(absl::Milliseconds(5)) > 0) continue;
      return received >= count || !reader.status().ok();
    }));
    EXPECT_EQ(received, count) << reader.status();
  }

  std::atomic<size_t> reconnects_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, Stream, testing::Bool(),
                         [](const auto& each) { return each.param ? "Tls" : "Plain"; });

TEST_P(Stream, ComesAByteAtATime) {
  const BrokerProcess broker = Start();
  const Wiretap tap(broker.address(), {.single_bytes = SIZE_MAX});
  ExpectAllToArrive(tap.address(), 40, 600);
  EXPECT_EQ(reconnects_, 0);
}

TEST_P(Stream, IsCutInTheMiddleOfFramesAndLosesNothing) {
  const BrokerProcess broker = Start();
  const Wiretap tap(broker.address(), {.cut_within = 1'500'000});
  // A subscription that is away does not block, so all of this fits in what may wait for it.
  ExpectAllToArrive(tap.address(), 160, 20'000);
  EXPECT_GT(tap.cuts(), 1);
}

TEST_P(Stream, IsLeftHalfOpenAndResumes) {
  const BrokerProcess broker =
      Start({"--heartbeat-interval", "100ms", "--heartbeat-timeout", "500ms"});
  Wiretap tap(broker.address());
  ExpectAllToArrive(tap.address(), 200, 3000, [&] { tap.Freeze(); });
  EXPECT_GT(reconnects_, 0);
}

TEST_P(Stream, SilentStrangersKeepNobodyOut) {
  const BrokerProcess broker = Start({"--max-handshakes", "2", "--handshake-timeout", "10m"});
  std::vector<TcpClient> strangers;
  strangers.reserve(2);
  for (int i = 0; i < 2; ++i) strangers.emplace_back(broker.address());
  const auto rdma = Client::Connect(broker.address(), {.token = GetParam() ? "secret" : ""});
  EXPECT_EQ(rdma.status(), absl::OkStatus());
  EXPECT_EQ(Connect(broker.address()).info().transport, Transport::kTcp);
}

TEST(Opening, OfAnotherProtocolGetsNoAnswerAndOfAnotherVersionItsReason) {
  BrokerProcess broker({"--handshake-timeout", "10m"});
  TcpClient iwarp(broker.address());
  iwarp.Send("MPA ID Req Frame");
  EXPECT_EQ(iwarp.ReadToEnd(), "");

  std::string opening = tcp::EncodeOpening("");
  EXPECT_EQ(opening, std::string("XRCB\1\0\1", 7) + std::string(25, '\0'));
  opening[4] = opening[6] = 9;
  TcpClient newer(broker.address());
  newer.Send(opening);
  EXPECT_THAT(newer.ReadToEnd(), HasSubstr("protocol version mismatch"));
}

std::string ControlPacket(const proto::Control& message, size_t times = 1) {
  std::string frame(proto::Bytes(proto::FrameHeader{.kind = proto::FrameKind::kControl}));
  for (; times > 0; --times) frame += core::EncodeControl(message);
  const auto size = static_cast<uint32_t>(frame.size());
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + frame;
}

TEST(Answers, ThatAClientNeverReadsAreCountedAndThenEndIt) {
  constexpr int64_t kMiB = 1 << 20;
  BrokerProcess broker({"--backlog", "64MiB", "--heartbeat-timeout", "10m"});
  Client bystander = Must(Client::Connect(broker.address(), {.transports = Transports::kTcpOnly}));
  const auto stats = [&] { return Json::Parse(Must(bystander.Stats(kLong))); };
  const auto used = [&] { return stats()["pools"]["connection-buffers"]["used"].integer(); };
  const int64_t before = used();

  TcpClient deaf(broker.address());
  proto::Control message;
  message.mutable_hello();
  deaf.Send(tcp::EncodeOpening("") + ControlPacket(message));
  ASSERT_TRUE(Eventually([&] { return stats()["clients"].size() == 2; }));
  message.mutable_ping();
  int64_t most = 0;
  for (int round = 0; stats()["clients"].size() == 2; ++round) {
    ASSERT_LT(round, 2000);
    for (int i = 0; i < 10; ++i) deaf.Send(ControlPacket(message, 500));
    most = std::max(most, used() - before);
  }
  EXPECT_GT(most, kMiB);
  EXPECT_LT(most, 10 * kMiB);
  EXPECT_TRUE(broker.process().WaitForErr("of the broker's connection-buffers"));
  EXPECT_TRUE(Eventually([&] { return used() < before + kMiB; }));
}

TEST(Packet, OfAnImpossibleSizeEndsOnlyItsOwnConnection) {
  BrokerProcess broker;
  for (const std::string& size :
       {std::string(4, '\0'), std::string("\1\x40\0\0", 4), std::string(4, '\xff')}) {
    TcpClient peer(broker.address());
    peer.Send(tcp::EncodeOpening("") + size);
    EXPECT_EQ(peer.ReadToEnd(), std::string("XRCB\1\0\1", 7) + std::string(9, '\0'));
  }
  EXPECT_EQ(broker.Run({"pub", "a", "b", "--transports", "tcp"}).status, 0);
}

}  // namespace
}  // namespace xrcbus::test
