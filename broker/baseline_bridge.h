// Serves an older peer, which has one stream each way and knows nothing of shards, as a client
// inside the broker. It belongs to the coordinator's thread.

#ifndef XRCBUS_BROKER_BASELINE_BRIDGE_H_
#define XRCBUS_BROKER_BASELINE_BRIDGE_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "broker/local_port.h"
#include "proto/control.pb.h"

namespace xrcbus::broker {

class BaselineBridge final : private LocalClient::Listener {
 public:
  struct Peer {
    uint64_t epoch = 0;
    std::shared_ptr<Mailbox> home;
    std::function<void(const proto::Control&)> send;
    std::function<void()> revoked;
  };

  static absl::StatusOr<std::unique_ptr<BaselineBridge>> Create(LocalPort& port, Peer peer,
                                                                std::shared_ptr<const User> user,
                                                                ClientStats description);

  LocalClient& client() { return *client_; }
  // An error ends the connection.
  absl::Status OnFrame(const proto::Frame& frame);
  // Whether the peer has acknowledged all that there is for it.
  bool settled() const { return out_.acked() == out_.end() && marks_.empty(); }

 private:
  BaselineBridge(LocalPort& port, Peer peer);
  void OnProgress() override;
  void OnNoResponders(std::string_view reply) override;
  void OnRevoked() override { peer_.revoked(); }
  void OnSubscribed(uint32_t id, const std::vector<uint64_t>& positions) override;

  const Peer peer_;
  MailLink link_;
  core::ReceiveStream in_;
  core::RecordReader reader_;
  core::Ring<uint64_t> marks_;  // One for each frame that is not yet acknowledged.
  core::PooledStream out_;
  std::unique_ptr<LocalClient> client_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_BASELINE_BRIDGE_H_
