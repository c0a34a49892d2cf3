// The messages that queue groups keep until a member has handled them.

#ifndef XRCBUS_BROKER_ROUTING_JOB_H_
#define XRCBUS_BROKER_ROUTING_JOB_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string_view>
#include <utility>

#include "broker/store/stored_record.h"
#include "core/base/clock.h"
#include "proto/headers.h"

namespace xrcbus::broker {

// The hash of a message's key; zero if it has none.
inline uint64_t KeyOf(proto::Record record) {
  const std::string_view key = record.headers().empty() ? "" : proto::FindKey(record.headers());
  return key.empty() ? 0 : std::hash<std::string_view>()(key) | 1;
}

// Consecutive jobs with no key, in the frame that took them to their member.
class Bundle {
 public:
  static constexpr size_t kLeast = 8;

  Bundle(core::FramePool& frames, char* buffer, size_t size, size_t count)
      : frames_(frames), buffer_(core::FramePool::Share(buffer)), size_(size), count_(count) {}
  Bundle(const Bundle&) = delete;
  Bundle& operator=(const Bundle&) = delete;
  ~Bundle() { frames_.Give(buffer_); }

  std::string_view records() const { return {buffer_, size_}; }
  size_t count() const { return count_; }

 private:
  core::FramePool& frames_;
  char* const buffer_;
  const size_t size_;
  const size_t count_;
};

struct Job {
  // With its node in a list. A large record is counted by the FramePool.
  size_t bytes() const {
    constexpr size_t kOverhead = 48;
    constexpr size_t kKeyOverhead = 256;  // As if no other job had its key.
    return kOverhead + sizeof *this + (stored.blob() == nullptr ? stored.memory() : 0) +
           (key != 0 ? kKeyOverhead : 0);
  }
  // What its member calls it: where it starts in that member's account.
  uint64_t name() const {
    return done_at - (bundle != nullptr ? bundle->records().size() : stored.record().size());
  }
  // What its member's session pays for it.
  size_t charge() const { return bytes() + (bundle != nullptr ? core::FramePool::kBufferSize : 0); }
  size_t others() const { return bundle != nullptr ? bundle->count() - 1 : 0; }

  StoredRecord stored;
  std::unique_ptr<Bundle> bundle;  // If it stands for these, of which it is the first.
  uint64_t done_at = 0;  // It has been handled once its member's account has reached this.
  uint64_t key = 0;
  core::Time due;  // While it is held: when it goes back.
  uint32_t failures = 0;
  bool failing = false;  // Its key waits for its Nak.
  bool repeat = false;   // A member may have handled it.
};

// Jobs move between lists by splicing, so handing back any number of them takes constant time.
using Jobs = std::list<Job>;

// Makes and counts the jobs of one shard. It uses small ones again, so as not to allocate.
class JobPool {
 public:
  explicit JobPool(core::FramePool& frames) : frames_(frames) {}

  size_t bytes() const { return bytes_; }
  size_t spare_bytes() const { return spare_bytes_; }

  void PushBack(Jobs& jobs, const Routed& message, uint64_t key) {
    if (spare_.empty()) {
      spare_.emplace_back();
    } else {
      spare_bytes_ -= spare_.front().bytes();
    }
    jobs.splice(jobs.end(), spare_, spare_.begin());
    used_ = true;
    Job& job = jobs.back();
    job.stored.Set(message);
    job.key = key;
    job.failures = 0;
    job.repeat = false;
    bytes_ += job.bytes();
    if (message.blob != nullptr) frames_.Hold(message.blob);
  }

  void PopFront(Jobs& jobs) {
    constexpr size_t kMostSpareBytes = size_t{6} << 20;  // A few members' widest windows.
    constexpr size_t kLargestSpare = 1024;
    Job& job = jobs.front();
    job.bundle.reset();
    bytes_ -= job.bytes();
    if (job.stored.blob() != nullptr) frames_.Drop(job.stored.blob());
    if (spare_bytes_ >= kMostSpareBytes || job.stored.memory() > kLargestSpare)
      return jobs.pop_front();
    spare_bytes_ += job.bytes();
    spare_.splice(spare_.begin(), jobs, jobs.begin());
  }

  // Frees some spare ones, if no job has been made since the last call.
  void Trim() {
    constexpr int kMostAtOnce = 8192;
    for (int left = std::exchange(used_, false) ? 0 : kMostAtOnce; left > 0 && !spare_.empty();
         --left) {
      spare_bytes_ -= spare_.back().bytes();
      spare_.pop_back();
    }
  }

 private:
  core::FramePool& frames_;
  Jobs spare_;
  size_t bytes_ = 0;
  size_t spare_bytes_ = 0;
  bool used_ = false;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_JOB_H_
