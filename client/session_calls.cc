// The Session's part in the application's calls, each step that needs no waiting, and what it tells
// the application.

#include <algorithm>

#include "client/session.h"
#include "core/base/check.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::client {
namespace {

// The head of a record that becomes a message when it is committed.
void WritePadding(char* record, const proto::MessageParts& head, size_t payload_size) {
  proto::CopyBytes(head.EncodeHead(record), head.headers);
  proto::Store(record + offsetof(proto::RecordHeader, type), proto::RecordType::kPadding);
  proto::Store(record + offsetof(proto::RecordHeader, size),
               static_cast<uint32_t>(head.head_size() + payload_size));
}

}  // namespace

absl::Status Session::CheckUsable() const {
  XRCBUS_RETURN_IF_ERROR(status_);
  return closing_ ? ClosedError() : terms_.restriction;
}

absl::Status Session::CheckReply(std::string_view reply) const {
  const auto allows = [reply](const std::string& rule) { return core::Matches(rule, reply); };
  if (!terms_.welcome.restricted() || reply.starts_with(core::kInboxPrefix) ||
      std::ranges::any_of(terms_.welcome.may_publish(), allows) ||
      answer_rights_.MayBeAnswer(reply)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      core::Cat("not allowed to ask for an answer on ", core::Quote(reply),
                "; use an inbox, or a subject that this user may publish on"));
}

void Session::OnRightsChanged() {
  subject_checked_ = false;
  allowed_prefix_ = ".";
  answer_rights_.set_needed(terms_.welcome.restricted());
}

absl::Status Session::CheckPublish(std::string_view subject, size_t payload_size) {
  XRCBUS_RETURN_IF_ERROR(CheckUsable());
  if (!subject_checked_ || !proto::SameBytes(subject, subject_)) {
    if (!core::IsSubject(subject)) return core::CheckSubject(subject);
    const auto allows = [subject](const std::string& rule) { return core::Matches(rule, subject); };
    if (terms_.welcome.restricted()) {
      const auto rule = std::ranges::find_if(terms_.welcome.may_publish(), allows);
      const bool listed = rule != terms_.welcome.may_publish().end();
      if (!listed && !answer_rights_.MayBeAnswer(subject))
        return absl::PermissionDeniedError("not allowed to publish on " + core::Quote(subject));
      // With a wildcard before its ">", it is the start of no plain subject either.
      allowed_prefix_.assign(listed && rule->ends_with(".>")
                                 ? std::string_view(*rule).substr(0, rule->size() - 1)
                                 : ".");
    }
    subject_ = subject;
    stream_ = publisher_.sharding().ShardOf(subject);
    subject_checked_ = true;
  }
  if (payload_size <= info_.max_payload) return absl::OkStatus();
  return absl::InvalidArgumentError(core::Cat("the payload of ", payload_size,
                                              " bytes is over the broker's limit of ",
                                              info_.max_payload, " (--max-payload)"));
}

[[gnu::always_inline]] inline Session::Placed Session::Reserve(size_t size, char*& record) {
  XRCBUS_CHECK(subject_checked_);
  record = publisher_.Extend(stream_, size);
  if (record != nullptr) return Placed::kInOpenFrame;
  if (!publisher_.CanOpen(stream_)) return Placed::kNoRoom;
  if (size > publisher_.capacity()) return Placed::kTooLarge;
  record = publisher_.Open(stream_, size);
  return Placed::kInNewFrame;
}

Session::Placed Session::ReserveLarge(const proto::MessageParts& head, size_t payload_size,
                                      bool anywhere, char*& record) {
  const size_t size = head.head_size() + payload_size;
  if (!publisher_.CanOpen(stream_, size)) return Placed::kNoRoom;
  core::Blob blob;
  if (core::IsWorthExposing(head.head_size(), payload_size))
    blob = connection_->AllocateToExpose(head.head_size(), payload_size);
  if (blob == nullptr && !anywhere) return Placed::kTooLarge;
  if (blob == nullptr) blob = std::make_shared_for_overwrite<char[]>(size);
  record = blob.get();
  WritePadding(record, head, payload_size);
  publisher_.ClaimLarge(stream_, blob);
  Transmit(Publisher::OpenFrames::kKeep);  // It gets its key while it is being filled.
  return Placed::kInOwnFrames;
}

Session::Placed Session::Publish(const proto::MessageParts& message) {
  char* record = nullptr;
  Placed placed = Reserve(message.size(), record);
  if (record != nullptr) message.Encode(record);
  if (placed != Placed::kTooLarge) return placed;
  placed = ReserveLarge(message, message.payload.size(), false, record);
  if (record == nullptr) return placed;
  proto::CopyBytes(record + message.head_size(), message.payload);
  Release(record, true);
  return placed;
}

Session::Placed Session::Claim(size_t payload_size, char*& record) {
  const proto::MessageParts head = {.subject = subject_};
  const Placed placed = Reserve(head.head_size() + payload_size, record);
  if (placed == Placed::kTooLarge) return ReserveLarge(head, payload_size, true, record);
  if (record == nullptr) return placed;
  WritePadding(record, head, payload_size);
  publisher_.Claim(stream_);
  return placed;
}

bool Session::Release(char* record, bool commit) {
  if (commit)
    proto::Store(record + offsetof(proto::RecordHeader, type), proto::RecordType::kMessage);
  return publisher_.Release(record);
}

bool Session::Flushed(Publisher::FlushPoint& point) {
  std::vector<size_t> silent;
  const uint64_t session = point.session;
  const bool reached = publisher_.Reached(point, silent);
  for (const size_t stream : silent) credit_->Force(stream, proto::kAckWanted);
  if (session == 0 || session != point.session) Transmit(Publisher::OpenFrames::kSend);
  return reached;
}

absl::Status Session::Subscribe(const Subscriptions::Pointer& subscription) {
  XRCBUS_RETURN_IF_ERROR(CheckUsable());
  if (!subscription->options.consumer.empty()) XRCBUS_RETURN_IF_ERROR(CheckStore());
  subscriptions_.Add(subscription);
  if (terms_.client_opens_streams) credit_->RepeatAccounts(*subscription);
  UpdateHold();
  return absl::OkStatus();
}

void Session::Unsubscribe(SubscriptionState& subscription) {
  subscriptions_.Remove(subscription);
  UpdateHold();
}

Subscriptions::Pointer Session::NewReplySubscription() {
  reply_subscription_ = std::make_shared<SubscriptionState>();
  reply_subscription_->pattern = replies_.pattern();
  return reply_subscription_;
}

void Session::RequestStats() {
  if (std::exchange(stats_wanted_, true)) return;
  stats_.reset();
  proto::Control request;
  request.mutable_get_stats();
  Send(request);
}

// A broker of an earlier release would ignore the name, and keep no place.
absl::Status Session::CheckStore() const {
  if (terms_.welcome.stored_subjects_size() > 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "named consumers need a store; start the broker with --data-dir");
}

Session::ConsumersAnswer Session::RequestConsumers(std::string_view remove) {
  XRCBUS_CHECK(may_request_consumers());
  auto answer = std::make_shared<ConsumersAnswer::element_type>();
  if (const absl::Status status = CheckStore(); !status.ok()) {
    *answer = status;
    return answer;
  }
  proto::Control request;
  request.mutable_get_consumers()->set_remove(std::string(remove));
  Send(request);
  return consumers_ = answer;
}

void Session::AnnounceStoreTrouble() {
  const std::string_view trouble = publisher_.store_trouble();
  // A store that a slow consumer keeps full blocks again and again, which is said once a minute.
  if (trouble.empty() ||
      (trouble == store_trouble_ && Now() < store_trouble_at_ + std::chrono::minutes(1)))
    return;
  store_trouble_ = trouble;
  store_trouble_at_ = Now();
  Announce(Event::Kind::kStoreBlocked, "publishes wait: " + core::Printable(trouble));
}

bool Session::BeginClose() {
  subject_checked_ = false;
  return !std::exchange(closing_, true);
}

void Session::SayGoodbye() {
  said_goodbye_ = true;
  proto::Control goodbye;
  goodbye.mutable_goodbye();
  Send(goodbye);
}

void Session::Close(absl::Status reason) {
  status_.Update(std::move(reason));
  replies_.FailAll(closing_ ? absl::CancelledError("the client was closed") : status_);
}

void Session::Announce(Event::Kind kind, std::string detail) {
  if (!options_.on_event) return;
  inbox_.Add([this, event = Event{kind, std::move(detail)}] {
    options_.on_event(event);
    return 1;
  });
}

size_t Session::ReportGap(SubscriptionState& subscription, Gap gap) const {
  subscription.lost += gap.count.value_or(0);
  if (subscription.options.on_gap) {
    subscription.options.on_gap(gap);
  } else if (options_.on_event) {
    options_.on_event(
        {Event::Kind::kGap,
         core::Cat("the subscription to ", core::Quote(subscription.pattern), " missed ",
                   gap.count ? core::Cat(*gap.count) : "an unknown number of", " messages")});
  }
  return 1;
}

size_t Session::ReportCaughtUp(const SubscriptionState& subscription) {
  if (!subscription.active || !subscription.options.on_caught_up) return 0;
  subscription.options.on_caught_up();
  return 1;
}

size_t Session::ReportEnd(const SubscriptionState& subscription, const absl::Status& reason) const {
  if (subscription.options.on_end) {
    subscription.options.on_end(reason);
  } else if (options_.on_event) {
    options_.on_event(
        {Event::Kind::kSubscriptionEnded,
         core::Cat("the subscription to ", core::Quote(subscription.pattern), " ended: ", reason)});
  }
  return 1;
}

}  // namespace xrcbus::client
