#include "nats/leaf_connection.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "broker/common/reply_seal.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "nats/encoder.h"
#include "nats/subjects.h"
#include "proto/stored_subject.h"

namespace xrcbus::nats {
namespace {

using broker::LogLevel;
using core::Cat;

// A loss is reported at once, so that its gap stands in its place. But each report goes to every
// subscription, so after this many in a row there is only one in each interval.
constexpr int kLossReportBurst = 32;
constexpr core::Duration kLossReportInterval = std::chrono::milliseconds(100);
// How long a server may take to find the rest of its cluster.
constexpr core::Duration kClusterSettles = std::chrono::seconds(10);
// Interest that comes back this near to a broker's rejoining is taken for that broker's.
constexpr core::Duration kRejoining = std::chrono::seconds(3);

}  // namespace

LeafConnection::LeafConnection(Context& context, core::Socket socket, ServerTrust trust,
                               bool after_outage, std::function<void()> on_joined,
                               OnFinished on_finished)
    : ServerConnection(context, std::move(socket), std::move(trust), std::move(on_finished)),
      on_joined_(std::move(on_joined)),
      imports_(context.options.uplink_imports),
      remote_(SubjectFilter(context.options.uplink_exports),
              {[this](const broker::SubscriptionSpec& spec) { return Subscribe(*client_, spec); },
               [this](uint32_t id) { client_->Drain(id); }},
              subscription_memory()),
      coming_down_{after_outage},
      going_up_{after_outage} {}

absl::Status LeafConnection::OnIntroduced() {
  XRCBUS_ASSIGN_OR_RETURN(
      client_, context().gateway.Connect({.description = {.name = server().name,
                                                          .address = address().ToString(),
                                                          .transport = "nats-leaf"},
                                          .no_echo = true,
                                          .uplink = true,
                                          .nats_subjects = true},
                                         *this));
  return absl::OkStatus();
}

void LeafConnection::Begin() {
  if (!open()) return;
  output().Append(Cat("LS+ ", kLoopPrefix, context().server_id, "\r\n"));
  if (server().MayImport(kLossSubject)) output().Append(Cat("LS+ ", kLossSubject, "\r\n"));
  local_.emplace(context(), server(), subscription_memory());
  local_->Write(output());
  // Others may have rejoined too, while this one could not hear their notices.
  if (going_up_.unreported) rejoined_at_ = core::Now();
  // What was published before the first connection did not go up either.
  going_up_.unreported = going_up_.unreported || context().broker.GetStats().traffic.published > 0;
  ReportLosses(core::Now());
  Schedule();
}

bool LeafConnection::HandleTraffic(const Op& op) {
  if (op.is_message()) return Import(op);
  if (op.kind == Op::Kind::kSubscribe && !MaySubscribe()) return false;
  if (op.subject == kLossSubject) {
    brokers_beyond_ = op.kind == Op::Kind::kSubscribe;
    // A server that has just started finds the rest of its cluster only after we have joined it.
    if (brokers_beyond_ && core::Now() < repeat_notice_until_) LoseGoingUp();
  } else if (op.kind == Op::Kind::kSubscribe) {
    AddRemoteInterest(op);
  } else {
    remote_.Remove(op.subject, op.queues);
  }
  return true;
}

void LeafConnection::AddRemoteInterest(const Op& op) {
  if (IsUplinkSubject(op.subject)) return;
  if (op.queues.empty() && remote_.WasRemoved(op.subject)) renewed_at_ = core::Now();
  const absl::Status added = remote_.Add(op.subject, op.queues);
  if (added.ok()) return ReportLapse(core::Now());
  context().broker.Count("nats_uplink_refused_subscriptions");
  context().Log(LogLevel::kWarning, "uplink",
                Cat("cannot serve a subscriber beyond the uplink: ", added));
}

bool LeafConnection::Import(const Op& op) {
  const bool begins = op.kind == Op::Kind::kMessage || op.kind == Op::Kind::kHead;
  if (begins && op.subject == kLossSubject) {
    // The notice of a lapse is not empty, so that it never calls for another.
    if (op.payload.empty()) rejoined_at_ = core::Now();
    ReportLapse(core::Now());
    return LoseInOrder();
  }
  if (client_->congested()) return false;
  if (!begins) return Forward(*client_, op, {}, 0).ok();
  if (!imports_.Passes(op.subject)) return true;
  if (WithoutGatewayPrefix(op.reply).size() < op.reply.size() && !MaySubscribe()) return false;
  groups_.clear();
  for (std::string_view rest = op.queues; !rest.empty();) groups_.push_back(TakeWord(rest));
  const absl::Status published = Forward(*client_, op, LocalReply(op.reply), 0, groups_);
  if (published.ok()) return true;
  if (!LoseInOrder()) return false;
  context().broker.Count("nats_uplink_refused_messages");
  context().Log(LogLevel::kWarning, "uplink",
                Cat("dropped a message from the uplink: ", published));
  return true;
}

// The reply subject that local subscribers get.
std::string_view LeafConnection::LocalReply(std::string_view reply) {
  const std::string_view local = WithoutGatewayPrefix(reply);
  const size_t stored_at = proto::FindStoredSubject(local);
  if (local.size() < reply.size()) {
    const size_t suffix = stored_at == std::string_view::npos ? 0 : local.size() - stored_at;
    // Failing that, the answer still goes up if the requester's interest comes in time.
    remote_.ExpectAnswer(reply.substr(0, reply.size() - suffix), core::Now()).IgnoreError();
  }
  if (stored_at == std::string_view::npos) return local;
  return reply_ = proto::EscapeStoredSubject(local);
}

// Waits for what came down before, so that the gap stands where the loss was.
bool LeafConnection::LoseInOrder() {
  if (!fence().Passed(*client_)) return false;
  LoseComingDown();
  return true;
}

void LeafConnection::LoseComingDown() {
  coming_down_.unreported = true;
  ReportLosses(core::Now());
}

bool LeafConnection::Deliver() {
  if (!over_limit_.ok()) Fail(Cat(over_limit_));
  if (open() && remote_.exhausted()) Fail("subscription ids ran out");
  if (!local_) return true;
  // The subscription for a request's answer must reach the server before the request does. A
  // request that is here already has its subscription among the news.
  bool interest_is_sent = false;
  const size_t limit = context().output_limit();
  while (!(output_was_full_ = output().size() >= limit)) {
    if (!interest_is_sent && !output().unfinished()) {
      interest_is_sent = local_->Write(output());
      if (!interest_is_sent) {
        Schedule();
        return false;
      }
    }
    const std::optional<broker::LocalClient::Piece> piece = client_->NextPiece();
    if (!piece) return true;
    const proto::Record record(piece->bytes.data());
    if (!piece->first) {
      message_writer().Continue(piece->bytes);
    } else if (record.type() == proto::RecordType::kMessage) {
      Export(*piece);
    } else if (record.type() == proto::RecordType::kEnd) {
      remote_.OnEnded(record.subscription());
      ReportLapse(core::Now());
    } else if (record.type() == proto::RecordType::kGap && record.value() != proto::kUnknownGap) {
      context().broker.Count("nats_uplink_lost_messages", record.value());
      context().Log(LogLevel::kWarning, "uplink",
                    Cat("the broker could not keep ", record.value(), " messages for the uplink"));
      LoseGoingUp();
    }
  }
  return false;
}

// The server gives each LMSG to all its plain subscribers, so a message must go up once however
// many subscriptions it matches: with its last copy, naming the queue groups of all of them.
void LeafConnection::Export(const broker::LocalClient::Piece& piece) {
  const proto::Record record(piece.bytes.data());
  if (const std::string_view queue = remote_.QueueOf(record.subscription()); !queue.empty()) {
    groups_so_far_[record.value()].emplace_back(queue);
  }
  if ((record.flags() & proto::kMoreCopies) != 0) return;
  const auto groups = groups_so_far_.extract(record.value());
  if (!MayExport(record)) return;

  // An older SDK acknowledges to the whole reply subject, with the stored subject on its end.
  const std::string_view subject = record.subject();
  Subjects subjects = {remote_.Route(subject.substr(0, proto::FindStoredSubject(subject))),
                       record.reply()};
  // A request from the cluster that is passed back to it has no use for this broker's seal.
  if (const auto sealed = broker::ReadSeal(subjects.reply); sealed && sealed->requester == 0)
    subjects.reply = sealed->reply;
  // A delivery from the cluster goes back only as a job that a local queue group hands on.
  if (proto::HasStoredSubject(subjects.reply)) {
    std::string_view stored;
    proto::ShowStoredSubject(stored, subjects.reply, reply_);
    subjects.reply = reply_ = Cat(subjects.reply, "@", stored);
  }
  const auto queues = groups ? groups.mapped() : std::span<const std::string>();
  if (!message_writer().BeginLeaf(piece.bytes, subjects, server().headers, queues)) {
    context().broker.Count("nats_unwritable_messages");
  }
}

bool LeafConnection::MayExport(proto::Record record) {
  const std::string_view subject = record.subject();
  if (IsUplinkSubject(subject) || !server().MayExport(subject)) return false;
  const size_t size = record.size() - proto::kRecordHeaderSize - subject.size() -
                      record.reply().size() - (server().headers ? 0 : record.header().headers_size);
  if (size <= server().max_payload) return true;
  context().broker.Count("nats_uplink_oversize_messages");
  context().Log(LogLevel::kWarning, "uplink",
                Cat("did not forward ", size, " bytes on ", core::Quote(subject),
                    ": the NATS server's max_payload is ", server().max_payload));
  LoseGoingUp();
  return false;
}

void LeafConnection::LoseGoingUp() {
  going_up_.unreported = true;
  ReportLosses(core::Now());
}

bool LeafConnection::TakeReport(Losses& losses, core::Time now) {
  if (!losses.unreported) return false;
  if (now < losses.report_at) {
    ScheduleBy(losses.report_at);
    return false;
  }
  losses.unreported = false;
  losses.report_at = std::max(losses.report_at, now - kLossReportBurst * kLossReportInterval) +
                     kLossReportInterval;
  return true;
}

void LeafConnection::ReportLosses(core::Time now) {
  if (!local_) return;
  if (TakeReport(coming_down_, now)) context().broker.AnnounceGap();
  if (TakeReport(going_up_, now) && server().MayExport(kLossSubject)) {
    output().Append(Cat("LMSG ", kLossSubject, " 0\r\n\r\n"));
    repeat_notice_until_ = brokers_beyond_ ? core::Time() : now + kClusterSettles;
    Schedule();
  }
}

void LeafConnection::ReportLapse(core::Time now) {
  if (renewed_at_ && rejoined_at_ && std::chrono::abs(*renewed_at_ - *rejoined_at_) < kRejoining) {
    renewed_at_.reset();
    lapses_.unreported = true;
  }
  if (!local_ || remote_.draining() || !TakeReport(lapses_, now)) return;
  if (server().MayExport(kLossSubject))
    output().Append(Cat("LMSG ", kLossSubject, " 5\r\nlapse\r\n"));
  Schedule();
}

void LeafConnection::Retire() {
  if (!local_) return;
  local_->Withdraw();
  retirement_ = Retirement::kWithdrawing;
  Schedule();
}

void LeafConnection::ContinueRetiring() {
  if (retirement_ == Retirement::kWithdrawing && !local_->has_news()) {
    last_ping_ = Ping();
    retirement_ = Retirement::kAwaitingPong;
    Schedule();
  } else if (retirement_ == Retirement::kAwaitingPong && Answered(last_ping_) &&
             fence().Passed(*client_)) {
    retirement_ = Retirement::kDone;
  }
}

void LeafConnection::AfterWrite(core::Time now) {
  ServerConnection::AfterWrite(now);
  if (!open()) return;
  ReportLosses(now);
  ReportLapse(now);
  ScheduleBy(remote_.Expire(now));
  ContinueRetiring();
  if (output_was_full_ && output().size() < context().output_limit()) Schedule();
}

void LeafConnection::OnFailed(const absl::Status& reason) {
  over_limit_ = reason;
  Schedule();
}

void LeafConnection::OnClosed() {
  local_.reset();
  client_.reset();
}

}  // namespace xrcbus::nats
