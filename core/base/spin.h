// The spin that comes before a sleep. A thread keeps one, and calls Start when it runs out of work.
//
// It learns not to spin while messages come far apart. Such a spin finds nothing, and on a busy
// machine it does harm: a thread that has yielded waits out another's time slice, where one that
// sleeps is woken at once.

#ifndef XRCBUS_CORE_BASE_SPIN_H_
#define XRCBUS_CORE_BASE_SPIN_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <thread>

#include "core/base/clock.h"

namespace xrcbus::core {

// Whether a thread that shares its core with another spinning one should poll for a moment before
// it yields. That pays when the next message comes from another core, and is lost time when it
// needs this one. Which it is tends to follow from the wait's cause, so that is learned for each.
class Patience {
 public:
  // One in this many waits that would yield at once tries patience again.
  static constexpr uint32_t kTrialEvery = 61;

  // Whether a wait that begins now is to be patient.
  bool Begin(uint64_t cause, bool shares_core) {
    cause_ = cause % pays_.size();
    return !shares_core || pays_[cause_] || ++hasty_waits_ % kTrialEvery == 0;
  }
  // After each turn of it that found nothing.
  void Note(bool keeps_core) { pays_[cause_] = keeps_core; }

 private:
  std::array<bool, 16> pays_ = {};  // The last such wait ended without a yield.
  size_t cause_ = 0;
  uint32_t hasty_waits_ = 0;
};

class Spin {
 public:
  // Polls between readings of the clock, so that a frame seldom finds the thread doing anything
  // else.
  static constexpr int kPollsPerTurn = 16;

  // Duration::max() never ends, and makes no system call. Any other is over until it is started.
  explicit Spin(Duration length) : length_(length) {
    if (length == Duration::max()) yield_from_ = end_ = kNever;
  }

  // `cause` is any number that tells kinds of wait apart, such as whose message came before it.
  void Start(Time now, uint64_t cause = 0) {
    if (end_ == kNever) return;
    const bool was_long = (waited_until_ - started_) / 4 > length_;
    long_waits_ = std::clamp(long_waits_ + (was_long ? 1 : -2), 0, kFutile + 2);
    started_ = now;
    yield_from_ = patience_.Begin(cause, shares_core_) ? now + kUninterrupted : now;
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
    patience_.Note(now < yield_from_);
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
  // spinning one does. A thread that keeps the core for its whole time slice gets no such favour.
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
  Patience patience_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_BASE_SPIN_H_
