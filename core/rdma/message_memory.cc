#include "core/rdma/message_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

namespace xrcbus::core {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kLargestUsualChunk = size_t{16} << 20;
// Of the memlock limit, this much and half of the rest are left for buffers and queues.
constexpr size_t kMemlockKept = size_t{8} << 20;

std::atomic<size_t> process_bytes = 0;  // In every MessageMemory, since they share that limit.

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

// A chunk's pages, and which parts of them are free.
class MessageMemory::Space : public std::enable_shared_from_this<Space> {
 public:
  explicit Space(std::shared_ptr<verbs::Pages> pages)
      : pages_(std::move(pages)), free_{{0, pages_->size()}}, idle_(pages_->size()) {}

  // The first fit, which keeps a light load in the processor's cache.
  Blob Take(size_t head_size, size_t payload_size) {
    const size_t padding = -head_size % kLine;
    const size_t size = RoundUp(padding + head_size + payload_size, kLine);
    const std::lock_guard lock(mutex_);
    const auto fit = std::ranges::find_if(free_, [&](auto part) { return part.second >= size; });
    if (fit == free_.end()) return nullptr;
    const auto [offset, room] = *fit;
    free_.erase(fit);
    if (room > size) free_.emplace(offset + size, room - size);
    idle_ -= size;
    return {pages_->data() + offset + padding,
            [self = shared_from_this(), at = offset, size](char*) { self->Give(at, size); }};
  }

  size_t idle() const { return idle_; }
  bool WasUnused() {
    const std::lock_guard lock(mutex_);
    return !std::exchange(used_, false) && idle_ == pages_->size();
  }

 private:
  void Give(size_t offset, size_t size) {
    if (getpid() != process_) return;  // In a forked child, the mutex may be held for good.
    const std::lock_guard lock(mutex_);
    idle_ += size;
    used_ = true;
    if (const auto next = free_.extract(offset + size)) size += next.mapped();
    const auto part = free_.emplace(offset, size).first;
    if (part == free_.begin() || std::prev(part)->first + std::prev(part)->second < offset) return;
    std::prev(part)->second += size;
    free_.erase(part);
  }

  const std::shared_ptr<verbs::Pages> pages_;
  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::map<size_t, size_t> free_;  // Sizes, by offset.
  std::atomic<size_t> idle_;
  bool used_ = true;
};

MessageMemory::~MessageMemory() {
  process_bytes -= bytes_;
  for (const Part& fence : fences_) process_bytes -= fence.region->size();
}

Blob MessageMemory::Take(size_t head_size, size_t payload_size) {
  const std::lock_guard lock(mutex_);
  for (const Chunk& chunk : chunks_) {
    if (Blob record = chunk.space->Take(head_size, payload_size)) return record;
  }
  return nullptr;
}

Blob MessageMemory::Allocate(size_t head_size, size_t payload_size) {
  if (Blob record = Take(head_size, payload_size); record != nullptr || !may_grow_) return record;
  const size_t least = RoundUp(head_size + payload_size + 2 * kLine, verbs::Pages::kHugeSize);
  const size_t usual = std::max(least, std::min(bytes_, kLargestUsualChunk));
  const size_t size = MayGrowBy(usual) ? usual : least;
  if (!MayGrowBy(size)) {
    may_grow_ = least > verbs::Pages::kHugeSize && MayGrowBy(verbs::Pages::kHugeSize);
    return nullptr;
  }
  auto region = verbs::Region::AllocateForWindows(device_, size);
  may_grow_ = region.ok();
  if (!region.ok()) return nullptr;
  bytes_ += size;
  process_bytes += size;
  const auto space = std::make_shared<Space>((*region)->pages());
  Blob record = space->Take(head_size, payload_size);
  const std::lock_guard lock(mutex_);
  chunks_.push_back({space, *std::move(region)});
  return record;
}

std::shared_ptr<const verbs::Region> MessageMemory::Fence(std::span<char> payload) {
  DropUnusedFences();
  if (!MayPin(payload.size())) return nullptr;
  auto region = RegionOf(payload.data())->RegisterPart(payload);
  if (!region.ok()) return nullptr;
  process_bytes += payload.size();
  std::shared_ptr<const verbs::Region> loan(region->get(), [](const verbs::Region*) {});
  fences_.push_back({*std::move(region), loan});
  return loan;
}

void MessageMemory::DropUnusedFences() {
  std::erase_if(fences_, [](const Part& fence) {
    if (fence.users.lock() != nullptr) return false;
    process_bytes -= fence.region->size();
    return true;
  });
}

bool MessageMemory::MayPin(size_t bytes) {
  rlimit memlock = {};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  if (kMemlockKept + 2 * (process_bytes + bytes) <= memlock.rlim_cur) return true;
  // CAP_IPC_LOCK lifts the limit, except in a user namespace, so the device is asked. Where the
  // limit applies, the kernel refuses before it pins anything.
  if (!memlock_applies_)
    memlock_applies_ = !verbs::Region::AllocateForWindows(device_, memlock.rlim_cur + 1).ok();
  return !*memlock_applies_;
}

void MessageMemory::Trim() {
  may_grow_ = true;
  DropUnusedFences();
  std::vector<Chunk> unused;  // Deregistered after the unlock.
  const std::lock_guard lock(mutex_);
  for (Chunk& chunk : chunks_) {
    if (!chunk.space->WasUnused()) continue;
    bytes_ -= chunk.space->idle();
    process_bytes -= chunk.space->idle();
    unused.push_back(std::move(chunk));
  }
  std::erase_if(chunks_, [](const Chunk& chunk) { return chunk.space == nullptr; });
}

const verbs::Region* MessageMemory::RegionOf(const char* address) const {
  const std::lock_guard lock(mutex_);
  for (const Chunk& chunk : chunks_) {
    if (chunk.region->pages()->Contains(address)) return chunk.region.get();
  }
  return nullptr;
}

size_t MessageMemory::idle_bytes() const {
  const std::lock_guard lock(mutex_);
  size_t bytes = 0;
  for (const Chunk& chunk : chunks_) bytes += chunk.space->idle();
  return bytes;
}

}  // namespace xrcbus::core
