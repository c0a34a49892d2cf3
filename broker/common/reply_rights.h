// Keeps replies private, and lets responders give them. Safe from any thread.
//
// An inbox is all the subjects that share their first two tokens, the first being _INBOX. Anyone
// may subscribe within one, since each message there is stamped with one user's tag, and only that
// user's subscriptions ever get it.
//
// A reply subject in an inbox gets a seal (reply_seal.h). Whoever was shown that may answer, and
// the answer is for the user that it names. A message with no seal is no answer. It is for the user
// that has subscribed in that inbox longest, or else for the uplink.
//
// Any other reply subject must stay as it is, so its request is remembered. That lets whoever may
// subscribe to the request's subject answer. Each user's requests are forgotten oldest first, so no
// user can push out another's.

#ifndef XRCBUS_BROKER_COMMON_REPLY_RIGHTS_H_
#define XRCBUS_BROKER_COMMON_REPLY_RIGHTS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "broker/common/access.h"
#include "broker/common/reply_seal.h"
#include "broker/common/stats.h"
#include "core/base/subject.h"
#include "proto/record.h"

namespace xrcbus::broker {

// The first two tokens of a subject or pattern under _INBOX; otherwise empty.
inline std::string_view InboxOf(std::string_view subject) {
  if (!subject.starts_with(core::kInboxPrefix)) return {};
  return subject.substr(0, subject.find('.', core::kInboxPrefix.size()));
}

// Anyone may subscribe to such a pattern.
inline bool IsWithinOneInbox(std::string_view pattern) {
  const std::string_view inbox = InboxOf(pattern);
  return !inbox.empty() && !inbox.ends_with(".*") && !inbox.ends_with(".>");
}

// How a refusal begins when the fault is in the reply subject.
inline constexpr char kForbiddenReply[] = "not allowed to ask for an answer on ";
// A longer reply subject may have no room for its seal.
inline constexpr size_t kLongestUnsealed = proto::kMaxSubjectSize - kLongestSeal;

class ReplyRights {
 public:
  // Stands for a subscription in an inbox. It must not outlive the ReplyRights.
  using Claim = std::shared_ptr<void>;

  // The requests that are remembered take about `budget` bytes, shared equally among their users.
  explicit ReplyRights(core::Sharding sharding, size_t budget = size_t{32} << 20)
      : budget_(budget), sealer_(sharding) {}

  // False while the broker has no users. Every client then has tag zero, and nobody need ask.
  bool in_use() const { return in_use_.load(std::memory_order_relaxed); }
  // At the start and at each reload. Forgets a request whose reply subject its user has lost.
  void SetUsers(const std::vector<User>& users);

  // Null if `pattern` is not within one inbox.
  Claim ClaimInbox(const User& user, std::string_view pattern);

  // Whether `user` may publish this, by its list or as an answer. `reply` may be empty.
  absl::Status Check(const User& user, std::string_view subject, std::string_view reply) const;
  // For a request that has passed Check. A service that passes one on keeps its seal, but a seal
  // that comes down the uplink is another broker's.
  bool NeedsSeal(uint32_t tag, std::string_view reply) const {
    return in_use() && !InboxOf(reply).empty() && (tag == 0 || !ReadSeal(reply));
  }
  std::string Seal(const User& user, std::string_view reply);
  // For such a request whose reply subject is in no inbox.
  void Remember(uint32_t tag, std::string_view subject, std::string_view reply);
  // The tag of the one user that may read a message in an inbox.
  uint32_t ReaderOf(std::string_view subject) const;
  void AddTo(Stats& stats) const;

 private:
  struct Subscriber {
    uint32_t tag = 0;
    size_t subscriptions = 0;
  };
  struct Request {
    std::string reply;
    std::vector<std::string> subjects;  // That were published with it, oldest first.
    uint32_t requester = 0;
    size_t bytes = 0;
  };
  struct Requester {
    std::list<Request> requests;  // Oldest first.
    size_t bytes = 0;
  };

  bool MayPublish(const User& user, std::string_view subject) const;
  // These need the lock.
  uint32_t FindReader(std::string_view subject) const;
  void Forget(std::list<Request>::iterator request);

  const size_t budget_;
  std::atomic<bool> in_use_ = false;
  mutable std::mutex mutex_;
  mutable Sealer sealer_;
  std::unordered_map<std::string, std::vector<Subscriber>> inboxes_;  // Earliest first.
  // Its keys lie in its values.
  std::unordered_map<std::string_view, std::list<Request>::iterator> requests_;
  std::unordered_map<uint32_t, Requester> requesters_;  // By tag.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_COMMON_REPLY_RIGHTS_H_
