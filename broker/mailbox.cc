#include "broker/mailbox.h"

namespace xrcbus::broker {

void Mailbox::Post(Task task) { Deliver({Letter::kTask, 0, 0}, {}, &task); }

size_t Mailbox::Post(Letter letter, uint64_t epoch,
                     std::initializer_list<std::string_view> pieces) {
  Envelope envelope = {letter, 0, epoch};
  for (const std::string_view piece : pieces) envelope.size += piece.size();
  return Deliver(envelope, pieces, nullptr);
}

size_t Mailbox::Deliver(Envelope envelope, std::initializer_list<std::string_view> pieces,
                        Task* task) {
  std::unique_lock lock(mutex_);
  bytes_.append(reinterpret_cast<const char*>(&envelope), sizeof envelope);
  for (const std::string_view piece : pieces) bytes_.append(piece);
  if (task != nullptr) tasks_.push_back(std::move(*task));
  const size_t waiting = bytes_.size();
  const bool ring = std::exchange(sleeping_, false);
  if (ring) ++rings_;
  pending_.store(true, std::memory_order_release);
  lock.unlock();
  if (ring) bell_.Ring();
  return waiting;
}

void Mailbox::Swap() {
  constexpr size_t kLargestKept = size_t{4} << 20;
  taken_.clear();
  if (taken_.capacity() > kLargestKept) taken_.shrink_to_fit();
  taken_tasks_.clear();
  std::unique_lock lock(mutex_);
  bytes_.swap(taken_);
  tasks_.swap(taken_tasks_);
  pending_.store(false, std::memory_order_relaxed);
  sleeping_ = slept_ = false;
  const uint64_t rings = rings_;
  lock.unlock();
  if (rings_heard_ < rings) rings_heard_ += bell_.Silence();
}

bool Mailbox::PrepareToSleep() {
  const std::lock_guard lock(mutex_);
  sleeping_ = bytes_.empty();
  slept_ = true;
  return sleeping_;
}

void Mailbox::Hush() {
  const std::lock_guard lock(mutex_);
  sleeping_ = false;
}

void Mailbox::Wake() {
  std::unique_lock lock(mutex_);
  sleeping_ = false;
  ++rings_;
  pending_.store(true, std::memory_order_release);
  lock.unlock();
  bell_.Ring();
}

}  // namespace xrcbus::broker
