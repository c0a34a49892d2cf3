// One QP's send queue: inline sends, chained work requests and selective signalling, with the
// accounts that keep the queue, its CQ and its buffers from overflowing.

#ifndef XRCBUS_CORE_RDMA_SEND_QUEUE_H_
#define XRCBUS_CORE_RDMA_SEND_QUEUE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/ring.h"
#include "proto/frame.h"
#include "verbs/memory.h"
#include "verbs/queue_pair.h"

namespace xrcbus::core {

// What the send queues of one CQ share: registered buffers, and room in the CQ. Every outstanding
// send has room there, because an error completes the unsignalled ones too.
class SendPool {
 public:
  struct Shape {
    size_t buffers = 0;
    size_t buffer_size = 0;
    size_t completions = 0;
  };

  static absl::StatusOr<std::unique_ptr<SendPool>> Create(verbs::Device& device, Shape shape);

  // Bodies that lie in `region`, each with room for a header before it, are sent without a copy.
  // They are the device's until SendQueue::completed() has passed them.
  void SendInPlaceFrom(const verbs::Region* region) { in_place_ = region; }

 private:
  friend class SendQueue;
  SendPool(std::unique_ptr<verbs::Region> region, Shape shape);

  std::unique_ptr<verbs::Region> region_;
  const verbs::Region* in_place_ = nullptr;
  const Shape shape_;
  std::vector<char*> free_;
  size_t completions_;
  uint32_t next_queue_id_ = 0;
};

class SendQueue {
 public:
  enum class Signal {
    kSparingly,   // Only as often as it takes to get room and buffers back.
    kEveryChain,  // So that completed() always catches up with posted().
  };

  // `qp` is empty, and is destroyed or reset before this is destroyed.
  SendQueue(verbs::QueuePair& qp, SendPool& pool, Signal signal);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue();

  static bool IsSend(uint64_t wr_id) { return wr_id >> 63 != 0; }
  // No two queues of a pool have the same id, so the completions of one that is gone are known.
  static uint32_t IdOf(uint64_t wr_id) { return wr_id >> 32; }
  uint32_t id() const { return id_; }

  // As Link::Send. Data frames leave the last two places to the others.
  bool Send(const proto::FrameHeader& header, std::string_view body, std::string_view tail,
            uint32_t srq_number = 0);
  void Post() {
    if (staged_ > 0) PostChain();
  }
  // For a request that is no send, which is signalled. It needs room as a data frame does.
  bool HasRoom() const { return HasRoom(kKeptFromData); }
  void PostAlone(ibv_send_wr request);
  // True if nothing is outstanding. If not, there is no room until a later call finds that so.
  // Every chain is signalled from now on, and the peer may be sent an empty control frame.
  bool Drain();
  // One of the pool's buffers, within this queue's share, or null.
  char* TakeBuffer();
  void GiveBuffer(char* buffer);
  size_t buffer_size() const { return pool_.shape_.buffer_size; }
  uint32_t buffer_key() const { return pool_.region_->lkey(); }

  // Accounts for a completion of this queue, and those before it.
  void Complete(const ibv_wc& completion);

  // An inline send leaves its bytes to the caller once it is posted.
  bool IsInline(size_t frame_size) const { return frame_size <= max_inline_; }
  // Counts of sends, the staged ones included.
  uint64_t posted() const { return completed_ + outstanding_.size(); }
  uint64_t completed() const { return completed_; }
  // Why nothing more can be sent, or null.
  const char* failure() const { return failure_; }
  ibv_wc_status status() const { return status_; }  // Of the completion that is the reason.

 private:
  static constexpr size_t kMaxChain = 8;
  static constexpr size_t kKeptFromData = 2;

  bool HasRoom(size_t kept) const {
    // The last of what is shared is kept for queues that hold none, so that a few stalled peers
    // cannot stop the rest.
    return failure_ == nullptr && !draining_ && outstanding_.size() + kept < depth_ &&
           pool_.completions_ > (outstanding_.empty() ? 0 : pool_.shape_.completions / 2);
  }
  uint64_t NextId() const { return uint64_t{id_} << 32 | static_cast<uint32_t>(posted()); }
  void PostChain();
  void Retire();

  ibv_qp* const qp_;
  SendPool& pool_;
  const size_t depth_;
  const size_t max_inline_;
  Signal signal_;
  const uint32_t id_;
  Ring<char*> outstanding_;  // Each send's pool buffer, or null.
  uint64_t completed_ = 0;
  size_t buffers_held_ = 0;
  size_t unsignalled_ = 0;
  size_t staged_ = 0;
  bool chain_holds_memory_ = false;
  bool draining_ = false;
  const char* failure_ = nullptr;
  ibv_wc_status status_ = IBV_WC_SUCCESS;
  std::array<ibv_send_wr, kMaxChain> requests_ = {};
  std::array<ibv_sge, kMaxChain> segments_ = {};
  std::array<std::array<char, verbs::QueuePair::kWantedInline>, kMaxChain> inline_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_RDMA_SEND_QUEUE_H_
