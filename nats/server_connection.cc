#include "nats/server_connection.h"

#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "nats/nkey.h"
#include "nats/subjects.h"

namespace xrcbus::nats {
namespace {

using core::Cat;

// nats-server's own ceiling. What the broker then refuses is a gap, and not the link's end.
constexpr size_t kLargestRemoteMessage = size_t{1} << 30;
// What answers to PINGs may add to a full output.
constexpr size_t kPongSlack = size_t{1} << 20;

absl::StatusOr<Credentials> CredentialsFor(const Options& options, std::string_view nonce) {
  Credentials credentials = {options.uplink_user, options.uplink_password, options.uplink_token};
  const Options::KeySource& source =
      options.uplink_credentials ? options.uplink_credentials : options.uplink_nkey;
  if (!source) return credentials;
  XRCBUS_ASSIGN_OR_RETURN(const Nkey key, source());
  XRCBUS_ASSIGN_OR_RETURN(credentials.signature, key.Sign(nonce));
  credentials.jwt = key.jwt();
  if (key.jwt().empty()) credentials.nkey = key.public_key();
  return credentials;
}

}  // namespace

ServerConnection::ServerConnection(Context& context, core::Socket socket, ServerTrust trust,
                                   OnFinished on_finished)
    : Connection(context, std::move(socket), Parser(Parser::State::kServer, kLargestRemoteMessage),
                 std::move(on_finished)),
      trust_(std::move(trust)),
      join_by_(core::After(core::Now(), context.broker.options().handshake_timeout)) {}

bool ServerConnection::Handle(const Op& op) {
  if (op.kind == Op::Kind::kError) {
    OnError(op.text);
  } else if (op.kind == Op::Kind::kInvalid) {
    Fail(Cat("it does not speak the leaf-node protocol: ", op.text));
  } else if (op.kind == Op::Kind::kInfo) {
    if (const absl::Status introduced = Introduce(op); !introduced.ok()) Fail(Cat(introduced));
  } else if (phase_ == Phase::kAwaitingInfo) {
    Fail("it did not begin with INFO");
  } else if (op.kind == Op::Kind::kPing) {
    if (output().size() > context().pending_limit() + kPongSlack) return false;
    output().Append("PONG\r\n");
  } else if (op.kind == Op::Kind::kPong) {
    if (std::exchange(phase_, Phase::kJoined) == Phase::kJoined) return true;
    join_by_ = core::kNever;
    OnJoined();
  } else if (op.kind != Op::Kind::kOk) {
    if (op.kind == Op::Kind::kSubscribe) NoteInterest(op);
    return !open() || HandleTraffic(op);
  }
  return true;
}

absl::Status ServerConnection::Introduce(const Op& info) {
  if (!ReadInfo(info.text, server_)) {
    return absl::InvalidArgumentError("its INFO is not the JSON that NATS defines");
  }
  if (phase_ != Phase::kAwaitingInfo) return absl::OkStatus();
  if (server_.leaf_addresses.empty()) {
    return absl::InvalidArgumentError(
        "that is no leaf-node port; give the port of the server's leafnodes block");
  }
  XRCBUS_RETURN_IF_ERROR(Secure(info));
  XRCBUS_RETURN_IF_ERROR(OnIntroduced());
  XRCBUS_ASSIGN_OR_RETURN(const Credentials credentials,
                          CredentialsFor(context().options, server_.nonce));
  output().Append(LeafConnectLine(context().server_id, credentials));
  Ping();
  phase_ = Phase::kAwaitingPong;
  return absl::OkStatus();
}

absl::Status ServerConnection::Secure(const Op& info) {
  const core::Certificates* certificates = context().options.certificates.get();
  if (!server_.tls_required) {
    if (trust_.tls_required || (certificates != nullptr && certificates->has_own_authorities())) {
      return absl::FailedPreconditionError(
          "it does not offer TLS, which tls:// or --tls-ca asks for; give its leafnodes block a "
          "tls block");
    }
    if (context().options.allow_plaintext || address().Unmapped().is_loopback())
      return absl::OkStatus();
    return absl::FailedPreconditionError(
        "it does not offer TLS, so credentials and messages would cross the network in the clear; "
        "give its leafnodes block a tls block, or give --allow-plaintext");
  }
  if (certificates == nullptr)
    return absl::FailedPreconditionError("it requires TLS; give --tls-ca");
  // Those bytes would pass for ones that came under TLS.
  if (HasInputAfter(info)) return absl::InvalidArgumentError("it sent more than INFO before TLS");
  trust_.tls_required = true;
  StartTls(certificates->Connect(trust_.host));
  return absl::OkStatus();
}

void ServerConnection::NoteInterest(const Op& op) {
  server_.takes_domainless_jetstream |= IsDomainlessJetStream(op.subject);
  if (op.subject.starts_with(kLoopPrefix) &&
      op.subject.substr(kLoopPrefix.size()) == context().server_id) {
    found_loop_ = true;
    Fail("this broker's own interest came back, so the leaf connections form a loop");
  }
}

// A server closes the connection itself after an error that it holds fatal.
void ServerConnection::OnError(std::string_view text) {
  last_error_ = core::Printable(text);
  found_loop_ |= text.find("Loop detected") != std::string_view::npos;
  if (!joined()) return;
  context().Log(broker::LogLevel::kWarning, "uplink",
                Cat("the uplink's server says ", last_error_));
}

void ServerConnection::AfterWrite(core::Time now) {
  if (now >= join_by_) return Fail("it did not answer in time");
  ScheduleBy(join_by_);
}

void ServerConnection::OnEndOfInput(const std::string& reason) {
  Fail(last_error_.empty() ? reason : Cat("the server said ", last_error_));
}

void ServerConnection::OnStale() {
  went_silent_ = true;
  Fail("it did not answer PINGs");
}

void ServerConnection::Fail(std::string reason) {
  failure_ = std::move(reason);
  Abort();
}

}  // namespace xrcbus::nats
