// RDMA READ and WRITE. A node lists in its tables the regions that peers may reach. A requester
// checks the key there, and has the kernel copy between the two processes. So, as with a card,
// there is one copy, and the responder need not be running.

#ifndef SOFTRDMA_QUEUES_REMOTE_MEMORY_H_
#define SOFTRDMA_QUEUES_REMOTE_MEMORY_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <vector>

#include "softrdma/shm/arena.h"
#include "softrdma/shm/fabric.h"

namespace softrdma {

inline constexpr int kRemoteAccess = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

// Opens a record to peers, and closes it. Once Revoke returns, nothing is written under the
// record's key, and no read with it succeeds.
void Grant(RegionRecord& record, uint32_t key, uint32_t pd, uint64_t start, uint64_t length,
           int access);
void Revoke(Fabric& fabric, RegionRecord& record);

// Tells peers which process has the memory of this node, whose tables these are.
void PublishOwner(Tables& tables);

// The owner's side. It needs the control mutex.
class RemoteRegions {
 public:
  explicit RemoteRegions(Fabric& fabric) : fabric_(fabric) {}

  // Returns the remote key, or 0 if the table is full.
  uint32_t Add(uint32_t pd, uint64_t start, uint64_t length, int access);
  void Remove(uint32_t key);

 private:
  Fabric& fabric_;
  std::vector<uint32_t> returned_;
  uint32_t next_ = 0;
  uint32_t generation_ = 0;
};

// The far end of a READ or a WRITE.
struct RemoteAddress {
  uint64_t address;
  uint32_t key;
  int access;  // IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE.
};

// The QP through which a READ or a WRITE arrives, and the protection domain that it is checked in.
struct Responder {
  uint32_t qp_number;
  uint32_t pd;
};

// The requester's side. Not thread-safe.
class RemoteCopier {
 public:
  enum class Result {
    kDone,
    kDenied,       // The key, its domain, its rights or its bounds.
    kBusy,         // Too many others are writing there. Nothing was done.
    kUnreachable,  // The kernel does not let this process at the owner's memory, or that has gone.
  };

  explicit RemoteCopier(Fabric& fabric) : fabric_(fabric) {}

  // Whether the kernel lets this process at the memory of that node.
  bool CanReach(const Arena& owner);

  // `length` is the sum of `parts`.
  Result Copy(Arena& owner, const Responder& responder, const RemoteAddress& far,
              std::span<const ibv_sge> parts, uint32_t length);

 private:
  Result Transfer(const RemoteAddress& far, std::span<const ibv_sge> parts, uint32_t length) const;

  Fabric& fabric_;
  NodeId node_ = 0;  // The last owner, and its process.
  pid_t process_ = 0;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_REMOTE_MEMORY_H_
