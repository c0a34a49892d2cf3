// A client's streams to the shards. Messages are packed straight into the transport's send memory,
// and kept until the broker acknowledges them. What cannot go in yet waits in one queue, in order.
// With a broker that has a store, they are kept until it confirms them too.

#ifndef XRCBUS_CLIENT_PUBLISH_PUBLISHER_H_
#define XRCBUS_CLIENT_PUBLISH_PUBLISHER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "client/publish/unconfirmed.h"
#include "core/base/subject.h"
#include "core/stream/send_stream.h"
#include "core/stream/window_pool.h"
#include "core/transport/client_transport.h"

namespace xrcbus::client {

class Publisher {
 public:
  // Everything that had been published at some moment.
  struct FlushPoint {
    uint64_t queued = 0;
    uint64_t session = 0;                           // Zero until `ends` is known.
    std::vector<std::pair<size_t, uint64_t>> ends;  // Of streams, as Done counts.
  };
  // What to do with a frame that still has room for more messages.
  enum class OpenFrames { kKeep, kSend };

  using Handovers = std::map<size_t, proto::Handover>;  // By stream.

  explicit Publisher(char* send_memory);

  // Forgets the last session's frames. What a handover says was not routed goes to the front of the
  // queue, and so does all that was not confirmed if the broker has the same store. If anything
  // else was unacknowledged, counts a loss and returns true.
  bool StartSession(const proto::Welcome& welcome, const Handovers& handovers);
  // Sends again what is unacknowledged. The credit of `windows` rides on the frames.
  void Connect(core::ClientConnection& connection, core::WindowPool& windows);
  // The connection is about to be destroyed, which returns every loan.
  void Disconnect();
  // While it holds, messages only queue. A large one that has begun is finished.
  void Hold(bool hold);

  const core::Sharding& sharding() const { return sharding_; }  // One shard for each stream.
  size_t capacity() const { return streams_.front().out.capacity(); }
  bool flowing() const { return connection_ != nullptr && !held_; }

  // Room in the stream's open frame, or null.
  char* Extend(size_t stream, size_t size) {
    return direct_ ? streams_[stream].out.Extend(size) : nullptr;
  }
  // Whether a message can start now, in a new frame.
  bool CanOpen(size_t stream, size_t size = 0) const {
    return direct_ && HasFrame(streams_[stream]) &&
           (size <= capacity() || streams_[stream].large_bytes < kLargeBytes);
  }
  char* Open(size_t stream, size_t size);

  // Queues a message of any size, and gives its ticket. The payload is read from the caller's
  // memory until it is no longer queued, or until Own copies it.
  uint64_t Queue(const proto::MessageParts& message);
  bool IsQueued(uint64_t ticket) const { return ticket > dequeued_; }
  void Own(uint64_t ticket);
  size_t queued_bytes() const { return queued_bytes_; }

  // A claimed record's frame is not sent. Release is false if the frame went with its session.
  void Claim(size_t stream);
  // For one that is larger than a frame, after CanOpen. Its frames stay in its own memory.
  void ClaimLarge(size_t stream, const core::Blob& record);
  bool Release(const char* record);
  core::Blob MemoryOfClaim(const char* record) const {
    const auto found = large_claims_.find(record);
    return found == large_claims_.end() ? nullptr : found->second.record;
  }

  // Moves what is queued into frames, and sends what credit allows.
  void Send(OpenFrames open_frames) {
    if (has_unsent()) SendAll(open_frames);
  }
  bool has_unsent() const { return !unsent_.empty() || !queue_.empty(); }
  // Whether a large record is about to have its key, and can then be sent.
  bool binding() const {
    return std::ranges::any_of(unsent_, [this](size_t i) { return streams_[i].out.binding(); });
  }
  // False if it acknowledges what was never sent.
  bool OnCredit(const proto::FrameHeader& header, std::string_view body = {});
  // Takes back frames that were acknowledged before their sends completed.
  void Reclaim() {
    if (!retiring_.empty()) ReclaimRetiring();
  }
  // Gives back the memory that has not been needed since the last call.
  void Trim();

  FlushPoint PointNow() const { return {.queued = enqueued_}; }
  // Whether all of it is confirmed or lost. `silent` gets the streams that have no frame left to
  // send, and so must ask for their acknowledgement with a credit frame.
  bool Reached(FlushPoint& point, std::vector<size_t>& silent);
  uint64_t losses() const { return losses_; }
  // The broker has said that this client's own subscription holds up a stream.
  bool self_blocked() const { return self_blocked_streams_ > 0; }
  // Why the broker's store takes no more of this client's messages just now. Empty if it does.
  std::string_view store_trouble() const {
    return troubles_.empty() ? std::string_view() : troubles_.begin()->second;
  }

 private:
  // A stream takes another large record while those that it has, and are committed, are below this.
  static constexpr size_t kLargeBytes = size_t{8} << 20;

  struct Stream {
    core::SendStream out;
    bool listed = false;  // In unsent_.
    bool self_blocked = false;
    uint64_t flush_end = 0;  // The frame before this one asks for its acknowledgement.
    uint64_t sent = 0;       // The frames below this may have reached the broker.
    size_t large_bytes = 0;
    Unconfirmed unconfirmed;
  };
  struct Buffer {
    uint64_t loan = 0;  // The transport has it until this loan is returned.
    size_t stream = 0;
    uint64_t sequence = 0;
    size_t orphaned_claims = 0;
  };
  struct LargeClaim {
    core::Blob record;
    uint64_t session = 0;
    size_t stream = 0;
    uint64_t sequence = 0;
  };
  struct Queued {
    std::string head;  // All of the record but its payload.
    std::string_view payload;
    std::string owned;
    size_t done = 0;
  };

  // False if some of what was not routed cannot be had. With `unfinished`, the stream ends in part
  // of a message that is still queued.
  bool Requeue(core::SendStream& out, const proto::Handover& handover, bool unfinished);
  // The same for a broker with the same store, which drops what it has already.
  bool RequeueUnconfirmed(Stream& stream, const proto::Handover* handover);
  void PushFront(proto::Record record);
  bool stores() const { return !stored_subjects_.empty(); }
  // How far the broker has finished with a stream: in frames, or with a store in bytes.
  uint64_t Done(const Stream& stream) const {
    return stores() ? stream.unconfirmed.confirmed() : stream.out.acked();
  }
  uint64_t End(Stream& stream) const {
    return stores() ? stream.unconfirmed.OffsetOf(stream.out, stream.out.end()) : stream.out.end();
  }
  bool must_name(const Stream& stream) const { return stream.out.end() == 0 && stores(); }
  void NameIfNeeded(size_t stream) {
    if (must_name(streams_[stream])) Name(stream);
  }
  void Name(size_t stream);
  void TakeFrame(size_t stream, uint8_t flags);
  bool HasFrame(const Stream& stream) const;
  void OpenFrame(size_t stream, uint8_t flags);
  Buffer& BufferOf(const char* body) { return buffers_[(body - memory_) / proto::kMaxFrameSize]; }
  void List(size_t stream);
  void ReclaimRetiring();
  void SendAll(OpenFrames open_frames);
  bool SendStream(size_t index, OpenFrames open_frames);
  bool Dequeue(Queued& message);
  void SetSelfBlocked(Stream& stream, bool blocked);
  void UpdateDirect() { direct_ = flowing() && queue_.empty(); }

  char* const memory_;
  std::array<Buffer, core::kPublishFrames> buffers_;
  std::vector<char*> free_;
  std::vector<char*> retiring_;  // Acknowledged, but still lent.
  core::Sharding sharding_;
  size_t max_payload_ = 0;
  core::ClientConnection* connection_ = nullptr;
  core::WindowPool* windows_ = nullptr;
  uint64_t epoch_ = 0;
  std::vector<Stream> streams_;
  std::vector<size_t> unsent_;
  std::map<const char*, LargeClaim> large_claims_;
  bool held_ = false;
  bool direct_ = false;  // Messages may go straight into frames.

  std::deque<Queued> queue_;
  size_t requeued_ = 0;  // At its front, from an earlier session. These have no tickets.
  size_t queued_bytes_ = 0;
  uint64_t enqueued_ = 0;
  uint64_t dequeued_ = 0;

  uint64_t session_ = 0;
  uint64_t losses_ = 0;
  size_t self_blocked_streams_ = 0;

  std::vector<std::string> stored_subjects_;
  uint64_t broker_id_ = 0;
  uint64_t id_ = 0;                         // By which the store knows this publisher.
  std::map<size_t, std::string> troubles_;  // By stream.
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_PUBLISH_PUBLISHER_H_
