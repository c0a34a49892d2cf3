#include "client/supervisor.h"

#include <algorithm>
#include <array>

#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::client {
namespace {

using Next = Session::Next;

// A sleep overruns by the timer's slack, and an open frame is promised within a millisecond.
constexpr core::Duration kOpenFrameDelay = std::chrono::microseconds(800);
constexpr core::Duration kIdlePeriod = std::chrono::milliseconds(200);
constexpr core::Duration kProbation = std::chrono::minutes(1);
constexpr int kBatchesPerTurn = 16;  // Then this thread lets go of the lock.

}  // namespace

absl::Status Supervisor::Start(std::string_view servers,
                               std::unique_ptr<core::ClientTransport> transport) {
  if (!cancel_.valid() || !waiter_.valid()) return core::Cannot("make a client", EMFILE);
  dialer_.emplace(session_.options(), std::move(transport), cancel_.fd());
  standby_.emplace(*dialer_, ToDuration(session_.options().xrc_retry_wait),
                   waiter_.supervisor_wake());
  XRCBUS_ASSIGN_OR_RETURN(auto connection, dialer_->Connect(servers));
  const std::lock_guard lock(waiter_);
  Attach(std::move(connection));
  XRCBUS_ASSIGN_OR_RETURN(thread_, core::StartThread("xrcbus", [this] { Run(); }));
  return absl::OkStatus();
}

void Supervisor::Stop() {
  cancel_.Ring();
  if (thread_.joinable()) thread_.join();
}

void Supervisor::Run() {
  const std::lock_guard lock(waiter_);
  while (session_.status().ok()) {
    if (standby_->finished() || (standby_->dialing() && !session_.connected())) {
      FinishStandby();
    } else {
      session_.connected() ? Watch() : Reconnect();
    }
  }
  if (connection_ != nullptr) waiter_.Detach();
  cancel_.Ring();
  standby_.reset();
  connection_.reset();
  dialer_.reset();
}

void Supervisor::Attach(std::unique_ptr<core::ClientConnection> connection) {
  connection_ = std::move(connection);
  standby_->Plan(connection_->terms(), core::Now());
  waiter_.Attach(*connection_);
}

void Supervisor::FinishStandby() {
  std::unique_ptr<core::ClientConnection> better;
  {
    const Unlocked unlocked(waiter_);
    better = standby_->Take();
  }
  if (better == nullptr) return standby_->Plan(connection_->terms(), core::Now());
  probation_until_ = core::Now() + kProbation;
  waiter_.Detach();
  Attach(std::move(better));
  // The goodbye may have gone to the old connection too late.
  if (session_.said_goodbye() && !session_.had_farewell()) session_.SayGoodbye();
}

// Sleeps once, and does what is then due.
void Supervisor::Watch() {
  const bool application_polled = waiter_.TakePolled();
  // The answer to a heartbeat is no reason to wake again soon.
  const bool busy = session_.TakeHadFrames() || dispatcher_.running() || !session_.idle();
  waking_soon_ = std::exchange(unsent_, false);
  // What waits for credit must go when it comes, whatever the application does next.
  const bool polls = !waking_soon_ && !waiter_.has_waiting_threads() &&
                     (!application_polled || session_.publisher().has_unsent());
  const core::Time now = core::Now();
  core::Time deadline = polls ? core::kNever : now + kIdlePeriod;
  if (busy) deadline = now + Session::kTickPeriod;
  if (waking_soon_) deadline = now + kOpenFrameDelay;
  if (polls) {
    connection_->Arm();
    if (waiter_.Progress(Next::kOther)) deadline = now;
  }
  deadline = std::min({deadline, session_.next_ping(), standby_->due()});

  std::array<pollfd, 3> fds = {core::Readable(waiter_.supervisor_wake().fd()),
                               core::Readable(connection_->event_fd()),
                               core::Readable(polls ? connection_->wake_fd() : -1)};
  {
    const Unlocked unlocked(waiter_);
    core::WaitFor(fds, deadline);
    if (fds[0].revents != 0) waiter_.supervisor_wake().Silence();
  }
  if (fds[2].revents != 0) waiter_.TakeWakeUp();
  const absl::Status ended = fds[1].revents != 0 ? connection_->TakeEvents() : absl::OkStatus();
  // Being woken by NoteUnsent only starts the open frame's millisecond.
  const Next next = fds[0].revents != 0 && unsent_ ? Next::kPublish : Next::kOther;
  // The broker's last message is read before its disconnect counts.
  for (int turn = 0; waiter_.Progress(next) && (turn < kBatchesPerTurn || !ended.ok()); ++turn) {
  }
  connection_->Fail(ended);
  const core::Time woken = core::Now();
  if (woken >= session_.next_tick()) {
    dispatcher_.ReportProgress();
    session_.Tick(woken);
  }
  if (woken >= standby_->due() && session_.connected() &&
      (session_.closing() || !standby_->Dial(connection_->terms().welcome.session()))) {
    standby_->Plan(connection_->terms(), woken);
  }
}

void Supervisor::Reconnect() {
  const std::string lost =
      core::Cat("lost the connection to ", session_.info().server, ": ", connection_->failure());
  absl::Status reason(connection_->failure().code(), lost);
  const std::string resume = connection_->terms().welcome.session();
  absl::Duration timeout = session_.options().reconnect_timeout;
  const bool reconnects = timeout > absl::ZeroDuration();
  // A move between transports is no outage, so it happens even for a client that never reconnects.
  // kAborted says that a standby took the session, and has failed since.
  const bool moving = connection_->migrating() || absl::IsAborted(connection_->failure()) ||
                      core::Now() < probation_until_;
  if (moving) timeout = std::max(timeout, session_.options().connect_timeout);
  waiter_.Detach();
  connection_.reset();
  waking_soon_ = true;  // Nothing can be sent until there is a connection.
  if (session_.said_goodbye()) return waiter_.Close(ClosedError());
  if ((reconnects || moving) && session_.may_reconnect()) {
    session_.Announce(Event::Kind::kDisconnected, lost);
    waiter_.Signal();
    core::ConnectResult fresh;
    {
      const Unlocked unlocked(waiter_);
      fresh = dialer_->Reconnect(resume, DeadlineIn(timeout));
    }
    if (!session_.status().ok()) return;
    if (fresh.ok() && (reconnects || (*fresh)->terms().welcome.resumed()))
      return Attach(*std::move(fresh));
    if (fresh.ok()) fresh = absl::UnavailableError("the broker no longer has the session");
    reason = absl::Status(fresh.status().code(), core::Cat(lost, "; ", fresh.status()));
  }
  session_.Announce(Event::Kind::kClosed, core::Cat(reason));
  waiter_.Close(reason);
}

}  // namespace xrcbus::client
