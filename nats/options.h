// Everything that can be set on the NATS listener and the uplink.

#ifndef XRCBUS_NATS_OPTIONS_H_
#define XRCBUS_NATS_OPTIONS_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/net/address.h"
#include "core/net/tls.h"
#include "nats/nkey.h"

namespace xrcbus::nats {

struct Options {
  // ADDRESS[:PORT] for NATS clients; the port is 4222 unless given, and 0 takes a free one. Empty
  // listens nowhere.
  std::string listen;

  // nats-leaf://HOST[:PORT] of servers in one NATS cluster. One is used at a time, and the others
  // when it fails. A URL carries no credentials, so it is safe to log. None means no uplink.
  std::vector<std::string> uplinks;
  // What the cluster's leaf-node listener asks for: a user and password, a token, or nothing.
  std::string uplink_user;
  std::string uplink_password;
  std::string uplink_token;
  // The longest wait between attempts to reach the cluster.
  core::Duration uplink_retry = std::chrono::seconds(2);

  // The most output that waits for one TCP connection. Further messages wait in the broker's log.
  size_t max_pending_bytes = size_t{64} << 20;
  // A peer is sent a PING this often, and is stale when `max_pings_out` go unanswered.
  core::Duration ping_interval = std::chrono::seconds(30);
  size_t max_pings_out = 2;

  // For a cluster that asks for a signature: a JWT with its key, or a key alone. They are read for
  // each attempt to join, so that a renewed file is used.
  using KeySource = std::function<absl::StatusOr<Nkey>()>;
  KeySource uplink_credentials;
  KeySource uplink_nkey;
  // Patterns for the subjects that may go up, and come down. With none, all may.
  std::vector<std::string> uplink_exports;
  std::vector<std::string> uplink_imports;

  // With a certificate the listener requires TLS. The uplink needs these to speak TLS at all.
  std::shared_ptr<const core::Certificates> certificates;
  // Lets the uplink join a server beyond loopback that has no TLS.
  bool allow_plaintext = false;
  // After a move to another server, how long the uplink waits for the last one to drop its link.
  core::Duration eviction_wait = std::chrono::seconds(2);

  // Whether there is anything to start.
  bool enabled() const { return !listen.empty() || !uplinks.empty(); }
};

// Says which setting is wrong. It opens no socket, and never quotes a credential.
absl::Status CheckOptions(const Options& options);

// An uplink with this scheme, or with authorities of its own, joins no server without TLS.
inline constexpr std::string_view kTlsScheme = "tls://";

// Where `listen`, and one of `uplinks`, point.
absl::StatusOr<core::HostPort> ParseListenAddress(std::string_view text);
absl::StatusOr<core::HostPort> ParseUplinkUrl(std::string_view url);

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_OPTIONS_H_
