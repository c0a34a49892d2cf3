// What one client's load may cost the others: memory, waiting, and the length of a turn.

#include <gmock/gmock.h>

#include "broker/routing/router_test_rig.h"

namespace xrcbus::broker {
namespace {

using ::testing::ElementsAre;

const std::string kLargest(RouterRig::kMaxPayload, 'x');

class Uploads : public Routing {
 protected:
  // It stops after `frames` frames of the largest message.
  FakeClient& StopPartWay(uint64_t frames) {
    FakeClient& client = rig_.Connect();
    client.send_below = frames;
    client.Publish("a", kLargest);
    return client;
  }
};

TEST_F(Uploads, TakesItsPlaceAtItsLastFragmentAndHoldsUpNobody) {
  const std::string large(100'000, 'x');
  reader_.Subscribe({.id = 1, .pattern = "*"});
  writer_.send_below = 3;
  writer_.Publish("a", large);
  other_.Publish("a", "small");
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=small"));
  writer_.send_below = FakeClient::kAll;
  writer_.Publish("a", "after");
  EXPECT_TRUE(reader_.Handle(1) == Events({"a=" + large, "a=after"}));
}

TEST_F(Uploads, ThatStopPartWayStayWithinThePoolAndHoldUpNobody) {
  reader_.Subscribe({.id = 1, .pattern = "*"});
  std::vector<FakeClient*> stopped;
  for (uint64_t frames = 1; frames < 64; frames += 6) stopped.push_back(&StopPartWay(frames));
  EXPECT_LE(rig_.router.state().upload_memory_bytes, rig_.reassembly.limit());
  writer_.Publish("b", kLargest);
  EXPECT_TRUE(reader_.Handle(1) == Events{"b=" + kLargest});

  stopped[0]->Close();
  stopped[5]->Close();
  for (FakeClient* client : stopped) client->send_below = FakeClient::kAll;
  rig_.Pass(std::chrono::milliseconds(50));
  EXPECT_TRUE(reader_.Handle(1) == Events(stopped.size() - 2, "a=" + kLargest));
  EXPECT_EQ(rig_.reassembly.used() + rig_.disk.used(), 0);
}

TEST_F(Uploads, OnADiskThatFailsFinishInMemoryWhenThereIsRoom) {
  reader_.Subscribe({.id = 1, .pattern = "b"});
  rig_.disk.write_error = ENOSPC;
  std::vector<FakeClient*> stopped(20);
  for (FakeClient*& client : stopped) client = &StopPartWay(60);
  writer_.Publish("b", kLargest);
  for (FakeClient* client : stopped) client->send_below = FakeClient::kAll;
  rig_.Pass(std::chrono::seconds(1));
  EXPECT_TRUE(reader_.Handle(1) == Events{"b=" + kLargest});
  for (FakeClient* client : stopped) EXPECT_EQ(client->published(), 1);
}

TEST_F(Uploads, ThatWaitForASubscriberHoldNoneOfThePool) {
  reader_.Subscribe({.id = 1, .pattern = "a", .policy = Policy::kBlock, .stall_timeout = {}},
                    kRecord);
  writer_.Publish("a", "1");
  for (int i = 0; i < 16; ++i) rig_.Connect().Publish("a", kLargest);
  EXPECT_EQ(rig_.reassembly.used() + rig_.disk.used(), 0);
  other_.Publish("b", kLargest);
  EXPECT_EQ(other_.published(), 1);
  size_t handled = 0;
  for (int round = 0; round < 17; ++round) {
    handled += reader_.Handle(1).size();
    rig_.Pass(std::chrono::milliseconds(5));
  }
  EXPECT_EQ(handled, 17);
}

constexpr size_t kBacklog = 1'000'000;

class SmallBacklog : public testing::Test {
 protected:
  size_t backlog() const { return rig_.router.state().backlog_bytes(); }

  RouterRig rig_{[](ShardLimits& limits) { limits.backlog_bytes = kBacklog; }};
  FakeClient& writer_ = rig_.Connect();
  FakeClient& frozen_ = rig_.Connect();
};

TEST_F(SmallBacklog, CountsReplaysThatWereUnsubscribedUntilTheirFramesAreGone) {
  PublishNumbers(writer_, "a", 0, 100);
  frozen_.frozen = true;
  for (uint32_t id = 1; id < 200; ++id) {
    frozen_.Subscribe({.id = id, .pattern = ">", .from = From::kStart, .notices = true});
    frozen_.Drain(id);
    frozen_.Unsubscribe(id);
  }
  EXPECT_GT(rig_.router.GetStats().backlog_bytes, kBacklog / 5);
  EXPECT_LT(backlog(), kBacklog / 3);
  frozen_.Close();
  EXPECT_EQ(backlog(), 0);
}

TEST_F(SmallBacklog, FrozenClientsDoNotMakeAnotherSlow) {
  FakeClient& healthy = rig_.Connect();
  healthy.Subscribe({.id = 1, .pattern = "a", .policy = Policy::kDisconnect});
  std::vector<FakeClient*> frozen;
  for (int i = 0; i < 6; ++i) {
    frozen.push_back(&rig_.Connect());
    frozen.back()->Subscribe({.id = 1, .pattern = "a"});
    frozen.back()->frozen = true;
  }
  PublishNumbers(writer_, "a", 0, 500);
  EXPECT_LE(backlog(), kBacklog);
  ExpectAllNumbers(healthy.Handle(1), 500);
  for (FakeClient* client : frozen) client->frozen = false;
  rig_.Pass({});
  for (FakeClient* client : frozen) ExpectAllNumbers(client->Handle(1), 500);
}

TEST_F(SmallBacklog, LosesNothingWhenOneMessagesEarlierCopiesFillIt) {
  constexpr uint32_t kCopies = 300;
  for (uint32_t id = 1; id <= kCopies; ++id) frozen_.Subscribe({.id = id, .pattern = "a"});
  PublishNumbers(writer_, "a", 0, 5);
  for (uint32_t id = 1; id <= kCopies; ++id) ExpectAllNumbers(frozen_.Handle(id), 5);
}

TEST_F(SmallBacklog, BoundsOneClientsCopiesOfAMessage_HoweverItIsPacked) {
  constexpr uint32_t kCopies = 2000;
  for (uint32_t id = 1; id <= kCopies; ++id) frozen_.Subscribe({.id = id, .pattern = "a"});
  for (const size_t packed : {1, 3}) {
    frozen_.frozen = true;
    for (size_t i = 0; i < packed; ++i) writer_.Queue({.subject = "a", .payload = Padded(i)});
    rig_.Pass({});
    EXPECT_LT(backlog(), kBacklog / 2) << packed;
    frozen_.frozen = false;
    rig_.Pass({});
    for (uint32_t id = 1; id <= kCopies; ++id) ExpectAllNumbers(frozen_.Handle(id), packed);
  }
}

using Turn = Routing;

TEST_F(Turn, RoutesBetweenTheSlicesOfASnapshotAndOfAReplay) {
  constexpr size_t kSubjects = 20'000;
  for (size_t i = 0; i < kSubjects; ++i) writer_.Queue({.subject = "md." + std::to_string(i)});
  rig_.Pass({});
  Session& session = *rig_.router.Find(2);
  for (const From from : {From::kLast, From::kStart}) {
    const Subscription& subscription = rig_.router.Subscribe(
        session, {.id = 1, .pattern = "*.19999", .from = from}, kLargest.size(), true);
    size_t turns = 0;
    for (; subscription.unsettled(); ++turns) rig_.router.Flush();
    EXPECT_GE(turns, 4);
    rig_.Pass({});
    rig_.router.Unsubscribe(session, 1, 0);
  }
  EXPECT_EQ(reader_.waiting(1), 2);
}

TEST_F(Turn, RemovesOnlySomeOfAClosedClientsSubscriptions) {
  Session& session = *rig_.router.Find(2);
  for (uint32_t id = 1; id <= 2000; ++id)
    rig_.router.Subscribe(session, {.id = id, .pattern = "a"}, kRecord, true);
  rig_.router.Close(session);
  EXPECT_EQ(rig_.router.state().sessions, 3);
  writer_.Publish({.subject = "a", .reply = "r", .flags = proto::kWantsResponder});
  EXPECT_THAT(writer_.unanswered, ElementsAre("r"));
  EXPECT_EQ(rig_.router.state().sessions, 2);
}

using CurrentValues = Routing;

TEST_F(CurrentValues, ABusySubjectKeepsItsPlaceInLine) {
  reader_.Subscribe({.id = 1, .pattern = "*", .policy = Policy::kConflate}, kOneAtATime);
  for (const char* subject : {"z", "a", "b", "c"}) writer_.Publish(subject, "1");
  writer_.Publish("a", "2");
  EXPECT_THAT(reader_.Handle(1), ElementsAre("z=1", "gap 1", "a=2", "b=1", "c=1"));
}

TEST(LargeValues, NeverPushSmallOnesOut) {
  RouterRig rig([](ShardLimits& limits) { limits.subject_cache_bytes = 2'500'000; });
  FakeClient& client = rig.Connect();
  for (size_t i = 0; i < 500; ++i) client.Publish("quote." + std::to_string(i), std::to_string(i));
  for (size_t i = 0; i < 40; ++i)
    client.Publish("file." + std::to_string(i), std::string_view(kLargest).substr(i * 26'000));
  EXPECT_GT(rig.router.state().subjects.evictions(), 0);
  client.Subscribe({.id = 1, .pattern = "quote.*", .from = From::kLast});
  ExpectAllNumbers(client.Handle(1), 500);
}

using Operator = Routing;

TEST_F(Operator, SeesLagInMessagesAndTimeAndWhoIsStuck) {
  const SubscriptionSpec spec = {.id = 1, .pattern = "a"};
  reader_.Subscribe(spec, 2 * kRecord);
  other_.Subscribe(spec, 2 * kRecord);
  PublishEach(writer_, "a", "12345");
  rig_.Pass(kStuckAfter);
  other_.Handle(1, 1);
  const std::vector<SubscriptionStats> worst = rig_.router.GetStats().subscriptions.Worst();
  ASSERT_EQ(worst.size(), 2);
  EXPECT_EQ(worst[0].client, 2);
  EXPECT_TRUE(worst[0].lag.stuck);
  EXPECT_EQ(worst[0].lag.messages, 5);
  EXPECT_EQ(worst[0].lag.time, kStuckAfter);
  EXPECT_FALSE(worst[1].lag.stuck);
  EXPECT_EQ(worst[1].lag.messages, 4);
}

}  // namespace
}  // namespace xrcbus::broker
