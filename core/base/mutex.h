// A mutex for a lock that is taken for every message and seldom contended. Locking is one atomic
// exchange and unlocking a plain store, which is half of what std::mutex costs. A thread that has
// it to itself through a burst becomes its favourite, and needs no atomic instruction at all.

#ifndef XRCBUS_CORE_BASE_MUTEX_H_
#define XRCBUS_CORE_BASE_MUTEX_H_

#include <array>
#include <atomic>
#include <cstdint>

namespace xrcbus::core {

// Not fair. It must outlive every call of unlock().
class Mutex {
 public:
  // How many calls of CountBrief, with no other thread's lock() between them, make a favourite.
  // Ending a favour interrupts the process's running threads, and this many repay that.
  static constexpr int kBurst = 1024;

  Mutex();

  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      Contend();
    }
    if (last_holder_ != ThisThread()) [[unlikely]] {
      ChangeHands();
    }
  }

  void unlock() {
    held_.store(false, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (flags_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      WakeOne();
    }
  }

  // Whether any thread waits in lock().
  bool contended() const { return contenders_.load(std::memory_order_relaxed) > 0; }

  // If this thread is the favourite, gives what `brief()` gives under the mutex; otherwise false.
  // It may not wait, lock or throw.
  template <typename Brief>
  [[gnu::always_inline]] bool RunAsFavourite(Brief brief) {
    Seat* const seat = favourite_.load(std::memory_order_acquire);
    if (seat == nullptr || seat->thread != ThisThread()) return false;
    const bool result = MarkAndCheck(*seat, 1) && brief();
    if (!MarkAndCheck(*seat, 0)) [[unlikely]] {
      WakeSuccessor(*seat);
    }
    return result;
  }
  // The holder says that RunAsFavourite would have done.
  void CountBrief() {
    if (briefs_ == kBurst) return;
    if (++briefs_ == kBurst) Favour();
  }

 private:
  // A thread keeps its seat for good, since it may be stopped just before it writes there.
  struct Seat {
    const void* thread = nullptr;
    std::atomic<uint32_t> inside = 0;  // A futex.
  };

  static const void* ThisThread() { return __builtin_thread_pointer(); }
  // False if the favour has ended.
  bool MarkAndCheck(Seat& seat, uint32_t inside) {
    seat.inside.store(inside, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return favourite_.load(std::memory_order_acquire) == &seat;
  }
  void Contend();
  void WakeOne();
  void Favour();
  void ChangeHands();
  static void WakeSuccessor(Seat& seat);

  std::atomic<bool> held_ = false;
  std::atomic<uint32_t> flags_;  // A futex.
  std::atomic<int> contenders_ = 0;
  int briefs_ = 0;
  const void* last_holder_ = nullptr;
  std::atomic<Seat*> favourite_ = nullptr;  // The last holder's, or null.
  std::array<Seat, 8> seats_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_BASE_MUTEX_H_
