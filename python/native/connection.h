// One xrcbus::Client, as the Python package uses it. xrcbus/_core.pyi describes each call.
// Whatever may wait gives up the GIL, which guards the members.

#ifndef XRCBUS_PYTHON_NATIVE_CONNECTION_H_
#define XRCBUS_PYTHON_NATIVE_CONNECTION_H_

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "c/names.h"
#include "python/native/delivery.h"
#include "xrcbus/client.h"

namespace xrcbus::python {

// The longest wait between looks at Python's signals.
inline constexpr absl::Duration kSlice = absl::Milliseconds(100);

// Makes a call that takes a timeout, without the GIL, until it does not time out or `timeout` is
// up.
template <typename Call>
absl::Status InSlices(double timeout, Call call) {
  for (absl::Duration left = absl::Seconds(timeout);; left -= kSlice) {
    absl::Status status = CallWithoutGil([&] { return call(std::min(left, kSlice)); });
    if (!absl::IsDeadlineExceeded(status) || left <= kSlice) return status;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
}

template <typename Options>
Options ToOptions(const py::dict& texts) {
  Options options;
  for (const auto& [name, value] : texts)
    Check(c::SetOption(options, Bytes(name, "a name").view(), Bytes(value, "an option").view()));
  return options;
}

// A claim that is larger than a frame. Its memory lives for as long as Python refers to it.
struct Room {
  explicit Room(Claim claimed)
      : payload(claimed.payload()), memory(claimed.memory()), claim(std::move(claimed)) {}

  void End(bool commit) {
    const absl::Status result = commit ? claim->Commit() : absl::OkStatus();
    claim.Reset();
    Check(result);
  }

  std::span<char> payload;
  std::shared_ptr<void> memory;
  ProcessBound<Claim> claim;
};

class Connection {
 public:
  static constexpr int64_t kEventRoute = 0;

  Connection(py::handle servers, const py::dict& texts, py::dict routes)
      : delivery_(std::move(routes)) {
    auto options = ToOptions<ClientOptions>(texts);
    options.on_event = [this](const Event& event) {
      const WithGil gil;
      delivery_.Notify(kEventRoute, c::NameOf(event.kind), ToStr(event.detail));
    };
    const Bytes where(servers, "the server");
    client_ = ProcessBound(
        Check(CallWithoutGil([&] { return Client::Connect(where.view(), std::move(options)); })));
  }

  ~Connection() {
    const py::error_scope unwinding;
    if (client_.inherited()) void(turn_.release());  // NOLINT: the parent's threads may be in it.
    CallWithoutGil([this] { client_.Reset(); });
  }

  Client& client() const { return *client_; }

  // With no timeout left, back-pressure returns false.
  bool Publish(py::handle subject, py::handle payload, py::handle pairs, py::handle reply,
               py::handle key, double timeout) const {
    const Bytes name(subject, "the subject"), bytes(payload, "the payload");
    const Bytes reply_name(reply, "the reply subject"), key_bytes(key, "the key");
    const Headers headers = ToHeaders(pairs);
    PublishOptions options = {.reply = reply_name.view(),
                              .headers = headers.empty() ? nullptr : &headers,
                              .key = key_bytes.view()};
    Client& sdk = client();
    // Copying this much takes less time than getting the GIL back would.
    constexpr size_t kSmall = 8 << 10;
    if (bytes.view().size() <= kSmall || timeout <= 0) {
      const absl::Status status = sdk.TryPublish(name.view(), bytes.view(), options);
      if (!absl::IsResourceExhausted(status)) return Check(status), true;
      if (timeout <= 0) return false;
    }
    Check(InSlices(timeout, [&](absl::Duration slice) {
      options.timeout = slice;
      return sdk.Publish(name.view(), bytes.view(), options);
    }));
    return true;
  }

  // With no timeout left, back-pressure returns None.
  py::object ClaimRoom(py::handle subject, size_t size, double timeout) const {
    const Bytes name(subject, "the subject");
    Client& sdk = client();
    std::optional<Claim> claim;
    const absl::Status status = InSlices(timeout, [&](absl::Duration slice) {
      absl::StatusOr<Claim> result = sdk.ClaimPayload(name.view(), size, slice);
      if (!result.ok()) return result.status();
      claim.emplace(*std::move(result));
      return absl::OkStatus();
    });
    if (timeout <= 0 && absl::IsResourceExhausted(status)) return py::none();
    Check(status);
    Room room(*std::move(claim));
    if (room.memory == nullptr) throw py::value_error("the claim fits a frame");
    return py::cast(std::move(room));
  }

  ProcessBound<Subscription> Subscribe(py::handle pattern, const py::dict& texts, int64_t route,
                                       bool jobs) {
    auto options = ToOptions<SubscribeOptions>(texts);
    options.on_gap = [=, this](const Gap& gap) {
      const WithGil gil;
      delivery_.Notify(route, "gap", gap.count ? py::object(py::int_(*gap.count)) : py::none());
    };
    options.on_end = [=, this](const absl::Status& reason) {
      const WithGil gil;
      delivery_.Notify(route, "end", ToException(reason));
    };
    options.on_caught_up = [=, this] {
      const WithGil gil;
      delivery_.Notify(route, "caught_up", py::none());
    };
    auto handler = [=, this, standing = Delivery::Standing()](const Message& message) mutable {
      delivery_.Deliver(route, jobs, standing, message);
    };
    const Bytes text(pattern, "the pattern");
    Client& sdk = client();
    return ProcessBound(Check(
        CallWithoutGil([&] { return sdk.Subscribe(text.view(), handler, std::move(options)); })));
  }

  // It never waits: back-pressure returns false.
  bool Request(py::handle subject, py::handle payload, py::handle pairs, py::handle key,
               double timeout, size_t replies, int64_t route) {
    const Bytes name(subject, "the subject"), bytes(payload, "the payload");
    const Bytes key_bytes(key, "the key");
    const Headers headers = ToHeaders(pairs);
    auto on_reply = [=, this](const absl::StatusOr<Reply>& reply) {
      const WithGil gil;
      if (!reply.ok()) return delivery_.Notify(route, "end", ToException(reply.status()));
      delivery_.Notify(route, "reply",
                       py::make_tuple(ToBytes(reply->payload), ToPairs(reply->headers)));
    };
    const absl::Status sent = client().RequestAsync(
        name.view(), bytes.view(), absl::Seconds(timeout), on_reply,
        {.headers = &headers, .key = key_bytes.view(), .replies = replies, .may_wait = false});
    if (!absl::IsResourceExhausted(sent)) Check(sent);
    return sent.ok();
  }

  // One thread polls for all. The others wait until it has, since it may fill their queues.
  size_t Poll(py::handle queue, double timeout, size_t limit) {
    Client& sdk = client();
    if (!queue.is_none() && py::len(queue) > 0) return 0;
    const absl::Duration wait = std::min(absl::Seconds(timeout), kSlice);
    if (polling_) {
      const uint64_t seen = turn_->polls;
      const WithoutGil unlocked;
      std::unique_lock lock(turn_->mutex);
      turn_->over.wait_for(lock, absl::ToChronoMicroseconds(wait),
                           [&] { return turn_->polls != seen; });
      return 0;
    }
    polling_ = true;
    const absl::Cleanup pass_the_turn = [this] {
      polling_ = false;
      const std::lock_guard lock(turn_->mutex);
      ++turn_->polls;
      turn_->over.notify_all();
    };
    delivery_.BeginBurst();
    const size_t ran = sdk.Poll(absl::ZeroDuration(), limit);
    if (ran > 0 || wait <= absl::ZeroDuration()) return ran;
    const WithoutGil unlocked(WithoutGil::kUntilFirstCallback);
    return sdk.Poll(wait, limit);
  }

  void Drain(const ProcessBound<Subscription>& subscription, double timeout) {
    Subscription copy = *subscription;
    delivery_.BeginBurst();
    Check(CallWithoutGil([&] { return copy.Drain(absl::Seconds(timeout)); }));
  }

 private:
  struct Turn {
    std::mutex mutex;
    std::condition_variable over;
    uint64_t polls = 0;  // Written with both the mutex and the GIL.
  };

  Delivery delivery_;
  ProcessBound<Client> client_;
  bool polling_ = false;
  std::unique_ptr<Turn> turn_ = std::make_unique<Turn>();
};

}  // namespace xrcbus::python

#endif  // XRCBUS_PYTHON_NATIVE_CONNECTION_H_
