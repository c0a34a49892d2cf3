#include "client/dispatcher.h"

#include <limits>

#include "absl/cleanup/cleanup.h"
#include "proto/stored_subject.h"

namespace xrcbus::client {
namespace {

// While a named consumer holds a message, what comes again is handled again: were that counted as
// done, the broker's place would pass the one that is held.
bool IsRepeat(const SubscriptionState& subscription, proto::Record record) {
  return record.type() == proto::RecordType::kMessage &&
         record.value() <= subscription.seen.At(record.value()) &&
         !(subscription.keeps_unfinished && subscription.holds > 0);
}

}  // namespace

size_t Dispatcher::Run(size_t max_handlers) {
  thread_ = std::this_thread::get_id();
  max_handlers_ = max_handlers;
  job_began_ = core::kNever;
  unconfirmed_ = nullptr;
  // Also if a handler throws.
  const absl::Cleanup finish = [this] {
    thread_ = {};
    in_notice_ = false;
    session_.Transmit(Publisher::OpenFrames::kSend);
    waiter_.Signal();
    DestroyRetired();
  };
  size_t ran = 0;
  for (size_t items = session_.inbox().size(); items > 0 && ran < max_handlers; --items) {
    if (session_.inbox().front().generation != 0) {
      if (!RunFrame(ran)) break;
      if (items > 1) session_.Transmit(Publisher::OpenFrames::kKeep);
      continue;
    }
    in_notice_ = true;
    {
      Inbox::Notice notice = session_.inbox().TakeNotice();
      const Unlocked unlocked(waiter_);
      ran += std::exchange(notice, nullptr)();
    }
    in_notice_ = false;
    job_began_ = core::kNever;
    waiter_.Signal();
  }
  return ran;
}

void Dispatcher::DestroyRetired() {
  if (running() || !session_.subscriptions().has_retired()) return;
  std::vector<std::pair<MessageHandler, SubscribeOptions>> handlers;
  for (const Subscriptions::Pointer& subscription : session_.TakeRetired()) {
    auto& [handler, options] = handlers.emplace_back();
    handler.swap(subscription->handler);
    options.on_gap.swap(subscription->options.on_gap);
    options.on_end.swap(subscription->options.on_end);
    options.on_caught_up.swap(subscription->options.on_caught_up);
  }
  const Unlocked unlocked(waiter_);
  handlers.clear();
}

inline core::RecordReader& Dispatcher::ReaderFor(uint64_t generation, uint16_t stream) {
  const bool known =
      generation == readers_generation_ && stream < readers_.size() && readers_[stream] != nullptr;
  return known ? *readers_[stream] : AddReader(generation, stream);
}

[[gnu::noinline]] core::RecordReader& Dispatcher::AddReader(uint64_t generation, uint16_t stream) {
  if (std::exchange(readers_generation_, generation) != generation) {
    readers_.clear();
    times_ns_.clear();
  }
  if (readers_.size() <= stream) {
    readers_.resize(stream + 1);
    times_ns_.resize(stream + 1);
  }
  const bool present = generation == session_.generation();
  readers_[stream] = std::make_unique<core::RecordReader>(
      present ? session_.info().max_payload : std::numeric_limits<uint32_t>::max());
  return *readers_[stream];
}

bool Dispatcher::RunFrame(size_t& ran) {
  // The inbox may move its items while the client is unlocked.
  const uint64_t generation = session_.inbox().front().generation;
  const uint16_t stream = session_.inbox().front().stream;
  core::Unread unread = session_.inbox().front().unread;
  bool whole = false;
  const absl::Cleanup finish = [&] {
    if (whole) {
      session_.inbox().Pop();
    } else {
      session_.inbox().front().unread = unread;
    }
  };
  core::RecordReader& reader = ReaderFor(generation, stream);
  proto::Record record;
  core::RecordReader::Step step;
  while ((step = reader.Peek(unread, record)) == core::RecordReader::kRecord) {
    if (record.type() == proto::RecordType::kTime) {
      times_ns_[stream] = record.value();
      reader.Pop(unread);
      continue;
    }
    const Subscriptions::Pointer* found = session_.subscriptions().Find(record.subscription());
    if (found == nullptr || !(*found)->active || !(*found)->handler) {
      reader.Pop(unread);
      continue;
    }
    if (ran >= max_handlers_) return false;
    // One that ends meanwhile lives on: it is retired, or has a notice behind this frame.
    SubscriptionState* const subscription = found->get();
    if (subscription->cursor_generation != generation && generation == session_.generation()) {
      // Data can overtake the answer to the subscribe, which a cursor starts from.
      if (!subscription->confirmed && session_.connected()) {
        unconfirmed_ = *found;
        return false;
      }
      subscription->cursor = subscription->confirmed ? subscription->seen : Cursor();
      if (subscription->confirmed) subscription->cursor_generation = generation;
    }
    if (generation >= subscription->repeats_from && IsRepeat(*subscription, record)) {
      if (generation == session_.generation())
        session_.Consumed(*subscription, stream, record.size());
      reader.Pop(unread);
      continue;
    }
    current_ = subscription;
    current_generation_ = generation;
    current_stream_ = stream;
    const bool present = generation == session_.generation();
    added_flags_ = !present && subscription->old_jobs_repeat ? proto::kRedelivered : 0;
    const Inbox::Item& item = session_.inbox().front();
    large_ = item.survives_fork ? item.large : reader.blob();
    const absl::Cleanup end_run = [this] {
      large_.reset();
      ReportProgress(true);
      if (session_.SharesPositions(current_generation_)) current_->seen.Raise(position_);
      position_ = 0;
      if (std::exchange(leaving_, false)) session_.Unsubscribe(*current_);
      current_ = nullptr;
      waiter_.Signal();
    };
    if (record.type() == proto::RecordType::kMessage && subscription->acks && present) {
      ran += RunJobs(*subscription, reader, unread, record, max_handlers_ - ran);
    } else if (record.type() == proto::RecordType::kMessage) {
      ran += RunMessages(*subscription, reader, unread, record, max_handlers_ - ran);
      job_began_ = core::kNever;
    } else {
      const proto::RecordHeader notice = record.header();
      reader.Pop(unread);
      ran += RunNotice(*subscription, notice, generation);
    }
  }
  if (step != core::RecordReader::kEndOfFrame && session_.status().ok()) {
    // Resuming would skip the rest of the frame in silence.
    waiter_.Close(absl::DataLossError("a record from the broker is malformed"));
  }
  whole = true;
  return true;
}

[[gnu::always_inline]] inline void Dispatcher::Begin(SubscriptionState& subscription,
                                                     proto::Record record) {
  const uint64_t position = record.value();
  started_ += record.size();
  position_ = position;
  subscription.cursor.Advance(position);
}

[[gnu::always_inline]] inline void Dispatcher::Call(SubscriptionState& subscription,
                                                    const Message& message) {
  subscription.delivered.store(subscription.delivered.load(std::memory_order_relaxed) + 1,
                               std::memory_order_relaxed);
  try {
    subscription.handler(message);
  } catch (...) {
    OnThrow(subscription, message);
    finished_.store(started_, std::memory_order_relaxed);
    throw;
  }
  finished_.store(started_, std::memory_order_relaxed);
}

[[gnu::always_inline]] inline bool Dispatcher::Handle(SubscriptionState& subscription,
                                                      proto::Record record, Message& message) {
  // All is read before anything is written, which could alias it. Not const: GCC would then build
  // it on the stack, and stall on reading it back.
  proto::MessageParts parts = proto::PartsOf(record);
  Begin(subscription, record);
  message.subject_ = parts.subject;
  message.reply_ = parts.reply;
  message.headers_ = parts.headers;
  message.payload_ = parts.payload;
  message.redelivered_ = ((parts.flags | added_flags_) & proto::kRedelivered) != 0;
  if (!parts.reply.empty()) [[unlikely]] {
    if (!subscription.options.keep_expired &&
        session_.broker_clock().HasExpired(parts.reply, session_.Now())) {
      ++subscription.expired;
      finished_.store(started_, std::memory_order_relaxed);
      return false;
    }
    if (proto::HasStoredSubject(parts.reply))
      proto::ShowStoredSubject(message.subject_, message.reply_, stored_subject_);
    session_.answer_rights().Note(message.reply_);
  }
  Call(subscription, message);
  return true;
}

// `rest` is too short to hold a payload that is over the limit.
[[gnu::noinline]] size_t Dispatcher::RunBare(SubscriptionState& subscription, Message& message,
                                             std::string_view& rest, size_t max_handlers) {
  const char* next = rest.data();
  const char* const end = next + rest.size();
  const absl::Cleanup finish = [&] { rest = {next, end}; };
  size_t left = max_handlers;
  for (; left > 0 && end - next >= ptrdiff_t{proto::kRecordHeaderSize}; --left) {
    const proto::Record record(next);
    const size_t size = record.size();
    const std::string_view subject = record.subject();
    if (!record.is_bare_message() || record.subscription() != subscription.id ||
        size > static_cast<size_t>(end - next) ||
        size < proto::kRecordHeaderSize + subject.size() ||
        !subscription.active.load(std::memory_order_relaxed)) [[unlikely]] {
      break;
    }
    // Each record's place depends on the last one's size, so the processor cannot read ahead.
    __builtin_prefetch(next + 512);
    __builtin_prefetch(next + 576);
    next += size;
    Begin(subscription, record);
    message.subject_ = subject;
    message.payload_ = {subject.end(), next};
    Call(subscription, message);
  }
  return max_handlers - left;
}

size_t Dispatcher::RunMessages(SubscriptionState& subscription, core::RecordReader& reader,
                               core::Unread& unread, proto::Record record, size_t max_handlers) {
  const Unlocked unlocked(waiter_);
  Message message;
  message.cursor_ = &subscription.cursor;
  message.dispatcher_ = this;
  message.time_ns_ = times_ns_[current_stream_];
  if (reader.blob() != nullptr) {
    const absl::Cleanup pop = [&] { reader.Pop(unread); };
    return Handle(subscription, record, message) ? 1 : 0;
  }
  size_t ran = 0;
  do {
    unread.body.remove_prefix(record.size());
    ran += Handle(subscription, record, message) ? 1 : 0;
    if (--max_handlers == 0 || unread.body.empty()) break;
    if (record.is_bare_message() && unread.body.size() <= reader.max_payload()) {
      const size_t more = RunBare(subscription, message, unread.body, max_handlers);
      ran += more;
      max_handlers -= more;
    }
    record = proto::Record(unread.body.data());
  } while (max_handlers > 0 && reader.StartsWithRecord(unread.body) &&
           record.subscription() == subscription.id &&
           record.type() == proto::RecordType::kMessage &&
           subscription.active.load(std::memory_order_relaxed));
  return ran;
}

// The lock is taken between jobs, so that a yield knows exactly which have begun.
size_t Dispatcher::RunJobs(SubscriptionState& member, core::RecordReader& reader,
                           core::Unread& unread, proto::Record record, size_t max_handlers) {
  // The broker hears this often of a frame's jobs, and so can send more meanwhile.
  constexpr core::Duration kTellEvery = std::chrono::microseconds(200);
  if (!session_.acknowledger().Begin(member, current_stream_, record.size())) {
    reader.Pop(unread);
    return 0;
  }
  if (job_began_ == core::kNever) told_at_ = job_began_ = session_.Now();
  // Quick jobs are timed together, for some tens of microseconds. Should they turn slow, the
  // session's next tick ends that.
  const size_t most = std::min<size_t>(max_handlers, 1 + member.window / 128);
  const core::Time tick = session_.next_tick();
  size_t jobs = 0;
  size_t ran = 0;
  do {
    ran += RunMessages(member, reader, unread, record, 1);
    record = proto::Record(unread.body.data());
  } while (++jobs < most && reader.StartsWithRecord(unread.body) &&
           record.type() == proto::RecordType::kMessage && record.subscription() == member.id &&
           member.active && current_generation_ == session_.generation() &&
           session_.next_tick() == tick &&
           session_.acknowledger().Continue(member, current_stream_, record.size()));
  ReportProgress(true);
  const core::Time now = session_.Now();
  const core::Duration took = now - std::exchange(job_began_, now);
  if (member.acks && current_generation_ == session_.generation())
    session_.acknowledger().End(member, jobs, took);
  if (now - told_at_ >= kTellEvery) {
    told_at_ = now;
    session_.Transmit(Publisher::OpenFrames::kKeep);
  }
  return ran;
}

size_t Dispatcher::RunNotice(SubscriptionState& subscription, proto::RecordHeader notice,
                             uint64_t generation) {
  if (notice.type == proto::RecordType::kGap) {
    const Unlocked unlocked(waiter_);
    return session_.ReportGap(subscription,
                              notice.value == proto::kUnknownGap ? Gap{} : Gap{notice.value});
  }
  const bool present = generation == session_.generation();
  if (notice.type == proto::RecordType::kYield && present)
    session_.acknowledger().OnYielded(subscription, current_stream_, notice.flags);
  if (notice.type == proto::RecordType::kCaughtUp && present && subscription.catch_ups_missing == 1)
    subscription.in_snapshot = false;
  // One that started from now has replayed only because the broker restarted.
  if (notice.type == proto::RecordType::kCaughtUp && present &&
      --subscription.catch_ups_missing == 0 &&
      (!std::exchange(subscription.caught_up, true) || subscription.options.from != From::kNow)) {
    const Unlocked unlocked(waiter_);
    return Session::ReportCaughtUp(subscription);
  }
  if (notice.type != proto::RecordType::kEnd) return 0;
  const bool drained = notice.value == static_cast<uint64_t>(proto::EndStatus::kDrained);
  if (drained && (!present || --subscription.ends_missing > 0)) return 0;
  subscription.drained = drained;
  if (drained && subscription.keeps_unfinished && subscription.holds > 0) return 0;
  session_.Unsubscribe(subscription);
  if (drained) return 0;
  const Unlocked unlocked(waiter_);
  if (notice.value == static_cast<uint64_t>(proto::EndStatus::kConsumerTaken)) {
    return session_.ReportEnd(
        subscription,
        absl::AbortedError("its named consumer was taken over or deleted while it was away"));
  }
  if (notice.value == static_cast<uint64_t>(proto::EndStatus::kNotAllowed)) {
    return session_.ReportEnd(
        subscription,
        absl::PermissionDeniedError("its user is no longer allowed to subscribe to it"));
  }
  return session_.ReportEnd(subscription, absl::ResourceExhaustedError(
                                              "too slow: its limit of pending bytes was reached"));
}

bool Dispatcher::LeaveAfterHandler(const SubscriptionState& subscription) {
  if (current_ != &subscription || !subscription.keeps_unfinished) return false;
  return leaving_ = true;
}

void Dispatcher::ReportProgress(bool leaving) {
  const uint64_t handled = leaving ? started_ : finished_.load(std::memory_order_relaxed);
  if (current_ == nullptr || handled <= reported_) return;
  const uint64_t bytes = handled - std::exchange(reported_, handled);
  if (current_generation_ == session_.generation())
    session_.Consumed(*current_, current_stream_, bytes);
}

}  // namespace xrcbus::client
