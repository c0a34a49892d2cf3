// One shard's XRC transport. Each upgraded client sends straight to the shard's SRQ, and is reached
// through the host channel of its domain.

#ifndef XRCBUS_XRC_BROKER_XRC_WORKER_H_
#define XRCBUS_XRC_BROKER_XRC_WORKER_H_

#include <cstdint>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "rc_fallback/broker/rc_worker.h"
#include "xrc/broker/host_channels.h"

namespace xrcbus::xrc {

class XrcWorker final : public rc_fallback::RcWorker {
 public:
  // Commands from the coordinator's thread. Attach follows this one, and Detach undoes both.
  struct AddClient {
    XrcClient client;
  };
  // For one whose handshake failed before Attach.
  struct RemoveClient {
    uint64_t epoch = 0;
  };
  struct ChannelAnswer {
    uint64_t epoch = 0;
    proto::Channel answer;
    absl::StatusOr<verbs::Path> path;  // To the member, with an answer to HELP.
  };

  XrcWorker(const core::BrokerTransport::Context& context, size_t shard,
            const std::shared_ptr<core::Mailbox>& firmware)
      : RcWorker(context, shard, firmware), channels_(context, shard, firmware) {}

  void Handle(AddClient command);
  void Handle(RemoveClient command);
  void Handle(const ChannelAnswer& command);

  Binding Attach(uint64_t epoch, core::StreamEnd& end) override;
  void Open(uint64_t epoch) override { channels_.Join(*clients_.at(epoch)); }
  void Detach(uint64_t epoch, core::Latch sent) override;
  core::Time Tick(core::Time now) override;
  void AddTo(core::TransportStats& stats) const override;

 private:
  void OnOtherCompletion(rc_fallback::ShardQueues& queues, const ibv_wc& completion, core::Time now,
                         Delivered& delivered) override;
  void OnDeviceRemoved(const rc_fallback::ShardQueues& queues) override {
    channels_.OnDeviceRemoved(queues, core::Now());
  }
  // Says whether it was delivered.
  bool OnFrame(const XrcClient& client, std::string_view bytes) const;

  HostChannels channels_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<XrcClient>> clients_;  // By epoch.
  absl::flat_hash_map<uint64_t, const XrcClient*> by_target_;
};

}  // namespace xrcbus::xrc

#endif  // XRCBUS_XRC_BROKER_XRC_WORKER_H_
