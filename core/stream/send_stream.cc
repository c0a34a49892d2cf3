#include "core/stream/send_stream.h"

#include <array>
#include <cstring>
#include <utility>

namespace xrcbus::core {

void SendStream::Address(const Frame& frame) {
  const uint32_t subscription = *frame.subscription;
  if (proto::Record(frame.body).subscription() == subscription) return;
  char* const end = frame.body + frame.size;
  for (char* record = frame.body; record < end; record += proto::Record(record).size()) {
    proto::Store(record + offsetof(proto::RecordHeader, subscription), subscription);
  }
}

void SendStream::AddLarge(const Blob& record, char* header) {
  const proto::Record whole(record.get());
  const std::string_view bytes = whole.bytes();
  const uint32_t own = header == nullptr ? 0 : proto::kRecordHeaderSize;
  Add({.body = header, .size = own, .blob = record, .tail = bytes.substr(own, capacity_ - own)});
  const uint64_t first = end() - 1;
  for (size_t at = capacity_; at < bytes.size(); at += capacity_) {
    Frame& fragment = frames_.emplace_back();
    fragment.flags = proto::kContinues;
    fragment.blob = record;
    fragment.tail = bytes.substr(at, capacity_);
  }
  if (!IsWorthExposing(whole.head_size(), whole.payload().size())) return;
  at(first).span = end() - first;
  spanned_ += at(first).span - 1;
}

void SendStream::SetOneSided(OneSided* one_sided) {
  one_sided_ = one_sided;
  for (size_t i = 0; exposed_ > 0 && i < frames_.size(); ++i) frames_[i].exposed.reset();
  exposed_ = 0;
}

bool SendStream::Describes(Frame& frame) {
  if (frame.exposed == nullptr && one_sided_ != nullptr) {
    if (exposed_ >= kMostExposed) return true;
    frame.exposed = one_sided_->Expose(frame.blob);
    if (frame.exposed != nullptr) ++exposed_;
  }
  if (frame.exposed != nullptr && frame.exposed->state != Transfer::State::kRefused) return true;
  if (frame.claims > 0) return true;  // As frames, it would leave no credit for those behind it.
  if (std::exchange(frame.exposed, nullptr) != nullptr) --exposed_;
  spanned_ -= std::exchange(frame.span, 0) - 1;
  return false;
}

bool SendStream::SendDescriptor(Link& link, proto::FrameHeader header, const Frame& frame) {
  if (frame.claims > 0 || !HasKey(frame)) return false;
  proto::Descriptor descriptor = frame.exposed->descriptor;
  descriptor.frames = frame.span;
  std::array<char, sizeof descriptor + proto::kRecordHeaderSize> body;
  std::memcpy(body.data(), &descriptor, sizeof descriptor);
  const char* const record = frame.blob.get();
  std::memcpy(body.data() + sizeof descriptor, frame.body != nullptr ? frame.body : record,
              proto::kRecordHeaderSize);
  header.flags |= proto::kDescribes;
  header.sequence = next_;
  if (!link.Send(header, {body.data(), body.size()},
                 {record + proto::kRecordHeaderSize, frame.exposed->payload.data()})) {
    return false;
  }
  next_ += frame.span;
  described_ += frame.span - 1;
  ever_sent_ = std::max(ever_sent_, next_);
  return true;
}

void SendStream::EndSpan(Frame& acknowledged) {
  spanned_ -= acknowledged.span - 1;
  if (acked_ < next_) described_ -= acknowledged.span - 1;
  if (acknowledged.exposed == nullptr) return;
  --exposed_;
  one_sided_->Withdraw(std::move(acknowledged.exposed));
}

[[gnu::flatten]] char* PooledStream::ReserveInNewFrame(size_t size) {
  Open(pool_.Take());
  return Extend(size);
}

void PooledStream::Append(const proto::MessageParts& message) {
  if (message.size() <= capacity()) {
    message.Encode(Reserve(message.size()));
    return;
  }
  const Blob blob = std::make_shared_for_overwrite<char[]>(message.size());
  message.Encode(blob.get());
  AppendLarge(proto::Record(blob.get()), blob);
}

void PooledStream::Continue(std::string_view piece) {
  while (!piece.empty()) {
    if (!has_open_frame()) Open(pool_.Take(), proto::kContinues);
    const size_t size = std::min(piece.size(), room());
    std::memcpy(Extend(size), piece.data(), size);
    piece.remove_prefix(size);
  }
}

char* PooledStream::AppendLarge(proto::Record record, Blob blob) {
  if (blob == nullptr) {
    blob = std::make_shared_for_overwrite<char[]>(record.size());
    proto::CopyBytes(blob.get(), record.bytes());
  }
  pool_.Hold(blob);  // Until its last frame is acknowledged.
  // Only the record's header differs between receivers, so only that is copied.
  char* header = pool_.Take();
  std::memcpy(header, record.bytes().data(), proto::kRecordHeaderSize);
  AddLarge(blob, header);
  return header;
}

}  // namespace xrcbus::core
