// The device as one process sees it.
//
// Locks, outermost first: Node::control, which every set-up call and the device's thread hold; a
// CQ's poll lock or a QP's send lock; a receive queue's lock, or that of the windows; a CQ's
// entry lock. Posting and polling never take the first.

#ifndef SOFTRDMA_QUEUES_NODE_H_
#define SOFTRDMA_QUEUES_NODE_H_

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "softrdma/queues/context.h"
#include "softrdma/queues/memory.h"
#include "softrdma/queues/remote_memory.h"
#include "softrdma/queues/windows.h"
#include "softrdma/shm/arena.h"
#include "softrdma/shm/fabric.h"
#include "softrdma/shm/layout.h"
#include "softrdma/shm/loop.h"
#include "softrdma/shm/targets.h"

namespace softrdma {

class CmId;
class Qp;
class Srq;

inline constexpr uint8_t kPort = 1;
inline constexpr uint16_t kLid = 1;
inline constexpr uint32_t kGidTableSize = 8;
inline constexpr uint32_t kMaxWorkRequests = 32768;
inline constexpr uint32_t kMaxSges = 16;
inline constexpr int kCompletionVectors = 8;
inline constexpr int kMaxCqEntries = (1 << 22) - 1;
inline constexpr uint8_t kMaxReadDepth = 16;

extern ibv_device the_device;

// The port's GID, at whichever index it has now.
ibv_gid PortGid();

// Hands out the lowest free index, so that numbers come back as early as they can.
class IndexPool {
 public:
  explicit IndexPool(uint32_t size) : size_(size) {}

  // Returns kNone when all are taken.
  uint32_t Take() {
    if (returned_.empty()) return next_ < size_ ? next_++ : kNone;
    return returned_.extract(returned_.begin()).value();
  }
  void Return(uint32_t index) { returned_.insert(index); }
  uint32_t in_use() const { return next_ - static_cast<uint32_t>(returned_.size()); }

 private:
  uint32_t size_;
  uint32_t next_ = 0;
  std::set<uint32_t> returned_;
};

class Node final : public Watcher {
 public:
  // Makes the node on first use, and again in a forked child, and then calls `on_start`. Null, with
  // errno set, on failure.
  static Node* Start(void (*on_start)());

  // Null until then.
  static Node* IfStarted();

  // For code that holds one of the node's objects.
  static Node& Get() { return *IfStarted(); }

  Arena& arena() const { return *fabric.self(); }
  Tables& tables() const { return arena().tables(); }
  bool port_down() const { return tables().port_down.load(kRelaxed) != 0; }

  // Has the device's thread look for what senders or pollers have done to this node's queues.
  void RingSelf() { fabric.Ring(arena().id(), kNodeBell); }

  // The rest needs `control`, except for `fabric`, `regions.Allows`, `windows` and the atomics.

  // Never 0, and not repeated for a billion calls.
  uint32_t NextSerial();

  // Counts bytes that a card would pin against the injected limit; false if they do not fit.
  bool Pin(uint64_t& account, uint64_t bytes);

  // Frees a slot, or keeps it back while a sender may still write to it.
  void RetireSlot(Ref ref, size_t size);

  void RaisePortEvent(ibv_event_type type);

  // Lets go of a peer's memory, and of any dead peer's, wherever it is only cached.
  void ForgetPeer(const Arena* peer);

  std::mutex control;
  Loop loop{control};
  Fabric fabric{loop};
  std::optional<Heap> heap;
  Regions regions;
  RemoteRegions remote_regions{fabric};
  Windows windows{fabric, regions};
  Targets targets{loop, fabric};
  IndexPool qp_indexes{kTableSize};
  IndexPool queue_indexes{kTableSize};
  IndexPool cq_indexes{kMaxCqs};
  std::set<Context*> contexts;
  std::set<Qp*> qps;
  std::set<Srq*> srqs;
  std::set<CmId*> cm_ids;
  ibv_context* cm_context = nullptr;  // Shared by all CM ids, and never closed.

  uint64_t registered_bytes = 0;
  uint64_t queue_bytes = 0;
  std::atomic<uint64_t> rnr_waits = 0;
  std::atomic<uint64_t> transport_retries = 0;
  std::atomic<uint64_t> changed_send_buffers = 0;
  std::atomic<uint64_t> read_bytes = 0;

 private:
  int Open();
  void OnReadable() override;
  void OnTimer() override;
  bool IsBeingFilled(Ref slot);

  Fd bell_;
  std::optional<Door> door_;
  uint32_t serial_ = RandomBits();
  std::list<std::pair<Ref, size_t>> held_slots_;
};

// Both need the control mutex, and return null with errno set. The rdma_cm ids share one context,
// and get a new one after the device has been removed and restored.
ibv_context* NewContext(Node& node);
ibv_context* CmContext(Node& node);

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_NODE_H_
