// What the broker holds for one connection outside its session: frames on their way between
// threads, and what its socket or queue pair has not taken yet. All connections share one pool.
//
// Credit bounds the data, but nothing bounds control messages, or the answers to them that a client
// never reads. So a connection that has more waiting than credit explains is ended when it has no
// room in the pool. It can resume, and no other connection pays for it.

#ifndef XRCBUS_CORE_MEMORY_CONNECTION_MEMORY_H_
#define XRCBUS_CORE_MEMORY_CONNECTION_MEMORY_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "core/base/text.h"
#include "core/memory/memory_pool.h"

namespace xrcbus::core {

class ConnectionMemory {
 public:
  // More than a window of frames in either direction.
  static constexpr size_t kWithinCredit = size_t{1} << 20;

  static std::shared_ptr<MemoryPool> MakePool(size_t backlog_bytes = 0) {
    const size_t limit = std::max(backlog_bytes / 2, 32 * kWithinCredit);
    return std::make_shared<MemoryPool>("connection-buffers", limit, limit / 8);
  }

  explicit ConnectionMemory(std::shared_ptr<MemoryPool> pool) : pool_(std::move(pool)) {}

  // What its buffers take now, used or not.
  void Count(size_t bytes) { lease_.Resize(bytes); }
  // Whether more may be added for a connection that has `waiting` bytes in those buffers. If not,
  // it is ended, for the reason that Overrun gives.
  bool MayAdd(size_t waiting) const { return waiting <= kWithinCredit || account_.HasRoom(0); }
  std::string Overrun() const { return "it asks for more than it reads: " + Limit(); }
  // The same where several connections share the buffers.
  bool MayAddToShared(size_t waiting) const {
    return waiting <= kWithinCredit ||
           (waiting <= pool_->share() / 2 && pool_->used() <= pool_->limit() / 4 * 3);
  }
  // The end of a reason for ending the connection.
  std::string Limit() const {
    return Cat("one client may have ", pool_->share(), " bytes of the broker's ", pool_->name(),
               ", and less when those are short; see --backlog");
  }

 private:
  const std::shared_ptr<MemoryPool> pool_;
  MemoryAccount account_{*pool_};
  MemoryLease lease_{account_};
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_MEMORY_CONNECTION_MEMORY_H_
