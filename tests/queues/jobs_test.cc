// When a job is done, and where it goes when it is not.

#include <latch>
#include <optional>
#include <set>

#include "tests/queues/farm.h"

namespace xrcbus::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Texts = std::vector<std::string>;
using Jobs = Farm;

std::string Describe(const Message& job) {
  return (job.redelivered() ? "again " : "") + std::to_string(NumberOf(job));
}

MessageHandler NoteIn(Shared<Texts>& seen) {
  return
      [&seen](const Message& job) { seen.With([&](Texts& all) { all.push_back(Describe(job)); }); };
}

void PollUntil(Client& client, const std::function<bool()>& done) {
  ASSERT_TRUE(Eventually([&] { return client.Poll(absl::Milliseconds(2)), done(); }));
}

TEST_F(Jobs, WaitForWorkersThatAreSlowToWarmUp) {
  std::latch warm(1);
  std::atomic<size_t> handled = 0;
  const auto work = [&](const Message& job) {
    warm.wait();
    EXPECT_FALSE(job.redelivered());
    ++handled;
  };
  const Worker first(broker_, work);
  const Worker second(broker_, work);
  Publish(0, 5000, 1000);
  std::this_thread::sleep_for(std::chrono::milliseconds(StressCount(3000)));
  warm.count_down();
  EXPECT_TRUE(Eventually([&] { return handled == 5000; }));
  EXPECT_EQ(Stat("lost"), 0);
}

TEST_F(Jobs, OneWhoseHandlerThrowsGoesToAnotherMemberThoughItHadUnsubscribed) {
  for (const bool unsubscribes : {false, true}) {
    {
      Client client = Connect();
      std::optional<Subscription> subscription;
      const auto fail = [&](const Message&) {
        if (unsubscribes) subscription->Unsubscribe();
        throw std::runtime_error("no");
      };
      subscription = Must(client.Subscribe("job", fail, {.queue = "workers"}));
      Publish(1, 4);
      EXPECT_THROW(client.Poll(kLong), std::runtime_error);
    }
    Shared<Texts> seen;
    const Worker other(broker_, NoteIn(seen));
    ASSERT_TRUE(Eventually([&] { return seen.size() == 3; }));
    EXPECT_THAT(seen.Copy(), testing::UnorderedElementsAre("again 1", "2", "3"));
  }
}

// A member that has done quick jobs first has asked for many more when it hangs.
TEST_F(Jobs, AHungMemberKeepsOnlyTheJobInItsHand) {
  for (const size_t quick : {0, 300}) {
    std::latch release(1);
    std::atomic<size_t> begun = 0;
    const Worker hung(broker_, [&](const Message&) {
      if (++begun > quick) release.wait();
    });
    Publish(0, 1000 + quick);
    ASSERT_TRUE(Eventually([&] { return begun > quick; }));
    Shared<Texts> seen;
    const Worker idle(broker_, NoteIn(seen));
    EXPECT_TRUE(Eventually([&] { return seen.size() == 999; })) << seen.size();
    release.count_down();
    EXPECT_EQ(Stat("redelivered"), 0);
  }
}

TEST_F(Jobs, AMemberThatSeldomPollsStillGetsToThem) {
  Client client = Connect();
  const Subscription jobs =
      Must(client.Subscribe("job", [](const Message&) {}, {.queue = "workers"}));
  Publish(0, 3);
  for (int polls = 0; jobs.delivered() < 3; ++polls) {
    ASSERT_LT(polls, 200);
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
    client.Poll(absl::ZeroDuration());
  }
}

TEST_F(Jobs, OneWithNoProgressGoesToAnotherMemberAfterAckWait) {
  std::latch release(1);
  std::atomic<bool> begun = false;
  const Worker hung(broker_, [&](const Message&) { begun = true, release.wait(); },
                    {.ack_wait = absl::Milliseconds(100)});
  Publish(0, 1);
  ASSERT_TRUE(Eventually([&] { return begun.load(); }));
  Shared<Texts> seen;
  const Worker idle(broker_, NoteIn(seen));
  EXPECT_TRUE(Eventually([&] { return seen.size() == 1; }));
  EXPECT_THAT(seen.Copy(), ElementsAre("again 0"));
  release.count_down();
}

TEST_F(Jobs, InProgressKeepsAHeldOneBeyondAckWaitAndASilentOneGoesBack) {
  Client client = Connect();
  std::vector<HeldMessage> held;
  Must(client.Subscribe("job", [&](const Message& job) { held.push_back(job.Hold()); },
                        {.queue = "workers", .ack_wait = absl::Milliseconds(600)}));
  Publish(0, 2);
  // The silent one is the later, so it times out twice while the first would have too.
  PollUntil(client, [&] {
    if (!held.empty()) Must(held.front().InProgress());
    return held.size() >= 4;
  });
  Texts seen;
  for (const HeldMessage& job : held) seen.push_back(Describe(*job));
  EXPECT_THAT(seen, ElementsAre("0", "1", "again 1", "again 1"));
}

TEST_F(Jobs, InProgressKeepsOneWhoseHandlerRunsBeyondAckWait) {
  std::atomic<size_t> done = 0;
  const auto work = [&](const Message& job) {
    HeldMessage held = job.Hold();
    for (int step = 0; step < 100 && !job.redelivered(); ++step) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      Must(held.InProgress());
    }
    Must(held.Ack());
    ++done;
  };
  const Worker first(broker_, work, {.ack_wait = absl::Milliseconds(600)});
  const Worker second(broker_, work, {.ack_wait = absl::Milliseconds(600)});
  Publish(0, 1);
  ASSERT_TRUE(Eventually([&] { return done > 0; }));
  EXPECT_EQ(Stat("redelivered"), 0);
}

TEST_F(Jobs, OneIsNotDoneWhileItsResultsAreHeldBack) {
  Client unpolled = Connect();
  Must(unpolled.Subscribe("result", [](const Message&) {},
                          {.on_slow = SlowPolicy::kBlock,
                           .stall_timeout = absl::ZeroDuration(),
                           .max_pending_bytes = 1}));
  Client client = Connect();
  const auto work = [&](const Message&) {
    for (int i = 0; i < 200; ++i) Must(client.Publish("result", std::string(10'000, 'r')));
  };
  Must(client.Subscribe("job", work, {.queue = "workers"}));
  Publish(0, 1);
  ASSERT_EQ(client.Poll(kLong), 1);
  EXPECT_TRUE(absl::IsDeadlineExceeded(client.Close(absl::Milliseconds(100))));
  Shared<Texts> seen;
  const Worker heir(broker_, NoteIn(seen));
  ASSERT_TRUE(Eventually([&] { return seen.size() == 1; }));
  EXPECT_THAT(seen.Copy(), ElementsAre("again 0"));
}

TEST_F(Jobs, HeldOnesAreSettledOneByOneInAnyOrder) {
  Client client = Connect();
  std::vector<HeldMessage> held;
  Must(client.Subscribe("job", [&](const Message& job) { held.push_back(job.Hold()); },
                        {.queue = "workers", .max_held = 4}));
  Publish(0, 6);
  PollUntil(client, [&] { return held.size() == 4; });
  EXPECT_EQ(client.Poll(absl::Milliseconds(20)), 0);
  ASSERT_OK(held[2].Ack());
  ASSERT_OK(held[3].Nak(absl::Milliseconds(1)));
  PollUntil(client, [&] { return held.size() == 6; });
  // With no pause between these and the close.
  ASSERT_OK(held[0].Ack());
  ASSERT_OK(held[4].Ack());
  std::set<std::string> left = {"1", "3", "4", "5"};
  left.erase(std::to_string(NumberOf(*held[4])));
  {
    const HeldMessage dropped = std::move(held[1]);
  }
  ASSERT_OK(client.Close(kLong));
  EXPECT_TRUE(absl::IsFailedPrecondition(held[5].Ack()));

  Shared<std::multiset<std::string>> seen;
  const Worker heir(broker_, [&](const Message& job) {
    seen.With([&](auto& all) { all.emplace(job.payload()); });
  });
  ASSERT_TRUE(Eventually([&] { return seen.size() >= 3; }));
  EXPECT_THAT(seen.Copy(), testing::ElementsAreArray(left));
}

TEST_F(Jobs, ThousandsThatAreHeldAtACloseAllComeAgain) {
  Client client = Connect();
  std::vector<HeldMessage> held;
  Must(client.Subscribe("job", [&](const Message& job) { held.push_back(job.Hold()); },
                        {.queue = "workers", .max_held = 20'000}));
  Publish(0, 10'000);
  PollUntil(client, [&] { return held.size() == 10'000; });
  ASSERT_OK(client.Close(kLong));
  std::atomic<size_t> again = 0;
  const Worker heir(broker_, [&](const Message& job) { again += job.redelivered() ? 1 : 0; });
  EXPECT_TRUE(Eventually([&] { return again == 10'000; }));
}

TEST_F(Jobs, DrainWaitsForThoseThatAreHeldAndTheLastMemberTakesTheBacklog) {
  Client client = Connect();
  std::vector<std::jthread> pool;
  std::atomic<size_t> done = 0;
  const auto work = [&](const Message& job) {
    pool.emplace_back([&, held = job.Hold()]() mutable {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      ++done;
      ASSERT_OK(held.Ack());
    });
  };
  Must(client.Subscribe("job", work, {.queue = "workers"}));
  Publish(0, 20);
  ASSERT_OK(client.Drain(kLong));
  EXPECT_EQ(done, 20);
}

TEST_F(Jobs, APoisonJobBecomesADeadLetterThatNoOtherGroupTakesForAJob) {
  std::atomic<size_t> handled = 0;
  const Worker worker(
      broker_,
      [&](const Message& job) {
        if (NumberOf(job) == 1) throw std::runtime_error("bad\r\ninput");
        ++handled;
      },
      {.max_deliveries = 2}, ">");
  const Headers headers = {{"Event", "7"}};
  Publish(0, 1);
  ASSERT_OK(
      source_.Publish("job", "1" + std::string(100'000, ' '), {.headers = &headers, .key = "k"}));
  Publish(2, 3);
  ASSERT_TRUE(Eventually([&] { return Stat("dead_letters") == 1; }));

  std::optional<HeldMessage> letter;
  Must(source_.Subscribe("_DEAD.>", [&](const Message& dead) { letter = dead.Hold(); },
                         {.from = From::kStart}));
  PollUntil(source_, [&] { return letter.has_value(); });
  EXPECT_EQ((*letter)->subject(), "_DEAD.job");
  EXPECT_EQ((*letter)->payload().size(), 100'001);
  EXPECT_EQ((*letter)->key(), "k");
  EXPECT_EQ((*letter)->header("Event"), "7");
  EXPECT_EQ((*letter)->header("Xrcbus-Group"), "workers");
  EXPECT_EQ((*letter)->header("Xrcbus-Deliveries"), "2");
  EXPECT_THAT(std::string((*letter)->header("Xrcbus-Reason").value_or("")),
              HasSubstr("the handler threw: bad"));
  EXPECT_TRUE(broker_.process().WaitForErr("failed too often"));
  EXPECT_EQ(worker.thrown, 2);
  EXPECT_EQ(handled, 2);
}

TEST_F(Jobs, ARequestThatIsGivenUpEndsAtOnceWithTheReason) {
  const Worker worker(broker_, [](const Message&) { throw std::runtime_error("no such run"); },
                      {.max_deliveries = 1});
  const absl::Status status = source_.Request("job", "", absl::InfiniteDuration()).status();
  EXPECT_TRUE(absl::IsAborted(status));
  EXPECT_THAT(status.ToString(), HasSubstr("no such run"));
}

TEST_F(Jobs, SoDoThoseThatHadToWaitInTheLogAndLargeOnes) {
  std::latch asked(1);
  const Worker worker(broker_,
                      [&](const Message&) { asked.wait(), throw std::runtime_error("no"); },
                      {.max_deliveries = 1});
  size_t aborted = 0;
  const auto count = [&](const absl::StatusOr<Reply>& reply) {
    aborted += absl::IsAborted(reply.status());
  };
  for (const size_t size : {100'000, 1, 1, 100'000})
    Must(source_.RequestAsync("job", std::string(size, 'x'), absl::InfiniteDuration(), count));
  EXPECT_EQ(source_.Flush(kLong), absl::OkStatus());
  asked.count_down();
  PollUntil(source_, [&] { return aborted == 4; });
}

}  // namespace
}  // namespace xrcbus::test
