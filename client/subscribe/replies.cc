#include "client/subscribe/replies.h"

#include <utility>
#include <vector>

#include "core/base/subject.h"
#include "core/base/text.h"
#include "proto/headers.h"

namespace xrcbus::client {

Replies::Replies(const std::string& inbox_id, Timers& timers)
    : prefix_(core::Cat(core::kInboxPrefix, inbox_id, ".")), timers_(timers) {}

std::string Replies::Expect(Receiver receiver, size_t replies, core::Time deadline,
                            std::string_view suffix) {
  std::string subject = core::Cat(prefix_, ++requests_, suffix);
  const Timers::Id timer = timers_.Add(deadline, [this, subject] {
    waiting_.extract(subject).mapped().receiver(
        absl::DeadlineExceededError("the request timed out"), true);
  });
  waiting_.emplace(subject, Request{std::move(receiver), replies, timer});
  return subject;
}

bool Replies::Forget(const std::string& subject) {
  const auto node = waiting_.extract(subject);
  if (!node.empty()) timers_.Cancel(node.mapped().timer);
  return !node.empty();
}

void Replies::FailAll(const absl::Status& reason) {
  for (const auto& [subject, request] : std::exchange(waiting_, {})) {
    timers_.Cancel(request.timer);
    request.receiver(reason, true);
  }
}

void Replies::Fill(const std::string& subject, absl::StatusOr<Reply> answer) {
  const auto found = waiting_.find(subject);
  if (found == waiting_.end()) return;
  Request& request = found->second;
  const bool last = !answer.ok() || --request.missing == 0;
  request.receiver(std::move(answer), last);
  if (!last) return;
  timers_.Cancel(request.timer);
  waiting_.erase(found);
}

void Replies::OnNoResponders(const std::string& subject) {
  Fill(subject, absl::NotFoundError("no responders: nobody subscribes to the subject"));
}

void Replies::OnPublished(const std::string& subject, Whereabouts whereabouts) {
  if (const auto found = waiting_.find(subject); found != waiting_.end())
    found->second.published = whereabouts;
}

void Replies::OnNewSession(absl::FunctionRef<bool(const Whereabouts&)> survives) {
  large_.clear();  // Half an answer from the last session will never be whole.
  std::vector<std::string> lost;
  for (const auto& [subject, request] : waiting_) {
    if (request.published && !survives(*request.published)) lost.push_back(subject);
  }
  for (const std::string& subject : lost) {
    Fill(subject, absl::UnavailableError("the broker crashed or gave up the session before the "
                                         "answer came; the request may have been carried out"));
  }
}

uint64_t Replies::Take(proto::Record record) {
  if (record.type() != proto::RecordType::kMessage) return 0;
  const std::string subject(record.subject());
  const auto headers = proto::DecodeHeaders(record.headers());
  // A NATS server beyond the uplink says "no responders" with this status.
  constexpr int kNoRespondersStatus = 503;
  if (record.payload().empty() && proto::HeadersStatus(record.headers()) == kNoRespondersStatus) {
    // So does a queue group that gives the request up, with the reason.
    if (!headers.empty() && headers.front().first == "Xrcbus-Reason")
      Fill(subject, absl::AbortedError(core::Cat("a queue group gave the request up: ",
                                                 core::Printable(headers.front().second))));
    OnNoResponders(subject);
  } else {
    Fill(subject, Reply{std::string(record.payload()), {headers.begin(), headers.end()}});
  }
  return record.size();
}

Replies::Extracted Replies::Extract(const proto::Frame& frame, uint32_t id, size_t max_payload) {
  Extracted extracted;
  core::Unread unread = core::UnreadOf(frame);
  if (unread.continues && !large_.contains(frame.header.stream)) return {.others = true};
  while (!unread.continues && unread.body.size() >= proto::kRecordHeaderSize) {
    const proto::Record record(unread.body.data());
    const bool ours = record.subscription() == id && record.consistent();
    extracted.others |= !ours;
    if (record.size() > unread.body.size() && ours) break;
    if (record.size() > unread.body.size() || !record.consistent()) return extracted;
    if (ours) extracted.consumed += Take(record);
    unread.body.remove_prefix(record.size());
  }
  if (unread.body.empty()) return extracted;
  core::RecordReader& reader = large_.try_emplace(frame.header.stream, max_payload).first->second;
  proto::Record record;
  const core::RecordReader::Step step = reader.Peek(unread, record);
  if (step == core::RecordReader::kRecord) extracted.consumed += Take(record);
  if (step != core::RecordReader::kEndOfFrame) large_.erase(frame.header.stream);
  return extracted;
}

}  // namespace xrcbus::client
