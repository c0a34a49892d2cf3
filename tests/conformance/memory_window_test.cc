// Memory windows of type 2: what a bind gives a peer, when that ends, and the binds that fail.

#include <string>

#include "tests/conformance/fixtures.h"
#include "tests/conformance/one_sided.h"

namespace conformance {
namespace {

constexpr int kBindable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
constexpr int kStart = 4093;  // Where the window is in its region: across a page, and not aligned.
constexpr int kLength = 9001;
constexpr char kRxeIgnoresBounds[] = "Soft-RoCE checks the bounds of the region, not the window's";

// The server has the window, and binds it through `receiver_`. The client reads through `sender_`.
class Window : public RcPair {
 protected:
  void SetUp() override {
    const ibv_device_attr device = server_.Device();
    constexpr int kType2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    if ((device.device_cap_flags & kType2) != 0 && device.max_mw > 0) {
      window_.reset(ibv_alloc_mw(server_.pd(), IBV_MW_TYPE_2));
      // bnxt_re reports windows, and its library has none.
      ASSERT_TRUE(window_ != nullptr || errno == EOPNOTSUPP) << errno;
    }
    if (window_ == nullptr) {
      ASSERT_FALSE(server_.IsSoftrdma()) << "the software device must have windows";
      GTEST_SKIP() << "the device has no windows of type 2";
    }
    Permit(sender_, receiver_);
  }

  void Permit(const Qp& reader, const Qp& owner) {
    BringUp(owner.get(), Permitting(PathOf(server_id_.get(), reader->qp_num)));
    BringUp(reader.get(), Permitting(PathOf(client_id_.get(), owner->qp_num)));
  }

  static ibv_mw_bind_info Range(const Exposed& memory, int start = kStart,
                                uint64_t length = kLength,
                                unsigned rights = IBV_ACCESS_REMOTE_READ) {
    return {memory.region.get(), memory.At(start), length, rights};
  }

  ibv_send_wr BindRequest(const ibv_mw_bind_info& range) const {
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    request.bind_mw = {
        .mw = window_.get(), .rkey = ibv_inc_rkey(window_->rkey), .bind_info = range};
    return request;
  }

  ibv_wc Post(ibv_send_wr request) {
    ibv_send_wr* refused = nullptr;
    MUST(ibv_post_send(receiver_.get(), &request, &refused));
    return server_.Completion();
  }

  // For a window of type 2, no library stores the new key.
  ibv_wc Bind(const ibv_mw_bind_info& range) {
    const ibv_wc done = Post(BindRequest(range));
    if (done.status == IBV_WC_SUCCESS) window_->rkey = ibv_inc_rkey(window_->rkey);
    return done;
  }

  // Returns the new key.
  uint32_t MustBind(const ibv_mw_bind_info& range) {
    EXPECT_EQ(Bind(range).status, IBV_WC_SUCCESS);
    return window_->rkey;
  }

  ibv_wc Invalidate(uint32_t key) {
    ibv_send_wr request{.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED};
    request.invalidate_rkey = key;
    return Post(request);
  }

  // The bytes, or the status in angle brackets.
  std::string Read(uint32_t key, int start = kStart, size_t length = 8) {
    const ibv_sge mine = client_.Buffer(std::string(length, '-'));
    const ibv_wc done =
        Perform(client_, sender_.get(), {mine}, {IBV_WR_RDMA_READ, far_.At(start), key});
    return done.status == IBV_WC_SUCCESS ? Endpoint::Contents(mine) : Failure(done.status);
  }
  static std::string Failure(ibv_wc_status status) { return "<" + std::to_string(status) + ">"; }
  std::string Bytes(int start = kStart, size_t length = 8) const {
    return far_.bytes.substr(1 + start, length);
  }

  int TryDeregister() {
    ibv_mr* const region = far_.region.release();
    const int error = ibv_dereg_mr(region);
    if (error != 0) far_.region.reset(region);
    return error;
  }

  void ExpectBindFails(const ibv_mw_bind_info& range) {
    EXPECT_EQ(Bind(range).status, IBV_WC_MW_BIND_ERR);
    EXPECT_TRUE(Reaches(receiver_.get(), IBV_QPS_ERR));
  }

  const std::string denied_ = Failure(IBV_WC_REM_ACCESS_ERR);
  Exposed far_{server_.pd(), kBindable};
  Mw window_;
};

TEST_F(Window, GivesAPeerBytesOfARegionThatHasNoRemoteRight) {
  const ibv_wc bound = Bind(Range(far_));
  ASSERT_EQ(bound.status, IBV_WC_SUCCESS);
  EXPECT_EQ(bound.opcode, IBV_WC_BIND_MW);
  EXPECT_TRUE(Read(window_->rkey, kStart, kLength) == Bytes(kStart, kLength));
  EXPECT_EQ(Read(window_->rkey, kStart + kLength - 1, 1), Bytes(kStart + kLength - 1, 1));
  EXPECT_EQ(Read(far_.key), denied_);
}

TEST_F(Window, GivesNothingBeforeItIsBound) { EXPECT_EQ(Read(window_->rkey), denied_); }

TEST_F(Window, GivesNothingBeforeItsStart) {
  if (server_.IsRxe()) GTEST_SKIP() << kRxeIgnoresBounds;
  EXPECT_EQ(Read(MustBind(Range(far_)), kStart - 1), denied_);
}

TEST_F(Window, GivesNothingBeyondItsEnd) {
  if (server_.IsRxe()) GTEST_SKIP() << kRxeIgnoresBounds;
  EXPECT_EQ(Read(MustBind(Range(far_)), kStart + kLength - 7), denied_);
}

TEST_F(Window, GivesNothingBeyondItsRegion) {
  const uint32_t key = MustBind(Range(far_, kRegionBytes - 8, 8));
  EXPECT_EQ(Read(key, kRegionBytes - 8), Bytes(kRegionBytes - 8));
  EXPECT_EQ(Read(key, kRegionBytes - 7), denied_);
}

TEST_F(Window, GivesOnlyTheRightsOfItsBind) {
  const auto write = [&](uint32_t key) {
    return Perform(client_, sender_.get(), {client_.Buffer("12345678")},
                   {IBV_WR_RDMA_WRITE, far_.At(kStart), key})
        .status;
  };
  const std::string before = Bytes();
  EXPECT_EQ(write(MustBind(Range(far_))), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(Bytes(), before);
}

TEST_F(Window, CanBeWrittenThrough) {
  const uint32_t key = MustBind(Range(far_, kStart, kLength, IBV_ACCESS_REMOTE_WRITE));
  const Request write{IBV_WR_RDMA_WRITE, far_.At(kStart), key};
  EXPECT_EQ(Perform(client_, sender_.get(), {client_.Buffer("12345678")}, write).status,
            IBV_WC_SUCCESS);
  EXPECT_EQ(Bytes(), "12345678");
  EXPECT_EQ(Read(key), denied_);
}

TEST_F(Window, IsReachedOnlyThroughTheQueuePairThatBoundIt) {
  const uint32_t key = MustBind(Range(far_));
  const Qp other_reader = client_.MakeRc();
  const Qp other_owner = server_.MakeRc();
  Permit(other_reader, other_owner);
  const Request read{IBV_WR_RDMA_READ, far_.At(kStart), key};
  EXPECT_EQ(Perform(client_, other_reader.get(), {client_.Buffer("-")}, read).status,
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(Read(key), Bytes());
}

TEST_F(Window, AKeyDiesWhenItIsInvalidated) {
  const uint32_t key = MustBind(Range(far_));
  const ibv_wc invalidated = Invalidate(key);
  ASSERT_EQ(invalidated.status, IBV_WC_SUCCESS);
  EXPECT_EQ(invalidated.opcode, IBV_WC_LOCAL_INV);
  EXPECT_EQ(Read(key), denied_);
}

TEST_F(Window, AKeyDiesWithItsWindow) {
  const uint32_t key = MustBind(Range(far_));
  EXPECT_EQ(ibv_dealloc_mw(window_.release()), 0);
  EXPECT_EQ(Read(key), denied_);
}

// The key's low byte comes round, and so does the send queue.
TEST_F(Window, IsBoundAgainAndAgainAndTheLastKeyIsDead) {
  uint32_t last = 0;
  for (int start = 0; start < 300; ++start) {
    last = MustBind(Range(far_, start, 8));
    ASSERT_EQ(Read(last, start), Bytes(start));
    ASSERT_EQ(Invalidate(last).status, IBV_WC_SUCCESS);
  }
  MustBind(Range(far_));
  EXPECT_EQ(Read(last), denied_);
}

TEST_F(Window, IsBoundBeforeASendThatFollowsInTheChain) {
  client_.Receive(sender_.get());
  ibv_send_wr bind = BindRequest(Range(far_));
  ibv_sge note = server_.Buffer("bound");
  ibv_send_wr send{
      .sg_list = &note, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  bind.next = &send;
  EXPECT_EQ(Post(bind).opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(client_.Message(), "bound");
  EXPECT_EQ(Read(bind.bind_mw.rkey), Bytes());
  EXPECT_EQ(server_.Completion().opcode, IBV_WC_SEND);
}

TEST_F(Window, CannotBeBoundWhileItIsBound) {
  MustBind(Range(far_));
  ExpectBindFails(Range(far_));
}

TEST_F(Window, NeedsARegionWithTheRightToBind) {
  ExpectBindFails(Range(Exposed(server_.pd(), kEveryRight)));
}

TEST_F(Window, CannotStartBeforeItsRegion) { ExpectBindFails(Range(far_, -1)); }

TEST_F(Window, CannotEndBeyondItsRegion) { ExpectBindFails(Range(far_, 1, kRegionBytes)); }

TEST_F(Window, NeedsTheQueuePairsProtectionDomain) {
  const Endpoint neighbour(server_.context());
  const Exposed theirs(neighbour.pd(), kBindable);
  window_.reset(MUST(ibv_alloc_mw(neighbour.pd(), IBV_MW_TYPE_2)));
  ExpectBindFails(Range(theirs));
  window_.reset();
}

TEST_F(Window, NeedsARegionOfItsProtectionDomain) {
  if (server_.IsRxe()) GTEST_SKIP() << "Soft-RoCE does not check";
  const Endpoint neighbour(server_.context());
  ExpectBindFails(Range(Exposed(neighbour.pd(), kBindable)));
}

TEST_F(Window, IsNotInvalidatedByAnEarlierKey) {
  const uint32_t earlier = window_->rkey;
  MustBind(Range(far_));
  EXPECT_NE(Invalidate(earlier).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(Reaches(receiver_.get(), IBV_QPS_ERR));
}

TEST_F(Window, KeepsItsRegionWhileItIsBound) {
  const uint32_t key = MustBind(Range(far_));
  // Soft-RoCE says EINVAL.
  ASSERT_EQ(TryDeregister(), server_.IsRxe() ? EINVAL : EBUSY);
  EXPECT_EQ(Read(key), Bytes());
  ASSERT_EQ(Invalidate(key).status, IBV_WC_SUCCESS);
  EXPECT_EQ(TryDeregister(), 0);
}

TEST_F(Window, KeepsItsProtectionDomain) {
  const Pd domain(MUST(ibv_alloc_pd(server_.context())));
  const Mw window(MUST(ibv_alloc_mw(domain.get(), IBV_MW_TYPE_2)));
  EXPECT_EQ(ibv_dealloc_pd(domain.get()), EBUSY);
}

TEST_F(Window, StaysBoundUntilItIsFreedOnceItsQueuePairHasFailed) {
  const uint32_t key = MustBind(Range(far_));
  MoveTo(receiver_.get(), IBV_QPS_ERR);
  EXPECT_EQ(Invalidate(key).status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_NE(TryDeregister(), 0);
  EXPECT_EQ(ibv_dealloc_mw(window_.release()), 0);
  EXPECT_EQ(TryDeregister(), 0);
}

TEST_F(Window, IsFreedWhileBoundToAQueuePairThatWasReset) {
  MustBind(Range(far_));
  MoveTo(receiver_.get(), IBV_QPS_RESET);
  EXPECT_EQ(ibv_dealloc_mw(window_.release()), 0);
  EXPECT_EQ(TryDeregister(), 0);
}

}  // namespace
}  // namespace conformance
