#include "xrc/broker/host_channel.h"

#include "core/base/os.h"

namespace xrcbus::xrc {

HostChannel::HostChannel(const Context& context, Repair::Members& members, uint32_t shard)
    : pool_(context.pool),
      initiator_(std::make_unique<Initiator>(context.device, context.cq,
                                             core::Recipient<Owner>(context.shard, *this))),
      address_(context.firmware, *initiator_),
      repair_(members, *this, shard, core::RandomNumber()) {}

HostChannel::~HostChannel() {
  queue_.reset();  // The pool may go with the initiator.
  address_.mailbox()->Dispose(std::move(initiator_));
}

void HostChannel::OnAnswer(MemberId member, const proto::Channel& answer,
                           const absl::StatusOr<verbs::Path>& path, core::Time now) {
  path_ = &path;
  repair_.OnAnswer(member, answer, now);
  path_ = nullptr;
}

void HostChannel::OnCompletion(const ibv_wc& completion, core::Time now) {
  queue_->Complete(completion);
  repair_.OnCompletion(queue_->failure(), now);
}

void HostChannel::Tick(core::Time now) {
  if (queue_ && queue_->failure() != nullptr) repair_.OnCompletion(queue_->failure(), now);
  repair_.Tick(now);
}

void HostChannel::FailInitiator() {
  if (queue_) address_.Post(Initiator::Fail{});
}

void HostChannel::Handle(const WasReset& answer) {
  earlier_sends_ = posted();
  queue_.reset();
  repair_.OnReset(answer.number, core::Now());
}

void HostChannel::ConnectInitiator(uint32_t target, uint32_t psn) {
  address_.Post(Initiator::Connect{*path_, target, psn});
}

void HostChannel::Handle(const WasConnected& answer) {
  if (answer.qp.ok()) queue_.emplace(**answer.qp, pool_, core::SendQueue::Signal::kEveryChain);
  repair_.OnConnected(answer.qp.status(), core::Now());
}

}  // namespace xrcbus::xrc
