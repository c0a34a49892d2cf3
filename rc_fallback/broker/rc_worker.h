// One shard's RC transport: polls its CQ on each device, and carries the connections that have
// their home here. Frames for other shards go on by mail, which is the hop that XRC avoids.

#ifndef XRCBUS_RC_FALLBACK_BROKER_RC_WORKER_H_
#define XRCBUS_RC_FALLBACK_BROKER_RC_WORKER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rc_fallback/broker/rc_peers.h"
#include "rc_fallback/broker/shard_transfers.h"

namespace xrcbus::rc_fallback {

class RcWorker : public core::TransportWorker {
 public:
  // Commands from the coordinator and the firmware thread.
  struct AddDevice {
    std::shared_ptr<DeviceQueues> device;
  };
  // Its connections have ended.
  struct RemoveDevice {
    const DeviceQueues* device = nullptr;
  };
  struct AddPeer {
    uint64_t epoch = 0;
    std::shared_ptr<HomeQueuePair> pair;
  };
  // Its queue pair is in ERR.
  struct RemovePeer {
    uint64_t epoch = 0;
  };

  RcWorker(const core::BrokerTransport::Context& context, size_t shard,
           std::shared_ptr<core::Mailbox> firmware);

  void Handle(AddDevice command);
  void Handle(RemoveDevice command);
  void Handle(AddPeer command) { peers_.Add(command.epoch, std::move(command.pair)); }
  void Handle(RemovePeer command) { peers_.Remove(command.epoch, core::Now()); }

  const core::Recipient<ShardTransfers>& transfers() const { return transfers_.address(); }

  Binding Attach(uint64_t epoch, core::StreamEnd& end) override;
  void Detach(uint64_t epoch, core::Latch sent) override;
  void Forward(core::MailKind kind, uint64_t epoch, std::string_view bytes) final;
  bool Poll(int attempts) final;
  Delivered Deliver(core::Time now) final;
  void Flush() final { peers_.Flush(); }
  void Arm(std::vector<pollfd>& fds) final;
  void Woken(std::span<const pollfd> fds) final;
  core::Time Tick(core::Time now) override { return peers_.Tick(now); }
  void AddTo(core::TransportStats& stats) const override;

 protected:
  // For an upgrade that shares the CQ: a completion that is not of an RC queue pair.
  virtual void OnOtherCompletion(ShardQueues& /*queues*/, const ibv_wc& /*completion*/,
                                 core::Time /*now*/, Delivered& /*delivered*/) {}
  virtual void OnDeviceRemoved(const ShardQueues& /*queues*/) {}
  // Its link is the connection's RC link, if its home is here.
  Binding Bind(uint64_t epoch, core::StreamEnd& end);
  void ReportLost(uint64_t epoch, std::string reason) const;
  static std::string ReceiveFailure(const ibv_wc& completion);

  const core::BrokerTransport::Context& context() const { return context_; }
  size_t shard() const { return shard_; }

 private:
  static constexpr size_t kBatch = 16;

  // A device, and what the last Poll took from its CQ.
  struct Polled {
    std::shared_ptr<DeviceQueues> device;
    ShardQueues* queues;
    int count = 0;
    std::array<ibv_wc, kBatch> completions;
  };

  // These say whether it was data or credit.
  bool OnReceive(ShardQueues& queues, const ibv_wc& completion);
  bool OnFrame(RcPeers::Peer& peer, std::string_view bytes);

  const core::BrokerTransport::Context& context_;
  const size_t shard_;
  const std::shared_ptr<core::Mailbox> firmware_;
  std::vector<Polled> devices_;
  RcPeers peers_;
  ShardTransfers transfers_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_RC_WORKER_H_
