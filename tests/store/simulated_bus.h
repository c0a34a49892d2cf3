// A broker with a store, and its clients, joined by queues and stepped by the caller. What would be
// a violation throws std::runtime_error.

#ifndef XRCBUS_TESTS_STORE_SIMULATED_BUS_H_
#define XRCBUS_TESTS_STORE_SIMULATED_BUS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "broker/routing/router.h"
#include "broker/store/disk/store.h"
#include "client/dispatcher.h"
#include "tests/store/simulated_disk.h"
#include "tests/support/stepped_connection.h"

namespace xrcbus::test {

// One connection. Each end takes from its queues when it is stepped.
class Wire final : public SteppedConnection {
 public:
  explicit Wire(const proto::Welcome& welcome) {
    terms_.welcome = welcome;
    terms_.client_opens_streams = true;
  }

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    return to_broker.Send(header, body, tail);
  }
  void SendControl(const proto::Control& message) override { requests.push_back(message); }
  bool Poll(Receiver& receiver) override;

  FrameQueue to_broker;
  FrameQueue to_client;
  std::deque<proto::Control> requests;
  std::deque<proto::Control> answers;
  std::vector<std::shared_ptr<broker::disk::ConsumerHold>> holds;
  bool open = true;  // The broker has it.
};

class SimulatedBroker {
 public:
  struct Settings {
    broker::disk::Store::Settings store;
    size_t retain_bytes = 0;
  };

  // Null if the disk has failed it.
  static std::unique_ptr<SimulatedBroker> Start(const std::shared_ptr<SimulatedDisk>& disk,
                                                const Settings& settings, const core::Time& now);
  ~SimulatedBroker();

  std::shared_ptr<Wire> Accept();
  void Close(Wire& wire);
  // Takes up to `count` of the wire's frames, and all of its requests.
  void Receive(Wire& wire, size_t count);
  void RunShard(size_t index);
  void RunWorker(size_t index);

 private:
  explicit SimulatedBroker(const core::Time& now) : now_(now) {}
  void Subscribe(Wire& wire, const proto::Subscribe& request);

  const core::Time& now_;
  std::unique_ptr<broker::disk::Store> store_;
  std::deque<broker::Router> routers_;
  std::map<uint64_t, std::shared_ptr<Wire>> wires_;  // By session, which is their epoch too.
  uint64_t last_session_ = 0;
};

class SimulatedClient {
 public:
  explicit SimulatedClient(const core::Time& now) : now_(now) {}

  void Connect(SimulatedBroker& broker);
  bool connected() const { return wire_ != nullptr && wire_->open; }
  Wire& wire() { return *wire_; }

  void Publish(std::string_view subject, std::string_view payload);
  void Subscribe(std::string pattern, SubscribeOptions options, MessageHandler handler);
  bool subscribed() const { return subscription_ != nullptr && subscription_->confirmed; }
  void Unsubscribe() { session.Unsubscribe(*subscription_); }
  // Takes what has come, and sends what is due.
  void Exchange();
  void Handle(size_t max_handlers);

 private:
  const core::Time& now_;
  const std::unique_ptr<char[]> send_memory_ =
      std::make_unique_for_overwrite<char[]>(core::kPublishFrames * proto::kMaxFrameSize);
  std::shared_ptr<Wire> wire_;

 public:
  client::Session session{{}, send_memory_.get(), "inbox", [this] { return now_; }};

 private:
  client::Waiter waiter_{session, {}};  // Only as the lock that the Dispatcher lets go of.
  client::Dispatcher dispatcher_{session, waiter_};
  client::Subscriptions::Pointer subscription_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_STORE_SIMULATED_BUS_H_
