#include "broker/routing/group_table.h"

#include <algorithm>

namespace xrcbus::broker {
namespace {

// These belong to no client, so they have limits of their own.
constexpr size_t kMostVacant = 1024;
constexpr size_t kMostLosses = 1024;

}  // namespace

void GroupTable::Join(Subscription& subscription,
                      const std::shared_ptr<const SubscriptionSpec>& spec) {
  if (subscription.session().info.uplink) {
    ++uplink_members_;
    return shard_.followers.Add(subscription);
  }
  std::unique_ptr<QueueGroup>& group = groups_[KeyOf(subscription)];
  if (group == nullptr) {
    group = std::make_unique<QueueGroup>(shard_, spec, subscription.reader());
    shard_.followers.Add(*group);
    if (group->named()) {
      group->StartFromStore();
    } else if (spec->handed_over && !any_ended_ && !MayHaveHeir(*group)) {
      // The last broker's members come back one by one, and publishers may be earlier.
      group->StartFromFirst();
    }
    const auto loss = std::ranges::find(losses_, spec->queue, &Loss::name);
    if (loss != losses_.end()) {
      subscription.AnnounceGap(loss->count);
      losses_.erase(loss);
    }
  }
  vacant_count_ -= group->vacant.linked();
  group->vacant.Unlink();
  group->Join(subscription);
}

void GroupTable::Leave(Subscription& subscription) {
  if (subscription.member == nullptr) {
    --uplink_members_;
    return shard_.followers.Remove(subscription);
  }
  QueueGroup& group = subscription.member->group;
  group.Leave(subscription);
  if (group.has_members()) return;
  if (group.named()) {
    group.SavePlace();
    return End(group);
  }
  const bool stays = group.backlog() > 0 ? group.lingers() || MayHaveHeir(group)
                                         : group.lingers() && vacant_count_ < kMostVacant;
  if (!stays) return End(group);
  group.expiry = core::After(shard_.now, shard_.limits.resume_window);
  vacant_.PushBack(group.vacant);
  if (++vacant_count_ > 2 * kMostVacant) End(*vacant_.front());
}

bool GroupTable::MayHaveHeir(const QueueGroup& group) const {
  const auto first = groups_.lower_bound({group.spec().queue, {}});
  const auto second = std::next(first);
  return uplink_members_ > 0 ||
         (second != groups_.end() && second->first.first == group.spec().queue);
}

void GroupTable::SavePlaces() {
  for (const auto& [key, group] : groups_) {
    if (group->named()) group->SavePlace();
  }
}

void GroupTable::Expire() {
  constexpr core::Duration kLookAgain = std::chrono::milliseconds(10);
  while (deadline() <= shard_.now) {
    QueueGroup& group = *vacant_.front();
    group.Dissolve();
    if (group.dissolved()) {
      End(group);
    } else {
      group.expiry = shard_.now + kLookAgain;
    }
  }
}

void GroupTable::End(QueueGroup& group) {
  any_ended_ = true;
  if (const uint64_t count = group.backlog() + group.given_up(); count > 0 && !group.named()) {
    shard_.losses[LossReason::kGroupEmpty] += count;
    // Only the SDK's members expect to hear of it.
    if (group.lingers()) {
      const auto known = std::ranges::find(losses_, group.spec().queue, &Loss::name);
      (known != losses_.end() ? *known : losses_.emplace_back(Loss{group.spec().queue})).count +=
          count;
      if (losses_.size() > kMostLosses) losses_.pop_front();
    }
  }
  vacant_count_ -= group.vacant.linked();
  shard_.followers.Remove(group);
  groups_.erase(groups_.find(KeyOf(group)));
}

}  // namespace xrcbus::broker
