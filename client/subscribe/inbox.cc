#include "client/subscribe/inbox.h"

namespace xrcbus::client {

Inbox::~Inbox() {
  for (; !items_.empty(); items_.pop_front()) {
    if (items_.front().copy != nullptr) frames_.Give(items_.front().copy);
  }
}

bool Inbox::Hold(const proto::Frame& frame, uint64_t generation, core::ClientConnection& lender,
                 uint64_t buffer) {
  if (held_ == core::kHeldInPlace) return false;
  ++held_;
  Item& item = items_.emplace_back();
  item.unread = core::UnreadOf(frame);
  item.generation = generation;
  item.stream = frame.header.stream;
  item.lender = &lender;
  item.buffer = buffer;
  return true;
}

void Inbox::AddCopy(const proto::Frame& frame, uint64_t generation) {
  Item item = {core::UnreadOf(frame), generation, frame.header.stream};
  // Small frames share a copy, but not with the front, which may be in a handler. A frame that
  // begins a large record is full, so nothing is ever put after half a record.
  Item* last = items_.size() > 1 ? &items_.back() : nullptr;
  if (last != nullptr && last->copy != nullptr && last->generation == generation &&
      last->stream == item.stream && !last->unread.continues && !item.unread.continues &&
      last->unread.body.size() + frame.body.size() <= core::FramePool::kBufferSize) {
    last->unread.body = {last->copy,
                         proto::CopyBytes(last->copy + last->unread.body.size(), frame.body)};
  } else {
    ++copies_;
    item.copy = frames_.Take();
    item.unread.body = {item.copy, proto::CopyBytes(item.copy, frame.body)};
    items_.push_back(item);
  }
}

void Inbox::AddLarge(const core::Transfer& fetched, uint64_t generation, uint16_t stream) {
  const proto::Record record(fetched.record.get());
  large_bytes_ += record.size();
  items_.push_back({.unread = {record.bytes()},
                    .generation = generation,
                    .stream = stream,
                    .large = fetched.record,
                    .survives_fork = fetched.survives_fork});
}

void Inbox::Add(Notice notice) {
  items_.push_back({});
  notices_.push_back(std::move(notice));
}

Inbox::Notice Inbox::TakeNotice() {
  Notice notice = std::move(notices_.front());
  notices_.pop_front();
  ++taken_;
  items_.pop_front();
  return notice;
}

void Inbox::Pop() {
  const Item& item = items_.front();
  if (item.copy != nullptr) {
    --copies_;
    frames_.Give(item.copy);
  } else if (item.lender != nullptr) {
    --held_;
    item.lender->Release(item.buffer);
  } else if (item.large != nullptr) {
    large_bytes_ -= proto::Record(item.large.get()).size();
  } else if (--orphans_ == 0) {
    orphans_memory_.clear();
  }
  ++taken_;
  items_.pop_front();
}

void Inbox::Outlive(const core::ClientConnection& connection) {
  if (held_ == 0) return;
  for (size_t i = 0; i < items_.size(); ++i) items_[i].lender = nullptr;
  orphans_ += std::exchange(held_, 0);
  orphans_memory_.push_back(connection.receive_memory());
}

}  // namespace xrcbus::client
