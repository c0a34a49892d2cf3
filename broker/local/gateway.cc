#include "broker/local/gateway.h"

#include <cerrno>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/local/local_session.h"
#include "broker/shard/shard_set.h"
#include "core/base/status.h"

namespace xrcbus::broker {
namespace {

using core::MailKind;

// The session belongs to the gateway, so that it can outlive this until its publishes are routed.
class ClientHandle final : public LocalClient {
 public:
  explicit ClientHandle(LocalSession& session) : session_(session) {}
  ~ClientHandle() override { session_.Abandon(); }

  absl::Status Publish(const proto::MessageParts& message, const OnlyGroups& only_groups) override {
    return session_.Publish(message, only_groups);
  }
  bool congested() const override { return session_.congested(); }
  absl::Status BeginPublish(const proto::MessageParts& head, size_t headers_size,
                            size_t payload_size, const OnlyGroups& only_groups) override {
    return session_.BeginPublish(head, headers_size, payload_size, only_groups);
  }
  void ContinuePublish(std::string_view piece) override { session_.ContinuePublish(piece); }
  uint64_t Mark() override { return session_.Mark(); }
  uint64_t MarkOwnCopies() override { return session_.MarkOwnCopies(); }
  bool Reached(uint64_t mark) const override { return session_.Reached(mark); }
  absl::Status Subscribe(const SubscriptionSpec& spec) override { return session_.Subscribe(spec); }
  void Unsubscribe(uint32_t id) override { session_.Unsubscribe(id); }
  void Drain(uint32_t id) override { session_.Drain(id); }
  size_t held_bytes() const override { return session_.held_bytes(); }
  std::optional<Piece> NextPiece() override { return session_.NextPiece(); }

 private:
  LocalSession& session_;
};

class MailboxGateway final : public Gateway, public SessionOwner {
 public:
  MailboxGateway(ClientRegistry& clients, const ShardSet& shards)
      : shared_{.broker = {clients, shards, {mailbox_, *this}}}, account_(pools().gateway) {}
  ~MailboxGateway() override { mailbox_->Close(); }

  absl::StatusOr<std::unique_ptr<LocalClient>> Connect(LocalClient::Options options,
                                                       LocalClient::Listener& listener) override {
    XRCBUS_ASSIGN_OR_RETURN(auto handle,
                            SessionHandle::Open(shared_.broker, {.user = options.user,
                                                                 .in_process = true,
                                                                 .no_echo = options.no_echo,
                                                                 .uplink = options.uplink}));
    const uint64_t epoch = core::RandomNumber() | 1;
    handle->Show(std::move(options.description));
    handle->Attach({epoch, mailbox_}, nullptr);
    auto& session = sessions_[epoch] = std::make_unique<LocalSession>(
        shared_, epoch, std::move(handle), options.nats_subjects, listener);
    return std::make_unique<ClientHandle>(*session);
  }

  bool Process() override {
    const bool had_mail =
        mailbox_->Drain([this](MailKind kind, uint64_t epoch, std::string_view bytes) {
          const auto found = sessions_.find(epoch);
          if (found == sessions_.end()) return;
          LocalSession& session = *found->second;
          if (kind == MailKind::kControlToClient) return session.OnControl(bytes);
          session.OnFrame(*proto::ParseFrame(bytes));
          if (!std::exchange(session.progressed, true)) progressed_.push_back(&session);
        });
    for (LocalSession* session : progressed_) {
      session->progressed = false;
      if (session->listener() != nullptr) session->listener()->OnProgress();
    }
    progressed_.clear();
    const bool had_work = had_mail || !shared_.dirty.empty();
    std::erase_if(shared_.dirty, [this](LocalSession* session) {
      session->Send();
      if (session->LeaveSome()) return false;
      session->dirty = false;
      if (session->finished()) sessions_.erase(session->epoch());
      return true;
    });
    if (had_work) CountSpareMemory();
    return had_work;
  }

  bool PrepareToSleep() override { return shared_.dirty.empty() && mailbox_->PrepareToSleep(); }
  int fd() const override { return mailbox_->fd(); }
  MemoryPools& pools() const override { return shared_.broker.shards.pools(); }

  void Handle(const SessionFailed& failed) override {
    if (const auto found = sessions_.find(failed.epoch); found != sessions_.end())
      found->second->Fail(failed.reason);
  }

  void Handle(UsersChanged /*changed*/) override {
    for (const auto& [epoch, session] : sessions_) session->FollowUser();
  }

 private:
  // The mailbox's buffers, and the frames that no session has now. Only a few MiB of those are
  // kept.
  void CountSpareMemory() {
    constexpr size_t kMostSpareFrames = 128;
    if (shared_.most_unrouted_frames > shared_.unrouted_frames + kMostSpareFrames) {
      // The first call finds which buffers are unused, and the second frees those.
      shared_.frames.Trim();
      shared_.frames.Trim();
      shared_.most_unrouted_frames = shared_.unrouted_frames;
    }
    const size_t spare_frames = shared_.most_unrouted_frames - shared_.unrouted_frames;
    spare_.Resize(mailbox_->memory() + spare_frames * proto::kMaxFrameSize);
  }

  const std::shared_ptr<core::Mailbox> mailbox_ = std::make_shared<core::Mailbox>();
  LocalSession::Shared shared_;
  core::MemoryAccount account_;
  core::MemoryLease spare_{account_};
  absl::flat_hash_map<uint64_t, std::unique_ptr<LocalSession>> sessions_;  // By epoch.
  std::vector<LocalSession*> progressed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gateway>> Gateway::Create(ClientRegistry& clients,
                                                         const ShardSet& shards) {
  auto gateway = std::make_unique<MailboxGateway>(clients, shards);
  if (gateway->fd() < 0) return core::Cannot("start a gateway", EMFILE);
  return gateway;
}

}  // namespace xrcbus::broker
