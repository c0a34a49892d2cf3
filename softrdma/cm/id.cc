// An id's addresses, events and QP attributes. connection.cc has the handshake.

#include "softrdma/cm/id.h"

#include <endian.h>

#include "softrdma/faults/injection.h"
#include "softrdma/queues/qp.h"

namespace softrdma {
namespace {

constexpr int kMaxBacklog = 1024;
constexpr uint32_t kFlowLabelMask = 0xfffff;

}  // namespace

CmId::CmId(Node& node, const rdma_cm_id& base) : rdma_cm_id(base), node_(node) {
  mine_.psn = RandomBits() & kMask24;
  node.cm_ids.insert(this);
}

void CmId::Close() {
  node_.cm_ids.erase(this);
  std::vector<CmId*> unseen;
  for (const std::unique_ptr<CmEvent>& withdrawn :
       CmChannel::Of(channel).events.Withdraw(static_cast<rdma_cm_id*>(this))) {
    if (withdrawn->id != this) unseen.push_back(&Of(withdrawn->id));
  }
  if (backlog_ != 0) {
    for (CmId* const id : node_.cm_ids) {
      if (id->listener_ == this) unseen.push_back(id);
    }
  }
  for (CmId* const id : unseen) {
    id->Close();
    delete id;
  }
  End(State::kFailed);
  if (peer_ != nullptr) node_.ForgetPeer(peer_.get());
}

void CmId::End(State last) {
  state_ = last;
  node_.loop.Close(socket_);
  node_.loop.CancelTimer(this);
}

void CmId::OnDeviceRemoval() {
  if (verbs == nullptr || LostItsDevice()) return;
  End(State::kFailed);
  Raise(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

int CmId::AttachDevice() {
  verbs = CmContext(node_);
  if (verbs == nullptr) return errno;
  pd = &Context::Of(verbs).cm_pd;
  port_num = kPort;
  route.addr.addr.ibaddr = {.sgid = PortGid(), .dgid = PortGid(), .pkey = 0xffff};
  return 0;
}

void CmId::SetAddresses(const Address& source, const Address& destination) {
  source_ = source;
  destination_ = destination;
  source.CopyTo(route.addr.src_storage);
  destination.CopyTo(route.addr.dst_storage);
}

int CmId::Bind(const Address& address) {
  if (state_ != State::kIdle) return EINVAL;
  if (!address.is_wildcard()) {
    if (!address.is_loopback()) return ENODEV;
    if (const int error = AttachDevice()) return error;
  }
  Address bound = address;
  socket_ = BindPort(ps, bound, ipv6_only);
  if (!socket_) return errno;
  SetAddresses(bound, {});
  state_ = State::kBound;
  return 0;
}

int CmId::Listen(int backlog) {
  if (state_ == State::kIdle) {
    const sockaddr any{.sa_family = AF_INET};
    if (const int error = Bind(*Address::From(&any))) return error;
  }
  if (state_ != State::kBound) return EINVAL;
  if (listen(socket_.get(), SOMAXCONN) != 0) return errno;
  if (const int error = node_.loop.Watch(socket_, this)) return error;
  backlog_ = backlog > 0 && backlog < kMaxBacklog ? backlog : kMaxBacklog;
  state_ = State::kListening;
  return 0;
}

int CmId::ResolveAddress(const std::optional<Address>& source, const Address& destination) {
  if (state_ == State::kIdle) {
    if (const int error = Bind(source.value_or(destination.WithLoopbackHost().WithPort(0)))) {
      return error;
    }
  }
  if (state_ != State::kBound || source_.family() != destination.family()) return EINVAL;
  if (!destination.is_loopback() && !destination.is_wildcard()) {
    Raise(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
    return 0;
  }
  if (const int error = AttachDevice()) return error;
  SetAddresses(source_.is_wildcard() ? source_.WithLoopbackHost() : source_,
               destination.is_wildcard() ? destination.WithLoopbackHost() : destination);
  state_ = State::kAddressResolved;
  Raise(RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int CmId::ResolveRoute() {
  if (state_ != State::kAddressResolved) return EINVAL;
  if (node_.port_down()) {
    Raise(RDMA_CM_EVENT_ROUTE_ERROR, -ENETUNREACH);
    return 0;
  }
  CmPath path{.traffic_class = type_of_service,
              .mtu = static_cast<uint16_t>(PortMtu(node_.tables()))};
  if (ack_timeout) path.ack_timeout = *ack_timeout;
  SetPath(path);
  state_ = State::kRouteResolved;
  Raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

// As on RoCE, the flow label comes from the two ports.
void CmId::SetPath(CmPath path) {
  mine_.path = path;
  const uint32_t active_port = (passive_ ? destination_ : source_).port();
  const uint32_t passive_port = (passive_ ? source_ : destination_).port();
  path_ = {.dgid = PortGid(),
           .sgid = PortGid(),
           .dlid = htobe16(kLid),
           .slid = htobe16(kLid),
           .flow_label = htobe32((active_port * 31 + passive_port) & kFlowLabelMask),
           .traffic_class = static_cast<uint8_t>(path.traffic_class),
           .reversible = 1,
           .numb_path = 1,
           .pkey = 0xffff,
           .mtu = static_cast<uint8_t>(path.mtu)};
  route.path_rec = &path_;
  route.num_paths = 1;
}

int CmId::Migrate(CmChannel& to) {
  CmChannel& from = CmChannel::Of(channel);
  channel = &to;
  const rdma_cm_id* const self = this;
  for (std::unique_ptr<CmEvent>& moved : from.events.Withdraw(self)) {
    CmId& subject = Of(moved->id);
    moved->channel = &to;
    to.events.Push(self, std::move(moved));
    if (&subject != this) subject.Migrate(to);
  }
  return 0;
}

void CmId::Raise(rdma_cm_event_type type, int status, const CmPacket* packet, size_t data_bytes) {
  auto raised = std::make_unique<CmEvent>();
  raised->id = this;
  raised->listen_id = listener_;
  raised->event = type;
  raised->status = status;
  raised->channel = &CmChannel::Of(channel);
  const rdma_cm_id* const owner = raised->owner = listener_ != nullptr ? listener_ : this;
  if (packet != nullptr) {
    raised->data = packet->data;
    raised->param.conn = {.private_data = raised->data.data(),
                          .private_data_len = static_cast<uint8_t>(data_bytes),
                          .responder_resources = packet->initiator_depth,
                          .initiator_depth = packet->responder_resources,
                          .flow_control = packet->flow_control,
                          .retry_count = packet->retry_count,
                          .rnr_retry_count = packet->rnr_retry_count,
                          .srq = packet->has_srq,
                          .qp_num = packet->qp_number};
  }
  CmChannel::Of(channel).events.Push(owner, std::move(raised));
}

int CmId::FillQpAttributes(ibv_qp_attr& attr, int& mask) const {
  if (verbs == nullptr || state_ == State::kDisconnected || state_ == State::kFailed) return EINVAL;
  const ibv_qp_state to = attr.qp_state;
  const bool knows_peer = state_ >= State::kReplyReceived;
  if (to == IBV_QPS_INIT) {
    attr = {.qp_state = to, .port_num = kPort};
    if (knows_peer) attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (knows_peer && responder_resources_ > 0)
      attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  } else if (to == IBV_QPS_RTR && knows_peer) {
    attr = {.qp_state = to,
            .path_mtu = static_cast<ibv_mtu>(path_.mtu),
            .rq_psn = theirs_.psn,
            .dest_qp_num = theirs_.qp_number,
            .ah_attr = {.grh = {.dgid = PortGid(),
                                .flow_label = be32toh(path_.flow_label),
                                .sgid_index = static_cast<uint8_t>(injection.gid_index),
                                .hop_limit = 64,
                                .traffic_class = path_.traffic_class},
                        .dlid = kLid,
                        .is_global = 1,
                        .port_num = kPort},
            .max_dest_rd_atomic = responder_resources_};
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (to == IBV_QPS_RTS && knows_peer) {
    attr = {.qp_state = to,
            .sq_psn = mine_.psn,
            .max_rd_atomic = initiator_depth_,
            .timeout = ack_timeout.value_or(static_cast<uint8_t>(mine_.path.ack_timeout)),
            .retry_cnt = (passive_ ? theirs_ : mine_).retry_count,
            .rnr_retry = theirs_.rnr_retry_count};
    mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
  } else {
    return EINVAL;
  }
  return 0;
}

int CmId::MoveQp(ibv_qp_state to) {
  if (qp == nullptr) return 0;
  ibv_qp_attr attr{.qp_state = to};
  int mask = IBV_QP_STATE;
  if (to != IBV_QPS_ERR) {
    if (const int error = FillQpAttributes(attr, mask)) return error;
  }
  return Qp::Of(qp).Modify(attr, mask);
}

}  // namespace softrdma
