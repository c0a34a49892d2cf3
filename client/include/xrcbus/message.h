// What a subscription hands to the application: messages, and gaps where messages are missing.

#ifndef XRCBUS_MESSAGE_H_
#define XRCBUS_MESSAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "xrcbus/export.h"

namespace xrcbus {

// Names and values, in order; a name may repeat. A name is printable ASCII with no space or colon,
// a value has no CR or LF, and all of them together take under 64 KiB.
using Headers = std::vector<std::pair<std::string, std::string>>;

namespace client {
class Cursor;
class Dispatcher;
struct MessageCopy;
}  // namespace client

class HeldMessage;

// A view of a received message. It and its strings are valid until the handler returns.
class XRCBUS_EXPORT Message {
 public:
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  std::string_view subject() const { return subject_; }
  std::string_view payload() const { return payload_; }
  // Where the publisher wants an answer; empty if it wants none.
  std::string_view reply() const { return reply_; }
  // The first value of the header with exactly this name.
  std::optional<std::string_view> header(std::string_view name) const;
  Headers headers() const;
  // The publisher's PublishOptions::key; empty if it gave none.
  std::string key() const;
  // When the broker received it. The infinite past if the broker is too old to say.
  absl::Time time() const;
  // A member of the queue group, or the named consumer, has had this message and may have handled
  // it.
  bool redelivered() const { return redelivered_; }
  // An opaque string. Subscribing from it continues with the message after this one.
  std::string cursor() const;

  // Keeps it for work that goes on after the handler has returned; a large payload stays where it
  // landed. The message is then not handled until the handle says so. A second handle for one
  // message only keeps the bytes.
  [[nodiscard]] HeldMessage Hold() const;

 private:
  friend class client::Dispatcher;
  friend struct client::MessageCopy;
  Message() = default;

  std::string_view subject_;
  std::string_view payload_;
  std::string_view reply_;
  std::string_view headers_;
  const client::Cursor* cursor_ = nullptr;
  client::Dispatcher* dispatcher_ = nullptr;  // While it is in its handler, and not held.
  uint64_t time_ns_ = 0;
  bool redelivered_ = false;
};

// A message that outlives its handler. It may move to any thread, and may outlive its client.
// Dropping it without Ack is Nak.
class XRCBUS_EXPORT HeldMessage {
 public:
  HeldMessage(HeldMessage&& other) noexcept;
  HeldMessage& operator=(HeldMessage&& other) noexcept;
  ~HeldMessage();

  // Valid until the handle is destroyed or moved from.
  const Message& operator*() const;
  const Message* operator->() const { return &**this; }

  // These give kFailedPrecondition after Ack or Nak, and for a job that has gone back to its group
  // because the subscription ended.
  //
  // The message is handled.
  absl::Status Ack();
  // A queue group or named consumer delivers it again after `delay`; zero waits longer with each
  // delivery, from 100 ms. Any other subscription lets it go.
  absl::Status Nak(absl::Duration delay = absl::ZeroDuration());
  // Starts the job's SubscribeOptions::ack_wait again.
  absl::Status InProgress();

 private:
  friend class Message;
  friend class client::Dispatcher;
  HeldMessage(std::shared_ptr<client::MessageCopy> copy, bool open);
  absl::Status GiveBack(absl::Duration delay, std::string_view reason);

  std::shared_ptr<client::MessageCopy> copy_;
  bool open_;  // It is this handle's to settle.
};

// Stands in a subscription's order where messages are missing.
struct Gap {
  // How many; empty when nobody can know, as after a broker's crash.
  std::optional<uint64_t> count;
};

// The answer to a request. Unlike a Message, it owns its bytes.
struct Reply {
  std::string payload;
  Headers headers;
};

}  // namespace xrcbus

#endif  // XRCBUS_MESSAGE_H_
