// The xrcbus SDK.
//
//     absl::StatusOr<xrcbus::Client> client = xrcbus::Client::Connect("node7:7411");
//     auto quotes = client->Subscribe("md.*.AAPL", [](const xrcbus::Message& m) { Use(m); });
//     absl::Status sent = client->Publish("md.xnas.AAPL", bytes);
//     while (running) client->Poll(absl::Milliseconds(10));
//
// Any call may be made from any thread. Handlers run one at a time, on the thread that is inside
// Poll or Drain, and may call the client; inside a handler only Close waits. Nothing throws, exits
// or prints. Back-pressure is always kResourceExhausted, and the message was then not published.

#ifndef XRCBUS_CLIENT_H_
#define XRCBUS_CLIENT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "xrcbus/export.h"
#include "xrcbus/message.h"
#include "xrcbus/options.h"

namespace xrcbus {

namespace client {
class Engine;
struct SubscriptionState;
}  // namespace client

using MessageHandler = std::function<void(const Message&)>;
using ReplyHandler = std::function<void(absl::StatusOr<Reply>)>;

inline constexpr absl::Duration kDefaultTimeout = absl::Seconds(30);

// The release of this library, as MAJOR.MINOR.PATCH.
XRCBUS_EXPORT std::string_view Version();

// Whether a message may be published on `subject`, and whether `pattern` may be subscribed to.
XRCBUS_EXPORT absl::Status CheckSubject(std::string_view subject);
XRCBUS_EXPORT absl::Status CheckPattern(std::string_view pattern);

// Names a subscription. Dropping the last copy does not unsubscribe.
class XRCBUS_EXPORT Subscription {
 public:
  // Stops at once: the handler is not running on another thread, and will not run again. In a queue
  // group, what it had not handled goes to another member.
  void Unsubscribe();
  // Stops new messages, runs handlers until those on their way are handled, and unsubscribes. In a
  // queue group it also waits for the jobs that are held.
  absl::Status Drain(absl::Duration timeout = kDefaultTimeout);

  bool active() const;
  // Messages handled, and the sum of the gaps of known size.
  uint64_t delivered() const;
  uint64_t lost() const;
  // Requests that were left out because their timeout had passed.
  uint64_t expired() const;

 private:
  friend class Client;
  Subscription(std::weak_ptr<client::Engine> engine,
               std::shared_ptr<client::SubscriptionState> state);

  std::weak_ptr<client::Engine> engine_;
  std::shared_ptr<client::SubscriptionState> state_;
};

// Room for one payload, in the memory that it is sent from. The message has its place in the order
// already, so those around it wait until it is committed. Destroying the claim first publishes
// nothing.
class XRCBUS_EXPORT Claim {
 public:
  Claim(Claim&& other) noexcept;
  Claim& operator=(Claim&&) = delete;
  ~Claim();

  std::span<char> payload() const { return payload_; }
  absl::Status Commit();
  // For a language whose references may outlive the claim: while this is kept, the payload stays
  // addressable and is not used for another. Null for a message that fits a frame of 16 KiB.
  std::shared_ptr<void> memory() const;

 private:
  friend class Client;
  Claim(std::shared_ptr<client::Engine> engine, char* record, std::span<char> payload);

  std::shared_ptr<client::Engine> engine_;
  char* record_;
  std::span<char> payload_;
};

// The present connection, or the last one while the client reconnects.
struct ConnectionInfo {
  bool connected = false;
  std::string server;  // HOST:PORT, as it was given.
  std::string device;  // Over TCP it is "tcp", or "tls" when encrypted.
  Transport transport = Transport::kRc;
  std::string fallback_reason;  // Why the transport is not XRC.
  // Over XRC, why the client shares no domain with its host's other processes.
  std::string private_domain_reason;
  size_t shards = 0;
  size_t max_payload = 0;
};

// See SubscribeOptions::consumer.
struct ConsumerInfo {
  std::string name;
  std::string pattern;
  std::string user;  // Who made it.
  bool connected = false;
  uint64_t lag = 0;       // The stored messages that it has not handled.
  bool lag_exact = true;  // Otherwise there are at least that many, and asking again counts more.
};

class XRCBUS_EXPORT Client {
 public:
  // `servers` is HOST[:PORT], or several with commas, tried in turn; IPv6 is [ADDRESS]:PORT.
  static absl::StatusOr<Client> Connect(std::string_view servers, ClientOptions options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  // Closes, waiting a few seconds at most. Call Close to learn the result.
  ~Client();

  // Publishes, waiting for room if the broker holds it back. The message leaves within a
  // millisecond with no further call. kDeadlineExceeded means that it was not published.
  absl::Status Publish(std::string_view subject, std::string_view payload);
  absl::Status Publish(std::string_view subject, std::string_view payload,
                       const PublishOptions& options);
  // Never waits: returns back-pressure instead.
  absl::Status TryPublish(std::string_view subject, std::string_view payload,
                          const PublishOptions& options = {});
  // Reserves `size` bytes for the caller to fill. Where the connection allows, the broker
  // reads a large payload from there with no copy. A zero timeout gives back-pressure at once.
  absl::StatusOr<Claim> ClaimPayload(std::string_view subject, size_t size,
                                     absl::Duration timeout = absl::InfiniteDuration());
  // OK means that the broker has routed everything published before the call. kDataLoss means that
  // some publishes since the last Flush may not have reached it, and kPermissionDenied that it
  // dropped one as not allowed.
  absl::Status Flush(absl::Duration timeout = kDefaultTimeout);

  // Once this returns, every matching message published later is delivered or reported in a gap.
  // Inside a handler it cannot wait for the broker, and a refusal comes through on_end.
  absl::StatusOr<Subscription> Subscribe(std::string_view pattern, MessageHandler handler,
                                         SubscribeOptions options = {});

  // Publishes and waits for the first answer, running no handler meanwhile. kNotFound means that
  // nobody subscribes to `subject`.
  absl::StatusOr<Reply> Request(std::string_view subject, std::string_view payload,
                                absl::Duration timeout, const Headers& headers = {});
  // Likewise, but waits until it has `options.replies` answers or the timeout. It fails only with
  // none.
  absl::StatusOr<std::vector<Reply>> Gather(std::string_view subject, std::string_view payload,
                                            absl::Duration timeout,
                                            const RequestOptions& options = {
                                                .replies = kAllReplies});
  // Publishes, as Publish does, and returns. After an OK, `on_reply` runs inside Poll with each
  // answer, and once with an error if fewer than `options.replies` come. Close runs those that are
  // left; the destructor runs none.
  absl::Status RequestAsync(std::string_view subject, std::string_view payload,
                            absl::Duration timeout, ReplyHandler on_reply,
                            const RequestOptions& options = {});

  // Waits up to `timeout` for messages, gaps or events, runs their handlers, and returns how many
  // it ran. A closed client returns at once.
  size_t Poll(absl::Duration timeout);
  // The same, but it stops after `max_handlers`. The rest wait for the next call.
  size_t Poll(absl::Duration timeout, size_t max_handlers);
  // Readable when Poll(absl::ZeroDuration()) may have work. Do not read or close it.
  int fd();

  // The broker's statistics, as a JSON object.
  absl::StatusOr<std::string> Stats(absl::Duration timeout = kDefaultTimeout);
  // The broker's named consumers: this user's, or everyone's if it may read the stats.
  absl::StatusOr<std::vector<ConsumerInfo>> Consumers(absl::Duration timeout = kDefaultTimeout);
  // Forgets one that no connected subscriber has.
  absl::Status DeleteConsumer(std::string_view name, absl::Duration timeout = kDefaultTimeout);
  ConnectionInfo info() const;
  // OK until the client is closed or gives up.
  absl::Status status() const;

  // Drains every subscription, waits for the answers to RequestAsync, then closes.
  absl::Status Drain(absl::Duration timeout = kDefaultTimeout);
  // Flushes and leaves, and returns the flush's result. Inside a handler it flushes, and leaves
  // once the handler has returned.
  absl::Status Close(absl::Duration timeout = kDefaultTimeout);

 private:
  explicit Client(std::shared_ptr<client::Engine> engine);

  std::shared_ptr<client::Engine> engine_;
};

}  // namespace xrcbus

#endif  // XRCBUS_CLIENT_H_
