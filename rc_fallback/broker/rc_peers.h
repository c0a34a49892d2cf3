// The RC queue pairs that have their home on one shard. It belongs to that shard's thread.

#ifndef XRCBUS_RC_FALLBACK_BROKER_RC_PEERS_H_
#define XRCBUS_RC_FALLBACK_BROKER_RC_PEERS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/rdma/transfer_queue.h"
#include "rc_fallback/broker/device_queues.h"
#include "rc_fallback/broker/relay_queue.h"
#include "rc_fallback/rc_link.h"

namespace xrcbus::rc_fallback {

class RcPeers {
 public:
  struct Peer {
    Peer(uint64_t connection_epoch, std::shared_ptr<HomeQueuePair> home, core::FramePool& frames,
         std::shared_ptr<core::MemoryPool> pool);

    size_t waiting_bytes() const { return link.control_backlog() + relay.bytes(); }
    void CountMemory() { memory.Count(sizeof *this + link.memory() + relay.bytes()); }

    const uint64_t epoch;
    ShardQueues& queues;
    std::shared_ptr<HomeQueuePair> pair;
    RcLink link;
    RelayQueue relay;
    core::ConnectionMemory memory;
    std::unique_ptr<core::TransferQueue> transfers;  // Null until the first.
    bool asked_for_windows = false;
    // Set while it carries data. Otherwise all its frames are the coordinator's.
    core::StreamEnd* end = nullptr;
    bool busy = false;  // In busy_.
    bool failed = false;
    core::Time removed = core::kNever;
    std::optional<uint64_t> drained_at;  // A value of `queues.polled`.
  };

  // Told once for each connection that can no longer be used.
  using OnFailure = std::function<void(uint64_t epoch, const std::string& reason)>;
  RcPeers(std::shared_ptr<core::Mailbox> firmware, std::shared_ptr<core::MemoryPool> pool,
          OnFailure on_failure)
      : firmware_(std::move(firmware)),
        pool_(std::move(pool)),
        on_failure_(std::move(on_failure)) {}

  void Add(uint64_t epoch, std::shared_ptr<HomeQueuePair> pair);
  // The QP is in ERR. It lingers, because destroying it at once would lose the SRQ's buffers that
  // it has taken, and let its number be used again while it still has completions.
  void Remove(uint64_t epoch, core::Time now);
  void Fail(Peer& peer, const std::string& reason);

  Peer* Find(uint64_t epoch) const;
  Peer* FindByQp(const ShardQueues& queues, uint32_t qp_number) const;

  void SendControl(uint64_t epoch, std::string_view bytes);
  void Relay(uint64_t epoch, const proto::Frame& frame);
  // The next Flush advances it.
  core::TransferQueue& TransfersOf(Peer& peer);
  // False if the send was not a peer's.
  bool OnSendCompletion(const ShardQueues& queues, const ibv_wc& completion);
  // The next Flush sends what its link has waiting.
  void MarkBusy(Peer& peer);
  void Flush() {
    if (!busy_.empty()) FlushBusy();
  }

  // Has the firmware thread destroy what has lingered enough, and returns when to call again.
  core::Time Tick(core::Time now);

 private:
  // Null if it has failed, or does so now for what it has waiting.
  Peer* FindWithRoom(uint64_t epoch);
  void FlushBusy();

  const std::shared_ptr<core::Mailbox> firmware_;
  const std::shared_ptr<core::MemoryPool> pool_;
  const OnFailure on_failure_;
  core::FramePool frames_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Peer>> by_epoch_;
  absl::flat_hash_map<uint64_t, Peer*> by_qp_;
  absl::flat_hash_map<uint64_t, Peer*> by_queue_;
  std::vector<Peer*> busy_;  // With something to send.
  std::vector<std::unique_ptr<Peer>> lingering_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_RC_PEERS_H_
