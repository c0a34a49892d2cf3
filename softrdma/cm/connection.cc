// The handshake between two ids, and the end of their connection.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "softrdma/cm/id.h"
#include "softrdma/faults/injection.h"

namespace softrdma {
namespace {

using Kind = CmPacket::Kind;

// The kernel's pace: an unanswered request is repeated this often, this many times.
constexpr std::chrono::milliseconds kRetryInterval{6400};
constexpr int kMaxAttempts = 16;

int Send(const Fd& socket, const CmPacket& packet, int arena = -1) {
  return SendPacket(socket, &packet, sizeof(packet), arena);
}

void SendReject(const Fd& socket, uint32_t reason) {
  Send(socket, {.kind = Kind::kReject, .reason = reason});
}

}  // namespace

int CmId::Describe(const rdma_conn_param& param, size_t data_limit, bool strip_data) {
  const auto depth = [](uint8_t asked) {
    return asked == RDMA_MAX_RESP_RES ? kMaxReadDepth : asked;
  };
  const size_t size = param.private_data == nullptr ? 0 : param.private_data_len;
  if (size > data_limit || depth(param.responder_resources) > kMaxReadDepth ||
      depth(param.initiator_depth) > kMaxReadDepth) {
    return EINVAL;
  }
  mine_ = {.kind = passive_ ? Kind::kReply : Kind::kRequest,
           .qp_number = qp != nullptr ? qp->qp_num : param.qp_num & kMask24,
           .psn = mine_.psn,
           .source = source_,
           .destination = destination_,
           .responder_resources = depth(param.responder_resources),
           .initiator_depth = depth(param.initiator_depth),
           .flow_control = param.flow_control,
           .retry_count = std::min<uint8_t>(passive_ ? 0 : param.retry_count, 7),
           .rnr_retry_count = std::min<uint8_t>(param.rnr_retry_count, 7),
           .has_srq = qp != nullptr ? static_cast<uint8_t>(qp->srq != nullptr) : param.srq,
           .path = mine_.path};
  if (size != 0 && !strip_data) std::memcpy(mine_.data.data(), param.private_data, size);
  return 0;
}

// Another user's process is never read, even by root: a READ goes where the shared tables say, and
// a peer can write to those.
bool CmId::MayReadPeer() {
  const std::optional<ucred> peer = PeerOf(socket_);
  if (!peer || peer->uid != geteuid()) return false;
  peer_->NoteProcess(peer->pid);
  return RemoteCopier(node_.fabric).CanReach(*peer_);
}

// A peer whose memory this process may not read is taken to serve no READs.
void CmId::TakePacket(const CmPacket& packet) {
  theirs_ = packet;
  if (packet.responder_resources != 0 && !MayReadPeer()) theirs_.responder_resources = 0;
  responder_resources_ = std::min(theirs_.initiator_depth, kMaxReadDepth);
  initiator_depth_ = std::min(theirs_.responder_resources, kMaxReadDepth);
}

bool CmId::IsConnected() const {
  return state_ == State::kReplyReceived || state_ == State::kReplySent ||
         state_ == State::kEstablished;
}

bool CmId::QpNumberIsInUse() {
  return std::ranges::any_of(node_.cm_ids, [&](const CmId* other) {
    return other != this && other->IsConnected() && other->mine_.qp_number == mine_.qp_number;
  });
}

int CmId::Connect(const rdma_conn_param& param) {
  if (state_ != State::kRouteResolved) return EINVAL;
  if (const int error = Describe(param, kConnectDataBytes, injection.strip_connect_data)) {
    return error;
  }
  state_ = State::kRequestSent;
  if (QpNumberIsInUse()) {
    Fail(RDMA_CM_EVENT_REJECTED, kRejectStaleConnection);
  } else {
    SendRequest();
  }
  return 0;
}

void CmId::SendRequest() {
  node_.loop.SetTimer(this, Clock::now() + kRetryInterval);
  if (!socket_) socket_ = NewCmSocket();
  if (!socket_ || node_.port_down()) return RetryRequest();
  const int error = ConnectToPort(socket_, ps, destination_);
  if (error == ECONNREFUSED) return Fail(RDMA_CM_EVENT_REJECTED, kRejectNoListener);
  if (error != 0 || node_.loop.Watch(socket_, this) != 0) return RetryRequest();
  // A listener that has already refused and hung up has left its answer to be read.
  const int unsent = Send(socket_, mine_, node_.arena().fd());
  if (unsent != 0 && unsent != EPIPE && unsent != ECONNRESET) RetryRequest();
}

// The timer finds no socket, and sends the request again.
void CmId::RetryRequest() { node_.loop.Close(socket_); }

void CmId::OnTimer() {
  if (state_ == State::kIncoming) {
    Close();
    delete this;
  } else if (++attempts_ == kMaxAttempts) {
    Fail(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  } else if (state_ == State::kRequestSent && !socket_) {
    SendRequest();
  } else {
    node_.loop.SetTimer(this, Clock::now() + kRetryInterval);
  }
}

int CmId::Accept(const rdma_conn_param* param) {
  if (state_ != State::kRequestReceived) return EINVAL;
  const rdma_conn_param defaults{.responder_resources = responder_resources_,
                                 .initiator_depth = initiator_depth_,
                                 .rnr_retry_count = 7};
  int error =
      Describe(param != nullptr ? *param : defaults, kAcceptDataBytes, injection.strip_accept_data);
  if (error == 0) {
    // As in librdmacm, "the most" is what the request offers.
    if (param != nullptr && param->responder_resources == RDMA_MAX_RESP_RES) {
      mine_.responder_resources = responder_resources_;
    }
    if (param != nullptr && param->initiator_depth == RDMA_MAX_INIT_DEPTH) {
      mine_.initiator_depth = initiator_depth_;
    }
    // A request that still offers READs has passed that test already.
    if (mine_.initiator_depth != 0 && theirs_.responder_resources == 0 && !MayReadPeer())
      mine_.initiator_depth = 0;
    responder_resources_ = mine_.responder_resources;
    initiator_depth_ = mine_.initiator_depth;
    error = MoveQp(IBV_QPS_RTR);
  }
  if (error == 0) error = MoveQp(IBV_QPS_RTS);
  if (error != 0) {
    MoveQp(IBV_QPS_ERR);
    Reject({});
    return error;
  }
  if (QpNumberIsInUse()) {
    SendReject(socket_, kRejectStaleConnection);
    Fail(RDMA_CM_EVENT_REJECTED, kRejectStaleConnection);
    return 0;
  }
  state_ = State::kReplySent;
  node_.loop.SetTimer(this, Clock::now() + kRetryInterval);
  if (Send(socket_, mine_, node_.arena().fd()) == ETOOMANYREFS) {
    SendReject(socket_, kRejectNoResources);
    Fail(RDMA_CM_EVENT_CONNECT_ERROR, -ETOOMANYREFS);
  }
  return 0;
}

int CmId::Reject(std::span<const uint8_t> data) {
  if (data.size() > kRejectDataBytes ||
      (state_ != State::kRequestReceived && state_ != State::kReplyReceived)) {
    return EINVAL;
  }
  CmPacket packet{.kind = Kind::kReject, .reason = kRejectByConsumer};
  std::ranges::copy(data, packet.data.begin());
  Send(socket_, packet);
  End(State::kFailed);
  return 0;
}

int CmId::Establish() {
  if (state_ != State::kReplyReceived) return EINVAL;
  Send(socket_, {.kind = Kind::kConfirm});
  state_ = State::kEstablished;
  return 0;
}

int CmId::Disconnect() {
  if (!IsConnected() && state_ != State::kDisconnected) return EINVAL;
  MoveQp(IBV_QPS_ERR);
  if (state_ == State::kDisconnected) return 0;
  End(State::kDisconnected);
  Raise(RDMA_CM_EVENT_DISCONNECTED);
  return 0;
}

void CmId::Fail(rdma_cm_event_type type, int status, const CmPacket* packet) {
  End(State::kFailed);
  if (type != RDMA_CM_EVENT_REJECTED) return Raise(type, status);
  MoveQp(IBV_QPS_ERR);
  const CmPacket empty;
  Raise(type, status, packet != nullptr ? packet : &empty, kRejectDataBytes);
}

void CmId::OnReadable() {
  if (state_ == State::kListening) return OnIncomingSocket();
  CmPacket packet;
  Fd arena;
  const ssize_t size = ReceivePacket(socket_, &packet, sizeof(packet), &arena);
  if (size < 0 && errno == EAGAIN) return;
  const bool whole = size == sizeof(packet);
  if (state_ == State::kIncoming) {
    if (whole && packet.kind == Kind::kRequest) OnRequest(packet, std::move(arena));
    if (state_ == State::kIncoming) OnTimer();
    return;
  }
  if (!whole) return OnClosed();

  const bool asking = state_ == State::kRequestSent;
  if (packet.kind == Kind::kReply && asking) {
    OnReply(packet, std::move(arena));
  } else if (packet.kind == Kind::kDropped && asking) {
    RetryRequest();
  } else if (packet.kind == Kind::kForbidden && asking) {
    Fail(RDMA_CM_EVENT_CONNECT_ERROR, -EACCES);
  } else if (packet.kind == Kind::kReject && state_ != State::kEstablished) {
    Fail(RDMA_CM_EVENT_REJECTED, static_cast<int>(packet.reason), &packet);
  } else if (packet.kind == Kind::kConfirm && state_ == State::kReplySent) {
    node_.loop.CancelTimer(this);
    state_ = State::kEstablished;
    Raise(RDMA_CM_EVENT_ESTABLISHED);
  } else {
    OnClosed();
  }
}

void CmId::OnIncomingSocket() {
  Fd socket = node_.loop.AcceptOrRefuse(
      socket_, [](const Fd& refused) { SendReject(refused, kRejectNoResources); });
  if (!socket) return;
  if (!Fabric::AdmitsPeerOf(socket)) {
    Send(socket, {.kind = Kind::kForbidden});
    return;
  }
  auto* const id = new CmId(node_, {.channel = channel, .ps = ps, .qp_type = qp_type});
  id->state_ = State::kIncoming;
  id->passive_ = true;
  id->listener_ = this;
  id->socket_ = std::move(socket);
  if (node_.loop.Watch(id->socket_, id) != 0) return id->OnTimer();
  node_.loop.SetTimer(id, Clock::now() + kRetryInterval * kMaxAttempts);
  id->OnReadable();
}

// Leaves the id in kIncoming if the request is turned away.
void CmId::OnRequest(const CmPacket& packet, Fd arena) {
  channel = listener_->channel;
  context = listener_->context;
  const rdma_cm_id* const owner = listener_;
  if (node_.port_down() || injection.device_removed || listener_->LostItsDevice() ||
      CmChannel::Of(channel).events.CountWaiting(owner) >= listener_->backlog_) {
    Send(socket_, {.kind = Kind::kDropped});
    return;
  }
  if (packet.source.family() != AF_INET && packet.source.family() != AF_INET6) return;
  if (packet.source.family() != packet.destination.family()) return;
  if (arena) peer_ = node_.fabric.Adopt(std::move(arena));
  if (peer_ == nullptr || AttachDevice() != 0) return SendReject(socket_, kRejectNoResources);
  node_.loop.CancelTimer(this);
  TakePacket(packet);
  SetAddresses(packet.destination, packet.source);
  SetPath(packet.path.mtu == 0 || packet.path.mtu > IBV_MTU_4096 ? CmPath() : packet.path);
  state_ = State::kRequestReceived;
  Raise(RDMA_CM_EVENT_CONNECT_REQUEST, 0, &theirs_, kConnectDataBytes);
  listener_ = nullptr;
}

void CmId::OnReply(const CmPacket& packet, Fd arena) {
  node_.loop.CancelTimer(this);
  errno = EMFILE;  // The reason for which an attached descriptor goes missing.
  if (arena) peer_ = node_.fabric.Adopt(std::move(arena));
  if (peer_ == nullptr) return Fail(RDMA_CM_EVENT_CONNECT_ERROR, -errno);
  Fabric::TrustPeerOf(socket_);
  TakePacket(packet);
  state_ = State::kReplyReceived;
  if (qp == nullptr) return Raise(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &theirs_, kAcceptDataBytes);
  int error = MoveQp(IBV_QPS_INIT);  // Again, since its rights depend on the peer's answer.
  if (error == 0) error = MoveQp(IBV_QPS_RTR);
  if (error == 0) error = MoveQp(IBV_QPS_RTS);
  if (error != 0) return Fail(RDMA_CM_EVENT_CONNECT_ERROR, -error);
  Establish();
  Raise(RDMA_CM_EVENT_ESTABLISHED, 0, &theirs_, kAcceptDataBytes);
}

void CmId::OnClosed() {
  if (state_ != State::kEstablished) return Fail(RDMA_CM_EVENT_REJECTED, kRejectByConsumer);
  // No word of a disconnect crosses a link that is down.
  if (node_.port_down() || peer_->tables().port_down.load() != 0) return node_.loop.Close(socket_);
  End(State::kDisconnected);
  Raise(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace softrdma
