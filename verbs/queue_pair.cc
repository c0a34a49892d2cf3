#include "verbs/queue_pair.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "verbs/status.h"

namespace xrcbus::verbs {
namespace {

// 0.32 ms. rdma_cm leaves zero, which means 655 ms.
constexpr uint8_t kRnrTimer = 10;
// A sender that gives up loses nothing: its stream is sent again.
constexpr uint8_t kRetries = 7;
constexpr int kMostReads = 4;

constexpr int kInitMask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kReceiveMask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kSendMask =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

ibv_qp_attr ReceiveAttributes(const Path& path, QueuePair::Reads reads) {
  ibv_qp_attr attr = path.receive.attr;
  attr.max_dest_rd_atomic = reads.served;
  attr.min_rnr_timer = kRnrTimer;
  return attr;
}

ibv_qp_attr SendAttributes(const Path& path, QueuePair::Reads reads, uint8_t rnr_retry) {
  ibv_qp_attr attr = path.send.attr;
  attr.max_rd_atomic = reads.made;
  attr.retry_cnt = kRetries;
  attr.rnr_retry = rnr_retry;
  return attr;
}

// Switches choose among equal routes by the flow label, or by the UDP source port that RoCE v2
// derives from it. Both ends of a pair get the same label. A path with no GRH has none.
void SetFlowLabel(ibv_qp_attr& attr, uint32_t own_number) {
  if (attr.ah_attr.is_global == 0) return;
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  constexpr int kLabelBits = 20;
  const uint64_t pair = (uint64_t{own_number} + 1) * (uint64_t{attr.dest_qp_num} + 1);
  attr.ah_attr.grh.flow_label = static_cast<uint32_t>(pair * kGoldenRatio >> (64 - kLabelBits));
}

const char* Name(ibv_qp_type type) {
  if (type == IBV_QPT_RC) return "an RC queue pair";
  return type == IBV_QPT_XRC_SEND ? "an XRC initiator" : "an XRC target";
}

}  // namespace

QueuePair::QueuePair(Device& device, ibv_qp* qp, ibv_qp_type type)
    : device_(device), qp_(qp, device.api().destroy_qp), type_(type), reads_(OfferedReads()) {
  ++population();
}

QueuePair::~QueuePair() { --population(); }

std::atomic<uint64_t>& QueuePair::population() const {
  Device::Census& census = device_.census();
  if (type_ == IBV_QPT_RC) return census.rc;
  return type_ == IBV_QPT_XRC_SEND ? census.xrc_send : census.xrc_recv;
}

QueuePair::Reads QueuePair::OfferedReads() const {
  if (type_ != IBV_QPT_RC || device_.is_iwarp()) return {};
  return {static_cast<uint8_t>(std::min(kMostReads, device_.attributes().max_qp_init_rd_atom)),
          static_cast<uint8_t>(std::min(kMostReads, device_.attributes().max_qp_rd_atom))};
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::CreateSender(Device& device,
                                                                   ibv_qp_init_attr_ex wanted) {
  wanted.cap.max_send_sge = 1;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = device.pd();
  // No device reports its inline limit; it only refuses a QP that asks for too much. bnxt_re,
  // whose limit is 96, sets no errno when it does.
  int error = EINVAL;
  for (const uint32_t max_inline : {kWantedInline, 96U, 64U, 32U, 0U}) {
    ibv_qp_init_attr_ex attr = wanted;
    attr.cap.max_inline_data = max_inline;
    errno = 0;
    if (ibv_qp* qp = device.api().create_qp_ex(device.context(), &attr); qp != nullptr) {
      std::unique_ptr<QueuePair> pair(new QueuePair(device, qp, wanted.qp_type));
      pair->send_depth_ = wanted.cap.max_send_wr;
      pair->max_inline_ = std::min(attr.cap.max_inline_data, kWantedInline);
      return pair;
    }
    error = errno;
    if (error != EINVAL && error != 0) break;
  }
  return device.QueueFailure(absl::StrCat("create ", Name(wanted.qp_type)), error,
                             std::max(wanted.cap.max_send_wr, wanted.cap.max_recv_wr),
                             device.attributes().max_qp_wr);
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::CreateRc(Device& device, CompletionQueue& cq,
                                                               SharedReceiveQueue* srq,
                                                               size_t send_depth,
                                                               size_t receive_depth) {
  return CreateSender(device, {.send_cq = cq.get(),
                               .recv_cq = cq.get(),
                               .srq = srq == nullptr ? nullptr : srq->get(),
                               .cap = {.max_send_wr = static_cast<uint32_t>(send_depth),
                                       .max_recv_wr = static_cast<uint32_t>(receive_depth),
                                       .max_recv_sge = srq == nullptr ? 1U : 0U},
                               .qp_type = IBV_QPT_RC});
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::CreateInitiator(Device& device,
                                                                      CompletionQueue& cq,
                                                                      size_t send_depth) {
  return CreateSender(device, {.send_cq = cq.get(),
                               .cap = {.max_send_wr = static_cast<uint32_t>(send_depth)},
                               .qp_type = IBV_QPT_XRC_SEND});
}

absl::StatusOr<std::unique_ptr<QueuePair>> QueuePair::CreateTarget(Device& device,
                                                                   ibv_xrcd* domain) {
  ibv_qp_init_attr_ex attr = {
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  ibv_qp* qp = device.api().create_qp_ex(device.context(), &attr);
  if (qp == nullptr) return device.Failure("create an XRC target", errno);
  return std::unique_ptr<QueuePair>(new QueuePair(device, qp, IBV_QPT_XRC_RECV));
}

absl::Status QueuePair::Modify(ibv_qp_attr attr, ibv_qp_state state, int mask) {
  attr.qp_state = state;
  const int error = device_.api().modify_qp(qp_.get(), &attr, mask | IBV_QP_STATE);
  if (error == 0) return absl::OkStatus();
  constexpr const char* kStates[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return device_.Failure(absl::StrCat("move ", Name(type_), " to ", kStates[state]), error);
}

absl::Status QueuePair::Initialize(const Transition& init) {
  if (device_.is_iwarp()) return Modify(init.attr, IBV_QPS_INIT, init.mask);
  ibv_qp_attr attr = init.attr;
  attr.qp_access_flags = reads_.served > 0 ? IBV_ACCESS_REMOTE_READ : 0;
  return Modify(attr, IBV_QPS_INIT, kInitMask);
}

absl::Status QueuePair::ConnectRc(const Path& path) {
  if (path.init.mask == 0) return absl::OkStatus();
  reads_ = {std::min(reads_.made, path.send.attr.max_rd_atomic),
            std::min(reads_.served, path.receive.attr.max_dest_rd_atomic)};
  XRCBUS_RETURN_IF_ERROR(Initialize(path.init));
  if (device_.is_iwarp()) return Modify(path.receive.attr, IBV_QPS_RTR, path.receive.mask);
  ibv_qp_attr attr = ReceiveAttributes(path, reads_);
  // On RoCE v2, rdma_cm has made a label from the connection's ports.
  if (attr.ah_attr.grh.flow_label == 0) SetFlowLabel(attr, number());
  XRCBUS_RETURN_IF_ERROR(Modify(attr, IBV_QPS_RTR, kReceiveMask));
  return Modify(SendAttributes(path, reads_, kRetryRnrForever), IBV_QPS_RTS, kSendMask);
}

absl::Status QueuePair::ConnectXrc(const Path& path, uint32_t peer, uint32_t psn,
                                   uint8_t rnr_retry) {
  XRCBUS_RETURN_IF_ERROR(Initialize(path.init));
  ibv_qp_attr attr = ReceiveAttributes(path, reads_);
  attr.dest_qp_num = peer;
  attr.rq_psn = psn & kPsnMask;
  SetFlowLabel(attr, number());
  XRCBUS_RETURN_IF_ERROR(Modify(attr, IBV_QPS_RTR, kReceiveMask));
  if (type_ == IBV_QPT_XRC_RECV) return absl::OkStatus();  // A target works from RTR.
  attr = SendAttributes(path, reads_, rnr_retry);
  attr.sq_psn = psn & kPsnMask;
  return Modify(attr, IBV_QPS_RTS, kSendMask);
}

void QueuePair::Fail() { Modify({}, IBV_QPS_ERR, 0).IgnoreError(); }

absl::Status QueuePair::Reset() {
  // siw would report success, and leave the QP in ERR.
  if (device_.is_iwarp()) return device_.Failure("reset an iWARP queue pair", EOPNOTSUPP);
  reads_ = OfferedReads();
  return Modify({}, IBV_QPS_RESET, 0);
}

std::optional<uint32_t> QueuePair::Peer() const {
  ibv_qp_attr attr = {};
  ibv_qp_init_attr init = {};
  if (device_.api().query_qp(qp_.get(), &attr, IBV_QP_DEST_QPN, &init) != 0) return std::nullopt;
  return attr.dest_qp_num;
}

}  // namespace xrcbus::verbs
