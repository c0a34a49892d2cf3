#include "broker/transports.h"

#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "rc_fallback/broker/host_devices.h"
#include "rc_fallback/broker/make_transport.h"
#include "tcp/broker/tcp_transport.h"
#include "xrc/broker/make_transport.h"

namespace xrcbus::broker {
namespace {

using core::Cat;

// XRC's transport includes RC, which it upgrades.
std::unique_ptr<core::BrokerTransport> MakeRdma(const Options& options,
                                                const core::BrokerTransport::Context& context) {
  const rc_fallback::BrokerOptions rdma = {.frame_size = options.frame_size,
                                           .receive_buffers = ReceiveBuffers(options),
                                           .send_buffers = options.send_buffers,
                                           .max_clients = options.max_clients,
                                           .path = options.path,
                                           .local_group = options.local_group,
                                           .carries_data = options.allow_rc,
                                           .large_bytes = options.large_bytes};
  return options.allow_xrc ? xrc::MakeBrokerTransport(context, rdma)
                           : rc_fallback::MakeBrokerTransport(context, rdma);
}

std::unique_ptr<core::BrokerTransport> MakeTcp(const Options& options, const Access& access,
                                               const core::BrokerTransport::Context& context) {
  const auto admit = [&access](const core::Socket& socket,
                               std::string_view key_id) -> absl::StatusOr<std::string> {
    XRCBUS_RETURN_IF_ERROR(access.CheckPeer(socket));
    XRCBUS_ASSIGN_OR_RETURN(const auto user, access.FindByKey(key_id));
    return key_id.empty() ? "" : core::TokenKey(user->token).tls_key();
  };
  return std::make_unique<tcp::TcpTransport>(
      context, tcp::BrokerOptions{.frame_size = options.frame_size,
                                  .max_handshakes = options.max_handshakes,
                                  .handshake_timeout = options.handshake_timeout,
                                  .tos = options.path.tos,
                                  .admit = admit});
}

}  // namespace

Transports::Transports(const Options& options, const Access& access,
                       const core::BrokerTransport::Context& context)
    : options_(options) {
  if (options.allow_xrc || options.allow_rc)
    rdma_ = all_.emplace_back(MakeRdma(options, context)).get();
  if (options.allow_tcp) tcp_ = all_.emplace_back(MakeTcp(options, access, context)).get();
}

absl::Status Transports::Listen() {
  for (const std::string& address : options_.listen) {
    XRCBUS_ASSIGN_OR_RETURN(addresses_.emplace_back(), ListenOn(address));
  }
  for (const std::string& address : options_.tcp_listen) {
    XRCBUS_ASSIGN_OR_RETURN(tcp_addresses_.emplace_back(), tcp_->Listen(address));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Transports::ListenOn(const std::string& address) {
  if (rdma_ == nullptr) return tcp_->Listen(address);
  if (tcp_ == nullptr || !options_.tcp_listen.empty()) return rdma_->Listen(address);
  XRCBUS_ASSIGN_OR_RETURN(const core::HostPort where, core::ParseHostPort(address));
  XRCBUS_ASSIGN_OR_RETURN(const std::vector<core::Address> found, core::Address::Resolve(where));
  if (rc_fallback::HasDeviceFor(found.front())) return ListenOnBoth(found.front());

  constexpr char kNoDevice[] = "no RDMA device has that address; see xrcbus doctor";
  absl::StatusOr<std::string> bound = tcp_->Listen(found.front().ToString());
  if (!bound.ok()) return absl::UnavailableError(Cat(bound.status(), "; and ", kNoDevice));
  options_.log(LogLevel::kWarning, "device", Cat(*bound, " serves only TCP: ", kNoDevice));
  return bound;
}

absl::StatusOr<std::string> Transports::ListenOnBoth(const core::Address& address) {
  // RDMA and TCP count their ports apart, so a free port is one that TCP offers and RDMA takes.
  // iWARP may refuse them all, and then chooses for itself.
  constexpr size_t kTries = 16;
  std::vector<core::Socket> reserved;
  absl::StatusOr<std::string> bound = absl::AlreadyExistsError("no port has been tried");
  while (address.port() == 0 && absl::IsAlreadyExists(bound.status()) && reserved.size() < kTries) {
    absl::StatusOr<core::Socket> offer = core::Reserve(address);
    if (!offer.ok()) break;
    core::Address candidate = address;
    candidate.set_port(reserved.emplace_back(*std::move(offer)).address.port());
    bound = rdma_->Listen(candidate.ToString());
  }
  if (absl::IsAlreadyExists(bound.status())) bound = rdma_->Listen(address.ToString());
  XRCBUS_RETURN_IF_ERROR(bound.status());

  const absl::Status tcp = tcp_->Listen(*bound).status();
  if (tcp.ok()) return bound;
  if (!absl::IsAlreadyExists(tcp) || address.is_loopback() || !rc_fallback::HasIwarpDevice()) {
    return absl::UnavailableError(
        Cat(tcp, "; give TCP another port with --tcp-listen, or leave it out of --transports"));
  }
  options_.log(LogLevel::kWarning, "device",
               Cat(*bound,
                   " serves no TCP clients, because iWARP holds that TCP port; give them "
                   "another with --tcp-listen"));
  return bound;
}

}  // namespace xrcbus::broker
