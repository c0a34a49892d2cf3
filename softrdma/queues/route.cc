#include "softrdma/queues/route.h"

#include <algorithm>
#include <cstring>

#include "softrdma/faults/injection.h"

// A slot's writers are ordered by its owner, in another process, where ThreadSanitizer cannot see.
// These are null unless it is linked in.
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);

namespace softrdma {
namespace {

void Gather(const Message& message, std::byte* to) {
  if (AnnotateIgnoreWritesBegin != nullptr) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  for (const ibv_sge& part : message.parts) {
    if (part.length != 0) std::memcpy(to, reinterpret_cast<const void*>(part.addr), part.length);
    to += part.length;
  }
  if (AnnotateIgnoreWritesEnd != nullptr) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

void PrefetchForWriting(const std::byte* line) {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*line));  // The builtin only reads, unless built for a given CPU.
#else
  __builtin_prefetch(line, 1);
#endif
}

bool IsReceiving(uint64_t status) {
  return StateOf(status) == IBV_QPS_RTR || StateOf(status) == IBV_QPS_RTS;
}

bool PortIsUp(const Arena& arena) { return arena.tables().port_down.load(kRelaxed) == 0; }

struct Ring {
  uint64_t operator[](uint32_t position) const { return entries[position & mask].load(kAcquire); }

  const std::atomic<uint64_t>* entries;
  uint32_t mask;
};

// Disarms the SRQ limit if fewer receives than that are left after `position`.
bool TripsLimit(QueueRecord& queue, const Ring& ring, uint32_t position) {
  uint32_t limit = queue.limit.load(kRelaxed);
  if (limit == 0 || High(ring[position + limit]) == position + limit ||
      !queue.limit.compare_exchange_strong(limit, 0)) {
    return false;
  }
  queue.limit_reached.store(1);
  return true;
}

// Whether the message a whole CQ's length before this one is still unpolled.
bool Overruns(Arena& arena, const CqRecord& cq, const Ring& ring, uint32_t position) {
  const uint32_t entries = cq.entries.load(kRelaxed);
  if (entries > ring.mask / 2) return false;
  const Slot* const earlier = arena.At<Slot>(Low(ring[position - entries]));
  return earlier != nullptr && earlier->state.load(kRelaxed) == Slot::Done(position - entries);
}

uint32_t DrawTicket(CqRecord& cq) {
  return cq.merging.load(kRelaxed) != 0 ? ++cq.ticket : cq.ticket.load(kRelaxed);
}

}  // namespace

void RingHolders(Fabric& fabric, const Arena& arena, uint32_t index) {
  if (arena.tables().qps[index].type.load() != IBV_QPT_XRC_RECV) {
    fabric.Ring(arena.id(), kNodeBell);
    return;
  }
  for (const std::atomic<NodeId>& holder : arena.tables().holders[index]) {
    if (const NodeId node = holder.load()) fabric.Ring(node, kNodeBell);
  }
}

void BreakQp(Fabric& fabric, const Arena& arena, uint32_t index, uint64_t status,
             ibv_event_type event) {
  QpRecord& record = arena.tables().qps[index];
  if (!record.status.compare_exchange_strong(status, Pack(High(status), IBV_QPS_ERR))) return;
  if (event != kNoEvent) {
    record.event.store(event);
    ++record.event_count;
  }
  RingHolders(fabric, arena, index);
}

void Route::Open(const ibv_qp_attr& attr) {
  peer_ = attr.dest_qp_num;
  psn_ = attr.sq_psn;
  mtu_bits_ = 7 + attr.path_mtu;
  const ibv_gid gid = PortGid();
  routable_ = attr.ah_attr.is_global != 0 ? std::ranges::equal(attr.ah_attr.grh.dgid.raw, gid.raw)
                                          : attr.ah_attr.dlid == kLid;
}

void Route::Close() {
  responder_.reset();
  holder_.reset();
  srq_owners_.clear();
  last_owner_ = nullptr;
}

void Route::ForgetPeer(const Arena* peer) {
  const auto is_stale = [&](const std::shared_ptr<Arena>& arena) {
    return arena.get() == peer || !arena->alive();
  };
  if (holder_ != nullptr && is_stale(holder_)) holder_.reset();
  last_owner_ = nullptr;
  std::erase_if(srq_owners_, [&](const auto& entry) { return is_stale(entry.second); });
}

bool Route::Reach() {
  if (responder_ == nullptr) [[unlikely]] {
    if (!routable_) return false;
    responder_ = xrc_ ? node_.fabric.FindTarget(peer_) : node_.fabric.FindNode(NodeOf(peer_));
    if (responder_ == nullptr) return false;
  }
  if (node_.port_down()) return false;
  return xrc_ ? TargetIsHeld() : responder_->alive();
}

bool Route::TargetIsHeld() {
  const Holders& holders = responder_->tables().holders[IndexOf(peer_)];
  if (holder_ != nullptr && holders[holder_place_].load(kRelaxed) == holder_->id() &&
      holder_->alive()) [[likely]] {
    return true;
  }
  for (holder_place_ = 0; holder_place_ < kMaxHolders; ++holder_place_) {
    const NodeId holder = holders[holder_place_].load();
    if (holder == 0 || !node_.fabric.IsAlive(holder)) continue;
    holder_ = node_.fabric.FindNode(NumberOfNode(holder));
    if (holder_ != nullptr && holder_->id() == holder) return true;
  }
  holder_.reset();
  return node_.fabric.AnyAlive(holders);
}

// An SRQ number has no generation: when its node dies, it is the next owner's.
Arena* Route::SrqOwner(uint32_t node_number) {
  if (last_owner_ == nullptr || NumberOfNode(last_owner_->id()) != node_number) {
    const auto found = srq_owners_.find(node_number);
    last_owner_ = found == srq_owners_.end() ? nullptr : found->second.get();
  }
  return last_owner_ != nullptr && last_owner_->alive() ? last_owner_ : FindSrqOwner(node_number);
}

[[gnu::noinline]] Arena* Route::FindSrqOwner(uint32_t node_number) {
  Wake();
  ForgetPeer(nullptr);
  std::shared_ptr<Arena> owner = node_.fabric.FindNode(node_number);
  if (owner == nullptr) return nullptr;
  return (srq_owners_[node_number] = std::move(owner)).get();
}

Answer Route::Locate(const Message& message, const QpRecord& responder, Destination& to) {
  to.arena = xrc_ ? SrqOwner(NodeOf(message.srq_number)) : responder_.get();
  if (to.arena == nullptr) return errno == ENOENT ? Answer::kInvalidSrq : Answer::kSilence;
  if (!PortIsUp(*to.arena)) return Answer::kSilence;
  to.queue = xrc_ ? IndexOf(message.srq_number) : responder.queue.load(kRelaxed);
  if (to.queue >= kTableSize) return Answer::kGarbage;
  const QueueRecord& queue = to.arena->tables().queues[to.queue];
  to.serial = queue.serial.load(kAcquire);
  if (to.serial == 0) return xrc_ ? Answer::kInvalidSrq : Answer::kSilence;
  if (xrc_ && queue.domain.Load() != responder.domain.Load()) return Answer::kInvalidSrq;
  to.cq = (xrc_ ? queue.cq : responder.cq).load(kRelaxed);
  return to.cq < kMaxCqs ? Answer::kAck : Answer::kGarbage;
}

// A port drops a packet above its MTU. A responder takes none above its path MTU, and none below it
// but a message's last.
Answer Route::CheckPackets(uint32_t length, const QpRecord& responder,
                           const Destination& to) const {
  const uint32_t mine = 1U << mtu_bits_;
  const ibv_mtu ports = std::min(PortMtu(node_.tables()), PortMtu(to.arena->tables()));
  if (std::min(length, mine) > BytesOf(ports)) return Answer::kSilence;
  const uint32_t mtu = responder.path.load(kRelaxed).mtu;
  const uint32_t theirs = mtu == 0 ? mine : BytesOf(mtu);
  return theirs == mine || length <= std::min(mine, theirs) ? Answer::kAck
                                                            : Answer::kInvalidRequest;
}

Answer Route::Claim(const Destination& to, uint32_t length, Claimed& claimed) {
  QueueRecord& queue = to.arena->tables().queues[to.queue];
  const uint32_t mask = queue.ring_mask.load(kRelaxed);
  if (mask >= 2 * kMaxWorkRequests) return Answer::kGarbage;
  const auto* const entries =
      to.arena->At<std::atomic<uint64_t>>(queue.ring.load(kRelaxed), (mask + 1) * sizeof(uint64_t));
  if (entries == nullptr) return Answer::kGarbage;
  const Ring ring{entries, mask};

  const size_t prefetched = std::min(sizeof(Slot) + length, 8 * kCacheLine);
  const uint64_t hint = queue.hint.load(kRelaxed);
  uint32_t position = High(hint) == to.serial ? Low(hint) : High(ring[0]) - mask;
  for (uint32_t steps = 4 * (mask + 1); steps > 0; --steps, ++position) {
    const uint64_t entry = ring[position];
    const auto lead = static_cast<int32_t>(High(entry) - position);
    if (lead < 0) break;
    if (lead > 0) position = High(entry) - mask - 1;  // The ring has lapped this position.
    if (lead > 0 || Low(entry) == 0) continue;
    Slot* const slot = to.arena->At<Slot>(Low(entry));
    if (slot == nullptr) return Answer::kGarbage;
    // The message's next lines travel while the claim's does.
    for (size_t offset = kCacheLine; offset < prefetched; offset += kCacheLine) {
      PrefetchForWriting(reinterpret_cast<const std::byte*>(slot) + offset);
    }
    uint64_t posted = Slot::Posted(to.serial, position);
    if (!slot->state.compare_exchange_strong(posted, Slot::ClaimedBy(node_.arena().id()))) continue;

    queue.hint.store(Pack(to.serial, position + 1), kRelaxed);
    claimed = {.slot = slot, .position = position, .capacity = slot->capacity.load(kRelaxed)};
    claimed.needs_attention = TripsLimit(queue, ring, position) ||
                              Overruns(*to.arena, to.arena->tables().cqs[to.cq], ring, position);
    if (to.arena->At<Slot>(Low(entry), sizeof(Slot) + claimed.capacity) != nullptr) {
      return Answer::kAck;
    }
    slot->state.store(Slot::kAbandoned);
    return Answer::kGarbage;
  }
  return Answer::kNotReady;
}

Answer Route::Fill(const Destination& to, const Message& message, uint64_t status) {
  // The ticket comes before the claim: then no slot ahead of this one has a ticket later than that
  // of this QP's next message.
  const uint32_t stamp = xrc_ ? DrawTicket(to.arena->tables().cqs[to.cq]) : High(status);
  Claimed claimed{};
  if (const Answer answer = Claim(to, message.length, claimed); answer != Answer::kAck)
    return answer;
  InterceptData("copy");
  Slot& slot = *claimed.slot;
  Answer answer = Answer::kAck;
  if (slot.status.load(kRelaxed) != IBV_WC_SUCCESS) {
    answer = Answer::kRemoteError;
  } else if (message.length > claimed.capacity) {
    slot.status.store(IBV_WC_LOC_LEN_ERR, kRelaxed);
    answer = Answer::kInvalidRequest;
  } else {
    Gather(message, slot.bytes());
  }
  slot.length.store(answer == Answer::kAck ? message.length : 0, kRelaxed);
  slot.qp_number.store(peer_, kRelaxed);
  slot.stamp.store(stamp, kRelaxed);
  slot.immediate.store(message.immediate, kRelaxed);
  slot.wc_flags.store(message.has_immediate ? IBV_WC_WITH_IMM : 0, kRelaxed);

  // This process may have been stopped for long enough that the responder has moved on.
  const uint64_t now = responder_->tables().qps[IndexOf(peer_)].status.load(kRelaxed);
  if (High(now) != High(status) || !IsReceiving(now)) answer = Answer::kSilence;
  slot.state.store(answer == Answer::kSilence ? Slot::kAbandoned : Slot::Done(claimed.position));
  Announce(to, message.solicited || answer != Answer::kAck);
  if (claimed.needs_attention) node_.fabric.Ring(to.arena->id(), kNodeBell);
  return answer;
}

[[gnu::noinline]] Answer Route::Access(const Destination& to, const Message& message,
                                       const QpRecord& responder, uint64_t status) {
  const RemoteAddress& far = *message.far;
  if ((responder.access.load() & far.access) == 0 ||
      (far.access == IBV_ACCESS_REMOTE_READ && responder.serves_reads.load() == 0)) {
    return Answer::kInvalidRequest;
  }
  const uint32_t pd = (xrc_ ? to.arena->tables().queues[to.queue].pd : responder.pd).load();
  using Result = RemoteCopier::Result;
  const Result result = copier_.Copy(*to.arena, {peer_, pd}, far, message.parts, message.length);
  if (result == Result::kDone) {
    // A responder that has left service meanwhile may have put its memory to another use.
    const uint64_t now = responder.status.load();
    return High(now) == High(status) && IsReceiving(now) ? Answer::kAck : Answer::kSilence;
  }
  if (result == Result::kDenied) return Answer::kAccessDenied;
  return result == Result::kBusy || !to.arena->alive() ? Answer::kSilence : Answer::kRemoteError;
}

void Route::Announce(const Destination& to, bool solicited) {
  CqRecord& cq = to.arena->tables().cqs[to.cq];
  if (to.arena->tables().queues[to.queue].watcher.load() != to.cq) {
    cq.ready[to.queue / 64] |= uint64_t{1} << to.queue % 64;
    cq.summary[to.queue / 64 / 64] |= uint64_t{1} << to.queue / 64 % 64;
  }
  if (wake_cq_ != &cq) Wake();
  wake_arena_ = to.arena;
  wake_cq_ = &cq;
  wake_solicited_ |= solicited;
}

void Route::Wake() {
  if (wake_cq_ != nullptr && wake_cq_->armed.load() != 0) {
    node_.fabric.Notify(*wake_arena_, *wake_cq_, wake_solicited_);
  }
  wake_cq_ = nullptr;
  wake_solicited_ = false;
}

[[gnu::flatten]] Answer Route::Deliver(const Message& message) {
  if (!Reach()) return Answer::kSilence;
  QpRecord& responder = responder_->tables().qps[IndexOf(peer_)];
  const uint64_t status = responder.status.load(kAcquire);
  uint64_t expected = responder.expected.load(kRelaxed);
  if (!IsReceiving(status) || responder.peer.load(kRelaxed) != qp_number_ ||
      responder.type.load(kRelaxed) != (xrc_ ? IBV_QPT_XRC_RECV : IBV_QPT_RC)) {
    return Answer::kSilence;
  }
  const uint32_t packets = message.length == 0 ? 1 : ((message.length - 1) >> mtu_bits_) + 1;
  const uint32_t next_psn = (psn_ + packets) & kMask24;
  if (const uint32_t ahead = (Low(expected) - psn_) & kMask24; ahead != 0) [[unlikely]] {
    const bool read = message.far != nullptr && message.far->access == IBV_ACCESS_REMOTE_READ;
    if (ahead > kMask24 / 2 || read) return Answer::kSilence;
    psn_ = next_psn;  // Taken for a duplicate: acknowledged, and not delivered.
    return Answer::kAck;
  }

  Destination to{};
  Answer answer = Locate(message, responder, to);
  if (answer == Answer::kAck && message.length > BytesOf(IBV_MTU_256)) {
    answer = CheckPackets(message.length, responder, to);
  }
  const bool accepted = answer == Answer::kAck && message.far == nullptr;
  if (accepted) [[likely]] {
    answer = Fill(to, message, status);
  } else if (answer == Answer::kAck) {
    answer = Access(to, message, responder, status);
  }
  if (answer == Answer::kAck) [[likely]] {
    responder.expected.compare_exchange_strong(expected, Pack(High(expected), next_psn));
    psn_ = next_psn;
  } else if (answer == Answer::kNotReady) {
    rnr_timer_ = responder.min_rnr_timer.load(kRelaxed);
    not_ready_ = to;
  } else if (answer != Answer::kSilence) {
    const ibv_event_type event = answer == Answer::kGarbage ? IBV_EVENT_QP_FATAL
                                 : answer == Answer::kInvalidSrq || answer == Answer::kAccessDenied
                                     ? IBV_EVENT_QP_ACCESS_ERR
                                 : !accepted ? IBV_EVENT_QP_REQ_ERR
                                             : kNoEvent;
    // From RTR the responder may have gone to RTS meanwhile.
    const uint64_t now = responder.status.load();
    if (High(now) == High(status) && IsReceiving(now)) {
      BreakQp(node_.fabric, *responder_, IndexOf(peer_), now, event);
    }
  }
  return answer;
}

void Route::AskToReclaim() {
  node_.fabric.Ring(not_ready_.arena->id(), kNodeBell);
  Announce(not_ready_, false);
}

// The InfiniBand encoding: 10, 20, 30, 40, 60, 80, 120 us and so on, with 0 the longest of all.
Clock::duration Route::rnr_wait() const {
  const uint32_t code = rnr_timer_ % 32 == 0 ? 32 : rnr_timer_ % 32;
  if (code == 1) return std::chrono::microseconds(10);
  return std::chrono::microseconds((code % 2 == 0 ? 10 : 15) << code / 2);
}

}  // namespace softrdma
