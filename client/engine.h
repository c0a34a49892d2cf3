// What a Client does. xrcbus/client.h gives the meaning of each call; each takes the lock.

#ifndef XRCBUS_CLIENT_ENGINE_H_
#define XRCBUS_CLIENT_ENGINE_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "absl/functional/function_ref.h"
#include "client/dispatcher.h"
#include "client/keeper.h"
#include "client/state.h"

namespace xrcbus::client {

class Engine {
 public:
  // A deadline that means back-pressure at once.
  static constexpr core::Time kNoWait = core::Time::min();

  static absl::StatusOr<std::shared_ptr<Engine>> Connect(std::string_view servers,
                                                         ClientOptions options);
  Engine(ClientOptions options, std::shared_ptr<verbs::Pages> pages);
  ~Engine();

  // engine_publish.cc
  absl::Status Publish(std::string_view subject, std::string_view payload);
  absl::Status Publish(const proto::MessageParts& message, core::Time deadline);
  // Gives the record, whose payload the caller fills.
  absl::StatusOr<char*> Claim(std::string_view subject, size_t size, core::Time deadline);
  absl::Status Release(char* record, bool commit);
  absl::Status Flush(core::Time deadline);
  absl::StatusOr<Reply> Request(proto::MessageParts message, core::Time deadline);

  // engine.cc
  absl::Status Subscribe(const Subscriptions::Pointer& subscription);
  void Unsubscribe(SubscriptionState& subscription);
  // Null drains them all.
  absl::Status Drain(SubscriptionState* subscription, core::Time deadline);
  size_t Poll(absl::Duration timeout);
  int fd();
  absl::StatusOr<std::string> Stats(core::Time deadline);
  ConnectionInfo info();
  absl::Status status();
  absl::Status Close(core::Time deadline);
  // For the Client's destructor. False in a forked child, which must leave everything alone.
  bool Abandon();

 private:
  using Condition = absl::FunctionRef<bool()>;

  // All of these need the lock. The waits also end when the client is closed.
  bool Wait(Condition done, core::Time deadline, State::Purpose purpose = State::Purpose::kOther);
  void Sleep(core::Time deadline, State::Purpose purpose);
  // Runs handlers meanwhile.
  absl::Status RunUntil(Condition done, core::Time deadline);
  // Gives up if only this thread could end the wait, by polling.
  absl::Status WaitForBroker(Condition done, core::Time deadline);
  absl::Status Timeout(const char* what) const;
  absl::Status CheckMayWait(const char* call) const;
  absl::Status CheckMayUse() const;

  absl::Status SubscribeLocked(const Subscriptions::Pointer& subscription, core::Time deadline);
  void Remove(SubscriptionState& subscription);
  absl::Status DrainLocked(SubscriptionState* subscription, core::Time deadline);

  absl::Status CheckSubject(std::string_view subject);
  bool Pack(const proto::MessageParts& message);
  absl::Status PublishLocked(const proto::MessageParts& message, core::Time deadline);
  absl::Status Queue(const proto::MessageParts& message, core::Time deadline);
  // After a frame was opened. `under_load` if that was because the last one is full.
  void SendOrPack(bool under_load);
  bool Flushed(Publisher::Mark& mark);
  absl::Status FlushLocked(core::Time deadline);

  State state_;
  Dispatcher dispatcher_;
  Keeper keeper_;
  const core::Duration spin_;
  const pid_t process_;

  // The last subject that was checked, its stream, and the session that it holds for.
  std::string subject_;
  size_t stream_ = 0;
  uint64_t subject_session_ = 0;
  core::Time burst_until_;  // A publish before this is part of a burst, and is packed.
  int sends_since_progress_ = 0;
  bool opened_by_claim_ = false;
  uint64_t reported_losses_ = 0;

  std::thread::id poller_;  // The last thread in Poll.
  bool quiet_ = false;      // The last wait ran out, so the next does not spin.
  bool close_wanted_ = false;
  bool closing_ = false;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_ENGINE_H_
