#include "broker/routing/subject_cache.h"

#include <algorithm>
#include <functional>

#include "absl/hash/hash.h"
#include "core/base/subject.h"
#include "core/memory/memory_pool.h"

namespace xrcbus::broker {
namespace {

size_t MatchBytes(const SubjectEntry& entry) {
  return entry.matches.capacity() > 2 ? core::HeapSize(entry.matches.capacity() * sizeof(void*))
                                      : 0;
}

}  // namespace

SubjectCache::Key SubjectCache::KeyOf(std::string_view subject) {
  return {absl::Hash<absl::string_view>()({subject.data(), subject.size()}), subject};
}

const SubjectEntry* SubjectCache::Peek(std::string_view subject) const {
  const auto found = index_.find(KeyOf(subject));
  return found == index_.end() ? nullptr : found->entry.get();
}

SubjectEntry& SubjectCache::Uncached(std::string_view subject) {
  XRCBUS_CHECK(pending_position_ == 0);
  uncached_.subject = subject;
  uncached_.matched_at = 0;
  return *(current_ = &uncached_);
}

// Each pass reads what the one before it asked for.
void SubjectCache::Prefetch(std::string_view records) {
  constexpr size_t kCacheLine = 64;
  ahead_.clear();
  next_ahead_ = 0;
  while (records.size() >= proto::kRecordHeaderSize) {
    const proto::Record record(records.data());
    if (record.size() > records.size() || !record.consistent()) break;
    // Field by field: a copy of a whole one that was just made would stall on reading it back.
    Ahead& ahead = ahead_.emplace_back();
    ahead.hash = KeyOf(record.subject()).hash;
    ahead.subject = record.subject().data();
    index_.prefetch(ahead);
    records.remove_prefix(record.size());
  }
  for (Ahead& ahead : ahead_) {
    const auto found = index_.find(ahead);
    if (found == index_.end()) continue;
    ahead.entry = found->entry.get();
    const auto* const bytes = reinterpret_cast<const char*>(ahead.entry);
    for (size_t at = 0; at < sizeof(SubjectEntry); at += kCacheLine) __builtin_prefetch(bytes + at);
    __builtin_prefetch(bytes + sizeof(SubjectEntry) - 1);
  }
  for (const Ahead& ahead : ahead_) {
    if (ahead.entry == nullptr) continue;
    __builtin_prefetch(ahead.entry->subject.data());
    __builtin_prefetch(&ahead.entry->by_age.next(), 1);
    __builtin_prefetch(&ahead.entry->by_age.previous(), 1);
    if (ahead.entry->last.position() == 0) continue;
    const char* const value = ahead.entry->last.record().bytes().data();
    for (size_t at = 0; at <= 2 * kCacheLine; at += kCacheLine) __builtin_prefetch(value + at, 1);
  }
}

inline SubjectEntry* SubjectCache::Foreseen(std::string_view subject) {
  for (; next_ahead_ < ahead_.size(); ++next_ahead_) {
    const Ahead& ahead = ahead_[next_ahead_];
    if (std::less<>()(ahead.subject, subject.data())) continue;
    const bool right = ahead.entry != nullptr && proto::SameBytes(ahead.entry->subject, subject);
    return right ? ahead.entry : nullptr;
  }
  return nullptr;
}

[[gnu::flatten]] SubjectEntry* SubjectCache::Switch(std::string_view subject) {
  if (pending_position_ != 0) Store(nullptr);
  ++switches_;
  SubjectEntry* const entry = Foreseen(subject);
  return entry != nullptr ? current_ = entry : LookUp(subject);
}

[[gnu::noinline]] SubjectEntry* SubjectCache::LookUp(std::string_view subject) {
  const Key key = KeyOf(subject);
  if (const auto found = index_.find(key); found != index_.end())
    return current_ = found->entry.get();
  if (!core::IsSubject(subject)) return nullptr;
  if (subject.starts_with(core::kInboxPrefix)) return &Uncached(subject);
  current_ = index_.insert(Slot{key.hash, std::make_unique<SubjectEntry>()}).first->entry.get();
  current_->subject = subject;
  current_->slots = PrefixClock::OfSubject(subject);
  by_age_.PushBack(current_->by_age);
  Recharge(*current_);
  return current_;
}

void SubjectCache::Store(const core::Blob& blob) {
  const uint64_t position = std::exchange(pending_position_, 0);
  if (current_ == &uncached_) return;
  const size_t before = current_->last.memory();
  current_->last.Set({pending_, blob, position, pending_time_ns_});
  if (&current_->by_age.next() != &by_age_.end()) by_age_.PushBack(current_->by_age);
  if (current_->last.memory() != before || current_->by_size != nullptr) Recharge(*current_);
}

[[gnu::noinline]] void SubjectCache::Recharge(SubjectEntry& entry) {
  if (&entry == &uncached_) return;
  const size_t text = entry.subject.capacity() > 15 ? entry.subject.capacity() + 1 : 0;
  bytes_ -= entry.charged;
  entry.charged = core::HeapSize(sizeof entry) + core::HeapSize(text) + MatchBytes(entry) +
                  core::HeapSize(entry.last.memory());
  bytes_ += entry.charged;
  const auto* const size =
      std::ranges::find_if(kLargeSizes, [&](size_t least) { return entry.charged >= least; });
  if (size == kLargeSizes.end()) return entry.by_size.reset();
  if (entry.by_size == nullptr) entry.by_size = std::make_unique<SubjectEntry::Node>(&entry);
  large_[size - kLargeSizes.begin()].PushBack(*entry.by_size);
}

SubjectEntry& SubjectCache::NextToGo() {
  for (const core::IntrusiveList<SubjectEntry>& list : large_) {
    if (!list.empty()) return *list.front();
  }
  const SubjectEntry::Node* node = &by_age_.end().next();
  while (node->owner() == nullptr) node = &node->next();
  return *node->owner();
}

void SubjectCache::Evict() {
  current_ = nullptr;
  while (bytes() > limit_) {
    SubjectEntry& entry = NextToGo();
    if (entry.by_size != nullptr && MatchBytes(entry) > entry.last.memory()) {
      entry.matches.clear();  // They can be found again, and its value cannot.
      entry.matched_at = 0;
      Recharge(entry);
      continue;
    }
    if (entry.last.position() != 0) {
      for (const PrefixClock::Slot slot : entry.slots) evicted_.Tick(slot);
      ++evictions_;
    }
    bytes_ -= entry.charged;
    index_.erase(index_.find(KeyOf(entry.subject)));
  }
}

void SubjectCache::NoteEvicted(std::string_view subject) {
  if (subject.empty()) return evicted_.TickAll();
  for (const PrefixClock::Slot slot : PrefixClock::OfSubject(subject)) evicted_.Tick(slot);
}

bool SubjectCache::HasNothingAfter(std::string_view pattern, uint64_t position) const {
  constexpr size_t kMostLookedAt = 256;
  if (evicted_.at(PrefixClock::OfPattern(pattern)) != 0 || pattern.starts_with(core::kInboxPrefix))
    return false;
  if (core::IsSubject(pattern)) {
    const SubjectEntry* entry = Peek(pattern);
    return entry == nullptr || entry->last.position() <= position;
  }
  // A pattern that starts with a wildcard matches replies too, of which the cache knows nothing.
  return size() <= kMostLookedAt && pattern[0] != '*' && pattern[0] != '>' &&
         std::ranges::none_of(index_, [&](const Slot& slot) {
           return slot.entry->last.position() > position &&
                  core::Matches(pattern, slot.entry->subject);
         });
}

size_t SubjectCache::SharedAfter(uint64_t position) {
  size_t bytes = 0;
  for (core::IntrusiveList<SubjectEntry>& list : large_) {
    for (const auto* node = &list.end().next(); node->owner() != nullptr; node = &node->next()) {
      const StoredRecord& last = node->owner()->last;
      if (last.blob() != nullptr && last.position() > position) bytes += last.record().size();
    }
  }
  return bytes;
}

}  // namespace xrcbus::broker
