// How a Session goes on when the broker cannot resume it, as after a restart.
//
// A broker that shuts down hands over: it says which publishes it did not route, and which
// subscriptions it still owed something. The first go to the next broker. A subscription that was
// owed nothing goes on from the next broker's first message, and any other is told of a gap.
//
// A broker with a store has the same id and positions after any restart, even a crash. Publishers
// send again what it had not confirmed, and subscriptions go on after their last message.

#include <algorithm>
#include <utility>
#include <vector>

#include "client/session.h"
#include "core/base/stored_subjects.h"

namespace xrcbus::client {
namespace {

uint64_t RunOf(const proto::Welcome& welcome) {
  return welcome.run_id() != 0 ? welcome.run_id() : welcome.broker_id();
}

}  // namespace

void Session::OnHandover(const proto::Handover& handover) {
  if (handover.stream() >= terms_.welcome.streams()) return;
  handovers_[handover.stream()] = handover;
  for (const uint32_t id : handover.behind()) {
    if (const Subscriptions::Pointer* found = subscriptions_.Find(id)) (*found)->behind = true;
  }
}

void Session::NoteRequestPublished(const std::string& reply, std::string_view subject) {
  replies_.OnPublished(reply,
                       {.ticket = publisher_.PointNow().queued,
                        .stored = core::IsStored(terms_.welcome.stored_subjects(), subject)});
}

void Session::StartGeneration(const proto::Welcome& last) {
  ++generation_;
  subject_checked_ = false;
  const proto::Welcome& welcome = terms_.welcome;
  if (publisher_.StartSession(welcome, handovers_)) {
    Announce(Event::Kind::kPublishesLost,
             "the session ended before the broker acknowledged some publishes");
  }
  if (welcome.broker_id() != last.broker_id()) first_shared_generation_ = generation_;
  const bool successor = std::ranges::count(welcome.predecessors(), RunOf(last)) > 0;
  std::vector<Subscriptions::Pointer> interrupted;
  for (const Subscriptions::Pointer& subscription : subscriptions_.All()) {
    if (subscription->awaited || !subscription->handler) continue;
    // The store keeps such a group's place.
    const SubscribeOptions& options = subscription->options;
    if (!options.queue.empty() && !options.consumer.empty() &&
        welcome.broker_id() == last.broker_id())
      continue;
    const bool whole = successor && WasHandedOver(*subscription);
    subscription->rejoining = whole && !subscription->options.queue.empty();
    subscription->continues = CanContinue(*subscription);
    subscription->handed_over = whole;
    if (subscription->continues)
      subscription->repeats_from = std::min(subscription->repeats_from, generation_);
    if (!whole && !subscription->continues) interrupted.push_back(subscription);
  }
  credit_.emplace(welcome.streams(), baseline());
  // A broker that handed over has delivered the requests that it took, so their answers may come.
  replies_.OnNewSession([&](const Replies::Whereabouts& request) {
    return !handovers_.empty() || publisher_.IsQueued(request.ticket) ||
           (request.stored && welcome.broker_id() == last.broker_id());
  });
  // A broker that ran beside the last one has messages that are older than the interruption.
  const bool newer = RunOf(welcome) != RunOf(last) && terms_.broker_started > alive_at_;
  subscriptions_.StartSession(publisher_.sharding(), welcome.broker_id(), successor || newer);
  AnnounceGaps(std::move(interrupted));
}

bool Session::CanContinue(const SubscriptionState& subscription) const {
  const proto::Welcome& welcome = terms_.welcome;
  if (welcome.stored_subjects_size() == 0 || subscription.seen.broker_id() != welcome.broker_id() ||
      !subscription.options.queue.empty()) {
    return false;
  }
  // Otherwise it needs the last values again.
  return subscription.options.from != From::kLast ||
         (!subscription.in_snapshot &&
          core::IsStored(welcome.stored_subjects(), subscription.pattern));
}

bool Session::WasHandedOver(const SubscriptionState& subscription) {
  for (size_t stream = subscription.streams.first; stream < subscription.streams.end; ++stream) {
    const auto found = handovers_.find(stream);
    if (found == handovers_.end() || credit_->windows()[stream].next() < found->second.end())
      return false;
  }
  return subscription.confirmed && !subscription.behind;
}

void Session::AnnounceGaps(std::vector<Subscriptions::Pointer> interrupted) {
  if (interrupted.empty()) return;
  inbox_.Add([this, all = std::move(interrupted)] {
    size_t ran = 0;
    for (const auto& subscription : all)
      ran += subscription->active ? ReportGap(*subscription, {}) : 0;
    return ran;
  });
}

}  // namespace xrcbus::client
