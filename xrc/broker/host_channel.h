// One shard's way to all the processes of one XRC domain: an initiator, and the Repair that keeps
// it working. It belongs to the shard's thread.

#ifndef XRCBUS_XRC_BROKER_HOST_CHANNEL_H_
#define XRCBUS_XRC_BROKER_HOST_CHANNEL_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "core/rdma/send_queue.h"
#include "core/stream/link.h"
#include "xrc/broker/initiator.h"
#include "xrc/broker/repair.h"

namespace xrcbus::xrc {

class HostChannel final : private Repair::Sender, private Initiator::Owner {
 public:
  // The link to one member. It is used only between that member's Resume and Pause.
  class MemberLink final : public core::Link {
   public:
    MemberLink(HostChannel& channel, uint32_t srq_number)
        : channel_(channel), srq_number_(srq_number) {}

    bool Send(const proto::FrameHeader& header, std::string_view body,
              std::string_view tail) override {
      return channel_.queue_->Send(header, body, tail, srq_number_);
    }
    void Post() override {
      if (channel_.queue_) channel_.queue_->Post();
    }

   private:
    HostChannel& channel_;
    const uint32_t srq_number_;
  };

  struct Context {
    std::shared_ptr<verbs::Device> device;  // Also keeps the next two alive.
    verbs::CompletionQueue& cq;
    core::SendPool& pool;
    std::shared_ptr<core::Mailbox> shard;
    std::shared_ptr<core::Mailbox> firmware;
  };

  HostChannel(const Context& context, Repair::Members& members, uint32_t shard);
  // Only when repair().empty(), or once the shard's mailbox is closed.
  ~HostChannel() override;

  Repair& repair() { return repair_; }
  // `path` leads to the member, and is needed with an answer to HELP.
  void OnAnswer(MemberId member, const proto::Channel& answer,
                const absl::StatusOr<verbs::Path>& path, core::Time now);
  // The SendQueue::id() of the present initiator; zero with none.
  uint32_t queue_id() const { return queue_ ? queue_->id() : 0; }
  void OnCompletion(const ibv_wc& completion, core::Time now);
  // Due at repair().deadline(), and now and then to notice a send that the device refused.
  void Tick(core::Time now);

 private:
  void FailInitiator() override;
  void ResetInitiator(bool replace) override { address_.Post(Initiator::Reset{replace}); }
  void ConnectInitiator(uint32_t target, uint32_t psn) override;
  void Handle(const WasReset& answer) override;
  void Handle(const WasConnected& answer) override;
  uint64_t posted() const override { return earlier_sends_ + (queue_ ? queue_->posted() : 0); }
  uint64_t completed() const override {
    return earlier_sends_ + (queue_ ? queue_->completed() : 0);
  }

  core::SendPool& pool_;
  std::unique_ptr<Initiator> initiator_;  // The firmware thread's, at `address_`.
  const core::Recipient<Initiator> address_;
  std::optional<core::SendQueue> queue_;  // While the initiator is connected or draining.
  uint64_t earlier_sends_ = 0;
  const absl::StatusOr<verbs::Path>* path_ = nullptr;  // During OnAnswer.
  Repair repair_;
};

}  // namespace xrcbus::xrc

#endif  // XRCBUS_XRC_BROKER_HOST_CHANNEL_H_
