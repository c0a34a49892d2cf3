// The receiving half of a stream: which frame comes next, and what credit the sender has been told.
// It does no I/O.

#ifndef XRCBUS_CORE_STREAM_RECEIVE_STREAM_H_
#define XRCBUS_CORE_STREAM_RECEIVE_STREAM_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "proto/frame.h"

namespace xrcbus::core {

// Sequence numbers hold ack() <= next(), and only Retract takes one back. A descriptor takes those
// of all the frames that it stands for, but the credit of one.
class ReceiveStream {
 public:
  enum class Arrival {
    kInOrder,
    kDuplicate,  // Sent again after a break. It earns no credit.
    kViolation,  // It skips a frame, or has no credit.
  };

  explicit ReceiveStream(uint32_t window) : limit_(window), told_limit_(window) {}

  uint64_t next() const { return next_; }
  uint64_t ack() const { return ack_; }
  uint64_t limit() const { return limit_; }

  Arrival Judge(uint64_t sequence) const {
    if (sequence < next_) return Arrival::kDuplicate;
    return sequence > next_ || sequence >= limit_ + spanned_ ? Arrival::kViolation
                                                             : Arrival::kInOrder;
  }
  Arrival Accept(uint64_t sequence, uint32_t frames = 1) {
    const Arrival arrival = Judge(sequence);
    if (arrival != Arrival::kInOrder) return arrival;
    if (frames > 1) [[unlikely]] {
      spans_.push_back({next_, frames - 1});
      spanned_ += frames - 1;
    }
    next_ += frames;
    return arrival;
  }
  // Forgets the frames from `sequence` on, which have not been acknowledged.
  void Retract(uint64_t sequence) {
    for (; !spans_.empty() && spans_.back().first >= sequence; spans_.pop_back())
      spanned_ -= spans_.back().more;
    next_ = sequence;
  }

  // The oldest accepted frame has been dealt with, and the sender may forget it.
  void Acknowledge() {
    if (spanned_ > 0 && spans_.front().first == ack_) [[unlikely]] {
      const uint32_t more = spans_.front().more;
      spans_.erase(spans_.begin());
      spanned_ -= more;
      ack_ += more;
      limit_ += more;
      frees_a_key_ = true;
    }
    ++ack_;
  }
  // Lets the sender have `window` frames beyond those acknowledged.
  void Grant(uint64_t window) { limit_ = std::max(limit_, ack_ + window); }

  // Whether the sender has anything to learn, and whether it would soon wait for it.
  bool has_news() const { return told_ack_ != ack_ || told_limit_ != limit_; }
  bool has_urgent_news() const {
    return frees_a_key_ || limit_ - told_limit_ >= std::max<uint64_t>(1, (limit_ - ack_) / 4);
  }

  // Puts the credit in a header. Call Told once that is sent.
  void Stamp(proto::FrameHeader& header) const {
    header.ack = ack_;
    header.window = static_cast<uint32_t>(limit_ - ack_);
  }
  void Told() {
    told_ack_ = ack_;
    told_limit_ = limit_;
    frees_a_key_ = false;
  }

 private:
  // A descriptor that is not acknowledged, and the sequence numbers that it takes besides its own.
  struct Span {
    uint64_t first;
    uint32_t more;
  };

  uint64_t next_ = 0;
  uint64_t ack_ = 0;
  uint64_t limit_;
  uint64_t told_ack_ = 0;
  uint64_t told_limit_;
  uint64_t spanned_ = 0;  // The sum of Span::more.
  bool frees_a_key_ = false;
  std::vector<Span> spans_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_RECEIVE_STREAM_H_
