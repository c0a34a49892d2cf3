#include "verbs/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "verbs/status.h"

namespace xrcbus::verbs {

absl::StatusOr<std::shared_ptr<Pages>> Pages::Map(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  bytes = (bytes + page - 1) / page * page;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return Cannot(absl::StrCat("map ", bytes / 1024, " KiB"), errno);
  madvise(data, bytes, MADV_DONTFORK);
  return std::shared_ptr<Pages>(new Pages(static_cast<char*>(data), bytes));
}

Pages::~Pages() { munmap(data_, size_); }

absl::StatusOr<std::unique_ptr<Region>> Region::Register(Device& device,
                                                         std::shared_ptr<Pages> pages) {
  ibv_mr* mr =
      device.api().reg_mr(device.pd(), pages->data(), pages->size(), IBV_ACCESS_LOCAL_WRITE);
  if (mr == nullptr) {
    const int error = errno;
    return device.Failure(absl::StrCat("register ", pages->size() / 1024, " KiB"), error,
                          pages->size());
  }
  return std::unique_ptr<Region>(new Region(device, std::move(pages), mr));
}

absl::StatusOr<std::unique_ptr<Region>> Region::Allocate(Device& device, size_t bytes) {
  XRCBUS_ASSIGN_OR_RETURN(std::shared_ptr<Pages> pages, Pages::Map(bytes));
  return Register(device, std::move(pages));
}

Region::Region(Device& device, std::shared_ptr<Pages> pages, ibv_mr* mr)
    : device_(device), pages_(std::move(pages)), mr_(mr, device.api().dereg_mr) {
  device_.census().registered_bytes += pages_->size();
}

Region::~Region() { device_.census().registered_bytes -= pages_->size(); }

}  // namespace xrcbus::verbs
