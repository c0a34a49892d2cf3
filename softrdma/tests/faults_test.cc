#include "softrdma/faults.h"

#include <gtest/gtest.h>

#include "softrdma/softrdma.h"
#include "softrdma/tests/actor_process.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

class Faults : public ::testing::Test {
 protected:
  Faults() {
    Connect(sender_, receiver_->qp_num);
    Connect(receiver_, sender_->qp_num);
  }
  ~Faults() override { ClearFaults(); }

  // The errno of an attempt to allocate a PD, or 0.
  int TryPd() {
    ibv_pd* const pd = AllocPd(here_.context());
    return pd == nullptr ? errno : DeallocPd(pd);
  }

  Station here_;
  Station there_;
  ibv_qp* sender_ = here_.Make(IBV_QPT_RC);
  ibv_qp* receiver_ = there_.Make(IBV_QPT_RC);
};

TEST_F(Faults, FailTheNthCallOnceOrFromThenOn) {
  ASSERT_TRUE(InjectFaults("fail:alloc_pd@2=EIO,fail:any@4+"));
  const uint64_t fired = ReadCounters().faults_fired;
  for (const int expected : {0, EIO, 0, ENOMEM, ENOMEM}) EXPECT_EQ(TryPd(), expected);
  EXPECT_EQ(ReadCounters().faults_fired, fired + 3);
}

TEST_F(Faults, AMalformedListAddsNothing) {
  for (const std::string bad :
       {"fail:no_such_call", "fail:any@0", "fail:any=EWHAT", "delay:any", "memlock=", "memlock=1k",
        "no_xrc=1", "break:accept", "cm_event=", "cm_event:any", "cm_event:copy=REJECTED",
        "gid_index=8", "qp_error=ud", "nonsense"}) {
    EXPECT_FALSE(InjectFaults("fail:alloc_pd," + bad)) << bad;
  }
  EXPECT_EQ(TryPd(), 0);
}

TEST_F(Faults, DelayACallOrEverySend) {
  ASSERT_TRUE(InjectFaults("delay:alloc_pd=20,latency_us=20000"));
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(TryPd(), 0);
  there_.Receive(receiver_, 0);
  here_.SendText(sender_, 0, "late");
  EXPECT_EQ(there_.Text(there_.Await()), "late");
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(40));
}

TEST_F(Faults, TakeAwayOpenQpOrAllOfXrc) {
  const uint32_t target = here_.Make(IBV_QPT_XRC_RECV)->qp_num;
  ASSERT_NE(here_.OpenTarget(target), nullptr);
  ASSERT_TRUE(InjectFaults("no_open_qp"));
  EXPECT_EQ(here_.OpenTarget(target), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);

  ASSERT_TRUE(InjectFaults("no_xrc"));
  ibv_device_attr device{};
  ASSERT_EQ(QueryDevice(here_.context(), &device), 0);
  EXPECT_EQ(device.device_cap_flags & IBV_DEVICE_XRC, 0U);
  ibv_qp_init_attr attr{.send_cq = here_.cq(), .qp_type = IBV_QPT_XRC_SEND};
  EXPECT_EQ(CreateQp(here_.pd(), &attr), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Faults, AMemlockLimitCountsRegionsAndQueues) {
  const Counters before = ReadCounters();
  const uint64_t room = uint64_t{2} * getpagesize();
  const uint64_t limit = before.registered_bytes + before.queue_bytes + room;
  ASSERT_TRUE(InjectFaults("memlock=" + std::to_string(limit)));
  ibv_mr* const mr = RegMr(here_.pd(), here_.Cell(0).data(), 1, 0);
  ibv_cq* const cq = CreateCq(here_.context(), 1, nullptr, nullptr, 0);
  ASSERT_TRUE(mr != nullptr && cq != nullptr);
  EXPECT_EQ(RegMr(here_.pd(), here_.Cell(0).data(), 1, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(CreateCq(here_.context(), 1, nullptr, nullptr, 0), nullptr);
  DeregMr(mr);
  DestroyCq(cq);
  EXPECT_EQ(ReadCounters().registered_bytes, before.registered_bytes);
  EXPECT_EQ(ReadCounters().queue_bytes, before.queue_bytes);
}

TEST_F(Faults, AQpErrorRaisesAnEventAndFlushes) {
  there_.Receive(receiver_, 3);
  ASSERT_TRUE(InjectFaults("qp_error=" + std::to_string(receiver_->qp_num)));
  EXPECT_EQ(there_.AwaitAsyncEvent(), IBV_EVENT_QP_FATAL);
  EXPECT_EQ(there_.Await().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(StateOf(sender_), IBV_QPS_RTS);
}

TEST_F(Faults, AFlushedSendMayOrMayNotHaveBeenDelivered) {
  there_.Receive(receiver_, 0);
  for (const bool delivered : {false, true}) {
    Connect(sender_, receiver_->qp_num);
    ASSERT_TRUE(InjectFaults(delivered ? "lose_ack:post_send" : "break:post_send"));
    here_.SendText(sender_, 0, "maybe");
    EXPECT_EQ(here_.Await().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(there_.Poll().has_value(), delivered);
  }
}

TEST_F(Faults, ADownPortCarriesNothingUntilItIsUp) {
  there_.Receive(receiver_, 0);
  ASSERT_TRUE(InjectFaults("port_down"));
  EXPECT_EQ(here_.AwaitAsyncEvent(), IBV_EVENT_PORT_ERR);
  const uint64_t retries = ReadCounters().transport_retries;
  here_.SendText(sender_, 0, "held");
  EXPECT_TRUE(Eventually([&] { return ReadCounters().transport_retries > retries + 2; }));
  EXPECT_FALSE(there_.Poll());
  ASSERT_TRUE(InjectFaults("port_up"));
  EXPECT_EQ(here_.AwaitAsyncEvent(), IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(there_.Text(there_.Await()), "held");
}

TEST_F(Faults, ReachAConnection) {
  ASSERT_TRUE(InjectFaults("strip_accept_data"));
  Manager server;
  Manager client;
  rdma_cm_id* const listener = server.Listen();
  rdma_cm_id* const id = client.Dial(ntohs(CmGetSrcPort(listener)), sender_->qp_num);
  const Manager::Event request = server.Await();
  EXPECT_EQ(request.first_byte, 'c');
  rdma_conn_param param{.private_data = "a", .private_data_len = 1, .qp_num = receiver_->qp_num};
  ASSERT_EQ(CmAccept(request.id, &param), 0);
  EXPECT_EQ(client.Await().first_byte, '\0');

  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  ASSERT_TRUE(InjectFaults("gid_index=3"));
  EXPECT_EQ(here_.AwaitAsyncEvent(), IBV_EVENT_GID_CHANGE);
  ASSERT_EQ(CmInitQpAttr(id, &attr, &mask), 0);
  EXPECT_EQ(attr.ah_attr.grh.sgid_index, 3);

  ASSERT_TRUE(InjectFaults("cm_event=DEVICE_REMOVAL"));
  EXPECT_EQ(client.Await().type, RDMA_CM_EVENT_DEVICE_REMOVAL);
  InjectCmEvent(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  EXPECT_EQ(client.Await().status, -ETIMEDOUT);
  for (rdma_cm_id* const each : {id, request.id, listener}) CmDestroyId(each);
}

TEST_F(Faults, ReachAnotherProcess) {
  Actor actor("make_targets", "stop:create_qp@2");
  actor.Say(sender_->qp_num);
  actor.Hear();
  EXPECT_EQ(ReadCountersOf(actor.pid()).value().xrc_recv_qps, 1U);
  EXPECT_FALSE(InjectFaultsInto(actor.pid(), "nonsense"));
  ASSERT_TRUE(InjectFaultsInto(actor.pid(), "kill:modify_qp"));
  actor.Say(sender_->qp_num);
  EXPECT_EQ(actor.AwaitSignal(), SIGSTOP);
  actor.Continue();
  EXPECT_EQ(actor.AwaitSignal(), SIGKILL);
}

}  // namespace
}  // namespace softrdma::testing
