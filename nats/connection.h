// What a client's and the uplink's TCP connections have in common: reading and parsing, writing,
// PINGs, and a close that lets the peer read its last words. A subclass gives operations their
// meaning.
//
// Back-pressure is not reading: an operation that cannot be handled yet stays first in the input,
// and TCP holds up the peer. A large message passes through in parts, in both directions, so a peer
// that stops in the middle of one holds no more here than any other.

#ifndef XRCBUS_NATS_CONNECTION_H_
#define XRCBUS_NATS_CONNECTION_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "broker/local/local_client.h"
#include "core/base/clock.h"
#include "core/memory/memory_pool.h"
#include "core/net/byte_stream.h"
#include "core/net/event_loop.h"
#include "core/net/socket.h"
#include "nats/buffers.h"
#include "nats/context.h"
#include "nats/encoder.h"
#include "nats/parser.h"
#include "nats/routing_fence.h"

namespace xrcbus::nats {

class Connection : public core::EventLoop::Task, protected broker::LocalClient::Listener {
 public:
  // Told once that the connection may be destroyed, though not inside the call.
  using OnFinished = std::function<void(Connection&)>;

  ~Connection() override;

  // Handles no more input, writes out what the broker has delivered, and finishes.
  void Stop();

  // What its buffers have of the gateway's pool.
  size_t buffered_bytes() const { return buffers_.used() - fixed_memory_.bytes(); }
  // Gives back the buffers that are empty.
  void Trim();

 protected:
  Connection(Context& context, core::Socket socket, Parser parser, OnFinished on_finished);

  // Moves what the broker has for the peer to the output. Returns whether that was all.
  virtual bool Deliver() = 0;
  // False leaves `op` to be offered again, at the connection's next run.
  virtual bool Handle(const Op& op) = 0;
  // The peer has sent its last byte, and every whole operation is handled. Should lead to Close.
  virtual void OnEndOfInput(const std::string& reason) = 0;
  virtual void OnStale() = 0;
  // The socket has taken what it would. Ends each run of an open connection.
  virtual void AfterWrite(core::Time now) = 0;
  // Close has been called: the time to leave the broker.
  virtual void OnClosed() = 0;

  // Sends `error`, if any, after what is in the output, and then closes. Not for a listener's
  // calls, since it destroys the LocalClient.
  void Close(std::string_view error = {});
  // The same for a peer that is not worth waiting for.
  void Abort();
  bool open() const { return state_ == State::kOpen; }

  // Closes at once, and gives back both buffers. Not from Handle.
  void Discard();

  // Passes a kMessage, kHead, kPart or kLastPart to the broker. The parts of a message whose head
  // was refused are dropped.
  absl::Status Forward(broker::LocalClient& client, const Op& op, std::string_view reply,
                       uint8_t flags, const broker::OnlyGroups& only_groups = std::nullopt);
  // Whether `op` is the rest of a message that was refused.
  bool Refused(const Op& op) const {
    return !forwarding_ && (op.kind == Op::Kind::kPart || op.kind == Op::Kind::kLastPart);
  }
  RoutingFence& fence() { return fence_; }

  // Subscriptions have no credit, so this stands in for it: a peer may have only so many that the
  // shards have not answered. If it is false, the connection runs again when it is true.
  bool MaySubscribe() const { return unanswered_ < kMostUnanswered; }
  absl::Status Subscribe(broker::LocalClient& client, const broker::SubscriptionSpec& spec);
  // Call it when the LocalClient has been replaced.
  void ForgetBroker() {
    unanswered_ = 0;
    fence_ = {};
  }
  // For what a subclass keeps about its subscriptions.
  core::PoolAllocator<char> subscription_memory() {
    return core::PoolAllocator<char>(subscription_account_);
  }

  // Sends a PING, and returns its number. PONGs come in order.
  uint64_t Ping();
  bool Answered(uint64_t ping) const { return pongs_ >= ping; }
  // The operation after the one that is being handled, if all of it has been read.
  std::optional<Op> Following(const Op& op) const;

  // Writes the output so far, which must be short, and puts all later bytes under TLS.
  void StartTls(core::TlsSession session);
  bool tls_failed() const { return stream_.tls_failed(); }
  // Whether any byte has been read beyond the operation that is being handled.
  bool HasInputAfter(const Op& op) const { return input_.bytes().size() > op.size; }

  void OnProgress() override { Schedule(); }
  void OnSubscribed(uint32_t id, const std::vector<uint64_t>& positions) override;

  Context& context() const { return context_; }
  const core::Address& address() const { return stream_.socket().address; }
  Parser& parser() { return parser_; }
  OutputBuffer& output() { return output_; }
  const OutputBuffer& output() const { return output_; }
  MessageWriter& message_writer() { return message_writer_; }

 private:
  enum class State { kOpen, kClosing, kFinished };
  static constexpr size_t kMostUnanswered = 64;

  void Run(core::Time now) final;
  void Receive();
  bool HandleInput();
  void Read();
  void Write();
  void KeepAlive();
  void Linger();

  Context& context_;
  core::ByteStream stream_;
  Parser parser_;
  OnFinished on_finished_;
  core::MemoryAccount buffers_;
  core::MemoryAccount subscription_account_;
  core::MemoryLease fixed_memory_;  // Of this object, and of TLS's own buffers.
  InputBuffer input_{buffers_};
  OutputBuffer output_{buffers_};
  MessageWriter message_writer_{output_};
  RoutingFence fence_;
  State state_ = State::kOpen;
  core::Time now_;

  size_t needed_ = 1;        // The input can hold no operation before it is this long.
  size_t missing_ = 0;       // Of the headers and payload of the large message that is being read.
  bool forwarding_ = false;  // The broker has taken that message's head.
  size_t unanswered_ = 0;
  bool readable_ = false;
  bool writable_ = true;
  bool hung_up_ = false;  // No further event will announce the end of input.
  bool write_shut_ = false;
  bool stopping_ = false;
  std::string end_of_input_;  // Why, once it has come.

  // A peer is not stale while it sends or reads anything, or while it is we who do not read.
  bool heard_ = false;
  bool held_up_ = false;
  size_t pings_out_ = 0;
  uint64_t pings_ = 0;
  uint64_t pongs_ = 0;
  core::Time ping_at_;
  core::Time close_by_ = core::kNever;
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_CONNECTION_H_
