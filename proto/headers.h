// A message's headers on the wire. The block is NATS's, so it crosses a NATS hop unchanged:
// "NATS/1.0", an optional status, CRLF, then "Name: value" CRLF for each header, then CRLF.

#ifndef XRCBUS_PROTO_HEADERS_H_
#define XRCBUS_PROTO_HEADERS_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace xrcbus::proto {

// No headers make an empty block.
absl::StatusOr<std::string> EncodeHeaders(
    const std::vector<std::pair<std::string, std::string>>& headers);

// Takes any bytes: a line that is no header is left out. The views point into `block`.
std::vector<std::pair<std::string_view, std::string_view>> DecodeHeaders(std::string_view block);

// The status on the first line, such as 503 for "no responders"; zero if there is none.
int HeadersStatus(std::string_view block);

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_HEADERS_H_
