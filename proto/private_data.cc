#include "proto/private_data.h"

#include <cstring>

#include "absl/strings/str_cat.h"

namespace xrcbus::proto {
namespace {

constexpr std::string_view kMagic = "XRCB";
constexpr size_t kMaxRejectSize = 148;

template <typename T>
std::string Encode(const T& fixed) {
  return std::string(kMagic).append(reinterpret_cast<const char*>(&fixed), sizeof fixed);
}

// Takes the magic and `fixed` from the front of `data`.
template <typename T>
bool Decode(std::string_view& data, T& fixed) {
  if (!data.starts_with(kMagic) || data.size() < kMagic.size() + sizeof fixed) return false;
  std::memcpy(&fixed, data.data() + kMagic.size(), sizeof fixed);
  data.remove_prefix(kMagic.size() + sizeof fixed);
  return true;
}

}  // namespace

static_assert(sizeof(Greeting) == 8);

std::string EncodeGreeting(const Greeting& greeting) { return Encode(greeting); }

absl::StatusOr<std::optional<Greeting>> DecodeGreeting(std::string_view data) {
  if (data.find_first_not_of('\0') == std::string_view::npos) return std::nullopt;
  Greeting greeting;
  if (!Decode(data, greeting)) return absl::FailedPreconditionError("the peer is not xrcbus");
  if (greeting.oldest_version > kProtocolVersion || greeting.newest_version < kProtocolVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "protocol version mismatch: one end speaks ", greeting.oldest_version, " to ",
        greeting.newest_version, " and the other ", kProtocolVersion, "; upgrade the older"));
  }
  return greeting;
}

std::string EncodeRefusal(const Refusal& refusal) {
  return (Encode(refusal.retry_after_ms) + refusal.reason).substr(0, kMaxRejectSize);
}

std::optional<Refusal> DecodeRefusal(std::string_view data) {
  Refusal refusal;
  if (!Decode(data, refusal.retry_after_ms)) return std::nullopt;
  refusal.reason = data.substr(0, data.find('\0'));
  return refusal;
}

}  // namespace xrcbus::proto
