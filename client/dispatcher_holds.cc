// Messages that are not handled when their handler returns: those that are held, and those whose
// handler throws, which are held and given back.

#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <span>
#include <utility>

#include "client/dispatcher.h"
#include "core/base/retry.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus {
namespace client {
namespace {

// While an exception is being handled.
std::string DescribeException() {
  try {
    throw;
  } catch (const std::exception& exception) {
    return core::Cat("the handler threw: ", exception.what());
  } catch (...) {
    return "the handler threw";
  }
}

}  // namespace

MessageCopy::MessageCopy(const Message& original, core::Blob record)
    : large(std::move(record)), cursor(*original.cursor_) {
  constexpr auto kParts =
      std::to_array({&Message::subject_, &Message::reply_, &Message::headers_, &Message::payload_});
  const auto copied = std::span(kParts).first(kParts.size() - (large != nullptr ? 1 : 0));
  message.payload_ = original.payload_;
  size_t size = 0;
  for (const auto part : copied) size += (original.*part).size();
  bytes.reserve(size);
  for (const auto part : copied) {
    message.*part = {bytes.data() + bytes.size(), (original.*part).size()};
    bytes.append(original.*part);
  }
  message.cursor_ = &cursor;
  message.time_ns_ = original.time_ns_;
  message.redelivered_ = original.redelivered_;
}

HeldMessage Dispatcher::Hold(const Message& message) {
  auto copy = std::make_shared<MessageCopy>(message, large_);
  const std::lock_guard lock(waiter_);
  if (current_ == nullptr) {
    const std::shared_ptr<MessageCopy> first = std::exchange(again_, nullptr);
    if (first != nullptr) copy->origin = first->origin;
    return {std::move(copy), first != nullptr};
  }
  const uint64_t finished = finished_.load(std::memory_order_relaxed);
  if (std::exchange(held_at_, finished) == finished) return {std::move(copy), false};
  copy->origin.dispatcher = self_;
  copy->origin.subscription = current_->shared_from_this();
  copy->origin.stream = current_stream_;
  ++current_->holds;
  const SubscriptionState::Account* account = current_->AccountOn(current_stream_);
  if (current_generation_ == session_.generation() && account != nullptr && reported_ <= finished) {
    copy->origin.generation = current_generation_;
    copy->origin.offset = account->handled + (finished - reported_);
    session_.acknowledger().Hold(*current_, current_stream_, copy->origin.offset);
  }
  return {std::move(copy), true};
}

void Dispatcher::OnThrow(SubscriptionState& subscription, const Message& message) {
  if (!subscription.keeps_unfinished) return;
  // A thread that is being cancelled unwinds with no exception that may be looked at.
  const std::string reason =
      std::current_exception() ? DescribeException() : "the thread was cancelled";
  HeldMessage held = Hold(message);
  if (held.open_) {
    // Later jobs with its key must not pass it, and the application may not poll again.
    const std::lock_guard lock(waiter_);
    const MessageCopy::Origin& origin = held.copy_->origin;
    if (subscription.acks && origin.generation == session_.generation())
      session_.acknowledger().NoteFailing(subscription, origin.stream, origin.offset);
  }
  held.GiveBack(absl::ZeroDuration(), reason).IgnoreError();
}

absl::Status Dispatcher::CheckHeld(const MessageCopy& copy) const {
  const SubscriptionState& subscription = *copy.origin.subscription;
  const bool lives =
      session_.status().ok() && session_.subscriptions().Find(subscription.id) != nullptr;
  if (lives || !subscription.keeps_unfinished) return absl::OkStatus();
  return absl::FailedPreconditionError("the subscription has ended, so the message comes again");
}

void Dispatcher::Release(SubscriptionState& subscription) {
  if (--subscription.holds == 0 && subscription.drained) session_.Unsubscribe(subscription);
  Tell();
}

void Dispatcher::Tell() {
  if (in_handler()) return;
  session_.Transmit(Publisher::OpenFrames::kKeep);
  // What could not go is left to the background thread.
  if (session_.acknowledger().has_news()) waiter_.supervisor_wake().Ring();
  waiter_.Signal();
}

absl::Status Dispatcher::Ack(const MessageCopy& copy) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckHeld(copy));
  if (copy.origin.generation == session_.generation() &&
      session_.subscriptions().Find(copy.origin.subscription->id) != nullptr)
    session_.acknowledger().Ack(*copy.origin.subscription, copy.origin.stream, copy.origin.offset);
  Release(*copy.origin.subscription);
  return absl::OkStatus();
}

absl::Status Dispatcher::Nak(const std::shared_ptr<MessageCopy>& copy, core::Duration delay,
                             std::string_view reason) {
  SubscriptionState& subscription = *copy->origin.subscription;
  if (!subscription.keeps_unfinished) return Ack(*copy);
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckHeld(*copy));
  if (subscription.acks && copy->origin.generation == session_.generation()) {
    session_.acknowledger().Nak(subscription, copy->origin.stream, copy->origin.offset, delay,
                                reason);
    Release(subscription);
    return absl::OkStatus();
  }
  if (delay == core::Duration::zero()) delay = core::RetryDelay(++copy->origin.failures);
  session_.timers().Add(core::After(session_.Now(), delay), [this, copy] {
    session_.inbox().Add([this, copy] { return RunAgain(copy); });
  });
  waiter_.Signal();
  return absl::OkStatus();
}

absl::Status Dispatcher::InProgress(const MessageCopy& copy) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckHeld(copy));
  if (!copy.origin.subscription->acks || copy.origin.generation != session_.generation())
    return absl::OkStatus();
  session_.acknowledger().InProgress(*copy.origin.subscription, copy.origin.stream,
                                     copy.origin.offset);
  session_.Transmit(Publisher::OpenFrames::kKeep);
  return absl::OkStatus();
}

size_t Dispatcher::RunAgain(const std::shared_ptr<MessageCopy>& copy) {
  SubscriptionState& subscription = *copy->origin.subscription;
  if (!subscription.active) return 0;
  // The handle that failed may still be reading the first copy.
  MessageCopy second(copy->message);
  second.message.redelivered_ = true;
  second.message.dispatcher_ = this;
  again_ = copy;
  try {
    subscription.handler(second.message);
  } catch (...) {
    OnThrow(subscription, second.message);
    throw;
  }
  if (std::exchange(again_, nullptr) != nullptr) Ack(*copy).IgnoreError();
  return 1;
}

}  // namespace client

HeldMessage Message::Hold() const {
  if (dispatcher_ != nullptr) return dispatcher_->Hold(*this);
  return {std::make_shared<client::MessageCopy>(*this), false};
}

HeldMessage::HeldMessage(std::shared_ptr<client::MessageCopy> copy, bool open)
    : copy_(std::move(copy)), open_(open) {}

HeldMessage::HeldMessage(HeldMessage&& other) noexcept
    : copy_(std::move(other.copy_)), open_(std::exchange(other.open_, false)) {}

HeldMessage& HeldMessage::operator=(HeldMessage&& other) noexcept {
  HeldMessage taken(std::move(other));
  std::swap(copy_, taken.copy_);
  std::swap(open_, taken.open_);
  return *this;
}

HeldMessage::~HeldMessage() {
  if (open_) GiveBack(absl::ZeroDuration(), "its handle was dropped").IgnoreError();
}

const Message& HeldMessage::operator*() const { return copy_->message; }

namespace {

// Makes the call, if the handle is `open` and the client still there.
template <typename Call>
absl::Status WithDispatcher(const client::MessageCopy* copy, bool open, Call call) {
  if (!open) return absl::FailedPreconditionError("the message is no longer held");
  const std::shared_ptr<client::Dispatcher> dispatcher = copy->origin.dispatcher.lock();
  if (dispatcher != nullptr) return call(*dispatcher);
  return copy->origin.subscription->keeps_unfinished ? client::ClosedError() : absl::OkStatus();
}

}  // namespace

absl::Status HeldMessage::Ack() {
  return WithDispatcher(copy_.get(), std::exchange(open_, false),
                        [&](client::Dispatcher& dispatcher) { return dispatcher.Ack(*copy_); });
}

absl::Status HeldMessage::Nak(absl::Duration delay) {
  return GiveBack(delay, "the member refused it");
}

absl::Status HeldMessage::GiveBack(absl::Duration delay, std::string_view reason) {
  const core::Duration wait = absl::ToChronoNanoseconds(std::max(delay, absl::ZeroDuration()));
  return WithDispatcher(
      copy_.get(), std::exchange(open_, false),
      [&](client::Dispatcher& dispatcher) { return dispatcher.Nak(copy_, wait, reason); });
}

absl::Status HeldMessage::InProgress() {
  return WithDispatcher(copy_.get(), open_, [&](client::Dispatcher& dispatcher) {
    return dispatcher.InProgress(*copy_);
  });
}

}  // namespace xrcbus
