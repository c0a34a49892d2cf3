// What the key of a payload opens, when the broker has exposed it from among other clients'.

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/rdma/transfer_queue.h"
#include "tests/support/cm.h"
#include "tests/support/environment.h"
#include "tests/support/must.h"

namespace xrcbus::test {
namespace {

using core::Transfer;

constexpr size_t kDepth = 16;
constexpr size_t kSize = core::kLeastExposed + 1;
constexpr size_t kRead = 8;

// The parameter says whether the payload is fenced even where the device does not need that.
class Exposure : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    windows_ = verbs::Window::Create(*device_, 1);
    if (windows_.empty() || device_->is_iwarp()) GTEST_SKIP() << "the device has no windows";
    loopback_.Connect(*reader_, *owner_);
    transfers_.Use(windows_);
    for (const char letter : {'a', 'b', 'c'}) {
      const std::string payload(kSize, letter);
      const proto::MessageParts message = {.subject = "s", .payload = payload};
      records_.push_back(memory_.Allocate(message.head_size(), kSize));
      if (records_.back() == nullptr) GTEST_SKIP() << "it needs `ulimit -l` above 8 MiB";
      message.Encode(records_.back().get());
    }
    registered_ = device_->census().registered_bytes;
    exposed_ = core::PrepareToExpose(records_[1], memory_);
    if (fenced()) {
      ASSERT_TRUE(core::Fence(*exposed_, memory_));
    }
    transfers_.Expose(exposed_);
    ASSERT_TRUE(Eventually([&] { return !Advance(); }));
    ASSERT_EQ(exposed_->state, Transfer::State::kDone);
  }
  void TearDown() override { owner_->Fail(); }

  bool fenced() const { return GetParam() || device_->has_unbounded_windows(); }

  // False once there is nothing left to do.
  bool Advance() {
    std::array<ibv_wc, 1> completion;
    if (owner_cq_->Poll(completion) > 0) queue_.Complete(completion[0]);
    transfers_.Advance();
    return transfers_.busy();
  }

  // Nothing if access is denied.
  std::optional<std::string> ReadAt(ptrdiff_t offset) {
    char* const bytes = sink_->pages()->data();
    ibv_sge sink = {reinterpret_cast<uintptr_t>(bytes), kRead, sink_->lkey()};
    ibv_send_wr request = {.sg_list = &sink,
                           .num_sge = 1,
                           .opcode = IBV_WR_RDMA_READ,
                           .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {exposed_->descriptor.address + offset, exposed_->descriptor.key};
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(reader_->get(), &request, &refused), 0);
    std::array<ibv_wc, 1> done = {};
    EXPECT_TRUE(Eventually([&] { return reader_cq_->Poll(done) > 0; }));
    if (done[0].status == IBV_WC_REM_ACCESS_ERR) return std::nullopt;
    EXPECT_EQ(done[0].status, IBV_WC_SUCCESS);
    return std::string(bytes, kRead);
  }

  size_t FencedBytesAfterTrim() {
    memory_.Trim();
    return device_->census().registered_bytes - registered_;
  }

  Loopback loopback_;
  const std::unique_ptr<verbs::Device> device_ =
      Must(verbs::Device::Open(loopback_.caller().api(), loopback_.context()));
  const std::unique_ptr<verbs::CompletionQueue> owner_cq_ =
      Must(verbs::CompletionQueue::Create(*device_, 2 * kDepth));
  const std::unique_ptr<verbs::CompletionQueue> reader_cq_ =
      Must(verbs::CompletionQueue::Create(*device_, 2 * kDepth));
  const std::unique_ptr<verbs::Region> sink_ = Must(verbs::Region::Allocate(*device_, kRead));
  const std::unique_ptr<core::SendPool> pool_ =
      Must(core::SendPool::Create(*device_, {2, proto::kMaxControlFrameSize, kDepth}));
  core::MessageMemory memory_{*device_, verbs::Pages::kHugeSize};
  const std::unique_ptr<verbs::QueuePair> owner_ =
      Must(verbs::QueuePair::CreateRc(*device_, *owner_cq_, nullptr, kDepth, 1));
  const std::unique_ptr<verbs::QueuePair> reader_ =
      Must(verbs::QueuePair::CreateRc(*device_, *reader_cq_, nullptr, kDepth, 1));
  std::vector<verbs::Window> windows_;
  core::SendQueue queue_{*owner_, *pool_, core::SendQueue::Signal::kEveryChain};
  core::TransferQueue transfers_{queue_, memory_};
  std::vector<core::Blob> records_;
  std::shared_ptr<Transfer> exposed_;
  size_t registered_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Each, Exposure, testing::Bool(),
                         [](const auto& each) { return each.param ? "Fenced" : "AsNeeded"; });

TEST_P(Exposure, OpensItsPayloadAndNothingBeforeIt) {
  EXPECT_EQ(ReadAt(0), "bbbbbbbb");
  EXPECT_EQ(ReadAt(-1), std::nullopt);
}

TEST_P(Exposure, OpensItsPayloadAndNothingAfterIt) {
  EXPECT_EQ(ReadAt(kSize - kRead), "bbbbbbbb");
  EXPECT_EQ(ReadAt(kSize - kRead + 1), std::nullopt);
}

TEST_P(Exposure, EndsWithItsWithdrawal_AndSoDoesItsFence) {
  EXPECT_EQ(FencedBytesAfterTrim(), fenced() ? kSize : 0);
  transfers_.Withdraw(*exposed_);
  ASSERT_TRUE(Eventually([&] { return !Advance(); }));
  EXPECT_EQ(FencedBytesAfterTrim(), 0);
  EXPECT_EQ(ReadAt(0), std::nullopt);
}

TEST_P(Exposure, AFenceGoesWithAWindowThatIsStillBound) {
  owner_->Fail();
  windows_.clear();
  EXPECT_EQ(FencedBytesAfterTrim(), 0);
}

}  // namespace
}  // namespace xrcbus::test
