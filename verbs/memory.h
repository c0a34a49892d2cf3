// Memory that a device may read and write. None of it is ever open to remote access.

#ifndef XRCBUS_VERBS_MEMORY_H_
#define XRCBUS_VERBS_MEMORY_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "verbs/device.h"

namespace xrcbus::verbs {

// Whole pages of their own, which a forked child does not inherit: copy-on-write would otherwise
// leave the device with the child's copy.
class Pages {
 public:
  static absl::StatusOr<std::shared_ptr<Pages>> Map(size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  char* data() const { return data_; }
  size_t size() const { return size_; }
  bool Contains(const char* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data_) < size_;
  }

 private:
  Pages(char* data, size_t size) : data_(data), size_(size) {}

  char* const data_;
  const size_t size_;
};

class Region {
 public:
  static absl::StatusOr<std::unique_ptr<Region>> Register(Device& device,
                                                          std::shared_ptr<Pages> pages);
  static absl::StatusOr<std::unique_ptr<Region>> Allocate(Device& device, size_t bytes);
  ~Region();

  const std::shared_ptr<Pages>& pages() const { return pages_; }
  uint32_t lkey() const { return mr_->lkey; }

 private:
  Region(Device& device, std::shared_ptr<Pages> pages, ibv_mr* mr);

  Device& device_;
  std::shared_ptr<Pages> pages_;
  Owned<ibv_mr> mr_;
};

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_MEMORY_H_
