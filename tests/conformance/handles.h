// Owners for rdma-core's handles, and checks for the calls that only set a test up.
//
// A failed check throws, and GoogleTest reports that as the test's failure. This keeps set-up out
// of the way of what each test asserts.

#ifndef XRCBUS_TESTS_CONFORMANCE_HANDLES_H_
#define XRCBUS_TESTS_CONFORMANCE_HANDLES_H_

#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <chrono>
#include <memory>
#include <string>
#include <system_error>

namespace conformance {

using Clock = std::chrono::steady_clock;

// How long to wait for what must happen, and to watch for what must not.
inline constexpr std::chrono::milliseconds kDeadline{30'000};
inline constexpr std::chrono::milliseconds kQuiet{100};

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// ibv_close_xrcd is static, so it would make Destroyer a different type in each file.
struct DomainCloser {
  void operator()(ibv_xrcd* domain) const { ibv_close_xrcd(domain); }
};

// So is ibv_dealloc_mw.
struct WindowFreer {
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
};

inline void DestroyIdAndQp(rdma_cm_id* id) {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  rdma_destroy_id(id);
}

using CompChannel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using Context = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using Cq = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using Id = std::unique_ptr<rdma_cm_id, Destroyer<DestroyIdAndQp>>;
using Mr = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using Mw = std::unique_ptr<ibv_mw, WindowFreer>;
using Pd = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using Qp = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;
using Srq = std::unique_ptr<ibv_srq, Destroyer<ibv_destroy_srq>>;
using Xrcd = std::unique_ptr<ibv_xrcd, DomainCloser>;

// A call's error number, or 0. Verbs return the number; rdma_cm returns -1 and sets errno.
inline int ErrorOf(int result) { return result < 0 ? errno : result; }
inline int ErrorOf(const void* made) { return made == nullptr ? errno : 0; }

inline void Must(int result, const char* call) {
  if (result != 0) throw std::system_error(ErrorOf(result), std::generic_category(), call);
}

template <typename T>
T* Must(T* made, const char* call) {
  if (made == nullptr) throw std::system_error(errno, std::generic_category(), call);
  return made;
}

#define MUST(call) ::conformance::Must((call), #call)

[[noreturn]] inline void TimeOut(const std::string& awaited) {
  throw std::system_error(ETIMEDOUT, std::generic_category(), "waiting for " + awaited);
}

inline bool Readable(int fd, std::chrono::milliseconds within) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return poll(&watched, 1, static_cast<int>(within.count())) == 1;
}

}  // namespace conformance

#endif  // XRCBUS_TESTS_CONFORMANCE_HANDLES_H_
