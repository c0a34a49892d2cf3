#include "client/session_test_rig.h"

namespace xrcbus::client {
namespace {

using proto::Control;
using std::chrono::seconds;
using Kinds = std::vector<Event::Kind>;
using enum Event::Kind;

TEST_F(SessionTest, PacksIntoAnOpenFrameUntilItIsSent) {
  const proto::MessageParts message = {.subject = "a", .payload = "x"};
  EXPECT_FALSE(session_.Pack(message));
  ASSERT_TRUE(session_.CheckPublish("a").ok());
  EXPECT_EQ(session_.Publish(message), Placed::kInNewFrame);
  session_.Progress(Next::kPublish);
  EXPECT_TRUE(session_.Pack(message));
  EXPECT_FALSE(session_.Pack({.subject = "b"}));
  EXPECT_TRUE(wire_->data.empty());
  session_.Progress(Next::kOther);
  ASSERT_EQ(wire_->data.size(), 1);
  EXPECT_EQ(wire_->data[0].body.size(), 2 * message.size());
}

TEST_F(SessionTest, LeavesRoomInAFrameForTheBrokersTime) {
  const proto::MessageParts message = {.subject = "a", .payload = "1234567"};
  ASSERT_TRUE(session_.CheckPublish("a").ok());
  ASSERT_EQ(session_.Publish(message), Placed::kInNewFrame);
  size_t bytes = message.size();
  while (session_.Pack(message)) bytes += message.size();
  ASSERT_EQ(session_.publisher().capacity() % message.size(), 0);
  EXPECT_EQ(bytes, session_.publisher().capacity() - message.size());
}

TEST_F(SessionTest, RefusesWhatTheBrokerWould) {
  EXPECT_TRUE(absl::IsInvalidArgument(session_.CheckPublish("")));
  EXPECT_TRUE(absl::IsInvalidArgument(session_.CheckPublish("a", 100'001)));
  terms_.welcome.set_restricted(true);
  terms_.welcome.add_may_publish("b.*");
  Connect(false);
  EXPECT_TRUE(absl::IsPermissionDenied(session_.CheckPublish("a")));
  EXPECT_TRUE(session_.CheckPublish("b.c").ok());
}

TEST_F(SessionTest, PacksANewSubjectOnlyIfItWouldPassTheCheck) {
  const auto packs = [this](std::string_view first, std::string_view next) {
    EXPECT_EQ(session_.CheckPublish(first), absl::OkStatus());
    session_.Publish({.subject = first});
    return session_.Pack({.subject = next});
  };
  EXPECT_TRUE(packs("md.xnas.A", "md.xnys.B"));
  EXPECT_FALSE(packs("md.xnas.A", "md.xnys..B"));
  terms_.welcome.set_restricted(true);
  for (const char* rule : {"md.xnas.>", "ask.*.>", "one.level.*", "odd.name>"})
    terms_.welcome.add_may_publish(rule);
  Connect(false);
  EXPECT_TRUE(packs("md.xnas.A", "md.xnas.B.C"));
  EXPECT_FALSE(packs("md.xnas.A", "md.xnas2.B"));
  EXPECT_FALSE(packs("md.xnas.A", "md.xnas."));
  EXPECT_FALSE(packs("ask.a.b", "ask.elsewhere"));
  EXPECT_FALSE(packs("one.level.a", "one.level.a.b"));
  EXPECT_FALSE(packs("odd.name>", "odd.name.b"));
}

TEST_F(SessionTest, PacksANewSubjectIntoItsOwnShardsFrame) {
  terms_.welcome.set_streams(2);
  terms_.welcome.set_shard_tokens(1);
  Connect(false);
  for (int i = 0; i < 20; ++i) {
    const std::string subject = "venue" + std::to_string(i) + ".symbol";
    if (session_.Pack({.subject = subject})) continue;
    ASSERT_EQ(session_.CheckPublish(subject), absl::OkStatus());
    session_.Publish({.subject = subject});
  }
  session_.Transmit(Publisher::OpenFrames::kSend);
  ASSERT_EQ(wire_->data.size(), 2);
  for (const auto& frame : wire_->data) {
    for (size_t at = 0; at < frame.body.size(); at += proto::Record(&frame.body[at]).size()) {
      EXPECT_EQ(session_.publisher().sharding().ShardOf(proto::Record(&frame.body[at]).subject()),
                frame.header.stream);
    }
  }
}

TEST_F(SessionTest, SendsNoMoreThanItsCredit) {
  for (uint32_t i = 0; i <= kWindow; ++i) Publish("x");
  EXPECT_EQ(wire_->data.size(), kWindow);
  Acknowledge(1);
  EXPECT_EQ(wire_->data.size(), kWindow + 1);
}

TEST_F(SessionTest, FillsAFrameAgainOnlyOnceItIsBothAcknowledgedAndReturned) {
  wire_->lends = true;
  Publish("x");
  Acknowledge(1);
  Publish("y");
  wire_->ReturnLoans();
  Acknowledge(1);
  Publish("z");
  EXPECT_NE(static_cast<const void*>(wire_->data.at(1).address), wire_->data[0].address);
  EXPECT_EQ(static_cast<const void*>(wire_->data.at(2).address), wire_->data[0].address);
}

TEST_F(SessionTest, ResendsWhatIsUnacknowledgedWhenItResumes) {
  Publish("first");
  Publish("second");
  Acknowledge(1);
  Publisher::FlushPoint point = session_.publisher().PointNow();
  EXPECT_FALSE(session_.Flushed(point));
  Connect(true);
  ASSERT_EQ(wire_->data.size(), 1);
  EXPECT_EQ(wire_->data[0].header.sequence, 1);
  EXPECT_TRUE(wire_->data[0].body.ends_with("second"));
  EXPECT_FALSE(session_.Flushed(point));
  Acknowledge(2);
  EXPECT_TRUE(session_.Flushed(point));
  EXPECT_EQ(TakeEvents(), Kinds{kReconnected});
}

TEST_F(SessionTest, ReportsWhatANewSessionHasCost) {
  Confirm(*Subscribe());
  Publish("x");
  char* claimed = nullptr;
  ASSERT_EQ(session_.Claim(1, claimed), Placed::kInNewFrame);
  Connect(false);
  EXPECT_TRUE(wire_->data.empty());
  EXPECT_FALSE(session_.Release(claimed, true));
  EXPECT_EQ(wire_->Count(Control::kSubscribe), 1);
  EXPECT_EQ(TakeEvents(), (Kinds{kReconnected, kPublishesLost, kGap}));
}

TEST_F(SessionTest, HoldsPublishesBehindASubscribeThatNobodyWaitsFor) {
  const auto subscription = Subscribe();
  EXPECT_EQ(Publish("x"), Placed::kNoRoom);
  session_.OwnQueued(session_.Queue({.subject = "a", .payload = "x"}));
  session_.Progress(Next::kOther);
  EXPECT_TRUE(wire_->data.empty());
  Confirm(*subscription);
  EXPECT_EQ(wire_->data.size(), 1);
}

TEST_F(SessionTest, RepeatsOnlyUnansweredRequestsAndItsAccountsWhenItResumes) {
  const auto answered = Subscribe();
  Confirm(*answered);
  session_.Consumed(*answered, 0, 2000);
  Subscribe();
  session_.RequestStats();
  session_.Progress(Next::kOther);
  Connect(true);
  ASSERT_EQ(wire_->Count(Control::kSubscribe), 1);
  EXPECT_EQ(wire_->controls[1].subscribe().id(), 2);
  EXPECT_EQ(wire_->Count(Control::kGetStats), 1);
  ASSERT_EQ(wire_->credits.size(), 1);
  EXPECT_EQ(proto::Record(wire_->credits[0].body.data()).value(), 2000);
}

TEST_F(SessionTest, HoldsOnlyAFewFramesInPlaceAndKeepsThemPastTheConnection) {
  const std::string first = Deliver(0, Next::kDispatch);
  for (uint64_t i = 1; i <= core::kHeldInPlace; ++i) Deliver(i, Next::kDispatch);
  EXPECT_EQ(wire_->held.size(), core::kHeldInPlace);
  Connect(true);
  EXPECT_EQ(session_.inbox().front().unread.body, first);
}

TEST_F(SessionTest, DropsADuplicateAndFailsOnASkippedFrame) {
  Deliver(0, Next::kOther);
  Deliver(0, Next::kOther);
  EXPECT_EQ(session_.inbox().size(), 1);
  EXPECT_TRUE(session_.connected());
  Deliver(2, Next::kOther);
  EXPECT_EQ(wire_->failure().message(), "a frame from the broker went missing");
  EXPECT_TRUE(wire_->held.empty());
}

TEST_F(SessionTest, FailsOnAnAcknowledgementOfWhatItNeverSent) {
  Acknowledge(1);
  EXPECT_EQ(wire_->failure().message(), "the broker acknowledged what was never sent");
}

TEST_F(SessionTest, GivesNoNewCreditWhileTooMuchWaitsForPoll) {
  const auto limit = [this] {
    Pass(Session::kTickPeriod);
    return wire_->credits.back().header.ack + wire_->credits.back().header.window;
  };
  const std::string subject(10'000, 'a');
  for (uint64_t i = 0; i < 3; ++i) Deliver(i, Next::kOther, subject);
  const uint64_t before = limit();
  Deliver(3, Next::kOther, subject);
  EXPECT_EQ(limit(), before);
  while (!session_.inbox().empty()) session_.inbox().Pop();
  session_.Progress(Next::kOther);
  EXPECT_GT(limit(), before);
}

TEST_F(SessionTest, TakesAReplyWithoutTheInbox) {
  const auto subscription = session_.NewReplySubscription();
  ASSERT_TRUE(session_.Subscribe(subscription).ok());
  std::optional<absl::StatusOr<Reply>> slot;
  const auto fill = [&](absl::StatusOr<Reply> answer, bool /*last*/) { slot = std::move(answer); };
  Deliver(0, Next::kDispatch, session_.ExpectReplies(fill, 1, core::kNever), subscription->id);
  ASSERT_TRUE(slot.has_value() && slot->ok());
  EXPECT_EQ((*slot)->payload, "payload");
  EXPECT_TRUE(session_.inbox().empty());
}

TEST_F(SessionTest, PingsEachIntervalAndFailsASilentConnection) {
  Acknowledge(0);
  for (int i = 0; i < 4; ++i) Pass(seconds(1));
  EXPECT_EQ(wire_->Count(Control::kPing), 5);
  EXPECT_EQ(session_.next_ping(), now_ + seconds(1));
  EXPECT_TRUE(session_.connected());
  Pass(Session::kTickPeriod);
  EXPECT_EQ(wire_->failure().message(), "the broker's heartbeats stopped");
}

TEST_F(SessionTest, DoesNotTakeItsOwnStopForTheBrokersSilence) {
  Pass(seconds(60));
  EXPECT_TRUE(session_.connected());
}

TEST_F(SessionTest, DoesNotReconnectAfterAFinalError) {
  Control message;
  message.mutable_error()->set_code(static_cast<uint32_t>(absl::StatusCode::kUnauthenticated));
  wire_->Arrive(message);
  session_.Progress(Next::kOther);
  EXPECT_TRUE(absl::IsUnauthenticated(wire_->failure()));
  EXPECT_FALSE(session_.may_reconnect());
}

TEST_F(SessionTest, AnnouncesAFallbackOnce) {
  terms_.xrc = false;
  Connect(true);
  Connect(true);
  EXPECT_EQ(TakeEvents(), (Kinds{kReconnected, kFallback, kReconnected}));
}

TEST_F(SessionTest, TakesNoPublishOnceItBeginsToClose) {
  ASSERT_TRUE(session_.CheckPublish("a").ok());
  session_.Publish({.subject = "a"});
  EXPECT_TRUE(session_.BeginClose());
  EXPECT_FALSE(session_.BeginClose());
  EXPECT_FALSE(session_.Pack({.subject = "a"}));
  EXPECT_EQ(session_.CheckPublish("a"), ClosedError());
}

}  // namespace
}  // namespace xrcbus::client
