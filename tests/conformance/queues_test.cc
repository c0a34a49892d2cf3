// What sends carry, and the limits of send, receive, shared and completion queues.

#include <arpa/inet.h>

#include <future>

#include "tests/conformance/fixtures.h"

namespace conformance {
namespace {

class Joined : public RcPair {
 protected:
  Joined() { Join(sender_, receiver_); }

  void Transfer(std::string_view bytes, const SendOptions& options = {}) {
    server_.Receive(receiver_.get());
    client_.Send(sender_.get(), bytes, options);
  }
};

using Send = Joined;

TEST_F(Send, CompletesAtBothEndsWhileTheReceiverIsNotPolling) {
  const uint64_t receive = server_.Receive(receiver_.get());
  const uint64_t send = client_.Send(sender_.get(), "hello");
  const ibv_wc sent = client_.Completion();
  EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
  EXPECT_EQ(sent.opcode, IBV_WC_SEND);
  EXPECT_EQ(sent.wr_id, send);
  EXPECT_EQ(sent.qp_num, sender_->qp_num);
  const ibv_wc received = server_.Completion();
  EXPECT_EQ(received.opcode, IBV_WC_RECV);
  EXPECT_EQ(received.wr_id, receive);
  EXPECT_EQ(received.qp_num, receiver_->qp_num);
  EXPECT_EQ(received.wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(server_.Payload(received), "hello");
}

TEST_F(Send, MayHoldOnlyImmediateData) {
  server_.Receive(receiver_.get());
  ASSERT_EQ(client_.TrySend(sender_.get(), {}, {.immediate = 0x01020304}), 0);
  const ibv_wc received = server_.Completion();
  EXPECT_EQ(server_.Payload(received), "");
  EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(ntohl(received.imm_data), 0x01020304U);
}

TEST_F(Send, MayBeManyPacketsLong) {
  std::string bytes;
  for (int i = 0; bytes.size() < 60'000; ++i) bytes += std::to_string(i);
  server_.Receive(receiver_.get(), bytes.size());
  client_.Send(sender_.get(), bytes);
  EXPECT_TRUE(server_.Message() == bytes);
}

TEST_F(Send, IsGatheredAndScattered) {
  const ibv_sge tail = server_.Buffer("........");
  const ibv_sge head = server_.Buffer("...");
  ASSERT_EQ(server_.TryReceive(receiver_.get(), {head, tail}), 0);
  const ibv_sge second = client_.Buffer("fgh");
  ASSERT_EQ(client_.TrySend(sender_.get(), {client_.Buffer("abcde"), second}), 0);
  EXPECT_EQ(server_.Completion().byte_len, 8U);
  EXPECT_EQ(Endpoint::Contents(head), "abc");
  EXPECT_EQ(Endpoint::Contents(tail), "defgh...");
}

TEST_F(Send, InlineIsCopiedAtOnceAndNeedsNoKey) {
  std::string bytes = "as posted";
  const ibv_sge unregistered{reinterpret_cast<uintptr_t>(bytes.data()), 9, 0};
  ASSERT_EQ(client_.TrySend(sender_.get(), {unregistered}, {.flags = IBV_SEND_INLINE}), 0);
  bytes.replace(0, 9, "scribbled");
  server_.Receive(receiver_.get());
  EXPECT_EQ(server_.Message(), "as posted");
}

TEST_F(Send, KeepsItsOrderThroughRnr) {
  for (uint32_t i = 0; i < kDepth; ++i) client_.Send(sender_.get(), std::to_string(i));
  for (uint32_t i = 0; i < kDepth; ++i) {
    server_.Receive(receiver_.get());
    EXPECT_EQ(client_.Completion().wr_id, i + 1);
    EXPECT_EQ(server_.Message(), std::to_string(i));
  }
}

TEST_F(Send, BeyondTheInlineOrGatherLimitIsRefused) {
  const ibv_qp_cap limits = AttributesOf(sender_.get()).cap;
  const ibv_sge large = client_.Buffer(std::string(limits.max_inline_data + 1, 'x'));
  EXPECT_NE(client_.TrySend(sender_.get(), {large}, {.flags = IBV_SEND_INLINE}), 0);
  EXPECT_NE(client_.TrySend(sender_.get(), {limits.max_send_sge + 1, client_.Buffer("x")}), 0);
  Transfer("unharmed");
  EXPECT_EQ(server_.Message(), "unharmed");
}

using Overflow = Joined;

// A device may round a queue up, and need not admit to all of it.
constexpr uint32_t kBeyondAnyRounding = 8 * kDepth;

TEST_F(Overflow, OfTheSendQueueIsEnomem) {
  const ibv_sge buffer = client_.Buffer("x");
  uint32_t posted = 0;
  int error = 0;
  while (posted < kBeyondAnyRounding && (error = client_.TrySend(sender_.get(), {buffer})) == 0) {
    ++posted;
  }
  EXPECT_EQ(error, ENOMEM);
  EXPECT_GE(posted, kDepth);
}

TEST_F(Overflow, OfTheReceiveQueueIsEnomemAndNamesTheRequest) {
  ibv_sge buffer = server_.Buffer("x");
  std::vector<ibv_recv_wr> chain(kBeyondAnyRounding, {.sg_list = &buffer, .num_sge = 1});
  for (size_t i = 1; i < chain.size(); ++i) chain[i - 1].next = &chain[i];
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_recv(receiver_.get(), chain.data(), &refused), ENOMEM);
  EXPECT_GE(refused - chain.data(), kDepth);
  EXPECT_LT(refused - chain.data(), kBeyondAnyRounding);
}

TEST_F(Overflow, OfACqBySendsIsFatal) {
  Endpoint small(client_.context(), 2);
  const Qp sender = small.MakeRc();
  const Qp receiver = server_.MakeRc();
  Join(sender, receiver);
  ASSERT_LT(small.cq()->cqe, static_cast<int>(kDepth));
  for (uint32_t i = 0; i < kDepth; ++i) server_.Receive(receiver.get());
  for (int i = 0; i < small.cq()->cqe + 2; ++i) small.Send(sender.get(), "x");
  EXPECT_TRUE(small.GetsEvent(IBV_EVENT_CQ_ERR, small.cq()));
}

TEST_F(Overflow, OfACqByReceivesIsFatal) {
  Endpoint small(server_.context(), 2);
  const Qp sender = client_.MakeRc();
  const Qp receiver = small.MakeRc();
  Join(sender, receiver, kImpatient);
  ASSERT_LT(small.cq()->cqe, static_cast<int>(kDepth));
  for (uint32_t i = 0; i < kDepth; ++i) small.Receive(receiver.get());
  for (int i = 0; i < small.cq()->cqe + 2; ++i) client_.Send(sender.get(), "x");
  EXPECT_TRUE(small.GetsEvent(IBV_EVENT_CQ_ERR, small.cq()));
}

using Unsignalled = Joined;

TEST_F(Unsignalled, SendsAreFreedByALaterSignalledOne) {
  for (int round = 0; round < 8; ++round) {
    for (uint32_t i = 1; i < kDepth; ++i) Transfer("quiet", {.flags = 0});
    Transfer("loud");
    EXPECT_EQ(client_.Completion().wr_id, (round + 1) * kDepth);
    for (uint32_t i = 0; i < kDepth; ++i) ASSERT_EQ(server_.Completion().status, IBV_WC_SUCCESS);
  }
  EXPECT_TRUE(client_.Quiet());
}

TEST_F(Unsignalled, SendsAloneFillTheQueueThoughDelivered) {
  int error = 0;
  for (uint32_t i = 0; i < kBeyondAnyRounding && error == 0; ++i) {
    server_.Receive(receiver_.get());
    error = client_.TrySend(sender_.get(), {client_.Buffer("x")}, {.flags = 0});
    if (error == 0) {
      ASSERT_EQ(server_.Message(), "x");
    }
  }
  // rxe frees a slot when the send is acknowledged, which hides this mistake.
  EXPECT_EQ(error, client_.IsRxe() ? 0 : ENOMEM);
}

class Notification : public Joined {
 protected:
  bool Notified(std::chrono::milliseconds within) {
    if (!Readable(server_.channel()->fd, within)) return false;
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    MUST(ibv_get_cq_event(server_.channel(), &cq, &cq_context));
    ibv_ack_cq_events(cq, 1);
    return cq == server_.cq() && cq_context == &server_;
  }
};

TEST_F(Notification, ComesOnceForEachArming) {
  for (int round = 0; round < 2; ++round) {
    MUST(ibv_req_notify_cq(server_.cq(), 0));
    Transfer("wakes");
    EXPECT_TRUE(Notified(kDeadline));
    EXPECT_EQ(server_.Message(), "wakes");
    Transfer("does not");
    EXPECT_EQ(server_.Message(), "does not");
    EXPECT_FALSE(Notified(kQuiet));
  }
}

TEST_F(Notification, MayWaitForASolicitedSend) {
  MUST(ibv_req_notify_cq(server_.cq(), 1));
  Transfer("plain");
  EXPECT_FALSE(Notified(kQuiet));
  Transfer("urgent", {.flags = IBV_SEND_SOLICITED});
  EXPECT_TRUE(Notified(kDeadline));
}

TEST_F(Notification, MustBeAcknowledgedBeforeItsCqIsDestroyed) {
  Cq cq(MUST(ibv_create_cq(server_.context(), kDepth, nullptr, server_.channel(), 0)));
  ibv_qp_init_attr attributes = server_.RcAttributes();
  attributes.recv_cq = cq.get();
  Qp qp(MUST(ibv_create_qp(server_.pd(), &attributes)));
  BringUp(qp.get(), PathOf(server_id_.get(), sender_->qp_num));
  server_.Receive(qp.get());
  MUST(ibv_req_notify_cq(cq.get(), 0));
  MoveTo(qp.get(), IBV_QPS_ERR);
  ASSERT_TRUE(Readable(server_.channel()->fd, kDeadline));
  ibv_cq* notified = nullptr;
  void* cq_context = nullptr;
  MUST(ibv_get_cq_event(server_.channel(), &notified, &cq_context));
  qp.reset();

  auto destroyed = std::async(std::launch::async, ibv_destroy_cq, cq.release());
  EXPECT_EQ(destroyed.wait_for(kQuiet), std::future_status::timeout);
  ibv_ack_cq_events(notified, 1);
  EXPECT_EQ(destroyed.get(), 0);
}

class SharedQueue : public Connected {
 protected:
  SharedQueue() {
    for (int i = 0; i < 2; ++i) Join(senders_[i], receivers_[i]);
    for (int i = 0; i < 6; ++i) server_.Receive(srq_.get());
  }

  ibv_wc Transfer(int pair) {
    client_.Send(senders_[pair].get(), "shared");
    return server_.Completion();
  }

  Srq srq_ = server_.MakeSrq();
  Qp senders_[2] = {client_.MakeRc(), client_.MakeRc()};
  Qp receivers_[2] = {server_.MakeRc(srq_.get()), server_.MakeRc(srq_.get())};
};

TEST_F(SharedQueue, ServesEachQpAndTheCompletionSaysWhich) {
  for (const int pair : {1, 0, 1}) {
    const ibv_wc received = Transfer(pair);
    EXPECT_EQ(server_.Payload(received), "shared");
    EXPECT_EQ(received.qp_num, receivers_[pair]->qp_num);
  }
}

TEST_F(SharedQueue, LimitEventFiresOnceAndDisarms) {
  ibv_srq_attr attributes{.srq_limit = 4};
  MUST(ibv_modify_srq(srq_.get(), &attributes, IBV_SRQ_LIMIT));
  Transfer(0);
  EXPECT_FALSE(server_.GetsEvent(IBV_EVENT_SRQ_LIMIT_REACHED, srq_.get(), kQuiet));
  Transfer(0);
  Transfer(0);
  EXPECT_TRUE(server_.GetsEvent(IBV_EVENT_SRQ_LIMIT_REACHED, srq_.get()));
  Transfer(0);
  EXPECT_FALSE(server_.GetsEvent(IBV_EVENT_SRQ_LIMIT_REACHED, srq_.get(), kQuiet));
  MUST(ibv_query_srq(srq_.get(), &attributes));
  EXPECT_EQ(attributes.srq_limit, 0U);
}

TEST_F(SharedQueue, KeepsItsReceivesWhenOneQpFails) {
  MoveTo(receivers_[0].get(), IBV_QPS_ERR);
  // InfiniBand promises this event. rxe 6.1 never sends it, and later kernels do.
  if (!server_.IsRxe()) {
    EXPECT_TRUE(server_.GetsEvent(IBV_EVENT_QP_LAST_WQE_REACHED, receivers_[0].get()));
  }
  EXPECT_TRUE(server_.Quiet());
  for (int i = 0; i < 6; ++i) EXPECT_EQ(server_.Payload(Transfer(1)), "shared");
}

TEST_F(SharedQueue, LikeItsCqAndPdCannotBeDestroyedInUse) {
  ASSERT_EQ(ibv_destroy_srq(srq_.get()), EBUSY);
  ASSERT_EQ(ibv_destroy_cq(server_.cq()), EBUSY);
  ASSERT_EQ(ibv_dealloc_pd(server_.pd()), EBUSY);
  EXPECT_EQ(server_.Payload(Transfer(0)), "shared");
}

}  // namespace
}  // namespace conformance
