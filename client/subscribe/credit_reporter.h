// What a client tells the shards about the streams from them: acknowledgements, credit, and what
// each subscription has handled. It is said when the sender would soon wait for it, and otherwise
// rides on a publish or waits for the next tick. It does no I/O.

#ifndef XRCBUS_CLIENT_SUBSCRIBE_CREDIT_REPORTER_H_
#define XRCBUS_CLIENT_SUBSCRIBE_CREDIT_REPORTER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "client/subscribe/subscriptions.h"
#include "core/stream/link.h"
#include "core/stream/window_pool.h"

namespace xrcbus::client {

class CreditReporter {
 public:
  CreditReporter(size_t streams, bool baseline);

  core::WindowPool& windows() { return windows_; }

  // Gives the stream new credit, unless credit is being withheld.
  void Refill(size_t stream);
  // Stops or resumes new credit. It stops while the application is too far behind.
  void Withhold(bool withhold) {
    if (withhold != withholding_) [[unlikely]]
      ChangeWithholding();
  }
  // A baseline broker does not say when a client waits for itself, but this is the only way it can.
  bool may_block_self() const { return baseline_ && withholding_; }
  void Consumed(SubscriptionState& subscription, size_t stream, uint64_t bytes);
  // Sends a record at the next Send, after those before it and ahead of the accounts.
  void Tell(size_t stream, const proto::RecordHeader& notice) {
    List(stream, true).notices.push_back(notice);
  }
  // Sends a credit frame with `flags` at the next Send, whatever there is to say.
  void Force(size_t stream, uint8_t flags = 0);
  // Reports a subscription's accounts again, since the last report may have been lost.
  void RepeatAccounts(SubscriptionState& subscription);

  void Send(core::Link& link, uint64_t epoch) {
    if (urgent_) SendUrgent(link, epoch);
  }
  // Makes everything urgent, and moves credit from idle streams to busy ones.
  void Tick();
  bool idle() const { return listed_.empty() && !windows_.has_busy_streams(); }

 private:
  struct Stream {
    std::vector<std::shared_ptr<SubscriptionState>> unreported;
    std::vector<proto::RecordHeader> notices;
    uint8_t flags = 0;    // For its next credit frame.
    bool listed = false;  // It has something to report, and is in `listed_`.
    bool urgent = false;  // The report goes at the next Send.
    bool forced = false;  // Even if it says nothing new.
  };

  void ChangeWithholding();
  Stream& List(size_t stream, bool urgent);
  void SendUrgent(core::Link& link, uint64_t epoch);
  bool SendStream(size_t index, core::Link& link, uint64_t epoch);

  const bool baseline_;  // It has no accounts.
  core::WindowPool windows_;
  std::vector<Stream> streams_;
  std::vector<size_t> listed_;
  bool urgent_ = false;
  bool withholding_ = false;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIBE_CREDIT_REPORTER_H_
