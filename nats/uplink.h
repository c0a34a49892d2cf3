// Keeps one leaf-node connection to a NATS cluster. It tries the configured servers and those that
// the cluster has named, in turn, and waits a little longer after each round that fails.

#ifndef XRCBUS_NATS_UPLINK_H_
#define XRCBUS_NATS_UPLINK_H_

#include <cstddef>
#include <deque>
#include <future>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/net/address.h"
#include "core/net/event_loop.h"
#include "nats/context.h"
#include "nats/leaf_connection.h"
#include "nats/stale_links.h"

namespace xrcbus::nats {

class Uplink final : public core::EventLoop::Task {
 public:
  explicit Uplink(Context& context);

  // Call it in every turn of the loop: other threads cannot schedule a task.
  void NoticeInterest() {
    if (connection_ != nullptr && connection_->has_interest_news()) connection_->Schedule();
  }
  // As LeafConnection's. It makes no further connection.
  void Retire();
  bool retired() const { return connection_ == nullptr || connection_->retired(); }
  void Stop();
  bool has_connection() const { return connection_ != nullptr; }

 private:
  void Run(core::Time now) override;
  void Begin();
  void OnConnectionEnded(core::Time now);
  void NextServer(core::Time now);
  void TakeAddresses();
  void DialNextAddress();
  void AttemptFailed(const std::string& why);

  Context& context_;
  std::vector<std::string> discovered_;  // URLs.
  ServerTrust discovered_trust_;
  // What is left of this round: servers, and the addresses of the present one.
  std::deque<std::string> servers_;
  std::deque<core::Address> addresses_;
  std::string server_;
  // The resolver may block, so it has a thread for each question.
  std::future<absl::StatusOr<std::vector<core::Address>>> resolving_;
  std::unique_ptr<LeafConnection> connection_;
  bool connection_ended_ = false;
  StaleLinks stale_links_;

  core::Time resume_at_;
  core::Duration backoff_ = core::Duration::zero();
  std::minstd_rand jitter_;
  bool had_outage_ = false;
  bool retry_same_ = false;  // The next round begins with `server_`.
  // Each is logged once in an outage, and not in every round.
  std::vector<std::string> complaints_;
  bool stopping_ = false;
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_UPLINK_H_
