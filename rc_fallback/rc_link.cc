#include "rc_fallback/rc_link.h"

namespace xrcbus::rc_fallback {

void RcLink::StageControl() {
  constexpr proto::FrameHeader kHeader = {.kind = proto::FrameKind::kControl};
  while (control_backlog() > 0) {
    const std::string_view piece = std::string_view(control_).substr(
        control_sent_, proto::kMaxControlFrameSize - proto::kFrameHeaderSize);
    if (!queue_.Send(kHeader, piece, {})) break;
    control_sent_ += piece.size();
  }
  if (control_sent_ >= control_backlog()) {
    control_.erase(0, control_sent_);
    control_sent_ = 0;
  }
}

}  // namespace xrcbus::rc_fallback
