// The wire and the responder of one connection, both played by the sender: it checks the far QP's
// state and PSN, finds the receive queue, and copies the message into the next posted slot.
// Not thread-safe.

#ifndef SOFTRDMA_QUEUES_ROUTE_H_
#define SOFTRDMA_QUEUES_ROUTE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>

#include "softrdma/queues/node.h"
#include "softrdma/shm/arena.h"
#include "softrdma/shm/layout.h"

namespace softrdma {

struct Message {
  std::span<const ibv_sge> parts;
  uint32_t length = 0;
  uint32_t srq_number = 0;
  uint32_t immediate = 0;
  bool has_immediate = false;
  bool solicited = false;
  const RemoteAddress* far = nullptr;  // For a READ or a WRITE.
};

// What a card's requester would hear back.
enum class Answer {
  kAck,
  kSilence,         // No such QP, or it is not receiving, or it expects an earlier PSN.
  kNotReady,        // No receive is posted.
  kInvalidRequest,  // A length is wrong, or the QP lacks a right. The responder is now in ERR.
  kInvalidSrq,      // There is no such SRQ in the domain. The responder is now in ERR.
  kAccessDenied,    // A READ or WRITE has a bad key. The responder is now in ERR.
  kRemoteError,     // The memory cannot be reached. The responder is now in ERR.
  kGarbage,         // The responder's memory makes no sense.
};

// For an error that a completion reports.
inline constexpr auto kNoEvent = IBV_EVENT_COMM_EST;

// Puts a QP of any node in ERR, unless its status has changed, and tells all who have a handle.
void BreakQp(Fabric& fabric, const Arena& arena, uint32_t index, uint64_t status,
             ibv_event_type event);

// Has each node with a handle to the QP look at it.
void RingHolders(Fabric& fabric, const Arena& arena, uint32_t index);

class Route {
 public:
  Route(Node& node, uint32_t qp_number, bool xrc) : node_(node), qp_number_(qp_number), xrc_(xrc) {}

  void Open(const ibv_qp_attr& attr);
  void Close();

  Answer Deliver(const Message& message);

  // Wakes the receiver of what has been delivered. One call serves a chain of sends.
  void Wake();

  // Straight after kNotReady: the wait that the responder asks for, and a request that it look for
  // slots which dead senders have left claimed, or filled and unannounced.
  Clock::duration rnr_wait() const;
  void AskToReclaim();

  void ForgetPeer(const Arena* peer);
  uint32_t psn() const { return psn_; }

 private:
  struct Destination {
    Arena* arena;
    uint32_t queue;
    uint32_t serial;
    uint32_t cq;
  };
  struct Claimed {
    Slot* slot;
    uint32_t position;
    uint32_t capacity;
    bool needs_attention;  // The owner's thread has an event to raise.
  };

  bool Reach();
  bool TargetIsHeld();
  Arena* SrqOwner(uint32_t node_number);
  Arena* FindSrqOwner(uint32_t node_number);
  Answer Locate(const Message& message, const QpRecord& responder, Destination& to);
  Answer CheckPackets(uint32_t length, const QpRecord& responder, const Destination& to) const;
  Answer Claim(const Destination& to, uint32_t length, Claimed& claimed);
  Answer Fill(const Destination& to, const Message& message, uint64_t status);
  Answer Access(const Destination& to, const Message& message, const QpRecord& responder,
                uint64_t status);
  void Announce(const Destination& to, bool solicited);

  Node& node_;
  const uint32_t qp_number_;
  const bool xrc_;
  uint32_t peer_ = 0;
  uint32_t psn_ = 0;
  uint32_t mtu_bits_ = 0;
  bool routable_ = false;

  std::shared_ptr<Arena> responder_;  // Found at the first send, and kept until RESET.
  std::shared_ptr<Arena> holder_;     // A node that keeps the XRC target alive.
  uint32_t holder_place_ = 0;
  std::unordered_map<uint32_t, std::shared_ptr<Arena>> srq_owners_;  // By node number.
  Arena* last_owner_ = nullptr;

  RemoteCopier copier_{node_.fabric};
  uint32_t rnr_timer_ = 0;
  Destination not_ready_{};
  Arena* wake_arena_ = nullptr;
  CqRecord* wake_cq_ = nullptr;
  bool wake_solicited_ = false;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_ROUTE_H_
