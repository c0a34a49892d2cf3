// rdma_cm's event channels and ids. Nothing here blocks, except on iWARP: there siw makes its TCP
// connection inside Connect, and ending an id waits for the answer to its Connect.

#ifndef XRCBUS_VERBS_CM_H_
#define XRCBUS_VERBS_CM_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "verbs/device.h"
#include "verbs/queue_pair.h"

namespace xrcbus::verbs {

// What an id puts into each path that it gives.
struct PathSettings {
  std::optional<uint8_t> tos;
  uint16_t mtu = 4096;       // The most, in bytes.
  uint8_t ack_timeout = 14;  // The n of 4.096 us x 2^n.
};

// One listener or connection. Destroy it before the QP that it names, and before its channel.
class CmId {
 public:
  CmId(const Api& api, rdma_cm_id* id) : api_(api), id_(id, api.destroy_id) {}

  const Api& api() const { return api_; }
  // What its events carry as `source`.
  const rdma_cm_id* get() const { return id_.get(); }
  // Null until it is bound to a device.
  ibv_context* context() const { return id_->verbs; }
  const sockaddr* local_address() const { return &id_->route.addr.src_addr; }
  const sockaddr* peer_address() const { return &id_->route.addr.dst_addr; }
  // Needs a device.
  bool is_iwarp() const { return IsIwarp(id_->verbs); }

  // Before Listen or ResolveRoute. The id of a request does not inherit its listener's.
  void Configure(const PathSettings& settings) { settings_ = settings; }
  // The largest path MTU that the port and the settings allow, which no later path exceeds. Zero on
  // iWARP, where TCP finds its own. Needs a device.
  absl::StatusOr<uint16_t> GetMtuLimit();
  void LimitMtu(uint16_t bytes) { settings_.mtu = std::min(settings_.mtu, bytes); }
  // The MTU that rdma_cm gives both ends. On RoCE only the connecting end's port has a say in it.
  absl::StatusOr<uint16_t> GetRouteMtu();

  // The error gives only the cause, for the caller to add the address.
  absl::Status Listen(sockaddr* address, int backlog);
  absl::Status Accept(const QueuePair& qp, std::string_view private_data);
  void Reject(std::string_view private_data);

  absl::Status Bind(sockaddr* address);
  absl::Status ResolveAddress(sockaddr* source, sockaddr* destination, int timeout_ms);
  absl::Status ResolveRoute(int timeout_ms);
  absl::Status Connect(const QueuePair& qp, std::string_view private_data);
  // The event that says that Connect was accepted, and has the peer's private data.
  rdma_cm_event_type response_type() const {
    return is_iwarp() ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE;
  }
  // After that event, once the QP is connected.
  absl::Status Establish();
  void Disconnect();

  // Needs a resolved route.
  absl::StatusOr<Transition> GetTransition(ibv_qp_state state);
  // Needs a connect request, a response, or a connection that has not ended.
  absl::StatusOr<Path> GetPath();

 private:
  absl::Status ApplyTos();

  const Api& api_;
  Owned<rdma_cm_id> id_;
  PathSettings settings_;
  bool active_ = false;  // It has called Connect.
};

// A copy of an event, which has been acknowledged.
struct CmEvent {
  rdma_cm_event_type type;
  int status;
  const rdma_cm_id* source;
  std::string private_data;
  std::unique_ptr<CmId> request;  // The new id of a CONNECT_REQUEST.

  // The type and status, in words.
  std::string ToString() const;
};

// The statuses of REJECTED. iWARP's refused TCP connection is given as the first.
inline constexpr int kRejectNoListener = 8;
inline constexpr int kRejectStaleConnection = 10;

class CmChannel {
 public:
  static absl::StatusOr<std::unique_ptr<CmChannel>> Create(const Api& api);

  int fd() const { return channel_->fd; }
  absl::StatusOr<std::unique_ptr<CmId>> CreateId();
  std::optional<CmEvent> NextEvent();

 private:
  CmChannel(const Api& api, rdma_event_channel* channel)
      : api_(api), channel_(channel, api.destroy_event_channel) {}

  const Api& api_;
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
};

// After DEVICE_REMOVAL, with the context of the event's id. Soft-RoCE and siw hold a removal up
// until every context is closed, and librdmacm keeps its own open until it next meets a new device.
// This has the kernel close that one now. All of a process's ids share it, so only a program, never
// a library, should call this.
void ReleaseRemovedDevice(const ibv_context* context);

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_CM_H_
