#include "client/publish/publisher.h"

#include <algorithm>
#include <utility>

#include "core/base/check.h"
#include "core/base/os.h"
#include "core/base/stored_subjects.h"

namespace xrcbus::client {

Publisher::Publisher(char* send_memory) : memory_(send_memory) {
  for (size_t i = 0; i < core::kPublishFrames; ++i)
    free_.push_back(memory_ + i * proto::kMaxFrameSize + proto::kFrameHeaderSize);
  retiring_.reserve(core::kPublishFrames);
}

bool Publisher::StartSession(const proto::Welcome& welcome, const Handovers& handovers) {
  bool lost = false;
  // A large message that is part sent starts again, and its first frames are no loss.
  size_t unfinished = streams_.size();
  if (!queue_.empty() && std::exchange(queue_.front().done, 0) > 0)
    unfinished = sharding_.ShardOf(proto::Record(queue_.front().head.data()).subject());
  const bool same_store = stores() && welcome.broker_id() == broker_id_ &&
                          welcome.streams() == streams_.size() &&
                          welcome.stored_subjects_size() > 0;
  std::vector<uint64_t> offsets(welcome.streams());
  for (size_t i = streams_.size(); i-- > 0;) {
    core::SendStream& out = streams_[i].out;
    const auto found = handovers.find(i);
    const proto::Handover* handover = found == handovers.end() ? nullptr : &found->second;
    if (same_store) {
      lost |= !RequeueUnconfirmed(streams_[i], handover);
      offsets[i] = streams_[i].unconfirmed.confirmed();
    } else {
      lost |= handover == nullptr ? Done(streams_[i]) < End(streams_[i])
                                  : !Requeue(out, *handover, i == unfinished);
    }
    out.Clear([&](const core::SendStream::Frame& frame) {
      if (frame.blob != nullptr) return;
      BufferOf(frame.body).orphaned_claims = frame.claims;
      if (frame.claims == 0) free_.push_back(frame.body);
    });
  }
  XRCBUS_CHECK(connection_ == nullptr && retiring_.empty());
  if (lost) ++losses_;
  ++session_;
  sharding_ = {welcome.streams(), welcome.shard_tokens()};
  max_payload_ = welcome.max_payload();
  stored_subjects_.assign(welcome.stored_subjects().begin(), welcome.stored_subjects().end());
  broker_id_ = welcome.broker_id();
  if (stores() && !same_store) id_ = core::RandomNumber() | 1;
  streams_.clear();
  streams_.reserve(offsets.size());
  for (const uint64_t offset : offsets) {
    streams_.push_back({.out = core::SendStream(welcome.frame_size(), welcome.window()),
                        .unconfirmed = Unconfirmed(offset)});
  }
  unsent_.clear();
  self_blocked_streams_ = 0;
  return lost;
}

bool Publisher::Requeue(core::SendStream& out, const proto::Handover& handover, bool unfinished) {
  if (handover.taken() < out.acked() || handover.taken() > out.end()) return false;
  // Frames are read where they lie, since a claimed record's payload may be being written.
  std::vector<proto::Record> messages;
  const auto read = [&messages](std::string_view& bytes) {
    while (bytes.size() >= proto::kRecordHeaderSize) {
      const proto::Record record(bytes.data());
      if (!record.consistent() || record.size() > bytes.size()) return;
      if (record.type() == proto::RecordType::kMessage) messages.push_back(record);
      bytes.remove_prefix(record.size());
    }
  };
  std::string_view rest = handover.unrouted();
  read(rest);
  std::deque<std::string> large = {std::string(rest)};  // The last is being put together.
  for (uint64_t sequence = handover.taken(); sequence < out.end(); ++sequence) {
    const core::SendStream::Frame& frame = out.at(sequence);
    const bool continues = (frame.flags & proto::kContinues) != 0;
    if (continues == large.back().empty()) return false;
    rest = frame.blob != nullptr ? frame.tail : std::string_view(frame.body, frame.size);
    if (frame.blob != nullptr && !continues) rest = out.LargeRecordFrom(sequence);
    if (continues) rest = large.back() += rest;
    read(rest);
    if (!continues) large.back() = rest;
    if (continues && rest.empty()) large.emplace_back();
  }
  for (size_t i = messages.size(); i-- > 0;) PushFront(messages[i]);
  return large.back().empty() || unfinished;
}

bool Publisher::RequeueUnconfirmed(Stream& stream, const proto::Handover* handover) {
  core::SendStream& out = stream.out;
  const Unconfirmed& unconfirmed = stream.unconfirmed;
  const bool handed_over =
      handover != nullptr && handover->taken() >= out.acked() && handover->taken() <= out.end();
  // The last broker has routed nothing that ends beyond this.
  const uint64_t routed =
      handed_over ? unconfirmed.OffsetOf(out, handover->taken()) - handover->unrouted().size()
                  : unconfirmed.OffsetOf(out, stream.sent);
  std::string bytes = unconfirmed.Bytes(out);
  std::vector<proto::Record> records;
  bool whole = true;
  for (size_t at = 0; bytes.size() - at >= proto::kRecordHeaderSize;) {
    const proto::Record record(&bytes[at]);
    // What is cut short is still at the front of the queue.
    if (!record.consistent() || record.size() > bytes.size() - at) break;
    // No store could tell whether this one is a repeat. As padding it keeps the offsets right.
    if (record.type() == proto::RecordType::kMessage &&
        unconfirmed.confirmed() + at + record.size() <= routed &&
        !core::IsStored(stored_subjects_, record.subject())) {
      proto::Store(&bytes[at + offsetof(proto::RecordHeader, type)], proto::RecordType::kPadding);
      whole = handed_over;
    }
    records.push_back(record);
    at += record.size();
  }
  for (size_t i = records.size(); i-- > 0;) PushFront(records[i]);
  return whole;
}

void Publisher::PushFront(proto::Record record) {
  Queued& queued = queue_.emplace_front();
  queued.head = record.bytes().substr(0, record.size() - record.payload().size());
  queued.payload = queued.owned.assign(record.payload());
  queued_bytes_ += record.size();
  ++requeued_;
}

void Publisher::Connect(core::ClientConnection& connection, core::WindowPool& windows) {
  connection_ = &connection;
  windows_ = &windows;
  epoch_ = connection.terms().welcome.epoch();
  for (size_t i = 0; i < streams_.size(); ++i) {
    streams_[i].out.SetOneSided(connection.one_sided());
    streams_[i].out.Rewind();
    if (streams_[i].out.next() < streams_[i].out.end()) List(i);
  }
  UpdateDirect();
}

void Publisher::Disconnect() {
  connection_ = nullptr;
  for (Buffer& buffer : buffers_) buffer.loan = 0;
  for (Stream& stream : streams_) {
    SetSelfBlocked(stream, false);
    stream.out.SetOneSided(nullptr);
  }
  troubles_.clear();
  free_.insert(free_.end(), retiring_.begin(), retiring_.end());
  retiring_.clear();
  UpdateDirect();
}

void Publisher::Hold(bool hold) {
  held_ = hold;
  UpdateDirect();
}

bool Publisher::HasFrame(const Stream& stream) const {
  // Frames that a stream may fill beyond its credit. More would let one that waits take them all.
  constexpr int64_t kAhead = 2;
  return free_.size() > (must_name(stream) ? 1 : 0) && stream.out.beyond_credit() < kAhead;
}

void Publisher::List(size_t stream) {
  if (!std::exchange(streams_[stream].listed, true)) unsent_.push_back(stream);
}

[[gnu::noinline]] void Publisher::Name(size_t stream) {
  TakeFrame(stream, 0);
  core::SendStream& out = streams_[stream].out;
  proto::Write(out.Extend(proto::kRecordHeaderSize),
               proto::Notice(proto::RecordType::kPublisher, 0, id_));
  proto::Write(out.Extend(proto::kRecordHeaderSize),
               proto::Notice(proto::RecordType::kOffset, 0, streams_[stream].unconfirmed.start()));
}

void Publisher::OpenFrame(size_t stream, uint8_t flags) {
  NameIfNeeded(stream);
  TakeFrame(stream, flags);
}

void Publisher::TakeFrame(size_t stream, uint8_t flags) {
  XRCBUS_CHECK(!free_.empty());
  core::SendStream& out = streams_[stream].out;
  BufferOf(free_.back()) = {.stream = stream, .sequence = out.end()};
  out.Open(free_.back(), flags);
  free_.pop_back();
  List(stream);
}

[[gnu::flatten]] char* Publisher::Open(size_t stream, size_t size) {
  OpenFrame(stream, 0);
  core::SendStream& out = streams_[stream].out;
  char* const room = out.Extend(size);
  // So that the broker can pass the frame on whole, with the time of its receipt in front.
  out.LeaveUnused(proto::kRecordHeaderSize);
  return room;
}

uint64_t Publisher::Queue(const proto::MessageParts& message) {
  Queued& queued = queue_.emplace_back();
  queued.head.resize(message.size() - message.payload.size());
  proto::CopyBytes(message.EncodeHead(queued.head.data()), message.headers);
  queued.payload = message.payload;
  queued_bytes_ += message.size();
  UpdateDirect();
  return ++enqueued_;
}

void Publisher::Own(uint64_t ticket) {
  if (!IsQueued(ticket)) return;
  Queued& queued = queue_[requeued_ + ticket - dequeued_ - 1];
  queued.payload = queued.owned.assign(queued.payload);
}

[[gnu::noinline]] bool Publisher::Dequeue(Queued& message) {
  // A broker that has restarted may take less than it did.
  if (message.payload.size() > max_payload_) {
    ++losses_;
    return true;
  }
  const size_t index = sharding_.ShardOf(proto::Record(message.head.data()).subject());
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
      SendStream(index, OpenFrames::kKeep);  // While the frame is in the cache.
      connection_->Post();
    }
  }
  return true;
}

void Publisher::Claim(size_t stream) {
  core::SendStream& out = streams_[stream].out;
  ++out.at(out.end() - 1).claims;
}

void Publisher::ClaimLarge(size_t stream, const core::Blob& record) {
  NameIfNeeded(stream);
  core::SendStream& out = streams_[stream].out;
  const uint64_t first = out.end();
  out.AddLarge(record);
  out.at(first).claims = 1;
  large_claims_[record.get()] = {record, session_, stream, first};
  List(stream);
}

bool Publisher::Release(const char* record) {
  if (const auto node = large_claims_.extract(record)) {
    const LargeClaim& claim = node.mapped();
    if (claim.session != session_) return false;
    streams_[claim.stream].out.at(claim.sequence).claims = 0;
    streams_[claim.stream].large_bytes += proto::Record(record).size();
    return true;
  }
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

[[gnu::flatten]] void Publisher::SendAll(OpenFrames open_frames) {
  if (connection_ == nullptr) return;
  while (!queue_.empty() && (!held_ || queue_.front().done > 0) && Dequeue(queue_.front())) {
    requeued_ > 0 ? --requeued_ : ++dequeued_;
    queued_bytes_ -= queue_.front().head.size() + queue_.front().payload.size();
    queue_.pop_front();
    UpdateDirect();
  }
  // With no frame free, keeping one open would only hold up the acknowledgement that frees one.
  if (free_.empty()) open_frames = OpenFrames::kSend;
  std::erase_if(unsent_, [&](size_t index) {
    streams_[index].listed = !SendStream(index, open_frames);
    return !streams_[index].listed;
  });
  connection_->Post();
}

bool Publisher::SendStream(size_t index, OpenFrames open_frames) {
  Stream& stream = streams_[index];
  core::SendStream& out = stream.out;
  core::ReceiveStream& window = (*windows_)[index];
  const uint64_t end =
      out.end() - (open_frames == OpenFrames::kKeep && out.has_open_frame() ? 1 : 0);
  while (out.next() < std::min(end, out.limit())) {
    proto::FrameHeader header = {.stream = static_cast<uint16_t>(index), .epoch = epoch_};
    if (out.next() + 1 == stream.flush_end || free_.size() < core::kPublishFrames / 4)
      header.flags = proto::kAckWanted;
    window.Stamp(header);
    const core::SendStream::Frame& frame = out.at(out.next());
    if (!out.SendNext(*connection_, header)) break;
    stream.sent = std::max(stream.sent, out.next());
    window.Told();
    if (frame.body != nullptr) BufferOf(frame.body).loan = connection_->last_loan();
  }
  return out.next() == out.end();
}

[[gnu::flatten]] bool Publisher::OnCredit(const proto::FrameHeader& header, std::string_view body) {
  Stream& stream = streams_[header.stream];
  if (header.ack > stream.out.acked()) SetSelfBlocked(stream, false);
  if ((header.flags & proto::kSelfBlocked) != 0 && header.ack >= stream.out.acked())
    SetSelfBlocked(stream, true);
  if (header.kind == proto::FrameKind::kCredit && (header.flags & proto::kConfirms) != 0) {
    if (header.sequence > stream.unconfirmed.OffsetOf(stream.out, stream.sent)) return false;
    stream.unconfirmed.Confirm(header.sequence);
    troubles_.erase(header.stream);
    if (!body.empty()) troubles_[header.stream] = body;
  }
  return stream.out.Credit(header.ack, header.window, [&](const core::SendStream::Frame& frame) {
    if (frame.blob != nullptr) {
      stream.large_bytes -= frame.tail.size();
      if (stores()) stream.unconfirmed.Keep(frame.tail);
      return;
    }
    if (stores() && BufferOf(frame.body).sequence > 0)
      stream.unconfirmed.Keep({frame.body, frame.size});
    (BufferOf(frame.body).loan <= connection_->loans_returned() ? free_ : retiring_)
        .push_back(frame.body);
  });
}

void Publisher::Trim() {
  for (Stream& stream : streams_) stream.unconfirmed.Trim();
}

void Publisher::SetSelfBlocked(Stream& stream, bool blocked) {
  if (std::exchange(stream.self_blocked, blocked) != blocked)
    self_blocked_streams_ += blocked ? 1 : -1;
}

void Publisher::ReclaimRetiring() {
  std::erase_if(retiring_, [this](char* body) {
    const bool done = BufferOf(body).loan <= connection_->loans_returned();
    if (done) free_.push_back(body);
    return done;
  });
}

bool Publisher::Reached(FlushPoint& point, std::vector<size_t>& silent) {
  if (requeued_ > 0 || IsQueued(point.queued)) return false;
  // In a new session, what was requeued lies in other frames.
  if (std::exchange(point.session, session_) != session_) {
    point.ends.clear();
    for (size_t i = 0; i < streams_.size(); ++i) {
      const core::SendStream& out = streams_[i].out;
      if (Done(streams_[i]) == End(streams_[i])) continue;
      point.ends.emplace_back(i, End(streams_[i]));
      streams_[i].flush_end = out.end();
      if (out.next() == out.end()) silent.push_back(i);
    }
  }
  while (!point.ends.empty() && Done(streams_[point.ends.back().first]) >= point.ends.back().second)
    point.ends.pop_back();
  return point.ends.empty();
}

}  // namespace xrcbus::client
