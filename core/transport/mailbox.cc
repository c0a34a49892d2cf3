#include "core/transport/mailbox.h"

#include <algorithm>

namespace xrcbus::core {
namespace {

constexpr size_t kCommandBytes = 96;  // Its place in the list, and what a usual one allocates.

}  // namespace

void Mailbox::CountIn(std::shared_ptr<MemoryPool> pool) {
  const std::lock_guard lock(mutex_);
  counted_.emplace(std::move(pool));
}

void Mailbox::Count() {
  if (counted_)
    counted_->Count(taken_memory_ + bytes_.capacity() + commands_.capacity() * kCommandBytes);
}

void Mailbox::Post(MailKind kind, uint64_t epoch, std::initializer_list<std::string_view> pieces) {
  std::unique_lock lock(mutex_);
  Deliver(lock, {kind, 0, epoch}, pieces);
}

absl::Status Mailbox::PostFromClient(uint64_t epoch, std::string_view frame) {
  std::unique_lock lock(mutex_);
  size_t waiting = 0;
  if (bytes_.size() > ConnectionMemory::kWithinCredit)
    waiting = senders_[epoch] += sizeof(Envelope) + frame.size();
  if (counted_ && !counted_->MayAddToShared(waiting)) {
    return absl::ResourceExhaustedError("it sends faster than the broker can read: " +
                                        counted_->Limit());
  }
  Deliver(lock, {MailKind::kFromClient, 0, epoch}, {frame});
  return absl::OkStatus();
}

void Mailbox::PostCommand(BoundCommand command) {
  std::unique_lock lock(mutex_);
  if (closed_) return lock.unlock();  // Before the command is destroyed, since that may post.
  commands_.push_back(std::move(command));
  Deliver(lock, {MailKind::kCommand, 0, 0}, {});
}

void Mailbox::Deliver(std::unique_lock<std::mutex>& lock, Envelope envelope,
                      std::initializer_list<std::string_view> pieces) {
  if (closed_) return;
  for (const std::string_view piece : pieces) envelope.size += piece.size();
  bytes_.append(reinterpret_cast<const char*>(&envelope), sizeof envelope);
  for (const std::string_view piece : pieces) bytes_.append(piece);
  Count();
  const bool wake = std::exchange(sleeping_, false);
  if (wake) ++wake_ups_;
  pending_.store(true, std::memory_order_release);
  lock.unlock();
  if (wake) notifier_.Ring();
}

void Mailbox::Swap() {
  // A buffer that a burst has grown is kept while the mail stays heavy.
  constexpr size_t kLargestKept = size_t{4} << 20;
  constexpr size_t kLargestIdle = size_t{256} << 10;
  constexpr int kIdleTurns = 16;
  short_turns_ = taken_.size() < kLargestIdle / 16 ? std::min(short_turns_ + 1, kIdleTurns) : 0;
  const size_t most = short_turns_ == kIdleTurns ? kLargestIdle : kLargestKept;
  taken_.clear();
  if (taken_.capacity() > most) taken_.shrink_to_fit();
  taken_commands_.clear();
  if (taken_commands_.capacity() * kCommandBytes > most) taken_commands_.shrink_to_fit();
  std::unique_lock lock(mutex_);
  bytes_.swap(taken_);
  memory_ = bytes_.capacity() + taken_.capacity();
  commands_.swap(taken_commands_);
  taken_memory_ = taken_.capacity() + taken_commands_.capacity() * kCommandBytes;
  Count();
  if (!senders_.empty()) senders_.clear();
  pending_.store(false, std::memory_order_relaxed);
  sleeping_ = slept_ = false;
  const uint64_t wake_ups = wake_ups_;
  lock.unlock();
  if (wake_ups_taken_ < wake_ups) wake_ups_taken_ += notifier_.Silence();
}

bool Mailbox::PrepareToSleep() {
  const std::lock_guard lock(mutex_);
  sleeping_ = bytes_.empty();
  slept_ = true;
  return sleeping_;
}

void Mailbox::SuppressWakeUps() {
  const std::lock_guard lock(mutex_);
  sleeping_ = false;
}

void Mailbox::Wake() {
  std::unique_lock lock(mutex_);
  sleeping_ = false;
  ++wake_ups_;
  pending_.store(true, std::memory_order_release);
  lock.unlock();
  notifier_.Ring();
}

void Mailbox::Close() {
  std::vector<BoundCommand> unhandled;  // Destroyed after the unlock, since that may post.
  const std::lock_guard lock(mutex_);
  closed_ = true;
  bytes_.clear();
  commands_.swap(unhandled);
}

}  // namespace xrcbus::core
