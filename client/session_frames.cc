// The data and credit frames that a Session receives.

#include "client/session.h"

namespace xrcbus::client {

using Arrival = core::ReceiveStream::Arrival;

void Session::OnFrame(const proto::Frame& frame, uint64_t buffer) {
  had_frames_ = true;
  if (fetches_.MustWait(frame.header)) [[unlikely]] {
    fetches_.Add(frame);
  } else if (Accept(frame, 1)) {
    if (hold_frames_ && inbox_.Hold(frame, generation_, *connection_, buffer)) return;
    inbox_.AddCopy(frame, generation_);
  }
  connection_->Release(buffer);
}

bool Session::Accept(const proto::Frame& frame, uint32_t frames) {
  const uint16_t stream = frame.header.stream;
  if (!publisher_.OnCredit(frame.header, frame.body))
    connection_->Fail(absl::UnavailableError("the broker acknowledged what was never sent"));
  if ((frame.header.flags & proto::kConfirms) != 0) AnnounceStoreTrouble();
  if (frame.header.kind != proto::FrameKind::kData) return false;
  const Arrival arrival =
      credit_->windows().Accept(stream, frame.header.sequence, frame.body.empty(), frames);
  if (arrival == Arrival::kViolation)
    connection_->Fail(absl::UnavailableError("a frame from the broker went missing"));
  if (arrival != Arrival::kInOrder) return false;
  credit_->Refill(stream);
  if (frame.body.empty()) return false;
  if (reply_subscription_ == nullptr || reply_subscription_->AccountOn(stream) == nullptr)
    return true;
  const auto replies = replies_.Extract(frame, reply_subscription_->id, info_.max_payload);
  if (replies.consumed > 0) Consumed(*reply_subscription_, stream, replies.consumed);
  return replies.others;
}

bool Session::TakeFetched(Fetches::Waiting& waiting) {
  const proto::FrameHeader& header = waiting.header;
  // The key of a descriptor that has come before may be gone, so only the next in order is used.
  if ((header.flags & proto::kDescribes) == 0 ||
      credit_->windows()[header.stream].Judge(header.sequence) != Arrival::kInOrder) {
    const proto::Frame frame = {header, waiting.body};
    if (Accept(frame, 1)) inbox_.AddCopy(frame, generation_);
    return true;
  }
  if (waiting.transfer == nullptr) {
    const auto described = proto::ParseDescribed(waiting.body, info_.max_payload);
    if (!described || connection_->one_sided() == nullptr) {
      connection_->Fail(absl::UnavailableError("a descriptor from the broker is malformed"));
      return false;
    }
    waiting.transfer = connection_->one_sided()->Fetch(*described);
  }
  const core::Transfer& fetched = *waiting.transfer;
  if (fetched.state != core::Transfer::State::kDone) return false;
  if (Accept({header, proto::Record(fetched.record.get()).bytes()}, fetched.descriptor.frames))
    inbox_.AddLarge(fetched, generation_, header.stream);
  return true;
}

}  // namespace xrcbus::client
