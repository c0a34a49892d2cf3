// What a shard remembers of each subject: its last message, and who matched it. One lookup serves
// both, and one limit bounds both. Over the limit, large values go first, so that they never push
// small ones out, and among those of one size the subjects that have been quiet longest.

#ifndef XRCBUS_BROKER_ROUTING_SUBJECT_CACHE_H_
#define XRCBUS_BROKER_ROUTING_SUBJECT_CACHE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "broker/routing/prefix_clock.h"
#include "broker/store/stored_record.h"
#include "core/base/intrusive_list.h"

namespace xrcbus::broker {

class Follower;

struct SubjectEntry {
  using Node = core::ListNode<SubjectEntry>;

  std::string subject;
  // Subscriptions, and then queue groups with those of one name together.
  absl::InlinedVector<Follower*, 2> matches;
  uint32_t subscriptions = 0;
  // One group at most, and no client twice: it would get a batch on one subscription and then on
  // the other.
  bool takes_batches = false;
  uint32_t log = ~uint32_t{0};  // The store's log that takes it, if any. Set with `matches`.
  uint64_t matched_at = 0;      // By FollowerIndex's clock; zero is never.
  PrefixClock::SubjectSlots slots = {};
  StoredRecord last;
  size_t charged = 0;
  Node by_age{this};
  std::unique_ptr<Node> by_size;  // While it is large.
};

class SubjectCache {
 public:
  explicit SubjectCache(size_t limit) : limit_(limit) {}

  // Null if `subject` is not valid. The entry stays until the next Settle.
  [[gnu::always_inline]] SubjectEntry* Find(std::string_view subject) {
    return current_ != nullptr && proto::SameBytes(current_->subject, subject) ? current_
                                                                               : Switch(subject);
  }
  // Says that Find will be asked for the subjects of `records`, a frame's unchecked body, in order
  // and before the next Settle. With many subjects each look-up misses the processor's cache
  // several times, one after another. This lets the misses of a whole frame overlap.
  void LookAhead(std::string_view records) {
    if (std::exchange(switches_, 0) >= kWorthLookingAhead) Prefetch(records);
  }
  // Null unless it is there already.
  const SubjectEntry* Peek(std::string_view subject) const;

  // Like Find, for a subject of which nothing is remembered. Find gives this entry for replies too.
  SubjectEntry& Uncached(std::string_view subject);
  bool IsUncached(const SubjectEntry& entry) const { return &entry == &uncached_; }

  // For the entry just found. Of several messages on one subject only the last is copied, so the
  // record must stay where it is until the next Find of another subject, or Settle.
  void SetLast(proto::Record record, uint64_t position, uint64_t time_ns) {
    pending_ = record;
    pending_position_ = position;
    pending_time_ns_ = time_ns;
  }
  void SetLast(const Routed& message) {
    SetLast(message.record, message.position, message.time_ns);
    if (message.blob != nullptr) Store(message.blob);
  }

  // Stores what SetLast left, and evicts down to the limit.
  void Settle() {
    if (pending_position_ != 0) Store(nullptr);
    if (current_ == &uncached_) current_ = nullptr;
    ahead_.clear();
    if (bytes() > limit_) Evict();
  }

  // Accounts for a change to the entry's matches.
  void Recharge(SubjectEntry& entry);

  // Every subject, by the position of its last value. Nodes with no owner mark readers' places.
  core::IntrusiveList<SubjectEntry>& by_age() { return by_age_; }
  // Ticks in each of a subject's slots when its last value is evicted.
  const PrefixClock& evicted() const { return evicted_; }
  // For a last value that the store could not restore. With no subject, any may be missing.
  void NoteEvicted(std::string_view subject);
  // True only if no matching subject has had a message after `position`. It does little work, and
  // is false if that is not enough to tell.
  bool HasNothingAfter(std::string_view pattern, uint64_t position) const;

  size_t size() const { return index_.size(); }
  size_t bytes() const { return bytes_ + (index_.empty() ? 0 : index_.capacity() * kSlotBytes); }
  // Those of bytes() that are large records after `position`, which the log shares.
  size_t SharedAfter(uint64_t position);
  uint64_t evictions() const { return evictions_; }

 private:
  // With the hash beside the pointer, growing the index reads no entry.
  struct Key {
    size_t hash;
    std::string_view subject;
  };
  struct Slot {
    size_t hash;
    std::unique_ptr<SubjectEntry> entry;
  };
  // A record that LookAhead saw, and the entry that had its subject's hash then, if any.
  struct Ahead {
    size_t hash;
    const char* subject;
    SubjectEntry* entry;
  };
  struct Lookup {
    using is_transparent = void;
    size_t operator()(const auto& item) const { return item.hash; }
    bool operator()(const Slot& a, const Slot& b) const { return a.entry == b.entry; }
    bool operator()(const Slot& slot, const Ahead& ahead) const { return slot.hash == ahead.hash; }
    bool operator()(const Slot& slot, const Key& key) const {
      return slot.hash == key.hash && proto::SameBytes(slot.entry->subject, key.subject);
    }
  };
  static constexpr size_t kSlotBytes = sizeof(Slot) + 1;
  // An entry is in the first class whose size it has reached.
  static constexpr std::array<size_t, 3> kLargeSizes = {1 << 20, 64 << 10, 4 << 10};

  // Changes of subject in the last frame.
  static constexpr size_t kWorthLookingAhead = 4;

  void Prefetch(std::string_view records);
  SubjectEntry* Foreseen(std::string_view subject);
  static Key KeyOf(std::string_view subject);
  SubjectEntry* Switch(std::string_view subject);
  SubjectEntry* LookUp(std::string_view subject);
  void Store(const core::Blob& blob);
  void Evict();
  SubjectEntry& NextToGo();

  const size_t limit_;
  size_t bytes_ = 0;
  uint64_t evictions_ = 0;
  PrefixClock evicted_;
  core::IntrusiveList<SubjectEntry> by_age_;
  std::array<core::IntrusiveList<SubjectEntry>, kLargeSizes.size()> large_;
  absl::flat_hash_set<Slot, Lookup, Lookup> index_;
  SubjectEntry uncached_;
  SubjectEntry* current_ = nullptr;
  size_t switches_ = 0;
  std::vector<Ahead> ahead_;
  size_t next_ahead_ = 0;
  proto::Record pending_;
  uint64_t pending_position_ = 0;
  uint64_t pending_time_ns_ = 0;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_SUBJECT_CACHE_H_
