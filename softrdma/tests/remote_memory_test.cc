// A region that is deregistered while a READ or a WRITE of it is under way.

#include <gtest/gtest.h>

#include <string>
#include <thread>

#include "softrdma/faults.h"
#include "softrdma/queues/node.h"
#include "softrdma/tests/actor_process.h"

namespace softrdma::testing {
namespace {

class KeyInUse : public ::testing::Test {
 protected:
  using Result = RemoteCopier::Result;
  static constexpr uint32_t kPd = 7;

  void TearDown() override { ClearFaults(); }

  // The key goes between the requester's check and its copy, and the memory is then used again.
  Result Race(int access) {
    const auto address = reinterpret_cast<uintptr_t>(theirs_.data());
    const uint32_t key = regions_.Add(kPd, address, theirs_.size(), access);
    const ibv_sge part = {reinterpret_cast<uintptr_t>(ours_.data()), 6};
    const uint64_t fired = ReadCounters().faults_fired;
    EXPECT_TRUE(InjectFaults("delay:copy=200"));
    const std::jthread owner([&] {
      EXPECT_TRUE(Eventually([&] { return ReadCounters().faults_fired > fired; }));
      regions_.Remove(key);
      theirs_.replace(0, 6, "secret");
    });
    return RemoteCopier(node_.fabric)
        .Copy(node_.arena(), {.pd = kPd}, {address, key, access}, {&part, 1}, part.length);
  }

  const Station starts_the_device_;
  Node& node_ = Node::Get();
  RemoteRegions& regions_ = node_.remote_regions;
  std::string theirs_ = "theirs";
  std::string ours_ = "--ours";
};

TEST_F(KeyInUse, AReadNeverGivesWhatCameAfterIt) {
  const Result result = Race(IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(ours_, result == Result::kDone ? "theirs" : std::string(6, '\0'));
}

TEST_F(KeyInUse, AWriteEndsBeforeTheKeyDoes) {
  EXPECT_EQ(Race(IBV_ACCESS_REMOTE_WRITE), Result::kDone);
  EXPECT_EQ(theirs_, "secret");
}

}  // namespace
}  // namespace softrdma::testing
