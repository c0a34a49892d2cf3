#include "tests/mlx5/model/rings.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>

#include "tests/mlx5/model/file.h"

namespace mlx5_model {
namespace {

constexpr uint32_t kSegmentBytes = 16;
constexpr uint32_t kMaxSegments = 64;
constexpr uint32_t kCounterMask = 0xffffff;
constexpr int kConsumerWord = 0;  // Of a CQ's doorbell record.
constexpr int kArmWord = 1;

// The wr_id on the wire: what the CQE will have to say.
struct Origin {
  uint32_t user_index;
  uint16_t counter;
  uint8_t opcode;
  bool is_send;
};

uint32_t Doorbell(const Ring& ring, int word) {
  return be32toh(std::atomic_ref(reinterpret_cast<uint32_t*>(ring.doorbell)[word]).load());
}

std::byte* EntryAt(const Ring& ring, uint32_t counter) {
  return reinterpret_cast<std::byte*>(ring.address) +
         size_t{counter & (ring.entries - 1)} * ring.stride;
}

template <typename Segment>
Segment Load(const std::byte* bytes) {
  Segment segment;
  std::memcpy(&segment, bytes, sizeof segment);
  return segment;
}

using SgeList = std::array<ibv_sge, kMaxSegments>;

// Returns their number. An invalid key ends a list that is shorter than its room.
int ReadDataSegments(std::span<const std::byte> bytes, SgeList& list) {
  int count = 0;
  for (; !bytes.empty(); bytes = bytes.subspan(kSegmentBytes)) {
    const auto segment = Load<mlx5_wqe_data_seg>(bytes.data());
    if (be32toh(segment.lkey) == MLX5_INVALID_LKEY) break;
    list.at(count++) = {be64toh(segment.addr), be32toh(segment.byte_count), be32toh(segment.lkey)};
  }
  return count;
}

ibv_wr_opcode VerbOf(uint8_t opcode) {
  switch (opcode) {
    case MLX5_OPCODE_SEND:
      return IBV_WR_SEND;
    case MLX5_OPCODE_SEND_IMM:
      return IBV_WR_SEND_WITH_IMM;
    case MLX5_OPCODE_RDMA_READ:
      return IBV_WR_RDMA_READ;
    case MLX5_OPCODE_RDMA_WRITE:
      return IBV_WR_RDMA_WRITE;
    case MLX5_OPCODE_UMR:
      return IBV_WR_BIND_MW;  // Or an invalidation: PostUmr tells them apart.
    default:
      Die("the card has only SEND, READ, WRITE and UMR, and was given another opcode", opcode);
  }
}

void PostToWire(ibv_qp* wire, ibv_send_wr& request) {
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(wire, &request, &refused); error != 0) {
    Die("the wire refused a send; was it posted before RTS?", error);
  }
}

unsigned RightsOf(const mlx5_wqe_mkey_context_seg& key) {
  const auto right = [&](uint8_t bit, unsigned flag) {
    return (key.access_flags & bit) != 0 ? flag : 0;
  };
  return right(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ, IBV_ACCESS_REMOTE_READ) |
         right(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE) |
         right(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC);
}

// A UMR (user-mode registration) rewrites the memory key `window_key`. `segments` are its own
// control segment, the key's new context and, unless that frees the key, the part of a region that
// it maps.
void PostUmr(ibv_qp* wire, ibv_send_wr request, uint32_t window_key,
             std::span<const std::byte> segments) {
  const auto control = Load<mlx5_wqe_umr_ctrl_seg>(segments.data());
  segments = segments.subspan(sizeof control);
  const auto key = Load<mlx5_wqe_mkey_context_seg>(segments.data());
  if ((key.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0) {
    if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) == 0) {
      Die("a UMR frees a key that is no window of type 2", control.flags);
    }
    request.opcode = IBV_WR_LOCAL_INV;
    request.invalidate_rkey = window_key;
    return PostToWire(wire, request);
  }
  const auto part = Load<mlx5_wqe_umr_klm_seg>(segments.subspan(sizeof key).data());
  const uint32_t qp_and_tag = be32toh(key.qpn_mkey);
  if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) == 0 || qp_and_tag >> 8 != wire->qp_num ||
      key.start_addr != part.address || be64toh(key.len) != be32toh(part.byte_count)) {
    Die("a UMR is no bind of a window of type 2 at its virtual address", control.flags);
  }
  // A card knows the window and the region by their keys, and the wire reads no more of them.
  ibv_mw window = {.rkey = window_key};
  ibv_mr region = {.lkey = be32toh(part.mkey)};
  request.bind_mw = {
      .mw = &window,
      .rkey = (window_key & ~0xffU) | (qp_and_tag & 0xff),
      .bind_info = {&region, be64toh(key.start_addr), be64toh(key.len), RightsOf(key)}};
  PostToWire(wire, request);
}

// `wqe` is the control segment, then for XRC the SRQ's number, then for a READ or a WRITE the far
// address, then inline data or a gather list.
void PostSend(ibv_qp* wire, std::span<const std::byte> wqe, uint32_t user_index) {
  const auto control = Load<mlx5_wqe_ctrl_seg>(wqe.data());
  const uint32_t word = be32toh(control.opmod_idx_opcode);
  const Origin origin = {user_index, static_cast<uint16_t>(word >> 8), static_cast<uint8_t>(word),
                         true};
  SgeList list;
  ibv_send_wr request = {.wr_id = std::bit_cast<uint64_t>(origin),
                         .sg_list = list.data(),
                         .opcode = VerbOf(origin.opcode)};
  if ((control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0) request.send_flags |= IBV_SEND_SIGNALED;
  if ((control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0) request.send_flags |= IBV_SEND_SOLICITED;
  wqe = wqe.subspan(kSegmentBytes);
  if (origin.opcode == MLX5_OPCODE_UMR) return PostUmr(wire, request, be32toh(control.imm), wqe);
  request.imm_data = control.imm;
  if (wire->qp_type == IBV_QPT_XRC_SEND) {
    request.qp_type.xrc.remote_srqn = be32toh(Load<uint32_t>(wqe.data()));
    wqe = wqe.subspan(kSegmentBytes);
  }
  if (request.opcode == IBV_WR_RDMA_READ || request.opcode == IBV_WR_RDMA_WRITE) {
    const auto far = Load<mlx5_wqe_raddr_seg>(wqe.data());
    request.wr.rdma = {be64toh(far.raddr), be32toh(far.rkey)};
    wqe = wqe.subspan(kSegmentBytes);
  }
  const uint32_t length = wqe.empty() ? 0 : be32toh(Load<uint32_t>(wqe.data()));
  if ((length & MLX5_INLINE_SEG) != 0) {
    list[0] = {reinterpret_cast<uintptr_t>(wqe.data() + sizeof length), length ^ MLX5_INLINE_SEG};
    request.num_sge = 1;
    request.send_flags |= IBV_SEND_INLINE;
  } else {
    request.num_sge = ReadDataSegments(wqe, list);
  }
  PostToWire(wire, request);
}

template <typename Queue>
void PostReceive(Queue* wire, int (*post)(Queue*, ibv_recv_wr*, ibv_recv_wr**),
                 std::span<const std::byte> segments, const Origin& origin) {
  SgeList list;
  ibv_recv_wr request = {.wr_id = std::bit_cast<uint64_t>(origin),
                         .sg_list = list.data(),
                         .num_sge = ReadDataSegments(segments, list)};
  ibv_recv_wr* refused = nullptr;
  if (const int error = post(wire, &request, &refused); error != 0) {
    Die("the wire refused a receive; was it posted in RESET?", error);
  }
}

uint8_t SyndromeOf(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR:
      return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_PROT_ERR:
      return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR:
      return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_MW_BIND_ERR:
      return MLX5_CQE_SYNDROME_MW_BIND_ERR;
    case IBV_WC_BAD_RESP_ERR:
      return MLX5_CQE_SYNDROME_BAD_RESP_ERR;
    case IBV_WC_REM_INV_REQ_ERR:
      return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_REM_ACCESS_ERR:
      return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    case IBV_WC_REM_OP_ERR:
      return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    case IBV_WC_RETRY_EXC_ERR:
      return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default:
      return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  }
}

uint8_t CqeOpcodeOf(const ibv_wc& completion, bool is_send) {
  if (completion.status != IBV_WC_SUCCESS) return is_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR;
  if (is_send) return MLX5_CQE_REQ;
  return (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
}

}  // namespace

void SendRing::Fetch(ibv_qp* wire) {
  const std::lock_guard lock(mutex_);
  while (fetched_ != static_cast<uint16_t>(Doorbell(ring_, MLX5_SND_DBR))) {
    const auto control = Load<mlx5_wqe_ctrl_seg>(EntryAt(ring_, fetched_));
    const size_t bytes = size_t{be32toh(control.qpn_ds) % kMaxSegments} * kSegmentBytes;
    if (bytes == 0) Die("a send WQE has no size", fetched_);
    // A WQE of several blocks may wrap round the end of the ring.
    std::array<std::byte, size_t{kMaxSegments} * kSegmentBytes> wqe;
    for (size_t done = 0; done < bytes; done += kBlockBytes) {
      std::memcpy(&wqe[done], EntryAt(ring_, fetched_++), kBlockBytes);
    }
    PostSend(wire, std::span(wqe).first(bytes), user_index_);
  }
}

void SendRing::Reset() {
  const std::lock_guard lock(mutex_);
  fetched_ = 0;
}

void ReceiveRing::Fetch(ibv_qp* wire) {
  const std::lock_guard lock(mutex_);
  for (; fetched_ != static_cast<uint16_t>(Doorbell(ring_, MLX5_RCV_DBR)); ++fetched_) {
    PostReceive(wire, ibv_post_recv, {EntryAt(ring_, fetched_), ring_.stride},
                {user_index_, fetched_});
  }
}

void ReceiveRing::Fetch(ibv_srq* wire) {
  const std::lock_guard lock(mutex_);
  for (; fetched_ != static_cast<uint16_t>(Doorbell(ring_, MLX5_RCV_DBR)); ++fetched_) {
    const uint16_t index = list_head_;
    const std::span<const std::byte> wqe(EntryAt(ring_, index), ring_.stride);
    list_head_ = be16toh(Load<mlx5_wqe_srq_next_seg>(wqe.data()).next_wqe_index);
    PostReceive(wire, ibv_post_srq_recv, wqe.subspan(kSegmentBytes), {user_index_, index});
  }
}

void ReceiveRing::Reset() {
  const std::lock_guard lock(mutex_);
  fetched_ = 0;
}

void CompletionRing::Fill(ibv_cq* wire) {
  const std::lock_guard lock(mutex_);
  ibv_wc completion;
  while (((written_ - Doorbell(ring_, kConsumerWord)) & kCounterMask) < ring_.entries - 1 &&
         ibv_poll_cq(wire, 1, &completion) == 1) {
    Write(completion);
  }
}

void CompletionRing::Write(const ibv_wc& completion) {
  const auto origin = std::bit_cast<Origin>(completion.wr_id);
  uint32_t user_index = origin.user_index;
  if (user_index == kNoUserIndex) {
    const auto receiver = receivers_.find(completion.qp_num);
    if (receiver == receivers_.end()) Die("a completion names no QP", completion.status);
    user_index = receiver->second;
  }
  mlx5_cqe64 cqe = {};
  cqe.srqn_uidx = htobe32(user_index);
  cqe.sop_drop_qpn = htobe32(uint32_t{origin.opcode} << 24 | completion.qp_num);
  cqe.wqe_counter = htobe16(origin.counter);
  cqe.byte_cnt = htobe32(completion.byte_len);
  cqe.imm_inval_pkey = completion.imm_data;

  std::byte* const entry = EntryAt(ring_, written_);
  std::memcpy(entry, &cqe, offsetof(mlx5_cqe64, op_own));
  if (completion.status != IBV_WC_SUCCESS) {
    entry[offsetof(mlx5_err_cqe, syndrome)] = std::byte{SyndromeOf(completion.status)};
  }
  // The last byte hands the entry over: its low bit tells one lap of the ring from the next.
  const int lap = (written_++ & ring_.entries) != 0 ? 1 : 0;
  std::atomic_ref(entry[offsetof(mlx5_cqe64, op_own)])
      .store(static_cast<std::byte>(CqeOpcodeOf(completion, origin.is_send) << 4 | lap));
}

void CompletionRing::Arm(ibv_cq* wire) const {
  ibv_req_notify_cq(wire, (Doorbell(ring_, kArmWord) & MLX5_CQ_DB_REQ_NOT_SOL) != 0 ? 1 : 0);
}

void CompletionRing::AddReceiver(uint32_t qp_number, uint32_t user_index) {
  const std::lock_guard lock(mutex_);
  receivers_[qp_number] = user_index;
}

void CompletionRing::RemoveReceiver(uint32_t qp_number, uint32_t user_index) {
  const std::lock_guard lock(mutex_);
  // Another thread may already have made a QP with that number.
  const auto receiver = receivers_.find(qp_number);
  if (receiver != receivers_.end() && receiver->second == user_index) receivers_.erase(receiver);
}

}  // namespace mlx5_model
