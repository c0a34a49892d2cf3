// What the broker does about its device: one that is slow to change queue pairs, or that goes away.

#include <gmock/gmock.h>
#include <unistd.h>

#include <sstream>
#include <string>
#include <thread>

#include "tests/failures/scene.h"
#include "tests/operate/tcp_client.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using testing::HasSubstr;

uint64_t QueuePairs(const softrdma::Counters& counters) {
  return counters.rc_qps + counters.xrc_send_qps + counters.xrc_recv_qps;
}

using SlowFirmware = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(In, SlowFirmware, testing::Values("create_qp", "modify_qp", "destroy_qp"),
                         [](const auto& each) { return each.param; });

// A visitor joins, has its channel repaired and dies. Each such call that this costs the broker
// takes, in turn, longer than the test would wait.
TEST_P(SlowFirmware, HoldsUpNoClientThatIsConnected) {
  for (int nth = 1;; ++nth) {
    Scene scene("rc", {"--shards", "1"});
    const auto bystander = scene.Join();
    const auto source = scene.NewSource();
    Client talker = Must(Client::Connect(scene.address(), scene.Options()));
    const uint64_t before = QueuePairs(CountersOf(scene.broker()));
    Inject(scene.broker(), "delay:" + GetParam() + "@" + std::to_string(nth) + "=3600000");
    const auto stuck = [&] { return CountersOf(scene.broker()).faults_fired > 0; };
    const auto reaches = [&](const std::function<bool()>& condition) {
      EXPECT_TRUE(Eventually([&] { return stuck() || condition(); })) << "at call " << nth;
      return !stuck();
    };

    const auto visitor = scene.Launch({.drops = true, .transport = "xrc"});
    if (reaches([&] { return visitor->score().state == Score::State::kSubscribed; })) {
      Inject(scene.broker(), "qp_error=xrc_send");
      source->Send(10);
    }
    if (reaches([&] { return visitor->score().Reached(source->sent()); })) Kill(visitor->process());
    if (reaches([&] { return QueuePairs(CountersOf(scene.broker())) == before; })) {
      EXPECT_GT(nth, 3) << "an RC queue pair, a target and an initiator each need that call";
      Inject(scene.broker(), "clear");
      break;
    }
    source->Send(10);
    ASSERT_TRUE(bystander->GetsAll(source->sent())) << "at call " << nth;
    ASSERT_EQ(talker.Subscribe("more", [](const Message&) {}).status(), absl::OkStatus());
    ASSERT_EQ(talker.Stats(kLongWait).status(), absl::OkStatus());
    // A new broker tells the clients at once that their sessions are over.
    scene.RestartBroker();
  }
}

// The processor time that it has used, in hundredths of a second.
uint64_t Ticks(const Process& process) {
  const std::string stat = ReadFile("/proc/" + std::to_string(process.pid()) + "/stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 14; ++field) fields >> skipped;
  uint64_t user = 0;
  uint64_t system = 0;
  fields >> user >> system;
  return (user + system) * 100 / sysconf(_SC_CLK_TCK);
}

struct Listening {
  const char* name;
  const char* transport;
  bool wildcard = false;
};
using RemovedDevice = testing::TestWithParam<Listening>;
INSTANTIATE_TEST_SUITE_P(Under, RemovedDevice,
                         testing::Values(Listening{"xrc", "xrc"}, Listening{"rc", "rc"},
                                         Listening{"a_wildcard", "xrc", true}),
                         [](const auto& each) { return each.param.name; });

TEST_P(RemovedDevice, LeavesTheBrokerIdleAndUnhealthyUntilItReturnsAndNothingIsLost) {
  if (GetParam().wildcard && OnMlx5Model()) GTEST_SKIP() << "its clients would use loopback";
  const std::string host = GetParam().wildcard ? "0.0.0.0" : TestAddress();
  Scene scene(GetParam().transport, {"--listen", HostPort(host, 0), "--http-listen", "127.0.0.1:0",
                                     "--nats-listen", "127.0.0.1:0"});
  const std::string server = HostPort(TestAddress(), scene.broker_process().port());
  const auto reader = scene.Join({.servers = server});
  const auto source = std::make_unique<Source>(server, scene.Options());
  const softrdma::Counters before = CountersOf(scene.broker());
  const auto health = [&] { return Get(scene.broker_process(), "/healthz"); };

  for (uint64_t round = 1; round <= 2; ++round) {
    source->Send(100);
    Inject(scene.broker(), "remove_device");
    ASSERT_TRUE(Eventually([&] { return health().status == 503; })) << scene.broker();
    EXPECT_THAT(health().body, HasSubstr(std::string(OnMlx5Model() ? "mlx5_0" : "softrdma0") +
                                         " has been removed"));
    // It keeps nothing of the device.
    ASSERT_TRUE(Eventually([&] { return CountersOf(scene.broker()).cqs == 0; })) << scene.broker();
    EXPECT_TRUE(Eventually([&] {
      const uint64_t ticks = Ticks(scene.broker());
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      return Ticks(scene.broker()) == ticks;
    })) << "it spins";

    // What does not need the device goes on.
    TcpClient nats(ServedAt(scene.broker_process(), "NATS"));
    nats.Send("CONNECT {\"verbose\":false}\r\nSUB other 1\r\nPUB other 2\r\nhi\r\n");
    nats.ReadLine();
    EXPECT_EQ(nats.ReadLine(), "MSG other 1 2");

    if (OnMlx5Model()) return;  // Its device cannot come back: see docs/mlx5-model.md.
    source->Send(100);
    Inject(scene.broker(), "restore_device");
    ASSERT_TRUE(Eventually([&] { return health().status == 200; })) << scene.broker();
    ASSERT_TRUE(reader->Reconnects(round));
    ASSERT_TRUE(reader->GetsAll(source->sent()));
    EXPECT_EQ(reader->score().xrc, scene.xrc());
  }
  EXPECT_TRUE(Eventually([&] {
    const softrdma::Counters after = CountersOf(scene.broker());
    return QueuePairs(after) == QueuePairs(before) && after.cqs == before.cqs &&
           after.registered_bytes == before.registered_bytes;
  }));
}

}  // namespace
}  // namespace xrcbus::test
