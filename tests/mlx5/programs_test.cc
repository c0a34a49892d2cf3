// The product's main job, on libmlx5.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <stdexcept>
#include <string>

#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;
using testing::HasSubstr;

TEST(OnLibmlx5, TheDemoCarriesAFileToXrcAndRcSubscribersByteForByte) {
  const std::string bin = TempPath("bin");
  fs::create_directories(bin);
  fs::create_symlink(fs::absolute(kCliProgram), bin + "/xrcbus");
  fs::create_symlink(fs::absolute(kBrokerProgram), bin + "/xrcbus-broker");
  const Outcome demo = RunToEnd(
      {"tools/demo", "--bin", bin, "--address", TestAddress(), "/usr/include/infiniband/verbs.h"});
  EXPECT_EQ(demo.status, 0) << demo;
  EXPECT_THAT(demo.out, HasSubstr("listens on 192.0.2.1:"));
  EXPECT_THAT(demo.out, ContainsRegex("(host[12]-[abc] +xrc +[1-9][0-9]{3}  identical\n){6}"
                                      "rc-only +rc +[1-9][0-9]{3}  identical\n"));
  EXPECT_THAT(demo.out, HasSubstr("6 processes on 2 hosts through 8 XRC send queue pairs"));
}

TEST(OnLibmlx5, LargeMessagesGoByReadInBothDirections) {
  constexpr int kMessages = 100;
  std::string lines;
  for (int i = 0; i < kMessages; ++i) {
    const size_t end = lines.size() + 150'000 + i;
    while (lines.size() < end) lines += std::to_string(lines.size()) + " ";
    lines += "\n";
  }
  for (const char* transport : {"xrc", "rc"}) {
    SCOPED_TRACE(transport);
    const BrokerProcess broker;
    const auto subscriber =
        broker.Subscribe({"large", "--format", "raw", "--count", std::to_string(kMessages),
                          "--transports", transport});
    const Outcome published =
        broker.Run({"pub", "large", "--transports", transport}, {.input = lines});
    ASSERT_EQ(published.status, 0) << published;
    ASSERT_EQ(subscriber->Wait(), 0) << subscriber->err();
    EXPECT_TRUE(subscriber->out() == lines);
    EXPECT_EQ(subscriber->err().find("connect"), std::string::npos) << subscriber->err();
    const Json stats = broker.Stats();
    EXPECT_GT(stats["payloads_fetched"].integer(), 0);
    EXPECT_GT(stats["payloads_served"].integer(), 0);
  }
}

TEST(OnLibmlx5, DoctorPasses) {
  const BrokerProcess broker;
  const Outcome doctor = broker.Run({"doctor"});
  EXPECT_EQ(doctor.status, 0) << doctor;
  EXPECT_THAT(doctor.out, ContainsRegex("mlx5_0:? +XRC works: [^\n]* a shared target\n"));
  EXPECT_THAT(doctor.out, HasSubstr("\n0 failed"));
}

// Each program also has a software device of its own, which would make any test here pass.
TEST(OnLibmlx5, TheLanesAddressHasNoOtherDevice) {
  const Outcome broker = RunToEnd({kBrokerProgram, "--listen", HostPort(TestAddress(), 0),
                                   "--allow-anonymous", "--transports", "xrc,rc"},
                                  {.environment = {{"SYSFS_PATH", "/none"}}});
  EXPECT_EQ(broker.status, 1) << broker;
  EXPECT_THAT(broker.err, HasSubstr("no RDMA device"));
}

TEST(OnLibmlx5, ATestCannotStartABrokerOnTheSoftwareDevice) {
  EXPECT_THROW(BrokerProcess({"--listen", "127.0.0.1:0"}), std::runtime_error);
}

}  // namespace
}  // namespace xrcbus::test
