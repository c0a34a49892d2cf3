// Link credit, between two links that each have only RcLink::kLinkReceives buffers.

#include "rc_fallback/rc_link.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <string>

#include "core/rdma/receive_pool.h"
#include "tests/support/cm.h"
#include "tests/support/environment.h"
#include "tests/support/must.h"

namespace xrcbus::rc_fallback {
namespace {

using test::Must;

constexpr size_t kDepth = 64;

struct End {
  explicit End(verbs::Device& device)
      : cq(Must(verbs::CompletionQueue::Create(device, 4 * kDepth))),
        sends(Must(core::SendPool::Create(device, {kDepth, proto::kMaxControlFrameSize, kDepth}))),
        receives(Must(core::ReceivePool::Create(
            device, {0, RcLink::kLinkReceives, proto::kMaxControlFrameSize}))),
        qp(Must(verbs::QueuePair::CreateRc(device, *cq, nullptr, kDepth, RcLink::kLinkReceives))),
        link(*qp, *sends, core::SendQueue::Signal::kSparingly) {}
  ~End() { qp.reset(); }

  void Poll() {
    std::array<ibv_wc, 3> completions;
    const int count = cq->Poll(completions);
    for (int i = 0; i < count; ++i) {
      if (core::SendQueue::IsSend(completions[i].wr_id)) {
        link.queue().Complete(completions[i]);
        continue;
      }
      const std::string_view bytes = receives->Bytes(completions[i]);
      if (!link.TakeReport(bytes)) {
        heard += bytes.substr(proto::kFrameHeaderSize);
        link.CountReceive();
      }
      receives->Release(completions[i].wr_id);
      ++taken;
    }
    link.Post();
  }

  std::unique_ptr<verbs::CompletionQueue> cq;
  std::unique_ptr<core::SendPool> sends;
  std::unique_ptr<core::ReceivePool> receives;
  std::unique_ptr<verbs::QueuePair> qp;
  RcLink link;
  std::string heard;
  uint64_t taken = 0;  // Frames, reports too.
};

class RcLinkTest : public testing::Test {
 protected:
  RcLinkTest() {
    loopback_.Connect(*client_.qp, *broker_.qp);
    for (End* end : {&client_, &broker_}) Must(end->receives->Fill(end->qp->get()));
  }

  test::Loopback loopback_;
  const std::unique_ptr<verbs::Device> device_ =
      Must(verbs::Device::Open(verbs::SoftwareApi(), loopback_.context()));
  End client_{*device_};
  End broker_{*device_};
};

TEST_F(RcLinkTest, WithoutLinkCreditOnlyTheSendQueueHoldsALinkBack) {
  for (size_t i = 0; i < 2 * RcLink::kLinkReceives; ++i) EXPECT_TRUE(client_.link.Send({}, "", {}));
}

TEST_F(RcLinkTest, WithItNeitherEndEverSendsMoreThanTheOtherHasPosted) {
  client_.link.StartLinkCredit();
  client_.link.QueueControl("hello");
  ASSERT_TRUE(test::Eventually([&] {
    client_.Poll();
    broker_.Poll();
    return broker_.heard == "hello";
  }));
  broker_.heard.clear();

  const std::string flood(300'000, 'x');
  client_.link.QueueControl(flood);
  broker_.link.QueueControl(flood);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure should come again
  std::mt19937 random(1);
  uint64_t most_on_the_way = 0;
  EXPECT_TRUE(test::Eventually([&] {
    for (int turn = 0; turn < 1000; ++turn) {
      (random() % 2 == 0 ? client_ : broker_).Poll();
      most_on_the_way = std::max({most_on_the_way, client_.link.queue().posted() - broker_.taken,
                                  broker_.link.queue().posted() - client_.taken});
    }
    return client_.heard == flood && broker_.heard == flood;
  }));
  EXPECT_GE(most_on_the_way, RcLink::kLinkWindow);
  EXPECT_LE(most_on_the_way, RcLink::kLinkReceives);
}

}  // namespace
}  // namespace xrcbus::rc_fallback
