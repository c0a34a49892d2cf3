#include "server/daemon.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "broker/broker.h"
#include "core/base/os.h"
#include "core/base/text.h"
#include "core/net/address.h"
#include "nats/service.h"
#include "server/config.h"
#include "server/heap.h"
#include "server/http_server.h"
#include "server/log.h"
#include "server/monitor.h"

namespace xrcbus::server {
namespace {

using broker::LogLevel;
using core::Cat;

// Tells systemd of a change of state, if it started this process as Type=notify.
void NotifySupervisor(std::string_view state) {
  const char* const variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view path = variable != nullptr ? variable : "";
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path.front() == '@') address.sun_path[0] = '\0';
  const core::Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), 0, reinterpret_cast<sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + path.size());
}

class Daemon {
 public:
  explicit Daemon(Config config)
      : config_(std::move(config)), log_(config_.log_level, config_.log_limit) {}

  absl::Status Start() {
    config_.broker.log = [this](LogLevel level, std::string_view topic, const std::string& line) {
      log_.Write(level, topic, line);
    };
    auto broker = broker::Broker::Start(config_.broker);
    if (!broker.ok()) return broker.status();
    broker_ = *std::move(broker);
    if (!config_.http_listen.empty()) {
      auto http = HttpServer::Start(config_.http_listen, broker_->pools().gateway,
                                    Monitor(*broker_, draining_),
                                    serves_tls() ? config_.certificates : nullptr);
      if (!http.ok()) return http.status();
      http_ = *std::move(http);
    }
    if (config_.nats.enabled()) {
      auto nats = nats::Service::Start(*broker_, config_.nats);
      if (!nats.ok()) return nats.status();
      nats_ = *std::move(nats);
    }
    Announce();
    return absl::OkStatus();
  }

  void Reload(const CommandLine& command_line) {
    const absl::StatusOr<Config> fresh = LoadConfig(command_line);
    const absl::Status applied = fresh.ok() ? ReplaceUsers(*fresh) : fresh.status();
    if (!applied.ok()) {
      return log_.Write(LogLevel::kError, "reload", Cat("nothing was changed: ", applied));
    }
    ReplaceCertificates(*fresh);
    config_.log_level = fresh->log_level;
    config_.log_limit = fresh->log_limit;
    log_.Configure(config_.log_level, config_.log_limit);
    for (const std::string& warning : fresh->warnings) Warn(warning);
    for (const Setting& setting : Settings()) {
      if (setting.binding.get(*fresh) == setting.binding.get(config_)) continue;
      log_.Write(LogLevel::kWarning, "reload", Cat("the new ", setting.name, " needs a restart"));
    }
    if (fresh->broker.stores != config_.broker.stores)
      log_.Write(LogLevel::kWarning, "reload", "the new [[stores]] need a restart");
    log_.Write(LogLevel::kInfo, "reload", Cat("users reloaded: ", fresh->broker.users.size()));
  }

  void Drain() {
    NotifySupervisor("STOPPING=1");
    draining_ = true;
    log_.Write(LogLevel::kInfo, "shutdown", "draining");
    if (nats_ != nullptr) nats_->Retire();
    broker_->Drain();
  }

  void Tick() {
    log_.Tick();
    ReturnFreeMemory(*broker_);
  }

 private:
  absl::Status ReplaceUsers(const Config& fresh) {
    // A file that is being rewritten is empty for a moment, and an empty file is valid.
    if (fresh.broker.users.empty() && broker_->access().requires_token()) {
      return absl::FailedPreconditionError(
          "the file has no users, which would admit clients with no token; restart the broker if "
          "that is meant");
    }
    // The listeners stay as they were started, whatever the file now says of them.
    if (!fresh.broker.users.empty() && !broker_->access().requires_token()) {
      if (const absl::Status hidden = CheckTokensHidden(config_); !hidden.ok())
        return absl::FailedPreconditionError(Cat("the first users need a restart: ", hidden));
    }
    return broker_->ReloadUsers(fresh.broker.users);
  }

  bool serves_tls() const { return !config_.tls_cert.empty(); }

  // Turning TLS on or off is left to a restart.
  void ReplaceCertificates(const Config& fresh) {
    if (config_.certificates == nullptr || fresh.certificates == nullptr ||
        fresh.tls_cert.empty() != config_.tls_cert.empty() ||
        fresh.tls_ca.empty() != config_.tls_ca.empty()) {
      return;
    }
    config_.certificates->Replace(*fresh.certificates);
    config_.tls_cert = fresh.tls_cert;
    config_.tls_key = fresh.tls_key;
    config_.tls_ca = fresh.tls_ca;
    log_.Write(LogLevel::kInfo, "reload", "certificates reloaded");
  }

  void WarnIfClear(const std::string& address) {
    if (serves_tls() || config_.broker.users.empty() || !IsBeyondLoopback(address)) return;
    Warn(Cat("tokens for ", address,
             " cross the network in the clear; give --tls-cert and --tls-key"));
  }

  void Warn(const std::string& line) { log_.Write(LogLevel::kWarning, "security", line); }

  // Scripts wait for these lines and read ports from them, so they have no prefix and no level.
  void Announce() {
    for (const std::string& warning : config_.warnings) Warn(warning);
    std::string lines;
    const auto add = [&](std::string_view what, const std::string& address, std::string_view may) {
      lines += Cat(what, address, "\n");
      if (!config_.broker.users.empty() || !IsBeyondLoopback(address)) return;
      Warn(Cat("no users are configured, so anyone who can reach ", address, " may ", may,
               "; add users with --add-user, and drop --allow-anonymous"));
    };
    if (nats_ != nullptr && !nats_->address().empty()) {
      add("serving NATS at ", nats_->address(), "publish and subscribe");
      WarnIfClear(nats_->address());
    }
    if (http_ != nullptr) {
      add("serving HTTP at ", http_->address(), "see the stats");
      WarnIfClear(http_->address());
    }
    for (const std::string& address : broker_->tcp_addresses()) {
      add("serving TCP at ", address, "publish and subscribe");
    }
    for (const std::string& address : broker_->addresses()) {
      add("listening on ", address, "publish and subscribe");
    }
    std::fputs(lines.c_str(), stderr);
    NotifySupervisor("READY=1");
  }

  // Each member uses those above it.
  Config config_;
  Log log_;
  std::atomic<bool> draining_ = false;
  std::unique_ptr<broker::Broker> broker_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<nats::Service> nats_;
};

}  // namespace

absl::Status Serve(const CommandLine& command_line, Config config) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  Daemon daemon(std::move(config));
  if (absl::Status started = daemon.Start(); !started.ok()) return started;
  constexpr timespec kTick = {.tv_sec = 5};
  for (;;) {
    const int signal = sigtimedwait(&signals, nullptr, &kTick);
    if (signal == SIGTERM || signal == SIGINT) break;
    if (signal == SIGHUP) daemon.Reload(command_line);
    daemon.Tick();
  }
  daemon.Drain();
  return absl::OkStatus();
}

}  // namespace xrcbus::server
