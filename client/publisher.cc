#include "client/publisher.h"

#include <algorithm>

namespace xrcbus::client {
namespace {

// Frames that a stream may fill beyond its credit. More would let one that waits take them all.
constexpr uint64_t kAhead = 2;

}  // namespace

Publisher::Publisher(const verbs::Pages& pages) : memory_(pages.data()) {
  for (size_t i = 0; i < kPublishFrames; ++i)
    free_.push_back(memory_ + i * proto::kMaxFrameSize + proto::kFrameHeaderSize);
  retiring_.reserve(kPublishFrames);
}

void Publisher::StartSession(const Layout& layout) {
  bool lost = false;
  for (Stream& stream : streams_) {
    stream.out.Clear([&](const core::SendStream::Frame& frame) {
      lost = true;
      BufferOf(frame.body).orphaned_claims = frame.claims;
      if (frame.claims == 0) free_.push_back(frame.body);
    });
  }
  if (lost) ++losses_;
  ++session_;
  layout_ = layout;
  streams_.assign(layout.sharding.shards,
                  Stream{core::SendStream(layout.frame_size, layout.window)});
  unsent_.clear();
  self_blocked_streams_ = 0;
  if (!queue_.empty()) queue_.front().done = 0;
}

void Publisher::Connect(const Outlet& outlet) {
  outlet_ = outlet;
  for (size_t i = 0; i < streams_.size(); ++i) {
    streams_[i].out.Rewind();
    if (streams_[i].out.next() < streams_[i].out.end()) List(i);
  }
  UpdateDirect();
}

void Publisher::Disconnect() {
  outlet_ = {};
  for (Buffer& buffer : buffers_) buffer.busy_until = 0;
  for (Stream& stream : streams_) SetSelfBlocked(stream, false);
  free_.insert(free_.end(), retiring_.begin(), retiring_.end());
  retiring_.clear();
  UpdateDirect();
}

void Publisher::Hold(bool hold) {
  held_ = hold;
  UpdateDirect();
}

bool Publisher::HasFrame(const Stream& stream) const {
  return !free_.empty() && stream.out.end() < stream.out.limit() + kAhead;
}

void Publisher::List(size_t stream) {
  if (!std::exchange(streams_[stream].listed, true)) unsent_.push_back(stream);
}

void Publisher::OpenFrame(size_t stream, uint8_t flags) {
  core::SendStream& out = streams_[stream].out;
  BufferOf(free_.back()) = {.stream = stream, .sequence = out.end()};
  out.Open(free_.back(), flags);
  free_.pop_back();
  List(stream);
}

char* Publisher::Open(size_t stream, size_t size) {
  OpenFrame(stream, 0);
  return streams_[stream].out.Extend(size);
}

uint64_t Publisher::Queue(const proto::MessageParts& message, bool borrow) {
  Queued& queued = queue_.emplace_back();
  queued.head.resize(message.size() - message.payload.size());
  proto::CopyBytes(message.EncodeHead(queued.head.data()), message.headers);
  queued.payload = message.payload;
  queued_bytes_ += message.size();
  UpdateDirect();
  ++enqueued_;
  if (!borrow) Own(enqueued_);
  return enqueued_;
}

void Publisher::Own(uint64_t ticket) {
  if (!IsQueued(ticket)) return;
  Queued& queued = queue_[ticket - dequeued_ - 1];
  queued.payload = queued.owned.assign(queued.payload);
}

void Publisher::PopQueued() {
  queued_bytes_ -= queue_.front().head.size() + queue_.front().payload.size();
  queue_.pop_front();
  ++dequeued_;
  UpdateDirect();
}

bool Publisher::Dequeue(Queued& message) {
  // A broker that has restarted may take less than it did.
  if (message.payload.size() > layout_.max_payload) {
    ++losses_;
    return true;
  }
  const size_t index = layout_.sharding.ShardOf(proto::Record(message.head.data()).subject());
  Stream& stream = streams_[index];
  const size_t size = message.head.size() + message.payload.size();
  while (message.done < size) {
    const size_t piece = std::min(size - message.done, capacity());
    char* room = size <= capacity() ? stream.out.Extend(size) : nullptr;
    if (room == nullptr) {
      if (!HasFrame(stream)) return false;
      OpenFrame(index, message.done > 0 ? proto::kContinues : 0);
      room = stream.out.Extend(piece);
    }
    const size_t in_head = std::min(message.done, message.head.size());
    const std::string_view head = std::string_view(message.head).substr(in_head, piece);
    proto::CopyBytes(proto::CopyBytes(room, head),
                     message.payload.substr(message.done - in_head, piece - head.size()));
    message.done += piece;
    if (size > capacity()) {
      stream.out.Seal();
      SendStream(index, Tails::kKeep);  // While the frame is in the cache.
      outlet_.link->Post();
    }
  }
  return true;
}

void Publisher::Claim(size_t stream) {
  core::SendStream& out = streams_[stream].out;
  ++out.at(out.end() - 1).claims;
}

bool Publisher::Release(const char* record) {
  Buffer& buffer = BufferOf(record);
  if (buffer.orphaned_claims == 0) {
    --streams_[buffer.stream].out.at(buffer.sequence).claims;
    return true;
  }
  if (--buffer.orphaned_claims == 0) {
    free_.push_back(memory_ + (&buffer - buffers_.data()) * proto::kMaxFrameSize +
                    proto::kFrameHeaderSize);
  }
  return false;
}

void Publisher::SendAll(Tails tails) {
  if (outlet_.link == nullptr) return;
  while (flowing() && !queue_.empty() && Dequeue(queue_.front())) PopQueued();
  // With no frame free, keeping a tail open would only hold up the acknowledgement that frees one.
  if (free_.empty()) tails = Tails::kSend;
  std::erase_if(unsent_, [&](size_t index) {
    streams_[index].listed = !SendStream(index, tails);
    return !streams_[index].listed;
  });
  outlet_.link->Post();
}

bool Publisher::SendStream(size_t index, Tails tails) {
  Stream& stream = streams_[index];
  core::SendStream& out = stream.out;
  core::ReceiveStream& window = (*outlet_.windows)[index];
  const uint64_t end =
      std::min(out.limit(), out.end() - (tails == Tails::kKeep && out.has_open_frame() ? 1 : 0));
  while (out.next() < end) {
    proto::FrameHeader header = {.stream = static_cast<uint16_t>(index), .epoch = outlet_.epoch};
    if (out.next() + 1 == stream.hurry_below || free_.size() < kPublishFrames / 4)
      header.flags = proto::kAckWanted;
    window.Stamp(header);
    const core::SendStream::Frame& frame = out.at(out.next());
    if (!out.SendNext(*outlet_.link, header)) break;
    window.Told();
    if (!outlet_.queue->IsInline(proto::kFrameHeaderSize + frame.size))
      BufferOf(frame.body).busy_until = outlet_.queue->posted();
  }
  return out.next() == out.end();
}

bool Publisher::OnCredit(const proto::FrameHeader& header) {
  Stream& stream = streams_[header.stream];
  if (header.ack > stream.out.acked()) SetSelfBlocked(stream, false);
  if ((header.flags & proto::kSelfBlocked) != 0 && header.ack >= stream.out.acked())
    SetSelfBlocked(stream, true);
  return stream.out.Credit(header.ack, header.window, [this](const core::SendStream::Frame& frame) {
    (BufferOf(frame.body).busy_until <= outlet_.queue->completed() ? free_ : retiring_)
        .push_back(frame.body);
  });
}

void Publisher::SetSelfBlocked(Stream& stream, bool blocked) {
  if (std::exchange(stream.self_blocked, blocked) != blocked)
    self_blocked_streams_ += blocked ? 1 : -1;
}

void Publisher::Reclaim() {
  std::erase_if(retiring_, [this](char* body) {
    const bool done = BufferOf(body).busy_until <= outlet_.queue->completed();
    if (done) free_.push_back(body);
    return done;
  });
}

bool Publisher::Reached(Mark& mark, std::vector<size_t>& hurry) {
  if (IsQueued(mark.queued)) return false;
  if (mark.session == 0) {
    mark.session = session_;
    for (size_t i = 0; i < streams_.size(); ++i) {
      const core::SendStream& out = streams_[i].out;
      if (out.acked() == out.end()) continue;
      mark.ends.emplace_back(i, out.end());
      streams_[i].hurry_below = out.end();
      if (out.next() == out.end()) hurry.push_back(i);
    }
  }
  if (mark.session != session_) return true;
  while (!mark.ends.empty() &&
         streams_[mark.ends.back().first].out.acked() >= mark.ends.back().second)
    mark.ends.pop_back();
  return mark.ends.empty();
}

}  // namespace xrcbus::client
