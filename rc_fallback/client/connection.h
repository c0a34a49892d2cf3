// A client's RC transport, and its connection over one queue pair. A subclass may move the data to
// another queue pair and receive queue; the control messages stay here.

#ifndef XRCBUS_RC_FALLBACK_CLIENT_CONNECTION_H_
#define XRCBUS_RC_FALLBACK_CLIENT_CONNECTION_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "core/rdma/receive_pool.h"
#include "core/stream/control_stream.h"
#include "core/transport/client_transport.h"
#include "core/transport/path_options.h"
#include "rc_fallback/client/transfers.h"
#include "rc_fallback/rc_link.h"
#include "verbs/cm.h"

namespace xrcbus::rc_fallback {

// With send memory, these come to 1.8 MiB, and a frame more for each further shard.
inline constexpr size_t kSendDepth = 64;
inline constexpr size_t kCopiedFrames = 8;      // For what is not sent from send memory.
inline constexpr size_t kFirstReceives = 8;     // For the handshake. Full size: they may take data.
inline constexpr size_t kControlReceives = 56;  // Added when the data has another receive queue.
inline constexpr size_t kRepostBatch = 8;
inline constexpr size_t kRcReserve = 4;  // Control and credit frames take data's buffers too.

constexpr size_t DataReceives(size_t streams) {
  return streams + core::kSpareCredit + core::kHeldInPlace + kRepostBatch + kRcReserve;
}

// What one connection leaves to the next on the same device: an rdma_cm id cannot connect twice,
// but most devices' QPs can, and resetting one is far quicker than making another.
struct ClientEndpoint {
  static absl::StatusOr<std::unique_ptr<ClientEndpoint>> Create(
      const verbs::CmId& id, std::shared_ptr<verbs::Pages> send_memory);
  // Says so only once.
  bool DeviceWasRemoved() const;

  // An id that is only bound to the device. It hears of a removal between connections, and it keeps
  // the device's context, which librdmacm frees with the last id of a removed device.
  std::unique_ptr<verbs::CmChannel> device_events;
  std::unique_ptr<verbs::CmId> device_id;
  std::unique_ptr<verbs::Device> device;
  std::unique_ptr<verbs::CompletionQueue> cq;
  std::unique_ptr<verbs::Region> send_region;
  std::unique_ptr<core::SendPool> sends;
  std::unique_ptr<core::MessageMemory> messages;  // Made for the first one-sided connection.
  std::unique_ptr<verbs::QueuePair> qp;
};

class RcClientTransport : public core::ClientTransport {
 public:
  // `send_memory` is from MapSendMemory.
  RcClientTransport(std::shared_ptr<verbs::Pages> send_memory, const core::PathOptions& path)
      : pages_(std::move(send_memory)), path_(path) {}
  static absl::StatusOr<std::shared_ptr<verbs::Pages>> MapSendMemory() {
    return verbs::Pages::Map(core::kPublishFrames * proto::kMaxFrameSize);
  }

  std::shared_ptr<char> send_memory() const final { return {pages_, pages_->data()}; }
  core::ConnectResult Connect(core::ConnectAttempt& attempt) override;

 private:
  friend class RcClientConnection;

  const std::shared_ptr<verbs::Pages> pages_;
  const core::PathOptions path_;
  std::unique_ptr<ClientEndpoint> spare_;  // The last connection's.
  // Connections in a row whose transfers never worked. After two, the next goes without them.
  int doubts_ = 0;
  int connections_ = 0;  // Two, with a standby.
};

class RcClientConnection : public core::ClientConnection {
 public:
  RcClientConnection(RcClientTransport& transport, core::ConnectAttempt& attempt)
      : attempt_(&attempt), transport_(transport) {
    ++transport_.connections_;
  }
  ~RcClientConnection() override;

  // The handshake's steps, in order. Each blocks until the broker answers or the time is up.
  absl::Status FindDevice();
  absl::Status Greet(bool wants_xrc);
  absl::Status Finish(const proto::Ready& ready);

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    return SendOn(*rc_, header, body, tail);
  }
  void Post() override { PostOn(*rc_); }
  void SendControl(const proto::Control& message) final;
  bool Poll(Receiver& receiver) final;
  void Release(uint64_t buffer) final { pools_[core::ReceivePool::TagOf(buffer)]->Release(buffer); }
  std::shared_ptr<void> receive_memory() const final;
  core::OneSided* one_sided() final { return transfers_ ? &*transfers_ : nullptr; }
  core::Blob AllocateToExpose(size_t head_size, size_t payload_size) final {
    return transfers_ ? transfers_->Allocate(head_size, payload_size) : nullptr;
  }
  void Trim() final {
    if (endpoint_->messages != nullptr) endpoint_->messages->Trim();
  }
  void Arm() final { endpoint_->cq->Arm(); }
  int wake_fd() const final { return endpoint_->cq->fd(); }
  void TakeWakeUp() final;
  int event_fd() const final { return channel_->fd(); }
  absl::Status TakeEvents() final;

 protected:
  enum Pool : uint32_t { kFirst, kControl, kData, kPools };

  bool SendOn(auto& link, const proto::FrameHeader& header, std::string_view body,
              std::string_view tail) {
    const bool staged = link.Send(header, body, tail);
    last_loan_ =
        data_queue_->IsInline(proto::kFrameHeaderSize + body.size()) ? 0 : data_queue_->posted();
    return staged;
  }
  void PostOn(auto& link) {
    link.Post();
    if (link.queue().failure() != nullptr) FailSend(link.queue());
  }
  virtual void OnControl(const proto::Control& message, Receiver& receiver) {
    receiver.OnControl(message);
  }
  // Poll, but control messages only gather. With no receiver, frames are dropped.
  bool PollFrames(Receiver* receiver);
  // Posts new buffers to `srq`, or if that is null to the RC queue pair.
  absl::Status AddPool(Pool pool, size_t buffers, size_t size, ibv_srq* srq = nullptr);
  // A step of the handshake: sends `request` and waits for its answer. An error names the `step`.
  absl::StatusOr<proto::Control> Ask(const char* step, const proto::Control& request,
                                     proto::Control::BodyCase answer, core::Time deadline);
  // Ends the connection. A subclass calls it before it destroys its queues.
  void Disconnect();

  core::ConnectAttempt* const attempt_;  // Valid during the handshake.
  bool newer_ = false;                   // The broker speaks more than the baseline protocol.
  std::unique_ptr<ClientEndpoint> endpoint_;
  std::array<std::unique_ptr<core::ReceivePool>, kPools> pools_;
  std::unique_ptr<verbs::CmChannel> channel_;
  std::unique_ptr<verbs::CmId> id_;
  core::SendQueue* data_queue_ = nullptr;

 private:
  static constexpr size_t kMaxControlSize = size_t{64} << 20;  // For stats.

  // The hello, for a client with a token: each end shows that it knows it. Gives the welcome.
  absl::StatusOr<proto::Control> Prove(const proto::Hello& hello);
  void StartTransfers();
  absl::StatusOr<verbs::CmEvent> Await(rdma_cm_event_type wanted);
  absl::Status Sleep(bool for_completions, core::Time deadline);
  absl::Status Explain(const verbs::CmEvent& event);
  void TakeControl(Receiver& receiver);
  // False if no whole message has arrived.
  bool NextControl(proto::Control& message);
  // True if the completion is a frame for the receiver, whose buffer is then not released.
  bool TakeCompletion(const ibv_wc& completion, proto::Frame& frame);
  void FailSend(const core::SendQueue& queue);

  RcClientTransport& transport_;
  const char* step_ = "route";
  // The step that used up the time. Its answer may yet come, and leave the next step none.
  const char* overdue_step_ = nullptr;
  std::optional<RcLink> rc_;
  std::optional<ClientTransfers> transfers_;
  bool data_on_srq_ = false;
  core::ControlReader control_{kMaxControlSize};
  bool may_have_control_ = false;
  // What the handshake did not wait for: a resumed session's shards may write before it ends.
  std::vector<proto::Control> early_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_CLIENT_CONNECTION_H_
