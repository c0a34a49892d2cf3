// Jobs that go to a member in a batch, and are then held or come back one by one.

#include <gmock/gmock.h>

#include "broker/routing/router_test_rig.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

using proto::RecordType;

class Bundles : public Routing {
 protected:
  static constexpr size_t kJobs = 1200;  // Three frames.
  static constexpr size_t kSize = proto::kRecordHeaderSize + 1 + 4;

  Bundles() {
    reader_.Subscribe({.id = 1, .pattern = "a", .queue = "q", .acks = true});
    reader_.Tell(RecordType::kWindow, 1, 2 * kJobs);
    for (size_t i = 0; i + 1 < kJobs; ++i) writer_.Queue({.subject = "a", .payload = Payload(i)});
    writer_.Publish("a", Payload(kJobs - 1));
    other_.Subscribe({.id = 1, .pattern = "a", .queue = "q"});
  }

  static std::string Payload(size_t number) { return core::Cat(1000 + number); }
  static Events Numbers(size_t first, size_t end, const char* prefix = "") {
    Events events;
    for (; first < end; ++first) events.push_back(core::Cat(prefix, "a=", Payload(first)));
    return events;
  }
  size_t job_bytes() { return rig_.router.state().jobs.bytes(); }
};

TEST_F(Bundles, CostOneJobForEachFrame_AndNothingOnceDone) {
  EXPECT_LT(job_bytes(), 10 * sizeof(Job));
  EXPECT_EQ(reader_.Handle(1), Numbers(0, kJobs));
  EXPECT_EQ(job_bytes(), 0);
  EXPECT_EQ(rig_.router.state().frames.bytes(), 0);
}

TEST_F(Bundles, WhatALostMemberHadNotDoneComesAgain) {
  reader_.Handle(1, 100);
  reader_.Detach();
  EXPECT_EQ(other_.Handle(1), Numbers(100, kJobs, "again "));
  EXPECT_EQ(job_bytes(), 0);
}

TEST_F(Bundles, AYieldGivesBackExactlyWhatWasNotBegun) {
  reader_.Handle(1, 10);
  reader_.Tell(RecordType::kYield, 1, 600 * kSize);
  EXPECT_EQ(other_.Handle(1), Numbers(600, kJobs));
  reader_.Detach();
  EXPECT_EQ(other_.Handle(1), Numbers(10, 600, "again "));
}

TEST_F(Bundles, OneJobCanBeHeldAndAnotherRefused) {
  reader_.Tell(RecordType::kHeld, 1, 7 * kSize);
  reader_.Nak(1, 900 * kSize);
  reader_.Tell(RecordType::kYield, 1, kJobs * kSize);
  reader_.Report(1, kJobs * kSize);
  rig_.Pass(std::chrono::milliseconds(1));
  EXPECT_EQ(other_.Handle(1), Numbers(900, 901, "again "));
  reader_.Detach();
  EXPECT_EQ(other_.Handle(1), Numbers(7, 8, "again "));
}

TEST_F(Bundles, StayWithinTheWindow_AndShareABatchWithPlainSubscribers) {
  other_.Unsubscribe(1);
  other_.Subscribe({.id = 2, .pattern = "a"});
  reader_.Tell(RecordType::kWindow, 1, kJobs + 100);
  for (size_t i = 0; i < 299; ++i) writer_.Queue({.subject = "a", .payload = Payload(kJobs + i)});
  writer_.Publish("a", Payload(kJobs + 299));
  EXPECT_EQ(reader_.waiting(1), kJobs + 100);
  EXPECT_EQ(other_.Handle(2), Numbers(kJobs, kJobs + 300));
  EXPECT_EQ(reader_.Handle(1), Numbers(0, kJobs + 300));
}

}  // namespace
}  // namespace xrcbus::broker
