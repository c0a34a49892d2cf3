#include "core/base/spin.h"

#include <gtest/gtest.h>

namespace xrcbus::core {
namespace {

using std::chrono::microseconds;

class SpinTest : public testing::Test {
 protected:
  // Whether it spins at the start of a wait of that length.
  bool Wait(Spin& spin, int length_us) {
    spin.Start(now_);
    const bool spins = !spin.over(now_);
    now_ += microseconds(length_us);
    spin.over(now_);
    return spins;
  }

  Spin spin_{microseconds(50)};
  Time now_ = Now();
};

TEST_F(SpinTest, StopsWhileMessagesAreFarApartAndStartsAgainInABurst) {
  for (int i = 0; i < 100; ++i) EXPECT_EQ(Wait(spin_, 500), i < 4) << i;
  // Between threads that both sleep, even a burst has waits that are longer than a spin.
  for (int i = 0; i < 100; ++i) EXPECT_EQ(Wait(spin_, 150), i >= 2) << i;
}

TEST_F(SpinTest, GoesOnSpinningForTheAnswersToOccasionalRequests) {
  for (int i = 0; i < 100; ++i) {
    Wait(spin_, 1'000'000);
    EXPECT_TRUE(Wait(spin_, 5)) << i;
  }
}

TEST_F(SpinTest, TimeSpentWorkingIsNoWait) {
  for (int i = 0; i < 100; ++i, now_ += microseconds(10'000)) EXPECT_TRUE(Wait(spin_, 5)) << i;
}

TEST_F(SpinTest, OneThatIsCutIsOverUnlessItHasNoEnd) {
  Spin endless(Duration::max());
  for (Spin* spin : {&spin_, &endless}) {
    spin->Start(now_);
    spin->Cut();
    EXPECT_EQ(spin->over(now_), spin == &spin_);
  }
  EXPECT_TRUE(Wait(spin_, 5));
}

TEST_F(SpinTest, OneWithNoEndNeverLearnsToSleep) {
  Spin endless(Duration::max());
  for (int i = 0; i < 100; ++i) EXPECT_TRUE(Wait(endless, 1'000'000)) << i;
}

TEST(PatienceTest, OnASharedCoreIsLearnedForEachCause) {
  constexpr uint64_t kAnsweredFromAfar = 1;
  constexpr uint64_t kNeedsThisCore = 2;
  Patience patience;
  const auto patient_waits = [&](uint64_t cause, bool pays) {
    uint32_t patient = 0;
    for (uint32_t i = 0; i < Patience::kTrialEvery; ++i) {
      const bool waits = patience.Begin(cause, true);
      patience.Note(waits);
      if (!pays) patience.Note(false);
      patient += waits ? 1 : 0;
    }
    return patient;
  };
  EXPECT_EQ(patient_waits(kAnsweredFromAfar, true), 1);
  EXPECT_EQ(patient_waits(kNeedsThisCore, false), 1);
  EXPECT_EQ(patient_waits(kAnsweredFromAfar, true), Patience::kTrialEvery);
  EXPECT_EQ(patient_waits(kAnsweredFromAfar, false), 1);
  EXPECT_TRUE(patience.Begin(kNeedsThisCore, false));
}

}  // namespace
}  // namespace xrcbus::core
