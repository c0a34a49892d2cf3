// One thread's clients inside the broker, and the mailbox by which the shards reach them. Gateway
// is its public face.

#ifndef XRCBUS_BROKER_LOCAL_PORT_H_
#define XRCBUS_BROKER_LOCAL_PORT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/gateway.h"
#include "broker/local_session.h"

namespace xrcbus::broker {

class LocalPort {
 public:
  explicit LocalPort(Hub& hub) : hub_(hub) {}

  // `description` is what the stats show.
  absl::StatusOr<std::unique_ptr<LocalClient>> Connect(const LocalClient::Options& options,
                                                       ClientStats description,
                                                       LocalClient::Listener& listener);
  bool Process();
  bool PrepareToSleep() { return dirty_.empty() && mailbox_->PrepareToSleep(); }

  // For the sessions.
  Hub& hub() const { return hub_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  core::FramePool& frames() { return frames_; }
  std::string& scratch() { return scratch_; }
  void MarkDirty(LocalSession& session);
  // Null if the client has gone.
  LocalClient::Listener* FindListener(uint64_t epoch) const;

 private:
  Hub& hub_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  core::FramePool frames_;
  std::string scratch_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<LocalSession>> sessions_;  // By epoch.
  std::vector<LocalSession*> dirty_;
  std::vector<LocalSession*> progressed_;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_LOCAL_PORT_H_
