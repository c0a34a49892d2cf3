// A Session, and a connection on which the test plays the broker.

#ifndef XRCBUS_CLIENT_SESSION_TEST_RIG_H_
#define XRCBUS_CLIENT_SESSION_TEST_RIG_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "client/session.h"
#include "tests/support/stepped_connection.h"

namespace xrcbus::client {

class FakeConnection final : public test::SteppedConnection {
 public:
  struct Sent {
    proto::FrameHeader header;
    std::string body;
    const char* address;
  };

  explicit FakeConnection(const core::ConnectionTerms& terms) { terms_ = terms; }

  // These arrive at the next Poll.
  void Arrive(const proto::FrameHeader& header, const std::string& body = "") {
    frames_.push_back({header, bodies_->emplace_back(body)});
  }
  void Arrive(const proto::Control& message) { messages_.push_back(message); }
  void ReturnLoans() { loans_returned_ = last_loan_; }
  size_t Count(proto::Control::BodyCase body) const {
    return std::ranges::count(controls, body, &proto::Control::body_case);
  }

  bool Send(const proto::FrameHeader& header, std::string_view body, std::string_view) override {
    const bool is_data = header.kind == proto::FrameKind::kData;
    (is_data ? data : credits).push_back({header, std::string(body), body.data()});
    if (is_data && lends) ++last_loan_;
    return true;
  }
  void SendControl(const proto::Control& message) override { controls.push_back(message); }
  bool Poll(Receiver& receiver) override {
    const bool any = !frames_.empty() || !messages_.empty();
    for (const proto::Frame& frame : std::exchange(frames_, {})) {
      held.insert(++frames_received_);
      receiver.OnFrame(frame, frames_received_);
    }
    for (const proto::Control& message : std::exchange(messages_, {})) receiver.OnControl(message);
    return any;
  }
  void Release(uint64_t buffer) override { EXPECT_EQ(held.erase(buffer), 1); }
  std::shared_ptr<void> receive_memory() const override { return bodies_; }

  bool lends = false;  // Data frames stay lent until ReturnLoans.
  std::vector<Sent> data;
  std::vector<Sent> credits;
  std::vector<proto::Control> controls;
  std::set<uint64_t> held;  // The receive buffers that have not been released.

 private:
  const std::shared_ptr<std::deque<std::string>> bodies_ =
      std::make_shared<std::deque<std::string>>();
  std::vector<proto::Frame> frames_;
  std::vector<proto::Control> messages_;
};

class SessionTest : public testing::Test {
 protected:
  using Next = Session::Next;
  using Placed = Session::Placed;
  static constexpr uint32_t kWindow = 4;

  SessionTest() {
    proto::Welcome& welcome = terms_.welcome;
    welcome.set_session("s");
    welcome.set_streams(1);
    welcome.set_frame_size(proto::kBaselineFrameSize);
    welcome.set_max_payload(100'000);
    welcome.set_window(kWindow);
    welcome.set_heartbeat_interval_ms(1000);
    welcome.set_heartbeat_timeout_ms(3000);
    terms_.xrc = true;
    Connect(false);
  }

  void Connect(bool resumed) {
    if (session_.info().connected) session_.Detach();
    terms_.welcome.set_resumed(resumed);
    wire_ = std::make_unique<FakeConnection>(terms_);
    session_.Attach(*wire_, now_);
  }

  // In a frame of its own, unless the last one is unsent.
  Placed Publish(const std::string& payload) {
    EXPECT_EQ(session_.CheckPublish("a", payload.size()), absl::OkStatus());
    const Placed placed = session_.Publish({.subject = "a", .payload = payload});
    session_.Transmit(Publisher::OpenFrames::kSend);
    return placed;
  }

  void Acknowledge(uint64_t ack) {
    wire_->Arrive({.kind = proto::FrameKind::kCredit, .window = kWindow, .ack = ack});
    session_.Progress(Next::kOther);
  }

  Subscriptions::Pointer Subscribe() {
    auto subscription = std::make_shared<SubscriptionState>();
    subscription->pattern = "a";
    subscription->handler = [](const Message&) {};
    EXPECT_EQ(session_.Subscribe(subscription), absl::OkStatus());
    return subscription;
  }

  void Confirm(const SubscriptionState& subscription) {
    proto::Control answer;
    answer.mutable_subscribed()->set_id(subscription.id);
    answer.mutable_subscribed()->set_pending_limit(4000);
    wire_->Arrive(answer);
    session_.Progress(Next::kOther);
  }

  // A frame with one message, whose record is returned.
  std::string Deliver(uint64_t sequence, Next next, const std::string& subject = "a",
                      uint32_t subscription = 1) {
    const proto::MessageParts message = {.subject = subject, .payload = "payload"};
    std::string record(message.size(), '\0');
    message.Encode(record.data());
    proto::Readdress(record.data(), subscription, 0, sequence);
    wire_->Arrive({.sequence = sequence}, record);
    session_.Progress(next);
    return record;
  }

  void Pass(core::Duration time) { session_.Tick(now_ += time); }

  // Runs the notices at the front of the inbox, and gives the events among them.
  std::vector<Event::Kind> TakeEvents() {
    Inbox& inbox = session_.inbox();
    while (!inbox.empty() && inbox.front().generation == 0) inbox.TakeNotice()();
    return std::exchange(events_, {});
  }

  core::ConnectionTerms terms_;
  core::Time now_;
  std::vector<Event::Kind> events_;
  std::vector<char> memory_ = std::vector<char>(core::kPublishFrames * proto::kMaxFrameSize);
  std::unique_ptr<FakeConnection> wire_;
  Session session_{{.max_parked_bytes = 2 * proto::kMaxFrameSize,
                    .on_event = [this](const Event& event) { events_.push_back(event.kind); }},
                   memory_.data(),
                   "id"};
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SESSION_TEST_RIG_H_
