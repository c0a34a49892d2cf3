#include "tcp/broker/tcp_worker.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "core/base/text.h"
#include "core/transport/dispatch.h"
#include "tcp/wire.h"

namespace xrcbus::tcp {
namespace {

// A turn reads this many sockets that have events, and as many that had input left over.
constexpr size_t kBatch = 16;
constexpr size_t kBufferSize = 2 * kBatch * 2 * kLargestPacket;
constexpr size_t kLargestRead = size_t{128} << 10;

// Looking at the sockets is a system call, which RDMA clients should not wait for in every turn.
// So sockets that have been quiet for kBusyTurns are looked at in one turn of kQuietStride.
constexpr uint64_t kBusyTurns = 512;
constexpr uint64_t kQuietStride = 16;

}  // namespace

TcpWorker::Peer* TcpWorker::Find(uint64_t epoch) const {
  const auto found = peers_.find(epoch);
  return found == peers_.end() ? nullptr : found->second.get();
}

void TcpWorker::Handle(AddPeer command) {
  if (buffer_ == nullptr) buffer_ = std::make_unique_for_overwrite<char[]>(kBufferSize);
  buffer_memory_.Count(kBufferSize);
  const uint64_t epoch = command.epoch;
  Peer& peer =
      *(peers_[epoch] = std::make_unique<Peer>(std::move(command), ready_.fd(), context_.buffers));
  if (const absl::Status watched = peer.link.Watch(); !watched.ok())
    return Fail(peer, core::Cat(watched));
  ReadAgain(peer);
}

void TcpWorker::Handle(RemovePeer command) {
  Peer& peer = *Find(command.epoch);
  peer.link.Post();
  peer.link.Close();
  peer.failed = peer.removed = true;
  if (peer.end == nullptr) peers_.erase(command.epoch);
}

void TcpWorker::Fail(Peer& peer, const std::string& reason) {
  if (std::exchange(peer.failed, true)) return;
  peer.link.Close();
  core::Recipient(context_.coordinator, context_.owner)
      .Post(core::BrokerTransport::ConnectionLost{peer.epoch, reason});
}

TcpWorker::Binding TcpWorker::Attach(uint64_t epoch, core::StreamEnd& end) {
  Peer* peer = Find(epoch);
  if (peer == nullptr) return {};
  peer->end = &end;
  return {&peer->link};
}

// The socket keeps the order, so whatever follows the latch also follows this shard's frames.
void TcpWorker::Detach(uint64_t epoch, core::Latch /*sent*/) {
  Peer* peer = Find(epoch);
  if (peer == nullptr) return;
  peer->end = nullptr;
  if (peer->removed) peers_.erase(epoch);
}

void TcpWorker::Forward(core::MailKind kind, uint64_t epoch, std::string_view bytes) {
  Peer* peer = peers_.empty() ? nullptr : Find(epoch);
  if (peer == nullptr) return;
  if (!peer->memory.MayAdd(peer->link.backlog())) return Fail(*peer, peer->memory.Overrun());
  if (kind == core::MailKind::kControlToClient) {
    peer->link.QueueControl(bytes);
  } else {
    const proto::Frame frame = *proto::ParseFrame(bytes);
    peer->link.Queue(frame.header, frame.body);
  }
  peer->CountMemory();
  if (!std::exchange(peer->forwarded, true)) forwarded_.push_back(epoch);
}

void TcpWorker::Flush() {
  for (const uint64_t epoch : forwarded_) {
    if (Peer* peer = Find(epoch)) {
      peer->forwarded = false;
      peer->link.Post();
    }
  }
  forwarded_.clear();
}

void TcpWorker::ReadAgain(Peer& peer) {
  if (!std::exchange(peer.unread, true)) unread_.push_back(peer.epoch);
  quiet_turns_ = 0;
}

bool TcpWorker::Poll(int /*attempts*/) {
  inputs_.clear();
  if (peers_.empty()) return false;
  ++quiet_turns_;
  if (quiet_turns_ > kBusyTurns && quiet_turns_ % kQuietStride != 0) return false;
  std::array<epoll_event, kBatch> events;
  const int count = std::max(0, epoll_wait(ready_.fd(), events.data(), events.size(), 0));
  if (count == 0 && unread_.empty()) return false;
  quiet_turns_ = 0;
  for (const epoll_event& event : std::span(events.data(), count)) {
    Peer& peer = *Find(event.data.u64);
    if ((event.events & EPOLLOUT) != 0) peer.link.Flush();
    if (event.events != EPOLLOUT && !peer.unread) inputs_.push_back({peer.epoch});
  }
  for (size_t taken = 0; taken < kBatch && !unread_.empty(); ++taken, unread_.pop_front()) {
    if (Peer* peer = Find(unread_.front())) {
      peer->unread = false;
      inputs_.push_back({peer->epoch});
    }
  }
  const size_t share = std::min(kLargestRead, kBufferSize / std::max<size_t>(inputs_.size(), 1));
  for (size_t i = 0; i < inputs_.size(); ++i) Read(inputs_[i], {buffer_.get() + i * share, share});
  return true;
}

void TcpWorker::Read(Input& input, std::span<char> room) {
  Peer& peer = *Find(input.epoch);
  if (peer.failed) return;
  core::ByteStream& stream = peer.link.stream();
  const size_t kept = peer.partial.copy(room.data(), room.size());
  input.bytes = {room.data(), kept + stream.Read(room.subspan(kept))};
  if (stream.encrypted() && stream.more()) ReadAgain(peer);
}

TcpWorker::Delivered TcpWorker::Deliver(core::Time /*now*/) {
  Delivered delivered;
  for (Input& input : inputs_) {
    Peer* peer = Find(input.epoch);
    if (peer == nullptr) continue;
    std::string_view bytes;
    Cut cut = Cut::kPacket;
    while (!peer->failed && (cut = NextPacket(input.bytes, frame_size_, bytes)) == Cut::kPacket)
      delivered.frames |= OnFrame(*peer, bytes);
    if (cut == Cut::kIncomplete) peer->partial.assign(input.bytes);
    if (cut == Cut::kMalformed) Fail(*peer, "it sent a frame of an impossible size");
    if (const std::string& end = peer->link.stream().end(); !end.empty()) Fail(*peer, end);
    peer->CountMemory();
  }
  inputs_.clear();
  return delivered;
}

bool TcpWorker::OnFrame(Peer& peer, std::string_view bytes) {
  return core::DispatchFrame(context_, shard_, peer.epoch, peer.end, bytes,
                             [&](const std::string& reason) { Fail(peer, reason); });
}

void TcpWorker::Arm(std::vector<pollfd>& fds) {
  if (!peers_.empty()) fds.push_back(core::Readable(ready_.fd()));
}

void TcpWorker::Woken(std::span<const pollfd> fds) {
  if (core::EventsOn(ready_.fd(), fds) != 0) quiet_turns_ = 0;
}

core::Time TcpWorker::Tick(core::Time now) {
  if (now < trim_at_) return core::kNever;
  trim_at_ = now + std::chrono::seconds(5);
  for (const auto& [epoch, peer] : peers_) {
    peer->link.Trim();
    if (peer->partial.empty()) std::string().swap(peer->partial);
    peer->CountMemory();
  }
  return core::kNever;
}

}  // namespace xrcbus::tcp
