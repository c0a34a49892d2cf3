#include "nats/remote_interest.h"

#include <chrono>
#include <string>

#include "core/base/subject.h"
#include "core/base/text.h"

namespace xrcbus::nats {
namespace {

// As in nats-server. By then the requester's own interest has crossed the gateway.
constexpr core::Duration kAnswerTime = std::chrono::seconds(2);

}  // namespace

absl::Status RemoteInterest::Add(std::string_view pattern, std::string_view queue) {
  const core::PoolString key(core::Cat(pattern, " ", queue), memory_);
  if (ids_.contains(key)) return absl::OkStatus();
  const uint32_t first = last_id_ + 1;
  absl::Status status;
  for (std::string& part : exports_.Narrow(pattern)) {
    status = subscriber_.subscribe({.id = last_id_ + 1,
                                    .pattern = std::move(part),
                                    .queue = std::string(queue),
                                    .policy = broker::Policy::kCatchUp});
    if (!status.ok()) break;
    ++last_id_;
    if (!queue.empty()) queues_.try_emplace(last_id_, queue, memory_);
  }
  if (last_id_ >= first) ids_.emplace(key, Ids{first, last_id_ + 1});
  return status;
}

void RemoteInterest::Remove(std::string_view pattern, std::string_view queue) {
  const std::string key = core::Cat(pattern, " ", queue);
  const auto found = ids_.find(std::string_view(key));
  if (found == ids_.end()) return;
  // To unsubscribe at once could take away the last copy of a message that others want too.
  for (uint32_t id = found->second.first; id < found->second.end; ++id) subscriber_.drain(id);
  if (queue.empty() && !pattern.starts_with(core::kInboxPrefix)) {
    for (uint32_t id = found->second.first; id < found->second.end; ++id) draining_.insert(id);
    if (++removals_ % (removed_.size() / 4) == 0) removed_.reset();
    removed_.set(std::hash<std::string_view>()(pattern) % removed_.size());
  }
  ids_.erase(found);
}

bool RemoteInterest::WasRemoved(std::string_view pattern) const {
  return removed_.test(std::hash<std::string_view>()(pattern) % removed_.size());
}

std::string_view RemoteInterest::QueueOf(uint32_t id) const {
  const auto found = queues_.find(id);
  return found == queues_.end() ? std::string_view() : found->second;
}

void RemoteInterest::OnEnded(uint32_t id) {
  queues_.erase(id);
  draining_.erase(id);
  const auto subject = answer_subjects_.extract(id);
  if (subject.empty()) return;
  const auto answer = answers_.find(subject.mapped());
  if (answer != answers_.end() && answer->second.id == id) answers_.erase(answer);
}

absl::Status RemoteInterest::ExpectAnswer(std::string_view routed, core::Time now) {
  const core::PoolString plain(WithoutGatewayPrefix(routed), memory_);
  if (!exports_.Passes(plain)) return absl::OkStatus();
  absl::Status status = subscriber_.subscribe(
      {.id = last_id_ + 1, .pattern = std::string(plain), .policy = broker::Policy::kCatchUp});
  if (!status.ok()) return status;
  Answer& answer = answers_.try_emplace(plain, routed, memory_).first->second;
  answer.routed = routed;
  answer.id = ++last_id_;
  answer_subjects_.emplace(last_id_, plain);
  expiries_.push_back({now + kAnswerTime, last_id_});
  return status;
}

std::string_view RemoteInterest::Route(std::string_view subject) const {
  const auto found = answers_.find(subject);
  return found == answers_.end() ? subject : found->second.routed;
}

core::Time RemoteInterest::Expire(core::Time now) {
  for (; !expiries_.empty(); expiries_.pop_front()) {
    if (expiries_.front().time > now) return expiries_.front().time;
    subscriber_.drain(expiries_.front().id);
  }
  return core::kNever;
}

}  // namespace xrcbus::nats
