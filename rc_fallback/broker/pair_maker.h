// The firmware thread's part in one connection: it makes the RC queue pair and gives it to the home
// shard, and at the end stops it and takes it from the shard again.

#ifndef XRCBUS_RC_FALLBACK_BROKER_PAIR_MAKER_H_
#define XRCBUS_RC_FALLBACK_BROKER_PAIR_MAKER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "rc_fallback/broker/rc_worker.h"

namespace xrcbus::rc_fallback {

class PairMaker {
 public:
  struct Make {
    std::shared_ptr<DeviceQueues> device;
    size_t home = 0;
    verbs::Path path;
    const BrokerOptions* options = nullptr;
  };
  struct End {};

  // Gets the answer to Make, on the coordinator's thread.
  class Owner {
   public:
    // The queue pair is valid until End is posted.
    struct Made {
      const rdma_cm_id* id = nullptr;
      uint64_t epoch = 0;
      absl::StatusOr<const verbs::QueuePair*> qp;
    };
    virtual ~Owner() = default;
    virtual void Handle(const Made& made) = 0;
  };

  PairMaker(const rdma_cm_id* id, uint64_t epoch, core::Recipient<Owner> owner,
            core::Recipient<RcWorker> home)
      : id_(id), epoch_(epoch), owner_(std::move(owner)), home_(std::move(home)) {}

  // From any thread: a Make that has not begun is not wanted any more.
  void Cancel() { cancelled_ = true; }

  void Handle(const Make& command) {
    if (cancelled_) return;
    auto pair = command.device->Connect(command.path, command.home, *command.options);
    if (!pair.ok()) return owner_.Post(Owner::Made{id_, epoch_, pair.status()});
    pair_ = *std::move(pair);
    // The shard must know the QP before the client's first frame.
    home_.Post(RcWorker::AddPeer{epoch_, pair_});
    owner_.Post(Owner::Made{id_, epoch_, pair_->qp.get()});
  }

  void Handle(End /*command*/) {
    if (pair_ == nullptr) return;
    pair_->qp->Fail();
    pair_.reset();
    home_.Post(RcWorker::RemovePeer{epoch_});
  }

 private:
  const rdma_cm_id* const id_;  // Only as a name.
  const uint64_t epoch_;
  const core::Recipient<Owner> owner_;
  const core::Recipient<RcWorker> home_;
  std::atomic<bool> cancelled_ = false;
  std::shared_ptr<HomeQueuePair> pair_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_PAIR_MAKER_H_
