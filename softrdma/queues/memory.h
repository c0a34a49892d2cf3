// Protection domains, memory regions and XRC domains. Registering pins nothing: it only records
// what work requests may name.

#ifndef SOFTRDMA_QUEUES_MEMORY_H_
#define SOFTRDMA_QUEUES_MEMORY_H_

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "softrdma/shm/layout.h"
#include "softrdma/shm/os.h"

namespace softrdma {

// `users` counts the objects that keep one from being destroyed, under the control mutex.
struct Pd : ibv_pd {
  static Pd& Of(ibv_pd* base) { return *static_cast<Pd*>(base); }

  uint32_t serial = 0;  // What peers know it by.
  int users = 0;
};

struct Xrcd : ibv_xrcd {
  static Xrcd& Of(ibv_xrcd* base) { return *static_cast<Xrcd*>(base); }

  DomainKey key;
  Fd file;  // Keeps the inode from being reused, and carries the lock that marks the domain open.
  int users = 0;
};

// What a card would pin for `bytes` of queue.
uint64_t WholePages(uint64_t bytes);

// By field, as the caller has just written them: a wider read would wait for those stores.
inline void CopySges(std::span<const ibv_sge> from, ibv_sge* to) {
  for (const volatile ibv_sge& sge : from) *to++ = {sge.addr, sge.length, sge.lkey};
}

// The regions by key. Add and Remove need the control mutex; Allows needs nothing.
class Regions {
 public:
  static constexpr uint32_t kCapacity = 1U << 16;

  // Returns the key, or 0 if the table is full.
  uint32_t Add(const ibv_pd* pd, uint64_t start, uint64_t length, int access);
  void Remove(uint32_t key);

  bool Allows(const ibv_pd* pd, const ibv_sge& sge, bool write) const {
    if (sge.length == 0) return true;
    const Entry& entry = entries_[sge.lkey % kCapacity];
    if (entry.key.load(kAcquire) != sge.lkey || entry.pd.load(kRelaxed) != pd) return false;
    const uint64_t offset = sge.addr - entry.start.load(kRelaxed);
    const uint64_t length = entry.length.load(kRelaxed);
    return offset <= length && sge.length <= length - offset &&
           (!write || entry.writable.load(kRelaxed));
  }

  // For a key that Allows has accepted. The count is under the lock of the node's Windows.
  bool TakesWindows(uint32_t key) const {
    return entries_[key % kCapacity].takes_windows.load(kRelaxed);
  }
  uint32_t& BoundWindows(uint32_t key) { return entries_[key % kCapacity].bound_windows; }

 private:
  struct Entry {
    std::atomic<uint32_t> key;
    std::atomic<bool> writable;
    std::atomic<bool> takes_windows;
    std::atomic<const ibv_pd*> pd;
    std::atomic<uint64_t> start;
    std::atomic<uint64_t> length;
    uint32_t bound_windows;
  };

  // From calloc, so that only the pages in use are resident.
  std::unique_ptr<Entry[], void (*)(void*)> entries_{
      static_cast<Entry*>(std::calloc(kCapacity, sizeof(Entry))), std::free};
  std::vector<uint32_t> returned_;
  uint32_t next_ = 0;
  uint32_t generation_ = 0;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_MEMORY_H_
