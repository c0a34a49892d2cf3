// A seal is one more token, which a broker with users adds to a request's reply subject when that
// is in an inbox. It says who asked, and shows that the request was made, so the broker need
// remember nothing to route the answer, even after a restart:
//
//     _INBOX.a.1        as the requester sends it, and gets the answer
//     _INBOX.a.1.~SEAL  as responders see it, and answer
//
// SEAL is hexadecimal: the requester's tag (8 digits), a MAC of the reply subject under a key from
// its token (16), and a number that puts both subjects on one shard (4). A request's expiry is
// repeated after that, since it must stay at the end.

#ifndef XRCBUS_BROKER_COMMON_REPLY_SEAL_H_
#define XRCBUS_BROKER_COMMON_REPLY_SEAL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "broker/common/access.h"
#include "core/base/subject.h"
#include "core/net/token_key.h"

namespace xrcbus::broker {

// The most that a seal adds, with its dot.
inline constexpr size_t kLongestSeal = 55;

struct Sealed {
  std::string_view reply;  // Without the seal.
  uint32_t requester = 0;  // A user's tag, or zero for the uplink.
  uint64_t mac = 0;
};

// Nothing, unless `subject` has the form of a sealed one. Anyone can write that form.
std::optional<Sealed> ReadSeal(std::string_view subject);

// What a subscriber's interest must also cover elsewhere in a cluster, where answers still have
// their seals. Empty if `pattern` needs nothing more.
std::string SealedPattern(std::string_view pattern);

// The keys of a broker's users. It is for one thread at a time.
class Sealer {
 public:
  explicit Sealer(core::Sharding sharding) : sharding_(sharding) {}

  void SetUsers(const std::vector<User>& users);
  std::string Seal(const User& requester, std::string_view reply);
  // Whether it was made with a token that its requester still has.
  bool IsGenuine(const Sealed& sealed);

 private:
  struct Key {
    std::string token;
    core::SealKey mac;
  };

  const core::Sharding sharding_;
  std::unordered_map<uint32_t, std::vector<Key>> keys_;  // By tag.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_COMMON_REPLY_SEAL_H_
