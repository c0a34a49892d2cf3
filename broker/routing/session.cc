#include "broker/routing/session.h"

#include <algorithm>

#include "broker/routing/subscription.h"
#include "core/base/check.h"

namespace xrcbus::broker {

namespace {

// A gateway reads a session's messages in one order, so more than this would only wait here.
constexpr size_t kMostHeldInProcess = size_t{4} << 20;

}  // namespace

Session::Session(ShardState& shard, SessionInfo session_info)
    : Task(shard.tasks),
      info(std::move(session_info)),
      tag(info.user->tag()),
      restricted(!info.user->MayPublishAnything()),
      in(kFirstWindow),
      out(shard.frames, info.frame_size, 0),
      progress_at(shard.now),
      shard_(shard),
      most_held_(info.in_process ? kMostHeldInProcess : SIZE_MAX) {
  ++shard_.sessions;
}

Session::~Session() {
  Close();
  subscriptions.clear();  // Before their scans.
  --shard_.sessions;
}

void Session::Close() {
  Detach();
  most_held_ = 0;
  upload.reset();
  while (!parked_.empty()) PopParked();
  if (std::exchange(dirty, false)) std::erase(shard_.dirty, this);
}

void Session::Run(Budget& budget) {
  while (!tasks.empty() && room() > 0) {
    if (!budget) return Schedule();
    tasks.RunNext(budget);
  }
}

Scan& Session::MakeOnce(std::unique_ptr<Scan>& scan) {
  if (scan == nullptr) scan = std::make_unique<Scan>(shard_, tasks);
  return *scan;
}

void Session::MarkDirty() {
  shard_.dirty.push_back(this);
  dirty = true;
}

void Session::Attach(Route route) {
  route_ = std::move(route);
  out.SetOneSided(route_->one_sided);
  moving = false;
  if (refusal_ == Refusal::kSaid) refusal_ = Refusal::kUnsaid;  // It may have been lost.
  if (refusal_ == Refusal::kUnsaid) shard_.RetryBy(shard_.now);
}

void Session::Detach() {
  route_.reset();
  out.SetOneSided(nullptr);
  RetractDescriptors();
  data_ = nullptr;
  when_flowing_.clear();
  self_blocked_said_ = false;
}

void Session::Resume(core::Link& link) {
  data_ = &link;
  out.Rewind();
  Touch();
  for (const auto& callback : std::exchange(when_flowing_, {})) callback();
}

void Session::Pause() {
  data_ = nullptr;
  if (in.next() > 0) AcknowledgeNow();  // The last one may have ridden on a frame that was lost.
}

void Session::WhenFlowing(std::function<void()> callback) {
  if (flowing()) {
    callback();
  } else if (attached()) {
    when_flowing_.push_back(std::move(callback));
  }
}

[[gnu::noinline]] void Session::Fail(absl::Status reason) {
  if (!std::exchange(failed_, true) && attached()) route_->fail(std::move(reason));
}

void Session::Refuse(std::string_view subject, absl::Status reason) {
  if (!info.takes_refusals) {
    // An answer for a requester whose token has been removed is no fault of the responder's.
    if (!ReadSeal(subject)) Fail(std::move(reason));
  } else if (refusal_ == Refusal::kNone || refusal_ == Refusal::kUnsaid) {
    refusal_ = attached() ? Refusal::kSaid : Refusal::kUnsaid;
    if (attached()) route_->refused(shard_.limits.index, reason);
  }
}

void Session::SetUser(std::shared_ptr<const User> user) {
  XRCBUS_CHECK(user->tag() == tag);
  restricted = !user->MayPublishAnything();
  info.user = std::move(user);
}

[[gnu::flatten]] void Session::OnHeader(const proto::FrameHeader& header) {
  const bool had_room = room() > 0;
  if (!out.Credit(header.ack, header.window)) {
    return Fail(absl::InvalidArgumentError("a frame acknowledges what was never sent"));
  }
  if (!tasks.empty()) Schedule();
  if (!had_room) shard_.RetryBy(shard_.now);
  if ((header.flags & proto::kRefusalSeen) != 0 && refusal_ == Refusal::kSaid) {
    refusal_ = Refusal::kSeen;
    shard_.RetryBy(shard_.now);
  }
  if ((header.flags & proto::kAckWanted) != 0) {
    ack_wanted_ = true;
    credit_due_ |= header.kind == proto::FrameKind::kCredit && in.next() > 0;
  }
  if ((header.flags & proto::kReturnCredit) != 0) {
    while (out.end() < out.limit()) out.Add({});
  }
  Touch();
}

void Session::Append(const RecordBatch& batch, uint32_t subscription, bool with_time) {
  constexpr size_t kLead = core::FramePool::kLead;
  Touch();
  const uint64_t time_ns = shard_.log.time_ns();
  const bool shares = batch.shared() != nullptr && batch.bytes() <= out.capacity();
  if (shares && with_time && time_ns != time_said_ns_ && kLead + batch.bytes() <= out.capacity()) {
    time_said_ns_ = time_ns;
    proto::Write(batch.shared() - kLead, proto::Notice(proto::RecordType::kTime, 0, time_ns));
    return out.Share(batch.shared(), batch.bytes(), subscription, kLead);
  }
  if (with_time) SayTime(time_ns);
  if (shares) return out.Share(batch.shared(), batch.bytes(), subscription);
  for (size_t first = 0, end = 0; first < batch.count(); first = end) {
    end = batch.Fit(first, out.room());
    if (end == first) end = batch.Fit(first, out.capacity());
    if (end > first) {
      batch.Copy(first, end, out.Reserve(batch.bytes(first, end)), subscription);
    } else {  // This client's frames are smaller than the publisher's.
      proto::Readdress(out.Append(batch.record(first), nullptr), subscription, 0,
                       batch.position(end++));
    }
  }
}

void Session::JoinCopies(char* copy, uint64_t position) {
  if (HasCopyOf(position) && proto::Record(copy).flags() == 0) {
    const proto::Record last(last_copy_);
    proto::Readdress(last_copy_, last.subscription(), proto::kMoreCopies, position);
  }
  last_copy_ = copy;
  last_copy_position_ = position;
}

void Session::Park(core::Unread unread, uint64_t sequence) {
  char* buffer = shard_.frames.Take();
  unread.body = {buffer, proto::CopyBytes(buffer, unread.body)};
  parked_.push_back({buffer, unread, sequence});
  shard_.parked_bytes += core::FramePool::kBufferSize;
}

void Session::Free(const Parked& parked) {
  shard_.frames.Give(parked.buffer);
  shard_.parked_bytes -= core::FramePool::kBufferSize;
}

void Session::PopParked() {
  Free(parked_.front());
  parked_.pop_front();
}

void Session::RetractDescriptors() {
  download.reset();
  size_t kept = 0;
  while (kept < parked_.size() && !parked_[kept].unread.describes) ++kept;
  if (kept < parked_.size()) in.Retract(parked_[kept].sequence);
  for (; parked_.size() > kept; parked_.pop_back()) Free(parked_.back());
}

[[gnu::flatten]] void Session::FinishFrame() {
  if (upload == nullptr) refusal_ = Refusal::kNone;
  if (!confirmation.HoldFrame()) Acknowledge();
}

void Session::OnRunRouted(uint64_t offset) {
  for (size_t frames = confirmation.OnRunRouted(offset); frames > 0; --frames) Acknowledge();
  confirmation.trouble.clear();
  if (confirmation.has_news() || in.has_news()) AcknowledgeNow();
}

void Session::SayTrouble(const absl::Status& trouble) {
  const std::string text(
      trouble.message().substr(0, proto::kMaxControlFrameSize - proto::kFrameHeaderSize));
  if (confirmation.publisher != 0 && std::exchange(confirmation.trouble, text) != text)
    AcknowledgeNow();
}

void Session::Acknowledge() {
  in.Acknowledge();
  // What waits is bounded by credit, so there is less credit when much waits.
  const size_t most_parked = shard_.limits.backlog_bytes / (shard_.backlog_is_short() ? 16 : 4);
  in.Grant(shard_.parked_bytes < most_parked ? shard_.limits.window : 1);
  self_blocked_due_ = self_blocked_said_ = false;
  Touch();
}

void Session::AcknowledgeNow() {
  credit_due_ = true;
  Touch();
}

void Session::SaySelfBlocked() {
  if (std::exchange(self_blocked_said_, true)) return;
  self_blocked_due_ = true;
  Touch();
}

proto::FrameHeader Session::Header(proto::FrameKind kind) const {
  return {
      .kind = kind, .stream = static_cast<uint16_t>(shard_.limits.index), .epoch = route_->epoch};
}

void Session::Told() {
  in.Told();
  credit_due_ = false;
  if (in.ack() == in.next()) ack_wanted_ = false;
}

// A publisher of large messages sleeps while it waits, so one acknowledgement should wake it for
// several. These many last until it has sent more.
bool Session::HasPayloadsToRead() const {
  constexpr size_t kEnough = 3;
  return parked_.size() >= kEnough && parked_[0].unread.describes &&
         parked_[kEnough - 1].unread.describes;
}

bool Session::IsNextFragment(const proto::FrameHeader& header) const {
  return (header.flags & proto::kContinues) != 0 && header.sequence == in.next();
}

bool Session::Settled() const {
  return !in.has_news() && !confirmation.has_news() && upload == nullptr &&
         out.acked() == out.end() && std::ranges::none_of(subscriptions, [](const auto& entry) {
           return entry.second->unsettled() || entry.second->has_jobs();
         });
}

std::optional<std::string> Session::Unrouted() const {
  const std::optional<std::string_view> gathered = upload ? upload->gathered() : "";
  if (!gathered || shard_.abandoned_commits) return std::nullopt;
  std::string bytes(*gathered);
  for (size_t i = 0; i < parked_.size(); ++i) bytes += parked_[i].unread.body;
  return bytes;
}

[[gnu::flatten]] bool Session::Stage() {
  last_copy_position_ = 0;
  if (!attached()) return true;
  bool fits = true;
  while (flowing() && fits && out.next() < out.sendable_end()) {
    // Only the last frame has the credit, so a client that learns that its message was routed
    // already has what it gave its own subscriptions.
    const bool last = out.next() + 1 == out.sendable_end();
    proto::FrameHeader header = Header(proto::FrameKind::kData);
    if (last) in.Stamp(header);
    fits = out.SendNext(*data_, header);
    if (fits && last) Told();
  }
  // A data frame has no room for a confirmation, so one follows an acknowledgement that rode on it.
  if (credit_due_ || self_blocked_due_ || (confirmation.has_news() && !in.has_news()) ||
      (in.has_news() && (ack_wanted_ || (in.has_urgent_news() && !HasPayloadsToRead())))) {
    proto::FrameHeader header = Header(proto::FrameKind::kCredit);
    if (self_blocked_due_) header.flags = proto::kSelfBlocked;
    in.Stamp(header);
    if (confirmation.publisher != 0) {
      header.flags |= proto::kConfirms;
      header.sequence = confirmation.confirmed();
    }
    if (!route_->credit->Send(header, confirmation.trouble, {})) return false;
    confirmation.Told();
    self_blocked_due_ = false;
    Told();
  }
  return fits || out.awaits_key();
}

void Session::Post() {
  if (flowing()) data_->Post();
  if (attached() && route_->credit != data_) route_->credit->Post();
}

}  // namespace xrcbus::broker
