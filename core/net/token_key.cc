#include "core/net/token_key.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>
#include <cstring>

#include "core/base/check.h"
#include "core/base/text.h"

namespace xrcbus::core {
namespace {

std::string Hmac(std::string_view key, std::string_view text) {
  // A client's thread may still be running when the program exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  XRCBUS_CHECK(HMAC(EVP_sha256(), key.empty() ? "" : key.data(), static_cast<int>(key.size()),
                    reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                    reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr);
  return digest;
}

}  // namespace

TokenKey::TokenKey(std::string_view token)
    : id_(Hmac(token, "xrcbus id").substr(0, kIdSize)),
      tls_key_(Hmac(token, "xrcbus tls")),
      proof_key_(Hmac(token, "xrcbus proof")) {}

std::string TokenKey::Proof(std::string_view end, const Exchange& exchange) const {
  return Hmac(proof_key_,
              Cat(end, exchange.client_nonce, exchange.broker_nonce, exchange.broker_address));
}

SealKey::SealKey(std::string_view token) : context_(nullptr, EVP_MAC_CTX_free) {
  const std::string key = Hmac(token, "xrcbus seal");
  EVP_MAC* const hmac = EVP_MAC_fetch(nullptr, OSSL_MAC_NAME_HMAC, nullptr);
  XRCBUS_CHECK(hmac != nullptr);
  context_.reset(EVP_MAC_CTX_new(hmac));
  EVP_MAC_free(hmac);
  std::string digest = OSSL_DIGEST_NAME_SHA2_256;
  const std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_end()};
  XRCBUS_CHECK(context_ != nullptr &&
               EVP_MAC_init(context_.get(), reinterpret_cast<const unsigned char*>(key.data()),
                            key.size(), parameters.data()) == 1);
}

uint64_t SealKey::Of(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest;
  size_t size = 0;
  XRCBUS_CHECK(EVP_MAC_init(context_.get(), nullptr, 0, nullptr) == 1 &&
               EVP_MAC_update(context_.get(), reinterpret_cast<const unsigned char*>(text.data()),
                              text.size()) == 1 &&
               EVP_MAC_final(context_.get(), digest.data(), &size, digest.size()) == 1);
  uint64_t mac = 0;
  std::memcpy(&mac, digest.data(), sizeof mac);
  return mac;
}

bool IsSameSecret(std::string_view offered, std::string_view secret) {
  return offered.size() == secret.size() &&
         CRYPTO_memcmp(offered.data(), secret.data(), secret.size()) == 0;
}

}  // namespace xrcbus::core
