#include "client/subscribe/credit_reporter.h"

#include <array>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "core/transport/client_transport.h"

namespace xrcbus::client {

CreditReporter::CreditReporter(size_t streams, bool baseline)
    : baseline_(baseline),
      windows_(streams, core::kSpareCredit, baseline ? proto::kBaselineWindow : 1),
      streams_(streams) {}

CreditReporter::Stream& CreditReporter::List(size_t stream, bool urgent) {
  Stream& state = streams_[stream];
  if (!std::exchange(state.listed, true)) listed_.push_back(stream);
  state.urgent |= urgent;
  urgent_ |= urgent;
  return state;
}

[[gnu::flatten]] void CreditReporter::Refill(size_t stream) {
  if (!withholding_) windows_.Refill(stream);
  List(stream, windows_[stream].has_urgent_news());
}

void CreditReporter::ChangeWithholding() {
  withholding_ = !withholding_;
  if (withholding_) return;
  for (size_t stream = 0; stream < streams_.size(); ++stream) Refill(stream);
}

void CreditReporter::Consumed(SubscriptionState& subscription, size_t stream, uint64_t bytes) {
  SubscriptionState::Account* account = subscription.AccountOn(stream);
  if (account == nullptr || baseline_) return;
  account->consumed += bytes;
  Stream& state = List(stream, account->consumed - account->reported >= subscription.report_every);
  if (!std::exchange(account->listed, true))
    state.unreported.push_back(subscription.shared_from_this());
}

void CreditReporter::Force(size_t stream, uint8_t flags) {
  Stream& state = List(stream, true);
  state.flags |= flags;
  state.forced = true;
}

void CreditReporter::RepeatAccounts(SubscriptionState& subscription) {
  for (size_t stream = subscription.streams.first; stream < subscription.streams.end; ++stream) {
    if (subscription.AccountOn(stream)->consumed > 0) Consumed(subscription, stream, 0);
    Force(stream);
  }
}

void CreditReporter::Tick() {
  for (const size_t stream : windows_.EndPeriod()) Force(stream, proto::kReturnCredit);
  for (const size_t stream : listed_) urgent_ = streams_[stream].urgent = true;
}

void CreditReporter::SendUrgent(core::Link& link, uint64_t epoch) {
  urgent_ = false;
  std::erase_if(listed_, [&](size_t index) {
    Stream& stream = streams_[index];
    if (!stream.urgent) return false;
    stream.listed = stream.urgent = !SendStream(index, link, epoch);
    urgent_ |= stream.urgent;
    return !stream.listed;
  });
  link.Post();
}

bool CreditReporter::SendStream(size_t index, core::Link& link, uint64_t epoch) {
  constexpr size_t kPerFrame =
      (proto::kMaxControlFrameSize - proto::kFrameHeaderSize) / proto::kRecordHeaderSize;
  Stream& stream = streams_[index];
  core::ReceiveStream& window = windows_[index];
  std::span<const proto::RecordHeader> unsent = stream.notices;
  const absl::Cleanup forget_sent = [&] {
    stream.notices.erase(stream.notices.begin(), stream.notices.end() - std::ssize(unsent));
  };
  while (stream.forced || window.has_news() || !stream.unreported.empty() || !unsent.empty()) {
    const std::span notices = unsent.first(std::min(unsent.size(), kPerFrame));
    const size_t count = std::min(stream.unreported.size(), kPerFrame - notices.size());
    const std::span batch = std::span(stream.unreported).last(count);
    std::array<char, kPerFrame * proto::kRecordHeaderSize> body;
    char* end = body.data();
    for (const proto::RecordHeader& notice : notices)
      end = proto::CopyBytes(end, proto::AsRecord(notice).bytes());
    for (const auto& subscription : batch) {
      const auto notice = proto::Notice(proto::RecordType::kConsumed, subscription->id,
                                        subscription->AccountOn(index)->consumed);
      end = proto::CopyBytes(end, proto::AsRecord(notice).bytes());
    }
    proto::FrameHeader header = {.kind = proto::FrameKind::kCredit,
                                 .flags = stream.flags,
                                 .stream = static_cast<uint16_t>(index),
                                 .epoch = epoch};
    window.Stamp(header);
    if (!link.Send(header, {body.data(), end}, {})) return false;
    window.Told();
    unsent = unsent.subspan(notices.size());
    stream.flags = 0;
    stream.forced = false;
    for (const auto& subscription : batch) {
      SubscriptionState::Account& account = *subscription->AccountOn(index);
      account.reported = account.consumed;
      account.listed = false;
    }
    stream.unreported.resize(stream.unreported.size() - count);
  }
  return true;
}

}  // namespace xrcbus::client
