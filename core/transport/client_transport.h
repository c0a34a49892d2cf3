// What a client needs of a transport: connections to a broker, each of which carries control
// messages and frames. Sequence numbers, credit, resending and heartbeats are the client's.
//
// Threads. One thread at a time calls a transport, and one at a time a connection. Only Connect
// and a connection's destructor may block. A transport outlives its connections, and has at most
// one, and a standby (see ConnectAttempt). Another thread may use a connection during the Connect
// of its standby, but not destroy it.
//
// Order. Control messages keep their order, as do the data frames of one stream; either may
// overtake the other. A data frame may come twice, but none is skipped unless the connection fails.
//
// Buffers:
//
//   what                      whose            free again
//   a control message         the caller's     when SendControl returns
//   a body in send_memory()   lent by Send     after Post, once loans_returned() >= its last_loan()
//   any other body            the caller's     when Send returns
//   a received frame          lent by OnFrame  at Release, after which the peer may fill it again
//
// A body in send_memory() has room for a frame header before it, which the transport may write.
//
// Failure is final, and the first reason stays. Any part of what was sent may have arrived. The
// buffers stay lent until the connection is destroyed: that returns every loan, and frees received
// frames unless the caller holds receive_memory(). A failed connection's descriptors may stay
// readable, so nobody waits on them.

#ifndef XRCBUS_CORE_TRANSPORT_CLIENT_TRANSPORT_H_
#define XRCBUS_CORE_TRANSPORT_CLIENT_TRANSPORT_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/net/address.h"
#include "core/stream/link.h"
#include "core/stream/one_sided.h"
#include "proto/control.pb.h"

namespace xrcbus::core {

inline constexpr size_t kPublishFrames = 44;  // In send_memory(), each of kMaxFrameSize.
// The client gives credit for one frame on each stream and kSpareCredit more, and keeps at most
// kHeldInPlace received frames past OnFrame. The transport has receive buffers for all of them.
inline constexpr size_t kSpareCredit = 31;
inline constexpr size_t kHeldInPlace = 8;

// The result of a handshake.
struct ConnectionTerms {
  proto::Welcome welcome;
  // These are only reported, as in xrcbus::ConnectionInfo.
  std::string server;
  std::string device;
  bool xrc = false;
  std::string fallback_reason;
  std::string private_domain_reason;
  // Not OK if the broker lets this connection do no more than ask for stats.
  absl::Status restriction;
  // A shard sends nothing on a stream until it has had a frame there.
  bool client_opens_streams = false;
  // The connection is a fallback whose cause may pass, so a standby is worth trying later.
  bool may_improve = false;
  bool standby = false;  // It was made as one, so the client was never without a connection.
  // The broker started at this time or a little after. Time::min() if it does not say.
  Time broker_started = Time::min();
  bool tcp = false;
};

// Link's Send and Post carry the data and credit frames.
class ClientConnection : public Link {
 public:
  // Inside these calls it neither polls nor sends frames.
  class Receiver {
   public:
    // A data or credit frame with this connection's epoch, on one of its streams.
    virtual void OnFrame(const proto::Frame& frame, uint64_t buffer) = 0;
    // Any message but those that are the transport's own business.
    virtual void OnControl(const proto::Control& message) = 0;
    // The stream's present `ack` and `window`, for a transport that restarts it from there.
    virtual proto::FrameHeader CreditOf(size_t stream) = 0;

   protected:
    ~Receiver() = default;
  };

  // Never refuses: what has no room waits inside, and goes before any later frame.
  virtual void SendControl(const proto::Control& message) = 0;
  // The number of the last Send's loan, or zero if its body is free once it is posted.
  uint64_t last_loan() const { return last_loan_; }
  uint64_t loans_returned() const { return loans_returned_; }

  // Hands over a bounded batch of what has arrived. False if nothing arrived or completed.
  virtual bool Poll(Receiver& receiver) = 0;
  virtual void Release(uint64_t buffer) = 0;
  virtual std::shared_ptr<void> receive_memory() const = 0;
  // Counts control frames too. It rises while the broker is alive.
  uint64_t frames_received() const { return frames_received_; }

  // Null unless both ends have agreed to descriptors. Poll is true when a transfer has changed.
  virtual OneSided* one_sided() { return nullptr; }
  // Room for a record that it can expose, or null. It may outlive the transport.
  virtual Blob AllocateToExpose(size_t /*head_size*/, size_t /*payload_size*/) { return nullptr; }
  // Gives back the memory that has not been needed since the last call.
  virtual void Trim() {}

  // To sleep: Arm, Poll once more, wait until wake_fd() is readable, then TakeWakeUp.
  virtual void Arm() = 0;
  virtual int wake_fd() const = 0;
  virtual void TakeWakeUp() = 0;
  // Readable when TakeEvents has news; -1 if Poll finds every failure. An error from TakeEvents
  // says that the connection has ended: the caller polls for the last messages, then calls Fail.
  virtual int event_fd() const = 0;
  virtual absl::Status TakeEvents() = 0;

  void Fail(absl::Status reason) { failure_.Update(std::move(reason)); }
  const absl::Status& failure() const { return failure_; }
  // The transport failed it on purpose, and the next connection will take another path.
  bool migrating() const { return migrating_; }
  const ConnectionTerms& terms() const { return terms_; }

 protected:
  uint64_t last_loan_ = 0;
  uint64_t loans_returned_ = 0;
  uint64_t frames_received_ = 0;
  absl::Status failure_;
  bool migrating_ = false;
  ConnectionTerms terms_;
};

// One attempt to connect to one address.
struct ConnectAttempt {
  // How far an attempt over RDMA got, which tells whether TCP might do better.
  enum class Reach {
    kNothing,  // This host has no route, or lacks the means.
    kRoute,    // No broker took the connection or refused it.
    kBroker,
  };

  // The name, the token, and the session to resume. The transport adds to it, and proves the token
  // in place of sending it. With `standby` set, Connect gives a better transport or an error, and
  // until then leaves the last connection alone.
  proto::Hello hello;
  std::string server;  // As the user wrote it.
  Address address;
  const Address* source = nullptr;  // Null lets the route choose.
  Time deadline;
  int cancel_fd = -1;             // Readable to give up.
  Duration retry_after = {};      // Connect sets it to the wait that a refusal asks for.
  Reach reach = Reach::kNothing;  // Connect sets it.
  Time reach_by = kNever;         // An earlier deadline, for reaching the broker.
  bool replaces_tcp = false;      // So for a standby, RC is better too.
};

using ConnectResult = absl::StatusOr<std::unique_ptr<ClientConnection>>;

class ClientTransport {
 public:
  virtual ~ClientTransport() = default;

  // The same for every connection, so that unacknowledged frames outlive one.
  virtual std::shared_ptr<char> send_memory() const = 0;
  // Runs the whole handshake. kAborted means that the broker is there, and asks to be tried again.
  virtual ConnectResult Connect(ConnectAttempt& attempt) = 0;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_TRANSPORT_CLIENT_TRANSPORT_H_
