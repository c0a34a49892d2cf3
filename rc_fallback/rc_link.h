// The sending side of a connection's RC queue pair. It always carries the control channel, and when
// there is no XRC the data too. Control goes first.
//
// Where a device retries a send that finds no receive posted, that is all. On iWARP such a send
// ends the connection, and the streams' credit does not prevent it, since control and credit frames
// need none. There the two links give each other *link credit*, which counts frames of every kind.

#ifndef XRCBUS_RC_FALLBACK_RC_LINK_H_
#define XRCBUS_RC_FALLBACK_RC_LINK_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "core/rdma/send_queue.h"
#include "core/stream/link.h"

namespace xrcbus::rc_fallback {

class RcLink final : public core::Link {
 public:
  static constexpr uint32_t kLinkWindow = 8;
  // The receives that link credit needs posted: a window, the two reports that it can earn, and the
  // client's first.
  static constexpr size_t kLinkReceives = kLinkWindow + 3;

  RcLink(verbs::QueuePair& qp, core::SendPool& pool, core::SendQueue::Signal signal)
      : queue_(qp, pool, signal) {}

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    if (has_backlog()) StageBacklog();
    return Stage(header, body, tail);
  }

  void Post() override {
    if (has_backlog()) StageBacklog();
    queue_.Post();
  }

  // Queues bytes of the control stream. Post sends as many as there is room for.
  void QueueControl(std::string_view bytes) { control_.append(bytes); }
  size_t control_backlog() const { return control_.size() - control_sent_; }
  size_t memory() const { return control_.capacity(); }
  // Whether control bytes or a report of link credit wait for Post.
  bool has_backlog() const { return control_backlog() > 0 || received_ >= report_at_; }

  // For the client, before its first frame. The broker's link follows when it hears of it.
  void StartLinkCredit() {
    limit_ = kLinkWindow;
    report_at_ = 0;
  }
  // Is shown each frame that the queue pair receives. True for a report, which is only for the
  // link.
  bool TakeReport(std::string_view frame) {
    return frame.size() == proto::kFrameHeaderSize && ReadReport(frame);
  }
  // For each other frame. By the next Send or Post, a receive must be posted in its place.
  void CountReceive() { ++received_; }

  core::SendQueue& queue() { return queue_; }

 private:
  static constexpr uint64_t kNever = UINT64_MAX;

  bool Stage(const proto::FrameHeader& header, std::string_view body, std::string_view tail) {
    if (sent_ >= limit_ || !queue_.Send(header, body, tail)) return false;
    ++sent_;
    return true;
  }
  void StageBacklog();
  bool ReadReport(std::string_view bytes);

  core::SendQueue queue_;
  std::string control_;
  size_t control_sent_ = 0;
  // Counts of frames, without the reports.
  uint64_t sent_ = 0;
  uint64_t limit_ = kNever;
  uint64_t received_ = 0;
  uint64_t report_at_ = kNever;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_RC_LINK_H_
