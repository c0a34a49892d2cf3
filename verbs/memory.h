// Memory that a device may read and write. A peer can reach it only through a Window.

#ifndef XRCBUS_VERBS_MEMORY_H_
#define XRCBUS_VERBS_MEMORY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "verbs/device.h"

namespace xrcbus::verbs {

// Whole pages of their own, which a forked child does not inherit: copy-on-write would otherwise
// leave the device with the child's copy.
class Pages {
 public:
  static constexpr size_t kHugeSize = size_t{2} << 20;

  // Huge pages are asked for, and the kernel may give small ones.
  static absl::StatusOr<std::shared_ptr<Pages>> Map(size_t bytes, bool huge = false);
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
                                                          std::shared_ptr<Pages> pages,
                                                          int access = IBV_ACCESS_LOCAL_WRITE);
  static absl::StatusOr<std::unique_ptr<Region>> Allocate(Device& device, size_t bytes);
  // In huge pages, of which a card needs fewer translations. A forked child inherits these, where
  // the kernel makes that safe.
  static absl::StatusOr<std::unique_ptr<Region>> AllocateForWindows(Device& device, size_t bytes);
  // Registers some of its bytes once more, as a region of their own for windows.
  absl::StatusOr<std::unique_ptr<Region>> RegisterPart(std::span<char> bytes) const;
  ~Region();

  const std::shared_ptr<Pages>& pages() const { return pages_; }
  size_t size() const { return size_; }
  uint32_t lkey() const { return mr_->lkey; }

 private:
  friend class Window;
  static absl::StatusOr<std::unique_ptr<Region>> Register(Device& device,
                                                          std::shared_ptr<Pages> pages,
                                                          std::span<char> bytes, int access);
  Region(Device& device, std::shared_ptr<Pages> pages, size_t size, ibv_mr* mr);

  Device& device_;
  std::shared_ptr<Pages> pages_;
  const size_t size_;
  Owned<ibv_mr> mr_;
};

// A type 2 memory window: while it is bound, the peer of the RC queue pair that bound it may read
// that part of a region. Free it before that queue pair, whose number another connection may get.
class Window {
 public:
  // Fewer, or none, if the device has no more.
  static std::vector<Window> Create(Device& device, size_t count);

  // The work requests. Posted(binding) makes its key the window's: a provider reads the last one
  // while it posts, and leaves it to the caller to keep the next.
  ibv_send_wr Binding(const Region& region, std::span<const char> bytes) const;
  void Posted(const ibv_send_wr& binding) { window_->rkey = binding.bind_mw.rkey; }
  ibv_send_wr Invalidation() const;
  uint32_t key() const { return window_->rkey; }
  // Shares `region` until the next call, or until the window has been freed. A region cannot be
  // deregistered while a window is bound to it.
  void Keep(std::shared_ptr<const Region> region) { kept_ = std::move(region); }

 private:
  explicit Window(ibv_mw* window) : window_(window, ibv_dealloc_mw) {}

  std::shared_ptr<const Region> kept_;
  Owned<ibv_mw> window_;
};

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_MEMORY_H_
