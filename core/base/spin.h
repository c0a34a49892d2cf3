// The spin that comes before a sleep. A thread keeps one, and calls Start when it runs out of work.
//
// It learns not to spin while messages come far apart. Such a spin finds nothing, and on a busy
// machine it does harm: a thread that has yielded waits out another's time slice, where one that
// sleeps is woken at once.

#ifndef XRCBUS_CORE_BASE_SPIN_H_
#define XRCBUS_CORE_BASE_SPIN_H_

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/base/clock.h"

namespace xrcbus::core {

class Spin {
 public:
  // Polls between readings of the clock, so that a frame seldom finds the thread doing anything
  // else.
  static constexpr int kPollsPerTurn = 16;

  // Duration::max() never ends, and makes no system call. Any other is over until it is started.
  explicit Spin(Duration length) : length_(length) {
    if (length == Duration::max()) yield_from_ = end_ = kNever;
  }

  void Start(Time now) {
    if (end_ == kNever) return;
    const bool was_long = (waited_until_ - started_) / 4 > length_;
    long_waits_ = std::clamp(long_waits_ + (was_long ? 1 : -2), 0, kFutile + 2);
    started_ = now;
    yield_from_ = shares_core_ ? now : now + kUninterrupted;
    end_ = long_waits_ >= kFutile ? now : After(now, length_);
  }

  // Ends this spin, unless it is one that never ends.
  void Cut() {
    if (end_ != kNever) end_ = started_;
  }

  // Either of these tells it how long the wait has been. One must follow a sleep.
  void Woke(Time now) { waited_until_ = now; }
  bool over(Time now) {
    waited_until_ = now;
    return now >= end_;
  }

  // After a turn that found nothing. With more busy threads than cores, the one that would bring
  // the next message may be waiting for this core.
  void GiveWay(Time now) {
    if (now < yield_from_) return;
    std::this_thread::yield();
    waited_until_ = Now();
    const Duration away = waited_until_ - now;
    shares_core_ = away > kLongestEmptyYield && away < kLongestTurn;
  }

 private:
  // About a round trip.
  static constexpr Duration kUninterrupted = std::chrono::microseconds(2);

  // A yield that takes between these gave the core to a thread that soon gave it back, as another
  // spinning one does. The next message is likely to need that thread too, so waiting for it first
  // is futile. A thread that keeps the core for its whole time slice gets no such favour.
  static constexpr Duration kLongestEmptyYield = std::chrono::nanoseconds(700);
  static constexpr Duration kLongestTurn = std::chrono::microseconds(30);

  // A long wait, of four spins or more, counts 1, and any other takes 2 off. So a thread that
  // passes on occasional requests still spins for their answers.
  static constexpr int kFutile = 4;

  const Duration length_;
  Time yield_from_;
  Time end_;
  Time started_;
  Time waited_until_;
  int long_waits_ = 0;
  bool shares_core_ = false;  // By the last yield.
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_BASE_SPIN_H_
