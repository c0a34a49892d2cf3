// A message larger than a frame, while its fragments arrive.
//
// It is put together in memory if the reassembly pool has room for all of it, and otherwise on the
// spool's disk. So a publisher that stops half-way holds nothing that another needs. The last part
// of the pool is only for reading back whole messages, and is never held for longer than that
// takes.

#ifndef XRCBUS_BROKER_ROUTING_UPLOAD_H_
#define XRCBUS_BROKER_ROUTING_UPLOAD_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "broker/routing/shard_state.h"

namespace xrcbus::broker {

class Upload {
 public:
  // The pool is shared by the shards, so there is no event to wait for.
  static constexpr core::Duration kRetry = std::chrono::milliseconds(1);

  // `header` has been checked.
  Upload(ShardState& shard, const proto::RecordHeader& header);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload();

  size_t missing() const { return size_ - filled_; }
  // Takes what it still lacks of its head, which is all but the payload, and gives that once it has
  // it.
  std::optional<proto::Record> TakeHead(std::string_view& fragment);
  // Until then it holds only its head.
  bool started() const { return blob_ != nullptr || extent_; }

  // Takes all of a fragment that fits, or else is false and sets a time to try again.
  bool Add(std::string_view fragment);
  // Whether it is whole, and takes none of the pool.
  bool waits_on_disk() const { return missing() == 0 && extent_ && reading_ == nullptr; }
  // Once nothing is missing: the message, or null as for Add.
  const core::Blob& Finish();
  // The errno value with which the disk has lost it, or zero.
  int error() const { return error_; }

  // Its bytes so far, unless they are on the disk.
  std::optional<std::string_view> gathered() const;

 private:
  bool Reserve(size_t ceiling);
  // False until it is in memory.
  bool Fetch(size_t ceiling);
  void Count(size_t memory_bytes, size_t disk_bytes);

  ShardState& shard_;
  const size_t size_;
  const size_t head_size_;
  size_t filled_ = 0;
  int error_ = 0;
  std::string head_;

  std::optional<core::MemoryAccount> account_;
  core::MemoryLease lease_;
  core::Blob blob_;
  std::optional<Pager::Extent> extent_;
  Pager::Reading reading_;
  size_t memory_bytes_ = 0;  // What ShardState counts for it.
  size_t disk_bytes_ = 0;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_UPLOAD_H_
