// Frames that arrive full, and that subscribers therefore share; and those that arrive alone.

#include <gtest/gtest.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "broker/routing/router_test_rig.h"

namespace xrcbus::broker {
namespace {

class FullFrames : public testing::Test {
 protected:
  // Publishes several frames' worth at once, and gives what a subscriber to "a" then sees.
  Events Publish() {
    Events events;
    writer_.send_below = 0;
    for (int i = 0; i < 500; ++i) {
      const std::string payload = std::to_string(next_++) + std::string(i % 200, '.');
      if (i == 499) writer_.send_below = FakeClient::kAll;
      if (i == 400) writer_.Publish("b", payload);
      writer_.Publish("a", payload);
      events.push_back("a=" + payload);
    }
    return events;
  }

  RouterRig rig_;
  FakeClient& writer_ = rig_.Connect();
  FakeClient& reader_ = rig_.Connect();
  int next_ = 0;
};

TEST_F(FullFrames, ReachesEachSubscriberUnderItsOwnNumberAndInItsOwnFrameSize) {
  FakeClient& other = rig_.Connect();
  FakeClient& small = rig_.Connect({.frame_size = proto::kBaselineFrameSize});
  reader_.Subscribe({.id = 1, .pattern = "a"});
  other.Subscribe({.id = 2, .pattern = "a"});
  small.Subscribe({.id = 3, .pattern = "a"});
  const Events events = Publish();
  EXPECT_EQ(reader_.Handle(1), events);
  EXPECT_EQ(other.Handle(2), events);
  EXPECT_EQ(small.Handle(3), events);
}

TEST_F(FullFrames, CarriesItsTimeToThoseWhoAsk_InTheSameFrameIfThereIsRoom) {
  constexpr size_t kFills = proto::kMaxFrameSize - proto::kFrameHeaderSize - kRecord + 1;
  FakeClient& plain = rig_.Connect();
  plain.Subscribe({.id = 1, .pattern = "a"});
  reader_.Subscribe({.id = 2, .pattern = "a", .notices = true});
  for (const size_t spare : {proto::kRecordHeaderSize, proto::kRecordHeaderSize - 1}) {
    const std::string payload(kFills - spare, 'x');
    rig_.Pass(std::chrono::seconds(1));
    reader_.frozen = true;
    writer_.Publish("a", payload);
    EXPECT_EQ(reader_.untaken_frames(), spare == proto::kRecordHeaderSize ? 1 : 2);
    reader_.frozen = false;
    rig_.Pass({});
    EXPECT_EQ(reader_.Handle(2), Events{"a=" + payload});
    EXPECT_EQ(reader_.times.back(), RouterRig::wall_ns);
    EXPECT_EQ(plain.Handle(1), Events{"a=" + payload});
    EXPECT_EQ(plain.times.back(), 0);
  }
}

TEST_F(FullFrames, IsSentAgainIntactAfterOthersHaveFinishedWithIt) {
  FakeClient& unlucky = rig_.Connect();
  unlucky.Subscribe({.id = 1, .pattern = "a"});
  reader_.Subscribe({.id = 2, .pattern = "a"});
  unlucky.loses_frames = true;
  Events all;
  for (int burst = 0; burst < 3; ++burst) {
    const Events events = Publish();
    EXPECT_EQ(reader_.Handle(2), events);
    all.insert(all.end(), events.begin(), events.end());
  }
  unlucky.Detach();
  unlucky.loses_frames = false;
  unlucky.Attach();
  EXPECT_EQ(unlucky.Handle(1), all);
}

TEST_F(FullFrames, IsRetainedWithOrWithoutSubscribers) {
  Events all = Publish();
  reader_.Subscribe({.id = 1, .pattern = "a"});
  for (const std::string& event : Publish()) all.push_back(event);
  FakeClient& late = rig_.Connect();
  late.Subscribe({.id = 2, .pattern = "a", .from = From::kStart});
  late.Subscribe({.id = 3, .pattern = "a", .from = From::kLast});
  EXPECT_EQ(late.Handle(2), all);
  EXPECT_EQ(late.Handle(3), Events{all.back()});
}

// Neighbours have different subscribers, and one of them runs out of room in the middle of a frame.
TEST_F(FullFrames, OfManySubjectsGivesEachSubscriberItsOwnInOrder) {
  FakeClient& slow = rig_.Connect();
  reader_.Subscribe({.id = 1, .pattern = "a"});
  reader_.Subscribe({.id = 2, .pattern = "b"});
  slow.Subscribe({.id = 3, .pattern = "c"}, 100 * kRecord);
  std::map<std::string, Events> sent;
  Events all;
  for (int i = 0; i < 2000; ++i) {
    const std::string subject(1, "abcd"[i % 4]);
    const std::string payload = std::to_string(i);
    writer_.Queue({.subject = subject, .payload = payload});
    all.push_back(sent[subject].emplace_back(absl::StrCat(subject, "=", payload)));
  }
  rig_.Pass(core::Duration(0));
  EXPECT_EQ(writer_.published(), 2000);
  EXPECT_EQ(reader_.Handle(1), sent["a"]);
  EXPECT_EQ(reader_.Handle(2), sent["b"]);
  EXPECT_EQ(slow.Handle(3), sent["c"]);

  reader_.Subscribe({.id = 4, .pattern = "*", .from = From::kStart});
  reader_.Subscribe({.id = 5, .pattern = "d", .from = From::kLast});
  EXPECT_EQ(reader_.Handle(4), all);
  EXPECT_EQ(reader_.Handle(5), Events{all.back()});
}

TEST_F(Routing, TheDefaultLimitStretchesToAFewLargeMessagesAndAChosenOneDoesNot) {
  constexpr size_t kLimit = 100'000;
  FakeClient& third = rig_.Connect();
  reader_.SubscribeWithDefault({.id = 1, .pattern = "a"}, kLimit);
  other_.Subscribe({.id = 2, .pattern = "a"}, kLimit);
  third.SubscribeWithDefault({.id = 3, .pattern = "a"}, kLimit / 8);
  for (int i = 0; i < 6; ++i) writer_.Publish("a", std::string(kLimit, '.'));
  EXPECT_EQ(reader_.waiting(1), 4);
  EXPECT_EQ(other_.waiting(2), 1);
  EXPECT_EQ(third.waiting(3), 1);
  EXPECT_EQ(reader_.Handle(1).size(), 6);
}

TEST_F(FullFrames, OfEqualSizesEachGoByTheirOwnSubject_UpToTheLimit_AndLeaveTheLastValue) {
  constexpr size_t kLimit = 10;
  const std::string prefix(40, 'x');
  const size_t size = proto::MessageParts{.subject = prefix + "a", .payload = "100"}.size();
  FakeClient& full = rig_.Connect();
  reader_.Subscribe({.id = 1, .pattern = prefix + "b"});
  full.Subscribe({.id = 2, .pattern = prefix + "a", .policy = Policy::kDrop}, kLimit * size);
  std::map<char, Events> events;
  for (int i = 100; i < 200; ++i) {
    const std::string subject = prefix + (i / 25 % 2 == 0 ? "a" : "b");
    writer_.Queue({.subject = subject, .payload = std::to_string(i)});
    events[subject.back()].push_back(absl::StrCat(subject, "=", i));
  }
  writer_.Publish("c", "");
  EXPECT_EQ(reader_.Handle(1), events['b']);
  events['a'].resize(kLimit);
  events['a'].emplace_back("gap 40");
  EXPECT_EQ(full.Handle(2), events['a']);
  reader_.Subscribe({.id = 3, .pattern = "*", .from = From::kLast});
  EXPECT_EQ(reader_.Handle(3), (Events{prefix + "a=174", prefix + "b=199", "c="}));
}

TEST(LoneFrames, OnlyTheOneThatEndsALullGoesBeforeTheTurnEnds_AndAllAreRetained) {
  RouterRig rig;
  FakeClient& reader = rig.Connect();
  reader.Subscribe({.id = 1, .pattern = "a", .notices = true});
  std::vector<FakeClient*> writers = {&rig.Connect(), &rig.Connect(), &rig.Connect()};
  std::vector<size_t> sent;
  const auto give = [&](FakeClient& writer) {
    RouterRig::wall_ns += 10;
    writer.frame_flags = 0;
    writer.Queue({.subject = "a", .payload = std::to_string(sent.size())});
    writer.Exchange();
    sent.push_back(reader.untaken_frames());
  };
  give(*writers[0]);
  give(*writers[1]);
  rig.router.Flush();
  give(*writers[2]);
  EXPECT_EQ(sent, (std::vector<size_t>{1, 1, 2}));

  FakeClient& late = rig.Connect();
  late.Subscribe({.id = 1, .pattern = "a", .from = From::kStart, .notices = true});
  EXPECT_EQ(reader.Handle(1), (Events{"a=0", "a=1", "a=2"}));
  EXPECT_EQ(late.Handle(1), (Events{"a=0", "a=1", "a=2", "caught up"}));
  EXPECT_EQ(reader.times, (std::vector<uint64_t>{11, 21, 31}));
  EXPECT_EQ(late.times, reader.times);
}

TEST(LoneFrames, ALongOneIsSharedByItsSubscribers_AlsoAfterALull) {
  RouterRig rig;
  for (int i = 0; i < 10; ++i) {
    FakeClient& reader = rig.Connect();
    reader.Subscribe({.id = 1, .pattern = "a"});
    reader.frozen = true;
  }
  FakeClient& writer = rig.Connect();
  writer.frame_flags = 0;
  writer.Publish("a", std::string(proto::kMaxFrameSize / 2, 'x'));
  EXPECT_EQ(rig.router.state().frames.bytes() / core::FramePool::kBufferSize, 1);
}

}  // namespace
}  // namespace xrcbus::broker
