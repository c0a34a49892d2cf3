// One message kept past its frame: a copy if it is small, and a share if it is large.

#ifndef XRCBUS_BROKER_STORE_STORED_RECORD_H_
#define XRCBUS_BROKER_STORE_STORED_RECORD_H_

#include <cstdint>
#include <memory>

#include "broker/store/record_run.h"

namespace xrcbus::broker {

class StoredRecord {
 public:
  // Allocates only when the record has outgrown the last one, or is far smaller.
  [[gnu::always_inline]] void Set(const Routed& message) {
    position_ = message.position;
    time_ns_ = message.time_ns;
    large_ = message.blob;
    if (large_ != nullptr) return;
    const uint32_t size = message.record.size();
    if (size > capacity_ || capacity_ > 2 * size + 256) Reallocate(size);
    proto::CopyBytes(small_.get(), message.record.bytes());
  }

  // Zero until Set.
  uint64_t position() const { return position_; }
  uint64_t time_ns() const { return time_ns_; }
  proto::Record record() const { return proto::Record(large_ ? large_.get() : small_.get()); }
  const core::Blob& blob() const { return large_; }
  Routed message() const { return {record(), large_, position_, time_ns_}; }
  size_t memory() const { return capacity_ + (large_ ? record().size() : 0); }

 private:
  [[gnu::noinline]] void Reallocate(uint32_t size) {
    capacity_ = (size + 31) & ~31U;
    small_ = std::make_unique_for_overwrite<char[]>(capacity_);
  }

  uint64_t position_ = 0;
  uint64_t time_ns_ = 0;
  std::unique_ptr<char[]> small_;
  core::Blob large_;
  uint32_t capacity_ = 0;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_STORE_STORED_RECORD_H_
