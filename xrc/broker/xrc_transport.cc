// The broker's XRC transport on the coordinator's thread: the upgrade of an RC connection, and the
// passing on of members' answers to the shards' host channels.

#include <memory>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "rc_fallback/broker/rc_transport.h"
#include "xrc/broker/make_transport.h"
#include "xrc/broker/target.h"
#include "xrc/broker/xrc_queues.h"
#include "xrc/broker/xrc_worker.h"

namespace xrcbus::xrc {
namespace {

using core::Cat;
using rc_fallback::DeviceQueues;
using rc_fallback::RcEndpoint;

constexpr size_t kMaxDomainSize = 256;

class XrcTransport final : public rc_fallback::RcTransport {
 public:
  using RcTransport::RcTransport;

  core::Recipient<XrcWorker> XrcWorkerAt(size_t shard) {
    return {context().shards[shard], static_cast<XrcWorker&>(worker(shard))};
  }

 private:
  absl::StatusOr<std::shared_ptr<DeviceQueues>> OpenDevice(const verbs::CmId& id,
                                                           uint32_t index) override {
    auto queues = std::make_shared<XrcQueues>();
    XRCBUS_RETURN_IF_ERROR(queues->Open(id, options(), context().shards.size(), index));
    queues->AddXrc(options());
    if (queues->domain() == nullptr) {
      context().log(core::LogLevel::kWarning, "device",
                    "clients will use RC: " + queues->no_xrc_reason());
    }
    return queues;
  }

  absl::Status CheckListener(DeviceQueues& device) const override {
    const XrcQueues& queues = XrcQueues::Of(device);
    if (options().carries_data || queues.domain() != nullptr) return absl::OkStatus();
    return absl::FailedPreconditionError("--transports xrc cannot be met: " +
                                         queues.no_xrc_reason());
  }

  uint32_t Capabilities(DeviceQueues& device) const override {
    return XrcQueues::Of(device).domain() != nullptr ? proto::kCanXrc : 0;
  }

  std::unique_ptr<RcEndpoint> MakeEndpoint(RcEndpoint::Accepted accepted) override;
};

class XrcEndpoint final : public RcEndpoint {
 public:
  XrcEndpoint(XrcTransport& owner, Accepted accepted)
      : RcEndpoint(std::move(accepted)), transport_(owner), queues_(XrcQueues::Of(queues())) {}
  ~XrcEndpoint() override {
    RetireTarget();
    for (size_t shard = 0; client_.queues != nullptr && shard < queues_.shards(); ++shard)
      transport_.XrcWorkerAt(shard).Post(XrcWorker::RemoveClient{client_.path.epoch});
  }

  void Offer(const proto::Hello& hello, const std::string& user, proto::Welcome& welcome) override {
    RcEndpoint::Offer(hello, user, welcome);
    welcome.set_no_xrc_reason(queues_.no_xrc_reason());
    may_upgrade_ = wants_xrc() && queues_.domain() != nullptr;
    if (!may_upgrade_) return;
    for (const auto& receiver : queues_.receivers())
      welcome.add_srq_numbers(receiver.srq->number());
    // Users who share a Unix account still do not share a channel.
    client_ = {.path = return_path(), .domain = Cat(user.size(), ":", user)};
  }

  absl::Status OnControl(const proto::Control& message) override {
    if (message.has_upgrade() && !started_) return OnUpgrade(message.upgrade());
    if (!message.has_channel() || !started_ || message.channel().shard() >= queues_.shards())
      return RcEndpoint::OnControl(message);
    OnChannel(message.channel());
    return absl::OkStatus();
  }

  absl::StatusOr<Outcome> Start(const proto::Ready& ready) override {
    started_ = true;
    if (!ready.xrc() || target_ == nullptr || target_->number() == 0) {
      RetireTarget();
      XRCBUS_ASSIGN_OR_RETURN(Outcome outcome, RcEndpoint::Start(ready));
      if (wants_xrc() && queues_.domain() != nullptr) outcome.fallback_cause = "upgrade_failed";
      return outcome;
    }
    client_.target_qpn = target_->number();
    for (size_t shard = 0; shard < queues_.shards(); ++shard) {
      client_.queues = &queues_.shard(shard);
      transport_.XrcWorkerAt(shard).Post(XrcWorker::AddClient{client_});
    }
    return Outcome{"xrc"};
  }

 private:
  absl::Status OnUpgrade(const proto::Upgrade& offer) {
    if (!std::exchange(may_upgrade_, false) || offer.domain().empty() ||
        offer.domain().size() > kMaxDomainSize) {
      return absl::InvalidArgumentError("the upgrade is malformed or was not offered");
    }
    client_.domain += offer.domain();
    client_.srq_number = offer.srq_number();
    target_ = std::make_unique<Target>(queues_);
    core::Recipient(transport_.firmware().mailbox(), *target_)
        .Post(Target::Connect{id().GetPath(), offer.initiator_qpn(), offer.psn(), return_path()});
    return absl::OkStatus();
  }

  // The target lingers in ERR, for the reasons that RcPeers::Remove gives.
  void RetireTarget() {
    constexpr core::Duration kLinger = std::chrono::milliseconds(50);
    if (target_ == nullptr) return;
    core::Recipient(transport_.firmware().mailbox(), *target_).Post(Target::Fail{});
    transport_.firmware().DisposeAfter(kLinger, std::move(target_));
  }

  void OnChannel(const proto::Channel& answer) {
    XrcWorker::ChannelAnswer command = {return_path().epoch, answer, verbs::Path()};
    // A GID index can change, so the path is asked for at each repair.
    if (answer.step() == proto::Channel::HELP) command.path = id().GetPath();
    if (!answer.failure().empty()) {
      transport_.context().log(
          core::LogLevel::kInfo, "channel",
          Cat("the client at ", peer_address(),
              " could not join its host channel: ", core::Printable(answer.failure())));
    }
    transport_.XrcWorkerAt(answer.shard()).Post(std::move(command));
  }

  XrcTransport& transport_;
  XrcQueues& queues_;
  bool may_upgrade_ = false;
  bool started_ = false;
  XrcClient client_;
  std::unique_ptr<Target> target_;  // The firmware thread's.
};

std::unique_ptr<RcEndpoint> XrcTransport::MakeEndpoint(RcEndpoint::Accepted accepted) {
  return std::make_unique<XrcEndpoint>(*this, std::move(accepted));
}

}  // namespace

std::unique_ptr<core::BrokerTransport> MakeBrokerTransport(
    core::BrokerTransport::Context context, const rc_fallback::BrokerOptions& options) {
  auto transport = std::make_unique<XrcTransport>(std::move(context), options);
  transport->AddWorkers<XrcWorker>();
  return transport;
}

}  // namespace xrcbus::xrc
