// Hands what the SDK's callbacks are given to Python, as entries in queues that Python reads later.
//
// A callback owns no Python object, since the SDK may destroy it without the GIL. It has the number
// of a route, which is a key of the dict `routes`. xrcbus/_core.pyi says what a route holds.

#ifndef XRCBUS_PYTHON_NATIVE_DELIVERY_H_
#define XRCBUS_PYTHON_NATIVE_DELIVERY_H_

#include <cstdint>
#include <string>
#include <utility>

#include "python/native/convert.h"
#include "python/native/gil.h"
#include "python/native/message_type.h"
#include "python/native/process_bound.h"

namespace xrcbus::python {

// A message that the broker still counts as not handled. Only the first verdict has an effect.
struct Held {
  void Ack() {
    if (message) Settle(message->Ack());
  }
  void Nak(double delay) {
    if (message) Settle(message->Nak(absl::Seconds(delay)));
  }
  void InProgress() const {
    if (message) Check(message->InProgress());
  }
  void Settle(const absl::Status& result) {
    message.Reset();
    automatic = false;
    Check(result);
  }

  ProcessBound<HeldMessage> message;
  bool automatic = true;  // The verdict is still to come, and is the package's to give.
};

// A large payload, where it landed. It settles nothing, so a forked child may read and drop it.
struct Landed {
  HeldMessage message;
};

class Delivery {
 public:
  explicit Delivery(py::dict routes) : routes_(std::move(routes)) {}

  // Before each call that runs callbacks. A subscription whose queue is not empty by now is behind,
  // so its further messages are held: they keep its credit, and the broker's policy acts.
  void BeginBurst() {
    ++burst_;
    route_number_ = -1;
  }

  // The last burst that had a message for a subscription, and whether it was behind then.
  using Standing = std::pair<uint64_t, bool>;
  void Deliver(int64_t number, bool job, Standing& standing, const Message& message) {
    const WithGil gil;
    if (number != route_number_) {
      route_ = routes_.attr("get")(number);
      route_number_ = number;
    }
    if (route_.is_none()) {
      if (job) void(message.Hold());  // And dropped, so that it goes back.
      return;
    }
    const py::object route = route_;
    const auto part = [&](int index) { return py::handle(PyTuple_GET_ITEM(route.ptr(), index)); };
    if (standing.first != burst_) standing = {burst_, py::len(part(2)) > 0};
    const py::object made = Make(message, part(1), job || standing.second);
    Own(PyObject_CallOneArg(part(0).ptr(), made.ptr()));
  }

  // Needs the GIL.
  void Notify(int64_t number, const char* kind, const py::object& value) {
    const py::object route = routes_.attr("get")(number);
    if (!route.is_none()) route[py::int_(0)](py::make_tuple(number, kind, value));
  }

 private:
  py::object Make(const Message& message, py::handle source, bool hold) {
    using enum MessageType::Slot;
    constexpr size_t kLarge = size_t{64} << 10;
    if (message.subject() != subject_text_) {
      subject_ = ToStr(message.subject());
      subject_text_ = message.subject();
    }
    if (const absl::Time time = message.time(); std::exchange(time_, time) != time) {
      time_ns_ =
          time == absl::InfinitePast() ? py::none() : Own(PyLong_FromLong(absl::ToUnixNanos(time)));
    }
    const bool large = message.payload().size() >= kLarge;
    py::object made = message_type.New(large);
    const auto set = [&](auto slot, py::object value) {
      message_type.Set(made, slot, std::move(value));
    };
    set(kSubject, subject_);
    set(kTime, time_ns_);
    set(kCursor, ToAscii(message.cursor()));
    set(kSource, py::reinterpret_borrow<py::object>(source));
    set(kHeld, hold ? py::cast(Held{ProcessBound(message.Hold())}) : py::none());
    if (large) {
      Landed landed = {message.Hold()};
      if (!hold) landed.message.Ack().IgnoreError();  // A second handle has nothing to settle.
      set(kPayload, py::cast(std::move(landed)));
    } else {
      set(kPayload, ToBytes(message.payload()));
    }
    const Headers headers = message.headers();
    const bool plain = headers.empty() && message.reply().empty() && !message.redelivered();
    set(kSeldom, plain ? py::object(py::none())
                       : py::make_tuple(ToStr(message.reply()), ToPairs(headers),
                                        ToStr(message.key()), message.redelivered()));
    return made;
  }

  const py::object routes_;
  uint64_t burst_ = 0;
  // The last of each, since messages come in runs.
  int64_t route_number_ = -1;
  py::object route_;
  std::string subject_text_;
  py::object subject_;
  absl::Time time_ = absl::InfinitePast();
  py::object time_ns_ = py::none();
};

}  // namespace xrcbus::python

#endif  // XRCBUS_PYTHON_NATIVE_DELIVERY_H_
