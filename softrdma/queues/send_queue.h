// The requester of an RC or XRC send QP. A send is carried out inside ibv_post_send when it can be.
// One that meets silence or RNR waits here, with all behind it, and the device's thread retries it.
// Thread-safe; the destructor needs the control mutex.

#ifndef SOFTRDMA_QUEUES_SEND_QUEUE_H_
#define SOFTRDMA_QUEUES_SEND_QUEUE_H_

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "softrdma/queues/cq.h"
#include "softrdma/queues/node.h"
#include "softrdma/queues/route.h"
#include "softrdma/shm/loop.h"

namespace softrdma {

// The vendor_err of the IBV_WC_LOC_PROT_ERR that reports a send buffer changed too early.
inline constexpr uint32_t kChangedSendBuffer = 0xb0ff;

class SendQueue final : public Watcher {
 public:
  SendQueue(Node& node, const ibv_qp& qp, const ibv_qp_cap& cap, bool signal_all);
  ~SendQueue() { node_.loop.CancelTimer(this); }

  static uint64_t PinnedBytes(const ibv_qp_cap& cap);

  void Start(const ibv_qp_attr& attr);  // On the way to RTS.
  void Reset();                         // Drops all work, and its unpolled completions.
  void Resume();                        // Retries what is due; in ERR, flushes everything.

  int Post(ibv_send_wr* request, ibv_send_wr** bad);

  // The CQ calls this as `wc` is polled, which frees the first `count` requests ever posted. It
  // turns a success into an error if one of their buffers has changed since it was posted.
  void Retire(uint32_t count, ibv_wc& wc);

  void ForgetPeer(const Arena* peer);
  uint32_t psn();

 private:
  struct Send {
    uint64_t wr_id;
    uint64_t fingerprint;
    Clock::time_point not_before;
    RemoteAddress far;  // Not for a SEND. For a window: its new start, its old key, its rights.
    uint32_t length;
    uint32_t srq_number;
    uint32_t immediate;
    uint32_t part_count;
    unsigned flags;
    int fault;
    uint32_t region_key;  // Only a bind has these two.
    uint8_t new_tag;
    uint8_t opcode;  // An ibv_wc_opcode.
    bool has_immediate;
    bool fingerprinted;
  };

  // The waiting of the oldest unfinished send.
  struct Stall {
    bool active = false;
    Answer answer = Answer::kAck;
    uint32_t rnr_count = 0;
    Clock::time_point since;
    Clock::time_point retry_at;
  };

  void OnTimer() override { Resume(); }
  Send& SendAt(uint32_t count) { return sends_[count & mask_]; }
  std::span<ibv_sge> PartsAt(uint32_t count);
  bool IsRegistered(std::span<const ibv_sge> parts, bool writable = false) const;
  int Enqueue(const ibv_send_wr& request);
  static int Describe(const ibv_send_wr& request, Send& send);
  void KeepInlineData(uint32_t count);
  void Run();
  bool Attempt();
  bool ChangeWindow(const Send& send);
  bool WaitOrGiveUp(Answer answer);
  void RetryAt(Clock::time_point time);
  void Finish(ibv_wc_status status);
  void Break(ibv_event_type event);
  void Announce();

  Node& node_;
  const ibv_pd* const pd_;
  Cq& cq_;
  const uint32_t qp_number_;
  QpRecord& record_;
  const ibv_qp_cap cap_;
  const bool signal_all_;
  const ibv_wc_status invalid_srq_status_;
  const uint32_t mask_;
  const std::unique_ptr<Send[]> sends_;
  const std::unique_ptr<ibv_sge[]> parts_;
  const std::unique_ptr<std::byte[]> inline_data_;

  SpinLock lock_;
  Route route_;
  uint8_t rnr_retries_ = 0;
  bool may_read_ = false;
  Clock::duration patience_{};  // With silence, over all transport retries.
  Stall stall_;
  bool completed_ = false;  // Since the CQ was last signalled.
  bool failed_ = false;

  // Running counts of requests: retired_ <= finished_ <= posted_.
  uint32_t posted_ = 0;
  uint32_t finished_ = 0;
  std::atomic<uint32_t> retired_ = 0;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_SEND_QUEUE_H_
