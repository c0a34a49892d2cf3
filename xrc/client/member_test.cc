// Two members of one domain, taken through repairs with no broker.

#include "xrc/client/member.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdint>
#include <filesystem>
#include <iterator>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/cm.h"
#include "tests/support/device.h"
#include "tests/support/environment.h"
#include "tests/support/must.h"

namespace xrcbus::xrc {
namespace {

using proto::Channel;
using test::Must;
using verbs::QueuePair;

constexpr uint32_t kShards = 256;
constexpr uint32_t kInitiator = 77;
constexpr int kRepairs = 10'000;
// The allocator's caches, and the handles that wait for their context to be replaced.
constexpr int64_t kHeapSlack = 32 << 10;

int64_t Descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

int64_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

uint64_t TargetHandles() { return test::CountersHere().xrc_recv_qps; }

class Members : public testing::Test {
 protected:
  Members() { connection_.Connect(*calling_, *called_); }

  std::unique_ptr<QueuePair> NewRc() {
    return Must(QueuePair::CreateRc(*device_, *cq_, nullptr, 1, 1));
  }

  std::unique_ptr<DomainMember> NewMember() {
    return Must(DomainMember::Create(*device_, *cq_,
                                     {.domain_path = path_,
                                      .directory = std::vector<uint32_t>(kShards),
                                      .send_depth = 1,
                                      .receive_depth = 1}));
  }

  Channel Ask(DomainMember& member, Channel::Step step, uint32_t target, uint32_t shard,
              uint32_t initiator = kInitiator) {
    Channel request;
    request.set_step(step);
    request.set_shard(shard);
    request.set_target_qpn(target);
    request.set_initiator_qpn(initiator);
    return member.Answer(request, connection_.caller(), [] {});
  }

  // Gives the number of the repaired target.
  uint32_t Repair(DomainMember& helper, DomainMember& other, uint32_t target, uint32_t shard = 0) {
    const Channel helped = Ask(helper, Channel::HELP, target, shard);
    EXPECT_EQ(helped.failure(), "");
    for (DomainMember* member : {&helper, &other})
      EXPECT_EQ(Ask(*member, Channel::SYNC, helped.target_qpn(), shard).failure(), "");
    return helped.target_qpn();
  }

  const std::string path_ = test::TempPath("domain");
  test::Loopback connection_;
  const std::unique_ptr<verbs::Device> device_ =
      Must(verbs::Device::Open(connection_.caller().api(), connection_.context()));
  const std::unique_ptr<verbs::CompletionQueue> cq_ =
      Must(verbs::CompletionQueue::Create(*device_, 16));
  const std::unique_ptr<QueuePair> calling_ = NewRc();
  const std::unique_ptr<QueuePair> called_ = NewRc();
  std::unique_ptr<DomainMember> first_ = NewMember();
  std::unique_ptr<DomainMember> second_ = NewMember();
};

TEST_F(Members, TheMakerResetsATargetAndAnOpenerReplacesIt) {
  const uint32_t target = Repair(*first_, *second_, 0);
  EXPECT_EQ(Repair(*first_, *second_, target), target);
  EXPECT_NE(Repair(*second_, *first_, target), target);
}

TEST_F(Members, ATargetOutlivesItsMakerAndIsRepairedWithoutIt) {
  const uint32_t target = Repair(*first_, *second_, 0);
  first_ = NewMember();
  EXPECT_EQ(Ask(*first_, Channel::SYNC, target, 0).failure(), "");
  EXPECT_NE(Repair(*second_, *first_, target), target);
}

TEST_F(Members, ATargetGoesWithItsLastHolder) {
  const uint32_t target = Repair(*first_, *second_, 0);
  first_.reset();
  second_.reset();
  EXPECT_EQ(TargetHandles(), 0);
  EXPECT_NE(Ask(*NewMember(), Channel::SYNC, target, 0).failure(), "");
}

TEST_F(Members, RefuseATargetOfAnotherInitiatorAndDoNotKeepIt) {
  const uint32_t target = Ask(*first_, Channel::HELP, 0, 0).target_qpn();
  EXPECT_NE(Ask(*second_, Channel::SYNC, target, 0, kInitiator + 1).failure(), "");
  EXPECT_EQ(TargetHandles(), 1);
}

TEST_F(Members, StayInTheirDomainWhenItsFileIsReplaced) {
  std::filesystem::remove(path_);
  const std::unique_ptr<DomainMember> stranger = NewMember();
  const uint32_t target = Repair(*first_, *second_, 0);
  EXPECT_NE(Ask(*stranger, Channel::SYNC, target, 0).failure(), "");
}

TEST_F(Members, OpenEveryShardsTargetInOneContextAndKeepThemWhenItIsReplaced) {
  std::vector<uint32_t> targets = {Repair(*first_, *second_, 0)};
  targets.reserve(kShards);
  const int64_t descriptors = Descriptors();
  for (uint32_t shard = 1; shard < kShards; ++shard)
    targets.push_back(Repair(*first_, *second_, 0, shard));
  for (uint32_t i = 0; i < 3 * kShards; ++i) {
    targets[0] = Repair(*first_, *second_, 0);
    // The maker's, those in use, and about as many dropped ones.
    ASSERT_LE(TargetHandles(), 3 * kShards + 1);
  }
  EXPECT_EQ(Descriptors(), descriptors);
  first_ = NewMember();
  for (uint32_t shard = 0; shard < kShards; ++shard)
    ASSERT_EQ(Ask(*first_, Channel::SYNC, targets[shard], shard).failure(), "");
}

// Who helps decides what becomes of the target.
enum class Helper { kItsMaker, kEachInTurn, kAMakerThatForgets };

class ManyRepairs : public Members, public testing::WithParamInterface<Helper> {
 protected:
  // Gives how many of them made a new target.
  int64_t RepairOften(int times) {
    int64_t replaced = 0;
    for (int i = 0; i < times && !HasFailure(); ++i) {
      if (GetParam() == Helper::kEachInTurn) std::swap(first_, second_);
      const uint32_t old = target_;
      target_ = Repair(*first_, *second_, GetParam() == Helper::kAMakerThatForgets ? 0 : old);
      replaced += target_ != old ? 1 : 0;
    }
    return replaced;
  }

  uint32_t target_ = 0;
};
INSTANTIATE_TEST_SUITE_P(By, ManyRepairs,
                         testing::Values(Helper::kItsMaker, Helper::kEachInTurn,
                                         Helper::kAMakerThatForgets));

TEST_P(ManyRepairs, LeakNothing) {
  RepairOften(100);
  const int64_t descriptors = Descriptors();
  const int64_t heap = HeapBytes();
  const int64_t replaced = RepairOften(kRepairs);
  const int64_t grown = HeapBytes() - heap;
  EXPECT_EQ(replaced, GetParam() == Helper::kItsMaker ? 0 : kRepairs);
  EXPECT_EQ(Descriptors(), descriptors);
  EXPECT_LE(TargetHandles(), verbs::TargetOpener::kMinDropped + 3);
  EXPECT_LE(grown, kHeapSlack);
  RecordProperty("heap_growth_bytes", std::to_string(grown));
}

}  // namespace
}  // namespace xrcbus::xrc
