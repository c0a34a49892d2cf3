// Whether a message may be published, and who may read one in an inbox. ReplyRights has the rules.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "broker/routing/router.h"
#include "core/base/text.h"

namespace xrcbus::broker {

namespace {

// A message with one of its subjects changed. One that is not large lies in `scratch`.
struct Rewritten {
  Rewritten(const proto::MessageParts& parts, bool large, std::string& scratch) {
    if (large) {
      blob = std::make_shared_for_overwrite<char[]>(parts.size());
    } else {
      scratch.resize(parts.size());
    }
    char* const bytes = large ? blob.get() : scratch.data();
    parts.Encode(bytes);
    record = proto::Record(bytes);
  }

  core::Blob blob;
  proto::Record record;
};

}  // namespace

bool Router::PermitRequestOrAnswer(Session& from, proto::Record record) {
  ReplyRights* const replies = shard_.limits.replies;
  const bool has_users = replies != nullptr && replies->in_use();
  const User& user = *from.info.user;
  absl::Status allowed;
  if (from.info.in_process) {
    // Its gateway has checked it, against the rights of that moment, and has taken it.
  } else if (has_users) {
    allowed = replies->Check(user, record.subject(), record.reply());
  } else if (from.restricted && !user.MayPublish(record.subject())) {
    allowed =
        absl::PermissionDeniedError("not allowed to publish on " + core::Quote(record.subject()));
  }
  if (!allowed.ok()) {
    from.Refuse(record.subject(), std::move(allowed));
    return false;
  }
  if (has_users && !record.reply().empty() && InboxOf(record.reply()).empty())
    replies->Remember(from.tag, record.subject(), record.reply());
  return true;
}

bool Router::RouteRequest(Session& from, proto::Record request, bool large, size_t rest_of_frame) {
  proto::MessageParts parts = proto::PartsOf(request);
  const std::string reply = shard_.limits.replies->Seal(*from.info.user, parts.reply);
  parts.reply = reply;
  const bool grown = !large && parts.size() > proto::kMaxFrameSize - proto::kFrameHeaderSize;
  if (grown && MustWaitForLarge(from, request)) return false;
  const Rewritten sealed(parts, large || grown, request_copy_);
  // The store counts the publisher's own bytes, up to the end of what it is given.
  from.confirmation.offset -= rest_of_frame;
  const bool routed = RouteApart(from, sealed.record, sealed.blob);
  from.confirmation.offset += rest_of_frame;
  shard_.subjects.Settle();
  return routed;
}

void Router::MatchUncached(SubjectEntry& entry) {
  const ReplyRights* const replies = shard_.limits.replies;
  const bool in_inbox = replies != nullptr && !InboxOf(entry.subject).empty();
  const bool is_private = in_inbox && replies->in_use();
  const std::optional<Sealed> sealed = is_private ? ReadSeal(entry.subject) : std::nullopt;
  uncached_sealed_ = sealed.has_value();
  uncached_reader_ = sealed ? sealed->requester : is_private ? replies->ReaderOf(entry.subject) : 0;
  if (in_inbox) entry.matched_at = 0;  // The next message may be another user's.
  auto& matches = entry.matches;
  shard_.followers.matcher().Match(sealed ? sealed->reply : entry.subject, matches);
  if (!is_private) return;
  const auto others = std::ranges::remove_if(
      matches, [this](const Follower* each) { return each->reader() != uncached_reader_; });
  matches.erase(others.begin(), others.end());
}

void Router::DispatchAnswer(Session& from, const SubjectEntry& entry, proto::Record answer,
                            bool large) {
  uncached_sealed_ = false;
  proto::MessageParts parts = proto::PartsOf(answer);
  parts.subject = parts.subject.substr(0, parts.subject.rfind('.'));
  const Rewritten unsealed(parts, large, answer_copy_);
  DispatchCopy(from, entry, unsealed.record, unsealed.blob);
}

}  // namespace xrcbus::broker
