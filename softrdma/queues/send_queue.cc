#include "softrdma/queues/send_queue.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "softrdma/faults/injection.h"

namespace softrdma {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr uint8_t kRetryForever = 7;
constexpr Clock::duration kShortestPause = microseconds(100);
constexpr Clock::duration kLongestPause = milliseconds(20);

// Hashes each part's first 64 bytes, last 8, and 8 from each quarter: the cost does not grow with
// the message, and a buffer that was given to another message is all but sure to differ.
uint64_t Fingerprint(std::span<const ibv_sge> parts) {
  uint64_t hash = 0;
  for (const ibv_sge& part : parts) {
    const auto mix = [&](size_t offset, size_t size) {
      uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const void*>(part.addr + offset), size);
      hash = std::rotl(hash, 7) + word;
    };
    if (part.length < 8) {
      if (part.length != 0) mix(0, part.length);
      continue;
    }
    for (size_t offset = 0; offset < 64 && offset + 8 <= part.length; offset += 8) mix(offset, 8);
    const size_t last = part.length - 8;
    for (size_t quarter = last > 64 ? 1 : 4; quarter <= 4; ++quarter) mix(last * quarter / 4, 8);
  }
  return hash;
}

}  // namespace

SendQueue::SendQueue(Node& node, const ibv_qp& qp, const ibv_qp_cap& cap, bool signal_all)
    : node_(node),
      pd_(qp.pd),
      cq_(Cq::Of(qp.send_cq)),
      qp_number_(qp.qp_num),
      record_(node.tables().qps[IndexOf(qp.qp_num)]),
      cap_(cap),
      signal_all_(signal_all),
      invalid_srq_status_(Context::Of(qp.context).profile.invalid_srq_status),
      mask_(std::bit_ceil(cap.max_send_wr) - 1),
      sends_(std::make_unique_for_overwrite<Send[]>(mask_ + 1)),
      parts_(std::make_unique_for_overwrite<ibv_sge[]>(size_t{mask_ + 1} * cap.max_send_sge)),
      inline_data_(
          std::make_unique_for_overwrite<std::byte[]>(size_t{mask_ + 1} * cap.max_inline_data)),
      route_(node, qp.qp_num, qp.qp_type == IBV_QPT_XRC_SEND) {}

// As on mlx5: a control segment, then the list or the inline data, in blocks of 64 bytes.
uint64_t SendQueue::PinnedBytes(const ibv_qp_cap& cap) {
  const uint64_t entry = 32 + std::max(16 * cap.max_send_sge, cap.max_inline_data + 4);
  return WholePages((entry + 63) / 64 * 64 * cap.max_send_wr);
}

void SendQueue::Start(const ibv_qp_attr& attr) {
  const std::lock_guard lock(lock_);
  route_.Open(attr);
  rnr_retries_ = attr.rnr_retry;
  may_read_ = attr.max_rd_atomic > 0;
  patience_ = attr.timeout == 0
                  ? Clock::duration::max()
                  : std::chrono::nanoseconds(int64_t{4096} << attr.timeout) * (attr.retry_cnt + 1);
}

void SendQueue::Reset() {
  const std::lock_guard lock(lock_);
  cq_.Purge(qp_number_);
  route_.Close();
  stall_ = {};
  finished_ = posted_;
  retired_.store(posted_);
}

void SendQueue::Resume() {
  const std::lock_guard lock(lock_);
  Run();
  if (stall_.active) node_.loop.SetTimer(this, stall_.retry_at);
  Announce();
}

void SendQueue::ForgetPeer(const Arena* peer) {
  const std::lock_guard lock(lock_);
  route_.ForgetPeer(peer);
}

uint32_t SendQueue::psn() {
  const std::lock_guard lock(lock_);
  return route_.psn();
}

std::span<ibv_sge> SendQueue::PartsAt(uint32_t count) {
  return {&parts_[size_t{count & mask_} * cap_.max_send_sge], SendAt(count).part_count};
}

bool SendQueue::IsRegistered(std::span<const ibv_sge> parts, bool writable) const {
  return std::ranges::all_of(
      parts, [&](const ibv_sge& part) { return node_.regions.Allows(pd_, part, writable); });
}

[[gnu::flatten]] int SendQueue::Post(ibv_send_wr* request, ibv_send_wr** bad) {
  const std::lock_guard lock(lock_);
  int error = 0;
  for (; request != nullptr; request = request->next) {
    error = Enqueue(*request);
    if (error != 0) {
      *bad = request;
      break;
    }
    Run();
    if (finished_ != posted_) KeepInlineData(posted_ - 1);
  }
  Announce();
  return error;
}

int SendQueue::Enqueue(const ibv_send_wr& request) {
  if (StateOf(record_.status.load(kRelaxed)) < IBV_QPS_RTS) return EINVAL;
  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  const bool is_send = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
  if (static_cast<uint32_t>(request.num_sge) > cap_.max_send_sge) return EINVAL;
  if (posted_ - retired_.load(kAcquire) >= cap_.max_send_wr) return ENOMEM;
  const std::span<const ibv_sge> parts(request.sg_list, request.num_sge);
  uint64_t length = 0;
  for (const ibv_sge& part : parts) length += part.length;
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  if (length > (is_inline ? cap_.max_inline_data : kMaxMessageBytes)) return EINVAL;
  if (is_inline && is_read) return EINVAL;

  Send& send = SendAt(posted_);
  // Field by field: GCC builds a whole struct on the stack, and then stalls on reading it back.
  send.wr_id = request.wr_id;
  send.not_before = {};
  send.length = static_cast<uint32_t>(length);
  send.srq_number = request.qp_type.xrc.remote_srqn;
  send.immediate = request.imm_data;
  send.part_count = static_cast<uint32_t>(parts.size());
  send.flags = request.send_flags;
  send.fault = 0;
  send.opcode = IBV_WC_SEND;
  if (!is_send) [[unlikely]] {
    if (const int error = Describe(request, send)) return error;
  }
  send.has_immediate = request.opcode == IBV_WR_SEND_WITH_IMM;
  if (injection.on_data_path.load(kRelaxed)) [[unlikely]] {
    send.fault = Intercept("post_send");
    if (send.fault > 0) return send.fault;
    if (const uint64_t latency = injection.latency_us) {
      send.not_before = Clock::now() + microseconds(latency);
    }
  }
  CopySges(parts, PartsAt(posted_).data());
  send.fingerprinted =
      !is_inline && !is_read && !injection.trust_send_buffers.load(kRelaxed) && IsRegistered(parts);
  if (send.fingerprinted) send.fingerprint = Fingerprint(parts);
  ++posted_;
  return 0;
}

// Adds what a request other than a SEND needs, or returns the error that refuses it.
[[gnu::noinline]] int SendQueue::Describe(const ibv_send_wr& request, Send& send) {
  switch (request.opcode) {
    case IBV_WR_RDMA_READ:
      send.opcode = IBV_WC_RDMA_READ;
      send.far = {request.wr.rdma.remote_addr, request.wr.rdma.rkey, IBV_ACCESS_REMOTE_READ};
      return 0;
    case IBV_WR_RDMA_WRITE:
      send.opcode = IBV_WC_RDMA_WRITE;
      send.far = {request.wr.rdma.remote_addr, request.wr.rdma.rkey, IBV_ACCESS_REMOTE_WRITE};
      return 0;
    case IBV_WR_LOCAL_INV:
      send.opcode = IBV_WC_LOCAL_INV;
      send.far = {.key = request.invalidate_rkey};
      return request.num_sge == 0 ? 0 : EINVAL;
    case IBV_WR_BIND_MW: {
      const ibv_mw_bind_info& info = request.bind_mw.bind_info;
      // librxe refuses the first two, and libmlx5 a window above 2 GiB.
      if (request.num_sge != 0 || request.imm_data != 0 || request.bind_mw.mw == nullptr ||
          info.mr == nullptr) {
        return EINVAL;
      }
      if (info.length > 1U << 31 || (info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) {
        return EOPNOTSUPP;
      }
      send.opcode = IBV_WC_BIND_MW;
      send.far = {info.addr, request.bind_mw.mw->rkey, static_cast<int>(info.mw_access_flags)};
      send.length = static_cast<uint32_t>(info.length);
      send.region_key = info.mr->lkey;
      send.new_tag = static_cast<uint8_t>(request.bind_mw.rkey);
      return 0;
    }
    default:
      return EOPNOTSUPP;
  }
}

// An inline send's buffers are the caller's again when Post returns.
void SendQueue::KeepInlineData(uint32_t count) {
  Send& send = SendAt(count);
  if ((send.flags & IBV_SEND_INLINE) == 0 || send.part_count == 0 || send.length == 0) return;
  std::byte* const start = &inline_data_[size_t{count & mask_} * cap_.max_inline_data];
  std::byte* end = start;
  for (const ibv_sge& part : PartsAt(count)) {
    end = std::copy_n(reinterpret_cast<const std::byte*>(part.addr), part.length, end);
  }
  send.part_count = 1;
  PartsAt(count)[0] = {.addr = reinterpret_cast<uintptr_t>(start), .length = send.length};
}

void SendQueue::Run() {
  while (finished_ != posted_) {
    const ibv_qp_state state = StateOf(record_.status.load(kRelaxed));
    if (state == IBV_QPS_ERR) {
      Finish(IBV_WC_WR_FLUSH_ERR);
    } else if (state != IBV_QPS_RTS) {
      stall_ = {};
      return;
    } else if ((stall_.active && Clock::now() < stall_.retry_at) || !Attempt()) {
      return;
    }
  }
}

// Tries the oldest unfinished send. False if it has to wait.
bool SendQueue::Attempt() {
  const Send& send = SendAt(finished_);
  if (send.not_before != Clock::time_point() && Clock::now() < send.not_before) {
    RetryAt(send.not_before);
    return false;
  }
  if (send.fault == kBreakQp) {
    Break(IBV_EVENT_QP_FATAL);
    return true;
  }
  const std::span<const ibv_sge> parts = PartsAt(finished_);
  const bool is_read = send.opcode == IBV_WC_RDMA_READ;
  if (send.opcode != IBV_WC_SEND) [[unlikely]] {
    if (is_read && !may_read_) {
      Finish(IBV_WC_LOC_QP_OP_ERR);
      return true;
    }
    if (send.opcode == IBV_WC_BIND_MW || send.opcode == IBV_WC_LOCAL_INV) {
      if (!ChangeWindow(send)) {
        Finish(IBV_WC_MW_BIND_ERR);
      } else {
        send.fault == kLoseAck ? Break(IBV_EVENT_QP_FATAL) : Finish(IBV_WC_SUCCESS);
      }
      return true;
    }
  }
  if ((send.flags & IBV_SEND_INLINE) == 0 && !IsRegistered(parts, is_read)) {
    Finish(IBV_WC_LOC_PROT_ERR);
    return true;
  }
  const Answer answer = route_.Deliver({.parts = parts,
                                        .length = send.length,
                                        .srq_number = send.srq_number,
                                        .immediate = send.immediate,
                                        .has_immediate = send.has_immediate,
                                        .solicited = (send.flags & IBV_SEND_SOLICITED) != 0,
                                        .far = send.opcode != IBV_WC_SEND ? &send.far : nullptr});
  switch (answer) {
    case Answer::kAck:
      if (is_read) node_.read_bytes += send.length;
      send.fault == kLoseAck ? Break(IBV_EVENT_QP_FATAL) : Finish(IBV_WC_SUCCESS);
      return true;
    case Answer::kInvalidRequest:
      Finish(IBV_WC_REM_INV_REQ_ERR);
      return true;
    case Answer::kInvalidSrq:
      Finish(invalid_srq_status_);
      return true;
    case Answer::kAccessDenied:
      Finish(IBV_WC_REM_ACCESS_ERR);
      return true;
    case Answer::kRemoteError:
      Finish(IBV_WC_REM_OP_ERR);
      return true;
    case Answer::kGarbage:
      Finish(IBV_WC_BAD_RESP_ERR);
      return true;
    default:
      return WaitOrGiveUp(answer);
  }
}

[[gnu::noinline]] bool SendQueue::ChangeWindow(const Send& send) {
  if (send.opcode == IBV_WC_LOCAL_INV)
    return node_.windows.Invalidate(pd_, qp_number_, send.far.key);
  return node_.windows.Bind(pd_, qp_number_,
                            {.window_key = send.far.key,
                             .new_tag = send.new_tag,
                             .access = send.far.access,
                             .range = {send.far.address, send.length, send.region_key}});
}

// Pauses grow with the wait, so that a long one costs little CPU. True if it gave up.
bool SendQueue::WaitOrGiveUp(Answer answer) {
  const Clock::time_point now = Clock::now();
  if (stall_.answer != answer) stall_.since = now;
  stall_.answer = answer;
  const Clock::duration waited = now - stall_.since;
  const Clock::duration pause = std::min(waited / 8, kLongestPause);

  if (answer == Answer::kSilence) {
    ++node_.transport_retries;
    if (waited >= patience_) {
      Finish(IBV_WC_RETRY_EXC_ERR);
      return true;
    }
    RetryAt(now + std::min(std::max(pause, kShortestPause), patience_ - waited));
    return false;
  }
  ++node_.rnr_waits;
  const bool forever = rnr_retries_ == kRetryForever;
  const bool exhausted = !forever && stall_.rnr_count >= rnr_retries_;
  ++stall_.rnr_count;
  if (exhausted || (waited > kLongestPause &&
                    (stall_.rnr_count % 16 == 0 || route_.rnr_wait() > kLongestPause))) {
    route_.AskToReclaim();
  }
  if (exhausted) {
    Finish(IBV_WC_RNR_RETRY_EXC_ERR);
    return true;
  }
  RetryAt(now + (forever ? std::max(pause, route_.rnr_wait()) : route_.rnr_wait()));
  return false;
}

void SendQueue::RetryAt(Clock::time_point time) {
  stall_.active = true;
  stall_.retry_at = time;
  node_.loop.SetTimer(this, time);
}

void SendQueue::Finish(ibv_wc_status status) {
  const Send& send = SendAt(finished_++);
  if (stall_.active) stall_ = {};
  if (status != IBV_WC_SUCCESS) [[unlikely]] {
    failed_ = true;
    stall_ = {};
    if (status != IBV_WC_WR_FLUSH_ERR) Break(kNoEvent);
  } else if (!signal_all_ && (send.flags & IBV_SEND_SIGNALED) == 0) {
    return;
  }
  completed_ = true;
  cq_.Push({.wc = {.wr_id = send.wr_id,
                   .status = status,
                   .opcode = static_cast<ibv_wc_opcode>(send.opcode),
                   .byte_len = send.opcode == IBV_WC_RDMA_READ ? send.length : 0,
                   .qp_num = qp_number_},
            .sender = this,
            .send_count = finished_});
}

void SendQueue::Break(ibv_event_type event) {
  const uint64_t status = record_.status.load();
  if (StateOf(status) != IBV_QPS_RTS) return;
  BreakQp(node_.fabric, node_.arena(), IndexOf(qp_number_), status, event);
}

void SendQueue::Announce() {
  route_.Wake();
  if (std::exchange(completed_, false)) cq_.Signal(std::exchange(failed_, false));
}

void SendQueue::Retire(uint32_t count, ibv_wc& wc) {
  for (uint32_t i = retired_.load(kRelaxed); i != count && wc.status == IBV_WC_SUCCESS; ++i) {
    const Send& send = SendAt(i);
    if (!send.fingerprinted) continue;
    // A region that is gone may be unmapped too, and cannot be looked at.
    if (!IsRegistered(PartsAt(i)) || Fingerprint(PartsAt(i)) == send.fingerprint) continue;
    wc.status = IBV_WC_LOC_PROT_ERR;
    wc.vendor_err = kChangedSendBuffer;
    ++node_.changed_send_buffers;
    Break(kNoEvent);
  }
  retired_.store(count, kRelease);
}

}  // namespace softrdma
