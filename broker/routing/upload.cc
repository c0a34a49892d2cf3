#include "broker/routing/upload.h"

#include <algorithm>
#include <cstring>

namespace xrcbus::broker {

Upload::Upload(ShardState& shard, const proto::RecordHeader& header)
    : shard_(shard), size_(header.size), head_size_(proto::AsRecord(header).head_size()) {}

Upload::~Upload() { Count(0, 0); }

void Upload::Count(size_t memory_bytes, size_t disk_bytes) {
  shard_.upload_memory_bytes += memory_bytes - std::exchange(memory_bytes_, memory_bytes);
  shard_.upload_disk_bytes += disk_bytes - std::exchange(disk_bytes_, disk_bytes);
}

std::optional<proto::Record> Upload::TakeHead(std::string_view& fragment) {
  const std::string_view part = fragment.substr(0, head_size_ - head_.size());
  head_ += part;
  filled_ += part.size();
  fragment.remove_prefix(part.size());
  if (!started()) Count(filled_, 0);
  if (head_.size() < head_size_) return std::nullopt;
  return proto::Record(head_.data());
}

bool Upload::Reserve(size_t ceiling) {
  if (shard_.limits.reassembly == nullptr) return true;
  if (!account_) lease_ = core::MemoryLease(account_.emplace(*shard_.limits.reassembly));
  return lease_.TryGrow(size_, ceiling);
}

bool Upload::Add(std::string_view fragment) {
  XRCBUS_CHECK(fragment.size() <= missing());
  if (fragment.empty() && started()) return true;
  if (blob_ == nullptr) {
    const core::MemoryPool* pool = shard_.limits.reassembly;
    const size_t disk = shard_.pager.capacity();
    const size_t ceiling = pool == nullptr ? 0 : pool->limit() - (disk > 0 ? pool->share() : 0);
    const bool writable = !shard_.pager.congested() && shard_.upload_disk_bytes < disk / 2;
    if (!extent_ && Reserve(ceiling)) {
      blob_ = std::make_shared_for_overwrite<char[]>(size_);
      proto::CopyBytes(blob_.get(), head_);
    } else if (writable && reading_ == nullptr) {
      if (!extent_) extent_.emplace(shard_.pager).Append(head_);
      extent_->Append(fragment);
      filled_ += fragment.size();
      Count(0, filled_);
      return true;
    } else if (!extent_ || !Fetch(ceiling)) {
      shard_.RetryBy(shard_.now + kRetry);
      return false;
    }
  }
  proto::CopyBytes(blob_.get() + filled_, fragment);
  filled_ += fragment.size();
  Count(filled_, 0);
  return true;
}

bool Upload::Fetch(size_t ceiling) {
  if (reading_ == nullptr) {
    if (!Reserve(ceiling)) return false;
    reading_ = extent_->Read(size_);
    Count(filled_, filled_);
  }
  if (!reading_->done) return false;
  error_ = reading_->error;
  if (error_ != 0) return false;
  blob_ = std::exchange(reading_, nullptr)->pieces[0].memory;
  extent_.reset();
  return true;
}

const core::Blob& Upload::Finish() {
  if (blob_ == nullptr && !Fetch(shard_.limits.reassembly->limit()))
    shard_.RetryBy(shard_.now + kRetry);
  return blob_;
}

std::optional<std::string_view> Upload::gathered() const {
  if (extent_) return std::nullopt;
  return blob_ == nullptr ? std::string_view(head_) : std::string_view(blob_.get(), filled_);
}

}  // namespace xrcbus::broker
