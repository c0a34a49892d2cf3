// The lock that guards a Session, and every way to wait for it: spinning, sleeping and fd().
//
// Whichever thread holds the lock polls the connection. One waiting thread sleeps on the
// connection, so that a message wakes it directly; any others sleep on a condition variable.
// Whoever changes what they wait for calls Signal. Every call but lock() needs the lock.

#ifndef XRCBUS_CLIENT_WAITER_H_
#define XRCBUS_CLIENT_WAITER_H_

#include <condition_variable>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "client/session.h"
#include "core/base/mutex.h"
#include "core/base/os.h"
#include "core/base/spin.h"

namespace xrcbus::client {

class Waiter {
 public:
  using Condition = absl::FunctionRef<bool()>;
  // kSleep is for a wait after which a few microseconds make no difference.
  enum class Haste : uint8_t { kSpin, kSleep };

  Waiter(Session& session, core::Duration spin) : session_(session), spin_(spin) {}
  bool valid() const { return sleeper_wake_.valid() && supervisor_wake_.valid(); }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }
  core::Mutex& mutex() { return mutex_; }
  // A thread that spins keeps the lock, and calls this at each turn.
  void LetOthersIn() {
    if (mutex_.contended()) Yield();
  }

  // As the Session's, and they wake whoever is concerned. Detach waits for the sleeping thread.
  void Attach(core::ClientConnection& connection);
  void Detach();
  void Close(absl::Status reason);
  bool Progress(Session::Next next, int polls = 1) {
    if (!session_.Progress(next, polls)) return false;
    if (!session_.connected()) supervisor_wake_.Ring();
    Signal();
    return true;
  }

  // Spins, then sleeps, until `done()`, the deadline, or the session closes. Returns `done()`.
  bool Wait(Condition done, core::Time deadline, Session::Next next = Session::Next::kOther,
            Haste haste = Haste::kSpin);
  // Sleeps without polling. It may return early.
  void WaitForSignal(core::Time deadline = core::kNever);
  void Signal() {
    if (has_sleeper_ && !std::exchange(sleeper_woken_, true)) sleeper_wake_.Ring();
    if (followers_ > 0) signalled_.notify_all();
    if (readiness_ && !in_poll_) UpdateReadiness();
  }
  // After the connection's wake_fd() was readable. That disarms it, so any sleeper is woken.
  void TakeWakeUp();

  // Client::fd(). It is not kept up to date inside Poll, which would cost system calls.
  int fd();
  bool has_fd() const { return readiness_.has_value(); }
  void SetInPoll(bool in_poll) {
    in_poll_ = in_poll;
    if (readiness_ && !in_poll) UpdateReadiness();
  }

  // The application has polled the connection, or waits on it. The Supervisor polls only when
  // nobody else has since it last looked.
  void NotePoll() { polled_ = true; }
  bool TakePolled() { return std::exchange(polled_, false); }
  bool has_waiting_threads() const { return waiting_threads_ > 0; }
  const core::Notifier& supervisor_wake() const { return supervisor_wake_; }

 private:
  // Made by the first call of fd(): the connection's wake_fd(), `work` for what is in the inbox,
  // and `alarm` for the session's timers.
  struct Readiness {
    core::ReadableSet set;
    core::Notifier work;
    core::Alarm alarm;
    bool ready = false;
    core::Time alarm_at = core::kNever;
  };

  void Yield();
  void Sleep(core::Time deadline, Session::Next next);
  void AddConnectionToFd();
  void UpdateReadiness();

  core::Mutex mutex_;
  Session& session_;
  core::ClientConnection* connection_ = nullptr;
  core::Spin spin_;
  bool quiet_ = false;  // The last spin found nothing, so the next wait sleeps at once.
  bool polled_ = false;
  int waiting_threads_ = 0;
  bool has_sleeper_ = false;  // A thread sleeps on the connection.
  bool sleeper_woken_ = false;
  int followers_ = 0;  // The threads in WaitForSignal.
  std::condition_variable_any signalled_;
  const core::Notifier sleeper_wake_;
  const core::Notifier supervisor_wake_;
  std::optional<Readiness> readiness_;
  bool in_poll_ = false;
};

// Gives up the lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(Waiter& waiter) : waiter_(waiter) { waiter_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { waiter_.lock(); }

 private:
  Waiter& waiter_;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_WAITER_H_
