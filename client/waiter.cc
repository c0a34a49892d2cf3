#include "client/waiter.h"

#include <algorithm>
#include <array>
#include <thread>

#include "absl/cleanup/cleanup.h"

namespace xrcbus::client {

void Waiter::Yield() {
  // A mutex is not fair: taken again at once, it would never reach a thread that has to wake first.
  constexpr int kPatience = 1000;
  const Unlocked unlocked(*this);
  for (int turn = 0; turn < kPatience && mutex_.contended(); ++turn) std::this_thread::yield();
}

void Waiter::Attach(core::ClientConnection& connection) {
  connection_ = &connection;
  AddConnectionToFd();
  session_.Attach(connection, core::Now());
  Signal();
}

void Waiter::Detach() {
  // The sleeper has the connection's descriptor, which must outlive its sleep.
  connection_->Fail(absl::CancelledError("the client is closing"));
  while (has_sleeper_) {
    Signal();
    WaitForSignal();
  }
  if (readiness_) readiness_->set.Remove(connection_->wake_fd());
  connection_ = nullptr;
  session_.Detach();
  Signal();
}

void Waiter::Close(absl::Status reason) {
  session_.Close(std::move(reason));
  supervisor_wake_.Ring();
  Signal();
}

bool Waiter::Wait(Condition done, core::Time deadline, Session::Next next, Haste haste) {
  ++waiting_threads_;
  NotePoll();
  const absl::Cleanup leave = [this] { --waiting_threads_; };
  for (bool idle = false; !done() && session_.status().ok(); LetOthersIn()) {
    if (Progress(next, idle && !quiet_ ? core::Spin::kPollsPerTurn : 1)) {
      quiet_ = idle = false;
      if (done()) return true;
    }
    const core::Time now = core::Now();
    if (now >= deadline) return done();
    if (!std::exchange(idle, true) && !quiet_) spin_.Start(now);
    if (haste == Haste::kSleep) spin_.Cut();
    quiet_ = spin_.over(now);
    if (quiet_) {
      Sleep(deadline, next);
      spin_.Woke(core::Now());
    } else {
      spin_.GiveWay(now);
    }
  }
  return done();
}

void Waiter::Sleep(core::Time deadline, Session::Next next) {
  if (has_sleeper_ || !session_.connected()) return WaitForSignal(deadline);
  connection_->Arm();
  if (Progress(next)) return;  // What arrived before the arming wakes nobody.
  std::array<pollfd, 2> fds = {core::Readable(connection_->wake_fd()),
                               core::Readable(sleeper_wake_.fd())};
  has_sleeper_ = true;
  {
    const Unlocked unlocked(*this);
    core::WaitFor(fds, deadline);
  }
  has_sleeper_ = false;
  if (std::exchange(sleeper_woken_, false)) sleeper_wake_.Silence();
  fds[0].revents != 0 ? TakeWakeUp() : Signal();  // One of the others takes its place.
}

void Waiter::WaitForSignal(core::Time deadline) {
  ++followers_;
  signalled_.wait_until(*this, std::min(deadline, core::Now() + std::chrono::hours(1)));
  --followers_;
}

void Waiter::TakeWakeUp() {
  if (connection_ == nullptr) return;
  connection_->TakeWakeUp();
  if (readiness_) connection_->Arm();
  if (!session_.connected()) supervisor_wake_.Ring();
  Signal();
}

// While there is an fd() the connection is always armed, so a message wakes the application's own
// loop directly.
void Waiter::AddConnectionToFd() {
  if (!readiness_ || connection_ == nullptr) return;
  readiness_->set.Add(connection_->wake_fd());
  connection_->Arm();
}

void Waiter::UpdateReadiness() {
  const core::Time timer = session_.timers().next();
  if (std::exchange(readiness_->alarm_at, timer) != timer) readiness_->alarm.Set(timer);
  const bool ready = !session_.inbox().empty() || !session_.status().ok();
  if (std::exchange(readiness_->ready, ready) == ready) return;
  ready ? readiness_->work.Ring() : void(readiness_->work.Silence());
}

int Waiter::fd() {
  if (readiness_) return readiness_->set.fd();
  readiness_.emplace();
  if (!readiness_->set.valid() || !readiness_->work.valid() || !readiness_->alarm.valid()) {
    readiness_.reset();
    return -1;
  }
  readiness_->set.Add(readiness_->work.fd());
  readiness_->set.Add(readiness_->alarm.fd());
  AddConnectionToFd();
  while (Progress(Session::Next::kOther)) {
  }
  UpdateReadiness();
  return readiness_->set.fd();
}

}  // namespace xrcbus::client
