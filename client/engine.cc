// Connecting, subscribing and polling.

#include "client/engine.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::client {
namespace {

using core::Cat;
using Next = Session::Next;

}  // namespace

absl::StatusOr<std::shared_ptr<Engine>> Engine::Connect(std::string_view servers,
                                                        ClientOptions options) {
  XRCBUS_ASSIGN_OR_RETURN(auto transport, ChooseTransport(options));
  auto engine = std::make_shared<Engine>(std::move(options), transport->send_memory());
  engine->dispatcher_.set_self(std::shared_ptr<Dispatcher>(engine, &engine->dispatcher_));
  XRCBUS_RETURN_IF_ERROR(engine->supervisor_.Start(servers, std::move(transport)));
  return engine;
}

Engine::Engine(ClientOptions options, std::shared_ptr<char> send_memory)
    : send_memory_(std::move(send_memory)),
      session_(std::move(options), send_memory_.get(),
               absl::BytesToHexString(core::RandomBytes(12))),
      waiter_(session_, ToDuration(session_.options().spin)),
      dispatcher_(session_, waiter_),
      supervisor_(session_, waiter_, dispatcher_) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(waiter_);
    waiter_.Close(ClosedError());
  }
  supervisor_.Stop();
}

void Engine::RunTimers() {
  if (session_.timers().next() != core::kNever) session_.timers().Run(core::Now());
}

bool Engine::WaitForWork(Condition done, core::Time deadline) {
  const auto has_work = [&] { return dispatcher_.ready() || done(); };
  while (true) {
    // Another thread may set an earlier one meanwhile.
    const core::Time timer = session_.timers().next();
    waiter_.Wait([&] { return has_work() || session_.timers().next() < timer; },
                 std::min(deadline, timer), Next::kDispatch);
    RunTimers();
    if (has_work()) return true;
    if (!session_.status().ok() || core::Now() >= deadline) return false;
  }
}

absl::Status Engine::Timeout(const char* what) const {
  XRCBUS_RETURN_IF_ERROR(session_.status());
  if (const std::string_view trouble = session_.publisher().store_trouble(); !trouble.empty())
    return absl::DeadlineExceededError(Cat(what, " timed out: ", core::Printable(trouble)));
  return absl::DeadlineExceededError(
      Cat(what, " timed out", session_.connected() ? "" : " while the broker was away"));
}

absl::Status Engine::CheckMayWait(const char* call) const {
  if (dispatcher_.in_handler())
    return absl::FailedPreconditionError(Cat(call, " would wait, so a handler may not call it"));
  return session_.status();
}

absl::Status Engine::Subscribe(const Subscriptions::Pointer& subscription) {
  const std::lock_guard lock(waiter_);
  const core::Time deadline = DeadlineIn(kDefaultTimeout);
  subscription->awaited = !dispatcher_.in_handler();
  XRCBUS_RETURN_IF_ERROR(session_.Subscribe(subscription));
  if (!subscription->awaited) return absl::OkStatus();
  const bool answered =
      waiter_.Wait([&] { return subscription->confirmed || !subscription->active; }, deadline);
  subscription->awaited = false;
  if (answered && subscription->confirmed) return absl::OkStatus();
  Remove(*subscription);
  XRCBUS_RETURN_IF_ERROR(subscription->refusal);
  return answered ? ClosedError() : Timeout("the subscribe");
}

void Engine::Remove(SubscriptionState& subscription) {
  subscription.active = false;
  if (dispatcher_.in_handler()) {
    if (dispatcher_.LeaveAfterHandler(subscription)) return;
    if (dispatcher_.busy_with(subscription) && !subscription.keeps_unfinished)
      dispatcher_.ReportProgress(true);
  } else {
    while (dispatcher_.busy_with(subscription)) waiter_.WaitForSignal();
  }
  session_.Unsubscribe(subscription);
  waiter_.Signal();
}

void Engine::Unsubscribe(SubscriptionState& subscription) {
  const std::lock_guard lock(waiter_);
  Remove(subscription);
  dispatcher_.DestroyRetired();
}

size_t Engine::Poll(absl::Duration timeout, size_t max_handlers) {
  size_t ran = 0;
  bool close = false;
  {
    const std::lock_guard lock(waiter_);
    if (dispatcher_.in_handler()) return 0;
    poller_ = std::this_thread::get_id();
    burst_until_ = {};
    sends_since_progress_ = 0;
    waiter_.SetInPoll(true);
    const absl::Cleanup leave = [&] {
      waiter_.SetInPoll(false);
      left_poll_full_ = ran >= max_handlers;
      // A loop that watches fd() is away only while it has nothing to do.
      const bool timed =
          session_.acknowledger().has_members() && (left_poll_full_ || !waiter_.has_fd());
      left_poll_at_ = timed ? core::Now() : core::kNever;
    };
    if (left_poll_at_ != core::kNever)
      session_.acknowledger().NoteAbsence(core::Now() - left_poll_at_, left_poll_full_);
    if (waiter_.has_fd()) {
      // The wake-up is taken before the polling, so that nothing is left without one.
      waiter_.TakeWakeUp();
      while (waiter_.Progress(Next::kDispatch)) {
        waiter_.LetOthersIn();
        if (session_.inbox().size() > core::kHeldInPlace) break;
      }
    }
    waiter_.NotePoll();
    if (!dispatcher_.ready()) waiter_.Progress(Next::kDispatch);
    RunTimers();
    // The clock is read only if there is a wait.
    core::Time deadline = kNoWait;
    while (max_handlers > 0) {
      if (dispatcher_.ready()) ran += dispatcher_.Run(max_handlers);
      if (ran > 0 || timeout <= absl::ZeroDuration()) break;
      if (deadline == kNoWait) {
        deadline = DeadlineIn(timeout);
      } else if (core::Now() >= deadline) {
        break;
      }
      if (!WaitForWork([] { return false; }, deadline)) break;
    }
    while (waiter_.has_fd() && session_.inbox().empty() && waiter_.Progress(Next::kDispatch)) {
    }
    close = std::exchange(close_wanted_, false);
  }
  if (close) Close(core::Now() + kUnattendedClose).IgnoreError();
  return ran;
}

int Engine::fd() {
  const std::lock_guard lock(waiter_);
  return waiter_.fd();
}

absl::StatusOr<std::string> Engine::Stats(core::Time deadline) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckMayWait("Stats"));
  session_.RequestStats();
  if (!waiter_.Wait([this] { return session_.stats().has_value(); }, deadline))
    return Timeout("the request for stats");
  return *session_.stats();
}

absl::StatusOr<proto::Consumers> Engine::Consumers(std::string_view remove, core::Time deadline) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckMayWait("Consumers"));
  if (!waiter_.Wait([this] { return session_.may_request_consumers(); }, deadline))
    return Timeout("the request for consumers");
  const auto answer = session_.RequestConsumers(remove);
  if (!waiter_.Wait([&] { return answer->has_value(); }, deadline))
    return Timeout("the request for consumers");
  return std::move(**answer);
}

ConnectionInfo Engine::info() {
  const std::lock_guard lock(waiter_);
  return session_.info();
}

absl::Status Engine::status() {
  const std::lock_guard lock(waiter_);
  return session_.status();
}

}  // namespace xrcbus::client
