#include "broker/common/reply_seal.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/expiry.h"

namespace xrcbus::broker {
namespace {

constexpr std::string_view kSealStart = ".~";
constexpr size_t kTagDigits = 8;
constexpr size_t kMacDigits = 16;
constexpr size_t kShardDigits = 4;
constexpr size_t kSealSize = kSealStart.size() + kTagDigits + kMacDigits + kShardDigits;
static_assert(kLongestSeal == kSealSize + proto::kExpirySize);

// The uplink's key changes with the users, and its requests may be older than a few reloads.
constexpr size_t kUplinkKeys = 8;

template <typename Number>
bool ReadHex(std::string_view digits, Number& number) {
  return std::from_chars(digits.begin(), digits.end(), number, 16).ptr == digits.end();
}

}  // namespace

std::optional<Sealed> ReadSeal(std::string_view subject) {
  if (!subject.starts_with(core::kInboxPrefix)) return std::nullopt;
  Sealed sealed = {.reply = subject.substr(0, subject.rfind('.'))};
  const std::string_view seal = subject.substr(sealed.reply.size());
  if (sealed.reply.size() <= core::kInboxPrefix.size() || !seal.starts_with(kSealStart) ||
      (seal.size() != kSealSize && seal.size() != kLongestSeal) ||
      !ReadHex(seal.substr(kSealStart.size(), kTagDigits), sealed.requester) ||
      !ReadHex(seal.substr(kSealStart.size() + kTagDigits, kMacDigits), sealed.mac)) {
    return std::nullopt;
  }
  return sealed;
}

std::string SealedPattern(std::string_view pattern) {
  if (!pattern.starts_with(core::kInboxPrefix) || pattern.ends_with(".>")) return "";
  return std::string(pattern) + ".*";
}

void Sealer::SetUsers(const std::vector<User>& users) {
  std::vector<Key> uplink = std::move(keys_[0]);
  keys_.clear();
  std::set<std::string> tokens;
  for (const User& user : users) {
    for (const std::string& token : {user.token, user.second_token}) {
      if (token.empty()) continue;
      keys_[user.tag()].push_back({token, core::SealKey(token)});
      tokens.insert(token);
    }
  }
  // The uplink has no token. All the users' together are a secret that outlives a restart too.
  const std::string all = absl::StrJoin(tokens, "\n") + "\nuplink";
  std::erase_if(uplink, [&](const Key& key) { return key.token == all; });
  if (uplink.size() == kUplinkKeys) uplink.pop_back();
  if (!tokens.empty()) uplink.insert(uplink.begin(), {all, core::SealKey(all)});
  keys_[0] = std::move(uplink);
}

std::string Sealer::Seal(const User& requester, std::string_view reply) {
  const uint32_t tag = requester.tag();
  uint64_t mac = 0;  // For a user that a reload has just removed.
  if (const auto found = keys_.find(tag); found != keys_.end() && !found->second.empty()) {
    const auto own = std::ranges::find(found->second, requester.token, &Key::token);
    mac = (own != found->second.end() ? *own : found->second.front()).mac.Of(reply);
  }
  std::string sealed;
  sealed.reserve(reply.size() + kLongestSeal);
  sealed.append(reply).append(kSealStart);
  absl::StrAppend(&sealed, absl::Hex(tag, absl::kZeroPad8), absl::Hex(mac, absl::kZeroPad16));
  // Unless --shard-tokens reaches as far as the seal, the first number will do.
  const size_t fixed = sealed.size();
  const size_t shard = sharding_.ShardOf(reply);
  for (uint32_t number = 0; number <= UINT16_MAX; ++number) {
    sealed.resize(fixed);
    absl::StrAppend(&sealed, absl::Hex(number, absl::kZeroPad4));
    sealed += proto::ExpiryOf(reply);
    if (sharding_.ShardOf(sealed) == shard) break;
  }
  return sealed;
}

bool Sealer::IsGenuine(const Sealed& sealed) {
  const auto found = keys_.find(sealed.requester);
  return found != keys_.end() && std::ranges::any_of(found->second, [&](Key& key) {
           return key.mac.Of(sealed.reply) == sealed.mac;
         });
}

}  // namespace xrcbus::broker
