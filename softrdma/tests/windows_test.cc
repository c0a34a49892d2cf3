// Memory windows: their faults, limits and races, and what is not safe to ask of every device.

#include <gtest/gtest.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <thread>

#include "softrdma/faults.h"
#include "softrdma/faults/injection.h"
#include "softrdma/shm/layout.h"
#include "softrdma/softrdma.h"
#include "softrdma/tests/actor_process.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

// Closing the contexts frees what each test leaves.
class Windows : public ::testing::Test {
 protected:
  Windows() { Join(); }
  ~Windows() override {
    ClearFaults();
    reader_.CloseContext();
    owner_.CloseContext();
    EXPECT_EQ(ReadCounters().windows, 0U);
    EXPECT_EQ(ReadCounters().bound_windows, 0U);
  }

  void Join() {
    Connect(reading_, binding_->qp_num, {.reads = 1});
    Connect(binding_, reading_->qp_num, {.reads = 1});
  }

  static void Post(ibv_qp* qp, ibv_send_wr request) {
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(qp, &request, &refused), 0);
  }

  void PostBind(uint32_t key) {
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW};
    request.bind_mw = {window_, key, {region_, Address(shown_), 6, IBV_ACCESS_REMOTE_READ}};
    Post(binding_, request);
  }

  ibv_wc_status Bind(uint32_t key) {
    PostBind(key);
    window_->rkey = key;
    return owner_.Await().status;
  }
  ibv_wc_status Bind() { return Bind(ibv_inc_rkey(window_->rkey)); }

  ibv_wc_status Invalidate(ibv_qp* qp) {
    ibv_send_wr request{.opcode = IBV_WR_LOCAL_INV};
    request.invalidate_rkey = window_->rkey;
    Post(qp, request);
    return owner_.Await().status;
  }

  ibv_wc_status Read(uint32_t key) {
    ibv_sge part = {Address(copy_), 6, copy_region_->lkey};
    ibv_send_wr request{.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    request.wr.rdma = {Address(shown_), key};
    Post(reading_, request);
    return reader_.Await().status;
  }

  static uint64_t Address(const std::string& text) {
    return reinterpret_cast<uintptr_t>(text.data());
  }

  std::string shown_ = "theirs";
  std::string copy_ = "--ours";
  Station owner_;
  Station reader_;
  ibv_qp* binding_ = owner_.Make(IBV_QPT_RC);
  ibv_qp* reading_ = reader_.Make(IBV_QPT_RC);
  ibv_mr* region_ = RegMr(owner_.pd(), shown_.data(), 6, IBV_ACCESS_MW_BIND);
  ibv_mr* copy_region_ = RegMr(reader_.pd(), copy_.data(), 6, IBV_ACCESS_LOCAL_WRITE);
  ibv_mw* window_ = ibv_alloc_mw(owner_.pd(), IBV_MW_TYPE_2);
};

TEST_F(Windows, AreCounted) {
  const uint64_t read_before = ReadCounters().read_bytes;
  EXPECT_EQ(ReadCounters().windows, 1U);
  EXPECT_EQ(ReadCounters().bound_windows, 0U);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  ASSERT_EQ(Read(window_->rkey), IBV_WC_SUCCESS);
  EXPECT_EQ(copy_, "theirs");
  EXPECT_EQ(ReadCounters().bound_windows, 1U);
  EXPECT_EQ(ReadCounters().read_bytes, read_before + 6);
}

TEST_F(Windows, CanBeFailedOrTakenAway) {
  ASSERT_TRUE(InjectFaults("fail:alloc_mw=EIO"));
  EXPECT_EQ(ibv_alloc_mw(owner_.pd(), IBV_MW_TYPE_2), nullptr);
  EXPECT_EQ(errno, EIO);
  ASSERT_TRUE(InjectFaults("no_windows"));
  EXPECT_EQ(ibv_alloc_mw(owner_.pd(), IBV_MW_TYPE_2), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  ibv_device_attr attr{};
  ASSERT_EQ(QueryDevice(owner_.context(), &attr), 0);
  EXPECT_EQ(attr.max_mw, 0);
  EXPECT_EQ(attr.device_cap_flags & (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B), 0U);
}

TEST_F(Windows, RunOutAtTheReportedLimitAndTheLastOneWorks) {
  for (uint32_t made = 1; made < kMaxWindows; ++made) {
    window_ = ibv_alloc_mw(owner_.pd(), IBV_MW_TYPE_2);
    ASSERT_NE(window_, nullptr);
  }
  EXPECT_EQ(ibv_alloc_mw(owner_.pd(), IBV_MW_TYPE_2), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(Read(window_->rkey), IBV_WC_SUCCESS);
}

TEST_F(Windows, AreNotInvalidatedUnlessBound) {
  EXPECT_EQ(Invalidate(binding_), IBV_WC_MW_BIND_ERR);
}

TEST_F(Windows, AreNotInvalidatedThroughAnotherQp) {
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  ibv_qp* const other = owner_.Make(IBV_QPT_RC);
  Connect(other, other->qp_num);
  EXPECT_EQ(Invalidate(other), IBV_WC_MW_BIND_ERR);
  EXPECT_EQ(Read(window_->rkey), IBV_WC_SUCCESS);
}

TEST_F(Windows, AreNotBoundByAProgramThatDidNotStoreTheLastKey) {
  const uint32_t first = window_->rkey;
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  ASSERT_EQ(Invalidate(binding_), IBV_WC_SUCCESS);
  window_->rkey = first;
  EXPECT_EQ(Bind(), IBV_WC_MW_BIND_ERR);
}

TEST_F(Windows, PassToTheNextQpOfTheirQpsNumber) {
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  const uint32_t number = binding_->qp_num;
  owner_.Destroy(binding_);
  binding_ = owner_.Make(IBV_QPT_RC);
  ASSERT_EQ(binding_->qp_num, number);
  Join();
  EXPECT_EQ(Read(window_->rkey), IBV_WC_SUCCESS);
}

TEST_F(Windows, ABindWaitsItsTurnAndFailsIfItsWindowHasGone) {
  owner_.SendText(binding_, 0, "no receive is posted for this");
  PostBind(ibv_inc_rkey(window_->rkey));
  EXPECT_EQ(ReadCounters().bound_windows, 0U);
  ASSERT_EQ(ibv_dealloc_mw(window_), 0);
  reader_.Receive(reading_, 0);
  EXPECT_EQ(owner_.Await().status, IBV_WC_SUCCESS);
  EXPECT_EQ(owner_.Await().status, IBV_WC_MW_BIND_ERR);
}

// A key has only 256 values, so a reader that is held up may find its own there again.
TEST_F(Windows, AReadNeverGivesWhatALaterBindWithItsKeyShows) {
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  const uint32_t key = window_->rkey;
  const uint64_t fired = ReadCounters().faults_fired;
  ASSERT_TRUE(InjectFaults("delay:copy=200"));
  const std::jthread owner([&] {
    EXPECT_TRUE(Eventually([&] { return injection.faults_fired > fired; }));
    EXPECT_EQ(Invalidate(binding_), IBV_WC_SUCCESS);
    shown_.replace(0, 6, "secret");
    Bind(key);
  });
  const ibv_wc_status status = Read(key);
  EXPECT_EQ(copy_, status == IBV_WC_SUCCESS ? "theirs" : std::string(6, '\0'));
}

TEST_F(Windows, AReadNeverSucceedsWithWhatCameAfterTheOwnersQpFailed) {
  Connect(reading_, binding_->qp_num, {.timeout = 8, .reads = 1});
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  const uint64_t fired = ReadCounters().faults_fired;
  ASSERT_TRUE(InjectFaults("delay:copy=200"));
  const std::jthread owner([&] {
    EXPECT_TRUE(Eventually([&] { return injection.faults_fired > fired; }));
    ibv_qp_attr attr{.qp_state = IBV_QPS_ERR};
    EXPECT_EQ(ModifyQp(binding_, &attr, IBV_QP_STATE), 0);
    shown_.replace(0, 6, "secret");
  });
  const ibv_wc_status status = Read(window_->rkey);
  EXPECT_TRUE(status == IBV_WC_RETRY_EXC_ERR || copy_ == "theirs") << status;
}

}  // namespace
}  // namespace softrdma::testing
