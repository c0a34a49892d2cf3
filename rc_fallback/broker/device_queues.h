// The broker's objects on one RDMA device: for each shard a CQ, an SRQ and their buffers.
//
// A device may have no SRQ, and on iWARP an SRQ that runs empty ends a connection. On those, each
// connection has a short receive queue of its own.

#ifndef XRCBUS_RC_FALLBACK_BROKER_DEVICE_QUEUES_H_
#define XRCBUS_RC_FALLBACK_BROKER_DEVICE_QUEUES_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/rdma/message_memory.h"
#include "core/rdma/receive_pool.h"
#include "core/rdma/send_queue.h"
#include "rc_fallback/broker/make_transport.h"
#include "verbs/cm.h"
#include "verbs/queues.h"

namespace xrcbus::rc_fallback {

class DeviceQueues;

// One shard's part. The pools are its thread's; other threads only make QPs on the queues.
struct ShardQueues {
  // The tags of a CQ's receive pools.
  static constexpr uint32_t kRcTag = 0;
  static constexpr uint32_t kUpgradeTag = 1;

  // QP numbers and send queue ids are unique only on their device.
  uint64_t Key(uint32_t number) const { return uint64_t{device_index} << 32 | number; }

  int Poll(std::span<ibv_wc> completions) {
    const int count = cq->Poll(completions);
    polled += count == std::ssize(completions) ? count : cq->get()->cqe;
    return count;
  }
  // What `polled` will have reached once all that is in the CQ now has been taken.
  uint64_t EndOfCq() const { return polled + cq->get()->cqe; }

  uint64_t polled = 0;  // Completions. A poll that empties the CQ counts as all that it can hold.
  uint32_t device_index = 0;
  DeviceQueues* device = nullptr;
  std::unique_ptr<verbs::CompletionQueue> cq;
  std::unique_ptr<core::SendPool> sends;
  std::unique_ptr<core::ReceivePool> receives;  // These two are null where there is no SRQ.
  std::unique_ptr<verbs::SharedReceiveQueue> srq;
  size_t own_queues = 0;  // Then, how many connections have room in the CQ. The firmware thread's.
  bool removed = false;   // The CQ is polled no more.
};

// A connection's queue pair, with what must outlive it. The firmware thread makes and destroys
// it, and the home shard uses it in between.
struct HomeQueuePair {
  ~HomeQueuePair();

  std::shared_ptr<DeviceQueues> device;
  ShardQueues* queues = nullptr;
  std::unique_ptr<core::ReceivePool> receives;  // Null with an SRQ.
  std::unique_ptr<verbs::QueuePair> qp;
  std::vector<verbs::Window> windows;  // None until it is first sent a descriptor.
};

// Whatever is made on the device shares in owning this.
class DeviceQueues : public std::enable_shared_from_this<DeviceQueues> {
 public:
  virtual ~DeviceQueues() = default;

  // On the device that `id` is bound to. No other DeviceQueues has `index`.
  absl::Status Open(const verbs::CmId& id, const BrokerOptions& options, size_t shards,
                    uint32_t index);

  // Gives one that is ready for the connect request with that `path` to be accepted.
  absl::StatusOr<std::unique_ptr<HomeQueuePair>> Connect(const verbs::Path& path, size_t home,
                                                         const BrokerOptions& options);

  // For the firmware thread.
  struct TrimMessages {
    std::shared_ptr<DeviceQueues> self;
  };
  void Handle(const TrimMessages& /*command*/) { messages_->Trim(); }

  core::MessageMemory& messages() const { return *messages_; }
  verbs::Device& device() const { return *device_; }
  ShardQueues& shard(size_t index) { return shards_[index]; }
  size_t shards() const { return shards_.size(); }

 protected:
  static core::ReceivePool::Shape ReceiveShape(const BrokerOptions& options, uint32_t tag);

 private:
  absl::Status Fill(ShardQueues& queues, const BrokerOptions& options);

  // Not rdma_cm's context, which it closes once the device has gone and no id is bound to it.
  verbs::Owned<ibv_context> context_ = {nullptr, nullptr};
  std::unique_ptr<verbs::Device> device_;
  std::unique_ptr<core::MessageMemory> messages_;
  size_t most_own_queues_ = 0;  // On each shard. Zero where there are SRQs.
  std::vector<ShardQueues> shards_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_DEVICE_QUEUES_H_
