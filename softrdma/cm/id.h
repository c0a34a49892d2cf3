// An rdma_cm id. A connection is one Unix socket, on which a request, a reply and a confirmation
// pass, the first two with their sender's arena attached. Its closing is the disconnect, so a
// process that dies disconnects too. The device's thread reads the sockets and queues the events.
//
// Every call needs the control mutex, and each int result is 0 or an errno value.

#ifndef SOFTRDMA_CM_ID_H_
#define SOFTRDMA_CM_ID_H_

#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "softrdma/cm/address.h"
#include "softrdma/queues/event_queue.h"
#include "softrdma/queues/node.h"
#include "softrdma/shm/loop.h"

namespace softrdma {

inline constexpr size_t kConnectDataBytes = 56;
inline constexpr size_t kAcceptDataBytes = 196;
inline constexpr size_t kRejectDataBytes = 148;

// InfiniBand's reject reasons, which are the status of RDMA_CM_EVENT_REJECTED.
inline constexpr int kRejectNoResources = 3;
inline constexpr int kRejectNoListener = 8;
inline constexpr int kRejectStaleConnection = 10;
inline constexpr int kRejectByConsumer = 28;

struct CmChannel;

struct CmEvent : rdma_cm_event {
  CmChannel* channel = nullptr;
  const rdma_cm_id* owner = nullptr;  // The listener for a request, else `id`.
  std::array<uint8_t, kAcceptDataBytes> data{};
};

struct CmChannel : rdma_event_channel {
  static CmChannel& Of(rdma_event_channel* base) { return *static_cast<CmChannel*>(base); }

  EventQueue<std::unique_ptr<CmEvent>> events;
};

// The path of a connection, which its active side chooses. An older build sends zeros.
struct CmPath {
  uint16_t traffic_class : 8 = 0;
  uint16_t mtu : 3 = IBV_MTU_4096;
  uint16_t ack_timeout : 5 = 16;  // 268 ms.
};

struct CmPacket {
  enum class Kind : uint32_t { kRequest, kReply, kConfirm, kReject, kDropped, kForbidden };

  Kind kind = Kind::kRequest;
  uint32_t reason = 0;
  uint32_t qp_number = 0;
  uint32_t psn = 0;
  Address source;
  Address destination;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t flow_control = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint8_t has_srq = 0;
  CmPath path;
  std::array<uint8_t, kAcceptDataBytes> data{};
};
static_assert(sizeof(CmPacket) == 276, "older builds read it too");

class CmId final : public rdma_cm_id, public Watcher {
 public:
  static CmId& Of(rdma_cm_id* base) { return *static_cast<CmId*>(base); }

  CmId(Node& node, const rdma_cm_id& base);

  // Ends whatever the id has, with its unseen events and the requests that they announce.
  void Close();

  int Bind(const Address& address);
  int Listen(int backlog);
  int ResolveAddress(const std::optional<Address>& source, const Address& destination);
  int ResolveRoute();
  int Connect(const rdma_conn_param& param);
  int Accept(const rdma_conn_param* param);
  int Reject(std::span<const uint8_t> data);
  int Establish();
  int Disconnect();
  int Migrate(CmChannel& to);

  // Ends the id, with RDMA_CM_EVENT_DEVICE_REMOVAL, if it is bound to the device that is going.
  void OnDeviceRemoval();
  bool LostItsDevice() const { return verbs != nullptr && Context::Of(verbs).removed; }

  bool IsConnected() const;
  // Whether the user has it as one end of a connection, in any state.
  bool IsAnEnd() const { return state_ != State::kListening && state_ != State::kIncoming; }
  int FillQpAttributes(ibv_qp_attr& attr, int& mask) const;

  // Moves the QP that was made on this id, if there is one.
  int MoveQp(ibv_qp_state to);

  // Queues an event, with the peer's parameters and `data_bytes` of its private data if given.
  void Raise(rdma_cm_event_type type, int status = 0, const CmPacket* packet = nullptr,
             size_t data_bytes = 0);

  bool synchronous = false;  // The channel is the id's own.
  bool ipv6_only = false;
  uint8_t type_of_service = 0;
  std::optional<uint8_t> ack_timeout;
  std::optional<ibv_qp_init_attr> request_qp;  // From rdma_create_ep, for rdma_get_request.

 private:
  enum class State {
    kIdle,
    kBound,
    kListening,
    kAddressResolved,
    kRouteResolved,
    kRequestSent,
    kReplyReceived,
    kIncoming,  // Its socket is accepted and its request unread. The user has not seen it.
    kRequestReceived,
    kReplySent,
    kEstablished,
    kDisconnected,
    kFailed,
  };

  int AttachDevice();
  void SetPath(CmPath path);
  void SetAddresses(const Address& source, const Address& destination);
  int Describe(const rdma_conn_param& param, size_t data_limit, bool strip_data);
  bool MayReadPeer();
  void TakePacket(const CmPacket& packet);
  bool QpNumberIsInUse();
  void SendRequest();
  void RetryRequest();
  void End(State last);
  void Fail(rdma_cm_event_type type, int status, const CmPacket* packet = nullptr);

  void OnReadable() override;
  void OnTimer() override;
  void OnIncomingSocket();
  void OnRequest(const CmPacket& packet, Fd arena);
  void OnReply(const CmPacket& packet, Fd arena);
  void OnClosed();

  Node& node_;
  State state_ = State::kIdle;
  Fd socket_;
  Address source_;
  Address destination_;
  CmPacket mine_;
  CmPacket theirs_;
  bool passive_ = false;
  // How many RDMA READs this end serves at a time, and makes. The peer's packet sets both, and the
  // passive side's own parameters replace them when it accepts.
  uint8_t responder_resources_ = 0;
  uint8_t initiator_depth_ = 0;
  int attempts_ = 0;
  size_t backlog_ = 0;
  CmId* listener_ = nullptr;  // While kIncoming.
  std::shared_ptr<Arena> peer_;
  ibv_sa_path_rec path_{};
};

}  // namespace softrdma

#endif  // SOFTRDMA_CM_ID_H_
