// RDMA READ and WRITE: what they move, and each check that stands before a peer's memory.

#include "tests/conformance/one_sided.h"

#include <string>

#include "tests/conformance/fixtures.h"

namespace conformance {
namespace {

class OneSided : public RcPair, public testing::WithParamInterface<ibv_wr_opcode> {
 protected:
  bool reads() const { return GetParam() == IBV_WR_RDMA_READ; }
  int right() const { return reads() ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE; }

  void Permit(int rights = kEveryRight, uint8_t depth = 1) {
    BringUp(receiver_.get(), Permitting(PathOf(server_id_.get(), sender_->qp_num), rights, depth));
    BringUp(sender_.get(), Permitting(PathOf(client_id_.get(), receiver_->qp_num)));
  }

  // Nothing moves either way, and both QPs break.
  ibv_wc_status Refusal(const Exposed& far, int offset = 0) {
    const std::string before = far.bytes;
    const ibv_sge mine = client_.Buffer("12345678");
    const ibv_wc done =
        Perform(client_, sender_.get(), {mine}, {GetParam(), far.At(offset), far.key});
    EXPECT_EQ(Endpoint::Contents(mine), "12345678");
    EXPECT_TRUE(far.bytes == before);
    EXPECT_TRUE(Reaches(sender_.get(), IBV_QPS_ERR));
    EXPECT_TRUE(Reaches(receiver_.get(), IBV_QPS_ERR));
    return done.status;
  }
};
INSTANTIATE_TEST_SUITE_P(Rdma, OneSided, testing::Values(IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE),
                         [](const auto& each) { return each.index == 0 ? "Read" : "Write"; });

TEST_P(OneSided, MovesAWholeRegionInPiecesAndTakesNoReceive) {
  const Exposed far(server_.pd());
  const std::string before = far.bytes;
  Permit();
  server_.Receive(receiver_.get());
  const std::string ours = std::string(7, 'X') + std::string(kRegionBytes - 7, 'Y');
  const ibv_sge second = client_.Buffer(ours.substr(7));
  const ibv_sge first = client_.Buffer(ours.substr(0, 7));
  const ibv_wc done =
      Perform(client_, sender_.get(), {first, second}, {GetParam(), far.At(0), far.key});
  ASSERT_EQ(done.status, IBV_WC_SUCCESS);
  EXPECT_EQ(done.opcode, reads() ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE);
  if (reads()) {
    EXPECT_EQ(done.byte_len, kRegionBytes);
  }
  // The PSNs still agree, and the receive is still there.
  client_.Send(sender_.get(), "after");
  EXPECT_EQ(server_.Message(), "after");
  EXPECT_TRUE(Endpoint::Contents(first) + Endpoint::Contents(second) ==
              (reads() ? before.substr(1, kRegionBytes) : ours));
  EXPECT_TRUE(far.bytes == (reads() ? before : before.front() + ours + before.back()));
}

TEST_P(OneSided, CannotStartBeforeTheRegion) {
  Permit();
  EXPECT_EQ(Refusal(Exposed(server_.pd()), -1), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(OneSided, CannotEndBeyondTheRegion) {
  Permit();
  EXPECT_EQ(Refusal(Exposed(server_.pd()), kRegionBytes - 7), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(OneSided, NeedsTheRightOnTheRegion) {
  Permit();
  EXPECT_EQ(Refusal(Exposed(server_.pd(), kEveryRight & ~right())), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(OneSided, NeedsTheRightOnTheQueuePair) {
  Permit(kEveryRight & ~right());
  const ibv_wc_status status = Refusal(Exposed(server_.pd()));
  EXPECT_TRUE(status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR) << status;
}

TEST_P(OneSided, NeedsAKeyOfTheQueuePairsProtectionDomain) {
  const Endpoint neighbour(server_.context());
  Permit();
  EXPECT_EQ(Refusal(Exposed(neighbour.pd())), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(OneSided, AKeyDiesWithItsRegion) {
  Exposed far(server_.pd());
  Permit();
  far.region.reset();
  EXPECT_EQ(Refusal(far), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(OneSided, OnlyAReadNeedsResponderResources) {
  const Exposed far(server_.pd());
  Permit(kEveryRight, 0);
  if (reads()) {
    EXPECT_EQ(Refusal(far), IBV_WC_REM_INV_REQ_ERR);
  } else {
    EXPECT_EQ(
        Perform(client_, sender_.get(), {client_.Buffer("x")}, {GetParam(), far.At(0), far.key})
            .status,
        IBV_WC_SUCCESS);
  }
}

using XrcOneSided = XrcPair;

TEST_F(XrcOneSided, TakesTheKeysOfTheSrqThatTheRequestNames) {
  const Endpoint neighbour(server_.context());
  const Srq other = neighbour.MakeXrcSrq(domain_.get());
  const Exposed far(neighbour.pd());
  BringUp(target_.get(), Permitting(PathOf(server_id_.get(), initiator_->qp_num)), IBV_QPS_RTR);
  BringUp(initiator_.get(), Permitting(PathOf(client_id_.get(), target_->qp_num)));
  const ibv_sge mine = client_.Buffer("--");
  const auto read_by = [&](uint32_t srq) {
    return Perform(client_, initiator_.get(), {mine}, {IBV_WR_RDMA_READ, far.At(0), far.key, srq})
        .status;
  };
  EXPECT_EQ(read_by(NumberOf(other.get())), IBV_WC_SUCCESS);
  EXPECT_EQ(Endpoint::Contents(mine), far.bytes.substr(1, 2));
  EXPECT_EQ(read_by(srq_number_), IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace conformance
