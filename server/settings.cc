#include "server/settings.h"

#include <grp.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/files.h"
#include "server/units.h"

namespace xrcbus::server {
namespace {

using core::Cat;
using core::Quote;
using Shape = Binding::Shape;

// A member of Config, or of the options inside it.
template <typename T>
class Field {
 public:
  // NOLINTBEGIN(google-explicit-constructor): the table names members directly.
  Field(T Config::* member) : own_(member) {}
  Field(T broker::Options::* member) : broker_(member) {}
  Field(T nats::Options::* member) : nats_(member) {}
  Field(T core::PathOptions::* member) : path_(member) {}
  // NOLINTEND(google-explicit-constructor)

  auto& In(auto& config) const {
    if (broker_ != nullptr) return config.broker.*broker_;
    if (path_ != nullptr) return config.broker.path.*path_;
    return nats_ != nullptr ? config.nats.*nats_ : config.*own_;
  }

 private:
  T Config::* own_ = nullptr;
  T broker::Options::* broker_ = nullptr;
  T nats::Options::* nats_ = nullptr;
  T core::PathOptions::* path_ = nullptr;
};

template <typename T>
Binding Scalar(Shape shape, std::string_view placeholder, Field<T> field,
               absl::StatusOr<T> (*parse)(std::string_view), std::string (*format)(T)) {
  return {shape, placeholder,
          [=](const Values& values, Config& config) {
            const absl::StatusOr<T> value = parse(values.front());
            if (value.ok()) field.In(config) = *value;
            return value.status();
          },
          [=](const Config& config) { return Values{format(field.In(config))}; }};
}

Binding Count(Field<size_t> field) {
  return Scalar<size_t>(Shape::kNumber, "N", field, ParseCount, [](size_t n) { return Cat(n); });
}

Binding Size(Field<size_t> field) {
  return Scalar(Shape::kText, "SIZE", field, ParseSize, FormatSize);
}

Binding Time(Field<core::Duration> field) {
  return Scalar(Shape::kText, "TIME", field, ParseTime, FormatTime);
}

absl::StatusOr<bool> ParseSwitch(std::string_view text) {
  if (bool on = false; absl::SimpleAtob(std::string(text), &on)) return on;
  return absl::InvalidArgumentError(Cat(Quote(text), " is neither true nor false"));
}

Binding Switch(Field<bool> field) {
  return Scalar<bool>(Shape::kSwitch, "", field, ParseSwitch,
                      [](bool on) { return std::string(on ? "true" : "false"); });
}

Binding Text(std::string_view placeholder, Field<std::string> field) {
  return {Shape::kText, placeholder,
          [=](const Values& values, Config& config) {
            field.In(config) = values.front();
            return absl::OkStatus();
          },
          [=](const Config& config) { return Values{field.In(config)}; }};
}

Binding File(Field<std::string> field) {
  Binding binding = Text("PATH", field);
  binding.shape = Shape::kPath;
  return binding;
}

Values SplitAtCommas(const Values& values) {
  Values items;
  for (const std::string& value : values) {
    for (const absl::string_view item : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      items.emplace_back(absl::StripAsciiWhitespace(item));
    }
  }
  return items;
}

Binding List(std::string_view placeholder, Field<Values> field) {
  return {Shape::kList, placeholder,
          [=](const Values& values, Config& config) {
            field.In(config) = SplitAtCommas(values);
            return absl::OkStatus();
          },
          [=](const Config& config) { return field.In(config); }};
}

absl::StatusOr<nats::Nkey> ReadNkey(const std::string& path, bool with_jwt) {
  XRCBUS_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  absl::StatusOr<nats::Nkey> key = nats::Nkey::Parse(text);
  if (key.ok() && key->jwt().empty() != with_jwt) return key;
  const std::string why = !key.ok()  ? Cat(key.status())
                          : with_jwt ? "it has no JWT; give a seed alone as --uplink-nkey-file"
                                     : "it has a JWT; give it as --uplink-credentials-file";
  return absl::InvalidArgumentError(Cat("cannot use ", core::Printable(path), ": ", why));
}

// The file is checked now, and read again whenever the key is needed.
Binding NkeyFile(Field<std::string> path, Field<nats::Options::KeySource> source, bool with_jwt) {
  return {Shape::kPath, "PATH",
          [=](const Values& values, Config& config) {
            const std::string file = path.In(config) = values.front();
            source.In(config) = nullptr;
            if (file.empty()) return absl::OkStatus();
            source.In(config) = [file, with_jwt] { return ReadNkey(file, with_jwt); };
            return ReadNkey(file, with_jwt).status();
          },
          [=](const Config& config) { return Values{path.In(config)}; }};
}

Binding SecretFile(Field<std::string> path, Field<std::string> secret) {
  return {Shape::kPath, "PATH",
          [=](const Values& values, Config& config) {
            path.In(config) = values.front();
            const absl::StatusOr<std::string> read =
                values.front().empty() ? std::string() : ReadSecret(values.front());
            if (read.ok()) secret.In(config) = *read;
            return read.status();
          },
          [=](const Config& config) { return Values{path.In(config)}; }};
}

absl::Status SetTransports(const Values& values, Config& config) {
  broker::Options& options = config.broker;
  options.allow_xrc = options.allow_rc = options.allow_tcp = false;
  for (const std::string& item : SplitAtCommas(values)) {
    const std::string name = absl::AsciiStrToLower(item);
    if (name != "xrc" && name != "rc" && name != "tcp") {
      return absl::InvalidArgumentError(Cat(Quote(item), " is not xrc, rc or tcp"));
    }
    (name == "xrc"  ? options.allow_xrc
     : name == "rc" ? options.allow_rc
                    : options.allow_tcp) = true;
  }
  return absl::OkStatus();
}

Values GetTransports(const Config& config) {
  Values names;
  if (config.broker.allow_xrc) names.emplace_back("xrc");
  if (config.broker.allow_rc) names.emplace_back("rc");
  if (config.broker.allow_tcp) names.emplace_back("tcp");
  return names;
}

absl::Status SetCpus(const Values& values, Config& config) {
  config.broker.cpus.clear();
  for (const std::string& item : SplitAtCommas(values)) {
    const size_t dash = item.find('-');
    const absl::StatusOr<size_t> first = ParseCount(item.substr(0, dash));
    const absl::StatusOr<size_t> last =
        dash == item.npos ? first : ParseCount(item.substr(dash + 1));
    if (!first.ok() || !last.ok() || *first > *last || *last >= CPU_SETSIZE) {
      return absl::InvalidArgumentError(
          Cat(Quote(item), " is not a CPU below ", CPU_SETSIZE, ", or a range of them as in 4-7"));
    }
    for (size_t cpu = *first; cpu <= *last; ++cpu) config.broker.cpus.push_back(cpu);
  }
  return absl::OkStatus();
}

Values GetCpus(const Config& config) {
  Values items;
  items.reserve(config.broker.cpus.size());
  for (const size_t cpu : config.broker.cpus) items.push_back(Cat(cpu));
  return items;
}

absl::Status SetLocalGroup(const Values& values, Config& config) {
  const std::string& name = config.local_group = values.front();
  config.broker.local_group.reset();
  if (name.empty()) return absl::OkStatus();
  // Only the main thread looks up groups.
  if (const group* entry = getgrnam(name.c_str())) {
    config.broker.local_group = entry->gr_gid;
  } else if (auto id = ParseCount(name); id.ok() && *id < std::numeric_limits<gid_t>::max()) {
    config.broker.local_group = static_cast<gid_t>(*id);
  } else {
    return absl::NotFoundError(Cat("this host has no group ", Quote(name), "; see getent group"));
  }
  return absl::OkStatus();
}

Values GetLocalGroup(const Config& config) { return {config.local_group}; }

absl::StatusOr<std::optional<int>> ParseTos(std::string_view text) {
  if (text.empty()) return std::nullopt;
  if (int tos = 0; absl::SimpleAtoi(std::string(text), &tos)) return tos;
  return absl::InvalidArgumentError(Cat(Quote(text), " is not a whole number from 0 to 255"));
}

std::string FormatTos(std::optional<int> tos) { return tos ? Cat(*tos) : ""; }

// In the order of broker::LogLevel.
constexpr std::array<std::string_view, 4> kLevelNames = {"debug", "info", "warning", "error"};

absl::StatusOr<broker::LogLevel> ParseLevel(std::string_view text) {
  const std::string name = absl::AsciiStrToLower(std::string(text));
  const auto* found = std::ranges::find(kLevelNames, name == "warn" ? "warning" : name);
  if (found == kLevelNames.end()) {
    return absl::InvalidArgumentError(Cat(Quote(text), " is not debug, info, warning or error"));
  }
  return static_cast<broker::LogLevel>(found - kLevelNames.begin());
}

std::string FormatLevel(broker::LogLevel level) {
  return std::string(kLevelNames.at(static_cast<size_t>(level)));
}

std::vector<Setting> MakeSettings() {
  using Broker = broker::Options;
  using Nats = nats::Options;
  using Path = core::PathOptions;
  std::vector<Setting> settings;
  std::string_view group;
  const auto add = [&](std::string_view name, Binding binding, std::string_view help) {
    settings.push_back({name, group, help, std::move(binding)});
  };

  group = "Listening";
  add("listen", List("ADDR:PORT", &Broker::listen),
      "Where clients connect, over RDMA or TCP; may be repeated. Loopback is the software device, "
      "0.0.0.0 or [::] is that and every card, and port 0 takes a free one");
  add("transports", {Shape::kList, "LIST", SetTransports, GetTransports},
      "What may carry data. With xrc alone, a client that would fall back is refused");
  add("tcp-listen", List("ADDR:PORT", &Broker::tcp_listen),
      "Where TCP clients connect instead, as they must where iWARP holds the port of --listen");
  add("local-group", {Shape::kText, "GROUP", SetLocalGroup, GetLocalGroup},
      "Unix group whose members may connect over loopback, besides the broker's own user");
  add("allow-anonymous", Switch(&Broker::allow_anonymous),
      "With no users, let anyone who can connect do anything, and allow listeners beyond loopback");
  add("http-listen", Text("ADDR:PORT", &Config::http_listen),
      "Where to serve /metrics, /healthz and /stats");

  group = "Fabric";
  add("tos", Scalar<std::optional<int>>(Shape::kText, "N", &Path::tos, ParseTos, FormatTos),
      "IP type-of-service byte of what the broker sends, 0 to 255; without it, each client's");
  add("mtu",
      Scalar<size_t>(Shape::kNumber, "N", &Path::mtu, ParseSize, [](size_t n) { return Cat(n); }),
      "The largest path MTU: 256, 512, 1024, 2048 or 4096. A smaller port at either end lowers it");
  add("ack-timeout", Time(&Path::ack_timeout),
      "How long a packet waits for its acknowledgement before it is sent again");

  group = "Threads";
  add("shards", Count(&Broker::shards), "Routing threads, up to 256. Order holds within a shard");
  add("shard-tokens", Count(&Broker::shard_tokens),
      "How many leading tokens of a subject choose its shard; 0 is all");
  add("cpus", {Shape::kList, "LIST", SetCpus, GetCpus, /*numbers=*/true},
      "Pin the shards to these CPUs, one each in turn, as in 2,4-7");
  add("spin", Time(&Broker::spin), "How long an idle shard polls before it sleeps, or forever");

  group = "Memory";
  add("max-payload", Size(&Broker::max_payload), "The largest message, up to 1GiB");
  add("retain", Size(&Broker::retain_bytes), "Messages kept for replay");
  add("subject-cache", Size(&Broker::subject_cache_bytes), "Last values and cached matches");
  add("conflation", Size(&Broker::conflation_bytes), "Latest values held for slow subscribers");
  add("backlog", Size(&Broker::backlog_bytes), "Messages that wait for subscribers");
  add("reassembly", Size(&Broker::reassembly_bytes), "Large messages that are still arriving");
  add("subscription-memory", Size(&Broker::subscription_bytes), "Subscriptions and their index");
  add("gateway-memory", Size(&Broker::gateway_bytes), "Buffers of NATS clients and older peers");
  add("large-memory", Size(&Broker::large_bytes),
      "Registered memory, on each device, that large messages are read into. 0 sends them in "
      "frames");
  add("spool", Size(&Broker::spool_bytes),
      "Disk for subscribers that are behind, or half of what is free if that is less. When it is "
      "full, their publishers wait");
  Binding spool_directory = Text("PATH", &Broker::spool_directory);
  spool_directory.shape = Shape::kPath;
  add("spool-dir", std::move(spool_directory),
      "Where the spool's unnamed file is; /var/tmp if empty");
  add("frame-size", Size(&Broker::frame_size), "One RDMA send, from 4KiB to 16KiB");
  add("receive-buffers", Count(&Broker::receive_buffers),
      "Registered frames in each receive queue of a shard; 0 chooses by shard count");
  add("send-buffers", Count(&Broker::send_buffers),
      "Registered frames in each shard's send pool; 0 chooses by shard count");

  group = "Store";
  Binding folder = Text("PATH", &Broker::data_directory);
  folder.shape = Shape::kPath;
  add("data-dir", folder, "Keep messages in this folder, through restarts and crashes");
  add("data-size", Size(&Broker::data_bytes),
      "The most that it keeps, or each of [[stores]] with no max-size");

  group = "Limits";
  add("max-clients", Count(&Broker::max_clients), "Connected clients");
  add("max-handshakes", Count(&Broker::max_handshakes), "Connections that have not said hello");
  add("max-subscriptions", Count(&Broker::max_subscriptions), "Subscriptions of one client");
  add("max-control", Size(&Broker::max_control_bytes), "One control message from a client");

  group = "Timeouts";
  add("handshake-timeout", Time(&Broker::handshake_timeout), "For a new connection's handshake");
  add("heartbeat-interval", Time(&Broker::heartbeat_interval), "Between heartbeats");
  add("heartbeat-timeout", Time(&Broker::heartbeat_timeout), "Silence that means a peer is gone");
  add("resume-window", Time(&Broker::resume_window),
      "How long a lost client's session waits for it to come back");
  add("drain-timeout", Time(&Broker::drain_timeout),
      "How long SIGTERM waits for subscribers to receive what was published");

  group = "NATS";
  add("nats-listen", Text("ADDR:PORT", &Nats::listen), "Where NATS clients connect, over TCP");
  add("nats-max-pending", Size(&Nats::max_pending_bytes),
      "The most output that waits in one connection; the rest waits in the log");
  add("nats-ping-interval", Time(&Nats::ping_interval), "Between PINGs to a NATS peer");
  add("nats-max-pings-out", Count(&Nats::max_pings_out), "Unanswered PINGs that end a connection");
  add("uplink", List("URL", &Nats::uplinks),
      "Join a NATS cluster as a leaf node, at nats-leaf://HOST:PORT; repeat for its other servers");
  add("uplink-user", Text("NAME", &Nats::uplink_user), "The leaf node's user");
  add("uplink-password-file", SecretFile(&Config::uplink_password_file, &Nats::uplink_password),
      "File that holds that user's password");
  add("uplink-token-file", SecretFile(&Config::uplink_token_file, &Nats::uplink_token),
      "File that holds the leaf node's token");
  add("uplink-credentials-file",
      NkeyFile(&Config::uplink_credentials_file, &Nats::uplink_credentials, /*with_jwt=*/true),
      "A .creds file, with the leaf node's JWT and seed");
  add("uplink-nkey-file",
      NkeyFile(&Config::uplink_nkey_file, &Nats::uplink_nkey, /*with_jwt=*/false),
      "File that holds the leaf node's NKey seed");
  add("uplink-export", List("PATTERN", &Nats::uplink_exports),
      "Only these subjects, and answers, go to the cluster; may be repeated");
  add("uplink-import", List("PATTERN", &Nats::uplink_imports),
      "Only these subjects, and answers, come from the cluster; may be repeated");
  add("uplink-retry", Time(&Nats::uplink_retry), "The longest wait between attempts to join");

  group = "TLS";
  add("tls-cert", File(&Config::tls_cert),
      "PEM certificate chain. With it the NATS listener and HTTP take only TLS");
  add("tls-key", File(&Config::tls_key), "That certificate's PEM key");
  add("tls-ca", File(&Config::tls_ca),
      "PEM authorities for the uplink to trust, in place of the system's. It then requires TLS");
  add("allow-plaintext", Switch(&Nats::allow_plaintext),
      "Let the NATS listener, HTTP and the uplink carry tokens beyond loopback without TLS");

  group = "Logging";
  add("log-level",
      Scalar<broker::LogLevel>(Shape::kText, "LEVEL", &Config::log_level, ParseLevel, FormatLevel),
      "debug, info, warning or error");
  add("log-limit", Count(&Config::log_limit),
      "Lines of one kind in 10 seconds, beyond which they are counted; 0 is no limit");
  return settings;
}

}  // namespace

const std::vector<Setting>& Settings() {
  static const auto* const kSettings = new std::vector<Setting>(MakeSettings());
  return *kSettings;
}

const Setting* FindSetting(std::string_view name) {
  const auto found = std::ranges::find(Settings(), name, &Setting::name);
  return found == Settings().end() ? nullptr : &*found;
}

}  // namespace xrcbus::server
