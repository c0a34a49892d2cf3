// The sending half of a stream: numbers frames, sends them as credit allows, and keeps each until
// it is acknowledged, so that any of them can be sent again on another link. It does no I/O.
//
// A large record is cut into frames in any case, and whether one descriptor goes in their place is
// decided when their turn comes. So the numbers mean the same on every link.

#ifndef XRCBUS_CORE_STREAM_SEND_STREAM_H_
#define XRCBUS_CORE_STREAM_SEND_STREAM_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/ring.h"
#include "core/stream/frame_pool.h"
#include "core/stream/link.h"
#include "core/stream/one_sided.h"
#include "proto/frame.h"
#include "proto/record.h"

namespace xrcbus::core {

// Sequence numbers hold acked() <= next() <= end(). The last frame is open, and takes more records,
// until it is first sent.
class SendStream {
 public:
  // More credit than this is not used, so that a peer cannot make queues on the way grow.
  static constexpr uint32_t kMaxWindow = 512;
  static constexpr size_t kMostExposed = 8;  // Records, at a time.

  struct Frame {
    char* body = nullptr;  // Its owner gives it to Open, and has it back from Credit or Clear.
    uint32_t size = 0;
    uint8_t flags = 0;
    uint8_t lead = 0;     // These bytes before `body` are sent too.
    uint16_t claims = 0;  // While a writer has room in it, it is not sent.
    // Set if other streams hold `body` too. Its records get this number before each send.
    std::optional<uint32_t> subscription;
    Blob blob;  // Owns `tail`.
    std::string_view tail;
    // On the first frame of a large record that may go by descriptor: how many frames it has.
    uint32_t span = 0;
    std::shared_ptr<Transfer> exposed;
  };

  SendStream(size_t frame_size, uint32_t window)
      : capacity_(frame_size - proto::kFrameHeaderSize), limit_(window) {}

  // The size of a full body.
  size_t capacity() const { return capacity_; }
  uint64_t acked() const { return acked_; }
  uint64_t next() const { return next_; }
  uint64_t end() const { return acked_ + frames_.size(); }
  uint64_t limit() const { return limit_ + described_; }
  // How many sends it would take to get from the end of its credit to end().
  int64_t beyond_credit() const { return static_cast<int64_t>(end() - spanned_ - limit_); }
  bool has_open_frame() const { return room_ > 0; }
  size_t room() const { return room_; }
  Frame& at(uint64_t sequence) { return frames_[sequence - acked_]; }
  const Frame& at(uint64_t sequence) const { return frames_[sequence - acked_]; }

  // `size` more bytes of the open frame, or null if there is none or they do not fit.
  char* Extend(size_t size) {
    if (size > room_) return nullptr;
    room_ -= size;
    open_->size += size;
    return open_->body + open_->size - size;
  }

  void Open(char* body, uint8_t flags = 0) {
    open_ = &frames_.emplace_back();
    open_->body = body;
    open_->flags = flags;
    room_ = capacity_;
  }

  void Seal() { room_ = 0; }
  // Of what is left of the open frame.
  void LeaveUnused(size_t size) { room_ -= std::min(room_, size); }

  // Adds a frame that is complete already.
  void Add(Frame frame) {
    Seal();
    frames_.push_back(std::move(frame));
  }

  // Adds the frames of a record that is larger than one, with no copy. If there is a `header`, its
  // first frame has that as its body, in place of the record's own.
  void AddLarge(const Blob& record, char* header = nullptr);

  // The large record that frame `sequence` starts. Moves `sequence` on to its last frame.
  std::string_view LargeRecordFrom(uint64_t& sequence) {
    const std::string_view bytes = proto::Record(at(sequence).blob.get()).bytes();
    sequence += (bytes.size() - 1) / capacity_;
    return bytes;
  }

  // The present connection's, or null. Changing it forgets the keys, which end with a connection.
  void SetOneSided(OneSided* one_sided);
  // Whether SendNext failed because frame next() has no key yet, and not for lack of room.
  bool awaits_key() const { return next_ < end() && at(next_).span > 0 && !HasKey(at(next_)); }
  // The same, if the key is already on its way.
  bool binding() const { return awaits_key() && at(next_).exposed != nullptr; }

  // The frames below this can be sent now. It rises when a descriptor is sent.
  uint64_t sendable_end() const { return std::min(end(), limit()); }

  // Stages frame next() with `rest`, which has all but the sequence number and the frame's flags.
  // `link` must copy a frame that is shared, since it changes for its next stream.
  bool SendNext(Link& link, const proto::FrameHeader& rest) {
    Frame& frame = at(next_);
    if (frame.span > 0 && Describes(frame)) [[unlikely]]
      return SendDescriptor(link, rest, frame);
    if (frame.subscription) Address(frame);
    const proto::FrameHeader header = {.kind = rest.kind,
                                       .flags = static_cast<uint8_t>(rest.flags | frame.flags),
                                       .stream = rest.stream,
                                       .window = rest.window,
                                       .epoch = rest.epoch,
                                       .sequence = next_,
                                       .ack = rest.ack};
    const std::string_view body(frame.body - frame.lead, frame.lead + frame.size);
    if (frame.claims > 0 || !link.Send(header, body, frame.tail)) return false;
    if (++next_ == end()) Seal();
    ever_sent_ = std::max(ever_sent_, next_);
    return true;
  }

  // Takes the peer's credit, and calls `release(frame)` for each frame that it acknowledges. Old
  // credit changes nothing. False if it acknowledges a frame that was never sent.
  template <typename Release>
  bool Credit(uint64_t ack, uint32_t window, Release release) {
    if (ack > ever_sent_) return false;
    for (; acked_ < ack; ++acked_) {
      if (frames_.front().span > 0) [[unlikely]]
        EndSpan(frames_.front());
      release(frames_.front());
      frames_.pop_front();
    }
    next_ = std::max(next_, acked_);
    limit_ = std::max(limit_, ack + std::min(window, kMaxWindow));
    return true;
  }

  // Sends again whatever is not acknowledged.
  void Rewind() {
    next_ = acked_;
    described_ = 0;
  }

  // Gives up every frame. The stream is not used again.
  template <typename Release>
  void Clear(Release release) {
    Seal();
    for (; !frames_.empty(); frames_.pop_front()) release(frames_.front());
    next_ = acked_;
  }

 private:
  static void Address(const Frame& frame);
  static bool HasKey(const Frame& frame) {
    return frame.exposed != nullptr && frame.exposed->state == Transfer::State::kDone;
  }
  // Asks for a key. False if the record goes in frames, as it then does for good: a receiver that
  // has some of them could not take a descriptor.
  bool Describes(Frame& frame);
  bool SendDescriptor(Link& link, proto::FrameHeader header, const Frame& frame);
  void EndSpan(Frame& acknowledged);

  size_t room_ = 0;
  Frame* open_ = nullptr;  // Valid while room_ > 0.
  Ring<Frame> frames_;     // From acked_ on.
  size_t capacity_;
  uint64_t acked_ = 0;
  uint64_t next_ = 0;
  uint64_t ever_sent_ = 0;
  uint64_t limit_;
  OneSided* one_sided_ = nullptr;
  size_t exposed_ = 0;
  // The frames that spans have besides their first: in all, and in those below next_.
  uint64_t spanned_ = 0;
  uint64_t described_ = 0;
};

// A SendStream whose buffers come from a FramePool, so that it always takes another record.
class PooledStream : public SendStream {
 public:
  PooledStream(FramePool& pool, size_t frame_size, uint32_t window)
      : SendStream(frame_size, window), pool_(pool) {}
  PooledStream(const PooledStream&) = delete;
  PooledStream& operator=(const PooledStream&) = delete;
  ~PooledStream() {
    Clear([this](const Frame& frame) { Release(frame); });
  }

  // Room for a record of at most capacity() bytes.
  char* Reserve(size_t size) {
    char* const room = Extend(size);
    return room != nullptr ? room : ReserveInNewFrame(size);
  }

  // Adds a record, and returns its header for Readdress. A record over several frames is not copied
  // if `blob` owns it.
  [[gnu::always_inline]] char* Append(proto::Record record, const Blob& blob) {
    if (record.size() > capacity()) return AppendLarge(record, blob);
    char* room = Reserve(record.size());
    proto::CopyBytes(room, record.bytes());
    return room;
  }

  void Append(const proto::MessageParts& message);
  // Adds more bytes of a record that was begun with Reserve. Seal after its last.
  void Continue(std::string_view piece);

  // Adds a frame of whole records that lie in one of the pool's buffers, without a copy.
  void Share(char* records, size_t size, uint32_t subscription, uint8_t lead = 0) {
    Add({.body = FramePool::Share(records),
         .size = static_cast<uint32_t>(size),
         .lead = lead,
         .subscription = subscription});
  }

  bool Credit(uint64_t ack, uint32_t window) {
    return SendStream::Credit(ack, window, [this](const Frame& frame) { Release(frame); });
  }

 private:
  char* ReserveInNewFrame(size_t size);
  char* AppendLarge(proto::Record record, Blob blob);
  void Release(const Frame& frame) {
    if (frame.body != nullptr) pool_.Give(frame.body);
    if (frame.blob != nullptr && frame.tail.end() == proto::Record(frame.blob.get()).bytes().end())
      pool_.Drop(frame.blob);
  }

  FramePool& pool_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_SEND_STREAM_H_
