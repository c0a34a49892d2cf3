// The broker's receiving queue pair for one client. It belongs to the firmware thread, which
// answers the client's upgrade itself.

#ifndef XRCBUS_XRC_BROKER_TARGET_H_
#define XRCBUS_XRC_BROKER_TARGET_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/transport/broker_transport.h"
#include "xrc/broker/xrc_queues.h"

namespace xrcbus::xrc {

class Target {
 public:
  struct Connect {
    absl::StatusOr<verbs::Path> path;
    uint32_t initiator = 0;
    uint32_t psn = 0;
    core::ReturnPath client;
  };
  // To ERR.
  struct Fail {};

  explicit Target(XrcQueues& queues) : queues_(queues.shared_from_this()) {}

  // From any thread. Zero until it is connected, which is before the client is told.
  uint32_t number() const { return number_; }

  void Handle(const Connect& command) {
    proto::Control answer;
    if (const absl::Status made = Make(command); made.ok()) {
      answer.mutable_upgraded()->set_target_qpn(number_ = qp_->number());
    } else {
      qp_.reset();
      answer.mutable_upgraded()->set_failure(core::Cat(made));
    }
    command.client.Send(answer);
  }

  void Handle(Fail /*command*/) {
    if (qp_ != nullptr) qp_->Fail();
  }

 private:
  absl::Status Make(const Connect& command) {
    XRCBUS_RETURN_IF_ERROR(command.path.status());
    XRCBUS_ASSIGN_OR_RETURN(
        qp_, verbs::QueuePair::CreateTarget(queues_->device(), XrcQueues::Of(*queues_).domain()));
    return qp_->ConnectXrc(*command.path, command.initiator, command.psn);
  }

  const std::shared_ptr<rc_fallback::DeviceQueues> queues_;
  std::unique_ptr<verbs::QueuePair> qp_;
  std::atomic<uint32_t> number_ = 0;
};

}  // namespace xrcbus::xrc

#endif  // XRCBUS_XRC_BROKER_TARGET_H_
