#include "broker/routing/key_queues.h"

#include <algorithm>

#include "core/base/check.h"

namespace xrcbus::broker {
namespace {

// A client has several points on a ring, and a key goes to the point that most closely follows any
// of its own. With several of each, the shares are about even, and a client costs little to add.
constexpr uint64_t kClientPoints = 16;
constexpr uint64_t kKeyPoints = 12;

// SplitMix64's output function. It is one to one, so no two clients share a point.
uint64_t Mix(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

uint64_t PointOf(uint64_t client, uint64_t nth) { return Mix(client * kClientPoints + nth); }

}  // namespace

KeyQueues::KeyQueues(KeyOwners& owners, std::string_view group, JobPool& pool,
                     std::function<void(uint64_t)> on_ready)
    : owners_(owners),
      group_hash_(std::hash<std::string_view>()(group)),
      pool_(pool),
      on_ready_(std::move(on_ready)) {}

KeyQueues::~KeyQueues() {
  for (auto& [hash, key] : keys_) {
    XRCBUS_CHECK(key.out == 0);
    while (!key.waiting.empty()) pool_.PopFront(key.waiting);
  }
}

void KeyQueues::Add(uint64_t client) {
  for (uint64_t nth = 0; nth < kClientPoints; ++nth) ring_[PointOf(client, nth)] = client;
  std::erase(removed_, client);
  RetryStranded();
}

void KeyQueues::Remove(uint64_t client) {
  for (uint64_t nth = 0; nth < kClientPoints; ++nth) ring_.erase(PointOf(client, nth));
  removed_.push_back(client);
}

bool KeyQueues::Has(uint64_t client) const { return ring_.contains(PointOf(client, 0)); }

uint64_t KeyQueues::Choose(uint64_t hash) const {
  std::pair<uint64_t, uint64_t> nearest = {UINT64_MAX, 0};
  for (uint64_t nth = 0; nth < kKeyPoints && !ring_.empty(); ++nth) {
    const uint64_t point = Mix(hash + nth);
    auto next = ring_.lower_bound(point);
    if (next == ring_.end()) next = ring_.begin();
    nearest = std::min(nearest, {next->first - point, next->second});
  }
  return nearest.second;
}

void KeyQueues::Place(Key& key) {
  if (key.ready_at != 0) ready_.erase({key.client, std::exchange(key.ready_at, 0)});
  key.stranded.Unlink();
  if (key.delayed > 0) return;
  if (key.waiting.empty()) {
    if (key.out == 0) keys_.erase(uint64_t{key.hash});
    return;
  }
  if (key.out == 0) key.client = owners_.Find(Shared(key));
  if (key.client == 0) key.client = Choose(key.hash);
  if (!Has(key.client)) return stranded_.PushBack(key.stranded);
  key.ready_at = key.waiting.front().stored.position();
  ready_[{key.client, key.ready_at}] = &key;
  on_ready_(key.client);
}

uint64_t KeyQueues::OldestWaiting() const {
  uint64_t oldest = UINT64_MAX;
  for (const auto& [hash, key] : keys_) {
    if (!key.waiting.empty()) oldest = std::min(oldest, key.waiting.front().stored.position());
  }
  return oldest;
}

bool KeyQueues::PlaceAgain(Budget& budget) {
  for (const ptrdiff_t kept = budget.left() / 2; !removed_.empty() || end_of_retry_.linked();
       budget.Spend(kPlacingCost)) {
    if (budget.left() <= kept) return false;
    if (!removed_.empty()) {
      const auto next = ready_.lower_bound({removed_.back(), 0});
      const bool found = next != ready_.end() && next->first.first == removed_.back();
      found ? Place(*next->second) : removed_.pop_back();
    } else if (Key* key = stranded_.front()) {
      Place(*key);
    } else {
      end_of_retry_.Unlink();
    }
  }
  return true;
}

void KeyQueues::Wait(Jobs& from, Jobs::iterator job) {
  Key& key = keys_[job->key];
  key.hash = job->key;
  // A new job goes last, and one that comes back goes near the front.
  const auto later = [&](const Job& other) {
    return other.stored.position() > job->stored.position();
  };
  const bool last = key.waiting.empty() || !later(key.waiting.back());
  key.waiting.splice(last ? key.waiting.end() : std::ranges::find_if(key.waiting, later), from,
                     job);
  if (job == key.waiting.begin()) Place(key);
}

bool KeyQueues::Take(uint64_t client, Jobs& to) {
  while (true) {
    const auto next = ready_.lower_bound({client, 0});
    if (next == ready_.end() || next->first.first != client) return false;
    Key& key = *next->second;
    // Another shard may have given the key away since it was placed.
    const bool owned = key.out > 0 || owners_.Acquire(Shared(key), client);
    if (owned) {
      ++key.out;
      to.splice(to.end(), key.waiting, key.waiting.begin());
    }
    Place(key);
    if (owned) return true;
  }
}

bool KeyQueues::TakeAny(Jobs& to) {
  end_of_retry_.Unlink();
  Key* const key = ready_.empty() ? stranded_.front() : ready_.begin()->second;
  if (key == nullptr) return false;
  to.splice(to.end(), key->waiting, key->waiting.begin());
  Place(*key);
  return true;
}

void KeyQueues::Release(const Job& job) {
  Key& key = keys_.at(job.key);
  if (--key.out > 0) return;
  owners_.Release(Shared(key));
  Place(key);
}

void KeyQueues::Delay(const Job& job) {
  Key& key = keys_[job.key];
  key.hash = job.key;
  ++key.delayed;
  Place(key);
}

void KeyQueues::EndDelay(const Job& job) {
  Key& key = keys_.at(job.key);
  --key.delayed;
  Place(key);
}

}  // namespace xrcbus::broker
