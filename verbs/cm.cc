#include "verbs/cm.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "verbs/standard_descriptors.h"
#include "verbs/status.h"

namespace xrcbus::verbs {
namespace {

rdma_conn_param Parameters(const QueuePair& qp, std::string_view private_data) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<uint8_t>(private_data.size()),
          .responder_resources = qp.reads().served,
          .initiator_depth = qp.reads().made,
          .retry_count = 7,
          .rnr_retry_count = kRetryRnrForever,
          .srq = qp.get()->srq != nullptr,
          .qp_num = qp.number()};
}

absl::Status Checked(int result, const char* action) {
  const int error = errno;
  return result == 0 ? absl::OkStatus() : Cannot(action, error);
}

uint16_t Bytes(ibv_mtu mtu) { return static_cast<uint16_t>(128 << mtu); }

}  // namespace

// Lossless RoCE derives a route's priority from its TOS, InfiniBand asks the subnet manager for a
// service level by it, and iWARP puts it on the socket.
absl::Status CmId::ApplyTos() {
  if (!settings_.tos) return absl::OkStatus();
  uint8_t tos = *settings_.tos;
  return Checked(api_.set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos),
                 "set the type of service");
}

absl::StatusOr<uint16_t> CmId::GetMtuLimit() {
  if (is_iwarp()) return 0;
  ibv_port_attr port = {};
  if (const int error = api_.query_port(context(), id_->port_num, &port); error != 0) {
    return Cannot("read the port's MTU", error);
  }
  LimitMtu(Bytes(std::max(port.active_mtu, IBV_MTU_256)));
  return settings_.mtu;
}

absl::StatusOr<uint16_t> CmId::GetRouteMtu() {
  XRCBUS_ASSIGN_OR_RETURN(const Transition receive, GetTransition(IBV_QPS_RTR));
  return Bytes(receive.attr.path_mtu);
}

absl::Status CmId::Listen(sockaddr* address, int backlog) {
  XRCBUS_RETURN_IF_ERROR(ApplyTos());
  const StandardDescriptorGuard guard;
  if (api_.bind_addr(id_.get(), address) == 0 && api_.listen(id_.get(), backlog) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (error == EADDRINUSE) return absl::AlreadyExistsError(std::generic_category().message(error));
  return absl::UnavailableError(error == ENODEV || error == EADDRNOTAVAIL
                                    ? "no RDMA device has that address; see xrcbus doctor"
                                    : std::generic_category().message(error));
}

absl::Status CmId::Accept(const QueuePair& qp, std::string_view private_data) {
  rdma_conn_param parameters = Parameters(qp, private_data);
  return Checked(api_.accept(id_.get(), &parameters), "accept a connection");
}

void CmId::Reject(std::string_view private_data) {
  api_.reject(id_.get(), private_data.data(), static_cast<uint8_t>(private_data.size()));
}

absl::Status CmId::Bind(sockaddr* address) {
  const StandardDescriptorGuard guard;
  return Checked(api_.bind_addr(id_.get(), address), "bind to the source address");
}

absl::Status CmId::ResolveAddress(sockaddr* source, sockaddr* destination, int timeout_ms) {
  const StandardDescriptorGuard guard;
  if (api_.resolve_addr(id_.get(), source, destination, timeout_ms) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (error == ENODEV || error == EADDRNOTAVAIL) {
    return absl::UnavailableError(source == nullptr
                                      ? "no RDMA device has a route there; see xrcbus doctor"
                                      : "no RDMA device has the source address; see xrcbus doctor");
  }
  return Cannot("resolve the address", error);
}

absl::Status CmId::ResolveRoute(int timeout_ms) {
  XRCBUS_RETURN_IF_ERROR(ApplyTos());
  return Checked(api_.resolve_route(id_.get(), timeout_ms), "resolve the route");
}

absl::Status CmId::Connect(const QueuePair& qp, std::string_view private_data) {
  rdma_conn_param parameters = Parameters(qp, private_data);
  active_ = true;
  const int result = api_.connect(id_.get(), &parameters);
  if (result != 0 && errno == ECONNREFUSED) {
    return absl::UnavailableError("no broker is listening there");
  }
  return Checked(result, "ask for a connection");
}

absl::Status CmId::Establish() {
  if (is_iwarp()) return absl::OkStatus();
  return Checked(api_.establish(id_.get()), "establish the connection");
}

void CmId::Disconnect() { api_.disconnect(id_.get()); }

absl::StatusOr<Transition> CmId::GetTransition(ibv_qp_state state) {
  Transition transition = {.attr = {.qp_state = state}};
  XRCBUS_RETURN_IF_ERROR(Checked(api_.init_qp_attr(id_.get(), &transition.attr, &transition.mask),
                                 "read the connection's path"));
  return transition;
}

absl::StatusOr<Path> CmId::GetPath() {
  Path path;
  // iWARP's kernel side has taken the connecting end's QP to RTS by now, and Accept takes the other
  // there from RTR.
  if (is_iwarp() && active_) return path;
  XRCBUS_ASSIGN_OR_RETURN(path.init, GetTransition(IBV_QPS_INIT));
  XRCBUS_ASSIGN_OR_RETURN(path.receive, GetTransition(IBV_QPS_RTR));
  if (is_iwarp()) return path;
  XRCBUS_ASSIGN_OR_RETURN(path.send, GetTransition(IBV_QPS_RTS));

  ibv_qp_attr& receive = path.receive.attr;
  while (Bytes(receive.path_mtu) > settings_.mtu) {
    receive.path_mtu = static_cast<ibv_mtu>(receive.path_mtu - 1);
  }
  if (settings_.tos && receive.ah_attr.is_global != 0) {
    receive.ah_attr.grh.traffic_class = *settings_.tos;
  }
  path.send.attr.timeout = settings_.ack_timeout;
  return path;
}

std::string CmEvent::ToString() const {
  const char* name = rdma_event_str(type);
  if (status == 0) return name;
  return absl::StrCat(
      name, " (",
      status < 0 ? std::generic_category().message(-status) : absl::StrCat("status ", status), ")");
}

absl::StatusOr<std::unique_ptr<CmChannel>> CmChannel::Create(const Api& api) {
  const StandardDescriptorGuard guard;
  rdma_event_channel* channel = api.create_event_channel();
  if (channel == nullptr) {
    const int error = errno;
    if (error != ENODEV && error != ENOENT && error != ENOSYS) return Cannot("open rdma_cm", error);
    return absl::UnavailableError("this host has no RDMA device; see xrcbus doctor");
  }
  MakeNonBlocking(channel->fd);
  return std::unique_ptr<CmChannel>(new CmChannel(api, channel));
}

absl::StatusOr<std::unique_ptr<CmId>> CmChannel::CreateId() {
  const StandardDescriptorGuard guard;
  rdma_cm_id* id = nullptr;
  XRCBUS_RETURN_IF_ERROR(
      Checked(api_.create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "create an rdma_cm id"));
  return std::make_unique<CmId>(api_, id);
}

std::optional<CmEvent> CmChannel::NextEvent() {
  const StandardDescriptorGuard guard;  // The event that first names a device opens it.
  rdma_cm_event* raw = nullptr;
  if (api_.get_cm_event(channel_.get(), &raw) != 0) return std::nullopt;
  CmEvent event = {.type = raw->event, .status = raw->status, .source = raw->id};
  if (const void* data = raw->param.conn.private_data; data != nullptr) {
    event.private_data.assign(static_cast<const char*>(data), raw->param.conn.private_data_len);
  }
  if (event.type == RDMA_CM_EVENT_REJECTED && event.status == -ECONNREFUSED &&
      event.private_data.empty()) {
    event.status = kRejectNoListener;
  }
  if (raw->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    event.request = std::make_unique<CmId>(api_, raw->id);
  }
  api_.ack_cm_event(raw);
  return event;
}

void ReleaseRemovedDevice(const ibv_context* context) {
  // The numbers stay taken, for librdmacm to close.
  const int null = context->cmd_fd < 0 ? -1 : open("/dev/null", O_RDWR | O_CLOEXEC);
  if (null < 0) return;
  for (const int fd : {context->cmd_fd, context->async_fd}) dup3(null, fd, O_CLOEXEC);
  close(null);
}

}  // namespace xrcbus::verbs
