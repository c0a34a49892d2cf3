// The ways in which rdma-core's calls say EOPNOTSUPP.
//
// Every entry point that takes one of the device's objects must be defined by the preload library,
// supported or not: rdma-core's own would take the object for one of its providers', and crash.

#ifndef SOFTRDMA_PRELOAD_REFUSE_H_
#define SOFTRDMA_PRELOAD_REFUSE_H_

#include <cerrno>
#include <cstddef>

namespace softrdma::preload {

inline int RefuseWithErrno() { return errno = EOPNOTSUPP; }

inline int RefuseWithMinusOne() {
  errno = EOPNOTSUPP;
  return -1;
}

inline std::nullptr_t RefuseWithNull() {
  errno = EOPNOTSUPP;
  return nullptr;
}

}  // namespace softrdma::preload

#endif  // SOFTRDMA_PRELOAD_REFUSE_H_
