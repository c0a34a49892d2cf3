// What a transport gives the broker. client_transport.h has the other end.
//
// A connection is named by its epoch, a random number that is never zero. It carries one control
// stream, which the coordinator's thread reads, and a data stream each way for every shard. So a
// transport has three parts:
//
//     BrokerTransport   one, on the coordinator's thread   listens, accepts, owns the devices
//     BrokerEndpoint    one for each connection, likewise  its share of the handshake
//     TransportWorker   one on each shard's thread         moves frames
//
// Each connection has a home shard, whose worker owns its queue or socket. That worker posts
// control frames to the coordinator's mailbox, and sends whatever is posted to its own. A transport
// that cannot reach a shard directly passes that shard's frames through the home in the same way.
//
// Buffers. A received frame is the transport's, and is valid only during StreamEnd::OnFrame; the
// broker copies what it keeps. Link::Send copies its bytes before it returns, so they stay the
// caller's, who keeps each data frame until the client acknowledges it. No buffer is ever lent,
// but large records may be shared, as core/stream/one_sided.h says.
//
// Order. On one link, frames arrive in order or not at all. Control and data overtake each other.
//
// Failure. A frame that was sent may or may not have arrived, and the transport never sends it
// again: the broker does, from the client's acknowledgement. A transport reports a dead connection
// with ConnectionLost, perhaps more than once, and a silent one not at all. Its links stay safe to
// call until Detach. Destroying the endpoint ends the connection and frees all that it had.
//
// Waiting. Nothing in a worker or a link blocks. A call that may be slow, as any that makes,
// changes or destroys a queue pair is, goes to a thread of the transport's own as a command.

#ifndef XRCBUS_CORE_TRANSPORT_BROKER_TRANSPORT_H_
#define XRCBUS_CORE_TRANSPORT_BROKER_TRANSPORT_H_

#include <poll.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/log.h"
#include "core/stream/control_stream.h"
#include "core/stream/one_sided.h"
#include "core/transport/mailbox.h"
#include "core/transport/transport_stats.h"

namespace xrcbus::core {

// The way to a connection's client, from any thread. It is safe after the connection has gone.
struct ReturnPath {
  uint64_t epoch = 0;
  std::shared_ptr<Mailbox> home;

  void Send(const proto::Control& message) const {
    home->Post(MailKind::kControlToClient, epoch, {EncodeControl(message)});
  }
};

// The broker's end of one connection's streams on one shard.
class StreamEnd {
 public:
  virtual ~StreamEnd() = default;

  // A data or credit frame with this connection's epoch and this shard's number. It may send on any
  // of the shard's links before it returns.
  virtual void OnFrame(const proto::Frame& frame) = 0;
  // A transfer of the Binding's `one_sided` has changed its state.
  virtual void OnTransfer() {}
  // The client has broken the protocol.
  virtual void Fail(absl::Status reason) = 0;
  // For a Binding that is `negotiated`: data goes to `link`, from the client's `ack` on, until
  // Pause.
  virtual void Resume(Link& link, uint64_t ack, uint32_t window) = 0;
  virtual void Pause() = 0;
  // The transport has told the client to connect again, so its publishers should wait for it.
  virtual void ExpectReconnect() = 0;
};

// A shard's turn is Poll, its own mail, Deliver, Flush. So whatever a client was told before it
// sent a frame is in effect when that frame is delivered.
class TransportWorker {
 public:
  struct Binding {
    Link* link = nullptr;  // Null if this shard reaches the connection only through its home.
    // If set, `link` is only for credit, and data waits for Open and StreamEnd::Resume. Otherwise
    // data follows the client's first frame on the stream.
    bool negotiated = false;
    std::shared_ptr<OneSided> one_sided;  // Null unless both ends have agreed to descriptors.
  };
  struct Delivered {
    bool frames = false;    // There was data or credit, so more may follow soon.
    Time tick_at = kNever;  // Tick is due by then.
  };

  virtual ~TransportWorker() = default;

  // `end` gets the connection's frames until Detach, which keeps `sent` until nothing is on its way
  // to the client.
  virtual Binding Attach(uint64_t epoch, StreamEnd& end) = 0;
  virtual void Open(uint64_t /*epoch*/) {}
  virtual void Detach(uint64_t epoch, Latch sent) = 0;
  // Mail for a client whose home is here. That of another transport's is ignored.
  virtual void Forward(MailKind kind, uint64_t epoch, std::string_view bytes) = 0;

  // Looks up to `attempts` times, and says whether there is anything to Deliver.
  virtual bool Poll(int attempts) = 0;
  virtual Delivered Deliver(Time now) = 0;
  // Sends what was forwarded.
  virtual void Flush() = 0;
  // To sleep: Arm, which adds to `fds`; one more turn; wait for those; Woken.
  virtual void Arm(std::vector<pollfd>& fds) = 0;
  virtual void Woken(std::span<const pollfd> fds) = 0;
  // Called after any command, and at least once a second. Returns when it is next due.
  virtual Time Tick(Time now) = 0;
  virtual void AddTo(TransportStats& stats) const = 0;
};

class BrokerTransport;

class BrokerEndpoint {
 public:
  // What a handshake ended in.
  struct Outcome {
    std::string transport;  // Its name, for stats.
    // Unless it is the best transport: why, for a person, and as a word to count it under.
    std::string fallback_reason;
    const char* fallback_cause = nullptr;
    bool chosen = false;       // The client wanted no better.
    bool carries_data = true;  // Otherwise the client may only ask for stats.
  };

  virtual ~BrokerEndpoint() = default;

  virtual BrokerTransport& transport() const = 0;
  virtual const ReturnPath& return_path() const = 0;
  virtual std::string peer_address() const = 0;
  // The broker's own ADDRESS:PORT, as the client would write it.
  virtual std::string local_address() const = 0;
  virtual std::string device() const = 0;
  // The id of a TokenKey that both ends have proved to each other already, if there is one.
  virtual std::string proven_key() const { return ""; }

  // A handshake is StartBaseline alone, or else Offer, any calls of OnControl, and Start. An error
  // from any of them ends the connection.
  virtual absl::StatusOr<Outcome> StartBaseline() = 0;
  // Adds the transport's part to the welcome. Clients of two `user`s must share nothing.
  virtual void Offer(const proto::Hello& hello, const std::string& user,
                     proto::Welcome& welcome) = 0;
  virtual absl::StatusOr<Outcome> Start(const proto::Ready& ready) = 0;
  // A message after the hello that the broker has no use for, and the transport may.
  virtual absl::Status OnControl(const proto::Control& message) { return OutOfPlace(message); }
};

class BrokerTransport {
 public:
  struct ConnectionLost {
    uint64_t epoch = 0;
    std::string reason;
  };

  // The coordinator. Workers post it commands, and the rest call it.
  class Owner {
   public:
    virtual ~Owner() = default;
    // Why no connection is wanted just now; empty if one is.
    virtual std::string WhyRefuse() const = 0;
    virtual void OnRefused(const std::string& address, const std::string& reason) = 0;
    virtual void OnAccepted(std::unique_ptr<BrokerEndpoint> endpoint) = 0;
    // Destroys the endpoint, if it has not already.
    virtual void Handle(const ConnectionLost& lost) = 0;
  };

  struct Context {
    Owner& owner;
    std::shared_ptr<Mailbox> coordinator;
    std::vector<std::shared_ptr<Mailbox>> shards;
    Logger log;
    std::shared_ptr<MemoryPool> buffers = ConnectionMemory::MakePool();
  };

  // Its endpoints are gone, and the mailboxes closed.
  virtual ~BrokerTransport() = default;

  virtual TransportWorker& worker(size_t shard) = 0;
  // Takes an address as the user wrote it, and gives ADDRESS:PORT with the port that it really has.
  virtual absl::StatusOr<std::string> Listen(const std::string& address) = 0;
  // The coordinator's turn: Watch, which adds to `fds`; wait for those; Serve.
  virtual void Watch(std::vector<pollfd>& fds) = 0;
  virtual void Serve(std::span<const pollfd> fds) = 0;
  // Called about ten times a second.
  virtual void Tick(Time now) = 0;
  // Why some clients cannot connect; empty if all is well.
  virtual std::string outage() const = 0;
};

// What a wait found on `fd`; zero if that was not waited for.
inline int EventsOn(int fd, std::span<const pollfd> fds) {
  const auto found = std::ranges::find(fds, fd, &pollfd::fd);
  return found == fds.end() ? 0 : found->revents;
}

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_TRANSPORT_BROKER_TRANSPORT_H_
