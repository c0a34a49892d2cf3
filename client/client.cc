// The public classes: they check arguments, and leave the rest to the Engine.

#include "xrcbus/client.h"

#include "client/engine.h"
#include "core/base/status.h"
#include "core/base/version.h"
#include "proto/headers.h"

namespace xrcbus {
namespace {

using client::DeadlineIn;
using client::Engine;

core::Time DeadlineOrNoWait(absl::Duration timeout) {
  return timeout <= absl::ZeroDuration() ? Engine::kNoWait : DeadlineIn(timeout);
}

absl::StatusOr<std::string> Encode(const Headers* headers, std::string_view key) {
  return headers != nullptr ? proto::EncodeHeaders(*headers, key) : proto::EncodeHeaders({}, key);
}

absl::Status PublishWith(Engine& engine, std::string_view subject, std::string_view payload,
                         const PublishOptions& options, core::Time deadline) {
  if (!options.reply.empty()) XRCBUS_RETURN_IF_ERROR(core::CheckReply(options.reply));
  if (options.headers == nullptr && options.key.empty())
    return engine.Publish({subject, options.reply, {}, payload}, deadline);
  XRCBUS_ASSIGN_OR_RETURN(const std::string headers, Encode(options.headers, options.key));
  return engine.Publish({subject, options.reply, headers, payload}, deadline);
}

absl::Status CheckOptions(const SubscribeOptions& options) {
  XRCBUS_RETURN_IF_ERROR(core::CheckQueueName(options.queue));
  if (options.stall_timeout < absl::ZeroDuration())
    return absl::InvalidArgumentError("the stall timeout is negative");
  if (!options.cursor.empty() && options.from != From::kCursor)
    return absl::InvalidArgumentError("a cursor is given, but `from` is not From::kCursor");
  if (options.time != absl::InfinitePast() && options.from != From::kTime)
    return absl::InvalidArgumentError("a time is given, but `from` is not From::kTime");
  if (options.ack_wait <= absl::ZeroDuration())
    return absl::InvalidArgumentError("ack_wait must be above zero; it may be infinite");
  if (options.max_deliveries == 0)
    return absl::InvalidArgumentError("max_deliveries must be at least 1");
  if (options.keep_expired && !options.queue.empty())
    return absl::InvalidArgumentError("a queue group cannot keep expired requests");
  return absl::OkStatus();
}

// A forked child shares the parent's connection, and has none of its threads. It must not so much
// as destroy the engine.
void LetGo(std::shared_ptr<Engine> engine) {
  if (engine == nullptr) return;
  if (!engine->forked())
    return engine->Close(core::Now() + Engine::kUnattendedClose, false).IgnoreError();
  static auto* const inherited = new std::vector<std::shared_ptr<Engine>>;
  inherited->push_back(std::move(engine));
}

}  // namespace

std::string_view Version() { return core::kVersion; }

absl::Status CheckSubject(std::string_view subject) { return core::CheckSubject(subject); }

absl::Status CheckPattern(std::string_view pattern) { return core::CheckPattern(pattern); }

std::optional<std::string_view> Message::header(std::string_view name) const {
  for (const auto& [key, value] : proto::DecodeHeaders(headers_)) {
    if (key == name) return value;
  }
  return std::nullopt;
}

Headers Message::headers() const {
  const auto views = proto::DecodeHeaders(headers_);
  return {views.begin(), views.end()};
}

std::string Message::key() const { return proto::DecodeKey(proto::FindKey(headers_)); }

absl::Time Message::time() const {
  return time_ns_ == 0 ? absl::InfinitePast() : absl::FromUnixNanos(static_cast<int64_t>(time_ns_));
}

std::string Message::cursor() const { return cursor_->ToString(); }

Subscription::Subscription(std::weak_ptr<Engine> engine,
                           std::shared_ptr<client::SubscriptionState> state)
    : engine_(std::move(engine)), state_(std::move(state)) {}

void Subscription::Unsubscribe() {
  if (const auto engine = engine_.lock()) engine->Unsubscribe(*state_);
}

absl::Status Subscription::Drain(absl::Duration timeout) {
  const auto engine = engine_.lock();
  if (engine == nullptr) return client::ClosedError();
  return engine->Drain(state_.get(), DeadlineIn(timeout));
}

bool Subscription::active() const { return state_->active; }

uint64_t Subscription::delivered() const { return state_->delivered; }

uint64_t Subscription::lost() const { return state_->lost; }

uint64_t Subscription::expired() const { return state_->expired; }

Claim::Claim(std::shared_ptr<Engine> engine, char* record, std::span<char> payload)
    : engine_(std::move(engine)), record_(record), payload_(payload) {}

Claim::Claim(Claim&& other) noexcept = default;

Claim::~Claim() {
  if (engine_ != nullptr) engine_->Release(record_, false).IgnoreError();
}

absl::Status Claim::Commit() {
  if (engine_ == nullptr) return absl::FailedPreconditionError("the claim is already committed");
  payload_ = {};
  return std::exchange(engine_, nullptr)->Release(record_, true);
}

std::shared_ptr<void> Claim::memory() const {
  return engine_ != nullptr ? engine_->MemoryOfClaim(record_) : nullptr;
}

absl::StatusOr<Client> Client::Connect(std::string_view servers, ClientOptions options) {
  XRCBUS_ASSIGN_OR_RETURN(auto engine, Engine::Connect(servers, std::move(options)));
  return Client(std::move(engine));
}

Client::Client(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  if (this != &other) LetGo(std::exchange(engine_, std::move(other.engine_)));
  return *this;
}

Client::~Client() {
  // A handler that is running may still use the client, so it stays whole until that has returned.
  LetGo(engine_);
}

[[gnu::flatten]] absl::Status Client::Publish(std::string_view subject, std::string_view payload) {
  return engine_->Publish(subject, payload);
}

absl::Status Client::Publish(std::string_view subject, std::string_view payload,
                             const PublishOptions& options) {
  return PublishWith(*engine_, subject, payload, options, DeadlineIn(options.timeout));
}

absl::Status Client::TryPublish(std::string_view subject, std::string_view payload,
                                const PublishOptions& options) {
  return PublishWith(*engine_, subject, payload, options, Engine::kNoWait);
}

absl::StatusOr<Claim> Client::ClaimPayload(std::string_view subject, size_t size,
                                           absl::Duration timeout) {
  XRCBUS_ASSIGN_OR_RETURN(char* record, engine_->Claim(subject, size, DeadlineOrNoWait(timeout)));
  return Claim(engine_, record, {record + proto::kRecordHeaderSize + subject.size(), size});
}

absl::Status Client::Flush(absl::Duration timeout) { return engine_->Flush(DeadlineIn(timeout)); }

absl::StatusOr<Subscription> Client::Subscribe(std::string_view pattern, MessageHandler handler,
                                               SubscribeOptions options) {
  XRCBUS_RETURN_IF_ERROR(core::CheckPattern(pattern));
  XRCBUS_RETURN_IF_ERROR(CheckOptions(options));
  if (!handler) return absl::InvalidArgumentError("a subscription needs a handler");
  auto state = std::make_shared<client::SubscriptionState>();
  if (options.from == From::kCursor) {
    XRCBUS_ASSIGN_OR_RETURN(state->start, client::Cursor::Parse(options.cursor));
  }
  state->pattern = pattern;
  state->handler = std::move(handler);
  state->from = options.from;
  state->keeps_unfinished = !options.queue.empty() || !options.consumer.empty();
  state->options = std::move(options);
  XRCBUS_RETURN_IF_ERROR(engine_->Subscribe(state));
  return Subscription(engine_, std::move(state));
}

absl::StatusOr<Reply> Client::Request(std::string_view subject, std::string_view payload,
                                      absl::Duration timeout, const Headers& headers) {
  XRCBUS_ASSIGN_OR_RETURN(std::vector<Reply> replies,
                          Gather(subject, payload, timeout, {.headers = &headers}));
  return std::move(replies.front());
}

absl::StatusOr<std::vector<Reply>> Client::Gather(std::string_view subject,
                                                  std::string_view payload, absl::Duration timeout,
                                                  const RequestOptions& options) {
  XRCBUS_ASSIGN_OR_RETURN(const std::string block, Encode(options.headers, options.key));
  return engine_->Gather({.subject = subject, .headers = block, .payload = payload}, options,
                         DeadlineIn(timeout));
}

absl::Status Client::RequestAsync(std::string_view subject, std::string_view payload,
                                  absl::Duration timeout, ReplyHandler on_reply,
                                  const RequestOptions& options) {
  if (!on_reply) return absl::InvalidArgumentError("the request needs a handler for its reply");
  XRCBUS_ASSIGN_OR_RETURN(const std::string block, Encode(options.headers, options.key));
  return engine_->RequestAsync({.subject = subject, .headers = block, .payload = payload}, options,
                               DeadlineIn(timeout),
                               std::make_shared<ReplyHandler>(std::move(on_reply)));
}

size_t Client::Poll(absl::Duration timeout) { return Poll(timeout, SIZE_MAX); }

// These keep the engine, since a handler may destroy the client.
size_t Client::Poll(absl::Duration timeout, size_t max_handlers) {
  return std::shared_ptr(engine_)->Poll(timeout, max_handlers);
}

absl::Status Client::Drain(absl::Duration timeout) {
  const std::shared_ptr<Engine> engine = engine_;
  const core::Time deadline = DeadlineIn(timeout);
  XRCBUS_RETURN_IF_ERROR(engine->Drain(nullptr, deadline));
  return engine->Close(deadline);
}

int Client::fd() { return engine_->fd(); }

absl::StatusOr<std::string> Client::Stats(absl::Duration timeout) {
  return engine_->Stats(DeadlineIn(timeout));
}

absl::StatusOr<std::vector<ConsumerInfo>> Client::Consumers(absl::Duration timeout) {
  XRCBUS_ASSIGN_OR_RETURN(const proto::Consumers answer,
                          engine_->Consumers({}, DeadlineIn(timeout)));
  std::vector<ConsumerInfo> all;
  all.reserve(answer.entries_size());
  for (const proto::Consumers::Entry& entry : answer.entries())
    all.push_back({entry.name(), entry.pattern(), entry.user(), entry.connected(), entry.lag(),
                   entry.lag_exact()});
  return all;
}

absl::Status Client::DeleteConsumer(std::string_view name, absl::Duration timeout) {
  if (name.empty()) return absl::InvalidArgumentError("the consumer's name is empty");
  return engine_->Consumers(name, DeadlineIn(timeout)).status();
}

ConnectionInfo Client::info() const { return engine_->info(); }

absl::Status Client::status() const { return engine_->status(); }

absl::Status Client::Close(absl::Duration timeout) {
  return std::shared_ptr(engine_)->Close(DeadlineIn(timeout));
}

}  // namespace xrcbus
