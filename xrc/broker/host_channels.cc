#include "xrc/broker/host_channels.h"

namespace xrcbus::xrc {

void HostChannels::Contest(const XrcClient& client) {
  const auto found = channels_.find({client.queues->device_index, client.domain});
  if (found != channels_.end()) found->second.channel->repair().Contest(client.srq_number);
}

void HostChannels::Join(const XrcClient& client) {
  const uint64_t epoch = client.path.epoch;
  if (members_.contains(epoch)) return;
  rc_fallback::ShardQueues& queues = *client.queues;
  Channel& entry = channels_[{queues.device_index, client.domain}];
  if (entry.channel == nullptr) {
    Members& members = *this;
    const HostChannel::Context context = {
        {queues.device->shared_from_this(), &queues.device->device()},
        *queues.cq,
        *queues.sends,
        context_.shards[shard_],
        firmware_};
    entry = {std::make_unique<HostChannel>(context, members, shard_), &queues};
  }
  members_.emplace(
      epoch, Membership{&entry, {*entry.channel, client.srq_number}, client.path, client.end});
  entry.channel->repair().Join(epoch, client.srq_number);
}

void HostChannels::Leave(uint64_t epoch, core::Latch sent) {
  const auto found = members_.find(epoch);
  if (found == members_.end()) return;
  found->second.end = nullptr;
  found->second.sent = std::move(sent);
  found->second.channel->channel->repair().Leave(epoch);
}

void HostChannels::OnAnswer(uint64_t epoch, const proto::Channel& answer,
                            const absl::StatusOr<verbs::Path>& path, core::Time now) {
  const auto found = members_.find(epoch);
  if (found == members_.end()) return;
  found->second.channel->channel->OnAnswer(epoch, answer, path, now);
}

void HostChannels::OnDeviceRemoved(const rc_fallback::ShardQueues& queues, core::Time now) {
  for (const auto& [key, entry] : channels_) {
    if (entry.queues == &queues && !entry.channel->repair().empty())
      entry.channel->repair().OnCompletion("the device has been removed", now);
  }
}

core::Time HostChannels::OnSendCompletion(const rc_fallback::ShardQueues& queues,
                                          const ibv_wc& completion, core::Time now) {
  const auto found = by_queue_.find(queues.Key(core::SendQueue::IdOf(completion.wr_id)));
  if (found == by_queue_.end()) return core::kNever;
  HostChannel& channel = *found->second->channel;
  if (channel.queue_id() != found->second->listed_as) return core::kNever;
  channel.OnCompletion(completion, now);
  return channel.repair().empty() ? now : channel.repair().deadline();
}

core::Time HostChannels::Tick(core::Time now) {
  core::Time next = core::kNever;
  for (auto entry = channels_.begin(); entry != channels_.end();) {
    HostChannel& channel = *entry->second.channel;
    channel.Tick(now);
    if (channel.repair().empty()) {
      by_queue_.erase(entry->second.queues->Key(entry->second.listed_as));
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

void HostChannels::Tell(MemberId member, const proto::Channel& message) {
  const Membership& entry = members_.at(member);
  if (message.step() == proto::Channel::EVICT) entry.end->ExpectReconnect();
  proto::Control control;
  *control.mutable_channel() = message;
  entry.path.Send(control);
}

void HostChannels::Pause(MemberId member) {
  if (core::StreamEnd* end = members_.at(member).end) end->Pause();
}

void HostChannels::Resume(MemberId member, uint64_t ack, uint32_t window) {
  Membership& entry = members_.at(member);
  // Nothing is sent on a new queue before this.
  Channel& channel = *entry.channel;
  by_queue_.erase(channel.queues->Key(channel.listed_as));
  channel.listed_as = channel.channel->queue_id();
  by_queue_[channel.queues->Key(channel.listed_as)] = &channel;
  entry.end->Resume(entry.link, ack, window);
}

void HostChannels::Left(MemberId member) { members_.erase(member); }

}  // namespace xrcbus::xrc
