// The broker's memory budgets, each derived here from its option. Safe from any thread.

#ifndef XRCBUS_BROKER_COMMON_MEMORY_POOLS_H_
#define XRCBUS_BROKER_COMMON_MEMORY_POOLS_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "broker/common/options.h"
#include "broker/common/stats.h"
#include "core/memory/connection_memory.h"
#include "core/memory/memory_pool.h"
#include "proto/record.h"

namespace xrcbus::broker {

// The pools that threads share. Each shard has its own part of the other budgets.
class MemoryPools {
 public:
  // A shard's backlog always has room for this many of the largest messages, so that a few frozen
  // clients cannot keep those from the others.
  static constexpr size_t kLargeInBacklog = 8;

  // `options` outlives it.
  explicit MemoryPools(const Options& options)
      : reassembly("reassembly", std::max(options.reassembly_bytes, 2 * LargestRecord(options)),
                   LargestRecord(options)),
        subscriptions("subscription-memory", options.subscription_bytes,
                      options.subscription_bytes / 2),
        gateway("gateway-memory", std::max(options.gateway_bytes, 4 * LargestRecord(options)),
                std::max(options.gateway_bytes / 4, 2 * LargestRecord(options))),
        connections(core::ConnectionMemory::MakePool(options.backlog_bytes)),
        options_(options) {}

  static size_t LargestRecord(const Options& options) {
    return options.max_payload + proto::kMaxRecordOverhead;
  }

  // Every budget's limit, and the use that the shards do not add themselves.
  void AddTo(Stats& stats) const {
    const size_t large = options_.shards * kLargeInBacklog * options_.max_payload;
    stats.pools["backlog"] = {
        .limit = std::max(options_.backlog_bytes, options_.backlog_bytes / 4 * 3 + large)};
    stats.pools["retain"] = {.limit = options_.retain_bytes, .cache = true};
    stats.pools["subject-cache"] = {.limit = options_.subject_cache_bytes, .cache = true};
    stats.pools["conflation"] = {.limit = options_.conflation_bytes};
    stats.pools["large-memory"] = {.limit = options_.large_bytes, .cache = true};
    stats.pools[reassembly.name()] = {.limit = reassembly.limit()};
    for (const core::MemoryPool* pool : {&subscriptions, &gateway, &std::as_const(*connections)})
      stats.pools[pool->name()] = {.used = pool->used(), .limit = pool->limit()};
  }

  core::MemoryPool reassembly;     // Messages larger than a frame, until they are routed.
  core::MemoryPool subscriptions;  // With their index.
  core::MemoryPool gateway;        // The buffers of NATS connections, the uplink and older peers.
  const std::shared_ptr<core::MemoryPool> connections;  // See core::ConnectionMemory.

 private:
  const Options& options_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_COMMON_MEMORY_POOLS_H_
