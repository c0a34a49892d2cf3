// A large message that came as a descriptor, while the broker reads its payload. It takes its part
// of the reassembly pool only for as long as that lasts, and so may use all of the pool.

#ifndef XRCBUS_BROKER_ROUTING_DOWNLOAD_H_
#define XRCBUS_BROKER_ROUTING_DOWNLOAD_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "broker/routing/shard_state.h"
#include "core/stream/one_sided.h"

namespace xrcbus::broker {

class Download {
 public:
  // Null if the pool has no room for it yet.
  static std::unique_ptr<Download> Start(ShardState& shard, core::OneSided& publisher,
                                         const proto::Described& described) {
    std::unique_ptr<Download> download(new Download(shard, described.record().size()));
    if (core::MemoryPool* const pool = shard.limits.reassembly) {
      download->lease_ = core::MemoryLease(download->account_.emplace(*pool));
      if (!download->lease_.TryGrow(download->size_, pool->limit())) return nullptr;
    }
    download->transfer_ = publisher.Fetch(described);
    return download;
  }
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download() { shard_.upload_memory_bytes -= size_; }

  // Null until it is whole.
  core::Blob record() const {
    return transfer_->state == core::Transfer::State::kDone ? transfer_->record : nullptr;
  }

 private:
  Download(ShardState& shard, size_t size) : shard_(shard), size_(size) {
    shard_.upload_memory_bytes += size_;
  }

  ShardState& shard_;
  const size_t size_;
  std::optional<core::MemoryAccount> account_;
  core::MemoryLease lease_;
  std::shared_ptr<core::Transfer> transfer_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_DOWNLOAD_H_
