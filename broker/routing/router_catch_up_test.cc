// Subscribers that are behind, in memory and on the spool's disk.

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "broker/routing/router_test_rig.h"

namespace xrcbus::broker {
namespace {

using std::chrono::milliseconds;
using ::testing::Contains;
using ::testing::ElementsAre;

constexpr size_t kBuffer = 2 * SpoolDisk::kPageSize;
constexpr size_t kDisk = 8 * SpoolDisk::kPageSize;

void LittleMemory(ShardLimits& limits) {
  limits.retain_bytes = 100'000;
  limits.spool_buffer_bytes = kBuffer;
}

SubscriptionSpec CatchUp(std::string pattern, uint32_t id = 1) {
  return {.id = id, .pattern = std::move(pattern)};
}

class CatchingUp : public testing::Test {
 protected:
  // Lets a congested spool move again, as often as it takes.
  Events HandleAll(FakeClient& client) {
    Events events;
    for (size_t before = 1; std::exchange(before, events.size()) != events.size();) {
      rig_.Pass(milliseconds(600));
      for (std::string& event : client.HandleAll()) events.push_back(std::move(event));
    }
    return events;
  }

  RouterRig rig_{LittleMemory, kDisk};
  FakeClient& writer_ = rig_.Connect();
  FakeClient& reader_ = rig_.Connect();
  FakeClient& other_ = rig_.Connect();
};

TEST_F(CatchingUp, HoldsUpNoPublisherAndSpoolsOnceWhatAnyoneNeeds) {
  reader_.Subscribe(CatchUp("a"), 10'000);
  other_.Subscribe(CatchUp("a"), 10'000);
  for (size_t number = 0; number < 1500; ++number) {
    writer_.Publish("a", Padded(number));
    writer_.Publish("unrelated", Padded(number));
  }
  EXPECT_EQ(writer_.published(), 3000);
  EXPECT_GT(rig_.disk.written, 1'200'000);
  EXPECT_LT(rig_.disk.written, 1'600'000);
  ExpectAllNumbers(HandleAll(reader_), 1500);
  ExpectAllNumbers(HandleAll(other_), 1500);
  EXPECT_EQ(rig_.disk.used(), 0);
  EXPECT_EQ(rig_.router.GetStats().backlog_bytes, 0);
}

TEST_F(CatchingUp, KeepsOneOrderAcrossAClientsSubscriptionsButAnswersGoFirst) {
  reader_.Subscribe(CatchUp("a", 1), kOneAtATime);
  reader_.Subscribe(CatchUp("b", 2));
  reader_.Subscribe(CatchUp("_INBOX.x", 3));
  for (const char* subject : {"a", "a", "b", "a", "_INBOX.x", "b"}) writer_.Publish(subject, "");
  EXPECT_THAT(reader_.HandleAll(), ElementsAre("a=", "_INBOX.x=", "a=", "b=", "a=", "b="));
}

TEST_F(CatchingUp, HasAnAnnouncedGapInItsPlace) {
  reader_.Subscribe(CatchUp("a"), kOneAtATime);
  PublishEach(writer_, "a", "123");
  rig_.router.AnnounceGap();
  PublishEach(writer_, "a", "4");
  rig_.router.AnnounceGap();
  EXPECT_THAT(reader_.Handle(1), ElementsAre("a=1", "a=2", "a=3", "gap ?", "a=4", "gap ?"));
}

TEST_F(CatchingUp, GivesNoEchoFromTheLogEither) {
  FakeClient& local = rig_.Connect({.in_process = true, .no_echo = true});
  local.Subscribe(CatchUp("a"), kOneAtATime);
  for (size_t number = 0; number < 300; ++number) {
    writer_.Publish("a", Padded(number));
    local.Publish("a", "own");
  }
  ExpectAllNumbers(HandleAll(local), 300);
}

TEST_F(CatchingUp, WithAFullSpoolHoldsItsOwnPublishersAndIsNamed) {
  reader_.Subscribe(CatchUp("a"), 10'000);
  other_.Subscribe(CatchUp("b"), kOneAtATime);
  PublishNumbers(writer_, "a", 0, 4000);
  EXPECT_LT(writer_.published(), 3000);
  EXPECT_EQ(rig_.router.TakeHolder()->pattern, "a");
  EXPECT_TRUE(rig_.router.GetStats().subscriptions.Worst().front().lag.holds_publishers);

  FakeClient& stranger = rig_.Connect();
  PublishNumbers(stranger, "b", 0, 20);
  PublishNumbers(stranger, "c", 0, 500);
  EXPECT_EQ(stranger.published(), 520);
  ExpectAllNumbers(HandleAll(other_), 20);
  ExpectAllNumbers(HandleAll(reader_), 4000);
}

TEST_F(CatchingUp, OneThatIsStuckOnAQuietSubjectDoesNotPinWhatOthersHaveRead) {
  other_.Subscribe(CatchUp("quiet"), kOneAtATime);
  PublishNumbers(writer_, "quiet", 0, 3);
  reader_.Subscribe(CatchUp("a"), 10'000);
  for (int round = 0; round < 3; ++round) {
    PublishNumbers(writer_, "a", 0, 1500);
    ExpectAllNumbers(HandleAll(reader_), 1500);
    EXPECT_EQ(rig_.disk.used(), SpoolDisk::kPageSize);
  }
  ExpectAllNumbers(HandleAll(other_), 3);
}

TEST_F(CatchingUp, LosesNothingToADiskThatCannotWrite) {
  reader_.Subscribe(CatchUp("a"), 10'000);
  rig_.disk.write_error = ENOSPC;
  PublishNumbers(writer_, "a", 0, 1500);
  EXPECT_LT(writer_.published(), 1000);
  rig_.disk.write_error = 0;
  rig_.Pass(milliseconds(1000));
  EXPECT_EQ(writer_.published(), 1500);
  ExpectAllNumbers(HandleAll(reader_), 1500);
}

TEST_F(CatchingUp, ReportsAGapForWhatTheDiskCannotReadAndGoesOn) {
  reader_.Subscribe(CatchUp("a"), 10'000);
  PublishNumbers(writer_, "a", 0, 1000);
  rig_.disk.read_error = EIO;
  const Events events = HandleAll(reader_);
  EXPECT_THAT(events, Contains("gap ?"));
  EXPECT_EQ(events.back(), "a=" + Padded(999));
  EXPECT_EQ(rig_.router.GetStats().subscriptions.lag_messages(), 0);
}

using Pacing = Routing;

TEST_F(Pacing, OnlyASubscriberThatIsHandlingFastHoldsAPublisherAndOnlyBriefly) {
  const std::string megabyte(1'000'000, 'x');
  reader_.Subscribe(CatchUp("a"), megabyte.size());
  const auto publish_two = [&](milliseconds for_each) {
    for (int i = 0; i < 10; ++i) {
      writer_.Publish("a", megabyte);
      rig_.Pass(for_each);
      reader_.Handle(1);
    }
    const uint64_t before = writer_.published();
    for (int i = 0; i < 2; ++i) writer_.Publish("a", megabyte);
    return writer_.published() - before;
  };
  EXPECT_EQ(publish_two(milliseconds(10)), 2);
  EXPECT_EQ(publish_two(milliseconds(1)), 1);
  rig_.Pass(milliseconds(20));
  EXPECT_EQ(writer_.published(), 24);
}

TEST_F(Pacing, ASubscriberThatIsGoneHoldsNobody) {
  const std::string megabyte(1'000'000, 'x');
  reader_.Subscribe(CatchUp("a"), 2 * megabyte.size());
  for (int i = 0; i < 10; ++i) {
    writer_.Publish("a", megabyte);
    reader_.Handle(1);
  }
  for (int i = 0; i < 4; ++i) writer_.Publish("a", megabyte);
  EXPECT_EQ(writer_.published(), 12);
  reader_.Detach();
  EXPECT_EQ(writer_.published(), 14);
}

TEST_F(Pacing, ASiblingsFastCatchUpDoesNotHoldUpThePublisherOfOneThatOnlyWaitsItsTurn) {
  const std::string megabyte(1'000'000, 'x');
  reader_.Subscribe(CatchUp("a"), megabyte.size());
  reader_.Subscribe(CatchUp("b", 2));
  for (int i = 0; i < 20; ++i) writer_.Publish("a", megabyte);
  reader_.Handle(1, 10);
  writer_.Publish("b", "1");
  EXPECT_EQ(writer_.published(), 21);
}

TEST_F(CatchingUp, WhatWasKeptForAClientThatNeverComesBackIsCountedAsLost) {
  for (FakeClient* client : {&reader_, &other_}) client->Subscribe(CatchUp("a"), kOneAtATime);
  PublishEach(writer_, "a", "123");
  other_.Close();
  reader_.Detach();
  rig_.router.Abandon(*rig_.router.Find(2));
  reader_.Close();
  EXPECT_EQ(rig_.lost(LossReason::kAway), 3);
  EXPECT_EQ(rig_.router.GetStats().traffic.lost, 3);
}

TEST_F(Pacing, ABurstWaitsAMomentForASubscriberAndASlowFeedNotAtAll) {
  const std::string message(600'000, 'x');
  reader_.Subscribe(CatchUp("a"), 2 * message.size());
  other_.Subscribe(CatchUp("b"), 2 * message.size());
  for (int i = 0; i < 3; ++i) writer_.Publish("a", message);
  EXPECT_EQ(writer_.published(), 2);
  rig_.Pass(milliseconds(20));
  EXPECT_EQ(writer_.published(), 3);
  for (uint64_t published = 4; published < 7; ++published) {
    writer_.Publish("b", message);
    EXPECT_EQ(writer_.published(), published);
    rig_.Pass(milliseconds(11));
  }
}

// One client's subscriptions of every kind, and a queue group, under a random schedule.
class Schedule {
 public:
  explicit Schedule(unsigned seed)
      : random_(seed),
        rig_([seed](ShardLimits& limits) { Limit(limits, seed); }, seed % 5 * kDisk) {
    for (uint32_t i = 0; i < kPolicies.size(); ++i) {
      reader_.Subscribe({.id = i + 1, .pattern = "*", .policy = kPolicies[i]},
                        1 + random_() % 9000);
    }
    Hire();
  }

  void Step() {
    const size_t choice = random_() % 40;
    if (choice < 26) {
      const size_t size = random_() % 12 == 0 ? random_() % 400'000 : random_() % 2000;
      writer_.Publish(std::to_string(random_() % 8),
                      std::to_string(published_++) + std::string(size, ' '));
    } else if (choice < 33) {
      Handle(random_() % (kPolicies.size() + 1), random_() % 12);
    } else if (choice == 33) {
      rig_.Pass(milliseconds(random_() % 3000));
    } else if (choice == 34) {
      rig_.disk.stopped ^= true;
    } else if (choice == 35) {
      reader_.frozen ^= true;
    } else if (choice == 36) {
      rig_.disk.write_error = random_() % 3 == 0 ? ENOSPC : 0;
    } else if (choice == 37) {
      worker_->Close();
      Hire();
    } else {
      FakeClient& client = choice == 38 ? reader_ : writer_;
      client.Detach();
      writer_.Publish("0", std::to_string(published_++));
      client.Attach();
    }
  }

  void Finish() {
    rig_.disk.stopped = reader_.frozen = false;
    rig_.disk.write_error = 0;
    for (int round = 0; round < 200 && !rig_.router.Settled(); ++round) HandleEverything();
    for (int round = 0; round < 200 && writer_.published() < published_; ++round)
      HandleEverything();
    for (int round = 0; round < 3; ++round) HandleEverything();
    for (size_t i = 0; i < 3; ++i) ExpectAllNumbers(seen_[i], published_);
    ExpectNumbers(seen_[3], 0, published_);
    size_t conflated = 0;
    for (const std::string& event : seen_[4])
      conflated += event.starts_with("gap ") ? std::stoul(event.substr(4)) : 1;
    EXPECT_EQ(conflated, published_);
    std::set<size_t> jobs;
    for (const std::string& job : seen_[5])
      EXPECT_TRUE(jobs.insert(std::stoul(job.substr(job.find('=') + 1))).second);
    EXPECT_EQ(jobs.size(), published_);
    const RouterStats stats = rig_.router.GetStats();
    EXPECT_EQ(stats.backlog_bytes + stats.subscriptions.lag_messages() + rig_.disk.used() +
                  rig_.router.state().conflated_bytes + rig_.reassembly.used(),
              0);
  }

 private:
  static constexpr std::array kPolicies = {Policy::kCatchUp, Policy::kCatchUp, Policy::kBlock,
                                           Policy::kDrop, Policy::kConflate};

  static void Limit(ShardLimits& limits, unsigned seed) {
    LittleMemory(limits);
    if (seed % 2 == 0) limits.backlog_bytes = 400'000;
    if (seed % 3 == 0) limits.conflation_bytes = 2000;
    if (seed % 4 == 0) limits.subject_cache_bytes = 1000;
    if (seed % 7 == 0) limits.retain_bytes = 0;
  }

  void Hire() {
    worker_ = &rig_.Connect();
    worker_->Subscribe({.id = 6, .pattern = "*", .queue = "q"}, 5000);
  }
  void Handle(uint32_t index, size_t most) {
    for (std::string& event : (index == 5 ? *worker_ : reader_).Handle(index + 1, most))
      seen_[index].push_back(event.substr(0, 20));
  }
  // The two that keep one order wait for each other, so none can be handled to its end alone.
  void HandleEverything() {
    rig_.Pass(milliseconds(600));
    for (size_t before = 1, count = 0; std::exchange(before, count) != count;) {
      count = 0;
      for (uint32_t i = 0; i < seen_.size(); ++i) {
        Handle(i, FakeClient::kAll);
        count += seen_[i].size();
      }
    }
  }

  std::mt19937 random_;
  RouterRig rig_;
  FakeClient& writer_ = rig_.Connect();
  FakeClient& reader_ = rig_.Connect();
  FakeClient* worker_ = nullptr;
  std::array<Events, 6> seen_;
  size_t published_ = 0;
};

TEST(AnySchedule, OnlyThePoliciesThatGiveMessagesUpLoseAnyAndTheyCountThem) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Schedule schedule(seed);
    for (int step = 0; step < 400; ++step) schedule.Step();
    schedule.Finish();
  }
}

}  // namespace
}  // namespace xrcbus::broker
