#include "softrdma/queues/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>

#include "softrdma/queues/node.h"
#include "softrdma/queues/verbs.h"

namespace softrdma {
namespace {

uintptr_t PageOffset(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % getpagesize();
}

uint64_t PinnedBytes(const void* address, size_t length) {
  return WholePages(PageOffset(address) + length);
}

// A domain is open while anyone has a read lock on this byte of its file, far past any data.
flock DomainLock(short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = off_t{1} << 62, .l_len = 1};
}

int JoinDomain(int fd, int flags, Xrcd& xrcd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) return errno;
  xrcd.key = {status.st_dev, status.st_ino};
  // A lock belongs to an open file description, so the device needs one of its own.
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  xrcd.file = Fd::Open([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  flock other = DomainLock(F_WRLCK);
  if (!xrcd.file || fcntl(xrcd.file.get(), F_OFD_GETLK, &other) != 0) return errno;
  const bool exists = other.l_type != F_UNLCK;
  if (!exists && (flags & O_CREAT) == 0) return EAGAIN;
  if (exists && (flags & O_EXCL) != 0) return EINVAL;
  flock mine = DomainLock(F_RDLCK);
  return fcntl(xrcd.file.get(), F_OFD_SETLK, &mine) == 0 ? 0 : errno;
}

}  // namespace

uint64_t WholePages(uint64_t bytes) {
  const auto page = static_cast<uint64_t>(getpagesize());
  return (bytes + page - 1) / page * page;
}

uint32_t Regions::Add(const ibv_pd* pd, uint64_t start, uint64_t length, int access) {
  if (returned_.empty()) {
    if (next_ == kCapacity) return 0;
    returned_.push_back(next_++);
  }
  const uint32_t index = returned_.back();
  returned_.pop_back();
  generation_ = generation_ % 0xffff + 1;
  const uint32_t key = generation_ * kCapacity + index;
  Entry& entry = entries_[index];
  entry.pd.store(pd, kRelaxed);
  entry.start.store(start, kRelaxed);
  entry.length.store(length, kRelaxed);
  entry.writable.store((access & IBV_ACCESS_LOCAL_WRITE) != 0, kRelaxed);
  entry.takes_windows.store((access & IBV_ACCESS_MW_BIND) != 0, kRelaxed);
  entry.key.store(key, kRelease);
  return key;
}

void Regions::Remove(uint32_t key) {
  entries_[key % kCapacity].pd.store(nullptr, kRelaxed);
  returned_.push_back(key % kCapacity);
}

ibv_pd* AllocPd(ibv_context* context) {
  const SetupCall call("alloc_pd", context);
  if (call.error != 0) return Null(call.error);
  return Context::Own<ibv_pd>(Context::Kind::kPd,
                              new Pd{{.context = context}, Node::Get().NextSerial()});
}

int DeallocPd(ibv_pd* pd) {
  const std::lock_guard lock(Node::Get().control);
  if (Pd::Of(pd).users != 0) return errno = EBUSY;
  Context::Disown(Context::Kind::kPd, pd);
  delete &Pd::Of(pd);
  return 0;
}

ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, int access) {
  const SetupCall call("reg_mr", pd->context);
  if (call.error != 0) return Null(call.error);
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if ((access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED)) != 0) return Null(EOPNOTSUPP);
  if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 && !writable) {
    return Null(EINVAL);
  }
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (length == 0 || length > UINTPTR_MAX / 2 || start + length < start) return Null(EINVAL);
  const uint64_t pinned = PinnedBytes(address, length);
  // This does nothing but fail when part of the range is not mapped.
  if (msync(reinterpret_cast<void*>(start - PageOffset(address)), pinned, MS_ASYNC) != 0) {
    return Null(EFAULT);
  }

  Node& node = Node::Get();
  if (!node.Pin(node.registered_bytes, pinned)) return Null(ENOMEM);
  const uint32_t key = node.regions.Add(pd, start, length, access);
  const bool remote = key != 0 && (access & kRemoteAccess) != 0;
  const uint32_t rkey =
      remote ? node.remote_regions.Add(Pd::Of(pd).serial, start, length, access) : 0;
  if (key == 0 || (remote && rkey == 0)) {
    if (key != 0) node.regions.Remove(key);
    node.registered_bytes -= pinned;
    return Null(ENOMEM);
  }
  ++Pd::Of(pd).users;
  return Context::Own(Context::Kind::kMr, new ibv_mr{.context = pd->context,
                                                     .pd = pd,
                                                     .addr = address,
                                                     .length = length,
                                                     .lkey = key,
                                                     .rkey = rkey});
}

int DeregMr(ibv_mr* mr) {
  Node& node = Node::Get();
  const std::lock_guard lock(node.control);
  if (!node.windows.RemoveRegion(mr->lkey)) return errno = EBUSY;
  if (mr->rkey != 0) node.remote_regions.Remove(mr->rkey);
  node.registered_bytes -= PinnedBytes(mr->addr, mr->length);
  --Pd::Of(mr->pd).users;
  Context::Disown(Context::Kind::kMr, mr);
  delete mr;
  return 0;
}

ibv_xrcd* OpenXrcd(ibv_context* context, ibv_xrcd_init_attr* attr) {
  const SetupCall call("open_xrcd", context);
  if (call.error != 0) return Null(call.error);
  if (!Context::Of(context).has_xrc()) return Null(EOPNOTSUPP);
  constexpr uint32_t kNeeded = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
  if (attr->comp_mask != kNeeded) return Null(attr->comp_mask > kNeeded ? EOPNOTSUPP : EINVAL);
  auto xrcd = std::make_unique<Xrcd>();
  xrcd->context = context;
  if (attr->fd == -1) {
    Node& node = Node::Get();
    xrcd->key = {UINT64_MAX, Pack(node.arena().id(), node.NextSerial())};
  } else if (const int error = JoinDomain(attr->fd, attr->oflags, *xrcd)) {
    return Null(error);
  }
  return Context::Own<ibv_xrcd>(Context::Kind::kXrcd, xrcd.release());
}

int CloseXrcd(ibv_xrcd* xrcd) {
  const std::lock_guard lock(Node::Get().control);
  if (Xrcd::Of(xrcd).users != 0) return errno = EBUSY;
  Context::Disown(Context::Kind::kXrcd, xrcd);
  delete &Xrcd::Of(xrcd);
  return 0;
}

}  // namespace softrdma
