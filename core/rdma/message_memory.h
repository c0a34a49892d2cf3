// Registered memory for large records, on one device. It is registered once, in chunks of huge
// pages, and used again and again. No peer can reach it but through a memory window.
//
// A record keeps its pages, so it may outlive this object and be dropped on any thread. Allocate,
// Fence and Trim may make firmware commands, and belong to one thread. The rest is quick, on any.

#ifndef XRCBUS_CORE_RDMA_MESSAGE_MEMORY_H_
#define XRCBUS_CORE_RDMA_MESSAGE_MEMORY_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/stream/frame_pool.h"
#include "verbs/memory.h"

namespace xrcbus::core {

class MessageMemory {
 public:
  MessageMemory(verbs::Device& device, size_t limit) : device_(device), limit_(limit) {}
  MessageMemory(const MessageMemory&) = delete;
  MessageMemory& operator=(const MessageMemory&) = delete;
  ~MessageMemory();

  // Room for a record, whose payload starts a cache line. Null if what is registered has none.
  Blob Take(size_t head_size, size_t payload_size);
  // The same, but it registers more if it must, within its limit and its share of the memlock
  // limit.
  Blob Allocate(size_t head_size, size_t payload_size);
  // False if Allocate has lately found that it cannot register more.
  bool may_grow() const { return may_grow_; }
  // For a device whose windows reach their whole region: a region that is only `payload`, which
  // lies here. Null if the memlock limit has no room. The region goes with this object, or at
  // the first Fence or Trim after it has been let go of, which any thread may do.
  std::shared_ptr<const verbs::Region> Fence(std::span<char> payload);
  // Gives back the chunks that have been unused since the last call.
  void Trim();

  const verbs::Device& device() const { return device_; }
  // Null for any other memory. It is valid for as long as the record there.
  const verbs::Region* RegionOf(const char* address) const;
  // A window could not be bound, so it is no use asking for another.
  void DistrustWindows() { trusts_windows_ = false; }
  bool trusts_windows() const { return trusts_windows_; }
  // A forked child can read the records.
  bool survives_fork() const { return survives_fork_; }
  // What is registered and holds no record.
  size_t idle_bytes() const;

 private:
  class Space;
  struct Chunk {
    std::shared_ptr<Space> space;
    std::unique_ptr<verbs::Region> region;
  };
  struct Part {
    std::unique_ptr<verbs::Region> region;
    std::weak_ptr<const verbs::Region> users;
  };

  bool MayGrowBy(size_t bytes) { return bytes_ + bytes <= limit_ && MayPin(bytes); }
  bool MayPin(size_t bytes);
  void DropUnusedFences();

  verbs::Device& device_;
  const size_t limit_;
  const bool survives_fork_ = device_.api().fork_keeps_registered_memory();
  size_t bytes_ = 0;
  std::optional<bool> memlock_applies_;
  std::atomic<bool> may_grow_ = true;
  std::atomic<bool> trusts_windows_ = true;
  mutable std::mutex mutex_;
  std::vector<Chunk> chunks_;
  std::vector<Part> fences_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_RDMA_MESSAGE_MEMORY_H_
