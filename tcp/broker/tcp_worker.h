// One shard's TCP connections: those whose home it is. It reads their sockets, gives each frame to
// its shard or to the coordinator, and writes what any of those has for the client.

#ifndef XRCBUS_TCP_BROKER_TCP_WORKER_H_
#define XRCBUS_TCP_BROKER_TCP_WORKER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/ring.h"
#include "core/transport/broker_transport.h"
#include "tcp/socket_link.h"

namespace xrcbus::tcp {

class TcpWorker final : public core::TransportWorker {
 public:
  // A connection that has had its answer. `input` has been read from it already.
  struct AddPeer {
    uint64_t epoch = 0;
    core::ByteStream stream;
    std::string input;
  };
  struct RemovePeer {
    uint64_t epoch = 0;
  };

  TcpWorker(const core::BrokerTransport::Context& context, size_t shard, size_t frame_size)
      : context_(context), shard_(shard), frame_size_(frame_size) {}

  bool valid() const { return ready_.valid(); }
  void Handle(AddPeer command);
  void Handle(RemovePeer command);

  Binding Attach(uint64_t epoch, core::StreamEnd& end) override;
  void Detach(uint64_t epoch, core::Latch sent) override;
  void Forward(core::MailKind kind, uint64_t epoch, std::string_view bytes) override;
  bool Poll(int attempts) override;
  Delivered Deliver(core::Time now) override;
  void Flush() override;
  void Arm(std::vector<pollfd>& fds) override;
  void Woken(std::span<const pollfd> fds) override;
  core::Time Tick(core::Time now) override;
  void AddTo(core::TransportStats& /*stats*/) const override {}

 private:
  struct Peer {
    Peer(AddPeer added, int epoll, std::shared_ptr<core::MemoryPool> pool)
        : epoch(added.epoch),
          link(std::move(added.stream), epoll, epoch),
          partial(std::move(added.input)),
          memory(std::move(pool)) {}

    void CountMemory() { memory.Count(sizeof *this + link.memory() + partial.capacity()); }

    const uint64_t epoch;
    SocketLink link;
    std::string partial;  // The start of a packet.
    core::ConnectionMemory memory;
    core::StreamEnd* end = nullptr;
    bool failed = false;
    bool removed = false;    // It is kept only until Detach.
    bool unread = false;     // It is in unread_.
    bool forwarded = false;  // It is in forwarded_.
  };

  // What Poll has read for Deliver. The shard's mail, which comes between, may remove the peer.
  struct Input {
    uint64_t epoch = 0;
    std::string_view bytes;
  };

  Peer* Find(uint64_t epoch) const;
  void ReadAgain(Peer& peer);
  void Read(Input& input, std::span<char> room);
  // True if it was for a shard.
  bool OnFrame(Peer& peer, std::string_view bytes);
  void Fail(Peer& peer, const std::string& reason);

  const core::BrokerTransport::Context& context_;
  const size_t shard_;
  const size_t frame_size_;
  core::ReadableSet ready_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Peer>> peers_;  // By epoch.
  std::unique_ptr<char[]> buffer_;                              // Shared by one turn's reads.
  core::ConnectionMemory buffer_memory_{context_.buffers};
  std::vector<Input> inputs_;
  core::Ring<uint64_t> unread_;  // Peers with input that no event will tell of.
  std::vector<uint64_t> forwarded_;
  uint64_t quiet_turns_ = 0;
  core::Time trim_at_;
};

}  // namespace xrcbus::tcp

#endif  // XRCBUS_TCP_BROKER_TCP_WORKER_H_
