// What an XRC pair delivers, in what order, and what breaks it.

#include <set>

#include "tests/conformance/fixtures.h"
#include "tests/conformance/peer.h"

namespace conformance {
namespace {

using XrcDelivery = XrcPair;

TEST_F(XrcDelivery, WorksFromRtrAndNamesTheLocalTarget) {
  BringUp(target_.get(), PathOf(server_id_.get(), initiator_->qp_num), IBV_QPS_RTR);
  BringUp(initiator_.get(), PathOf(client_id_.get(), target_->qp_num));
  server_.Receive(srq_.get());
  SendTo(srq_number_, "hello");
  const ibv_wc received = server_.Completion();
  EXPECT_EQ(server_.Payload(received), "hello");
  EXPECT_EQ(received.qp_num, target_->qp_num);
  EXPECT_EQ(client_.Completion().qp_num, initiator_->qp_num);
}

TEST_F(XrcDelivery, CompletesOnTheCqOfTheSrq) {
  Endpoint neighbour(server_.context());
  const Srq other = neighbour.MakeXrcSrq(domain_.get());
  neighbour.Receive(other.get());
  server_.Receive(srq_.get());
  Join(initiator_, target_);
  SendTo(NumberOf(other.get()), "next door");
  EXPECT_EQ(neighbour.Message(), "next door");
  EXPECT_TRUE(server_.Quiet());
}

TEST_F(XrcDelivery, ReachesAnySrqOfTheDomainInAnyProcess) {
  Peer members[2];
  uint32_t numbers[2];
  for (int i = 0; i < 2; ++i) {
    numbers[i] = members[i].JoinDomain(path_);
    // On hns a process cannot poll for a TGT that it has not opened.
    if (CanShareTargets()) members[i].OpenTarget(target_->qp_num);
  }
  Join(initiator_, target_);
  SendTo(numbers[1], "second");
  SendTo(numbers[0], "first");
  EXPECT_EQ(members[0].Message(), "first");
  EXPECT_EQ(members[1].Message(), "second");
}

TEST_F(XrcDelivery, AnEmptySrqBlocksEverythingBehindIt) {
  Endpoint neighbour(server_.context());
  const Srq empty = neighbour.MakeXrcSrq(domain_.get());
  server_.Receive(srq_.get());
  Join(initiator_, target_);
  SendTo(NumberOf(empty.get()), "blocked");
  SendTo(srq_number_, "behind");
  EXPECT_TRUE(client_.Quiet());
  EXPECT_TRUE(server_.Quiet());
  neighbour.Receive(empty.get());
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(neighbour.Message(), "blocked");
  EXPECT_EQ(server_.Message(), "behind");
}

TEST_F(XrcDelivery, KeepsItsOrderAcrossSrqsOfOneCq) {
  const Srq other = server_.MakeXrcSrq(domain_.get());
  const uint32_t numbers[] = {NumberOf(other.get()), srq_number_};
  for (int i = 0; i < 3; ++i) {
    server_.Receive(srq_.get());
    server_.Receive(other.get());
  }
  Join(initiator_, target_);
  const std::string order = "001101";
  for (size_t i = 0; i < order.size(); ++i) SendTo(numbers[order[i] - '0'], std::to_string(i));
  for (size_t i = 0; i < order.size(); ++i) ASSERT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  for (size_t i = 0; i < order.size(); ++i) EXPECT_EQ(server_.Message(), std::to_string(i));
}

// So a failed send says nothing of delivery. All that holds is that what arrived is a prefix of
// what was sent, and includes every send that succeeded.
TEST_F(XrcDelivery, AFlushedSendMayHaveArrived) {
  constexpr uint32_t kBuffers = kDepth / 2;
  for (uint32_t i = 0; i < kBuffers; ++i) server_.Receive(srq_.get());
  Join(initiator_, target_);
  for (uint32_t i = 0; i < kDepth; ++i) SendTo(srq_number_, std::to_string(i));
  MoveTo(initiator_.get(), IBV_QPS_ERR);

  uint32_t succeeded = 0;
  for (uint32_t i = 0; i < kDepth; ++i) {
    const ibv_wc_status status = client_.Completion().status;
    if (status == IBV_WC_SUCCESS) {
      EXPECT_EQ(succeeded++, i);
    } else {
      EXPECT_EQ(status, IBV_WC_WR_FLUSH_ERR);
    }
  }
  uint32_t arrived = 0;
  while (const auto received = server_.Poll(arrived < succeeded ? kDeadline : kQuiet)) {
    EXPECT_EQ(server_.Payload(*received), std::to_string(arrived++));
  }
  EXPECT_GE(arrived, succeeded);
  EXPECT_LE(arrived, kBuffers);
  RecordProperty("flushed_but_delivered", static_cast<int>(arrived - succeeded));
}

TEST_F(XrcDelivery, ResponderPsnAheadAcknowledgesWithoutDelivering) {
  server_.Receive(srq_.get());
  Join(initiator_, target_, {}, {.receive_psn = 1001});
  SendTo(srq_number_, "taken for a duplicate");
  EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(server_.Quiet());
}

TEST_F(XrcDelivery, ResponderPsnBehindFailsTheSender) {
  server_.Receive(srq_.get());
  Join(initiator_, target_, kImpatient, {.receive_psn = 500});
  SendTo(srq_number_, "from the future");
  EXPECT_EQ(client_.Completion().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(server_.Quiet());
}

class XrcBreak : public XrcPair {
 protected:
  void ExpectSendToBreakBothQps(uint32_t srq_number) {
    server_.Receive(srq_.get());
    Join(initiator_, target_);
    SendTo(srq_number, "stray");
    SendTo(srq_number_, "innocent");
    // The first is mlx5's, the second hns's.
    const std::set<ibv_wc_status> refusals = {IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_INV_RD_REQ_ERR,
                                              IBV_WC_REM_ACCESS_ERR};
    const ibv_wc_status status = client_.Completion().status;
    EXPECT_TRUE(refusals.contains(status)) << ibv_wc_status_str(status);
    EXPECT_EQ(client_.Completion().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(server_.GetsEvent(IBV_EVENT_QP_ACCESS_ERR, target_.get()));
    EXPECT_TRUE(Reaches(initiator_.get(), IBV_QPS_ERR));
    EXPECT_TRUE(Reaches(target_.get(), IBV_QPS_ERR));
    EXPECT_TRUE(server_.Quiet());
  }
};

TEST_F(XrcBreak, ComesFromASendToADestroyedSrq) {
  const uint32_t gone = NumberOf(server_.MakeXrcSrq(domain_.get()).get());
  ExpectSendToBreakBothQps(gone);
}

TEST_F(XrcBreak, ComesFromASendToAForeignSrq) {
  const Xrcd other = server_.OpenDomain("");
  const Srq foreign = server_.MakeXrcSrq(other.get());
  server_.Receive(foreign.get());
  ExpectSendToBreakBothQps(NumberOf(foreign.get()));
}

TEST_F(XrcBreak, ComesFromASendToAKilledProcessAndResetRepairsIt) {
  Peer member;
  const uint32_t orphan = member.JoinDomain(path_);
  member.Kill();
  ExpectSendToBreakBothQps(orphan);

  MoveTo(initiator_.get(), IBV_QPS_RESET);
  MoveTo(target_.get(), IBV_QPS_RESET);
  Join(initiator_, target_, {.send_psn = 77}, {.receive_psn = 77});
  SendTo(srq_number_, "repaired");
  EXPECT_EQ(server_.Message(), "repaired");
}

using XrcNumbers = XrcPair;

TEST_F(XrcNumbers, Are24BitsAndANewProcessMayGetADeadOnes) {
  std::set<uint32_t> dead;
  for (int tries = 0; tries < 100; ++tries) {
    Peer member;
    const uint32_t number = member.JoinDomain(path_);
    ASSERT_LT(number, 1U << 24);
    if (dead.insert(number).second) continue;
    if (CanShareTargets()) member.OpenTarget(target_->qp_num);
    Join(initiator_, target_);
    SendTo(number, "for the deceased");
    EXPECT_EQ(member.Message(), "for the deceased");
    return;
  }
  ASSERT_FALSE(server_.IsSoftrdma()) << "the software device must reuse numbers early";
  GTEST_SKIP() << "no number came round in 100 processes";
}

// Completions that nobody has polled yet. Each test starts with one at each end.
class XrcUnpolled : public XrcPair {
 protected:
  void SetUp() override {
    XrcPair::SetUp();
    if (target_ == nullptr) return;
    server_.Receive(srq_.get());
    Join(initiator_, target_);
    MUST(ibv_req_notify_cq(client_.cq(), 0));
    MUST(ibv_req_notify_cq(server_.cq(), 0));
    SendTo(srq_number_, "unpolled");
    ASSERT_TRUE(Readable(client_.channel()->fd, kDeadline));
    ASSERT_TRUE(Readable(server_.channel()->fd, kDeadline));
  }

  // The software device follows mlx5 here; other providers tidy their CQs in their own ways.
  bool IsLikeMlx5() const {
    return server_.IsSoftrdma() ||
           std::string_view(ibv_get_device_name(server_.context()->device)).starts_with("mlx5");
  }
};

TEST_F(XrcUnpolled, SurviveTheErrorState) {
  MoveTo(initiator_.get(), IBV_QPS_ERR);
  MoveTo(target_.get(), IBV_QPS_ERR);
  EXPECT_EQ(client_.Completion().wr_id, 1U);
  EXPECT_EQ(server_.Message(), "unpolled");
}

TEST_F(XrcUnpolled, AreRemovedByReset) {
  if (!IsLikeMlx5()) GTEST_SKIP() << "known only of mlx5";
  MoveTo(initiator_.get(), IBV_QPS_RESET);
  EXPECT_TRUE(client_.Quiet());
}

TEST_F(XrcUnpolled, StayInTheCqWhenTheirSrqIsDestroyed) {
  if (!IsLikeMlx5()) GTEST_SKIP() << "known only of mlx5";
  srq_.reset();
  // The poll either returns the entry or fails on it.
  ibv_wc stale{};
  EXPECT_NE(ibv_poll_cq(server_.cq(), 1, &stale), 0);
}

}  // namespace
}  // namespace conformance
