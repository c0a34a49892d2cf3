// Memory windows of type 2B. A work request binds a window to part of a region, and to the number
// of its own QP. Peers reach those bytes with the window's key, through that QP alone, until
// another work request invalidates the key or the window is freed.
//
// Thread-safe. Bind and Invalidate make no system call and leave the control mutex alone; the other
// calls need it.

#ifndef SOFTRDMA_QUEUES_WINDOWS_H_
#define SOFTRDMA_QUEUES_WINDOWS_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

#include "softrdma/queues/memory.h"
#include "softrdma/shm/arena.h"
#include "softrdma/shm/fabric.h"
#include "softrdma/shm/layout.h"
#include "softrdma/shm/os.h"

namespace softrdma {

// What IBV_WR_BIND_MW asks for.
struct Binding {
  uint32_t window_key;  // The key that the window has until then.
  uint8_t new_tag;      // The low byte of the key that it has afterwards.
  int access;
  ibv_sge range;  // With the region's local key.
};

class Windows {
 public:
  Windows(Fabric& fabric, Regions& regions) : fabric_(fabric), regions_(regions) {}

  // Returns the new window's key, or 0 if there is no room.
  uint32_t Add(Heap& heap, ibv_pd* pd);
  void Remove(uint32_t key);

  // Both take the QP that has the work request, and return false if they refuse it.
  bool Bind(const ibv_pd* pd, uint32_t qp_number, const Binding& binding);
  bool Invalidate(const ibv_pd* pd, uint32_t qp_number, uint32_t key);

  // Removes a region, unless a window is bound to it.
  bool RemoveRegion(uint32_t local_key);

  uint64_t allocated();
  uint64_t bound();

 private:
  // What the checks rest on. Peers can write to the shared record, but not to this.
  struct Window {
    ibv_pd* pd = nullptr;  // Null while the entry is unused.
    uint32_t key = 0;
    uint32_t region_key = 0;  // 0 while the window is not bound.
    uint32_t qp_number = 0;
  };

  Window* Find(const ibv_pd* pd, uint32_t key);
  void Unbind(Window& window);

  Fabric& fabric_;
  Regions& regions_;
  SpinLock lock_;
  WindowRecord* records_ = nullptr;
  std::vector<Window> windows_;
  std::vector<uint32_t> returned_;
  uint8_t next_tag_ = 0;
  uint64_t bound_ = 0;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_WINDOWS_H_
