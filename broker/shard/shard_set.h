// The broker's shards, and the budgets that they share. Any thread may post to them.

#ifndef XRCBUS_BROKER_SHARD_SHARD_SET_H_
#define XRCBUS_BROKER_SHARD_SHARD_SET_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "broker/common/memory_pools.h"
#include "broker/shard/shard.h"
#include "broker/store/disk/store.h"
#include "core/base/subject.h"

namespace xrcbus::broker {

class ShardSet {
 public:
  explicit ShardSet(const Options& options);

  absl::Status Start(const std::vector<std::unique_ptr<core::BrokerTransport>>& transports);
  // Each first handles the commands that it has. Later ones are dropped.
  void Stop();

  // The first tells this run of the broker from any other. The second tells its positions from any
  // other's, and is the same unless a store carries them from run to run.
  uint64_t run_id() const { return run_id_; }
  uint64_t broker_id() const { return broker_id_; }
  disk::Store* store() const { return store_.get(); }  // Null with none.
  const core::Sharding& sharding() const { return sharding_; }
  ReplyRights& replies() const { return *replies_; }
  MemoryPools& pools() const { return *pools_; }
  size_t size() const { return shards_.size(); }
  Shard& operator[](size_t index) const { return *shards_[index]; }

  template <typename Command>
  void Broadcast(const Command& command) const {
    for (const auto& shard : shards_) shard->Post(command);
  }
  // Adds every shard's part to `stats`, and calls `done` on some thread.
  void CompleteStats(Stats stats, std::function<void(Stats)> done) const;

 private:
  void OpenSpool(const Options& options);
  void OpenStore(const Options& options);
  absl::Status StartStore();

  const uint64_t run_id_;
  uint64_t broker_id_ = run_id_;
  const core::Sharding sharding_;
  const std::unique_ptr<MemoryPools> pools_;
  const std::unique_ptr<ReplyRights> replies_ = std::make_unique<ReplyRights>(sharding_);
  std::unique_ptr<SpoolDisk> spool_;  // Null with none.
  std::unique_ptr<disk::Store> store_;
  absl::Status open_status_;  // Of those two.
  std::vector<std::unique_ptr<Shard>> shards_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_SHARD_SHARD_SET_H_
