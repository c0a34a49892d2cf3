#include "tests/simulation/hardware.h"

#include <algorithm>

namespace xrcbus::simulation {
namespace {

constexpr size_t kSendDepth = 48;
constexpr int kRnrRetries = 6;
constexpr uint32_t kPsnMask = 0xffffff;

uint64_t EpochOf(const FrameBytes& frame) { return proto::ParseFrame(frame)->header.epoch; }

}  // namespace

void Initiator::Reset() {
  completed_ = posted();
  sends_.clear();
  completions_.clear();
  sending_ = false;
}

void Initiator::Connect(uint32_t target, uint32_t psn) {
  target_ = target;
  psn_ = psn;
  sending_ = true;
}

void Initiator::FailTarget() {
  if (const auto target = domain_.OpenTarget(target_)) target->receiving = false;
}

bool Initiator::Post(uint32_t srq_number, FrameBytes frame) {
  if (posted() - completed_ == kSendDepth) return false;
  sends_.push_back({srq_number, std::move(frame)});
  return true;
}

bool Initiator::Execute() {
  if (sends_.empty()) return false;
  const std::optional<const char*> result = sending_ ? Transmit(sends_.front()) : "flushed";
  if (!result) return true;
  if (*result != nullptr && std::exchange(sending_, false)) world_.Note(*result, shard_);
  sends_.pop_front();
  completions_.push_back(*result);
  return true;
}

std::optional<const char*> Initiator::Transmit(Send& send) {
  const uint64_t epoch = EpochOf(send.frame);
  Check(!world_.departed.contains(epoch), "a send outlived a graceful leave");
  const std::shared_ptr<Target> target = domain_.OpenTarget(target_);
  if (target == nullptr || !target->receiving || target->initiator != number_) {
    return "send finds no target";
  }
  if (const uint32_t lead = (target->psn - psn_) & kPsnMask; lead > kPsnMask / 2) {
    return "send is out of sequence";
  } else if (lead > 0) {
    world_.Note("send is taken for a duplicate", shard_);
    ++psn_;
    return nullptr;
  }
  const std::shared_ptr<Srq> srq = domain_.FindSrq(send.srq_number);
  if (srq == nullptr) {
    target->receiving = false;
    return "send finds no SRQ";
  }
  const bool stray = epoch != srq->epoch;
  Check(!stray || !srq->synced_shards.contains(shard_), "a stray followed a member's sync");
  if (srq->completions.size() == srq->buffers) {
    const auto is_stray = [&](const FrameBytes& frame) { return EpochOf(frame) != srq->epoch; };
    Check(stray || std::ranges::any_of(srq->completions, is_stray),
          "a send within its credit found the SRQ empty");
    if (++send.rnr_waits > kRnrRetries) return "send runs out of RNR retries";
    return std::nullopt;
  }
  if (stray) world_.Note("stray arrives", shard_, srq->number);
  srq->completions.push_back(send.frame);
  ++target->psn;
  ++psn_;
  return std::exchange(lose_acknowledgement_, false) ? "send is delivered but fails" : nullptr;
}

std::optional<const char*> Initiator::Poll() {
  if (completions_.empty()) return std::nullopt;
  ++completed_;
  return Take(completions_);
}

}  // namespace xrcbus::simulation
