#include "broker/local/inbound_frames.h"

#include <utility>

namespace xrcbus::broker {

void InboundFrames::Add(size_t shard, std::string_view body) {
  Frame& frame = frames_.push_back({shard, core::MemoryBlock(account_, body.size())});
  proto::CopyBytes(frame.bytes.data(), body);
  frame.unread = {frame.bytes.data(), body.size()};
}

std::optional<LocalClient::Piece> InboundFrames::NextPiece() {
  for (;;) {
    for (; !frames_.empty() && frames_.front().unread.empty(); frames_.pop_front()) {
      Release(frames_.front());
    }
    if (large_.missing > 0) {
      Frame* const fragment = NextFragment();
      if (fragment == nullptr) return std::nullopt;
      const std::string_view bytes = std::exchange(fragment->unread, {});
      large_.missing -= bytes.size();
      if (large_.wanted) return LocalClient::Piece{bytes, false, large_.missing == 0};
      continue;
    }
    if (frames_.empty()) return std::nullopt;
    Frame& frame = frames_.front();
    const proto::Record record(frame.unread.data());
    const std::string_view bytes = frame.unread.substr(0, record.size());
    frame.unread.remove_prefix(bytes.size());
    large_ = {frame.shard, record.size() - bytes.size(), reader_.Wants(frame.shard, record)};
    if (large_.wanted) return LocalClient::Piece{bytes, true, large_.missing == 0};
  }
}

InboundFrames::Frame* InboundFrames::NextFragment() {
  for (size_t i = 0; i < frames_.size(); ++i) {
    Frame& frame = frames_[i];
    if (frame.shard != large_.shard) continue;
    if (!frame.unread.empty()) return &frame;
    Release(frame);
  }
  return nullptr;
}

void InboundFrames::Release(Frame& frame) {
  if (std::exchange(frame.released, true)) return;
  frame.bytes = {};
  reader_.OnFrameRead(frame.shard);
}

}  // namespace xrcbus::broker
