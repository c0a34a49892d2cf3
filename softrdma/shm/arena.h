// One node's shared memory, as mapped by this process: a sparse memfd that can grow and never
// shrink. It is mapped on demand in segments that double in size, so a peer costs one descriptor
// and a few mappings however many queues it has. Arena is thread-safe; Heap is not.

#ifndef SOFTRDMA_SHM_ARENA_H_
#define SOFTRDMA_SHM_ARENA_H_

#include <linux/futex.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "softrdma/shm/layout.h"
#include "softrdma/shm/os.h"

namespace softrdma {

class Arena {
 public:
  static constexpr size_t kTableBytes = size_t{16} << 20;
  static constexpr size_t kSegments = 15;
  static_assert(sizeof(Tables) <= kTableBytes);

  // Both return null with errno set. Adopt checks that `file` is an arena.
  static std::shared_ptr<Arena> Create(NodeId id);
  static std::shared_ptr<Arena> Adopt(Fd file);

  // The memfd's name, by which it is found among a process's descriptors.
  static std::string FileName(uint32_t node_number);

  static size_t SegmentEnd(size_t segment) { return kTableBytes << segment; }
  static size_t SegmentStart(size_t segment) { return segment == 0 ? 0 : SegmentEnd(segment - 1); }

  explicit Arena(Fd file) : file_(std::move(file)) {}
  ~Arena();

  NodeId id() const { return id_; }
  int fd() const { return file_.get(); }
  Tables& tables() const { return *tables_; }
  bool alive() const { return (tables_->life.load(kRelaxed) & FUTEX_OWNER_DIED) == 0; }

  // The owner's process, as the kernel named it on a connection; 0 if there has been none, or the
  // process is outside this one's pid namespace. No peer can change it, unlike the tables.
  pid_t process() const { return process_.load(kRelaxed); }
  void NoteProcess(pid_t process) {
    pid_t unknown = 0;
    process_.compare_exchange_strong(unknown, process);
  }

  // The heap's `size` bytes at `ref`, or null if there are none such or they cannot be mapped.
  template <typename T>
  T* At(Ref ref, size_t size = sizeof(T)) {
    const size_t offset = size_t{ref} * kCacheLine;
    const size_t segment = std::bit_width(offset / kTableBytes);
    if (segment == 0 || offset + size > SegmentEnd(segment)) return nullptr;
    std::byte* base = segments_[segment].load(kAcquire);
    if (base == nullptr) [[unlikely]] {
      base = Map(segment);
      if (base == nullptr) return nullptr;
    }
    return reinterpret_cast<T*>(base + (offset - SegmentStart(segment)));
  }

 private:
  std::byte* Map(size_t segment);

  Fd file_;
  NodeId id_ = 0;
  std::atomic<pid_t> process_ = 0;
  Tables* tables_ = nullptr;
  std::array<std::atomic<std::byte*>, kSegments> segments_{};
};

// Allocates from this process's own arena. Its books are private, out of any peer's reach.
class Heap {
 public:
  explicit Heap(Arena& arena) : arena_(arena) {}

  // Returns a mapped block, or 0 if there is no room.
  Ref Allocate(size_t size);

  // Gives the block's pages back to the kernel.
  void Free(Ref ref, size_t size);

 private:
  bool Grow();

  Arena& arena_;
  size_t segments_ = 1;
  std::map<size_t, size_t> free_;  // Start to end. No extent spans two segments.
};

}  // namespace softrdma

#endif  // SOFTRDMA_SHM_ARENA_H_
