#include "tests/simulation/client_model.h"

#include <cstring>

#include "client/budget.h"

namespace xrcbus::simulation {
namespace {

using proto::Channel;

struct Payload {
  uint64_t publisher;
  uint64_t number;
};

}  // namespace

ClientModel::ClientModel(World& world, Domain& domain, uint64_t id, Dial dial, StartOf start_of)
    : world_(world),
      domain_(domain),
      id_(id),
      dial_(std::move(dial)),
      start_of_(std::move(start_of)),
      lossless_(!world.OneIn(3)),
      wants_xrc_(!world.OneIn(8)),
      feedback_(world.shards, false),
      subscription_(std::make_shared<client::SubscriptionState>()) {
  spec_ = {.id = 1,
           .pattern = ">",
           .policy = world.OneIn(2) ? broker::Policy::kBlock : broker::Policy::kDrop,
           .stall_timeout = std::chrono::milliseconds(200),
           .max_pending_bytes = lossless_ ? size_t{1} << 30 : 600};
  subscription_->id = spec_.id;
  subscription_->streams = {0, world.shards};
  subscription_->accounts.resize(world.shards);
  subscription_->report_every = 150;
  for (size_t i = 0; i < world.shards; ++i) streams_.emplace_back(frames_);
  Connect();
}

void ClientModel::Connect() {
  connection_ = dial_();
  connection_->session = id_;
  connection_->subscription = spec_;
  if (wants_xrc_) {
    srq_ = domain_.CreateSrq();
    srq_->epoch = connection_->epoch;
    // Not one buffer more than its credit.
    srq_->buffers = world_.shards + client::kSpareCredit;
    connection_->srq_number = srq_->number;
  }
  world_.Note("client connects", id_, connection_->epoch, connection_->srq_number);
  connection_->to_coordinator.emplace_back(Signal::kReady);
}

void ClientModel::Kill() {
  std::exchange(connection_, nullptr)->client_gone = true;
  srq_.reset();
  for (Stream& stream : streams_) stream.target.reset();
  request_.reset();
  started_ = false;
}

void ClientModel::Reconnect() {
  // What was on its way may or may not arrive.
  for (auto& frames : connection_->to_shard) frames.resize(world_.Below(frames.size() + 1));
  Kill();
  Connect();
}

void ClientModel::Leave() {
  if (!started_ || repairing()) return;
  world_.Note("client says goodbye", id_);
  leaving_ = true;
  connection_->to_coordinator.emplace_back(Signal::kGoodbye);
  if (world_.bug == Bug::kLeavesEarly) connection_->to_client.emplace_front(Signal::kFarewell);
}

void ClientModel::OnStarted() {
  started_ = true;
  bool subscribed = true;
  for (size_t shard = 0; shard < streams_.size(); ++shard) {
    if (world_.bug != Bug::kNoResend) streams_[shard].out.Rewind();
    feedback_.Urge(shard, proto::kAckWanted);
    subscribed &= start_of_(id_, shard).has_value();
  }
  if (!subscribed) connection_->to_coordinator.emplace_back(Signal::kSubscribe);
  if (world_.bug != Bug::kForgetsAccounts) feedback_.Repeat(*subscription_);
}

bool ClientModel::ReadControl() {
  if (request_) {
    // It can be stopped or killed between any two steps, but does nothing else meanwhile.
    const Channel request = *request_;
    request.step() == Channel::HELP ? Help(request) : Sync(request);
    return true;
  }
  if (connection_->to_client.empty()) {
    if (!connection_->broker_gone || connection_->farewell_due) return false;
    leaving_ ? Kill() : Reconnect();
    return true;
  }
  const auto message = Take(connection_->to_client);
  if (const FrameBytes* frame = std::get_if<FrameBytes>(&message)) {
    OnFrame(*frame);
  } else if (const Signal* signal = std::get_if<Signal>(&message)) {
    if (*signal == Signal::kStarted) {
      OnStarted();
    } else {
      world_.Note("client has left", id_);
      world_.departed.insert(connection_->epoch);
      Kill();
    }
  } else if (const auto& request = std::get<Channel>(message); request.step() == Channel::PROBE) {
    Answer(request);
  } else if (request.step() != Channel::EVICT) {
    request_ = request;
    request_step_ = 0;
  } else if (!leaving_) {
    world_.Note("client is moved to RC", id_);
    wants_xrc_ = false;
    Reconnect();
  }
  Transmit();
  return true;
}

void ClientModel::Help(const Channel& request) {
  std::shared_ptr<Target>& target = streams_[request.shard()].target;
  const bool held = target != nullptr && target->number == request.target_qpn();
  const int step = request_step_++;
  if (step == 0) {
    if (held) target->receiving = false;
    return Drain();
  }
  if (step == 1) {
    if (!held) target = domain_.CreateTarget();
    *target = {.number = target->number};
    return;
  }
  world_.Note("client helps", id_, request.shard(), target->number, request.psn());
  // Only a target in RESET can be connected.
  Channel answer = request;
  if (target->receiving) {
    answer.set_failure("the target is connected");
  } else {
    *target = {target->number, true, request.initiator_qpn(), request.psn()};
  }
  answer.set_target_qpn(target->number);
  Answer(answer);
}

void ClientModel::Sync(const Channel& request) {
  Channel answer = request;
  if (request_step_++ == 0) {
    const std::shared_ptr<Target> opened = domain_.OpenTarget(request.target_qpn());
    if (opened != nullptr && opened->initiator == request.initiator_qpn()) {
      streams_[request.shard()].target = opened;
      return;
    }
    world_.Note("client finds the target gone", id_, request.shard());
    answer.set_failure("the target is gone");
  }
  if (world_.bug != Bug::kSyncWithoutDrain) Drain();
  proto::FrameHeader credit;
  feedback_.windows()[request.shard()].Stamp(credit);
  answer.set_ack(credit.ack);
  answer.set_window(credit.window);
  Answer(answer);
}

void ClientModel::Answer(Channel answer) {
  request_.reset();
  connection_->to_coordinator.emplace_back(std::move(answer));
}

void ClientModel::Drain() {
  while (!srq_->completions.empty()) OnFrame(Take(srq_->completions));
}

bool ClientModel::ReadCompletion() {
  if (repairing() || srq_ == nullptr || srq_->completions.empty()) return false;
  OnFrame(Take(srq_->completions));
  Transmit();
  return true;
}

void ClientModel::OnFrame(const FrameBytes& bytes) {
  using Arrival = core::ReceiveStream::Arrival;
  const proto::Frame frame = *proto::ParseFrame(bytes);
  if (frame.header.epoch != connection_->epoch && world_.bug != Bug::kTakesStrays) return;
  const size_t shard = frame.header.stream;
  Check(streams_[shard].out.Credit(frame.header.ack, frame.header.window),
        "the broker acknowledged what was never sent");
  if (frame.header.kind != proto::FrameKind::kData) return;
  core::WindowPool& windows = feedback_.windows();
  const Arrival arrival = windows.Accept(shard, frame.header.sequence, frame.body.empty());
  Check(arrival != Arrival::kViolation, "a frame went missing, or had no credit");
  if (arrival == Arrival::kDuplicate) return;
  inbox_.push_back(bytes);
  feedback_.Refill(shard);
  size_t credit = 0;
  for (size_t i = 0; i < windows.size(); ++i) credit += windows[i].limit() - windows[i].ack();
  Check(credit <= windows.size() + client::kSpareCredit, "the windows exceed the buffers");
}

bool ClientModel::Handle() {
  if (inbox_.empty() || repairing()) return false;
  const FrameBytes bytes = Take(inbox_);
  const proto::Frame frame = *proto::ParseFrame(bytes);
  core::RecordReader& reader = streams_[frame.header.stream].reader;
  core::Unread unread = core::UnreadOf(frame);
  proto::Record record;
  core::RecordReader::Step step;
  for (; (step = reader.Peek(unread, record)) == core::RecordReader::kRecord; reader.Pop(unread)) {
    OnRecord(frame.header.stream, record);
  }
  Check(step == core::RecordReader::kEndOfFrame, "a record is malformed");
  Transmit();
  return true;
}

void ClientModel::OnRecord(size_t shard, proto::Record record) {
  Stream& stream = streams_[shard];
  if (record.type() == proto::RecordType::kGap) {
    Check(!lossless_, "a subscription with room lost messages");
    world_.Note("client is told of a gap", id_, shard, record.value());
    stream.accounted += record.value();
    stream.next_numbers.clear();
    return;
  }
  // A leaver's subscription may be gone already.
  const std::optional<uint64_t> start = start_of_(id_, shard);
  Check(leaving_ || (start && record.value() == *start + ++stream.accounted),
        "a message is out of order, or follows a silent gap");
  Payload payload;
  std::memcpy(&payload, record.payload().data(), sizeof payload);
  uint64_t& next = stream.next_numbers.emplace(payload.publisher, payload.number).first->second;
  Check(payload.number == next++, "a publish was lost or doubled");
  feedback_.Consumed(*subscription_, shard, record.size());
}

void ClientModel::Publish(size_t shard, size_t count) {
  Stream& stream = streams_[shard];
  for (size_t i = 0; i < count; ++i) {
    const Payload payload = {id_, stream.published++};
    std::string bytes(world_.OneIn(8) ? kMaxPayload : 40, '.');
    std::memcpy(bytes.data(), &payload, sizeof payload);
    stream.out.Append({.subject = "s", .payload = bytes});
  }
  Transmit();
}

void ClientModel::Tick() {
  feedback_.Tick();
  Transmit();
}

void ClientModel::Transmit() {
  if (!started_ || repairing()) return;
  for (size_t shard = 0; shard < streams_.size(); ++shard) {
    core::PooledStream& out = streams_[shard].out;
    while (out.next() < out.sendable_end()) {
      proto::FrameHeader header = {.stream = static_cast<uint16_t>(shard),
                                   .epoch = connection_->epoch};
      feedback_.windows()[shard].Stamp(header);
      out.SendNext(*this, header);
      feedback_.windows()[shard].Told();
    }
  }
  feedback_.Send(*this, connection_->epoch);
}

bool ClientModel::Send(const proto::FrameHeader& header, std::string_view body,
                       std::string_view tail) {
  connection_->to_shard[header.stream].push_back(Assemble(header, body, tail));
  return true;
}

const char* ClientModel::Unsettled(size_t shard, broker::Router& router) {
  if (leaving_) return "a leaver never had its farewell";
  const std::optional<uint64_t> start = start_of_(id_, shard);
  if (!start) return "a subscription was never made";
  Stream& stream = streams_[shard];
  const broker::Session& session = *router.Find(id_);
  if (stream.out.acked() != stream.out.end() || session.traffic.published != stream.published) {
    return "a publish never reached the broker";
  }
  if (*start + stream.accounted != router.state().position) {
    return "delivered + lost falls short of published";
  }
  const core::ReceiveStream& window = feedback_.windows()[shard];
  if (session.out.acked() != session.out.end() || session.out.limit() != window.limit() ||
      stream.out.limit() > session.in.limit() || stream.out.limit() == stream.out.end()) {
    return "the two ends disagree about credit";
  }
  if (session.subscriptions.at(spec_.id)->pending() != 0) return "an account was never settled";
  return nullptr;
}

}  // namespace xrcbus::simulation
