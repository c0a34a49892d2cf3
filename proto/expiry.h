// When a request expires. The requester writes that at the end of its reply subject, so it passes
// through logs, older peers and services that forward a request: a tilde, then in hexadecimal the
// id of the broker's clock (8 digits) and a time on that clock (16 digits, in nanoseconds). Whoever
// has another clock takes the request for one that never expires.

#ifndef XRCBUS_PROTO_EXPIRY_H_
#define XRCBUS_PROTO_EXPIRY_H_

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace xrcbus::proto {

inline std::string ExpirySuffix(uint32_t clock_id, uint64_t clock_ns) {
  return absl::StrCat("~", absl::Hex(clock_id, absl::kZeroPad8),
                      absl::Hex(clock_ns, absl::kZeroPad16));
}

inline constexpr size_t kExpirySize = 25;

// The end of a reply subject, if that has the place and the size of such a suffix; otherwise empty.
inline std::string_view ExpiryOf(std::string_view reply) {
  if (reply.size() < kExpirySize) return {};
  const std::string_view end = reply.substr(reply.size() - kExpirySize);
  return end.starts_with('~') && end.find('.') == std::string_view::npos ? end : "";
}

// Whether a message with this reply subject is a request whose time is up at `clock_ns`.
inline bool HasExpired(std::string_view reply, uint32_t clock_id, uint64_t clock_ns) {
  constexpr size_t kIdDigits = 8;
  const std::string_view suffix = ExpiryOf(reply);
  if (suffix.empty()) return false;
  const char* const id_end = suffix.begin() + 1 + kIdDigits;
  uint32_t id = 0;
  uint64_t deadline_ns = 0;
  return std::from_chars(id_end - kIdDigits, id_end, id, 16).ptr == id_end &&
         std::from_chars(id_end, suffix.end(), deadline_ns, 16).ptr == suffix.end() &&
         id == clock_id && deadline_ns < clock_ns;
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_EXPIRY_H_
