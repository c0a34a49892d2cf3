// Draining and closing.

#include <algorithm>

#include "client/engine.h"
#include "core/base/status.h"

namespace xrcbus::client {
namespace {

// The least time that the broker has for its farewell, without which leaving may break a channel.
constexpr core::Duration kFarewellTime = std::chrono::seconds(1);

}  // namespace

absl::Status Engine::RunUntil(Condition done, core::Time deadline) {
  while (!done()) {
    if (!WaitForWork(done, deadline)) return Timeout("the drain");
    if (dispatcher_.ready()) dispatcher_.Run();
    if (core::Now() >= deadline && !done()) return Timeout("the drain");
  }
  return absl::OkStatus();
}

absl::Status Engine::Drain(SubscriptionState* subscription, core::Time deadline) {
  std::unique_lock lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckMayWait("Drain"));
  // What this client has published is on its way too.
  XRCBUS_RETURN_IF_ERROR(WaitForOwnClaims(deadline));
  Publisher::FlushPoint point = session_.publisher().PointNow();
  absl::Status status = RunUntil([&] { return session_.Flushed(point); }, deadline);
  std::vector<Subscriptions::Pointer> draining = subscription != nullptr
                                                     ? std::vector{subscription->shared_from_this()}
                                                     : session_.subscriptions().All();
  std::erase(draining, session_.reply_subscription());
  if (!status.ok()) draining.clear();
  for (const auto& each : draining) session_.Drain(*each);
  const auto drained = [&] {
    while (!draining.empty() && !draining.back()->active) draining.pop_back();
    return draining.empty() &&
           (subscription != nullptr || (!session_.expects_replies() && answers_.empty()));
  };
  if (status.ok()) status = RunUntil(drained, deadline);
  waiter_.Signal();
  const bool close = std::exchange(close_wanted_, false);
  lock.unlock();
  if (close) status.Update(Close(deadline));
  return status;
}

absl::Status Engine::Close(core::Time deadline, bool finish_requests) {
  absl::Status flushed;
  {
    const std::lock_guard lock(waiter_);
    // No handler runs after this, and so none of its own subscriptions can hold up the flush.
    const std::vector<Subscriptions::Pointer> all = session_.subscriptions().All();
    for (const auto& subscription : all) subscription->active = false;
    Publisher::FlushPoint point = session_.publisher().PointNow();
    const bool settled = session_.Flushed(point);
    for (const auto& subscription : all) {
      const bool busy = dispatcher_.busy_with(*subscription);
      if (!subscription->keeps_unfinished) {
        if (!settled || busy) Remove(*subscription);
      } else if (subscription->options.on_slow == SlowPolicy::kBlock) {
        Remove(*subscription);
      } else if (!dispatcher_.in_handler()) {
        while (dispatcher_.busy_with(*subscription)) waiter_.WaitForSignal();
      }
    }
    if (dispatcher_.in_handler()) {
      // The process may end before the handler returns, so the flush cannot be left until then.
      close_wanted_ = true;
      return FlushLocked(deadline);
    }
    if (!session_.BeginClose()) {
      while (!left_ && core::Now() < deadline) waiter_.WaitForSignal(deadline);
      return left_.value_or(
          absl::DeadlineExceededError("another thread's Close has yet to finish"));
    }
    left_ = flushed = Leave(deadline);
    for (const auto& subscription : all) session_.Retire(subscription);
    dispatcher_.DestroyRetired();
    // Handlers run one at a time.
    while (finish_requests && !answers_.empty() && dispatcher_.running()) waiter_.WaitForSignal();
  }
  supervisor_.Stop();
  while (finish_requests && RunReplyHandler() > 0) {
  }
  return flushed;
}

absl::Status Engine::Leave(core::Time deadline) {
  absl::Status flushed = FlushLocked(deadline);
  // The last jobs are done only if the broker has their results. Otherwise they come again.
  for (const auto& subscription : session_.subscriptions().All()) {
    if (flushed.ok() && subscription->keeps_unfinished) Remove(*subscription);
  }
  session_.SayGoodbye();
  const core::Time now = core::Now();
  waiter_.Wait([this] { return session_.had_farewell() || !session_.connected(); },
               std::clamp(deadline, now + kFarewellTime, now + kUnattendedClose));
  waiter_.Close(ClosedError());
  return flushed;
}

}  // namespace xrcbus::client
