// A Client's calls, whose meaning xrcbus/client.h gives. Each takes the Waiter's lock, asks the
// Session to act, and waits for the result. The Engine owns the client's four parts.

#ifndef XRCBUS_CLIENT_ENGINE_H_
#define XRCBUS_CLIENT_ENGINE_H_

#include <unistd.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "client/supervisor.h"

namespace xrcbus::client {

class Engine {
 public:
  // A deadline that means back-pressure at once.
  static constexpr core::Time kNoWait = core::Time::min();
  // For a close that nobody waits on: a destructor's, or a handler's.
  static constexpr core::Duration kUnattendedClose = std::chrono::seconds(5);

  static absl::StatusOr<std::shared_ptr<Engine>> Connect(std::string_view servers,
                                                         ClientOptions options);
  Engine(ClientOptions options, std::shared_ptr<char> send_memory);
  ~Engine();

  // engine_publish.cc
  absl::Status Publish(std::string_view subject, std::string_view payload);
  absl::Status Publish(const proto::MessageParts& message, core::Time deadline);
  // Gives the record, whose payload the caller fills.
  absl::StatusOr<char*> Claim(std::string_view subject, size_t size, core::Time deadline);
  absl::Status Release(char* record, bool commit);
  core::Blob MemoryOfClaim(const char* record);
  absl::Status Flush(core::Time deadline);

  // engine_request.cc
  absl::StatusOr<std::vector<Reply>> Gather(proto::MessageParts message,
                                            const RequestOptions& options, core::Time deadline);
  absl::Status RequestAsync(proto::MessageParts message, const RequestOptions& options,
                            core::Time deadline, const std::shared_ptr<ReplyHandler>& on_reply);

  // engine_close.cc. A null subscription drains them all.
  absl::Status Drain(SubscriptionState* subscription, core::Time deadline);
  // With `finish_requests`, runs the handlers that RequestAsync still has.
  absl::Status Close(core::Time deadline, bool finish_requests = true);

  // engine.cc
  absl::Status Subscribe(const Subscriptions::Pointer& subscription);
  void Unsubscribe(SubscriptionState& subscription);
  size_t Poll(absl::Duration timeout, size_t max_handlers);
  int fd();
  absl::StatusOr<std::string> Stats(core::Time deadline);
  // Lists them, or deletes the one called `remove`.
  absl::StatusOr<proto::Consumers> Consumers(std::string_view remove, core::Time deadline);
  ConnectionInfo info();
  absl::Status status();
  bool forked() const { return getpid() != process_; }

 private:
  using Condition = Waiter::Condition;

  // All of these need the lock. The waits also end when the client is closed.
  absl::Status RunUntil(Condition done, core::Time deadline);  // Runs handlers meanwhile.
  // Until there is a handler to run, or `done()`.
  bool WaitForWork(Condition done, core::Time deadline);
  void RunTimers();
  // Gives up if only this thread could end the wait: by polling, or by committing a claim on
  // `stream`.
  static constexpr size_t kEveryStream = SIZE_MAX;
  absl::Status WaitForBroker(Condition done, core::Time deadline, size_t stream = kEveryStream,
                             Waiter::Haste haste = Waiter::Haste::kSpin);
  bool HasOwnClaim(size_t stream) const;
  // For a wait that is not WaitForBroker, and cannot end while this thread has such a claim.
  absl::Status WaitForOwnClaims(core::Time deadline, size_t stream = kEveryStream);
  // Until the last checked subject's stream can begin a record of `size` in a new frame.
  // Back-pressure if it may not wait.
  absl::Status WaitForRoom(size_t size, Condition or_else, core::Time deadline);
  absl::Status Timeout(const char* what) const;
  absl::Status CheckMayWait(const char* call) const;

  void Remove(SubscriptionState& subscription);

  bool PackAsFavourite(const proto::MessageParts& message);  // Needs the client unlocked.
  absl::Status PublishLocked(const proto::MessageParts& message, core::Time deadline);
  absl::Status Queue(const proto::MessageParts& message, core::Time deadline);
  // After a frame was opened. `under_load` if that was because the last one is full.
  void SendOrPack(bool under_load);
  void SendLarge(bool may_wait);  // After a record was put in frames of its own.
  absl::Status FlushLocked(core::Time deadline);

  // Publishes a request, and gives its reply subject.
  absl::StatusOr<std::string> Ask(proto::MessageParts message, const RequestOptions& options,
                                  core::Time deadline, Replies::Receiver receiver);
  // Needs the client unlocked. Returns how many handlers it ran: one, or none if none is due.
  size_t RunReplyHandler();
  absl::Status Leave(core::Time deadline);

  const std::shared_ptr<char> send_memory_;  // A Claim may outlive the transport.
  Session session_;
  Waiter waiter_;
  Dispatcher dispatcher_;
  Supervisor supervisor_;
  const pid_t process_ = getpid();

  core::Time burst_until_;  // A publish before this is part of a burst, and is packed.
  int sends_since_progress_ = 0;
  struct OpenClaim {
    const char* record;
    std::thread::id maker;
    uint64_t generation;
    size_t stream;
  };
  std::vector<OpenClaim> claims_;
  bool opened_by_claim_ = false;
  uint64_t reported_losses_ = 0;
  uint64_t reported_refusals_ = 0;

  std::thread::id poller_;            // The last thread in Poll.
  std::optional<absl::Status> left_;  // What the first Close found.
  bool close_wanted_ = false;         // A handler has called Close.
  // For a client with jobs: when the last Poll returned, and whether `max_handlers` ended it.
  core::Time left_poll_at_ = core::kNever;
  bool left_poll_full_ = false;

  struct Answer {
    std::shared_ptr<ReplyHandler> handler;
    absl::StatusOr<Reply> reply;
  };
  bool had_inbox_ = false;      // The broker has once allowed the subscription for replies.
  std::deque<Answer> answers_;  // Each has a notice in the inbox.
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_ENGINE_H_
