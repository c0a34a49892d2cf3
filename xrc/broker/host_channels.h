// One shard's host channels, and which connection is which member. It belongs to the shard's
// thread.

#ifndef XRCBUS_XRC_BROKER_HOST_CHANNELS_H_
#define XRCBUS_XRC_BROKER_HOST_CHANNELS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "rc_fallback/broker/device_queues.h"
#include "xrc/broker/host_channel.h"

namespace xrcbus::xrc {

// A connection that has upgraded, as one shard knows it.
struct XrcClient {
  core::ReturnPath path;
  rc_fallback::ShardQueues* queues = nullptr;
  uint32_t target_qpn = 0;  // Of the broker's target, which the client sends to.
  std::string domain;       // With `srq_number`, where the client receives.
  uint32_t srq_number = 0;
  core::StreamEnd* end = nullptr;
};

// Members are named by their connection's epoch.
class HostChannels final : private Repair::Members {
 public:
  HostChannels(const core::BrokerTransport::Context& context, uint32_t shard,
               std::shared_ptr<core::Mailbox> firmware)
      : context_(context), shard_(shard), firmware_(std::move(firmware)) {}

  // A client has connected, whether or not it will join.
  void Contest(const XrcClient& client);
  // Data flows once it has synced. Joining twice changes nothing.
  void Join(const XrcClient& client);
  // `sent` is kept until no send to the member is outstanding.
  void Leave(uint64_t epoch, core::Latch sent);

  void OnAnswer(uint64_t epoch, const proto::Channel& answer,
                const absl::StatusOr<verbs::Path>& path, core::Time now);
  // No send on the device will complete.
  void OnDeviceRemoved(const rc_fallback::ShardQueues& queues, core::Time now);
  // These two return when Tick is next due.
  core::Time OnSendCompletion(const rc_fallback::ShardQueues& queues, const ibv_wc& completion,
                              core::Time now);
  core::Time Tick(core::Time now);

  uint64_t repairs() const;

 private:
  struct Channel {
    std::unique_ptr<HostChannel> channel;
    const rc_fallback::ShardQueues* queues = nullptr;
    uint32_t listed_as = 0;  // The id of its send queue in by_queue_.
  };
  struct Membership {
    Channel* channel;
    HostChannel::MemberLink link;
    core::ReturnPath path;
    core::StreamEnd* end;  // Null once it is leaving.
    core::Latch sent;
  };

  void Tell(MemberId member, const proto::Channel& message) override;
  void Pause(MemberId member) override;
  void Resume(MemberId member, uint64_t ack, uint32_t window) override;
  void Left(MemberId member) override;

  const core::BrokerTransport::Context& context_;
  const uint32_t shard_;
  const std::shared_ptr<core::Mailbox> firmware_;
  std::map<std::pair<uint32_t, std::string>, Channel> channels_;  // By device and domain.
  absl::flat_hash_map<uint64_t, Channel*> by_queue_;
  std::map<uint64_t, Membership> members_;
  uint64_t earlier_repairs_ = 0;
};

}  // namespace xrcbus::xrc

#endif  // XRCBUS_XRC_BROKER_HOST_CHANNELS_H_
