// Publishing and flushing.

#include <algorithm>

#include "client/engine.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::client {
namespace {

using Next = Session::Next;
using Placed = Session::Placed;

// A publish that follows a send by less than the send took is packed with those after it, since the
// sends are what holds the publisher back. Any other goes at once. These bound that time.
constexpr core::Duration kLeastBurstGap = std::chrono::microseconds(4);
constexpr core::Duration kMostBurstGap = std::chrono::microseconds(100);
// A publisher that never polls still takes its acknowledgements this often.
constexpr int kSendsPerProgress = 4;
// Another thread may be just about to poll for the first time, or to commit a claim that it was
// handed.
constexpr core::Duration kOtherThreadsGrace = std::chrono::milliseconds(500);
// A message of this size takes longer to move than a thread takes to wake.
constexpr size_t kLeastSleptFor = size_t{512} << 10;

}  // namespace

[[gnu::always_inline]] inline bool Engine::PackAsFavourite(const proto::MessageParts& message) {
  return waiter_.mutex().RunAsFavourite(
      [&]() __attribute__((always_inline)) { return session_.Pack(message); });
}

absl::Status Engine::Publish(std::string_view subject, std::string_view payload) {
  // Within these sizes the copies need no call.
  if (subject.size() <= proto::kFewBytes && payload.size() <= proto::kFewBytes &&
      PackAsFavourite({.subject = subject, .payload = payload})) [[likely]] {
    return absl::OkStatus();
  }
  return Publish({.subject = subject, .payload = payload}, core::kNever);
}

[[gnu::noinline]] absl::Status Engine::Publish(const proto::MessageParts& message,
                                               core::Time deadline) {
  if (message.reply.empty() && PackAsFavourite(message)) return absl::OkStatus();
  const std::lock_guard lock(waiter_);
  if (!message.reply.empty()) XRCBUS_RETURN_IF_ERROR(session_.CheckReply(message.reply));
  if (!session_.Pack(message)) return PublishLocked(message, deadline);
  waiter_.mutex().CountBrief();
  return absl::OkStatus();
}

absl::Status Engine::PublishLocked(const proto::MessageParts& message, core::Time deadline) {
  const Publisher& publisher = session_.publisher();
  const size_t size = message.size();
  for (bool polled = false;; polled = true) {
    // Each time round, since waiting lets other threads in and the session may change.
    XRCBUS_RETURN_IF_ERROR(session_.CheckPublish(message.subject, message.payload.size()));
    const bool under_load = polled || publisher.has_unsent();
    const Placed placed = session_.Publish(message);
    if (placed == Placed::kTooLarge) return Queue(message, deadline);
    if (placed == Placed::kInNewFrame) SendOrPack(under_load);
    if (placed == Placed::kInOwnFrames) SendLarge(deadline != kNoWait);
    if (placed != Placed::kNoRoom) return absl::OkStatus();
    if (!polled) {
      waiter_.NotePoll();
      waiter_.Progress(Next::kPublish);
      continue;
    }
    const auto may_queue = [&] {
      const bool fits = publisher.queued_bytes() == 0 ||
                        publisher.queued_bytes() + size <= session_.options().max_queued_bytes;
      return fits && (!publisher.flowing() || (dispatcher_.in_handler() && deadline != kNoWait));
    };
    if (may_queue()) return Queue(message, kNoWait);
    XRCBUS_RETURN_IF_ERROR(WaitForRoom(size, may_queue, deadline));
  }
}

absl::Status Engine::Queue(const proto::MessageParts& message, core::Time deadline) {
  // A large payload goes from the caller's memory while the caller waits. Once begun it is never
  // given up: if the wait ends first, the payload is copied.
  const Publisher& publisher = session_.publisher();
  const uint64_t ticket = session_.Queue(message);
  session_.Transmit(Publisher::OpenFrames::kKeep);
  if (deadline != kNoWait && !dispatcher_.in_handler()) {
    WaitForBroker([&] { return !publisher.IsQueued(ticket) || !publisher.flowing(); }, deadline,
                  session_.stream())
        .IgnoreError();
  }
  session_.OwnQueued(ticket);
  if (publisher.has_unsent()) supervisor_.NoteUnsent();
  return publisher.IsQueued(ticket) ? session_.status() : absl::OkStatus();
}

void Engine::SendOrPack(bool under_load) {
  // The first publish after a wait is in no burst, and does not stop to read the clock.
  const core::Time began = burst_until_ != core::Time() ? core::Now() : core::kNever;
  const bool burst = under_load || began < burst_until_;
  session_.Transmit(burst ? Publisher::OpenFrames::kKeep : Publisher::OpenFrames::kSend);
  if (++sends_since_progress_ >= kSendsPerProgress) {
    sends_since_progress_ = 0;
    waiter_.NotePoll();
    waiter_.Progress(Next::kPublish);
  }
  if (session_.publisher().has_unsent()) supervisor_.NoteUnsent();
  const core::Time now = core::Now();
  burst_until_ = now + std::clamp(now - began, kLeastBurstGap, kMostBurstGap);
}

void Engine::SendLarge(bool may_wait) {
  // A key takes microseconds, where the background thread would take most of a millisecond.
  constexpr core::Duration kLongestBinding = std::chrono::microseconds(200);
  waiter_.NotePoll();
  waiter_.Progress(Next::kPublish);
  const auto has_key = [this] { return !session_.publisher().binding(); };
  if (may_wait) waiter_.Wait(has_key, core::Now() + kLongestBinding, Next::kPublish);
  if (session_.publisher().has_unsent()) supervisor_.NoteUnsent();
}

absl::Status Engine::WaitForRoom(size_t size, Condition or_else, core::Time deadline) {
  if (deadline == kNoWait || dispatcher_.in_handler()) {
    if (const std::string_view trouble = session_.publisher().store_trouble(); !trouble.empty())
      return absl::ResourceExhaustedError("back-pressure: " + core::Printable(trouble));
    return absl::ResourceExhaustedError(
        "back-pressure: the broker is away, or a subscriber is behind");
  }
  const uint64_t generation = session_.generation();
  const size_t stream = session_.stream();
  const auto done = [&] {
    return generation != session_.generation() || session_.publisher().CanOpen(stream, size) ||
           or_else();
  };
  // The broker has earlier ones to read meanwhile, and perhaps needs this core for that.
  const bool large = size >= kLeastSleptFor;
  return WaitForBroker(done, deadline, stream,
                       large ? Waiter::Haste::kSleep : Waiter::Haste::kSpin);
}

bool Engine::HasOwnClaim(size_t stream) const {
  return std::ranges::any_of(claims_, [&](const OpenClaim& claim) {
    return claim.maker == std::this_thread::get_id() && claim.generation == session_.generation() &&
           (stream == kEveryStream || claim.stream == stream);
  });
}

absl::Status Engine::WaitForOwnClaims(core::Time deadline, size_t stream) {
  if (!HasOwnClaim(stream)) return absl::OkStatus();
  return WaitForBroker([&] { return !HasOwnClaim(stream); }, deadline, stream);
}

absl::Status Engine::WaitForBroker(Condition done, core::Time deadline, size_t stream,
                                   Waiter::Haste haste) {
  const core::Time grace = core::Now() + kOtherThreadsGrace;
  const auto self_blocked = [&] {
    const bool blocked =
        session_.publisher().self_blocked() || (session_.may_block_self() && core::Now() >= grace);
    if (!blocked || session_.inbox().empty() || session_.closing()) return false;
    return poller_ == std::thread::id()
               ? core::Now() >= grace
               : poller_ == std::this_thread::get_id() && !dispatcher_.running();
  };
  const auto behind_claim = [&] { return HasOwnClaim(stream) && core::Now() >= grace; };
  const auto over = [&] { return done() || self_blocked() || behind_claim(); };
  const auto wait = [&](core::Time end) { return waiter_.Wait(over, end, Next::kOther, haste); };
  if (!wait(std::min(deadline, grace)) && !wait(deadline))
    return Timeout("the wait for the broker");
  if (done()) return absl::OkStatus();
  if (behind_claim()) {
    return absl::FailedPreconditionError(
        "the call waits behind a Claim that this thread made; commit or destroy that first");
  }
  return absl::ResourceExhaustedError(
      "back-pressure: this client's own subscription is full; call Poll");
}

absl::StatusOr<char*> Engine::Claim(std::string_view subject, size_t size, core::Time deadline) {
  const std::lock_guard lock(waiter_);
  const Publisher& publisher = session_.publisher();
  for (bool polled = false;; polled = true) {
    XRCBUS_RETURN_IF_ERROR(session_.CheckPublish(subject, size));
    const bool under_load = publisher.has_unsent();
    char* record = nullptr;
    if (session_.Claim(size, record) == Placed::kInNewFrame) {
      opened_by_claim_ = true;
      if (under_load) burst_until_ = core::kNever;
    }
    if (record != nullptr) {
      claims_.push_back(
          {record, std::this_thread::get_id(), session_.generation(), session_.stream()});
      return record;
    }
    if (!polled) {
      waiter_.Progress(Next::kPublish);
      continue;
    }
    XRCBUS_RETURN_IF_ERROR(WaitForRoom(
        proto::kRecordHeaderSize + subject.size() + size, [] { return false; }, deadline));
  }
}

core::Blob Engine::MemoryOfClaim(const char* record) {
  const std::lock_guard lock(waiter_);
  return session_.publisher().MemoryOfClaim(record);
}

absl::Status Engine::Release(char* record, bool commit) {
  const std::lock_guard lock(waiter_);
  const bool large = proto::Record(record).size() > session_.publisher().capacity();
  if (large && !commit) {  // It may go out as padding, and may hold whatever the heap did.
    const proto::Record padding(record);
    std::fill(record + padding.head_size(), record + padding.size(), 0);
  }
  std::erase_if(claims_, [record](const OpenClaim& claim) { return claim.record == record; });
  if (!session_.Release(record, commit))
    return absl::DataLossError("the session ended before the commit");
  if (session_.said_goodbye()) return ClosedError();
  if (large) {
    SendLarge(true);
  } else if (std::exchange(opened_by_claim_, false)) {
    SendOrPack(false);
  } else {
    supervisor_.NoteUnsent();
  }
  return session_.status();
}

absl::Status Engine::Flush(core::Time deadline) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckMayWait("Flush"));
  return FlushLocked(deadline);
}

absl::Status Engine::FlushLocked(core::Time deadline) {
  const uint64_t reported = reported_losses_;
  const uint64_t refusals = reported_refusals_;
  burst_until_ = {};
  Publisher::FlushPoint point = session_.publisher().PointNow();
  XRCBUS_RETURN_IF_ERROR(WaitForBroker([&] { return session_.Flushed(point); }, deadline));
  reported_losses_ = session_.publisher().losses();
  reported_refusals_ = session_.refusals();
  if (reported_losses_ == reported) {
    return reported_refusals_ == refusals ? absl::OkStatus()
                                          : absl::PermissionDeniedError(session_.last_refusal());
  }
  return absl::DataLossError(
      "the session with the broker ended, and some publishes may not have reached it");
}

}  // namespace xrcbus::client
