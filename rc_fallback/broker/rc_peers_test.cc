#include "rc_fallback/broker/rc_peers.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/support/cm.h"
#include "tests/support/environment.h"
#include "tests/support/must.h"

namespace xrcbus::rc_fallback {
namespace {

using test::Must;
using verbs::QueuePair;

constexpr size_t kBuffers = 16;
constexpr uint64_t kEpoch = 1;

std::shared_ptr<DeviceQueues> OpenQueues(const verbs::CmId& id) {
  auto queues = std::make_shared<DeviceQueues>();
  Must(queues->Open(id, {.receive_buffers = kBuffers}, 1, 0));
  return queues;
}

// A client, and the queues of its connection's home shard.
class RcPeersTest : public testing::Test {
 protected:
  RcPeersTest() {
    auto home = std::make_unique<HomeQueuePair>();
    home->queues = &queues_;
    home->qp = Must(QueuePair::CreateRc(device_, *queues_.cq, queues_.srq.get(), 4, 0));
    home_ = home->qp.get();
    loopback_.Connect(*client_, *home_);
    peers_.Add(kEpoch, std::move(home));
  }

  void Remove() {
    home_->Fail();
    peers_.Remove(kEpoch, now_);
  }

  void ClientSends(size_t frames) {
    for (size_t frame = 0; frame < frames; ++frame) {
      ibv_send_wr request = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
      ibv_send_wr* refused = nullptr;
      ASSERT_EQ(ibv_post_send(client_->get(), &request, &refused), 0);
      ibv_wc completion;
      ASSERT_TRUE(test::Eventually([&] { return client_cq_->Poll({&completion, 1}) > 0; }));
      ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
    }
  }

  // A shard's turn, long after its last. Gives the buffers that came back.
  size_t SlowTurn() {
    peers_.Tick(now_ += std::chrono::hours(1));
    coordinator_->Drain([](core::MailKind, uint64_t, std::string_view) {});
    std::array<ibv_wc, 2> completions;
    return queues_.Poll(completions);
  }

  uint64_t home_queue_pairs() { return device_.census().rc - 1; }

  test::Loopback loopback_;
  const std::shared_ptr<DeviceQueues> all_queues_ = OpenQueues(loopback_.caller());
  verbs::Device& device_ = all_queues_->device();
  ShardQueues& queues_ = all_queues_->shard(0);
  const std::unique_ptr<verbs::CompletionQueue> client_cq_ =
      Must(verbs::CompletionQueue::Create(device_, 4));
  const std::unique_ptr<QueuePair> client_ =
      Must(QueuePair::CreateRc(device_, *client_cq_, nullptr, 1, 1));
  QueuePair* home_ = nullptr;
  const std::shared_ptr<core::Mailbox> coordinator_ = std::make_shared<core::Mailbox>();
  RcPeers peers_{coordinator_, core::ConnectionMemory::MakePool(),
                 [](uint64_t, const std::string& reason) { ADD_FAILURE() << reason; }};
  core::Time now_;
};

TEST_F(RcPeersTest, AShardThatIsHeldUpLosesNoBufferToAQueuePairThatItRemoves) {
  ClientSends(kBuffers);
  Remove();
  size_t returned = 0;
  for (size_t turn = 0; turn < kBuffers; ++turn) returned += SlowTurn();
  EXPECT_EQ(returned, kBuffers);
  EXPECT_EQ(home_queue_pairs(), 0);
}

TEST_F(RcPeersTest, AnswersThatPileUpAreCountedAndThenEndTheConnection) {
  std::string failure;
  const auto pool = core::ConnectionMemory::MakePool();
  RcPeers peers(coordinator_, pool, [&](uint64_t, const std::string& reason) { failure = reason; });
  peers.Add(kEpoch, peers_.Find(kEpoch)->pair);
  const std::string answer(1000, 'x');
  for (size_t sent = 0; failure.empty(); sent += answer.size()) {
    ASSERT_LE(sent, pool->share() + answer.size());
    peers.SendControl(kEpoch, answer);
  }
  EXPECT_NE(failure.find("connection-buffers"), std::string::npos);
  EXPECT_GT(pool->used(), core::ConnectionMemory::kWithinCredit);
}

// Nothing here reads async events, so LAST_WQE_REACHED is not what ends the wait.
TEST_F(RcPeersTest, AQueuePairLingersAndThenGoes) {
  Remove();
  EXPECT_NE(peers_.Tick(now_), core::kNever);
  SlowTurn();
  EXPECT_EQ(home_queue_pairs(), 1);
  SlowTurn();
  EXPECT_EQ(home_queue_pairs(), 0);
  EXPECT_EQ(peers_.Tick(now_), core::kNever);
}

}  // namespace
}  // namespace xrcbus::rc_fallback
