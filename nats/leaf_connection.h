// The uplink's leaf-node connection. The cluster's interest becomes subscriptions of a client of
// the broker, whose messages go up; the broker's interest is sent as LS+ and LS-, and the messages
// that come down for it are published by that client, which never hears its own.
//
// The hop can lose messages in both directions. A loss on the way down becomes a gap here. A loss
// on the way up is announced on a subject that every xrcbus uplink listens to, and becomes a gap on
// the other brokers.
//
// When another broker rejoins, its interest lapses here for a moment. Messages from before the
// lapse may reach it after its own gap, so the lapse gets a notice too, in its place among the
// messages.

#ifndef XRCBUS_NATS_LEAF_CONNECTION_H_
#define XRCBUS_NATS_LEAF_CONNECTION_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/local/local_client.h"
#include "nats/local_interest.h"
#include "nats/remote_interest.h"
#include "nats/server_connection.h"

namespace xrcbus::nats {

class LeafConnection final : public ServerConnection {
 public:
  // `after_outage`: messages may have been missed, both ways, before this connection.
  LeafConnection(Context& context, core::Socket socket, ServerTrust trust, bool after_outage,
                 std::function<void()> on_joined, OnFinished on_finished);

  // After `on_joined`: until this, it sends neither interest nor messages.
  void Begin();
  bool has_interest_news() const {
    return local_ && !output_was_full_ && !output().unfinished() && local_->has_news();
  }
  // Gives this broker's subscribers a gap.
  void LoseComingDown();

  // Before the broker drains: takes back its interest, so that queue groups' messages go to other
  // members. It has retired once all that the server had sent before is routed.
  void Retire();
  bool retired() const { return !local_ || retirement_ == Retirement::kDone; }

 private:
  enum class Retirement { kNone, kWithdrawing, kAwaitingPong, kDone };
  // In one direction.
  struct Losses {
    bool unreported = false;
    core::Time report_at;  // The earliest time for the next report.
  };

  absl::Status OnIntroduced() override;
  void OnJoined() override { on_joined_(); }
  bool HandleTraffic(const Op& op) override;
  bool Deliver() override;
  void AfterWrite(core::Time now) override;
  void OnClosed() override;
  void OnFailed(const absl::Status& reason) override;

  void AddRemoteInterest(const Op& op);
  bool Import(const Op& op);
  std::string_view LocalReply(std::string_view reply);
  bool LoseInOrder();
  void Export(const broker::LocalClient::Piece& piece);
  bool MayExport(proto::Record record);
  void LoseGoingUp();
  // Whether a report is due now. If one is due later, the connection runs again then.
  bool TakeReport(Losses& losses, core::Time now);
  void ReportLosses(core::Time now);
  void ReportLapse(core::Time now);
  void ContinueRetiring();

  const std::function<void()> on_joined_;
  std::unique_ptr<broker::LocalClient> client_;  // From the server's first INFO until closed.
  absl::Status over_limit_;                      // Why the broker has given up on that client.
  const SubjectFilter imports_;
  RemoteInterest remote_;
  std::optional<LocalInterest> local_;  // From Begin, while it is open.
  bool output_was_full_ = false;
  // By position, the queue groups of messages whose last copy is still to come.
  absl::flat_hash_map<uint64_t, std::vector<std::string>> groups_so_far_;
  std::vector<std::string_view> groups_;  // Scratch, as is the next.
  std::string reply_;

  Losses coming_down_;
  Losses going_up_;
  Losses lapses_;
  std::optional<core::Time> renewed_at_;   // When interest last came back, until that is judged.
  std::optional<core::Time> rejoined_at_;  // When a broker may last have rejoined.
  bool brokers_beyond_ = false;            // The server has interest in the notice of a loss.
  core::Time repeat_notice_until_;         // The last one went up while it had none.
  Retirement retirement_ = Retirement::kNone;
  uint64_t last_ping_ = 0;  // Of the retirement.
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_LEAF_CONNECTION_H_
