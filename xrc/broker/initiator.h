// A host channel's sending queue pair. Making, changing and destroying one are firmware commands
// that take up to milliseconds, so a shard posts them as commands to the firmware thread.

#ifndef XRCBUS_XRC_BROKER_INITIATOR_H_
#define XRCBUS_XRC_BROKER_INITIATOR_H_

#include <cstdint>
#include <memory>

#include "core/transport/mailbox.h"
#include "verbs/queue_pair.h"

namespace xrcbus::xrc {

class Initiator {
 public:
  // To ERR, so that the outstanding sends complete. It has no answer.
  struct Fail {};
  // Makes the queue pair if need be. With `replace` it gets another number.
  struct Reset {
    bool replace = false;
  };
  struct Connect {
    absl::StatusOr<verbs::Path> path;
    uint32_t target = 0;
    uint32_t psn = 0;
  };

  // Gets the answers, on the shard's thread.
  class Owner {
   public:
    struct WasReset {
      absl::StatusOr<uint32_t> number;
    };
    // It may send on the queue pair until it next posts Reset.
    struct WasConnected {
      absl::StatusOr<verbs::QueuePair*> qp;
    };
    virtual ~Owner() = default;
    virtual void Handle(const WasReset& answer) = 0;
    virtual void Handle(const WasConnected& answer) = 0;
  };

  // `device` also keeps `cq` alive.
  Initiator(std::shared_ptr<verbs::Device> device, verbs::CompletionQueue& cq,
            core::Recipient<Owner> owner)
      : device_(std::move(device)), cq_(cq), owner_(std::move(owner)) {}

  void Handle(Fail command);
  void Handle(Reset command);
  void Handle(const Connect& command);

 private:
  absl::StatusOr<uint32_t> ResetOrMake(bool replace);

  const std::shared_ptr<verbs::Device> device_;
  verbs::CompletionQueue& cq_;
  const core::Recipient<Owner> owner_;
  std::unique_ptr<verbs::QueuePair> qp_;
};

}  // namespace xrcbus::xrc

#endif  // XRCBUS_XRC_BROKER_INITIATOR_H_
