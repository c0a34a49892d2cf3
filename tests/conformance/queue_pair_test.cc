// An RC QP's states, and how it retries, fails and flushes.

#include "tests/conformance/fixtures.h"

namespace conformance {
namespace {

using std::chrono_literals::operator""ms;

using States = RcPair;

TEST_F(States, EachNeedsExactlyItsAttributes) {
  const ibv_qp_attr path = PathOf(client_id_.get(), receiver_->qp_num);
  EXPECT_EQ(StateOf(sender_.get()), IBV_QPS_RESET);
  ExpectExactMask(sender_.get(), path, IBV_QPS_INIT, kInitMask, IBV_QP_SQ_PSN);
  ExpectExactMask(sender_.get(), path, IBV_QPS_RTR, kRtrMask, IBV_QP_TIMEOUT);
  ExpectExactMask(sender_.get(), path, IBV_QPS_RTS, kRtsMask, IBV_QP_DEST_QPN);
}

TEST_F(States, CannotBeSkipped) {
  const ibv_qp_attr path = PathOf(client_id_.get(), receiver_->qp_num);
  EXPECT_EQ(TryModify(sender_.get(), path, IBV_QPS_RTR, kRtrMask), EINVAL);
  BringUp(sender_.get(), path, IBV_QPS_INIT);
  EXPECT_EQ(TryModify(sender_.get(), path, IBV_QPS_RTS, kRtsMask), EINVAL);
}

TEST_F(States, OnlyResetLeavesError) {
  Join(sender_, receiver_);
  const ibv_qp_attr path = PathOf(client_id_.get(), receiver_->qp_num);
  MoveTo(sender_.get(), IBV_QPS_ERR);
  EXPECT_EQ(TryModify(sender_.get(), path, IBV_QPS_RTS, 0), EINVAL);
  EXPECT_EQ(TryModify(sender_.get(), path, IBV_QPS_INIT, kInitMask), EINVAL);
  EXPECT_EQ(TryModify(sender_.get(), path, IBV_QPS_RESET, 0), 0);
}

TEST_F(States, ReceivesPostedInInitAreUsedInRtr) {
  const ibv_qp_attr path = PathOf(server_id_.get(), sender_->qp_num);
  BringUp(receiver_.get(), path, IBV_QPS_INIT);
  server_.Receive(receiver_.get());
  MUST(TryModify(receiver_.get(), path, IBV_QPS_RTR, kRtrMask));
  BringUp(sender_.get(), PathOf(client_id_.get(), receiver_->qp_num));
  client_.Send(sender_.get(), "early");
  EXPECT_EQ(server_.Message(), "early");
}

TEST_F(States, ResetDiscardsReceivesAndTheQpsConnectAgain) {
  Join(sender_, receiver_);
  server_.Receive(receiver_.get());
  MoveTo(sender_.get(), IBV_QPS_RESET);
  MoveTo(receiver_.get(), IBV_QPS_RESET);
  Join(sender_, receiver_, {.send_psn = 77}, {.receive_psn = 77});
  const uint64_t fresh = server_.Receive(receiver_.get());
  client_.Send(sender_.get(), "again");
  const ibv_wc received = server_.Completion();
  EXPECT_EQ(received.wr_id, fresh);
  EXPECT_EQ(server_.Payload(received), "again");
}

using Retry = RcPair;

TEST_F(Retry, CoversAPeerThatIsNotYetInRtr) {
  const ibv_qp_attr path = PathOf(server_id_.get(), sender_->qp_num);
  BringUp(receiver_.get(), path, IBV_QPS_INIT);
  server_.Receive(receiver_.get());
  BringUp(sender_.get(), PathOf(client_id_.get(), receiver_->qp_num, {.timeout = 17}));
  client_.Send(sender_.get(), "too soon");
  EXPECT_TRUE(client_.Quiet());
  MUST(TryModify(receiver_.get(), path, IBV_QPS_RTR, kRtrMask));
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(server_.Message(), "too soon");
}

TEST_F(Retry, RunsOutWhenThePeerQpIsGone) {
  Join(sender_, receiver_, kImpatient);
  receiver_.reset();
  client_.Send(sender_.get(), "anyone?");
  EXPECT_EQ(client_.Completion().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(Reaches(sender_.get(), IBV_QPS_ERR));
}

TEST_F(Retry, RunsOutWhenTheResponderPsnIsBehind) {
  Join(sender_, receiver_, kImpatient, {.receive_psn = 500});
  server_.Receive(receiver_.get());
  client_.Send(sender_.get(), "from the future");
  EXPECT_EQ(client_.Completion().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(server_.Quiet());
}

TEST_F(Retry, ResponderPsnAheadAcknowledgesWithoutDelivering) {
  // rxe 6.1 acknowledges a duplicate only once it has had a packet, so the PSN gets ahead that way.
  Join(sender_, receiver_);
  server_.Receive(receiver_.get());
  client_.Send(sender_.get(), "first");
  ASSERT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  ASSERT_EQ(server_.Message(), "first");
  MoveTo(sender_.get(), IBV_QPS_RESET);
  BringUp(sender_.get(), PathOf(client_id_.get(), receiver_->qp_num));

  server_.Receive(receiver_.get());
  client_.Send(sender_.get(), "taken for a duplicate");
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(server_.Quiet());
  client_.Send(sender_.get(), "caught up");
  EXPECT_EQ(server_.Message(), "caught up");
}

using Rnr = RcPair;

TEST_F(Rnr, SevenRetriesMeansForever) {
  Join(sender_, receiver_);
  client_.Send(sender_.get(), "patient");
  EXPECT_TRUE(client_.Quiet());
  server_.Receive(receiver_.get());
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(server_.Message(), "patient");
}

TEST_F(Rnr, FewerRunOutAndBreakOnlyTheSender) {
  Join(sender_, receiver_, {.rnr_retry = 2});
  client_.Send(sender_.get(), "hasty");
  EXPECT_EQ(client_.Completion().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_TRUE(Reaches(sender_.get(), IBV_QPS_ERR));
  EXPECT_EQ(StateOf(receiver_.get()), IBV_QPS_RTS);
}

TEST_F(Rnr, TimerZeroIs655Milliseconds) {
  // The transport's own timer is slower still, so that it cannot be what retries.
  Join(sender_, receiver_, {.timeout = 20, .rnr_retry = 1}, {.min_rnr_timer = 0});
  const auto began = Clock::now();
  client_.Send(sender_.get(), "slow");
  EXPECT_EQ(client_.Completion().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_GT(Clock::now() - began, 600ms);
}

using Flush = RcPair;

TEST_F(Flush, ReturnsReceivesInOrder) {
  Join(sender_, receiver_);
  for (int i = 0; i < 4; ++i) server_.Receive(receiver_.get());
  MoveTo(receiver_.get(), IBV_QPS_ERR);
  for (uint64_t wr_id = 1; wr_id <= 4; ++wr_id) {
    const ibv_wc flushed = server_.Completion();
    EXPECT_EQ(flushed.wr_id, wr_id);
    EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(flushed.qp_num, receiver_->qp_num);
  }
  EXPECT_TRUE(server_.Quiet());
}

TEST_F(Flush, FollowsTheFailedSendInOrderSignalledOrNot) {
  // The RNR wait lets all four be posted before the first fails.
  Join(sender_, receiver_, {.rnr_retry = 6}, {.min_rnr_timer = 26});
  for (int i = 0; i < 4; ++i) client_.Send(sender_.get(), "doomed", {.flags = 0});
  for (uint64_t wr_id = 1; wr_id <= 4; ++wr_id) {
    const ibv_wc failed = client_.Completion();
    EXPECT_EQ(failed.wr_id, wr_id);
    EXPECT_EQ(failed.status, wr_id == 1 ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_F(Flush, TakesASendPostedInError) {
  Join(sender_, receiver_);
  MoveTo(sender_.get(), IBV_QPS_ERR);
  const uint64_t late = client_.Send(sender_.get(), "late");
  const ibv_wc flushed = client_.Completion();
  EXPECT_EQ(flushed.wr_id, late);
  EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
}

class Fault : public RcPair {
 protected:
  Fault() { Join(sender_, receiver_); }

  // rxe 6.1 calls an unknown key an error of the QP.
  const ibv_wc_status bad_key_ = client_.IsRxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR;
};

TEST_F(Fault, OversizedSendBreaksBothQpsWithNoCmEvent) {
  server_.Receive(server_id_->qp, 8);
  client_.Send(client_id_->qp, "more than eight bytes");
  // rxe 6.1 reports the responder's trouble without saying that it was the length.
  EXPECT_EQ(client_.Completion().status,
            server_.IsRxe() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(server_.Completion().status,
            server_.IsRxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(Reaches(client_id_->qp, IBV_QPS_ERR));
  EXPECT_TRUE(Reaches(server_id_->qp, IBV_QPS_ERR));
  EXPECT_TRUE(client_cm_.Quiet());
  EXPECT_TRUE(server_cm_.Quiet());
}

TEST_F(Fault, SendWithABadLkeyIsAProtectionError) {
  server_.Receive(receiver_.get());
  ibv_sge buffer = client_.Buffer("secret");
  buffer.lkey ^= 0x5501;
  ASSERT_EQ(client_.TrySend(sender_.get(), {buffer}), 0);
  EXPECT_EQ(client_.Completion().status, bad_key_);
  EXPECT_TRUE(Reaches(sender_.get(), IBV_QPS_ERR));
  EXPECT_TRUE(server_.Quiet());
}

TEST_F(Fault, SendFromOutsideItsRegionIsAProtectionError) {
  server_.Receive(receiver_.get());
  ibv_sge buffer = client_.Buffer("the region's first bytes");
  --buffer.addr;
  ASSERT_EQ(client_.TrySend(sender_.get(), {buffer}), 0);
  EXPECT_EQ(client_.Completion().status, IBV_WC_LOC_PROT_ERR);
}

TEST_F(Fault, SendFromAnotherPdIsAProtectionError) {
  server_.Receive(receiver_.get());
  Endpoint stranger(client_.context());
  ASSERT_EQ(client_.TrySend(sender_.get(), {stranger.Buffer("not ours")}), 0);
  EXPECT_EQ(client_.Completion().status, bad_key_);
}

TEST_F(Fault, ReceiveWithABadLkeyBreaksBothQpsAndWritesNothing) {
  ibv_sge buffer = server_.Buffer("untouched");
  buffer.lkey ^= 0x5501;
  ASSERT_EQ(server_.TryReceive(receiver_.get(), {buffer}), 0);
  client_.Send(sender_.get(), "overwrite");
  EXPECT_EQ(server_.Completion().status, bad_key_);
  EXPECT_EQ(client_.Completion().status, IBV_WC_REM_OP_ERR);
  EXPECT_EQ(Endpoint::Contents(buffer), "untouched");
  EXPECT_TRUE(Reaches(sender_.get(), IBV_QPS_ERR));
  EXPECT_TRUE(Reaches(receiver_.get(), IBV_QPS_ERR));
}

}  // namespace
}  // namespace conformance
