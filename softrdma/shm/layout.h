// What processes share. Each process (a node) has one arena: these tables, then a heap that holds
// its receive queues. Senders map the arena and deliver into it themselves.
//
// Nothing here is a lock. Each change is one atomic step that leaves a state from which others can
// go on, and a reader trusts no index, length or reference without checking it.

#ifndef SOFTRDMA_SHM_LAYOUT_H_
#define SOFTRDMA_SHM_LAYOUT_H_

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace softrdma {

inline constexpr size_t kCacheLine = 64;
inline constexpr auto kRelaxed = std::memory_order_relaxed;
inline constexpr auto kAcquire = std::memory_order_acquire;
inline constexpr auto kRelease = std::memory_order_release;

// A QP or SRQ number is 24 bits: its node's number, then its index in that node's table.
inline constexpr uint32_t kIndexBits = 13;
inline constexpr uint32_t kTableSize = 1U << kIndexBits;
inline constexpr uint32_t kMaxNodes = 1U << (24 - kIndexBits);
inline constexpr uint32_t kMask24 = 0xffffff;
inline constexpr uint32_t kMaxCqs = 4096;
inline constexpr uint32_t kMaxHolders = 256;
inline constexpr uint32_t kMaxRemoteRegions = 16384;
inline constexpr uint32_t kMaxWindows = 1U << 16;
inline constexpr uint32_t kMaxMessageBytes = 1U << 30;
inline constexpr uint32_t kNone = UINT32_MAX;

// Node numbers are reused at once. A NodeId adds random bits to tell their owners apart.
using NodeId = uint32_t;
inline uint32_t NumberOfNode(NodeId id) { return id % kMaxNodes; }
inline uint32_t NodeOf(uint32_t number) { return (number & kMask24) >> kIndexBits; }
inline uint32_t IndexOf(uint32_t number) { return number % kTableSize; }
inline uint32_t MakeNumber(NodeId id, uint32_t index) {
  return NumberOfNode(id) << kIndexBits | index;
}

// A place in an arena, in cache lines from its start. Zero is no place.
using Ref = uint32_t;

inline uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }
inline uint32_t High(uint64_t word) { return static_cast<uint32_t>(word >> 32); }
inline uint32_t Low(uint64_t word) { return static_cast<uint32_t>(word); }

// An XRC domain is nothing but its name: a file's device and inode. All zeros is no domain.
struct DomainKey {
  uint64_t device = 0;
  uint64_t inode = 0;
  bool operator==(const DomainKey&) const = default;
};

struct SharedDomainKey {
  DomainKey Load() const { return {device.load(kRelaxed), inode.load(kRelaxed)}; }
  void Store(const DomainKey& key) {
    device.store(key.device, kRelaxed);
    inode.store(key.inode, kRelaxed);
  }

  std::atomic<uint64_t> device;
  std::atomic<uint64_t> inode;
};

// What of a QP's path its peer and its openers need to know. All zeros until it is first connected.
struct SharedPath {
  uint32_t mtu : 4;  // An ibv_mtu.
  uint32_t traffic_class : 8;
  uint32_t flow_label : 20;
};

struct QpRecord {
  // (epoch, ibv_qp_state). The epoch changes on creation and on RESET.
  alignas(kCacheLine) std::atomic<uint64_t> status;
  std::atomic<uint32_t> type;    // An ibv_qp_type; 0 when the record is free.
  std::atomic<uint32_t> serial;  // Tells apart the QPs that have had this record.
  std::atomic<uint32_t> peer;    // The destination QP number.
  std::atomic<uint32_t> min_rnr_timer;
  std::atomic<uint32_t> queue;  // RC: where it receives, and the CQ that is told.
  std::atomic<uint32_t> cq;
  SharedDomainKey domain;
  std::atomic<uint32_t> event;  // The latest async event that a sender raised, and their count.
  std::atomic<uint32_t> event_count;
  std::atomic<SharedPath> path;

  // (epoch, expected PSN). The sender writes it for each message, so it has a line of its own.
  alignas(kCacheLine) std::atomic<uint64_t> expected;
  std::atomic<uint32_t> pd;            // RC: its protection domain's serial.
  std::atomic<uint32_t> access;        // Its qp_access_flags.
  std::atomic<uint32_t> serves_reads;  // Its max_dest_rd_atomic.
};

inline ibv_qp_state StateOf(uint64_t status) {
  return Low(status) < IBV_QPS_ERR ? static_cast<ibv_qp_state>(Low(status)) : IBV_QPS_ERR;
}

// A receive queue, shared or not, is a ring of (position, Ref of a Slot), in posting order.
struct QueueRecord {
  alignas(kCacheLine) std::atomic<uint32_t> serial;  // 0 when the record is free.
  std::atomic<Ref> ring;
  std::atomic<uint32_t> ring_mask;
  std::atomic<uint32_t> cq;       // XRC: the CQ that is told.
  std::atomic<uint32_t> watcher;  // A CQ that looks here on every poll, and need not be told.
  std::atomic<uint32_t> limit;    // The armed SRQ limit.
  std::atomic<uint32_t> limit_reached;
  SharedDomainKey domain;
  std::atomic<uint32_t> pd;  // Its protection domain's serial.

  // (serial, a position at or before the first unclaimed one). Only senders use it.
  alignas(kCacheLine) std::atomic<uint64_t> hint;
};

// Stands for one posted receive; the message's bytes follow it.
//
// The owner posts it, a sender claims it by compare-and-swap, fills it and marks it done. A posted
// state names its queue and position, so a sender that wakes from a long stop claims nothing else.
// A claimed state names the sender, so the owner can take the slot back when that process is gone.
struct Slot {
  static constexpr uint32_t kSerialMask = (1U << 30) - 1;
  static constexpr uint32_t kClaimedTag = 0x80c1a13d;
  static constexpr uint64_t kIdle = 0;
  static constexpr uint64_t kAbandoned = 0xc0aba4d0'c0aba4d0;  // The sender gave the slot up.
  static uint64_t Posted(uint32_t serial, uint32_t position) {
    return Pack(1U << 30 | serial, position);
  }
  static uint64_t Done(uint32_t position) { return Pack(0xc0d04e00, position); }
  static uint64_t ClaimedBy(NodeId sender) { return Pack(kClaimedTag, sender); }
  static bool IsClaimed(uint64_t state) { return High(state) == kClaimedTag; }

  std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

  std::atomic<uint64_t> state;
  std::atomic<uint32_t> capacity;
  std::atomic<uint32_t> length;
  std::atomic<uint32_t> qp_number;  // The receiving QP.
  std::atomic<uint32_t> stamp;  // RC: that QP's epoch when the message came. XRC: the CQ's ticket.
  std::atomic<uint32_t> immediate;
  std::atomic<uint16_t> status;  // An ibv_wc_status. The owner presets it if the buffer is bad.
  std::atomic<uint16_t> wc_flags;
};
static_assert(sizeof(Slot) == 32);

struct CqRecord {
  static constexpr uint32_t kSolicitedOnly = 1;

  // 0, or a value that differs for each request for notification. The count of those goes on from
  // one CQ to the next, so that a sender that was held up disarms no successor of the CQ it woke.
  alignas(kCacheLine) std::atomic<uint32_t> armed;
  std::atomic<uint32_t> armings;
  std::atomic<uint32_t> fired;  // An event waits for ibv_get_cq_event.
  std::atomic<uint32_t> bell;   // The completion channel's.
  std::atomic<uint32_t> entries;

  // While several XRC SRQs complete here, senders draw tickets, by which a poll restores their
  // order.
  std::atomic<uint32_t> merging;
  std::atomic<uint32_t> ticket;

  // A bit for each receive queue with news, under a bit for each word of those.
  alignas(kCacheLine) std::array<std::atomic<uint64_t>, kTableSize / 64 / 64> summary;
  std::array<std::atomic<uint64_t>, kTableSize / 64> ready;
};

// The nodes with a handle to an XRC target QP, which lives as long as one of them does.
using Holders = std::array<std::atomic<NodeId>, kMaxHolders>;

// A memory region that peers may read or write.
struct RegionRecord {
  std::atomic<uint32_t> key;  // 0 when the record is free.
  std::atomic<uint32_t> pd;
  std::atomic<uint32_t> access;
  std::array<std::atomic<NodeId>, 5> writers;  // Those in the middle of a WRITE.
  std::atomic<uint64_t> start;
  std::atomic<uint64_t> length;
};

// A memory window. While it is bound, `region` is what it gives access to.
struct alignas(kCacheLine) WindowRecord {
  RegionRecord region;
  std::atomic<uint32_t> qp_number;  // The only QP through which it can be reached.
  std::atomic<uint32_t> bindings;   // How often it has been bound: its keys repeat.
};
inline constexpr size_t kWindowTableBytes = kMaxWindows * sizeof(WindowRecord);

// A window's key has this bit, which no region's has; then its index; then a byte of the user's.
inline constexpr uint32_t kWindowBit = 1U << 31;
inline uint32_t WindowKey(uint32_t index, uint8_t tag) { return kWindowBit | index << 8 | tag; }
inline uint32_t WindowIndex(uint32_t key) { return (key >> 8) % kMaxWindows; }

// The process in whose memory those regions are. It has `mark` at `mark_address`.
struct OwnerRecord {
  std::atomic<int32_t> process;
  std::atomic<uint64_t> mark;
  std::atomic<uint64_t> mark_address;
};

struct Tables {
  std::atomic<NodeId> id;
  std::atomic<uint32_t> life;  // A robust futex: the kernel marks it when the owner dies.
  std::atomic<uint32_t> port_down;
  std::atomic<uint32_t> port_mtu;  // An ibv_mtu, or 0 for the largest.
  std::array<QpRecord, kTableSize> qps;
  std::array<QueueRecord, kTableSize> queues;
  std::array<CqRecord, kMaxCqs> cqs;
  std::array<Holders, kTableSize> holders;
  OwnerRecord owner;
  std::array<RegionRecord, kMaxRemoteRegions> regions;
  std::atomic<Ref> windows;  // kMaxWindows records, from when the first is allocated.
};

// Builds that have this layout talk to each other. A field may be added in padding, where an older
// build leaves 0; any other change needs a new version in the socket names (os.cc).
static_assert(offsetof(Tables, qps) == 64 && sizeof(QpRecord) == 128 &&
              sizeof(QueueRecord) == 128 && sizeof(CqRecord) == 1152);

inline ibv_mtu PortMtu(const Tables& tables) {
  const uint32_t mtu = tables.port_mtu.load(kRelaxed);
  return mtu == 0 || mtu > IBV_MTU_4096 ? IBV_MTU_4096 : static_cast<ibv_mtu>(mtu);
}

inline uint32_t BytesOf(uint32_t mtu) { return 128U << mtu; }

}  // namespace softrdma

#endif  // SOFTRDMA_SHM_LAYOUT_H_
