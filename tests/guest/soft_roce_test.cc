// The installed programs' main job, on the system's rdma-core and a real kernel.

#include <gmock/gmock.h>

#include <random>

#include "tests/guest/cable.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr uint64_t kLinkMtu = 4200;

std::string Lines(int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) lines += "line " + std::to_string(i) + "\n";
  return lines;
}

std::string RandomBytes(size_t size) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure should come again
  std::mt19937_64 random(size);
  std::string bytes;
  while (bytes.size() < size) {
    const uint64_t word = random();
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  return bytes;
}

class SoftRoce : public CableTest {
 protected:
  // Sends `bytes` from one process to another, as lines or as one message.
  static void ExpectToArrive(const std::string& bytes, int lines, const BrokerProcess& broker,
                             const std::string& bind) {
    const auto from_bind = [&](Arguments arguments) {
      arguments.insert(arguments.end(), {"--bind", bind});
      return arguments;
    };
    const auto subscriber = broker.Subscribe(
        from_bind({"file", "--format", "raw", "--count", std::to_string(std::max(lines, 1))}));
    EXPECT_THAT(subscriber->err(), ContainsRegex("subscribed to file over rc.*XRC"));

    const Outcome published =
        lines > 0 ? broker.Run(from_bind({"pub", "file"}), {.input = bytes})
                  : broker.Run(from_bind({"pub", "file", "--file", TempFile("payload", bytes)}));
    ASSERT_EQ(published.status, 0) << published;
    ASSERT_EQ(subscriber->Wait(), 0) << *subscriber;
    EXPECT_TRUE(subscriber->out() == (lines > 0 ? bytes : bytes + "\n"));
  }

  // The bytes go up the cable to the broker, and down it again.
  static void ExpectToCrossTheCable(const std::string& bytes, int lines) {
    const BrokerProcess broker({"--listen", HostPort(kBrokerEnd, 0)});
    const uint64_t up = Counter("link1", "tx_packets");
    const uint64_t down = Counter("link0", "tx_packets");
    ExpectToArrive(bytes, lines, broker, kClientEnd);
    EXPECT_GT(Counter("link1", "tx_packets") - up, bytes.size() / kLinkMtu);
    EXPECT_GT(Counter("link0", "tx_packets") - down, bytes.size() / kLinkMtu);
  }
};

TEST_F(SoftRoce, AHundredThousandLinesCrossTheCable) {
  ExpectToCrossTheCable(Lines(100'000), 100'000);
}

TEST_F(SoftRoce, EightMebibytesCrossTheCable) { ExpectToCrossTheCable(RandomBytes(8 << 20), 0); }

TEST_F(SoftRoce, Ipv6WorksOnOneDevice) {
  const BrokerProcess broker({"--listen", "[2001:db8::1]:0"});
  ExpectToArrive(Lines(100'000), 100'000, broker, "2001:db8::1");
  ExpectToArrive(RandomBytes(8 << 20), 0, broker, "2001:db8::1");
}

TEST_F(SoftRoce, InsistingOnXrcIsAnErrorThatSaysWhy) {
  const BrokerProcess broker({"--listen", HostPort(kBrokerEnd, 0)});
  const Outcome refused =
      broker.Run({"pub", "a", "b", "--bind", kClientEnd, "--transports", "xrc"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("XRC"));
}

TEST_F(SoftRoce, AWildcardBrokerJoinsItToTheSoftwareDevice) {
  const BrokerProcess broker({"--listen", "0.0.0.0:0"});
  Process local({kCliProgram, "sub", "a", "--count", "1", "--format", "raw", "--server",
                 HostPort("127.0.0.1", broker.port())});
  ASSERT_TRUE(local.WaitForErr("subscribed to a over xrc")) << local;
  const Outcome remote = RunToEnd({kCliProgram, "pub", "a", "from afar", "--bind", kClientEnd,
                                   "--server", HostPort(kBrokerEnd, broker.port())});
  ASSERT_EQ(remote.status, 0) << remote;
  EXPECT_EQ(local.Wait(), 0) << local;
  EXPECT_EQ(local.out(), "from afar\n");
}

TEST_F(SoftRoce, DoctorNamesTheDevicesAndTheirLackOfXrc) {
  const BrokerProcess broker({"--listen", HostPort(kBrokerEnd, 0)});
  const Outcome doctor = broker.Run({"doctor", "--bind", kClientEnd});
  EXPECT_EQ(doctor.status, 0) << doctor;
  EXPECT_THAT(doctor.out, HasSubstr("rdma0"));
  EXPECT_THAT(doctor.out, HasSubstr("rdma1"));
  EXPECT_THAT(doctor.out, HasSubstr("no XRC"));
}

}  // namespace
}  // namespace xrcbus::test
