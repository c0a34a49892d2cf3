#include "nats/connection.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "nats/encoder.h"

namespace xrcbus::nats {
namespace {

// How long a closed connection waits for its peer to read the rest.
constexpr core::Duration kLinger = std::chrono::seconds(10);
// Operations other than messages that one run handles. Each may cost every shard a command.
constexpr size_t kCommandsPerRun = 128;
// Estimates of what no allocator counts. TLS has a record in each direction, and its own state.
constexpr size_t kObjectBytes = 2048;
constexpr size_t kTlsBytes = size_t{48} << 10;

}  // namespace

Connection::Connection(Context& context, core::Socket socket, Parser parser, OnFinished on_finished)
    : Task(context.loop),
      context_(context),
      stream_(std::move(socket)),
      parser_(parser),
      on_finished_(std::move(on_finished)),
      buffers_(context.gateway.pools().gateway),
      subscription_account_(context.gateway.pools().subscriptions),
      fixed_memory_(buffers_, kObjectBytes),
      now_(core::Now()),
      ping_at_(core::After(now_, context.options.ping_interval)) {
  if (const absl::Status watched = Watch(stream_.fd()); !watched.ok()) {
    end_of_input_ = std::string(watched.message());
  }
  Schedule();
}

Connection::~Connection() { Unwatch(); }

void Connection::Trim() {
  input_.Trim();
  output_.Trim();
}

void Connection::Stop() {
  stopping_ = true;
  Schedule();
}

void Connection::Close(std::string_view error) {
  if (!open()) return;
  if (!error.empty()) WriteError(error, output_);
  state_ = State::kClosing;
  close_by_ = core::Now() + kLinger;
  OnClosed();
  Schedule();
}

void Connection::Abort() {
  Close();
  close_by_ = now_;
}

void Connection::Discard() {
  Abort();
  input_.Consume(input_.bytes().size());
  output_.Consume(output_.size());
  Trim();
  Schedule();
}

absl::Status Connection::Forward(broker::LocalClient& client, const Op& op, std::string_view reply,
                                 uint8_t flags, const broker::OnlyGroups& only_groups) {
  if (op.kind == Op::Kind::kMessage) {
    absl::Status status =
        client.Publish({op.subject, reply, op.headers, op.payload, flags}, only_groups);
    if (status.ok()) fence_.NotePublish();
    return status;
  }
  if (op.kind == Op::Kind::kHead) {
    absl::Status status =
        client.BeginPublish({.subject = op.subject, .reply = reply, .flags = flags},
                            op.headers_size, op.payload_size, only_groups);
    forwarding_ = status.ok();
    return status;
  }
  client.ContinuePublish(op.payload);
  if (op.kind == Op::Kind::kLastPart) {
    forwarding_ = false;
    fence_.NotePublish();
  }
  return absl::OkStatus();
}

absl::Status Connection::Subscribe(broker::LocalClient& client,
                                   const broker::SubscriptionSpec& spec) {
  if (!subscription_account_.HasRoom(spec.pattern.size() + spec.queue.size())) {
    return subscription_account_.Refusal("a subscription");
  }
  absl::Status status = client.Subscribe(spec);
  if (status.ok()) ++unanswered_;
  return status;
}

void Connection::OnSubscribed(uint32_t /*id*/, const std::vector<uint64_t>& /*positions*/) {
  if (unanswered_-- == kMostUnanswered) Schedule();
}

uint64_t Connection::Ping() {
  output_.Append("PING\r\n");
  return ++pings_;
}

std::optional<Op> Connection::Following(const Op& op) const {
  Op next;
  if (!parser_.Next(input_.bytes().substr(op.size), next)) return std::nullopt;
  return next;
}

void Connection::Run(core::Time now) {
  now_ = now;
  const uint32_t events = TakeEvents();
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  readable_ |= hung_up_ || (events & EPOLLIN) != 0;
  heard_ |= !writable_ && (events & EPOLLOUT) != 0;
  writable_ |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;

  const bool delivered = open() && Deliver();
  // A delivery goes out before the cost of a read.
  if (readable_) Write();
  if (stopping_ && delivered && !output_.unfinished()) Close();
  if (open() && !stopping_) Receive();
  if (open()) KeepAlive();
  Write();
  if (open()) AfterWrite(now);
  if (state_ == State::kClosing) Linger();
}

// One read a run, so that a busy peer cannot starve the others.
void Connection::Receive() {
  held_up_ = true;
  if (!HandleInput()) return;
  if (readable_ && end_of_input_.empty()) {
    Read();
    if (!HandleInput()) return;
  }
  held_up_ = false;
  if (!end_of_input_.empty()) return OnEndOfInput(end_of_input_);
  if (readable_) Schedule();
}

// Returns whether the connection is ready for more.
bool Connection::HandleInput() {
  size_t commands = 0;
  for (Op op; input_.bytes().size() >= needed_;) {
    const std::string_view bytes = input_.bytes();
    if (!(missing_ == 0 ? parser_.Next(bytes, op) : Parser::NextPart(bytes, missing_, op))) {
      needed_ = op.size;
      break;
    }
    if ((!Refused(op) && !Handle(op)) || !open()) return false;
    input_.Consume(op.size);
    needed_ = 1;
    if (op.kind == Op::Kind::kMessage) continue;
    if (op.kind == Op::Kind::kPong) pongs_ = std::min(pongs_ + 1, pings_);
    if (op.kind == Op::Kind::kHead) {
      missing_ = op.headers_size + op.payload_size;
    } else if (missing_ > 0) {
      missing_ -= op.payload.size();
    } else if (++commands == kCommandsPerRun) {
      Schedule();
      return false;
    }
  }
  return true;
}

void Connection::StartTls(core::TlsSession session) {
  Write();
  fixed_memory_.Resize(kObjectBytes + kTlsBytes);
  stream_.StartTls(std::move(session));
  readable_ = true;
  Schedule();
}

void Connection::Read() {
  const size_t got = stream_.Read(input_.Room(needed_));
  input_.Fill(got);
  heard_ |= got > 0;
  // Otherwise the socket is empty, and the next byte will bring an event.
  readable_ = hung_up_ || stream_.more();
  if (!stream_.end().empty()) end_of_input_ = stream_.end();
}

void Connection::Write() {
  while (writable_ && (!output_.empty() || stream_.has_unsent())) {
    std::array<iovec, 64> pieces;
    const size_t sent = stream_.Write(std::span(pieces).first(output_.Peek(pieces)));
    output_.Consume(sent);
    // During a handshake the output waits for the peer, and not for the socket.
    writable_ = !stream_.has_unsent() && (sent > 0 || output_.empty() || stream_.handshaking());
    if (sent == 0) return;
  }
}

void Connection::KeepAlive() {
  if (now_ >= ping_at_) {
    ping_at_ = core::After(now_, context_.options.ping_interval);
    Trim();
    const bool excused = held_up_ && writable_;
    if (std::exchange(heard_, false) || excused) pings_out_ = 0;
    if (pings_out_ >= context_.options.max_pings_out) return OnStale();
    if (!excused) {
      ++pings_out_;
      Ping();
    }
  }
  ScheduleBy(ping_at_);
}

// Closing a socket that has unread input resets it, and the peer may then never see our -ERR. So we
// shut our half, and discard input until the peer shuts its own.
void Connection::Linger() {
  const bool written = output_.empty() && !stream_.has_unsent();
  if (written && !std::exchange(write_shut_, true)) stream_.EndWriting();
  if (readable_ && end_of_input_.empty()) {
    input_.Consume(input_.bytes().size());
    needed_ = kLargestWholeMessage;
    Read();
  }
  input_.Consume(input_.bytes().size());
  Trim();
  const bool more_input = readable_ && end_of_input_.empty();
  const bool peer_done = !end_of_input_.empty() || (stopping_ && !more_input);
  if ((written && peer_done) || now_ >= close_by_) {
    state_ = State::kFinished;
    return on_finished_(*this);
  }
  if (more_input) Schedule();
  ScheduleBy(close_by_);
}

}  // namespace xrcbus::nats
