#include "broker/common/options.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/net/address.h"
#include "proto/frame.h"

namespace xrcbus::broker {
namespace {

using core::Cat;
using core::Duration;
using std::chrono::milliseconds;

constexpr size_t kKiB = size_t{1} << 10;
constexpr size_t kGiB = size_t{1} << 30;
constexpr size_t kTiB = size_t{1} << 40;
// Welcome carries times as 32-bit milliseconds.
constexpr Duration kLongestTime = std::chrono::hours(24);

std::string Count(size_t count) { return Cat(count); }

std::string Size(size_t bytes) {
  for (const char* unit : {" bytes", " KiB", " MiB", " GiB"}) {
    if (bytes == 0 || bytes % kKiB != 0) return Cat(bytes, unit);
    bytes /= kKiB;
  }
  return Cat(bytes, " TiB");
}

std::string Time(Duration time) {
  return time == Duration::max() ? "forever" : absl::FormatDuration(absl::FromChrono(time));
}

// Keeps the first complaint. Each opens with the flag of the setting to change.
class Checker {
 public:
  void Require(bool holds, std::string_view flag, std::string_view complaint) {
    if (!holds) status_.Update(absl::InvalidArgumentError(Cat(flag, " ", complaint)));
  }

  template <typename T>
  void Range(std::string_view flag, std::string (*show)(T), T value, std::type_identity_t<T> least,
             std::type_identity_t<T> most) {
    Require(least <= value && value <= most, flag,
            Cat("is ", show(value), "; it must be from ", show(least), " to ", show(most)));
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

void CheckListeners(const Options& options, Checker& check) {
  check.Require(!options.listen.empty(), "--listen", "needs at least one address");
  for (const std::string& address : options.listen) {
    const absl::Status parsed = core::ParseHostPort(address).status();
    check.Require(parsed.ok(), "--listen", Cat("is not ADDRESS:PORT: ", parsed));
  }
  for (const std::string& address : options.tcp_listen) {
    const absl::Status parsed = core::ParseHostPort(address).status();
    check.Require(parsed.ok(), "--tcp-listen", Cat("is not ADDRESS:PORT: ", parsed));
    check.Require(options.allow_tcp, "--tcp-listen", "needs tcp among --transports too");
  }
  check.Require(options.allow_xrc || options.allow_rc || options.allow_tcp, "--transports",
                "must allow xrc, rc or tcp");
}

void CheckMemory(const Options& options, Checker& check) {
  check.Range("--frame-size", Size, options.frame_size, proto::kBaselineFrameSize,
              proto::kMaxFrameSize);
  constexpr size_t kFewestBuffers = 2;
  constexpr size_t kMostBuffers = 16384;
  if (options.receive_buffers != 0) {
    check.Range("--receive-buffers", Count, options.receive_buffers, kFewestBuffers, kMostBuffers);
  }
  if (options.send_buffers != 0) {
    check.Range("--send-buffers", Count, options.send_buffers, kFewestBuffers, kMostBuffers);
  }
  check.Range("--max-payload", Size, options.max_payload, 1, kGiB);
  check.Range("--retain", Size, options.retain_bytes, 0, kTiB);
  check.Range("--subject-cache", Size, options.subject_cache_bytes, 0, kTiB);
  check.Range("--conflation", Size, options.conflation_bytes, 0, kTiB);
  check.Range("--backlog", Size, options.backlog_bytes, 1, kTiB);
  check.Range("--reassembly", Size, options.reassembly_bytes, 1, kTiB);
  check.Range("--subscription-memory", Size, options.subscription_bytes, Options::kMiB, kTiB);
  check.Range("--spool", Size, options.spool_bytes, 0, 256 * kTiB);
  check.Range("--gateway-memory", Size, options.gateway_bytes, Options::kMiB, kTiB);
  check.Range("--large-memory", Size, options.large_bytes, 0, kTiB);
  const auto holds_a_payload = [&](std::string_view flag, size_t bytes) {
    check.Require(bytes >= options.max_payload, flag,
                  Cat("is ", Size(bytes), ", too small for one message of --max-payload (",
                      Size(options.max_payload), "); raise the first or lower the second"));
  };
  holds_a_payload("--backlog", options.backlog_bytes);
  holds_a_payload("--reassembly", options.reassembly_bytes);
}

void CheckTimes(const Options& options, Checker& check) {
  if (options.spin != Duration::max()) {
    check.Range("--spin", Time, options.spin, Duration::zero(), kLongestTime);
  }
  check.Range("--handshake-timeout", Time, options.handshake_timeout, milliseconds(1),
              kLongestTime);
  check.Range("--heartbeat-interval", Time, options.heartbeat_interval, milliseconds(1),
              kLongestTime);
  check.Range("--heartbeat-timeout", Time, options.heartbeat_timeout, milliseconds(1),
              kLongestTime);
  check.Require(
      options.heartbeat_timeout > options.heartbeat_interval, "--heartbeat-timeout",
      Cat("is ", Time(options.heartbeat_timeout), "; it must be longer than --heartbeat-interval (",
          Time(options.heartbeat_interval), ")"));
  check.Range("--resume-window", Time, options.resume_window, Duration::zero(), kLongestTime);
  check.Range("--drain-timeout", Time, options.drain_timeout, Duration::zero(), kLongestTime);
}

}  // namespace

size_t ReceiveBuffers(const Options& options) {
  if (options.receive_buffers != 0) return options.receive_buffers;
  return std::clamp<size_t>(256 / options.shards, 16, 128);
}

uint32_t PublisherWindow(const Options& options) {
  return std::clamp<uint32_t>(ReceiveBuffers(options) / 2, kFirstWindow, 32);
}

std::vector<StoreOptions> StoresOf(const Options& options) {
  std::vector<StoreOptions> stores = options.stores;
  if (stores.empty()) stores.push_back({.max_size = 0});
  for (StoreOptions& store : stores) {
    if (store.max_size == 0) store.max_size = options.data_bytes;
  }
  return stores;
}

absl::Status CheckOptions(const Options& options) {
  if (options.data_bytes < kMinStoreSize)
    return absl::InvalidArgumentError("--data-size must be at least 1MiB");
  if (!options.stores.empty() && options.data_directory.empty())
    return absl::InvalidArgumentError(
        "[[stores]] tables need a data-dir, above them or as --data-dir");
  if (absl::Status stores = CheckStores(StoresOf(options)); !stores.ok()) return stores;
  constexpr size_t kMostTokens = 512;  // Of a subject of 1,024 bytes.
  constexpr size_t kMostClients = size_t{1} << 20;
  // A subscription with the longest pattern and queue name must fit.
  constexpr size_t kLeastControlBytes = 4 * kKiB;

  Checker check;
  CheckListeners(options, check);
  check.Range("--shards", Count, options.shards, 1, proto::kMaxShards);
  check.Range("--shard-tokens", Count, options.shard_tokens, 0, kMostTokens);
  CheckMemory(options, check);
  check.Range("--max-clients", Count, options.max_clients, 1, kMostClients);
  check.Range("--max-handshakes", Count, options.max_handshakes, 1, kMostClients);
  check.Range("--max-subscriptions", Count, options.max_subscriptions, 1, UINT32_MAX);
  check.Range("--max-control", Size, options.max_control_bytes, kLeastControlBytes, Options::kMiB);
  CheckTimes(options, check);
  XRCBUS_RETURN_IF_ERROR(check.status());
  XRCBUS_RETURN_IF_ERROR(core::CheckPathOptions(options.path));
  return CheckUsers(options.users);
}

}  // namespace xrcbus::broker
