// What a client inside the broker publishes, and the marks that say when that has been routed.

#include <algorithm>
#include <cstring>
#include <string>

#include "broker/local/local_session.h"
#include "broker/shard/shard_set.h"
#include "core/base/check.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

// Frames that may wait for credit before the client counts as congested.
constexpr uint64_t kSlack = 8;

}  // namespace

bool LocalSession::Behind(const Stream& stream) const {
  // While many publishers wait, each has one frame besides the one that it is filling.
  return stream.out.end() > stream.out.limit() + kSlack ||
         (stream.counted_frames > 1 && shared_.unrouted_frames > FrameBudget());
}

void LocalSession::Recount(Stream& stream) {
  const uint64_t frames = stream.out.end() - stream.out.acked();
  if (frames == stream.counted_frames) return;
  const uint64_t change = frames - std::exchange(stream.counted_frames, frames);  // May wrap round.
  memory_.Resize(memory_.bytes() + change * proto::kMaxFrameSize);
  shared_.unrouted_frames += change;
  shared_.most_unrouted_frames = std::max(shared_.most_unrouted_frames, shared_.unrouted_frames);
  congested_ |= Behind(stream);
}

inline absl::Status LocalSession::Prepare(const proto::MessageParts& message, size_t headers_size,
                                          size_t payload_size, const OnlyGroups& only_groups) {
  XRCBUS_CHECK(unpublished_ == 0);
  const ClientRegistry& clients = shared_.broker.clients;
  if (!proto::SameBytes(message.subject, last_subject_) || last_subject_.empty()) {
    XRCBUS_RETURN_IF_ERROR(nats_subjects_ ? core::CheckNatsSubject(message.subject)
                                          : core::CheckSubject(message.subject));
    if (restricted_ && !handle_->info().user->MayPublish(message.subject))
      XRCBUS_RETURN_IF_ERROR(
          shared_.broker.shards.replies().Check(*handle_->info().user, message.subject, ""));
    last_subject_ = message.subject;
    last_shard_ = shared_.broker.shards.sharding().ShardOf(message.subject);
  }
  if (!message.reply.empty()) {
    XRCBUS_RETURN_IF_ERROR(handle_->info().uplink ? core::CheckSubject(message.reply)
                                                  : core::CheckReply(message.reply));
    if (restricted_ || message.reply.size() > kLongestUnsealed) {
      XRCBUS_RETURN_IF_ERROR(shared_.broker.shards.replies().Check(*handle_->info().user,
                                                                   message.subject, message.reply));
    }
  }
  if (payload_size > clients.options().max_payload || headers_size > proto::kMaxHeadersSize) {
    return absl::InvalidArgumentError(core::Cat(
        "the payload or the headers are too large: the broker's --max-payload is ",
        clients.options().max_payload, " bytes, and headers may have ", proto::kMaxHeadersSize));
  }
  if (clients.draining()) return absl::UnavailableError("the broker is shutting down");
  Stream& stream = Touch(last_shard_);
  stream.needs_barrier = true;
  core::PooledStream& out = stream.out;
  if (only_groups) {
    std::string names;
    for (const std::string_view name : *only_groups) names.append(name).push_back(' ');
    if (proto::kRecordHeaderSize + names.size() > out.capacity()) {
      return absl::InvalidArgumentError("the message names too many queue groups");
    }
    const proto::RecordHeader header = {
        .size = static_cast<uint32_t>(proto::kRecordHeaderSize + names.size()),
        .type = proto::RecordType::kOnlyGroups};
    char* room = out.Reserve(header.size);
    std::memcpy(room, &header, sizeof header);
    proto::CopyBytes(room + sizeof header, names);
  }
  return absl::OkStatus();
}

absl::Status LocalSession::Publish(const proto::MessageParts& message,
                                   const OnlyGroups& only_groups) {
  XRCBUS_RETURN_IF_ERROR(
      Prepare(message, message.headers.size(), message.payload.size(), only_groups));
  Stream& stream = *streams_[last_shard_];
  stream.out.Append(message);
  Recount(stream);
  return absl::OkStatus();
}

absl::Status LocalSession::BeginPublish(const proto::MessageParts& head, size_t headers_size,
                                        size_t payload_size, const OnlyGroups& only_groups) {
  XRCBUS_RETURN_IF_ERROR(Prepare(head, headers_size, payload_size, only_groups));
  const proto::MessageParts subjects = {
      .subject = head.subject, .reply = head.reply, .flags = head.flags};
  core::PooledStream& out = streams_[last_shard_]->out;
  unpublished_ = headers_size + payload_size;
  out.Seal();
  char* const record = out.Reserve(subjects.size());
  subjects.EncodeHead(record);
  proto::Store(record + offsetof(proto::RecordHeader, size),
               static_cast<uint32_t>(subjects.size() + unpublished_));
  proto::Store(record + offsetof(proto::RecordHeader, headers_size),
               static_cast<uint16_t>(headers_size));
  Recount(*streams_[last_shard_]);
  return absl::OkStatus();
}

void LocalSession::ContinuePublish(std::string_view piece) {
  XRCBUS_CHECK(piece.size() <= unpublished_);
  if (piece.empty()) return;
  core::PooledStream& out = Touch(last_shard_).out;
  out.Continue(piece);
  unpublished_ -= piece.size();
  if (unpublished_ == 0) out.Seal();  // A last fragment ends its frame.
  Recount(*streams_[last_shard_]);
}

uint64_t LocalSession::Mark() {
  ++marks_;
  for (const Stream* stream : used_streams_) {
    if (stream->out.acked() < stream->out.end())
      fences_.push_back({marks_, stream, stream->out.end()});
  }
  if (fences_.empty()) marks_reached_ = marks_;
  return marks_;
}

uint64_t LocalSession::MarkOwnCopies() {
  XRCBUS_CHECK(unpublished_ == 0);
  for (Stream* stream : used_streams_) {
    if (!std::exchange(stream->needs_barrier, false) || subscriptions_.empty()) continue;
    const proto::RecordHeader barrier = proto::Notice(proto::RecordType::kBarrier, 0, 0);
    proto::Write(Touch(stream->shard).out.Reserve(barrier.size), barrier);
    Recount(*stream);
    ++barriers_;
  }
  return Mark();
}

}  // namespace xrcbus::broker
