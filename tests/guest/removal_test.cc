// The broker's Soft-RoCE device is deleted and added again while it runs.

#include <gmock/gmock.h>

#include <string>

#include "tests/guest/cable.h"
#include "tests/operate/tcp_client.h"

namespace xrcbus::test {
namespace {

class Removal : public CableTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Under, Removal, testing::Values(kBrokerEnd, "0.0.0.0"),
                         [](const auto& each) {
                           return each.param == kBrokerEnd ? "its_address" : "a_wildcard";
                         });

TEST_P(Removal, TheBrokerLetsGoOfTheDeviceAndListensAgainWhenItReturns) {
  BrokerProcess broker({"--listen", HostPort(GetParam(), 0), "--http-listen", "127.0.0.1:0"});
  const auto publish = [&] {
    return RunToEnd({kCliProgram, "pub", "a", "b", "--server", HostPort(kBrokerEnd, broker.port()),
                     "--bind", kClientEnd, "--transports", "rc"});
  };
  ASSERT_EQ(publish().status, 0);

  // The kernel holds this up until every process has closed the device.
  Process removal({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; rdma link delete rdma0"});
  ASSERT_TRUE(Eventually([&] { return Get(broker, "/healthz").status == 503; }));
  EXPECT_THAT(Get(broker, "/healthz").body, testing::HasSubstr("rdma0 has been removed"));
  ASSERT_TRUE(Eventually([&] { return !removal.running(); })) << broker.process();

  Shell("rdma link add rdma0 type rxe netdev link0");
  ASSERT_TRUE(Eventually([&] { return Get(broker, "/healthz").status == 200; }))
      << broker.process();
  const Outcome after = publish();
  EXPECT_EQ(after.status, 0) << after;
}

}  // namespace
}  // namespace xrcbus::test
