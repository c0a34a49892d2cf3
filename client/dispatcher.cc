#include "client/dispatcher.h"

#include <limits>

#include "absl/cleanup/cleanup.h"

namespace xrcbus::client {

bool Dispatcher::stalled() const {
  return unconfirmed_ != nullptr && !unconfirmed_->confirmed && unconfirmed_->active &&
         state_.connected();
}

size_t Dispatcher::Run() {
  thread_ = std::this_thread::get_id();
  unconfirmed_ = nullptr;
  // Also if a handler throws; its message then counts as handled.
  const absl::Cleanup finish = [this] {
    thread_ = {};
    in_notice_ = false;
    state_.Transmit(Publisher::Tails::kSend);
    state_.monitor.Signal();
    DestroyRetired();
  };
  size_t ran = 0;
  for (size_t items = state_.inbox.size(); items > 0; --items) {
    if (state_.inbox.front().session != 0) {
      if (!RunFrame(ran)) break;
      if (items > 1) state_.Transmit(Publisher::Tails::kKeep);
      continue;
    }
    in_notice_ = true;
    {
      Inbox::Notice notice = state_.inbox.TakeNotice();
      const Unlocked unlocked(state_.monitor);
      ran += std::exchange(notice, nullptr)();
    }
    in_notice_ = false;
    state_.monitor.Signal();
  }
  return ran;
}

void Dispatcher::DestroyRetired() {
  if (running() || !state_.subscriptions.has_retired()) return;
  std::vector<std::pair<MessageHandler, SubscribeOptions>> doomed;
  for (const Subscriptions::Pointer& subscription : state_.subscriptions.TakeRetired()) {
    auto& [handler, options] = doomed.emplace_back();
    handler.swap(subscription->handler);
    options.on_gap.swap(subscription->options.on_gap);
    options.on_end.swap(subscription->options.on_end);
  }
  const Unlocked unlocked(state_.monitor);
  doomed.clear();
}

core::RecordReader& Dispatcher::ReaderFor(uint64_t session, uint16_t stream) {
  if (std::exchange(readers_session_, session) != session) readers_.clear();
  if (readers_.size() <= stream) readers_.resize(stream + 1);
  std::unique_ptr<core::RecordReader>& reader = readers_[stream];
  if (reader == nullptr) {
    const bool present = session == state_.session;
    reader = std::make_unique<core::RecordReader>(present ? state_.welcome.max_payload()
                                                          : std::numeric_limits<uint32_t>::max());
  }
  return *reader;
}

bool Dispatcher::RunFrame(size_t& ran) {
  // The inbox may move its items while the client is unlocked.
  const uint64_t session = state_.inbox.front().session;
  const uint16_t stream = state_.inbox.front().stream;
  core::Unread unread = state_.inbox.front().unread;
  bool whole = false;
  const absl::Cleanup finish = [&] {
    if (whole) {
      state_.inbox.Pop();
    } else {
      state_.inbox.front().unread = unread;
    }
  };
  core::RecordReader& reader = ReaderFor(session, stream);
  proto::Record record;
  core::RecordReader::Step step;
  while ((step = reader.Peek(unread, record)) == core::RecordReader::kRecord) {
    const Subscriptions::Pointer* found = state_.subscriptions.Find(record.subscription());
    if (found == nullptr || !(*found)->active || !(*found)->handler) {
      reader.Pop(unread);
      continue;
    }
    const Subscriptions::Pointer subscription = *found;
    if (subscription->cursor_session != session && session == state_.session) {
      // Data can overtake the answer to the subscribe, which a cursor starts from.
      if (!subscription->confirmed && state_.connected()) {
        unconfirmed_ = subscription;
        return false;
      }
      subscription->cursor = subscription->confirmed ? subscription->start : Cursor();
      if (subscription->confirmed) subscription->cursor_session = session;
    }
    current_ = subscription.get();
    current_session_ = session;
    current_stream_ = stream;
    const absl::Cleanup end_run = [this] {
      Settle(true);
      current_ = nullptr;
      state_.monitor.Signal();
    };
    if (record.type() == proto::RecordType::kMessage) {
      ran += RunMessages(*subscription, reader, unread, record);
    } else {
      const proto::RecordHeader notice = record.header();
      reader.Pop(unread);
      ran += RunNotice(*subscription, notice, session);
    }
  }
  if (step != core::RecordReader::kEndOfFrame && state_.status.ok()) {
    // Resuming would skip the rest of the frame in silence.
    state_.Close(absl::DataLossError("a record from the broker is malformed"));
    state_.keeper_bell.Ring();
  }
  whole = true;
  return true;
}

[[gnu::always_inline]] inline void Dispatcher::Handle(SubscriptionState& subscription,
                                                      proto::Record record, Message& message) {
  // All is read before anything is written, which could alias it. Not const: GCC would then build
  // it on the stack, and stall on reading it back.
  proto::MessageParts parts = proto::PartsOf(record);
  const uint64_t position = record.value();
  const uint64_t started = started_ + record.size();
  message.subject_ = parts.subject;
  message.reply_ = parts.reply;
  message.headers_ = parts.headers;
  message.payload_ = parts.payload;
  message.redelivered_ = (parts.flags & proto::kRedelivered) != 0;
  subscription.cursor.Advance(position);
  started_ = started;
  subscription.delivered.store(subscription.delivered.load(std::memory_order_relaxed) + 1,
                               std::memory_order_relaxed);
  subscription.handler(message);
  finished_.store(started, std::memory_order_relaxed);
}

size_t Dispatcher::RunMessages(SubscriptionState& subscription, core::RecordReader& reader,
                               core::Unread& unread, proto::Record record) {
  const Unlocked unlocked(state_.monitor);
  Message message;
  message.cursor_ = &subscription.cursor;
  if (reader.blob() != nullptr) {
    const absl::Cleanup pop = [&] { reader.Pop(unread); };
    Handle(subscription, record, message);
    return 1;
  }
  size_t ran = 0;
  std::string_view rest = unread.body;
  do {
    // Each record's place depends on the last one's size, so the processor cannot read ahead.
    __builtin_prefetch(rest.data() + 512);
    __builtin_prefetch(rest.data() + 576);
    rest.remove_prefix(record.size());
    unread.body.remove_prefix(record.size());
    Handle(subscription, record, message);
    ++ran;
    record = proto::Record(rest.data());
  } while (reader.StartsWithRecord(rest) && record.subscription() == subscription.id &&
           record.type() == proto::RecordType::kMessage &&
           subscription.active.load(std::memory_order_relaxed));
  return ran;
}

size_t Dispatcher::RunNotice(SubscriptionState& subscription, proto::RecordHeader notice,
                             uint64_t session) {
  if (notice.type == proto::RecordType::kGap) {
    const Unlocked unlocked(state_.monitor);
    return state_.ReportGap(subscription,
                            notice.value == proto::kUnknownGap ? Gap{} : Gap{notice.value});
  }
  if (notice.type != proto::RecordType::kEnd) return 0;
  const bool drained = notice.value == static_cast<uint64_t>(proto::EndStatus::kDrained);
  if (drained && (session != state_.session || --subscription.ends_missing > 0)) return 0;
  state_.subscriptions.Remove(subscription);
  state_.publisher.Hold(state_.subscriptions.has_unawaited());
  if (drained) return 0;
  const Unlocked unlocked(state_.monitor);
  return state_.ReportEnd(subscription, absl::ResourceExhaustedError(
                                            "too slow: its limit of pending bytes was reached"));
}

void Dispatcher::Settle(bool leaving) {
  const uint64_t handled = leaving ? started_ : finished_.load(std::memory_order_relaxed);
  if (current_ == nullptr || handled <= settled_) return;
  const uint64_t bytes = handled - std::exchange(settled_, handled);
  if (current_session_ == state_.session)
    state_.feedback->Consumed(*current_, current_stream_, bytes);
}

}  // namespace xrcbus::client
