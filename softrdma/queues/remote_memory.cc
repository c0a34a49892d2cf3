#include "softrdma/queues/remote_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "softrdma/faults/injection.h"
#include "softrdma/queues/node.h"

namespace softrdma {
namespace {

// The record that a key names: a region's, or a window's.
class Target {
 public:
  Target(Arena& owner, uint32_t key) {
    if ((key & kWindowBit) == 0) {
      region_ = &owner.tables().regions[key % kMaxRemoteRegions];
    } else if (auto* const table =
                   owner.At<WindowRecord>(owner.tables().windows.load(), kWindowTableBytes)) {
      window_ = &table[WindowIndex(key)];
      region_ = &window_->region;
      binding_ = window_->bindings.load();
    }
  }

  // For a window, false also once it has been bound anew.
  bool Allows(const Responder& responder, const RemoteAddress& far, uint32_t length) const {
    if (region_ == nullptr || far.key == 0 || region_->key.load() != far.key) return false;
    const uint64_t offset = far.address - region_->start.load();
    const uint64_t size = region_->length.load();
    return region_->pd.load() == responder.pd && (region_->access.load() & far.access) != 0 &&
           offset <= size && length <= size - offset &&
           (window_ == nullptr || (window_->qp_number.load() == responder.qp_number &&
                                   window_->bindings.load() == binding_));
  }

  RegionRecord& region() const { return *region_; }

 private:
  RegionRecord* region_ = nullptr;
  WindowRecord* window_ = nullptr;
  uint32_t binding_ = 0;
};

}  // namespace

void Grant(RegionRecord& record, uint32_t key, uint32_t pd, uint64_t start, uint64_t length,
           int access) {
  record.pd.store(pd, kRelaxed);
  record.access.store(access, kRelaxed);
  record.start.store(start, kRelaxed);
  record.length.store(length, kRelaxed);
  record.key.store(key, kRelease);
}

void Revoke(Fabric& fabric, RegionRecord& record) {
  record.key.store(0);
  for (std::atomic<NodeId>& place : record.writers) {
    for (NodeId writer = place.load(); writer != 0; writer = place.load()) {
      if (fabric.IsAlive(writer)) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      } else {
        place.compare_exchange_strong(writer, 0);
      }
    }
  }
}

void PublishOwner(Tables& tables) {
  tables.owner.process.store(getpid());
  tables.owner.mark.store(Pack(RandomBits(), RandomBits() | 1));
  tables.owner.mark_address.store(reinterpret_cast<uintptr_t>(&tables.owner.mark));
}

uint32_t RemoteRegions::Add(uint32_t pd, uint64_t start, uint64_t length, int access) {
  if (returned_.empty()) {
    if (next_ == kMaxRemoteRegions) return 0;
    returned_.push_back(next_++);
  }
  const uint32_t index = returned_.back();
  returned_.pop_back();
  generation_ = generation_ % (kWindowBit / kMaxRemoteRegions - 1) + 1;
  const uint32_t key = generation_ * kMaxRemoteRegions + index;
  Grant(fabric_.self()->tables().regions[index], key, pd, start, length, access);
  return key;
}

void RemoteRegions::Remove(uint32_t key) {
  Revoke(fabric_, fabric_.self()->tables().regions[key % kMaxRemoteRegions]);
  returned_.push_back(key % kMaxRemoteRegions);
}

// QPs that are connected by hand have only the owner's word for its process. In another pid
// namespace that number names some other process, which lacks the mark.
bool RemoteCopier::CanReach(const Arena& owner) {
  if (injection.no_peer_memory) return false;
  if (node_ == owner.id()) return true;
  const OwnerRecord& record = owner.tables().owner;
  uint64_t mark = 0;
  const iovec here = {&mark, sizeof mark};
  const iovec there = {reinterpret_cast<void*>(record.mark_address.load()), sizeof mark};
  process_ = owner.process() != 0 ? owner.process() : record.process.load();
  const bool found =
      process_vm_readv(process_, &here, 1, &there, 1, 0) > 0 && mark == record.mark.load();
  node_ = found ? owner.id() : 0;
  return found;
}

RemoteCopier::Result RemoteCopier::Transfer(const RemoteAddress& far,
                                            std::span<const ibv_sge> parts, uint32_t length) const {
  InterceptData("copy");
  std::array<iovec, kMaxSges> here;
  std::ranges::transform(parts, here.begin(), [](const ibv_sge& part) {
    return iovec{reinterpret_cast<void*>(part.addr), part.length};
  });
  const iovec there = {reinterpret_cast<void*>(far.address), length};
  const auto copy = far.access == IBV_ACCESS_REMOTE_READ ? process_vm_readv : process_vm_writev;
  return copy(process_, here.data(), parts.size(), &there, 1, 0) == length ? Result::kDone
                                                                           : Result::kUnreachable;
}

RemoteCopier::Result RemoteCopier::Copy(Arena& owner, const Responder& responder,
                                        const RemoteAddress& far, std::span<const ibv_sge> parts,
                                        uint32_t length) {
  if (length == 0) return Result::kDone;  // No card looks at the key then.
  const Target target(owner, far.key);
  const auto allowed = [&] { return target.Allows(responder, far, length); };
  if (!allowed()) return Result::kDenied;
  if (!CanReach(owner)) return Result::kUnreachable;

  if (far.access == IBV_ACCESS_REMOTE_READ) {
    // A reader holds up nobody. If the key went meanwhile, the bytes may be something else's.
    const Result result = Transfer(far, parts, length);
    if (allowed()) return result;
    for (const ibv_sge& part : parts)
      std::memset(reinterpret_cast<void*>(part.addr), 0, part.length);
    return Result::kDenied;
  }
  // Either Revoke sees this writer and waits, or the writer sees that the key has gone.
  for (std::atomic<NodeId>& place : target.region().writers) {
    NodeId other = place.load();
    if ((other != 0 && fabric_.IsAlive(other)) ||
        !place.compare_exchange_strong(other, fabric_.self()->id())) {
      continue;
    }
    const Result result = allowed() ? Transfer(far, parts, length) : Result::kDenied;
    place.store(0);
    return result;
  }
  return Result::kBusy;
}

}  // namespace softrdma
