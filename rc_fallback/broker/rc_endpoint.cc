#include <utility>

#include "rc_fallback/broker/rc_transport.h"

namespace xrcbus::rc_fallback {

RcEndpoint::RcEndpoint(Accepted accepted) : accepted_(std::move(accepted)) {
  RcTransport& owner = accepted_.transport;
  owner.endpoints_[id().get()] = this;
  maker_ = std::make_unique<PairMaker>(
      id().get(), accepted_.path.epoch,
      core::Recipient<PairMaker::Owner>(owner.context().coordinator, owner),
      owner.WorkerAt(accepted_.home));
  core::Recipient(owner.firmware().mailbox(), *maker_)
      .Post(PairMaker::Make{accepted_.device, accepted_.home, accepted_.route, &owner.options()});
}

RcEndpoint::~RcEndpoint() {
  accepted_.transport.endpoints_.erase(id().get());
  for (size_t shard = 0; one_sided_ && shard < queues().shards(); ++shard)
    accepted_.transport.worker(shard).transfers().Post(ShardTransfers::Forget{return_path().epoch});
  id().Disconnect();
  maker_->Cancel();
  const std::shared_ptr<core::Mailbox>& firmware = accepted_.transport.firmware().mailbox();
  core::Recipient(firmware, *maker_).Post(PairMaker::End{});
  firmware->Dispose(std::move(maker_));
}

core::BrokerTransport& RcEndpoint::transport() const { return accepted_.transport; }

std::string RcEndpoint::peer_address() const {
  return core::Address(id().peer_address()).ToString();
}

std::string RcEndpoint::local_address() const {
  return core::Address(id().local_address()).Unmapped().ToString();
}

absl::StatusOr<RcEndpoint::Outcome> RcEndpoint::StartBaseline() {
  if (!accepted_.transport.options().carries_data)
    return absl::FailedPreconditionError("the broker takes only XRC clients (--transports xrc)");
  return Outcome{"rc", "an older peer, which speaks only the baseline protocol", "older_peer"};
}

void RcEndpoint::Offer(const proto::Hello& hello, const std::string& /*user*/,
                       proto::Welcome& welcome) {
  wants_xrc_ = hello.wants_xrc();
  welcome.set_xrc_only(!accepted_.transport.options().carries_data);
  welcome.set_no_xrc_reason("the broker offers only RC (--transports rc)");
  RcTransport& owner = accepted_.transport;
  one_sided_ = hello.one_sided() && owner.options().large_bytes > 0 &&
               accepted_.route.send.attr.max_rd_atomic > 0;
  welcome.set_one_sided(one_sided_);
  for (size_t shard = 0; one_sided_ && shard < queues().shards(); ++shard) {
    owner.worker(shard).transfers().Post(ShardTransfers::Allow{
        return_path().epoch, accepted_.device, owner.worker(accepted_.home).transfers()});
  }
}

absl::StatusOr<RcEndpoint::Outcome> RcEndpoint::Start(const proto::Ready& ready) {
  if (ready.xrc()) return absl::InvalidArgumentError("the client is ready for XRC with no upgrade");
  Outcome outcome = {"rc", ready.fallback_reason(), "broker"};
  outcome.carries_data = accepted_.transport.options().carries_data;
  if (wants_xrc_) return outcome;
  outcome.fallback_cause = ready.evicted() ? "repair_failed" : "client";
  // A client whose device lacks XRC does not ask for it either, but has not chosen that.
  outcome.chosen =
      !ready.evicted() && outcome.fallback_reason.find("--transports rc") != std::string::npos;
  return outcome;
}

}  // namespace xrcbus::rc_fallback
