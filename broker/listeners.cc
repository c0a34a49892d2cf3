#include "broker/listeners.h"

#include "core/text.h"
#include "verbs/status.h"

namespace xrcbus::broker {
namespace {

// A request beyond the backlog is dropped in silence and retried seconds later. So the backlog is
// large, and the broker itself refuses promptly what it cannot take.
constexpr int kBacklog = 4096;

}  // namespace

absl::Status Listeners::Add(const std::string& address) {
  XRCBUS_ASSIGN_OR_RETURN(const verbs::HostPort where, verbs::ParseHostPort(address));
  XRCBUS_ASSIGN_OR_RETURN(const std::vector<verbs::Address> found, verbs::Address::Resolve(where));
  verbs::Address bound = found.front();
  if (!bound.is_wildcard() || verbs::HasSystemDevice())
    XRCBUS_RETURN_IF_ERROR(Listen(verbs::ApiFor(bound), bound));
  if (bound.is_wildcard()) XRCBUS_RETURN_IF_ERROR(Listen(verbs::SoftwareApi(), bound));
  addresses_.push_back(bound.ToString());
  return absl::OkStatus();
}

absl::Status Listeners::Listen(const verbs::Api& api, verbs::Address& address) {
  auto channel = verbs::CmChannel::Create(api);
  if (!channel.ok()) {
    return absl::UnavailableError(
        core::Cat("cannot listen on ", address.ToString(), ": ", channel.status()));
  }
  XRCBUS_ASSIGN_OR_RETURN(auto id, channels_.emplace_back(*std::move(channel))->CreateId());
  XRCBUS_RETURN_IF_ERROR(id->Listen(address, kBacklog));
  address.set_port(id->local_address().port());
  ids_.push_back(std::move(id));
  return absl::OkStatus();
}

}  // namespace xrcbus::broker
