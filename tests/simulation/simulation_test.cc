#include "tests/simulation/simulation.h"

#include <gtest/gtest.h>

#include <sstream>

#include "tests/support/environment.h"

namespace xrcbus::simulation {
namespace {

constexpr uint64_t kSchedules = 2000;

TEST(Simulation, EveryScheduleLosesNothingSilentlyAndKeepsToItsCredit) {
  std::map<std::string, uint64_t> events;
  for (uint64_t seed = 1; seed <= test::StressCount(kSchedules); ++seed) {
    const Outcome outcome = Simulate(seed);
    ASSERT_EQ(outcome.violation, "") << "replay it: bazel run //tests/simulation:simulate " << seed;
    for (const auto& [event, times] : outcome.events) events[event] += times;
  }
  // The schedules do reach what they are meant to.
  for (const char* event :
       {"send finds no SRQ", "send finds no target", "send is delivered but fails", "stray arrives",
        "broker gives up on a helper", "client finds the target gone", "client has left",
        "client is told of a gap"}) {
    EXPECT_GT(events[event], 0) << event;
  }
}

struct Plant {
  const char* name;
  Bug bug;
};

using PlantedBug = testing::TestWithParam<Plant>;
INSTANTIATE_TEST_SUITE_P(Each, PlantedBug,
                         testing::Values(Plant{"Rule1SendsBeforeSync", Bug::kSendsBeforeSync},
                                         Plant{"Rule2SyncWithoutDrain", Bug::kSyncWithoutDrain},
                                         Plant{"Rule3IgnoresTokens", Bug::kIgnoresTokens},
                                         Plant{"Rule4NoHelperDeadline", Bug::kNoHelperDeadline},
                                         Plant{"Rule5ReusesTarget", Bug::kReusesTarget},
                                         Plant{"Rule5KeepsInitiator", Bug::kKeepsInitiator},
                                         Plant{"Rule6TakesStrays", Bug::kTakesStrays},
                                         Plant{"Rule7NoContest", Bug::kNoContest},
                                         Plant{"Rule8LeavesEarly", Bug::kLeavesEarly},
                                         Plant{"NoResend", Bug::kNoResend},
                                         Plant{"ForgetsAccounts", Bug::kForgetsAccounts}),
                         [](const auto& each) { return each.param.name; });

TEST_P(PlantedBug, IsCaughtAndReplaysFromItsSeed) {
  uint64_t seed = 1;
  while (Simulate(seed, GetParam().bug).violation.empty()) ASSERT_LT(seed++, kSchedules);
  std::ostringstream first;
  std::ostringstream second;
  const std::string violation = Simulate(seed, GetParam().bug, &first).violation;
  EXPECT_EQ(Simulate(seed, GetParam().bug, &second).violation, violation);
  EXPECT_TRUE(first.str() == second.str());
  EXPECT_EQ(Simulate(seed).violation, "");
  RecordProperty("caught", "seed " + std::to_string(seed) + ": " + violation);
}

}  // namespace
}  // namespace xrcbus::simulation
