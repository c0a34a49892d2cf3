#include "core/rdma/send_queue.h"

#include "core/base/status.h"

namespace xrcbus::core {

absl::StatusOr<std::unique_ptr<SendPool>> SendPool::Create(verbs::Device& device, Shape shape) {
  XRCBUS_ASSIGN_OR_RETURN(auto region,
                          verbs::Region::Allocate(device, shape.buffers * shape.buffer_size));
  return std::unique_ptr<SendPool>(new SendPool(std::move(region), shape));
}

SendPool::SendPool(std::unique_ptr<verbs::Region> region, Shape shape)
    : region_(std::move(region)), shape_(shape), completions_(shape.completions) {
  for (size_t i = 0; i < shape.buffers; ++i) {
    free_.push_back(region_->pages()->data() + i * shape.buffer_size);
  }
}

SendQueue::SendQueue(verbs::QueuePair& qp, SendPool& pool, Signal signal)
    : qp_(qp.get()),
      pool_(pool),
      depth_(qp.send_depth()),
      max_inline_(qp.max_inline()),
      signal_(signal),
      id_(pool.next_queue_id_++ | uint32_t{1} << 31) {
  for (size_t i = 0; i < kMaxChain; ++i) {
    requests_[i].sg_list = &segments_[i];
    requests_[i].num_sge = 1;
    requests_[i].opcode = IBV_WR_SEND;
  }
}

SendQueue::~SendQueue() {
  while (!outstanding_.empty()) Retire();
}

bool SendQueue::Send(const proto::FrameHeader& header, std::string_view body, std::string_view tail,
                     uint32_t srq_number) {
  if (staged_ == kMaxChain) PostChain();
  if (!HasRoom(header.kind == proto::FrameKind::kData ? kKeptFromData : 0)) return false;

  const size_t size = proto::kFrameHeaderSize + body.size() + tail.size();
  const bool is_inline = IsInline(size);
  char* frame = nullptr;
  char* buffer = nullptr;
  uint32_t lkey = 0;
  if (pool_.in_place_ != nullptr && pool_.in_place_->pages()->Contains(body.data())) {
    frame = const_cast<char*>(body.data()) - proto::kFrameHeaderSize;
    lkey = pool_.in_place_->lkey();
  } else {
    if (is_inline) {
      frame = inline_[staged_].data();
    } else {
      frame = buffer = TakeBuffer();
      if (buffer == nullptr) return false;
      lkey = buffer_key();
    }
    proto::CopyBytes(proto::CopyBytes(frame + proto::kFrameHeaderSize, body), tail);
  }
  proto::Write(frame, header);

  segments_[staged_] = {reinterpret_cast<uintptr_t>(frame), static_cast<uint32_t>(size), lkey};
  ibv_send_wr& request = requests_[staged_];
  request.wr_id = NextId();
  request.next = nullptr;
  request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
  request.qp_type.xrc.remote_srqn = srq_number;
  if (staged_ > 0) requests_[staged_ - 1].next = &request;
  ++staged_;
  chain_holds_memory_ |= !is_inline;
  outstanding_.push_back(buffer);
  --pool_.completions_;
  return true;
}

void SendQueue::PostAlone(ibv_send_wr request) {
  Post();
  request.wr_id = NextId();
  request.send_flags = IBV_SEND_SIGNALED;
  unsignalled_ = 0;
  outstanding_.push_back(nullptr);
  --pool_.completions_;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_, &request, &refused) == 0) return;
  failure_ = "the device refused a one-sided request";
  if (request.opcode == IBV_WR_BIND_MW) status_ = IBV_WC_MW_BIND_ERR;
}

[[gnu::cold]] bool SendQueue::Drain() {
  signal_ = Signal::kEveryChain;
  draining_ = false;
  // Only a later completion shows that an unsignalled send is over.
  if (unsignalled_ > 0 && staged_ == 0) Send({.kind = proto::FrameKind::kControl}, {}, {});
  Post();
  draining_ = !outstanding_.empty();
  return !draining_;
}

char* SendQueue::TakeBuffer() {
  if (pool_.free_.size() <= (buffers_held_ == 0 ? 0 : pool_.shape_.buffers / 2)) return nullptr;
  char* const buffer = pool_.free_.back();
  pool_.free_.pop_back();
  ++buffers_held_;
  return buffer;
}

void SendQueue::GiveBuffer(char* buffer) {
  pool_.free_.push_back(buffer);
  --buffers_held_;
}

void SendQueue::PostChain() {
  unsignalled_ += staged_;
  if (signal_ == Signal::kEveryChain || chain_holds_memory_ || unsignalled_ >= depth_ / 4) {
    requests_[staged_ - 1].send_flags |= IBV_SEND_SIGNALED;
    unsignalled_ = 0;
  }
  staged_ = 0;
  chain_holds_memory_ = false;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_, requests_.data(), &refused) != 0) failure_ = "the device refused a send";
}

void SendQueue::Complete(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS && failure_ == nullptr) {
    status_ = completion.status;
    failure_ = ibv_wc_status_str(status_);
  }
  const uint32_t before = static_cast<uint32_t>(completion.wr_id - completed_);
  if (before >= outstanding_.size()) return;
  for (uint32_t i = 0; i <= before; ++i) Retire();
}

void SendQueue::Retire() {
  if (outstanding_.front() != nullptr) GiveBuffer(outstanding_.front());
  outstanding_.pop_front();
  ++completed_;
  ++pool_.completions_;
}

}  // namespace xrcbus::core
