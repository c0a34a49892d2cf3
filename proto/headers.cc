#include "proto/headers.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/escaping.h"
#include "proto/record.h"

namespace xrcbus::proto {
namespace {

constexpr std::string_view kVersion = "NATS/1.0";
constexpr std::string_view kLineEnd = "\r\n";

bool IsName(std::string_view name) {
  return !name.empty() &&
         std::ranges::all_of(name, [](char c) { return c > ' ' && c < 0x7f && c != ':'; });
}

}  // namespace

absl::StatusOr<std::string> EncodeHeaders(
    const std::vector<std::pair<std::string, std::string>>& headers) {
  std::string block;
  if (headers.empty()) return block;
  block.append(kVersion).append(kLineEnd);
  for (const auto& [name, value] : headers) {
    if (!IsName(name)) {
      return absl::InvalidArgumentError("bad header name \"" + absl::CHexEscape(name) +
                                        "\": use printable ASCII with no space or colon");
    }
    if (value.find_first_of(kLineEnd) != std::string::npos) {
      return absl::InvalidArgumentError("the value of header " + name + " has a CR or LF");
    }
    block.append(name).append(": ").append(value).append(kLineEnd);
  }
  block.append(kLineEnd);
  if (block.size() > kMaxHeadersSize) {
    return absl::InvalidArgumentError("the headers take " + std::to_string(block.size()) +
                                      " bytes; the limit is " + std::to_string(kMaxHeadersSize));
  }
  return block;
}

std::vector<std::pair<std::string_view, std::string_view>> DecodeHeaders(std::string_view block) {
  std::vector<std::pair<std::string_view, std::string_view>> headers;
  for (size_t end = block.find(kLineEnd); end != std::string_view::npos;) {
    block.remove_prefix(end + kLineEnd.size());
    end = block.find(kLineEnd);
    const std::string_view line = block.substr(0, end);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || colon == 0) continue;
    std::string_view value = line.substr(colon + 1);
    if (value.starts_with(' ')) value.remove_prefix(1);
    headers.emplace_back(line.substr(0, colon), value);
  }
  return headers;
}

int HeadersStatus(std::string_view block) {
  if (!block.starts_with(kVersion) || !block.substr(kVersion.size()).starts_with(' ')) return 0;
  block.remove_prefix(kVersion.size() + 1);
  int status = 0;
  std::from_chars(block.data(), block.data() + block.size(), status);
  return status;
}

}  // namespace xrcbus::proto
