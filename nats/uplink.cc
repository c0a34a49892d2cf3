#include "nats/uplink.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/base/os.h"
#include "core/base/text.h"
#include "core/net/address.h"

namespace xrcbus::nats {
namespace {

using broker::LogLevel;
using core::Cat;

constexpr core::Duration kFirstBackoff = std::chrono::milliseconds(50);
// A loop needs a person to mend it, and harms the cluster each time that it closes.
constexpr core::Duration kWaitAfterLoop = std::chrono::seconds(30);
// A server can word its refusal anew each time.
constexpr size_t kMostComplaints = 256;
constexpr core::Duration kResolverPoll = std::chrono::milliseconds(2);

absl::StatusOr<std::vector<core::Address>> Resolve(const std::string& url) {
  const absl::StatusOr<core::HostPort> where = ParseUplinkUrl(url);
  if (!where.ok()) return where.status();
  return core::Address::Resolve(*where);
}

}  // namespace

Uplink::Uplink(Context& context)
    : Task(context.loop),
      context_(context),
      stale_links_(context, {.on_clear = [this] { Begin(); },
                             .on_ended = [this] { connection_->LoseComingDown(); }}),
      jitter_(core::RandomNumber()) {
  Schedule();
}

void Uplink::Retire() {
  stopping_ = true;
  stale_links_.Stop();
  if (connection_ == nullptr) return;
  connection_->joined() ? connection_->Retire() : connection_->Stop();
}

void Uplink::Stop() {
  stopping_ = true;
  stale_links_.Stop();
  if (connection_ != nullptr) connection_->Stop();
}

void Uplink::Run(core::Time now) {
  if (std::exchange(connection_ended_, false)) OnConnectionEnded(now);
  while (connection_ == nullptr && !stopping_) {
    if (now < resume_at_) return ScheduleBy(resume_at_);
    if (resolving_.valid()) {
      if (resolving_.wait_for(core::Duration::zero()) != std::future_status::ready) {
        return ScheduleBy(now + kResolverPoll);
      }
      TakeAddresses();
    } else if (!addresses_.empty()) {
      DialNextAddress();
    } else {
      NextServer(now);
    }
  }
}

void Uplink::Begin() {
  if (connection_ended_) return;
  connection_->Begin();
  const ServerInfo& server = connection_->server();
  context_.release = ReleaseThrough(server.version);
  context_.broker.Count("nats_uplink_connects");
  context_.Log(LogLevel::kInfo, "uplink",
               Cat("uplink joined NATS server ", core::Quote(server.name), " at ",
                   connection_->address().ToString()));
}

void Uplink::OnConnectionEnded(core::Time now) {
  const std::unique_ptr<LeafConnection> ended = std::move(connection_);
  if (stopping_) return;
  if (ended->found_loop()) {
    context_.broker.Count("nats_uplink_loops");
    resume_at_ = now + kWaitAfterLoop;
  }
  if (!ended->joined()) return AttemptFailed(ended->failure());

  had_outage_ = true;
  stale_links_.OnLeft(*ended);
  context_.broker.AnnounceGap();
  context_.broker.Count("nats_uplink_drops");
  context_.Log(LogLevel::kWarning, "uplink",
               Cat("uplink to ", core::Printable(server_), " dropped: ", ended->failure(),
                   "; subscribers get a gap"));
  discovered_.clear();
  discovered_trust_ = ended->trust();
  for (const std::string& address : ended->server().leaf_addresses) {
    discovered_.push_back("nats-leaf://" + address);
  }
  servers_.clear();
  addresses_.clear();
  complaints_.clear();
  backoff_ = kFirstBackoff;
  // A server that can still be reached drops what is left of the old link when we join it again.
  retry_same_ = !ended->went_silent();
}

void Uplink::NextServer(core::Time now) {
  if (!servers_.empty()) {
    server_ = std::move(servers_.front());
    servers_.pop_front();
    resolving_ = std::async(std::launch::async, Resolve, server_);
    return;
  }
  servers_.assign(context_.options.uplinks.begin(), context_.options.uplinks.end());
  for (const std::string& url : discovered_) {
    if (std::ranges::count(servers_, url) == 0) servers_.push_back(url);
  }
  // The one that failed last may not answer at all, and the others should not wait for that.
  if (std::erase(servers_, server_) > 0) {
    servers_.insert(std::exchange(retry_same_, false) ? servers_.begin() : servers_.end(), server_);
  }
  // Brokers that lost the same server should not all come back in the same instant.
  backoff_ = std::min(backoff_, context_.options.uplink_retry);
  std::uniform_int_distribution<int64_t> wait(backoff_.count() / 2, backoff_.count());
  resume_at_ = core::After(now, core::Duration(wait(jitter_)));
  backoff_ = std::max(kFirstBackoff, backoff_ * 2);
}

void Uplink::TakeAddresses() {
  const absl::StatusOr<std::vector<core::Address>> addresses = resolving_.get();
  if (!addresses.ok()) return AttemptFailed(Cat(addresses.status()));
  addresses_.assign(addresses->begin(), addresses->end());
}

void Uplink::DialNextAddress() {
  absl::StatusOr<core::Socket> socket = core::Dial(addresses_.front());
  addresses_.pop_front();
  if (!socket.ok()) return AttemptFailed(Cat(socket.status()));
  // A server names the others before TLS begins, where anyone could add one. So those must have a
  // certificate for the name that the operator gave.
  ServerTrust trust = discovered_trust_;
  if (std::ranges::count(context_.options.uplinks, server_) > 0)
    trust = {ParseUplinkUrl(server_)->host, server_.starts_with(kTlsScheme)};
  connection_ = std::make_unique<LeafConnection>(
      context_, *std::move(socket), std::move(trust), had_outage_,
      [this] { stale_links_.OnJoined(connection_->server()); },
      [this](Connection&) {
        connection_ended_ = true;
        Schedule();
      });
}

void Uplink::AttemptFailed(const std::string& why) {
  had_outage_ = true;
  context_.broker.Count("nats_uplink_failed_attempts");
  const std::string line =
      Cat("cannot join ", core::Printable(server_), ": ", why, "; the uplink keeps trying");
  const bool repeated = std::ranges::count(complaints_, line) > 0;
  if (complaints_.size() == kMostComplaints) complaints_.clear();
  if (!repeated) complaints_.push_back(line);
  context_.Log(repeated ? LogLevel::kDebug : LogLevel::kWarning, "uplink", line);
}

}  // namespace xrcbus::nats
