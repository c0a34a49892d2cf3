#include "tests/speed/meter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <thread>

namespace xrcbus::test {
namespace {

constexpr int kNotYet = -2;

std::atomic<uint64_t> allocations = 0;
std::atomic<uint64_t> system_calls = 0;
std::atomic<int> last_system_call = -1;
std::atomic<int> listener = kNotYet;

// The kernel holds each call of a counted thread until this one, which is not counted, has seen it.
void CountAndContinue() {
  while (listener == kNotYet) usleep(1000);
  while (listener >= 0) {
    seccomp_notif call = {};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    ++system_calls;
    last_system_call = call.data.nr;
    seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
}

}  // namespace

void StartCountingSystemCalls() {
  if (listener >= 0) return;
  std::thread(CountAndContinue).detach();
  sock_filter every_call = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
  const sock_fprog program = {.len = 1, .filter = &every_call};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  listener =
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
  if (listener < 0) throw std::system_error(errno, std::generic_category(), "seccomp");
}

uint64_t SystemCalls() { return system_calls; }
int LastSystemCall() { return last_system_call; }
uint64_t Allocations() { return allocations; }

}  // namespace xrcbus::test

// These take the place of the C library's, for every library in the process.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  ++xrcbus::test::allocations;
  return __libc_malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  ++xrcbus::test::allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* old, size_t size) noexcept {
  ++xrcbus::test::allocations;
  return __libc_realloc(old, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++xrcbus::test::allocations;
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
