// What both ends derive from a token, so that the token itself never crosses the wire.
// docs/protocol.md gives each formula.

#ifndef XRCBUS_CORE_NET_TOKEN_KEY_H_
#define XRCBUS_CORE_NET_TOKEN_KEY_H_

#include <openssl/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace xrcbus::core {

// A broker's refusal, whose words an SDK with a token relies on to recognize an older broker.
inline constexpr char kNoToken[] = "this broker needs a token, and none was given";

class TokenKey {
 public:
  static constexpr size_t kIdSize = 16;
  static constexpr size_t kNonceSize = 32;

  // What a proof is about. Each nonce has kNonceSize bytes.
  struct Exchange {
    std::string client_nonce;
    std::string broker_nonce;
    std::string broker_address;  // ADDRESS:PORT, so that a proof is of no use to a relay.
  };

  explicit TokenKey(std::string_view token);

  // Names the token in public.
  const std::string& id() const { return id_; }
  // The pre-shared key of a TLS session.
  const std::string& tls_key() const { return tls_key_; }
  std::string ClientProof(const Exchange& exchange) const { return Proof("client", exchange); }
  std::string BrokerProof(const Exchange& exchange) const { return Proof("broker", exchange); }

 private:
  std::string Proof(std::string_view end, const Exchange& exchange) const;

  std::string id_;
  std::string tls_key_;
  std::string proof_key_;
};

// Gives short MACs under a key from a token, with no setup for each. For one thread at a time.
class SealKey {
 public:
  explicit SealKey(std::string_view token);

  uint64_t Of(std::string_view text);

 private:
  std::unique_ptr<EVP_MAC_CTX, void (*)(EVP_MAC_CTX*)> context_;
};

// Takes a time that does not depend on how much of `offered` is right.
bool IsSameSecret(std::string_view offered, std::string_view secret);

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_NET_TOKEN_KEY_H_
