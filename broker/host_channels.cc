#include "broker/host_channels.h"

namespace xrcbus::broker {

void HostChannels::Contest(const Fabric::Lane& lane, const XrcAddress& address) {
  const auto found = channels_.find({lane.fabric_index, address.domain});
  if (found != channels_.end()) found->second.channel->repair().Contest(address.srq_number);
}

void HostChannels::Join(uint64_t epoch, Session& session, Fabric::Lane& lane,
                        const XrcAddress& address) {
  if (members_.contains(epoch)) return;
  Channel& entry = channels_[{lane.fabric_index, address.domain}];
  if (entry.channel == nullptr) {
    Members& members = *this;
    entry = {
        std::make_unique<xrc::HostChannel>(*lane.device, *lane.cq, *lane.sends, members, shard_),
        &lane};
  }
  members_.emplace(epoch, Member{&entry, {*entry.channel, address.srq_number}, &session, nullptr});
  entry.channel->repair().Join(epoch, address.srq_number);
}

void HostChannels::Leave(uint64_t epoch, std::shared_ptr<void> hold) {
  const auto found = members_.find(epoch);
  if (found == members_.end()) return;
  found->second.session = nullptr;
  found->second.hold = std::move(hold);
  found->second.channel->channel->repair().Leave(epoch);
}

void HostChannels::OnAnswer(uint64_t epoch, const proto::Channel& answer,
                            const absl::StatusOr<verbs::Path>& path, core::Time now) {
  const auto found = members_.find(epoch);
  if (found == members_.end()) return;
  Channel& entry = *found->second.channel;
  by_queue_.erase(entry.lane->Key(entry.channel->queue_id()));
  entry.channel->OnAnswer(epoch, answer, path, now);
  if (entry.channel->queue_id() != 0)
    by_queue_[entry.lane->Key(entry.channel->queue_id())] = &entry;
}

core::Time HostChannels::OnSendCompletion(const Fabric::Lane& lane, const ibv_wc& completion,
                                          core::Time now) {
  const auto found = by_queue_.find(lane.Key(core::SendQueue::IdOf(completion.wr_id)));
  if (found == by_queue_.end()) return core::kNever;
  xrc::HostChannel& channel = *found->second->channel;
  channel.OnCompletion(completion, now);
  return channel.repair().empty() ? now : channel.repair().deadline();
}

core::Time HostChannels::Tick(core::Time now) {
  core::Time next = core::kNever;
  for (auto entry = channels_.begin(); entry != channels_.end();) {
    xrc::HostChannel& channel = *entry->second.channel;
    const uint32_t queue = channel.queue_id();
    channel.Tick(now);
    const bool unused = channel.repair().empty();
    if (unused || channel.queue_id() != queue) by_queue_.erase(entry->second.lane->Key(queue));
    if (unused) {
      earlier_repairs_ += channel.repair().repairs();
      entry = channels_.erase(entry);
    } else {
      next = std::min(next, channel.repair().deadline());
      ++entry;
    }
  }
  return next;
}

uint64_t HostChannels::repairs() const {
  uint64_t total = earlier_repairs_;
  for (const auto& [key, entry] : channels_) total += entry.channel->repair().repairs();
  return total;
}

void HostChannels::Tell(xrc::MemberId member, const proto::Channel& message) {
  Session* session = members_.at(member).session;
  if (session != nullptr && message.step() == proto::Channel::EVICT) session->moving = true;
  tell_(member, message);
}

void HostChannels::Pause(xrc::MemberId member) {
  if (Session* session = members_.at(member).session) session->Pause();
}

void HostChannels::Resume(xrc::MemberId member, uint64_t ack, uint32_t window) {
  Member& entry = members_.at(member);
  entry.session->OnHeader({.window = window, .ack = ack});
  entry.session->Resume(entry.link);
}

void HostChannels::Left(xrc::MemberId member) { members_.erase(member); }

}  // namespace xrcbus::broker
