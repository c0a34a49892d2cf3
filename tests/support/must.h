// For a test's set-up: an error throws, which fails the test.

#ifndef XRCBUS_TESTS_SUPPORT_MUST_H_
#define XRCBUS_TESTS_SUPPORT_MUST_H_

#include <stdexcept>
#include <utility>

#include "absl/status/statusor.h"

namespace xrcbus::test {

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SUPPORT_MUST_H_
