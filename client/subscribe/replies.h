// The requests that wait for an answer. Answers are taken from frames as they arrive, so a request
// needs no Poll and never waits behind other subscriptions' messages. It does no I/O.

#ifndef XRCBUS_CLIENT_SUBSCRIBE_REPLIES_H_
#define XRCBUS_CLIENT_SUBSCRIBE_REPLIES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/subscribe/timers.h"
#include "core/stream/record_reader.h"
#include "xrcbus/message.h"

namespace xrcbus::client {

class Replies {
 public:
  // Is given each answer, or an error that ends the request. It must not call Replies.
  using Receiver = std::function<void(absl::StatusOr<Reply> answer, bool last)>;

  // No other client has the same `inbox_id`.
  Replies(const std::string& inbox_id, Timers& timers);

  // Matches every subject that Expect gives.
  std::string pattern() const { return prefix_ + "*"; }

  // Gives the reply subject, which ends with `suffix`. The request ends after `replies` answers, or
  // when the timers are run at `deadline`.
  std::string Expect(Receiver receiver, size_t replies, core::Time deadline,
                     std::string_view suffix);
  // False if the request has ended already.
  bool Forget(const std::string& subject);
  void FailAll(const absl::Status& reason);
  bool empty() const { return waiting_.empty(); }
  void OnNoResponders(const std::string& subject);

  // What decides whether a request that has been published outlives its session.
  struct Whereabouts {
    uint64_t ticket = 0;  // It is in the publisher's queue no longer than this one.
    bool stored = false;  // The broker's store keeps its subject.
  };
  void OnPublished(const std::string& subject, Whereabouts whereabouts);
  // Ends those that do not survive.
  void OnNewSession(absl::FunctionRef<bool(const Whereabouts&)> survives);

  struct Extracted {
    uint64_t consumed = 0;  // Bytes of answers.
    bool others = false;    // The frame has records of other subscriptions too.
  };
  // Takes the records of subscription `id` from a data frame.
  Extracted Extract(const proto::Frame& frame, uint32_t id, size_t max_payload);

 private:
  struct Request {
    Receiver receiver;
    size_t missing = 0;
    Timers::Id timer;
    std::optional<Whereabouts> published;
  };

  void Fill(const std::string& subject, absl::StatusOr<Reply> answer);
  uint64_t Take(proto::Record record);

  const std::string prefix_;
  Timers& timers_;
  uint64_t requests_ = 0;
  absl::flat_hash_map<std::string, Request> waiting_;
  std::map<uint16_t, core::RecordReader> large_;  // By stream, while an answer spans frames.
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIBE_REPLIES_H_
