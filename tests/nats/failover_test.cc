// Two brokers on a cluster of three servers, under load, while servers die and a link goes silent.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "core/base/text.h"
#include "tests/nats/harness.h"
#include "tests/nats/relay.h"

namespace xrcbus::test {
namespace {

using namespace std::chrono_literals;
using core::Cat;

constexpr size_t kServers = 3;

// One broker, with a numbered feed for the other and a subscriber to the other's.
class Site {
 public:
  Site(const nats::Options& options, const std::string& name, const std::string& other)
      : bus(options), reader(bus), writer_(bus) {
    reader.Record("feed." + other);
    feeder_ = std::jthread([this, name](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
        for (int i = 0; i < 5; ++i) Must(writer_->Publish("feed." + name, Cat(sent_++)));
      }
    });
  }

  // Waits for a message that `other` has yet to send.
  [[nodiscard]] bool Hears(const Site& other) const {
    const size_t wanted = other.sent_;
    return Eventually([&] {
      const Lines lines = reader.recorded();
      return !lines.empty() && NumberIn(lines.back()) >= wanted;
    });
  }

  // Returns how many times messages were missing.
  size_t ExpectAGapAtEveryLoss() const {
    size_t losses = 0;
    std::optional<size_t> last;
    bool gap = false;
    for (const std::string& line : reader.recorded()) {
      const std::optional<size_t> number = NumberIn(line);
      if (number && last && *number != *last + 1) {
        EXPECT_TRUE(gap && *number > *last)
            << *number << " follows " << *last << " in " << Summary() << "\n"
            << bus.log();
        ++losses;
      }
      gap = !number;
      if (number) last = number;
    }
    return losses;
  }

  Bus bus;
  App reader;

 private:
  static std::optional<size_t> NumberIn(const std::string& line) {
    if (line.starts_with("gap")) return std::nullopt;
    return std::stoul(line.substr(line.find('|') + 1));
  }

  // What the reader has seen, with only the ends of each unbroken run.
  std::string Summary() const {
    const Lines lines = reader.recorded();
    std::string summary;
    for (size_t i = 0; i < lines.size(); ++i) {
      const std::optional<size_t> number = NumberIn(lines[i]);
      const bool inside = number && i > 0 && i + 1 < lines.size() &&
                          NumberIn(lines[i - 1]) == *number - 1 &&
                          NumberIn(lines[i + 1]) == *number + 1;
      if (!inside) summary += (number ? Cat(*number) : "gap") + " ";
    }
    return summary;
  }

  App writer_;
  std::atomic<size_t> sent_ = 0;
  std::jthread feeder_;
};

class Failover : public ::testing::Test {
 protected:
  Failover() {
    for (size_t i = 0; i < kServers; ++i) relays_[i].emplace(servers_[i].leaf_port());
    for (size_t i = 0; i < kServers; ++i) StartServer(i);
    AwaitRoutes();
    left_.emplace(Through(0), "left", "right");
    right_.emplace(Through(1), "right", "left");
    workers_[0].emplace(left_->bus).Record("job", "q");
    workers_[1].emplace(right_->bus).Record("job", "q");
  }

  void StartServer(size_t index) {
    std::string routes;
    for (const Port& route : routes_) routes += Cat("\"nats://", route.address(), "\"\n");
    servers_[index].Start({.top = Cat("server_name: n", index, "\ncluster {\nname: c\nlisten: \"",
                                      routes_[index].address(), "\"\nroutes: [", routes, "]\n}"),
                           .leafnodes = Cat("advertise: \"", relays_[index]->address(), "\"")});
  }

  // Until every server hears every other.
  void AwaitRoutes() {
    for (size_t to = 0; to < kServers; ++to) {
      for (size_t from = 0; from < kServers; ++from) {
        Peer listener = Peer::Connect(servers_[to].port());
        Peer speaker = Peer::Connect(servers_[from].port());
        const std::string subject = Cat("route.", ++serial_);
        listener.Send(Cat("SUB ", subject, " 1\r\n"));
        ASSERT_TRUE(Eventually([&] {
          speaker.Exchange(Pub(subject, ""));
          return !listener.Exchange().empty();
        }));
      }
    }
  }

  nats::Options Through(size_t server) const {
    // PINGs find a silent link in a second, and must not find a busy machine.
    return {.uplinks = {"nats-leaf://" + relays_[server]->address()},
            .uplink_retry = 100ms,
            .ping_interval = 250ms,
            .max_pings_out = 4};
  }

  void AwaitFeeds() {
    ASSERT_TRUE(left_->Hears(*right_)) << left_->bus.log();
    ASSERT_TRUE(right_->Hears(*left_)) << right_->bus.log();
  }

  // Through each server in turn, since each chooses among the links that it knows.
  void ExpectEveryJobDone(std::optional<size_t> dead = std::nullopt) {
    constexpr size_t kEach = 100;
    const std::string batch = Cat("job|", ++serial_, ".");
    size_t sent = 0;
    for (size_t i = 0; i < kServers; ++i) {
      if (i == dead) continue;
      std::string jobs;
      for (size_t n = 0; n < kEach; ++n) jobs += Pub("job", Cat(serial_, ".", sent++));
      Peer::Connect(servers_[i].port()).Exchange(jobs);
    }
    std::multiset<std::string> done;
    EXPECT_TRUE(Eventually([&] {
      done.clear();
      for (const std::optional<App>& worker : workers_) {
        for (const std::string& line : worker->recorded()) {
          if (line.starts_with(batch)) done.insert(line);
        }
      }
      return done.size() >= sent;
    })) << done.size()
        << " of " << sent << "\n"
        << left_->bus.log();
    EXPECT_EQ(std::set(done.begin(), done.end()).size(), sent);
  }

  std::array<Port, kServers> routes_;
  std::array<NatsServer, kServers> servers_;
  std::array<std::optional<Relay>, kServers> relays_;
  std::optional<Site> left_;
  std::optional<Site> right_;
  std::array<std::optional<App>, 2> workers_;
  size_t serial_ = 0;
};

TEST_F(Failover, EachServerIsKilledInTurn) {
  AwaitFeeds();
  for (size_t i = 0; i < kServers; ++i) {
    servers_[i].Kill();
    AwaitFeeds();
    ExpectEveryJobDone(i);
    StartServer(i);
    AwaitRoutes();
  }
  AwaitFeeds();
  EXPECT_GT(left_->ExpectAGapAtEveryLoss(), 0);
  EXPECT_GT(right_->ExpectAGapAtEveryLoss(), 0);
}

TEST_F(Failover, ALinkIsLeftHalfOpen) {
  AwaitFeeds();
  // The broker hears nothing more, and goes to another server. The first sees no end.
  relays_[0]->Freeze();
  ASSERT_TRUE(left_->bus.CounterReaches("nats_uplink_connects", 2)) << left_->bus.log();
  ExpectEveryJobDone();
  EXPECT_EQ(left_->bus.Counter("nats_uplink_replaced_links"), 1);
  AwaitFeeds();

  // Now the brokers' ends are reset, and they come back to the same servers.
  const uint64_t connects = right_->bus.Counter("nats_uplink_connects");
  relays_[1]->Freeze(/*reset_dialers=*/true);
  ASSERT_TRUE(right_->bus.CounterReaches("nats_uplink_connects", connects + 1));
  AwaitFeeds();
  ExpectEveryJobDone();
  EXPECT_GT(left_->ExpectAGapAtEveryLoss(), 0);
  EXPECT_GT(right_->ExpectAGapAtEveryLoss(), 0);
}

}  // namespace
}  // namespace xrcbus::test
