// Each profile's traits, and what closing a context releases.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <poll.h>

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <string>

#include "softrdma/faults.h"
#include "softrdma/softrdma.h"
#include "softrdma/tests/actor_process.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

class Profiles : public ::testing::Test {
 protected:
  Profiles() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  ~Profiles() override { Choose(""); }

  static void Choose(const char* name) { setenv("SOFTRDMA_PROFILE", name, 1); }
};

// A connected XRC pair whose target is in the shared domain.
struct XrcPair {
  XrcPair() {
    maker.JoinDomain(DomainPath());
    target = maker.Make(IBV_QPT_XRC_RECV);
    Connect(initiator, target->qp_num);
    Connect(target, initiator->qp_num);
  }

  Station sender;
  Station maker;
  ibv_qp* initiator = sender.Make(IBV_QPT_XRC_SEND);
  ibv_qp* target = nullptr;
};

int MoveTo(ibv_qp* qp, ibv_qp_state state, int mask = 0) {
  ibv_qp_attr attr{.qp_state = state, .port_num = 1};
  return ModifyQp(qp, &attr, IBV_QP_STATE | mask);
}

ibv_device_attr Attributes(const Station& station) {
  ibv_device_attr attr{};
  EXPECT_EQ(QueryDevice(station.context(), &attr), 0);
  return attr;
}

TEST_F(Profiles, AnUnknownNameEndsTheProcessAndListsTheKnownOnes) {
  Choose("mlx9");
  EXPECT_DEATH(Station(), "SOFTRDMA_PROFILE=mlx9 names no profile.*mlx5 hns qedr");
}

TEST_F(Profiles, SayOfWindowsWhatTheirDriversDo) {
  struct Windows {
    const char* profile;
    bool type_2;
    bool max_mw;
    bool allocates;
  };
  for (const Windows& expected : {Windows{"", true, true, true},
                                  {"mlx5", true, true, true},
                                  {"hns", false, false, false},
                                  {"qedr", false, true, false},
                                  {"bnxt_re", true, true, false},
                                  {"erdma", false, true, false},
                                  {"irdma", false, true, true}}) {
    SCOPED_TRACE(expected.profile);
    Choose(expected.profile);
    Station station;
    const ibv_device_attr attr = Attributes(station);
    EXPECT_EQ((attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0, expected.type_2);
    EXPECT_EQ(attr.max_mw > 0, expected.max_mw);
    const int error = ibv_alloc_mw(station.pd(), IBV_MW_TYPE_2) == nullptr ? errno : 0;
    EXPECT_EQ(error, expected.allocates ? 0 : EOPNOTSUPP);
    station.CloseContext();
  }
}

TEST_F(Profiles, Mlx5CrashesOnResettingOrDestroyingAnOpenedTarget) {
  Choose("mlx5");
  Station station;
  ibv_qp* const made = station.Make(IBV_QPT_XRC_RECV);
  ibv_qp* const opened = station.OpenTarget(made->qp_num);
  ASSERT_NE(opened, nullptr);
  EXPECT_DEATH(MoveTo(opened, IBV_QPS_RESET), "RESET crashes libmlx5");
  EXPECT_DEATH(DestroyQp(opened), "ibv_destroy_qp crashes libmlx5");

  Connect(made, 1);
  EXPECT_EQ(MoveTo(opened, IBV_QPS_ERR), 0);
  EXPECT_EQ(StateOf(opened), IBV_QPS_ERR);
  EXPECT_EQ(MoveTo(made, IBV_QPS_RESET), 0);
  station.Destroy(made);
  station.CloseContext();
}

TEST_F(Profiles, Mlx5TellsOnlyTheMakerOfATargetsError) {
  Choose("mlx5");
  XrcPair pair;
  Station opener;
  opener.JoinDomain(DomainPath());
  ibv_qp* const opened = opener.OpenTarget(pair.target->qp_num);
  pair.sender.SendText(pair.initiator, 0, "nowhere", 0);
  EXPECT_EQ(pair.sender.Await().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(pair.maker.AwaitAsyncEvent(), IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(StateOf(opened), IBV_QPS_ERR);  // A query raises the events that are due.
  pollfd events{.fd = opener.context()->async_fd, .events = POLLIN};
  EXPECT_EQ(poll(&events, 1, 0), 0);
  opener.CloseContext();
}

TEST_F(Profiles, WithNoneAnOpenedHandleGetsEventsAndCanBeResetAndDestroyed) {
  Choose("");
  XrcPair pair;
  Station opener;
  opener.JoinDomain(DomainPath());
  ibv_qp* const opened = opener.OpenTarget(pair.target->qp_num);
  pair.sender.SendText(pair.initiator, 0, "nowhere", 0);
  EXPECT_EQ(opener.AwaitAsyncEvent(), IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(MoveTo(opened, IBV_QPS_RESET), 0);
  opener.Destroy(opened);
}

TEST_F(Profiles, HnsPollsOnlyForTargetsOfTheSameContextAndHasItsOwnStatus) {
  Choose("hns");
  XrcPair pair;
  Station receiver;
  receiver.JoinDomain(DomainPath());
  ibv_srq* const srq = receiver.MakeSrq();
  receiver.Receive(srq, 0);
  receiver.Receive(srq, 1);
  pair.sender.SendText(pair.initiator, 0, "lost", NumberOf(srq));
  ASSERT_EQ(pair.sender.Await().status, IBV_WC_SUCCESS);
  ibv_wc wc{};
  EXPECT_LT(ibv_poll_cq(receiver.cq(), 1, &wc), 0);

  ASSERT_NE(receiver.OpenTarget(pair.target->qp_num), nullptr);
  pair.sender.SendText(pair.initiator, 0, "seen", NumberOf(srq));
  ASSERT_EQ(pair.sender.Await().status, IBV_WC_SUCCESS);
  EXPECT_EQ(receiver.Text(receiver.Await()), "seen");

  pair.sender.SendText(pair.initiator, 0, "nowhere", 0);
  EXPECT_EQ(pair.sender.Await().status, IBV_WC_REM_INV_RD_REQ_ERR);
}

TEST_F(Profiles, QedrMakesTargetsAndOpensNone) {
  Choose("qedr");
  Station station;
  EXPECT_EQ(station.OpenTarget(station.Make(IBV_QPT_XRC_RECV)->qp_num), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Profiles, BnxtReRefusesMoreThan96InlineBytesWithNoErrno) {
  Choose("bnxt_re");
  Station station;
  ibv_qp_init_attr attr{.send_cq = station.cq(),
                        .recv_cq = station.cq(),
                        .cap = {.max_send_wr = 1, .max_inline_data = 97},
                        .qp_type = IBV_QPT_RC};
  errno = 0;
  EXPECT_EQ(CreateQp(station.pd(), &attr), nullptr);
  EXPECT_EQ(errno, 0);
  attr.cap.max_inline_data = 96;
  EXPECT_NE(CreateQp(station.pd(), &attr), nullptr);
  station.CloseContext();
}

TEST_F(Profiles, SomeLackXrcAndSomeAnySrq) {
  for (const std::string name : {"bnxt_re", "erdma", "irdma"}) {
    SCOPED_TRACE(name);
    Choose(name.c_str());
    Station station;
    EXPECT_EQ(Attributes(station).device_cap_flags & IBV_DEVICE_XRC, 0U);
    ibv_xrcd_init_attr domain{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                              .fd = -1,
                              .oflags = O_CREAT};
    EXPECT_EQ(OpenXrcd(station.context(), &domain), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);

    const bool has_srq = name == "bnxt_re";
    ibv_srq_init_attr srq{.attr = {.max_wr = 1}};
    EXPECT_EQ(Attributes(station).max_srq > 0, has_srq);
    EXPECT_EQ(CreateSrq(station.pd(), &srq) != nullptr ? 0 : errno, has_srq ? 0 : EOPNOTSUPP);
    station.CloseContext();
  }
}

TEST_F(Profiles, AnIrdmaQpConnectsOnce) {
  Choose("irdma");
  Station station;
  ibv_qp* const qp = station.Make(IBV_QPT_RC);
  Connect(qp, qp->qp_num);
  EXPECT_EQ(MoveTo(qp, IBV_QPS_RESET), 0);
  EXPECT_EQ(MoveTo(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            EINVAL);
}

TEST_F(Profiles, ATargetAndItsDomainGoWithTheLastContextThatHasThem) {
  Choose("mlx5");
  Station maker;
  Station opener;
  maker.JoinDomain(DomainPath());
  opener.JoinDomain(DomainPath());
  const uint32_t number = maker.Make(IBV_QPT_XRC_RECV)->qp_num;
  ASSERT_NE(opener.OpenTarget(number), nullptr);
  maker.CloseContext();
  ASSERT_NE(opener.OpenTarget(number), nullptr);
  opener.CloseContext();

  Station late;
  const int file = open(DomainPath().c_str(), O_RDONLY | O_CLOEXEC);
  ibv_xrcd_init_attr existing{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                              .fd = file};
  EXPECT_EQ(OpenXrcd(late.context(), &existing), nullptr);
  EXPECT_EQ(errno, EAGAIN);
  close(file);
  late.JoinDomain(DomainPath());
  EXPECT_EQ(late.OpenTarget(number), nullptr);
}

TEST_F(Profiles, TenThousandContextsClosedWithEverythingInThemLeaveNothing) {
  Choose("mlx5");
  Station maker;
  maker.JoinDomain(DomainPath());
  const uint32_t target = maker.Make(IBV_QPT_XRC_RECV)->qp_num;
  const auto rounds = [&](int count) {
    for (int round = 0; round < count; ++round) {
      Station station(64, 1);
      station.JoinDomain(DomainPath());
      ASSERT_NE(station.OpenTarget(target), nullptr);
      station.Make(IBV_QPT_RC);
      station.Make(IBV_QPT_XRC_RECV);
      station.Receive(station.MakeSrq(), 0);
      station.CloseContext();
    }
  };
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  rounds(20);
  const Counters before = ReadCounters();
  const auto open_before = descriptors();
  const size_t heap_before = mallinfo2().uordblks;
  rounds(Scaled(10'000));
  const Counters after = ReadCounters();
  EXPECT_LE(mallinfo2().uordblks, heap_before + 8192);
  EXPECT_EQ(descriptors(), open_before);
  for (const auto count : {&Counters::rc_qps, &Counters::xrc_recv_qps, &Counters::srqs,
                           &Counters::cqs, &Counters::registered_bytes, &Counters::queue_bytes}) {
    EXPECT_EQ(after.*count, before.*count);
  }
}

TEST_F(Profiles, AContextRefusesTheObjectsOfAnother) {
  Station here;
  Station there;
  ibv_qp_init_attr attr{.send_cq = there.cq(), .recv_cq = here.cq(), .qp_type = IBV_QPT_RC};
  EXPECT_EQ(CreateQp(here.pd(), &attr), nullptr);
  EXPECT_EQ(errno, EINVAL);
  ibv_qp_init_attr_ex target{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = there.domain()};
  EXPECT_EQ(CreateQpEx(here.context(), &target), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

}  // namespace
}  // namespace softrdma::testing
