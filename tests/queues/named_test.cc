// A group that is a named consumer keeps its backlog in the store.

#include <csignal>
#include <set>

#include "tests/queues/farm.h"

namespace xrcbus::test {
namespace {

class NamedGroup : public Farm {
 protected:
  NamedGroup()
      : Farm({"--data-dir", TempPath("data"), "--shards", "2", "--retain", "1MiB",
              "--resume-window", "50ms"}) {}

  SubscribeOptions Named() {
    SubscribeOptions options;
    options.consumer = "billing";
    options.on_gap = [](const Gap&) { ADD_FAILURE() << "a gap"; };
    return options;
  }
  MessageHandler Note() {
    return [this](const Message& job) {
      done_.With([&](std::set<size_t>& all) {
        EXPECT_TRUE(all.insert(NumberOf(job)).second || job.redelivered()) << NumberOf(job);
      });
      ++handled_;
    };
  }

  Shared<std::set<size_t>> done_;
  std::atomic<size_t> handled_ = 0;
};

TEST_F(NamedGroup, OutlivesItsMembersAndTheBrokerAndRepeatsNothingAfterACleanStop) {
  {
    const Worker first(broker_, Note(), Named());
    const Worker second(broker_, Note(), Named());
    Publish(0, 1000);
    ASSERT_TRUE(Eventually([&] { return done_.size() == 1000; }));
    EXPECT_TRUE(absl::IsFailedPrecondition(source_.Subscribe("job", Note(), Named()).status()));
  }
  Publish(1000, 4000, 1000);
  ASSERT_EQ(broker_.process().Terminate(), 0);
  broker_.Restart();
  Publish(4000, 5000, 1000);
  const Worker first(broker_, Note(), Named());
  const Worker second(broker_, Note(), Named());
  Publish(5000, 7000, 1000);
  EXPECT_TRUE(Eventually([&] { return done_.size() == 7000; })) << done_.size();
  EXPECT_EQ(handled_, 7000);
  EXPECT_EQ(Stat("lost"), 0);
}

TEST_F(NamedGroup, AJobThatIsHeldWhenTheBrokerIsKilledComesAgain) {
  Shared<std::vector<HeldMessage>> held;
  const MessageHandler note = Note();
  const Worker worker(
      broker_,
      [&](const Message& job) {
        if (NumberOf(job) != 5 || job.redelivered()) return note(job);
        held.With([&](auto& all) { all.push_back(job.Hold()); });
      },
      Named());
  Publish(0, 100);
  ASSERT_TRUE(Eventually([&] { return done_.size() == 99; }));
  broker_.Restart();
  Publish(100, 200);
  EXPECT_TRUE(Eventually([&] { return done_.size() == 200; })) << done_.size();
}

TEST_F(NamedGroup, ADeadLetterIsStoredAndItsJobDoesNotComeAgainAfterARestart) {
  {
    SubscribeOptions options = Named();
    options.max_deliveries = 2;
    const MessageHandler note = Note();
    const auto work = [&](const Message& job) {
      NumberOf(job) == 3 ? throw std::runtime_error("poison") : note(job);
    };
    const Worker worker(broker_, work, options);
    Publish(0, 10);
    ASSERT_TRUE(Eventually([&] { return Stat("dead_letters") == 1 && done_.size() == 9; }));
  }
  ASSERT_EQ(broker_.process().Terminate(), 0);
  broker_.Restart();
  EXPECT_EQ(broker_.Run({"sub", "_DEAD.>", "--from", "start", "--count", "1"}).out,
            "_DEAD.job 3\n");
  const Worker heir(broker_, Note(), Named());
  Publish(10, 11);
  ASSERT_TRUE(Eventually([&] { return done_.Copy().contains(10); }));
  EXPECT_EQ(handled_, 10);
}

TEST_F(NamedGroup, ARequestThatWasToldOfNoRespondersIsNotCarriedOutLater) {
  {
    const Worker first(broker_, Note(), Named());
  }
  ASSERT_TRUE(absl::IsNotFound(source_.Request("job", "1", kLong).status()));
  Publish(2, 3);
  const Worker second(broker_, Note(), Named());
  ASSERT_TRUE(Eventually([&] { return done_.size() > 0; }));
  EXPECT_THAT(done_.Copy(), testing::ElementsAre(2));
}

// It has no group to give a message back to, so its client delivers it again.
TEST_F(NamedGroup, AConsumerWithNoGroupGetsAgainWhatItRefusedOrThrewOn) {
  std::vector<std::string> seen;
  const auto work = [&](const Message& message) {
    seen.push_back((message.redelivered() ? "again " : "") + std::string(message.payload()));
    if (message.redelivered()) return;
    if (NumberOf(message) == 0) Must(message.Hold().Nak(absl::Milliseconds(1)));
    if (NumberOf(message) == 1) throw std::runtime_error("once");
  };
  Client client = Connect();
  Must(client.Subscribe("job", work, Named()));
  Publish(0, 3);
  size_t thrown = 0;
  ASSERT_TRUE(Eventually([&] {
    try {
      client.Poll(absl::Milliseconds(5));
    } catch (const std::runtime_error&) {
      ++thrown;
    }
    return seen.size() >= 5 && Must(source_.Consumers()).at(0).lag == 0;
  }));
  EXPECT_THAT(seen, testing::UnorderedElementsAre("0", "1", "2", "again 0", "again 1"));
  EXPECT_EQ(thrown, 1);
}

// Its only member is stopped until the broker has taken it for away.
class AbsentGroup : public Farm {
 protected:
  AbsentGroup()
      : Farm({"--data-dir", TempPath("data"), "--heartbeat-interval", "50ms", "--heartbeat-timeout",
              "500ms"}) {}

  void SetUp() override {
    member_->Signal(SIGSTOP);
    Publish(0, 3);
    ASSERT_TRUE(Eventually([&] {
      const auto all = source_.Consumers();
      return all.ok() && !all->at(0).connected;
    }));
  }
  void ExpectTheMemberToBeTold() {
    member_->Signal(SIGCONT);
    EXPECT_EQ(member_->Wait(), 1) << *member_;
    EXPECT_THAT(member_->err(), testing::HasSubstr("taken over or deleted"));
  }

  const std::unique_ptr<Process> member_ =
      broker_.Subscribe({"job", "--queue", "workers", "--consumer", "billing"});
};

TEST_F(AbsentGroup, ThatIsDeletedEndsItsMemberWithTheCause) {
  ASSERT_OK(source_.DeleteConsumer("billing"));
  ExpectTheMemberToBeTold();
  EXPECT_THAT(Must(source_.Consumers()), testing::IsEmpty());
}

TEST_F(AbsentGroup, ThatIsTakenOverLosesNoJob) {
  std::vector<size_t> seen;
  Client heir = Connect();
  Must(heir.Subscribe("job", [&](const Message& job) { seen.push_back(NumberOf(job)); },
                      {.consumer = "billing"}));
  ExpectTheMemberToBeTold();
  Publish(3, 5);
  ASSERT_TRUE(Eventually([&] { return heir.Poll(absl::Milliseconds(5)), seen.size() >= 5; }));
  EXPECT_THAT(seen, testing::ElementsAre(0, 1, 2, 3, 4));
}

}  // namespace
}  // namespace xrcbus::test
