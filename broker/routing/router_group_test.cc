// Queue groups.

#include <gmock/gmock.h>

#include "broker/routing/router_test_rig.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

using Group = Routing;

const SubscriptionSpec kMember = {.id = 1, .pattern = "a", .queue = "q"};
const SubscriptionSpec kBlockingMember = {
    .id = 1, .pattern = "a", .queue = "q", .policy = Policy::kBlock};

TEST_F(Group, EachGroupAndEachPlainSubscriptionGetsOneCopy) {
  reader_.Subscribe(kMember);
  other_.Subscribe({.id = 1, .pattern = "*", .queue = "q"});
  reader_.Subscribe({.id = 2, .pattern = "a", .queue = "r"});
  reader_.Subscribe({.id = 3, .pattern = "a"});
  PublishEach(writer_, "a", "123456");
  EXPECT_EQ(reader_.waiting(1), 3);
  EXPECT_EQ(other_.waiting(1), 3);
  EXPECT_EQ(reader_.waiting(2), 6);
  EXPECT_EQ(reader_.waiting(3), 6);
}

TEST_F(Group, AnIdleMemberIsChosen) {
  reader_.Subscribe(kMember);
  writer_.Publish("a", "0");
  other_.Subscribe(kMember);
  for (const std::string payload : {"1", "2", "3", "4", "5", "6"}) {
    writer_.Publish("a", payload);
    EXPECT_THAT(other_.Handle(1), ElementsAre("a=" + payload));
  }
}

TEST_F(Group, ThePublisherWaitsOnlyUntilAnyMemberHasRoom) {
  reader_.Subscribe(kBlockingMember, kRecord);
  other_.Subscribe(kBlockingMember, kRecord);
  PublishEach(writer_, "a", "123456");
  EXPECT_EQ(writer_.published(), 2);
  EXPECT_THAT(other_.Handle(1), SizeIs(5));
}

TEST_F(Group, AMemberThatPublishesDoesNotWaitForItselfWhileAnotherCanMakeRoom) {
  writer_.Subscribe(kBlockingMember, kRecord);
  other_.Subscribe(kBlockingMember, kRecord);
  PublishEach(writer_, "a", "123");
  EXPECT_FALSE(writer_.told_self_blocked);
  other_.Unsubscribe(1);
  EXPECT_TRUE(writer_.told_self_blocked);
}

TEST_F(Group, WhatAMemberHadNotFinishedGoesToAnother) {
  const std::string large(50'000, 'x');
  for (const auto leave : {&FakeClient::Detach, &FakeClient::Close}) {
    FakeClient& first = rig_.Connect();
    first.Subscribe(kMember);
    PublishEach(writer_, "a", "12");
    writer_.Publish("a", large);
    writer_.Publish("a", "4");
    EXPECT_THAT(first.Handle(1, 1), ElementsAre("a=1"));
    FakeClient& second = rig_.Connect();
    second.Subscribe(kMember);
    (first.*leave)();
    EXPECT_TRUE(second.Handle(1) == Events({"again a=2", "again a=" + large, "again a=4"}));
    second.Close();
  }
  EXPECT_EQ(rig_.router.state().redelivered, 6);
  EXPECT_EQ(rig_.lost(LossReason::kGroupEmpty), 0);
}

TEST_F(Group, ManyJobsComeBackOverManyTurnsAndEachKeyKeepsItsOrder) {
  constexpr size_t kJobs = 6000;
  constexpr size_t kKeys = 2000;
  reader_.Subscribe(kMember);
  for (size_t job = 0; job < kJobs; ++job) {
    const std::string headers = core::Cat("NATS/1.0\r\nXrcbus-Key: ", job % kKeys, "\r\n\r\n");
    writer_.Publish({.subject = "a", .headers = headers, .payload = core::Cat(job)});
  }
  ASSERT_EQ(reader_.waiting(1), kJobs);
  other_.Subscribe(kMember);

  // Nothing is sent until all have been sorted out, which takes more than one turn.
  rig_.router.Close(*rig_.router.Find(2));
  rig_.router.Flush();
  EXPECT_EQ(rig_.router.state().redelivered, 0);

  rig_.Pass({});
  std::vector<size_t> seen(kKeys);
  for (const std::string& event : other_.Handle(1)) {
    const size_t job = std::stoul(event.substr(event.find('=') + 1));
    ASSERT_EQ(job / kKeys, seen[job % kKeys]++) << event;
  }
  EXPECT_THAT(seen, testing::Each(kJobs / kKeys));
}

TEST_F(Group, ADrainedMemberLeavesNothingToRedeliver) {
  reader_.Subscribe(kMember);
  PublishEach(writer_, "a", "12");
  other_.Subscribe(kMember);
  reader_.Drain(1);
  PublishEach(writer_, "a", "345");
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1", "a=2", "drained"));
  reader_.Unsubscribe(1);
  EXPECT_THAT(other_.Handle(1), ElementsAre("a=3", "a=4", "a=5"));
}

TEST_F(Group, AnAbsentLastMemberKeepsItsMessagesForWhoeverComesFirst) {
  reader_.Subscribe(kMember);
  writer_.Publish("a", "1");
  reader_.Detach();
  writer_.Publish("a", "2");
  reader_.Attach();
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1", "a=2"));
  writer_.Publish("a", "3");
  reader_.Detach();
  writer_.Publish("a", "4");
  other_.Subscribe(kMember);
  EXPECT_THAT(other_.Handle(1), ElementsAre("again a=3", "a=4"));
}

TEST_F(Group, AnAbsentMemberLagsOnlyUntilAnotherHasItsJobs) {
  reader_.Subscribe(kMember);
  PublishEach(writer_, "a", "12");
  reader_.Detach();
  EXPECT_EQ(rig_.router.GetStats().subscriptions.lag_messages(), 2);
  other_.Subscribe(kMember);
  EXPECT_EQ(rig_.router.GetStats().subscriptions.lag_messages(), 2);
  EXPECT_THAT(other_.Handle(1), SizeIs(2));
  rig_.Pass(2 * kStuckAfter);
  EXPECT_EQ(rig_.router.GetStats().subscriptions.lag_messages(), 0);
  EXPECT_EQ(rig_.router.GetStats().subscriptions.stuck(), 0);
}

TEST_F(Group, ItsBacklogGoesToWhoeverHasRoomAndHoldsUpNoPublisher) {
  reader_.Subscribe(kMember, kRecord);
  other_.Subscribe(kMember, kRecord);
  PublishEach(writer_, "a", "123456");
  EXPECT_EQ(writer_.published(), 6);
  EXPECT_THAT(other_.Handle(1), ElementsAre("a=2", "a=3", "a=4", "a=5", "a=6"));
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1"));
}

TEST_F(Group, OutlivesItsLastMember) {
  reader_.Subscribe(kMember, 2 * kRecord);
  PublishEach(writer_, "a", "1234");
  reader_.Handle(1, 1);
  reader_.Close();
  writer_.Publish("a", "5");
  writer_.Publish({.subject = "a", .reply = "r", .flags = proto::kWantsResponder});
  EXPECT_THAT(writer_.unanswered, ElementsAre("r"));
  rig_.Pass(RouterRig::kResumeWindow - std::chrono::seconds(1));
  EXPECT_EQ(rig_.router.GetStats().subscriptions.lag_messages(), 4);
  other_.Subscribe(kMember);
  EXPECT_THAT(other_.Handle(1), ElementsAre("again a=2", "again a=3", "a=4", "a=5"));
}

TEST_F(Group, ThatHasEndedTellsItsNextMemberWhatItGaveUp) {
  reader_.Subscribe(kMember, kRecord);
  PublishEach(writer_, "a", "12");
  reader_.Close();
  writer_.Publish("a", "3");
  rig_.Pass(RouterRig::kResumeWindow);
  writer_.Publish("a", "4");
  other_.Subscribe(kMember);
  EXPECT_THAT(other_.Handle(1), ElementsAre("gap 3"));
  EXPECT_EQ(rig_.lost(LossReason::kGroupEmpty), 3);
  EXPECT_EQ(rig_.router.GetStats().traffic.lost, 3);
  EXPECT_EQ(rig_.router.state().backlog_bytes(), 0);
}

TEST_F(Group, OfAGatewaysClientsEndsWithItsLastMember) {
  FakeClient& local = rig_.Connect({.in_process = true});
  local.Subscribe(kMember);
  local.Unsubscribe(1);
  writer_.Publish("a", "1");
  local.Subscribe(kMember);
  EXPECT_THAT(local.Handle(1), IsEmpty());
}

TEST_F(Group, WithAnotherPatternTakesOverWhatItMatches) {
  reader_.Subscribe(kMember, kRecord);
  PublishEach(writer_, "a", "123");
  other_.Subscribe({.id = 1, .pattern = "*", .queue = "q"});
  writer_.Publish("a", "4");
  reader_.Close();
  writer_.Publish("a", "5");
  EXPECT_THAT(other_.Handle(1), ElementsAre("a=4", "again a=1", "a=2", "a=3", "a=5"));
}

TEST_F(Group, OfMembersThatDropLosesWhatNoneHasRoomFor) {
  reader_.Subscribe({.id = 1, .pattern = "a", .queue = "q", .policy = Policy::kDrop}, kRecord);
  PublishEach(writer_, "a", "123");
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1", "gap 2"));
}

TEST_F(Group, UsesAnUplinkOnlyWithNoMemberHere) {
  FakeClient& uplink = rig_.Connect({.in_process = true, .no_echo = true, .uplink = true});
  uplink.Subscribe(kMember);
  reader_.Subscribe(kMember, kRecord);
  PublishEach(writer_, "a", "12");
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1", "a=2"));
  writer_.Publish("a", "3");
  reader_.Unsubscribe(1);
  writer_.Publish("a", "4");
  EXPECT_THAT(uplink.Handle(1), ElementsAre("again a=3", "a=4"));
}

TEST_F(Group, PassesOverAMemberWhoseQuotaIsSpent) {
  SubscriptionSpec limited = kMember;
  limited.quota = std::make_shared<MessageQuota>();
  limited.quota->SetLimit(1);
  reader_.Subscribe(limited);
  other_.Subscribe(kMember);
  PublishEach(writer_, "a", "1234");
  EXPECT_THAT(other_.Handle(1), ElementsAre("a=2", "a=3", "a=4"));
}

}  // namespace
}  // namespace xrcbus::broker
