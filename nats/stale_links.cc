#include "nats/stale_links.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#include "core/base/text.h"
#include "core/net/socket.h"

namespace xrcbus::nats {
namespace {

// With its default settings, a server has found the link dead by itself before this.
constexpr core::Duration kGiveUpAfter = std::chrono::minutes(10);
// Another server at the address is one that has restarted, or one behind the same load balancer.
constexpr size_t kMostStrangers = 16;
constexpr size_t kMostLinks = 16;
// For the rest of the cluster to learn that a link has ended, and to pass on what came by it.
constexpr core::Duration kNewsSpreads = std::chrono::milliseconds(100);
constexpr core::Duration kAwaitedRetry = std::chrono::milliseconds(20);

class Visit final : public ServerConnection {
 public:
  Visit(Context& context, core::Socket socket, ServerTrust trust, std::string server_id,
        OnFinished on_finished)
      : ServerConnection(context, std::move(socket), std::move(trust), std::move(on_finished)),
        server_id_(std::move(server_id)) {}

 private:
  // Any other server could be the one that has the live link.
  absl::Status OnIntroduced() override {
    return server().id == server_id_ ? absl::OkStatus() : absl::NotFoundError("another server");
  }
  void OnJoined() override { Abort(); }
  bool HandleTraffic(const Op& /*op*/) override { return true; }
  bool Deliver() override { return true; }
  void OnClosed() override {}
  void OnFailed(const absl::Status& /*reason*/) override {}

  const std::string server_id_;
};

}  // namespace

void StaleLinks::OnLeft(const ServerConnection& ended) {
  Stop();
  if (ended.server().id.empty()) return;
  if (links_.size() == kMostLinks) links_.pop_back();
  links_.push_front(
      {ended.address(), ended.trust(), ended.server().id, core::Now() + kGiveUpAfter});
}

void StaleLinks::OnJoined(const ServerInfo& server) {
  std::erase_if(links_, [&](const Link& link) { return link.server_id == server.id; });
  joined_ = true;
  resume_at_ = {};
  Schedule();
  if (links_.empty() || !links_.front().awaited) return listener_.on_clear();
  clear_at_ = core::After(core::Now(), context_.options.eviction_wait);
}

void StaleLinks::Stop() {
  joined_ = false;
  clear_at_ = core::kNever;
  visit_.reset();
  visit_ended_ = false;
}

void StaleLinks::Run(core::Time now) {
  if (std::exchange(visit_ended_, false)) {
    AfterVisit() ? Postpone(now) : Drop(now);
    visit_.reset();
  }
  if (now >= clear_at_) Clear();
  ScheduleBy(clear_at_);
  if (!joined_ || visit_ != nullptr || links_.empty()) return;
  if (now >= links_.front().give_up_at) {
    Drop(now);
    return Schedule();
  }
  if (now < resume_at_) return ScheduleBy(resume_at_);
  absl::StatusOr<core::Socket> socket = core::Dial(links_.front().address);
  if (!socket.ok()) {
    Postpone(now);
    return ScheduleBy(resume_at_);
  }
  visit_ = std::make_unique<Visit>(context_, *std::move(socket), links_.front().trust,
                                   links_.front().server_id, [this](Connection&) {
                                     visit_ended_ = true;
                                     Schedule();
                                   });
}

bool StaleLinks::AfterVisit() {
  Link& link = links_.front();
  if (visit_->joined()) {
    context_.broker.Count("nats_uplink_replaced_links");
    context_.Log(broker::LogLevel::kInfo, "uplink",
                 core::Cat("NATS server ", core::Quote(visit_->server().name),
                           " has let go of the earlier uplink; subscribers get a gap"));
    return false;
  }
  // A server that has ended has no links.
  if (visit_->failure() == core::ErrorText(ECONNREFUSED)) return false;
  const std::string& found = visit_->server().id;
  return found.empty() || found == link.server_id || ++link.strangers < kMostStrangers;
}

void StaleLinks::Postpone(core::Time now) {
  const bool awaited = links_.front().awaited;
  resume_at_ = core::After(now, awaited ? kAwaitedRetry : context_.options.uplink_retry);
  if (!awaited) std::ranges::rotate(links_, links_.begin() + 1);
}

void StaleLinks::Drop(core::Time now) {
  const bool awaited = links_.front().awaited;
  links_.pop_front();
  listener_.on_ended();
  if (awaited && (links_.empty() || !links_.front().awaited)) clear_at_ = now + kNewsSpreads;
}

void StaleLinks::Clear() {
  clear_at_ = core::kNever;
  for (Link& link : links_) {
    if (!std::exchange(link.awaited, false)) continue;
    context_.Log(broker::LogLevel::kWarning, "uplink",
                 core::Cat("cannot reach the NATS server at ", link.address.ToString(),
                           "; if it still runs, queue groups' messages may go to the earlier "
                           "uplink until it notices, and a gap will follow"));
  }
  listener_.on_clear();
}

}  // namespace xrcbus::nats
