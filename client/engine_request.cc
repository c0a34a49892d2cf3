// Requests: those that wait for their answers, and those whose answers go to a handler.

#include <utility>

#include "client/engine.h"
#include "core/base/status.h"

namespace xrcbus::client {

absl::StatusOr<std::string> Engine::Ask(proto::MessageParts message, const RequestOptions& options,
                                        core::Time deadline, Replies::Receiver receiver) {
  if (options.replies == 0)
    return absl::InvalidArgumentError("a request must want at least one reply");
  XRCBUS_RETURN_IF_ERROR(session_.CheckPublish(message.subject));
  // Publishes wait in the client until the broker has this.
  if (session_.reply_subscription() == nullptr || !session_.reply_subscription()->active)
    XRCBUS_RETURN_IF_ERROR(session_.Subscribe(session_.NewReplySubscription()));
  const Subscriptions::Pointer inbox = session_.reply_subscription();
  // The first request waits for it, so that one whose answer could never come is not sent.
  const auto known = [&] { return had_inbox_ || inbox->confirmed || !inbox->active; };
  if (options.may_wait && !dispatcher_.in_handler() && !waiter_.Wait(known, deadline))
    return Timeout("the request");
  XRCBUS_RETURN_IF_ERROR(inbox->refusal);
  if (!inbox->active) return ClosedError();
  had_inbox_ = had_inbox_ || inbox->confirmed;

  std::string reply = session_.ExpectReplies(std::move(receiver), options.replies, deadline);
  message.reply = reply;
  message.flags = proto::kWantsResponder;
  absl::Status published = session_.Pack(message)
                               ? absl::OkStatus()
                               : PublishLocked(message, options.may_wait ? deadline : kNoWait);
  if (published.ok()) session_.NoteRequestPublished(reply, message.subject);
  // If it has timed out meanwhile, on another thread, the receiver has the error already.
  if (published.ok() || !session_.ForgetReply(reply)) return reply;
  return published;
}

absl::StatusOr<std::vector<Reply>> Engine::Gather(proto::MessageParts message,
                                                  const RequestOptions& options,
                                                  core::Time deadline) {
  const std::lock_guard lock(waiter_);
  XRCBUS_RETURN_IF_ERROR(CheckMayWait("Request"));
  if (!claims_.empty()) {
    XRCBUS_RETURN_IF_ERROR(
        WaitForOwnClaims(deadline, session_.publisher().sharding().ShardOf(message.subject)));
  }
  std::vector<Reply> answers;
  absl::Status failure;
  bool over = false;
  const auto receive = [&](absl::StatusOr<Reply> answer, bool last) {
    failure = answer.status();
    if (answer.ok()) answers.push_back(*std::move(answer));
    over = last;
  };
  burst_until_ = {};
  XRCBUS_ASSIGN_OR_RETURN(const std::string reply, Ask(message, options, deadline, receive));
  waiter_.Wait([&] { return over; }, deadline);
  session_.ForgetReply(reply);
  if (!answers.empty()) return answers;
  return failure.ok() || absl::IsDeadlineExceeded(failure) || absl::IsCancelled(failure)
             ? Timeout("the request")
             : failure;
}

absl::Status Engine::RequestAsync(proto::MessageParts message, const RequestOptions& options,
                                  core::Time deadline,
                                  const std::shared_ptr<ReplyHandler>& on_reply) {
  const std::lock_guard lock(waiter_);
  // The last answer takes the handler along, so that it is destroyed with the client unlocked.
  const auto receive = [this, handler = on_reply](absl::StatusOr<Reply> answer, bool /*last*/) {
    answers_.push_back({handler, std::move(answer)});
    session_.inbox().Add([this] { return RunReplyHandler(); });
  };
  absl::Status asked = Ask(message, options, deadline, receive).status();
  waiter_.Signal();  // It has set a timer.
  return asked;
}

size_t Engine::RunReplyHandler() {
  std::unique_lock lock(waiter_);
  if (answers_.empty()) return 0;
  Answer answer = std::move(answers_.front());
  answers_.pop_front();
  lock.unlock();
  (*answer.handler)(std::move(answer.reply));
  return 1;
}

}  // namespace xrcbus::client
