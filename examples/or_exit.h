// All the error handling that an example needs: say what failed, and exit.

#ifndef XRCBUS_EXAMPLES_OR_EXIT_H_
#define XRCBUS_EXAMPLES_OR_EXIT_H_

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::_Exit(1);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

#endif  // XRCBUS_EXAMPLES_OR_EXIT_H_
