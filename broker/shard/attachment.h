// One connection as one shard knows it: the tie between a session and its transport.

#ifndef XRCBUS_BROKER_SHARD_ATTACHMENT_H_
#define XRCBUS_BROKER_SHARD_ATTACHMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "broker/common/reply_seal.h"
#include "broker/shard/shard.h"

namespace xrcbus::broker {

class Shard::Attachment final : public core::StreamEnd {
 public:
  Attachment(Router& router, core::TransportWorker* worker, const AttachSession& command)
      : router_(router),
        worker_(worker),
        path_(command.path),
        through_home_(path_.home, core::MailKind::kToClient, path_.epoch) {
    if (worker_ != nullptr) binding_ = worker_->Attach(path_.epoch, *this);
    if (binding_.link == nullptr) binding_.link = &through_home_;
    session_ = &router.Attach(
        command.session,
        {.epoch = path_.epoch,
         .credit = binding_.link,
         .no_responders =
             [this](proto::Record request) {
               const std::optional<Sealed> sealed = ReadSeal(request.reply());
               const bool own = sealed && sealed->requester == session_->tag;
               proto::Control message;
               message.mutable_no_responders()->set_reply(
                   std::string(own ? sealed->reply : request.reply()));
               message.mutable_no_responders()->set_subject(std::string(request.subject()));
               path_.Send(message);
             },
         .fail =
             [this, owner = command.owner](absl::Status reason) {
               owner.Post(SessionOwner::SessionFailed{path_.epoch, std::move(reason)});
             },
         .refused =
             [this](size_t stream, const absl::Status& reason) {
               proto::Control message;
               message.mutable_refused()->set_stream(stream);
               core::SetError(*message.mutable_refused()->mutable_error(), reason);
               path_.Send(message);
             },
         .one_sided = binding_.one_sided.get()});
    if (!session_->subscriptions.empty() || session_->out.acked() < session_->out.end()) Open();
  }

  // The shard has data for the client, or soon may. False if that needs no preparation.
  bool Open() {
    if (binding_.negotiated) worker_->Open(path_.epoch);
    return binding_.negotiated;
  }

  void Detach(core::Latch sent) {
    if (worker_ != nullptr) worker_->Detach(path_.epoch, std::move(sent));
    router_.Detach(*session_);
  }

  // Tells the client where both streams ended. Returns the bytes that it gives back.
  size_t HandOver(size_t stream) {
    // A client reads no control message much larger. Without a handover it reports a loss.
    constexpr size_t kMaxUnrouted = size_t{30} << 20;
    if (worker_ == nullptr || session_->failed()) return 0;
    std::optional<std::string> unrouted = session_->Unrouted();
    if (!unrouted || unrouted->size() > kMaxUnrouted) return 0;
    proto::Control message;
    proto::Handover& handover = *message.mutable_handover();
    handover.set_stream(stream);
    handover.set_taken(session_->in.next());
    handover.set_unrouted(*std::move(unrouted));
    // Frames that only return credit need not arrive.
    auto& out = session_->out;
    uint64_t end = out.end();
    while (end > out.acked() && out.at(end - 1).size == 0 && out.at(end - 1).tail.empty()) --end;
    handover.set_end(end);
    for (const auto& [id, subscription] : session_->subscriptions) {
      if (subscription->unsettled()) handover.add_behind(id);
    }
    path_.Send(message);
    return handover.unrouted().size();
  }

  void OnFrame(const proto::Frame& frame) override {
    router_.OnFrame(*session_, frame);
    // The first frame has said where to resume.
    if (!session_->flowing() && !binding_.negotiated) session_->Resume(*binding_.link);
  }
  void OnTransfer() override { router_.OnTransfer(*session_); }
  void Fail(absl::Status reason) override { session_->Fail(std::move(reason)); }
  void Resume(core::Link& link, uint64_t ack, uint32_t window) override {
    session_->OnHeader({.window = window, .ack = ack});
    session_->Resume(link);
  }
  void Pause() override { session_->Pause(); }
  void ExpectReconnect() override { session_->moving = true; }

 private:
  Router& router_;
  core::TransportWorker* const worker_;
  const core::ReturnPath path_;
  core::MailLink through_home_;
  core::TransportWorker::Binding binding_;
  Session* session_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_SHARD_ATTACHMENT_H_
