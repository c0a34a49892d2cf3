// RC, XRC initiator and XRC target queue pairs. All are brought up by hand, so that they can be
// reset and used again.

#ifndef XRCBUS_VERBS_QUEUE_PAIR_H_
#define XRCBUS_VERBS_QUEUE_PAIR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "verbs/device.h"
#include "verbs/queues.h"

namespace xrcbus::verbs {

// What rdma_cm gives for one state of a connection's QP.
struct Transition {
  ibv_qp_attr attr = {};
  int mask = 0;  // Zero where iWARP's kernel side makes the transition itself.
};

// The way to a peer. A GID index can change, so take a fresh one for each use.
struct Path {
  Transition init;
  Transition receive;
  Transition send;
};

inline constexpr uint32_t kPsnMask = 0xffffff;
inline constexpr uint8_t kRetryRnrForever = 7;

class QueuePair {
 public:
  // Sends up to this size are inline where the device allows.
  static constexpr uint32_t kWantedInline = 220;

  // With `srq`, `receive_depth` is zero.
  static absl::StatusOr<std::unique_ptr<QueuePair>> CreateRc(Device& device, CompletionQueue& cq,
                                                             SharedReceiveQueue* srq,
                                                             size_t send_depth,
                                                             size_t receive_depth);
  static absl::StatusOr<std::unique_ptr<QueuePair>> CreateInitiator(Device& device,
                                                                    CompletionQueue& cq,
                                                                    size_t send_depth);
  static absl::StatusOr<std::unique_ptr<QueuePair>> CreateTarget(Device& device, ibv_xrcd* domain);
  ~QueuePair();

  ibv_qp* get() const { return qp_.get(); }
  uint32_t number() const { return qp_->qp_num; }
  size_t send_depth() const { return send_depth_; }
  size_t max_inline() const { return max_inline_; }
  // How many RDMA READs may be under way from it and to it: what it offers until ConnectRc, and
  // then what both ends allow. None for XRC, nor on iWARP, where the memory that a READ fills must
  // be open to every peer's writes.
  struct Reads {
    uint8_t made = 0;
    uint8_t served = 0;
  };
  Reads reads() const { return reads_; }

  // To INIT, where receives may be posted. Some devices refuse this for a QP that has been reset.
  absl::Status Initialize(const Transition& init);
  // The rest of the way, for the QP that an rdma_cm connection names.
  absl::Status ConnectRc(const Path& path);
  // From RESET, for one end of an XRC pair. Both ends are given the same `psn`.
  absl::Status ConnectXrc(const Path& path, uint32_t peer, uint32_t psn,
                          uint8_t rnr_retry = kRetryRnrForever);
  // To ERR: outstanding work completes as flushed.
  void Fail();
  // Unpolled completions may vanish, so Fail and drain first. An iWARP QP cannot be reset.
  absl::Status Reset();
  // The QP that this one is connected to, if the device will say.
  std::optional<uint32_t> Peer() const;

 private:
  QueuePair(Device& device, ibv_qp* qp, ibv_qp_type type);
  static absl::StatusOr<std::unique_ptr<QueuePair>> CreateSender(Device& device,
                                                                 ibv_qp_init_attr_ex wanted);
  absl::Status Modify(ibv_qp_attr attr, ibv_qp_state state, int mask);
  std::atomic<uint64_t>& population() const;
  Reads OfferedReads() const;

  Device& device_;
  Owned<ibv_qp> qp_;
  const ibv_qp_type type_;
  size_t send_depth_ = 0;
  size_t max_inline_ = 0;
  Reads reads_;
};

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_QUEUE_PAIR_H_
