// Who gets a message that needs a decision, and whether its publisher must wait first.

#include <algorithm>

#include "broker/routing/router.h"

namespace xrcbus::broker {
namespace {

// Calls `visit` with the groups of each name.
template <typename Visit>
void ForEachName(const SubjectEntry& entry, Visit visit) {
  const auto* const end = entry.matches.end();
  for (const auto* first = entry.matches.begin() + entry.subscriptions; first != end;) {
    const std::string& name = (*first)->spec().queue;
    const auto* const last = std::find_if(
        first + 1, end, [&](const Follower* group) { return group->spec().queue != name; });
    visit(std::span<Follower* const>(first, last));
    first = last;
  }
}

bool Lists(std::string_view names, std::string_view wanted) {
  for (size_t start = 0; start < names.size();) {
    const size_t end = std::min(names.find(' ', start), names.size());
    if (names.substr(start, end - start) == wanted) return true;
    start = end + 1;
  }
  return false;
}

Fitness FitnessOf(Follower& follower, const Session& from, proto::Record record, bool rivals) {
  if (follower.is_group())
    return static_cast<QueueGroup&>(follower).FitnessFor(from, record, rivals);
  const auto& uplink = static_cast<Subscription&>(follower);
  return uplink.accepting() && !uplink.IsEchoOf(from) ? Fitness::kUplink : Fitness::kUnwilling;
}

}  // namespace

Follower* Router::Choose(std::span<Follower* const> namesakes, const Session& from,
                         proto::Record record) {
  if (from.only_groups && !Lists(*from.only_groups, namesakes[0]->spec().queue)) return nullptr;
  Follower* best = nullptr;
  Fitness best_fitness = Fitness::kUnwilling;
  // Equals take turns, unless that would break the order of a key.
  const uint64_t turn = namesakes.size() > 1 && KeyOf(record) == 0 ? shard_.log.last() : 0;
  for (size_t i = 0; i < namesakes.size(); ++i) {
    Follower* follower = namesakes[namesakes.size() == 1 ? 0 : (turn + i) % namesakes.size()];
    const Fitness fitness = FitnessOf(*follower, from, record, namesakes.size() > 1);
    if (fitness >= best_fitness) continue;
    best = follower;
    best_fitness = fitness;
  }
  return best;
}

bool Router::MustWait(Session& from, const SubjectEntry& entry, proto::Record record) {
  // Every follower is asked, so that their stall timers run together.
  bool wait = false;
  for (size_t i = 0; i < entry.subscriptions; ++i) {
    auto& subscription = AsSubscription(entry.matches[i]);
    if (!subscription.IsEchoOf(from)) wait |= subscription.Holds(from);
  }
  ForEachName(entry, [&](std::span<Follower* const> namesakes) {
    if (Follower* chosen = Choose(namesakes, from, record)) wait |= chosen->Holds(from);
  });
  return wait;
}

bool Router::Distribute(Session& from, const SubjectEntry& entry, const Routed& message) {
  bool taken = false;
  const auto exclude = [this](Follower& follower) {
    if (follower.behind()) excluded_.push_back(&follower);
  };
  for (size_t i = 0; i < entry.subscriptions; ++i) {
    auto& subscription = AsSubscription(entry.matches[i]);
    if (subscription.IsEchoOf(from)) {
      exclude(subscription);
    } else if (subscription.accepting()) {
      subscription.Offer(message);
      if (subscription.behind() && &subscription.session() == &from)
        from.own_copy_at = message.position;
      taken = true;
    }
  }
  ForEachName(entry, [&](std::span<Follower* const> namesakes) {
    Follower* const chosen = Choose(namesakes, from, message.record);
    taken |= chosen != nullptr;
    for (Follower* follower : namesakes) {
      if (follower == chosen && !chosen->is_group()) {
        static_cast<Subscription*>(chosen)->Offer(message);
      } else if (follower != chosen || !static_cast<QueueGroup*>(chosen)->Offer(from, message)) {
        exclude(*follower);
      }
    }
  });
  return taken;
}

Audience Router::AudienceOf(const SubjectEntry& entry) {
  const uint32_t reader = shard_.subjects.IsUncached(entry) ? uncached_reader_ : 0;
  if (excluded_.empty()) return {reader, reader == 0 ? uint8_t{0} : kPrivate};
  if (reader == 0) return {MarkExcluded(), kMarked};
  // The log has no room for both a tag and a mark, so the mark names those that it is for.
  const std::vector<Follower*> left_out = std::exchange(excluded_, {});
  for (Follower* follower : entry.matches) {
    if (follower->behind() && std::ranges::count(left_out, follower) == 0)
      excluded_.push_back(follower);
  }
  return {MarkExcluded(), kMarked | kPrivate};
}

uint32_t Router::MarkExcluded() {
  constexpr size_t kMostRemembered = 1024;
  if (marks_.size() == kMostRemembered) marks_.clear();
  std::vector<uint64_t> serials(excluded_.size());
  std::ranges::transform(excluded_, serials.begin(), &Follower::serial);
  uint32_t& mark = marks_[std::move(serials)];
  while (mark == 0) mark = ++last_mark_;
  for (Follower* follower : excluded_) follower->Mark(mark);
  excluded_.clear();
  return mark;
}

}  // namespace xrcbus::broker
