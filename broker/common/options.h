// Everything that can be set on a broker. Each size is a total for the broker.

#ifndef XRCBUS_BROKER_COMMON_OPTIONS_H_
#define XRCBUS_BROKER_COMMON_OPTIONS_H_

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "broker/common/access.h"
#include "broker/common/store_options.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/transport/path_options.h"

namespace xrcbus::broker {

using core::Logger;
using core::LogLevel;

struct Options {
  static constexpr size_t kMiB = size_t{1} << 20;

  // ADDRESS:PORT. Port 0 takes a free one.
  std::vector<std::string> listen = {"127.0.0.1:7411"};
  // The group whose members may also connect over a loopback address.
  std::optional<gid_t> local_group;
  bool allow_xrc = true;
  // Without it, a client that would fall back is refused, unless it only asks for stats.
  bool allow_rc = true;
  core::PathOptions path;

  size_t shards = 1;        // 1 to 256.
  size_t shard_tokens = 1;  // Zero is all.
  // How long an idle shard spins before it sleeps. Duration::max() never sleeps.
  core::Duration spin = std::chrono::microseconds(50);
  // Shard i runs only on cpus[i % cpus.size()]. With none, the kernel places them.
  std::vector<size_t> cpus;

  size_t frame_size = 16384;  // 4 KiB to 16 KiB.
  // Registered frames in each shard's receive queues and send pool. Zero chooses by shard count.
  size_t receive_buffers = 0;
  size_t send_buffers = 0;

  size_t max_payload = 8 * kMiB;  // Up to 1 GiB.
  size_t retain_bytes = 64 * kMiB;
  size_t subject_cache_bytes = 384 * kMiB;  // Last values and cached matches.
  size_t conflation_bytes = 64 * kMiB;
  size_t backlog_bytes = 512 * kMiB;  // What waits for subscribers.
  size_t reassembly_bytes = 128 * kMiB;

  size_t max_clients = 4096;
  size_t max_handshakes = 256;
  size_t max_subscriptions = 131072;  // For each client.
  size_t max_control_bytes = 16384;   // One control message from a client.

  core::Duration handshake_timeout = std::chrono::seconds(10);
  core::Duration heartbeat_interval = std::chrono::seconds(1);
  core::Duration heartbeat_timeout = std::chrono::seconds(10);
  core::Duration resume_window = std::chrono::seconds(60);
  core::Duration drain_timeout = std::chrono::seconds(5);

  // With none, whoever is admitted may do anything: see allow_anonymous.
  std::vector<User> users;
  Logger log = [](LogLevel, std::string_view, const std::string&) {};

  size_t subscription_bytes = 512 * kMiB;  // Subscriptions and their index.
  size_t gateway_bytes = 256 * kMiB;       // Buffers of NATS connections and older peers.
  // Disk for what subscribers that are behind still need: this, or half of what is free.
  size_t spool_bytes = 4096 * kMiB;
  std::string spool_directory;  // Empty is /var/tmp.

  bool allow_tcp = true;
  // ADDRESS:PORT for TCP clients, if they are not to share those of `listen`.
  std::vector<std::string> tcp_listen;
  // With no users, admits anyone who can connect, and not only this process's Unix user and
  // `local_group`.
  bool allow_anonymous = false;

  std::string data_directory;             // Empty keeps nothing on disk.
  size_t data_bytes = kDefaultStoreSize;  // For each store whose max_size is zero.
  std::vector<StoreOptions> stores;       // With none, one store has every subject.

  // On each device, registered as needed for large messages. Zero sends them all in frames.
  size_t large_bytes = 512 * kMiB;
};

// The credit that each of a client's streams starts with.
inline constexpr uint32_t kFirstWindow = 8;
// The frames in each of a shard's receive queues.
size_t ReceiveBuffers(const Options& options);
// The credit, on each stream, of a publisher that is not held back.
uint32_t PublisherWindow(const Options& options);

// The stores that a data directory has, with their sizes filled in.
std::vector<StoreOptions> StoresOf(const Options& options);

// Says which setting is out of range, by the name of its flag.
absl::Status CheckOptions(const Options& options);

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_COMMON_OPTIONS_H_
