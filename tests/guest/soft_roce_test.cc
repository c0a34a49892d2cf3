// The installed programs' main job, on the system's rdma-core and a real kernel.

#include <gmock/gmock.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <random>

#include "absl/cleanup/cleanup.h"
#include "tests/guest/cable.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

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
  // The bytes go up the cable to the broker, and down it again.
  static void ExpectToCrossTheCable(const std::string& bytes, int lines) {
    ExpectToCrossTheCable(bytes, lines, BrokerProcess({"--listen", HostPort(kBrokerEnd, 0)}));
  }
  static void ExpectToCrossTheCable(const std::string& bytes, int lines,
                                    const BrokerProcess& broker) {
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

TEST_F(SoftRoce, EightMebibytesCrossTheCable_ByReadBothWays) {
  const BrokerProcess broker({"--listen", HostPort(kBrokerEnd, 0)});
  ExpectToCrossTheCable(RandomBytes(8 << 20), 0, broker);
  const Json stats = broker.Stats({"--bind", kClientEnd});
  EXPECT_EQ(stats["payloads_fetched"].integer(), 1);
  EXPECT_EQ(stats["payloads_served"].integer(), 1);
}

TEST_F(SoftRoce, TheMainJobFitsInTheUsualMemlockLimit) {
  const auto limit = [](rlim_t bytes) {
    const rlimit both = {bytes, bytes};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &both), 0);
  };
  // Root has no limit, unless its programs start without this. Each thread has its own
  // capabilities and another one forks, so the child drops it.
  ASSERT_EQ(pthread_atfork(nullptr, nullptr, [] { prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK); }), 0);
  const absl::Cleanup restore = [&] { limit(RLIM_INFINITY); };
  limit(1 << 20);
  EXPECT_THAT(
      RunToEnd({kBrokerProgram, "--listen", HostPort(kBrokerEnd, 0), "--allow-anonymous"}).err,
      HasSubstr("memlock"));
  limit(8 << 20);
  ExpectToCrossTheCable(Lines(10'000), 10'000);
  ExpectToCrossTheCable(RandomBytes(8 << 20), 0);
}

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
