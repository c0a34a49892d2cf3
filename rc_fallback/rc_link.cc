#include "rc_fallback/rc_link.h"

namespace xrcbus::rc_fallback {

bool RcLink::ReadReport(std::string_view bytes) {
  proto::Frame frame;
  if (!proto::ParseFrame(bytes, frame) || frame.header.kind != proto::FrameKind::kControl ||
      frame.header.window == 0) {
    return false;
  }
  limit_ = frame.header.ack + frame.header.window;
  if (report_at_ == kNever) report_at_ = kLinkWindow / 2;
  return true;
}

void RcLink::StageBacklog() {
  if (received_ >= report_at_ &&
      queue_.Send({.kind = proto::FrameKind::kControl, .window = kLinkWindow, .ack = received_}, {},
                  {})) {
    report_at_ = received_ + kLinkWindow / 2;
  }
  constexpr proto::FrameHeader kHeader = {.kind = proto::FrameKind::kControl};
  while (control_backlog() > 0) {
    const std::string_view piece = std::string_view(control_).substr(
        control_sent_, proto::kMaxControlFrameSize - proto::kFrameHeaderSize);
    if (!Stage(kHeader, piece, {})) break;
    control_sent_ += piece.size();
  }
  if (control_sent_ >= control_backlog()) {
    control_.erase(0, control_sent_);
    control_sent_ = 0;
    if (control_.empty() && control_.capacity() > proto::kMaxFrameSize) control_.shrink_to_fit();
  }
}

}  // namespace xrcbus::rc_fallback
