// Workers that are processes, and so can be killed, stopped and piped.

#include <csignal>
#include <memory>
#include <random>
#include <sstream>

#include "tests/queues/farm.h"
#include "tests/queues/ledger.h"

namespace xrcbus::test {
namespace {

using testing::HasSubstr;

class Workers : public Farm {
 protected:
  static constexpr size_t kMostJobs = 1'000'000;

  explicit Workers(Arguments arguments = {}) : Farm(std::move(arguments)) {}

  std::unique_ptr<Process> Launch(const std::string& fate = "") {
    return std::make_unique<Process>(Arguments{"tests/queues/worker", broker_.address(), path_,
                                               std::to_string(kMostJobs), fate});
  }
  std::unique_ptr<Process> Join(const std::string& fate = "") {
    std::unique_ptr<Process> worker = Launch(fate);
    EXPECT_TRUE(worker->WaitForErr("subscribed")) << *worker;
    return worker;
  }
  static void Kill(Process& worker) {
    worker.Signal(SIGKILL);
    worker.Wait();
  }
  void ExpectDone(size_t count) {
    EXPECT_TRUE(Eventually([&] { return ledger_.done() == count; })) << ledger_.done();
    EXPECT_EQ(ledger_.unmarked_repeats(), 0);
  }

  const std::string path_ = TempPath("ledger");
  Ledger ledger_{path_, kMostJobs};
};

TEST_F(Workers, TheOnlyOneIsKilledAndReplacedLater) {
  const auto first = Join();
  Publish(0, 20'000);
  Kill(*first);
  Publish(20'000, 50'060);
  std::this_thread::sleep_for(std::chrono::milliseconds(StressCount(2000)));
  const auto second = Join();
  ExpectDone(50'060);
  EXPECT_EQ(second->err(), "subscribed\n");
  EXPECT_EQ(Stat("lost"), 0);
}

TEST_F(Workers, RequestsThatAHungOneHeldHaveExpiredWhenItIsKilled) {
  const auto hung = Join("hang");
  ASSERT_TRUE(absl::IsNotFound(source_.Request("nobody", "", kLong).status()));
  size_t timeouts = 0;
  const auto count = [&](const absl::StatusOr<Reply>& reply) {
    timeouts += absl::IsDeadlineExceeded(reply.status());
  };
  Publish(0, 1);
  ASSERT_TRUE(hung->WaitForErr("hanging"));
  for (int job = 1; job <= 10; ++job)
    ASSERT_OK(source_.RequestAsync("job", std::to_string(job), absl::Milliseconds(100), count));
  while (timeouts < 10) ASSERT_GT(source_.Poll(kLong), 0);
  Kill(*hung);
  // The requester knows the broker's clock only to within a round trip.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  const auto other = Join();
  Publish(11, 12);
  ExpectDone(2);
  EXPECT_EQ(Stat("expired_requests"), 10);
}

TEST_F(Workers, AJobThatKillsThemIsGivenUpAndItsNeighboursAreNot) {
  auto worker = Join("700");
  Publish(0, 2000);
  for (int deaths = 0; Stat("dead_letters") == 0; worker = Launch("700")) {
    ASSERT_LT(deaths++, 10);
    ASSERT_TRUE(Eventually([&] { return !worker->running() || Stat("dead_letters") > 0; }));
  }
  ExpectDone(1999);
  EXPECT_EQ(broker_.Run({"sub", "_DEAD.>", "--from", "start", "--count", "1"}).out,
            "_DEAD.job 700\n");
  EXPECT_EQ(Stat("dead_letters"), 1);
}

TEST_F(Workers, DoEveryJobThoughTheyAreKilledStoppedHungAndReplaced) {
  const size_t jobs = StressCount(kMostJobs);
  const size_t rounds = StressCount(200);
  std::vector<std::unique_ptr<Process>> workers(20);
  for (auto& worker : workers) worker = Launch();
  for (const auto& worker : workers) ASSERT_TRUE(worker->WaitForErr("subscribed"));
  std::minstd_rand random(testing::UnitTest::GetInstance()->random_seed() + 1);
  for (size_t round = 0; round < rounds; ++round) {
    Publish(jobs * round / rounds, jobs * (round + 1) / rounds);
    std::unique_ptr<Process>& victim = workers[random() % workers.size()];
    constexpr int kSignals[] = {SIGKILL, SIGKILL, SIGTERM, SIGSTOP, SIGCONT, SIGUSR1};
    victim->Signal(kSignals[random() % std::size(kSignals)]);
    if (round == rounds / 2) {
      for (const auto& worker : workers) worker->Signal(SIGKILL);
    }
    for (auto& worker : workers) {
      if (!worker->running()) worker = Launch();
    }
  }
  // Those that are hung or stopped have a job in hand until somebody ends them.
  for (const auto& worker : workers) worker->Signal(SIGKILL);
  const auto healthy = Join();
  ExpectDone(jobs);
  EXPECT_EQ(Stat("lost") + Stat("dead_letters"), 0);
}

TEST_F(Workers, GoOnThroughAPlannedRestartWhoeverComesBackFirst) {
  const auto worker = Join();
  Publish(0, 5000);
  ASSERT_EQ(broker_.process().Terminate(), 0);
  ExpectDone(5000);
  ASSERT_TRUE(Eventually([&] { return !source_.info().connected; }));
  worker->Signal(SIGSTOP);
  broker_.Restart();
  source_ = Connect();
  Publish(5000, 6000);
  worker->Signal(SIGCONT);
  ExpectDone(6000);
  EXPECT_EQ(worker->err(), "subscribed\n");
}

class BriefWindow : public Workers {
 protected:
  BriefWindow() : Workers({"--resume-window", "50ms"}) {}
};

TEST_F(BriefWindow, TheNextMemberAndTheStatsAreToldWhatWasGivenUp) {
  const auto hung = Join("hang");
  Publish(0, 100);
  Kill(*hung);
  ASSERT_TRUE(Eventually([&] { return Stat("lost") == 100; }));
  EXPECT_TRUE(Join()->WaitForErr("gap of 100"));
}

TEST_F(BriefWindow, RequestsThatAreGivenUpWithTheirGroupEndWithTheCause) {
  const auto hung = Join("hang");
  std::vector<absl::Status> ends;
  // One is in the member's hand, some wait for their key's member, and the rest are in the log.
  for (int job = 0; job < 30; ++job) {
    ASSERT_OK(source_.RequestAsync(
        "job", std::to_string(job), absl::InfiniteDuration(),
        [&](const absl::StatusOr<Reply>& reply) { ends.push_back(reply.status()); },
        {.key = job < 10 ? "k" : ""}));
  }
  Publish(30, 100);
  ASSERT_TRUE(hung->WaitForErr("hanging"));
  Kill(*hung);
  ASSERT_TRUE(Eventually([&] { return source_.Poll(absl::Milliseconds(5)), ends.size() == 30; }));
  for (const absl::Status& end : ends) EXPECT_THAT(end.ToString(), HasSubstr("had no member"));
  EXPECT_TRUE(Eventually([&] { return Stat("lost") == 100; }));
}

TEST_F(Workers, SubGivesBackWhatItsPipesReaderNeverRead) {
  Arguments pipeline = broker_.Command({"sub", "job", "--queue", "workers", "--format", "raw"});
  pipeline.insert(pipeline.begin(), {"bash", "-c", R"(set -o pipefail; "$@" | head -n 3)", "bash"});
  Process head(pipeline);
  ASSERT_TRUE(head.WaitForErr("subscribed to")) << head;
  Publish(0, 1000);
  const auto other = Join();
  Publish(1000, 2000);
  EXPECT_EQ(head.Wait(), 0) << head;
  std::istringstream lines(head.out());
  for (size_t number = 0; lines >> number;) EXPECT_FALSE(ledger_[number].done.exchange(true));
  ExpectDone(2000);
}

TEST_F(Workers, RequestGathersTheirAnswers) {
  std::vector<std::unique_ptr<Process>> nodes;
  for (const char* name : {"a", "a"}) {
    nodes.push_back(broker_.Start({"reply", "status", name}));
    ASSERT_TRUE(nodes.back()->WaitForErr("subscribed to"));
  }
  EXPECT_EQ(broker_.Run({"request", "status", "", "--replies", "2", "--timeout", "100"}).out,
            "a\na\n");
  EXPECT_TRUE(Eventually([&] {
    const Outcome all =
        broker_.Run({"request", "status", "", "--replies", "all", "--timeout", "0.2"});
    return all.status == 0 && all.out == "a\na\n";
  }));
  const Outcome few = broker_.Run({"request", "status", "", "--replies", "3", "--timeout", "0.2"});
  EXPECT_EQ(few.status, 1);
  EXPECT_THAT(few.err, HasSubstr("on status within 200ms"));
}

}  // namespace
}  // namespace xrcbus::test
