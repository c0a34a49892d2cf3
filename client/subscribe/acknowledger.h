// Turns what the application has done with its messages into what the broker is told. It does no
// I/O, and serves one session.
//
// A message's name is its offset: the bytes of messages that came before it for that subscription
// on that stream. An ordinary subscription is consumed up to its first held message. A *member* (of
// a queue group, with a broker that takes acknowledgements) settles each job by itself, asks for
// only as many as it is about to handle, and *yields* those that it has not begun when it stalls:
// it passes over them, and the broker gives them to others.

#ifndef XRCBUS_CLIENT_SUBSCRIBE_ACKNOWLEDGER_H_
#define XRCBUS_CLIENT_SUBSCRIBE_ACKNOWLEDGER_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "client/subscribe/credit_reporter.h"

namespace xrcbus::client {

class Acknowledger {
 public:
  using Pointer = Subscriptions::Pointer;

  // A stream that is not the subscription's is ignored throughout.
  explicit Acknowledger(Subscriptions::Send send) : send_(std::move(send)) {}
  void StartSession(CreditReporter& credit);

  // Handlers have returned for `bytes` more.
  void Handled(SubscriptionState& subscription, size_t stream, uint64_t bytes);
  void Hold(SubscriptionState& subscription, size_t stream, uint64_t offset);
  void Ack(SubscriptionState& subscription, size_t stream, uint64_t offset);

  // The rest is for members.
  void Join(const Pointer& member);
  bool has_members() const { return !members_.empty(); }
  void Nak(SubscriptionState& member, size_t stream, uint64_t job, core::Duration delay,
           std::string_view reason);
  // Before the Nak of a job whose handler threw, which the next jobs could otherwise overtake.
  void NoteFailing(SubscriptionState& member, size_t stream, uint64_t job);
  void InProgress(SubscriptionState& member, size_t stream, uint64_t job);
  // Whether the next job is to be handled. One that was yielded is passed over.
  bool Begin(SubscriptionState& member, size_t stream, uint64_t bytes);
  // For a job that follows the last one that was begun. If false, it is Begin's to judge.
  bool Continue(SubscriptionState& member, size_t stream, uint64_t bytes) {
    Account* account = member.AccountOn(stream);
    if (account == nullptr || account->yielding) return false;
    account->begun += bytes;
    ++begun_;
    return true;
  }
  void End(SubscriptionState& member, uint64_t jobs, core::Duration took);
  // The application was away from Poll. With `working`, that was to do the job that it last took.
  void NoteAbsence(core::Duration absence, bool working);

  void Yield(SubscriptionState& member);
  void YieldAll();
  // The broker's answer, which follows the last job that it took back.
  void OnYielded(SubscriptionState& member, size_t stream, uint8_t serial);
  // A broker that is shutting down could not give the jobs to anyone else.
  void AllowYields(bool allow) { may_yield_ = allow; }
  // At each tick: yields if the inbox has stood still. `taken` counts what has left it.
  void Watch(core::Time now, bool inbox_empty, uint64_t taken);
  bool watching() const { return has_members() && !stalled_; }

  // That jobs are done waits here for Report, so that what their handlers published can go first.
  bool has_news() const { return !due_.empty(); }
  uint64_t news_count() const { return news_count_; }
  void Report();

 private:
  using Account = SubscriptionState::Account;

  void Settle(SubscriptionState& subscription, size_t stream, Account& account);
  void SetWindow(SubscriptionState& member, size_t stream);

  const Subscriptions::Send send_;
  CreditReporter* credit_ = nullptr;
  std::vector<Pointer> members_;
  Pointer last_worker_;
  std::vector<std::pair<Pointer, size_t>> due_;  // With the stream.
  uint64_t news_count_ = 0;
  core::Duration absence_ = {};  // A running mean.

  bool may_yield_ = true;
  uint64_t begun_ = 0;
  uint64_t progress_ = 0;  // At the last Watch.
  core::Time waiting_since_ = core::kNever;
  core::Duration patience_ = std::chrono::milliseconds(50);
  bool stalled_ = false;
  // `begun_` when a stall last made it pass over a job, and whether the present one has yet to.
  uint64_t begun_at_loss_ = UINT64_MAX;
  bool stall_unpaid_ = false;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIBE_ACKNOWLEDGER_H_
