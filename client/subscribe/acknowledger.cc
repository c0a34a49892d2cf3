#include "client/subscribe/acknowledger.h"

#include <algorithm>

namespace xrcbus::client {
namespace {

using proto::RecordType;

// A member asks for this much work ahead, and for more if its application is away between polls.
constexpr core::Duration kHorizon = std::chrono::milliseconds(4);
constexpr core::Duration kLongestAbsence = std::chrono::milliseconds(100);
// A member whose jobs have become this many times slower yields what it asked for before.
constexpr uint64_t kSlowdown = 4;
constexpr size_t kLongestReason = 256;

// Otherwise its group would drop what comes while it has yielded.
bool HasBacklog(const SubscriptionState& member) {
  return member.options.on_slow == SlowPolicy::kCatchUp ||
         member.options.on_slow == SlowPolicy::kBlock;
}

}  // namespace

void Acknowledger::StartSession(CreditReporter& credit) {
  credit_ = &credit;
  members_.clear();
  due_.clear();
}

void Acknowledger::Handled(SubscriptionState& subscription, size_t stream, uint64_t bytes) {
  Account* account = subscription.AccountOn(stream);
  if (account == nullptr) return;
  account->handled += bytes;
  Settle(subscription, stream, *account);
}

void Acknowledger::Hold(SubscriptionState& subscription, size_t stream, uint64_t offset) {
  Account* account = subscription.AccountOn(stream);
  if (account == nullptr) return;
  account->held.insert(account->held.end(), offset);
  if (subscription.acks)
    account->news.push_back(proto::Notice(RecordType::kHeld, subscription.id, offset));
}

void Acknowledger::Ack(SubscriptionState& subscription, size_t stream, uint64_t offset) {
  Account* account = subscription.AccountOn(stream);
  if (account == nullptr) return;
  account->held.erase(offset);
  if (subscription.acks)
    account->news.push_back(proto::Notice(RecordType::kAck, subscription.id, offset));
  Settle(subscription, stream, *account);
}

void Acknowledger::Settle(SubscriptionState& subscription, size_t stream, Account& account) {
  if (subscription.acks) {
    ++news_count_;
    if (!std::exchange(account.due, true))
      due_.emplace_back(subscription.shared_from_this(), stream);
    return;
  }
  const uint64_t consumed =
      account.held.empty() ? account.handled : std::min(account.handled, *account.held.begin());
  if (consumed > account.consumed)
    credit_->Consumed(subscription, stream, consumed - account.consumed);
}

void Acknowledger::Report() {
  for (const auto& [member, stream] : due_) {
    Account& account = *member->AccountOn(stream);
    account.due = false;
    for (const proto::RecordHeader& notice : account.news) credit_->Tell(stream, notice);
    account.news.clear();
    if (account.handled > account.consumed)
      credit_->Consumed(*member, stream, account.handled - account.consumed);
  }
  due_.clear();
}

void Acknowledger::Join(const Pointer& member) {
  std::erase_if(members_, [](const Pointer& each) { return !each->active; });
  members_.push_back(member);
  member->pace = {};
  member->window = member->widest_window = 1;
}

void Acknowledger::Nak(SubscriptionState& member, size_t stream, uint64_t job, core::Duration delay,
                       std::string_view reason) {
  Account* account = member.AccountOn(stream);
  if (account == nullptr) return;
  account->held.erase(job);
  // On the control channel, so that no unsubscribe overtakes it and calls the job done.
  proto::Control message;
  proto::Nak& nak = *message.mutable_nak();
  nak.set_id(member.id);
  nak.set_stream(stream);
  nak.set_job(job);
  nak.set_delay_ms(std::min<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(
                                         std::min<core::Duration>(delay, std::chrono::days(365)))
                                         .count(),
                                     UINT32_MAX));
  nak.set_reason(std::string(reason.substr(0, kLongestReason)));
  send_(message);
}

void Acknowledger::NoteFailing(SubscriptionState& member, size_t stream, uint64_t job) {
  credit_->Tell(stream, proto::Notice(RecordType::kFailing, member.id, job));
  Yield(member);
}

void Acknowledger::InProgress(SubscriptionState& member, size_t stream, uint64_t job) {
  if (member.AccountOn(stream) != nullptr)
    credit_->Tell(stream, proto::Notice(RecordType::kInProgress, member.id, job));
}

bool Acknowledger::Begin(SubscriptionState& member, size_t stream, uint64_t bytes) {
  Account* account = member.AccountOn(stream);
  if (account == nullptr) return true;
  if (!account->yielding) {
    account->begun = account->handled + bytes;
    ++begun_;
    return true;
  }
  // An application that polls less often than this is patient would never get to any job.
  if (std::exchange(stall_unpaid_, false) && std::exchange(begun_at_loss_, begun_) == begun_)
    patience_ = std::min<core::Duration>(2 * patience_, std::chrono::hours(1));
  account->passed_over = true;
  Handled(member, stream, bytes);
  return false;
}

void Acknowledger::End(SubscriptionState& member, uint64_t jobs, core::Duration took) {
  if (last_worker_.get() != &member) last_worker_ = member.shared_from_this();
  member.pace.Add(jobs, took);
  const uint64_t window = member.pace.JobsIn(kHorizon + absence_);
  // Small changes are not worth telling.
  if (4 * window > 3 * member.window && 3 * window < 4 * member.window) return;
  member.window = window;
  member.widest_window = std::max(member.widest_window, window);
  if (member.widest_window > kSlowdown * window && HasBacklog(member)) Yield(member);
  for (size_t stream = member.streams.first; stream < member.streams.end; ++stream)
    SetWindow(member, stream);
}

void Acknowledger::SetWindow(SubscriptionState& member, size_t stream) {
  if (!member.AccountOn(stream)->yielding)
    credit_->Tell(stream, proto::Notice(RecordType::kWindow, member.id, member.window));
}

void Acknowledger::NoteAbsence(core::Duration absence, bool working) {
  if (working && last_worker_ != nullptr) return last_worker_->pace.Add(0, absence);
  absence_ += (std::min(absence, kLongestAbsence) - absence_) / 8;
}

void Acknowledger::Yield(SubscriptionState& member) {
  if (!may_yield_) return;
  member.widest_window = member.window;
  for (size_t stream = member.streams.first; stream < member.streams.end; ++stream) {
    Account& account = *member.AccountOn(stream);
    account.yielding = true;
    proto::RecordHeader notice = proto::Notice(RecordType::kYield, member.id, account.begun);
    notice.flags = ++account.yield_serial;
    credit_->Tell(stream, notice);
  }
}

void Acknowledger::YieldAll() {
  for (const Pointer& member : members_) Yield(*member);
}

void Acknowledger::OnYielded(SubscriptionState& member, size_t stream, uint8_t serial) {
  Account* account = member.AccountOn(stream);
  if (account == nullptr || !account->yielding || serial != account->yield_serial) return;
  account->yielding = account->passed_over = false;
  SetWindow(member, stream);
}

void Acknowledger::Watch(core::Time now, bool inbox_empty, uint64_t taken) {
  const uint64_t progress = taken + begun_;
  if (std::exchange(progress_, progress) != progress || inbox_empty) {
    stalled_ = false;
    waiting_since_ = core::kNever;
  }
  if (inbox_empty) return;
  waiting_since_ = std::min(waiting_since_, now);
  if (stalled_ || !may_yield_ || now - waiting_since_ < patience_) return;
  stalled_ = stall_unpaid_ = true;
  for (const Pointer& member : members_) {
    if (HasBacklog(*member)) Yield(*member);
  }
}

}  // namespace xrcbus::client
