// Runs the application's handlers on what is in the inbox. One thread does so at a time, and the
// client is unlocked for each run of messages of one subscription.

#ifndef XRCBUS_CLIENT_DISPATCHER_H_
#define XRCBUS_CLIENT_DISPATCHER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/waiter.h"

namespace xrcbus::client {

class Dispatcher;

// What a HeldMessage keeps.
struct MessageCopy {
  // If the original lies in `record`, its payload is shared and not copied.
  explicit MessageCopy(const Message& original, core::Blob record = nullptr);

  std::string bytes;
  core::Blob large;
  Cursor cursor;
  Message message;

  struct Origin {
    std::weak_ptr<Dispatcher> dispatcher;
    Subscriptions::Pointer subscription;
    uint64_t generation = 0;  // Zero if no account has it.
    uint16_t stream = 0;
    uint64_t offset = 0;
    uint32_t failures = 0;
  } origin;
};

// Every call needs the lock, unless it says otherwise.
class Dispatcher {
 public:
  Dispatcher(Session& session, Waiter& waiter) : session_(session), waiter_(waiter) {}

  // Whether Run would do anything.
  bool ready() const { return !session_.inbox().empty() && !running() && !stalled(); }
  // Handles what is in the inbox now, up to `max_handlers`, and returns how many handlers it ran.
  size_t Run(size_t max_handlers = SIZE_MAX);
  // Destroys the handlers of subscriptions that have ended, unless a Run will. What they own may
  // call the client as it goes, so the client is unlocked meanwhile.
  void DestroyRetired();

  bool running() const { return thread_ != std::thread::id(); }
  bool in_handler() const { return running() && thread_ == std::this_thread::get_id(); }
  // Whether one of the subscription's handlers may be running.
  bool busy_with(const SubscriptionState& subscription) const {
    return in_notice_ || current_ == &subscription;
  }

  // Brings the running subscription's account up to date, since a run may take long. With
  // `leaving`, which only the dispatching thread may pass, the message in hand counts as handled.
  void ReportProgress(bool leaving = false);
  // From a handler: if the message in hand is the subscription's, and would come again were the
  // handler to throw, unsubscribes once it has returned. False if there is no need to wait.
  bool LeaveAfterHandler(const SubscriptionState& subscription);

  // dispatcher_holds.cc has the calls of Message and HeldMessage, which take the lock themselves.
  // A HeldMessage finds the dispatcher through `self`, for as long as that lives.
  void set_self(std::weak_ptr<Dispatcher> self) { self_ = std::move(self); }
  HeldMessage Hold(const Message& message);
  absl::Status Ack(const MessageCopy& copy);
  absl::Status Nak(const std::shared_ptr<MessageCopy>& copy, core::Duration delay,
                   std::string_view reason);
  absl::Status InProgress(const MessageCopy& copy);

 private:
  bool stalled() const {
    return unconfirmed_ && !unconfirmed_->confirmed && unconfirmed_->active && session_.connected();
  }
  // False if it must wait for the broker's answer to a subscribe.
  bool RunFrame(size_t& ran);
  size_t RunMessages(SubscriptionState& subscription, core::RecordReader& reader,
                     core::Unread& unread, proto::Record record, size_t max_handlers);
  size_t RunJobs(SubscriptionState& member, core::RecordReader& reader, core::Unread& unread,
                 proto::Record record, size_t max_handlers);
  // Goes on from a bare message, which `message` still is, with those that follow it in `rest`.
  size_t RunBare(SubscriptionState& subscription, Message& message, std::string_view& rest,
                 size_t max_handlers);
  // Begin, then Call. False if it is a request that has expired.
  bool Handle(SubscriptionState& subscription, proto::Record record, Message& message);
  void Begin(SubscriptionState& subscription, proto::Record record);
  void Call(SubscriptionState& subscription, const Message& message);
  // While an exception leaves the handler of `message`. The client is unlocked.
  void OnThrow(SubscriptionState& subscription, const Message& message);
  // For a message that comes again from its copy, since the broker cannot send it again.
  size_t RunAgain(const std::shared_ptr<MessageCopy>& copy);
  absl::Status CheckHeld(const MessageCopy& copy) const;
  void Release(SubscriptionState& subscription);
  // Tells the broker now, unless the end of the present Run will.
  void Tell();
  size_t RunNotice(SubscriptionState& subscription, proto::RecordHeader notice,
                   uint64_t generation);
  core::RecordReader& ReaderFor(uint64_t generation, uint16_t stream);
  core::RecordReader& AddReader(uint64_t generation, uint16_t stream);

  Session& session_;
  Waiter& waiter_;
  std::weak_ptr<Dispatcher> self_;
  std::thread::id thread_;
  size_t max_handlers_ = 0;
  bool in_notice_ = false;
  Subscriptions::Pointer unconfirmed_;  // What the front of the inbox waits for.

  uint64_t readers_generation_ = 0;
  std::vector<std::unique_ptr<core::RecordReader>> readers_;  // By stream.
  std::vector<uint64_t> times_ns_;  // Likewise: when the broker received the next message.

  std::string stored_subject_;  // Of the message in the handler, if JetStream delivered that.

  // The present run. The counts are of record bytes, and only ever rise.
  SubscriptionState* current_ = nullptr;
  uint64_t current_generation_ = 0;
  uint16_t current_stream_ = 0;
  uint64_t started_ = 0;   // The dispatching thread's own.
  uint64_t position_ = 0;  // Of its last message. Likewise.
  std::atomic<uint64_t> finished_ = 0;
  uint64_t reported_ = 0;
  core::Blob large_;  // The message in hand, if it has memory of its own that may be kept.
  uint8_t added_flags_ = 0;
  bool leaving_ = false;                 // See LeaveAfterHandler.
  uint64_t held_at_ = UINT64_MAX;        // `finished_` when a message in hand was last held.
  std::shared_ptr<MessageCopy> again_;   // The message in RunAgain, until it is held.
  core::Time job_began_ = core::kNever;  // When the last job of this Run ended, if one has.
  core::Time told_at_;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_DISPATCHER_H_
