#include "verbs/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "verbs/status.h"

namespace xrcbus::verbs {

absl::StatusOr<std::shared_ptr<Pages>> Pages::Map(size_t bytes, bool huge) {
  const size_t page = sysconf(_SC_PAGESIZE);
  bytes = (bytes + page - 1) / page * page;
  const size_t slack = huge ? kHugeSize : 0;  // A huge page starts at a multiple of its size.
  void* const mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return Cannot(absl::StrCat("map ", bytes / 1024, " KiB"), errno);
  char* data = static_cast<char*>(mapped);
  if (huge) {
    const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugeSize;
    data += before;
    if (before > 0) munmap(mapped, before);
    munmap(data + bytes, slack - before);
    madvise(data, bytes, MADV_HUGEPAGE);
  }
  madvise(data, bytes, MADV_DONTFORK);
  return std::shared_ptr<Pages>(new Pages(data, bytes));
}

Pages::~Pages() { munmap(data_, size_); }

absl::StatusOr<std::unique_ptr<Region>> Region::Register(Device& device,
                                                         std::shared_ptr<Pages> pages, int access) {
  const std::span bytes(pages->data(), pages->size());
  return Register(device, std::move(pages), bytes, access);
}

absl::StatusOr<std::unique_ptr<Region>> Region::Register(Device& device,
                                                         std::shared_ptr<Pages> pages,
                                                         std::span<char> bytes, int access) {
  ibv_mr* mr = device.api().reg_mr(device.pd(), bytes.data(), bytes.size(), access);
  if (mr == nullptr) {
    const int error = errno;
    return device.Failure(absl::StrCat("register ", bytes.size() / 1024, " KiB"), error,
                          bytes.size());
  }
  return std::unique_ptr<Region>(new Region(device, std::move(pages), bytes.size(), mr));
}

absl::StatusOr<std::unique_ptr<Region>> Region::RegisterPart(std::span<char> bytes) const {
  return Register(device_, pages_, bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

absl::StatusOr<std::unique_ptr<Region>> Region::Allocate(Device& device, size_t bytes) {
  XRCBUS_ASSIGN_OR_RETURN(std::shared_ptr<Pages> pages, Pages::Map(bytes));
  return Register(device, std::move(pages));
}

absl::StatusOr<std::unique_ptr<Region>> Region::AllocateForWindows(Device& device, size_t bytes) {
  XRCBUS_ASSIGN_OR_RETURN(const std::shared_ptr<Pages> pages, Pages::Map(bytes, true));
  auto region = Register(device, pages,
                         IBV_ACCESS_LOCAL_WRITE | (device.has_windows() ? IBV_ACCESS_MW_BIND : 0));
  if (device.api().fork_keeps_registered_memory())
    madvise(pages->data(), pages->size(), MADV_DOFORK);
  return region;
}

Region::Region(Device& device, std::shared_ptr<Pages> pages, size_t size, ibv_mr* mr)
    : device_(device), pages_(std::move(pages)), size_(size), mr_(mr, device.api().dereg_mr) {
  device_.census().registered_bytes += size_;
}

Region::~Region() { device_.census().registered_bytes -= size_; }

std::vector<Window> Window::Create(Device& device, size_t count) {
  std::vector<Window> windows;
  while (device.has_windows() && windows.size() < count) {
    ibv_mw* const window = ibv_alloc_mw(device.pd(), IBV_MW_TYPE_2);
    if (window == nullptr) break;
    windows.push_back(Window(window));
  }
  return windows;
}

ibv_send_wr Window::Binding(const Region& region, std::span<const char> bytes) const {
  ibv_send_wr request = {.opcode = IBV_WR_BIND_MW};
  request.bind_mw = {.mw = window_.get(),
                     .rkey = ibv_inc_rkey(key()),
                     .bind_info = {.mr = region.mr_.get(),
                                   .addr = reinterpret_cast<uintptr_t>(bytes.data()),
                                   .length = bytes.size(),
                                   .mw_access_flags = IBV_ACCESS_REMOTE_READ}};
  return request;
}

ibv_send_wr Window::Invalidation() const {
  ibv_send_wr request = {.opcode = IBV_WR_LOCAL_INV};
  request.invalidate_rkey = key();
  return request;
}

}  // namespace xrcbus::verbs
