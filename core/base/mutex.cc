#include "core/base/mutex.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

// unlock() stores to `held_` and then loads `flags_`; a waiter sets a flag and then reads `held_`.
// One of them must see the other's write, which takes a fence on both sides. To keep that out of
// unlock(), a waiter that is about to sleep calls membarrier, which runs a fence on every thread of
// the process. Where that call is not allowed, kAlwaysFence sends each unlock() through one.
//
// The favourite sets `inside` and then loads `favourite_`, and the next holder clears that and then
// loads `inside`, so the same membarrier serves. With kAlwaysFence there is no favourite.

namespace xrcbus::core {
namespace {

constexpr uint32_t kWakeWanted = 1;
constexpr uint32_t kAlwaysFence = 2;  // Set only by the constructor or the holder.
constexpr int kLooksBeforeSleeping = 256;
// A store leaves its core within microseconds, and at the latest with the kernel's next tick there.
constexpr std::chrono::milliseconds kLongestStore(20);

bool Membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Mutex::Mutex() : flags_(Membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) ? 0 : kAlwaysFence) {}

void Mutex::Contend() {
  ++contenders_;
  bool may_sleep = true;
  for (;;) {
    // Also by a thread that was just woken and now gets the mutex: it then wakes the next.
    const uint32_t flags = flags_.fetch_or(kWakeWanted) | kWakeWanted;
    for (int look = 0; look < kLooksBeforeSleeping && held_.load(); ++look) {
    }
    if (!held_.exchange(true)) break;
    may_sleep = (flags & kAlwaysFence) != 0 || Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if (!may_sleep) {
      std::this_thread::yield();  // The process has entered a sandbox since the mutex was made.
    } else if (held_.load()) {
      syscall(SYS_futex, &flags_, FUTEX_WAIT_PRIVATE, flags, nullptr);
    }
  }
  if (!may_sleep) flags_.fetch_or(kAlwaysFence);
  --contenders_;
}

void Mutex::WakeOne() {
  if ((flags_.fetch_and(~kWakeWanted) & kWakeWanted) != 0 && contenders_.load() > 0)
    syscall(SYS_futex, &flags_, FUTEX_WAKE_PRIVATE, 1);
}

void Mutex::Favour() {
  auto* const seat = std::ranges::find_if(seats_, [](const Seat& each) {
    return each.thread == nullptr || each.thread == ThisThread();
  });
  if (seat == seats_.end() || (flags_.load() & kAlwaysFence) != 0) return;
  if (seat->thread == nullptr) seat->thread = ThisThread();
  favourite_.store(seat);
}

void Mutex::ChangeHands() {
  last_holder_ = ThisThread();
  briefs_ = 0;
  if (favourite_.load() == nullptr) return;
  Seat& seat = *favourite_.exchange(nullptr);
  if (!Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // The process has entered a sandbox. This happens once.
    flags_.fetch_or(kAlwaysFence);
    std::this_thread::sleep_for(kLongestStore);
  }
  while (seat.inside.load() != 0) syscall(SYS_futex, &seat.inside, FUTEX_WAIT_PRIVATE, 1, nullptr);
}

void Mutex::WakeSuccessor(Seat& seat) { syscall(SYS_futex, &seat.inside, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace xrcbus::core
