#include "broker/common/reply_rights.h"

#include <algorithm>
#include <optional>

#include "core/base/check.h"
#include "core/base/subject.h"
#include "core/base/text.h"
#include "proto/stored_subject.h"

namespace xrcbus::broker {
namespace {

using core::Cat;
using core::Quote;

constexpr size_t kMostSubjects = 64;      // For one reply subject.
constexpr size_t kRequestOverhead = 256;  // Its nodes.

// A JetStream delivery is acknowledged with its stored subject, or without.
std::string_view KeyOf(std::string_view reply) {
  return reply.substr(0, proto::FindStoredSubject(reply));
}

}  // namespace

void ReplyRights::SetUsers(const std::vector<User>& users) {
  const std::lock_guard lock(mutex_);
  sealer_.SetUsers(users);
  in_use_ = !users.empty();
  for (auto& [tag, requester] : requesters_) {
    if (tag == 0) continue;
    const auto user = std::ranges::find(users, tag, &User::tag);
    for (auto next = requester.requests.begin(); next != requester.requests.end();) {
      const auto request = next++;
      if (user == users.end() || !user->MayPublish(request->reply)) Forget(request);
    }
  }
}

ReplyRights::Claim ReplyRights::ClaimInbox(const User& user, std::string_view pattern) {
  if (!IsWithinOneInbox(pattern)) return nullptr;
  const std::string name(InboxOf(pattern));
  const uint32_t tag = user.tag();
  const std::lock_guard lock(mutex_);
  std::vector<Subscriber>& subscribers = inboxes_[name];
  const auto found = std::ranges::find(subscribers, tag, &Subscriber::tag);
  ++(found != subscribers.end() ? *found : subscribers.emplace_back(Subscriber{tag})).subscriptions;
  return {this, [this, name, tag](void* /*rights*/) {
            const std::lock_guard releasing(mutex_);
            std::vector<Subscriber>& all = inboxes_[name];
            const auto own = std::ranges::find(all, tag, &Subscriber::tag);
            XRCBUS_CHECK(own != all.end());
            if (--own->subscriptions == 0) all.erase(own);
            if (all.empty()) inboxes_.erase(name);
          }};
}

absl::Status ReplyRights::Check(const User& user, std::string_view subject,
                                std::string_view reply) const {
  if (!MayPublish(user, subject))
    return absl::PermissionDeniedError("not allowed to publish on " + Quote(subject));
  if (NeedsSeal(user.tag(), reply)) {
    if (reply.size() <= kLongestUnsealed) return absl::OkStatus();
    return absl::PermissionDeniedError(Cat(kForbiddenReply, "an inbox subject of over ",
                                           kLongestUnsealed, " bytes, when the broker has users"));
  }
  // A service that passes a request on may keep its reply subject, since it may answer there.
  if (reply.empty() || MayPublish(user, reply)) return absl::OkStatus();
  return absl::PermissionDeniedError(Cat(kForbiddenReply, Quote(reply)));
}

bool ReplyRights::MayPublish(const User& user, std::string_view subject) const {
  if (user.MayPublish(subject)) return true;
  const std::lock_guard lock(mutex_);
  if (const std::optional<Sealed> sealed = ReadSeal(subject)) return sealer_.IsGenuine(*sealed);
  const auto found = requests_.find(KeyOf(subject));
  if (found == requests_.end()) return false;
  return std::ranges::any_of(found->second->subjects, [&](const std::string& asked_on) {
    return InboxOf(asked_on).empty() ? user.MaySubscribe(asked_on)
                                     : FindReader(asked_on) == user.tag();
  });
}

std::string ReplyRights::Seal(const User& user, std::string_view reply) {
  const std::lock_guard lock(mutex_);
  return sealer_.Seal(user, reply);
}

uint32_t ReplyRights::ReaderOf(std::string_view subject) const {
  const std::lock_guard lock(mutex_);
  return FindReader(subject);
}

uint32_t ReplyRights::FindReader(std::string_view subject) const {
  if (const std::optional<Sealed> sealed = ReadSeal(subject)) return sealed->requester;
  const auto found = inboxes_.find(std::string(InboxOf(subject)));
  return found == inboxes_.end() ? 0 : found->second.front().tag;
}

void ReplyRights::AddTo(Stats& stats) const {
  if (!in_use()) return;
  auto& pool = stats.pools["requests"] = {.limit = budget_, .cache = true};
  const std::lock_guard lock(mutex_);
  for (const auto& [tag, requester] : requesters_) pool.used += requester.bytes;
}

void ReplyRights::Remember(uint32_t tag, std::string_view subject, std::string_view reply) {
  reply = KeyOf(reply);
  const std::lock_guard lock(mutex_);
  auto found = requests_.find(reply);
  if (found == requests_.end()) {
    std::list<Request>& requests = requesters_[tag].requests;
    const auto added = requests.insert(requests.end(), {std::string(reply), {}, tag});
    found = requests_.emplace(added->reply, added).first;
  }
  // It stays on the account of the user that first asked.
  Request& request = *found->second;
  Requester& requester = requesters_[request.requester];
  if (request.requester == tag)
    requester.requests.splice(requester.requests.end(), requester.requests, found->second);
  if (std::ranges::count(request.subjects, subject) == 0) {
    if (request.subjects.size() == kMostSubjects) request.subjects.erase(request.subjects.begin());
    request.subjects.emplace_back(subject);
  }
  requester.bytes -= request.bytes;
  request.bytes = kRequestOverhead + 2 * reply.size();
  for (const std::string& each : request.subjects)
    request.bytes += sizeof(std::string) + each.size();
  requester.bytes += request.bytes;

  Requester& own = requesters_[tag];
  while (own.bytes > budget_ / requesters_.size() && own.requests.size() > 1)
    Forget(own.requests.begin());
}

void ReplyRights::Forget(std::list<Request>::iterator request) {
  Requester& requester = requesters_[request->requester];
  requester.bytes -= request->bytes;
  requests_.erase(request->reply);
  requester.requests.erase(request);
}

}  // namespace xrcbus::broker
