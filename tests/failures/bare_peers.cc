#include "tests/failures/bare_peers.h"

#include <sys/resource.h>

#include <algorithm>
#include <stdexcept>

#include "proto/private_data.h"
#include "tests/support/environment.h"

namespace xrcbus::test {
namespace {

constexpr int kResolveTimeoutMs = 2000;

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

verbs::Address Resolve(const std::string& address) {
  return Require(verbs::Address::Resolve(Require(verbs::ParseHostPort(address)))).front();
}

}  // namespace

BarePeers::BarePeers() : channel_(Require(verbs::CmChannel::Create(verbs::SoftwareApi()))) {
  // Each connection takes a descriptor.
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
}

verbs::QueuePair& BarePeers::NewQueuePair(const verbs::CmId& id) {
  if (device_ == nullptr) {
    device_ = Require(verbs::Device::Open(id.api(), id.context()));
    cq_ = Require(verbs::CompletionQueue::Create(*device_, 16));
  }
  return *qps_.emplace_back(Require(verbs::QueuePair::CreateRc(*device_, *cq_, nullptr, 1, 1)));
}

void BarePeers::Call(const std::string& address, size_t count) {
  const size_t first = callers_.size();
  for (size_t i = 0; i < count; ++i) {
    std::unique_ptr<verbs::CmId> id = Require(channel_->CreateId());
    Require(id->ResolveAddress(nullptr, Resolve(address), kResolveTimeoutMs));
    NextEvent();
    Require(id->ResolveRoute(kResolveTimeoutMs));
    NextEvent();
    callers_.push_back({&NewQueuePair(*id), std::move(id)});
  }
  for (const Caller& caller : std::span(callers_).subspan(first)) {
    Require(caller.id->Connect(*caller.qp, proto::EncodeGreeting({})));
  }
}

std::string BarePeers::Listen() {
  listener_ = Require(channel_->CreateId());
  Require(listener_->Listen(Resolve("127.0.0.1:0"), 8));
  return listener_->local_address().ToString();
}

verbs::CmEvent BarePeers::NextEvent() {
  std::optional<verbs::CmEvent> event;
  if (!Eventually([&] { return (event = channel_->NextEvent()).has_value(); })) {
    throw std::runtime_error("no rdma_cm event came");
  }
  if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    const Caller& caller = *std::ranges::find(callers_, event->source,
                                              [](const Caller& each) { return each.id->get(); });
    // The broker may have lost patience already, and the next event then says so.
    const absl::StatusOr<verbs::Path> path = caller.id->GetPath();
    if (path.ok() && caller.qp->ConnectRc(*path).ok()) caller.id->Establish().IgnoreError();
  }
  return *std::move(event);
}

}  // namespace xrcbus::test
