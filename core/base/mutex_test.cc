#include "core/base/mutex.h"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace xrcbus::core {
namespace {

// As a sandbox may, for the calling thread and those that it starts.
void ForbidMembarrier() {
  std::array<sock_filter, 4> filter = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program = {.len = filter.size(), .filter = filter.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

// The parameter says when membarrier stops being allowed.
class MutexWithMembarrier : public testing::TestWithParam<std::string> {
 protected:
  static void RunOnThread(void (*test)(Mutex&)) {
    std::thread([test] {
      if (GetParam() == "NeverAllowed") ForbidMembarrier();
      Mutex mutex;
      if (GetParam() == "ForbiddenLater") ForbidMembarrier();
      test(mutex);
    }).join();
  }
};
INSTANTIATE_TEST_SUITE_P(Each, MutexWithMembarrier,
                         testing::Values("Allowed", "NeverAllowed", "ForbiddenLater"),
                         [](const auto& each) { return each.param; });

// A lost wake-up would leave this hanging.
void TakeTurns(Mutex& mutex) {
  constexpr int kThreads = 4;
  constexpr int kTurns = 20'000;
  int count = 0;
  {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int turn = 0; turn < kTurns; ++turn) {
          const std::lock_guard lock(mutex);
          const int before = count;
          if (turn % 1024 == 0) std::this_thread::yield();
          count = before + 1;
        }
      });
    }
  }
  EXPECT_EQ(count, kThreads * kTurns);
  EXPECT_FALSE(mutex.contended());
}

TEST_P(MutexWithMembarrier, AdmitsOneThreadAtATime) { RunOnThread(TakeTurns); }

// How often a thread goes to sleep while it waits for a lock that is held for 200 ms.
int64_t SleepsOfAWaiter(Mutex& mutex) {
  rusage before = {};
  rusage after = {};
  mutex.lock();
  std::thread waiter([&] {
    getrusage(RUSAGE_THREAD, &before);
    const std::lock_guard lock(mutex);
    getrusage(RUSAGE_THREAD, &after);
  });
  while (!mutex.contended()) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  mutex.unlock();
  waiter.join();
  return after.ru_nvcsw - before.ru_nvcsw;
}

TEST_P(MutexWithMembarrier, AWaiterReliesOnItsWakeUpAndNotOnATimer) {
  RunOnThread([](Mutex& mutex) {
    for (int wait = 0; wait < 2; ++wait) EXPECT_LT(SleepsOfAWaiter(mutex), 10);
  });
}

void Burst(Mutex& mutex, int briefs = Mutex::kBurst) {
  const std::lock_guard lock(mutex);
  for (int i = 0; i < briefs; ++i) mutex.CountBrief();
}

bool IsFavourite(Mutex& mutex) {
  return mutex.RunAsFavourite([] { return true; });
}

TEST_P(MutexWithMembarrier, ABurstMakesAFavouriteUntilAnotherThreadLocks) {
  RunOnThread([](Mutex& mutex) {
    for (int round = 0; round < 2; ++round) {
      Burst(mutex, Mutex::kBurst - 1);
      EXPECT_FALSE(IsFavourite(mutex));
      Burst(mutex, 1);
      // The first favour's end shows that there is a sandbox.
      EXPECT_EQ(IsFavourite(mutex),
                GetParam() == "Allowed" || (GetParam() == "ForbiddenLater" && round == 0));
      std::jthread([&] {
        EXPECT_FALSE(IsFavourite(mutex));
        Burst(mutex, 0);
      }).join();
      EXPECT_FALSE(IsFavourite(mutex));
    }
  });
}

TEST_P(MutexWithMembarrier, AnotherThreadWaitsUntilTheFavouriteHasLeft) {
  if (GetParam() == "NeverAllowed") GTEST_SKIP() << "there is no favourite";
  RunOnThread([](Mutex& mutex) {
    Burst(mutex);
    bool left = false;
    std::jthread other;
    EXPECT_TRUE(mutex.RunAsFavourite([&] {
      other = std::jthread([&] {
        const std::lock_guard lock(mutex);
        EXPECT_TRUE(left);
      });
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      return left = true;
    }));
  });
}

// There are more threads than seats, and each is stopped at any point, for any time.
TEST_P(MutexWithMembarrier, FavouritesAndOthersNeverOverlap) {
  RunOnThread([](Mutex& mutex) {
    constexpr int kThreads = 12;
    constexpr int kTurns = 200'000;
    volatile int count = 0;
    const auto add = [&] {
      count = count + 1;
      return true;
    };
    {
      std::vector<std::jthread> threads(kThreads);
      for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
          for (int turn = 0; turn < kTurns; ++turn) {
            if (mutex.RunAsFavourite(add)) continue;
            const std::lock_guard lock(mutex);
            add();
            for (int i = 0; i < Mutex::kBurst / 64; ++i) mutex.CountBrief();
          }
        });
      }
    }
    EXPECT_EQ(+count, kThreads * kTurns);
  });
}

TEST(MutexTest, ShowsAWaiterUntilItHasTheLock) {
  Mutex mutex;
  mutex.lock();
  EXPECT_FALSE(mutex.contended());
  bool released = false;
  const std::jthread waiter([&] {
    const std::lock_guard lock(mutex);
    EXPECT_TRUE(released);
    EXPECT_FALSE(mutex.contended());
  });
  while (!mutex.contended()) std::this_thread::yield();
  released = true;
  mutex.unlock();
}

}  // namespace
}  // namespace xrcbus::core
