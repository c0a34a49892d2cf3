#include "broker/control/baseline_bridge.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "broker/common/reply_seal.h"
#include "core/base/status.h"

namespace xrcbus::broker {
namespace {

// The most frames that wait for a peer's acknowledgement, whatever credit it gives.
constexpr uint64_t kMostUnacknowledged = 64;

absl::Status Malformed() {
  return absl::InvalidArgumentError("a record is malformed or too large");
}

// The requester's token may have been removed since, which is no fault of the peer's.
bool IsLateAnswer(proto::Record record, const absl::Status& published) {
  return absl::IsPermissionDenied(published) && ReadSeal(record.subject());
}

}  // namespace

BaselineBridge::BaselineBridge(core::MemoryPool& pool, core::ReturnPath peer, OnEnded on_ended)
    : peer_(std::move(peer)),
      on_ended_(std::move(on_ended)),
      account_(pool),
      link_(peer_.home, core::MailKind::kToClient, peer_.epoch),
      in_(proto::kBaselineWindow),
      out_(proto::kBaselineFrameSize, proto::kBaselineWindow) {}

absl::StatusOr<std::unique_ptr<BaselineBridge>> BaselineBridge::Create(Gateway& gateway,
                                                                       core::ReturnPath peer,
                                                                       LocalClient::Options options,
                                                                       OnEnded on_ended) {
  std::unique_ptr<BaselineBridge> bridge(
      new BaselineBridge(gateway.pools().gateway, std::move(peer), std::move(on_ended)));
  XRCBUS_ASSIGN_OR_RETURN(bridge->client_, gateway.Connect(std::move(options), *bridge));
  return bridge;
}

absl::Status BaselineBridge::OnFrame(const proto::Frame& frame) {
  const auto release = [this](const core::SendStream::Frame&) { bodies_.pop_front(); };
  if (frame.header.stream != 0 || !out_.Credit(frame.header.ack, frame.header.window, release)) {
    return absl::InvalidArgumentError("a frame has a bad stream or acknowledgement");
  }
  if (frame.header.kind == proto::FrameKind::kData) {
    if (in_.Accept(frame.header.sequence) != core::ReceiveStream::Arrival::kInOrder) {
      return absl::InvalidArgumentError("a data frame is out of order or has no credit");
    }
    XRCBUS_RETURN_IF_ERROR(Publish(frame.body, (frame.header.flags & proto::kContinues) != 0));
    marks_.push_back(client_->Mark());
  }
  OnProgress();
  return absl::OkStatus();
}

absl::Status BaselineBridge::Publish(std::string_view body, bool continues) {
  if (body.empty()) return absl::OkStatus();
  if (continues != (missing_ > 0)) return Malformed();
  if (continues) {
    if (body.size() > missing_) return Malformed();
    missing_ -= body.size();
    if (!skipping_) client_->ContinuePublish(body);
    return absl::OkStatus();
  }
  while (!body.empty()) {
    const proto::Record record(body.data());
    if (body.size() < proto::kRecordHeaderSize || !record.consistent()) return Malformed();
    if (record.size() > body.size()) return BeginLarge(body);
    if (record.type() == proto::RecordType::kMessage) {
      const absl::Status published = client_->Publish(proto::PartsOf(record));
      if (!IsLateAnswer(record, published)) XRCBUS_RETURN_IF_ERROR(published);
    }
    body.remove_prefix(record.size());
  }
  return absl::OkStatus();
}

absl::Status BaselineBridge::BeginLarge(std::string_view body) {
  const proto::Record record(body.data());
  const proto::RecordHeader header = record.header();
  missing_ = header.size - body.size();
  skipping_ = header.type != proto::RecordType::kMessage;
  if (skipping_) return absl::OkStatus();
  // A large record fills its first frame, which so holds any valid subjects.
  const size_t head_size = proto::kRecordHeaderSize + header.subject_size + header.reply_size;
  if (head_size > body.size()) return Malformed();
  const absl::Status begun = client_->BeginPublish(
      {.subject = record.subject(), .reply = record.reply(), .flags = header.flags},
      header.headers_size, header.size - head_size - header.headers_size);
  skipping_ = IsLateAnswer(record, begun);
  if (skipping_) return absl::OkStatus();
  XRCBUS_RETURN_IF_ERROR(begun);
  client_->ContinuePublish(body.substr(head_size));
  return absl::OkStatus();
}

void BaselineBridge::OnProgress() {
  for (; !marks_.empty() && client_->Reached(marks_.front()); marks_.pop_front()) {
    in_.Acknowledge();
    in_.Grant(proto::kBaselineWindow);
  }
  // The peer keeps no accounts: its stream's credit is what makes its subscriptions slow.
  while (HasRoom()) {
    const std::optional<LocalClient::Piece> piece = client_->NextPiece();
    if (!piece) break;
    Forward(*piece);
  }
  proto::FrameHeader header = {.epoch = peer_.epoch};
  in_.Stamp(header);
  // A fragment that is not full waits for the rest of its message.
  const uint64_t end = std::min(out_.sendable_end(), out_.end() - (fragment_open_ ? 1 : 0));
  while (out_.next() < end && out_.SendNext(link_, header)) in_.Told();
  if (!in_.has_news()) return;
  header.kind = proto::FrameKind::kCredit;
  link_.Send(header, {}, {});
  in_.Told();
}

// A peer with nothing to acknowledge always has room, since no event would bring any.
bool BaselineBridge::HasRoom() const {
  const core::MemoryPool& pool = account_.pool();
  const uint64_t most = pool.used() < pool.limit() / 2 ? kMostUnacknowledged : 2;
  return out_.end() <= out_.limit() && out_.end() - out_.acked() < most;
}

void BaselineBridge::Forward(const LocalClient::Piece& piece) {
  std::string_view rest = piece.bytes;
  const bool large = !piece.first || !piece.last || rest.size() > out_.capacity();
  if (piece.first && (large || rest.size() > out_.room())) OpenFrame(0);
  while (!rest.empty()) {
    if (!out_.has_open_frame()) OpenFrame(proto::kContinues);
    const size_t size = std::min(rest.size(), out_.room());
    rest.copy(out_.Extend(size), size);
    rest.remove_prefix(size);
  }
  if (large && piece.last) out_.Seal();
  fragment_open_ = !piece.last && out_.has_open_frame();
}

void BaselineBridge::OpenFrame(uint8_t flags) {
  out_.Open(bodies_.push_back(core::MemoryBlock(account_, out_.capacity())).data(), flags);
}

void BaselineBridge::OnRevoked() {
  on_ended_(absl::UnavailableError("its user or its token has been removed"));
}

void BaselineBridge::OnNoResponders(std::string_view reply, std::string_view /*subject*/) {
  proto::Control message;
  message.mutable_no_responders()->set_reply(std::string(reply));
  peer_.Send(message);
}

void BaselineBridge::OnSubscribed(uint32_t id, const std::vector<uint64_t>& positions) {
  proto::Control message;
  message.mutable_subscribed()->set_id(id);
  message.mutable_subscribed()->mutable_positions()->Add(positions.begin(), positions.end());
  peer_.Send(message);
}

}  // namespace xrcbus::broker
