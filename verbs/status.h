// Early returns for absl::Status, and statuses made from errno.

#ifndef XRCBUS_VERBS_STATUS_H_
#define XRCBUS_VERBS_STATUS_H_

#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define XRCBUS_RETURN_IF_ERROR(expression)                               \
  do {                                                                   \
    if (absl::Status error_ = (expression); !error_.ok()) return error_; \
  } while (false)

#define XRCBUS_JOIN_TOKENS(a, b) a##b
#define XRCBUS_JOIN(a, b) XRCBUS_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define XRCBUS_ASSIGN_OR_RETURN(target, expression)                                         \
  auto XRCBUS_JOIN(result_, __LINE__) = (expression);                                       \
  if (!XRCBUS_JOIN(result_, __LINE__).ok()) return XRCBUS_JOIN(result_, __LINE__).status(); \
  target = *std::move(XRCBUS_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace xrcbus::verbs {

// "cannot ACTION: the error's text".
inline absl::Status Cannot(const std::string& action, int error) {
  return absl::UnavailableError("cannot " + action + ": " + std::generic_category().message(error));
}

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_STATUS_H_
