// What needs real processes or real scale: deaths, pinned memory, descriptors and large tables.

#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "tests/messaging/bus.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

using ::testing::ElementsAre;

constexpr size_t kMiB = size_t{1} << 20;

// For cases that have the software device kill a process.
auto OverRdma() {
  return testing::Values(Wiring{"xrc", 1}, Wiring{"xrc", 4}, Wiring{"rc", 1}, Wiring{"rc", 4});
}
auto BothTransports() { return testing::Values(Wiring{"xrc", 1}, Wiring{"rc", 4}); }

class Deaths : public Bus {
 protected:
  Arguments Command(Arguments arguments) {
    arguments.insert(arguments.begin(), kCliProgram);
    arguments.insert(arguments.end(), {"--server", address(), "--transports", GetParam().protocol,
                                       "--xrc-domain", domain()});
    return arguments;
  }
};
INSTANTIATE_TEST_SUITE_P(Over, Deaths, OverRdma(), testing::PrintToStringParamName());

TEST_P(Deaths, APublisherThatDiesMidMessageDeliversNoPartOfIt) {
  options_.resume_window = std::chrono::milliseconds(10);
  options_.reassembly_bytes = 9 * kMiB;
  options_.large_bytes = 0;  // So that it has a middle.
  Client client = Connect();
  Watcher seen(client, "a");
  const std::string payload = Numbered(0, 8 * kMiB);
  Process doomed(Command({"pub", "a", "--file", TempFile("event", payload)}),
                 {.environment = {{"SOFTRDMA_FAULTS", "kill:post_send@100"}}});
  ASSERT_EQ(doomed.Wait(), 128 + SIGKILL) << doomed;
  // There is room for this one only when the dead publisher's has been given back.
  PublishNumbers(client, "a", 1, 2, 8 * kMiB);
  EXPECT_TRUE(seen.Drain() == Watcher::Events{"a=" + Numbered(1, 8 * kMiB)});
}

TEST_P(Deaths, AWorkerDiesAnotherIsDrainedAndTheCountsReconcile) {
  constexpr size_t kEvents = 60;
  Process dying(Command({"sub", "daq.event", "--queue", "workers", "--stall-timeout", "0"}));
  ASSERT_TRUE(dying.WaitForErr("subscribed to")) << dying;
  dying.Signal(SIGSTOP);
  Client source = Connect();
  Client first = Connect();
  Client second = Connect();
  Client watching = Connect();
  Watcher monitor(watching, "daq.*", {.on_slow = SlowPolicy::kDrop});
  const auto size = [](size_t number) { return number == 30 ? 8 * kMiB : 4096 << (number % 7); };
  // The first goes to the worker that will never finish it.
  for (size_t i = 0; i < 3; ++i) PublishNumbers(source, "daq.event", i, i + 1, size(i));
  Watcher drained(first, "daq.event", Patient({.queue = "workers"}));
  Watcher stays(second, "daq.event", Patient({.queue = "workers"}));
  const std::jthread run([&] {
    for (size_t i = 3; i < kEvents; ++i) PublishNumbers(source, "daq.event", i, i + 1, size(i));
  });
  Watcher::Events handled = drained.Take(5);
  for (std::string& event : drained.Drain()) handled.push_back(std::move(event));
  dying.Signal(SIGKILL);
  for (std::string& event : stays.Take(kEvents - handled.size()))
    handled.push_back(std::move(event));

  std::set<size_t> numbers;
  size_t again = 0;
  for (const std::string& event : handled) {
    const size_t number = NumberIn(event);
    EXPECT_TRUE(numbers.insert(number).second) << number;
    EXPECT_TRUE(event.ends_with("daq.event=" + Numbered(number, size(number)))) << number;
    EXPECT_TRUE(number > 0 || event.starts_with("again ")) << number;
    if (event.starts_with("again ")) ++again;
  }
  EXPECT_EQ(numbers.size(), kEvents);
  EXPECT_EQ(stats().redelivered, again);
  ExpectNumbers(monitor.Account(kEvents), 0, kEvents);
  EXPECT_GT(monitor->lost(), 0);
}

size_t Descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Registered memory and the queues, which a card pins too.
uint64_t Pinned(const softrdma::Counters& counters) {
  return counters.registered_bytes + counters.queue_bytes;
}

class Footprint : public Bus {};
INSTANTIATE_TEST_SUITE_P(Over, Footprint,
                         testing::Values(Wiring{"xrc", 1}, Wiring{"rc", 1}, Wiring{"xrc", 256},
                                         Wiring{"rc", 256}),
                         testing::PrintToStringParamName());

TEST_P(Footprint, OfAClientThatUsesEveryShardIsWithinItsBound) {
  const size_t shards = GetParam().shards;
  const BrokerProcess broker({"--shards", std::to_string(shards), "--listen", "127.0.0.1:0",
                              "--heartbeat-interval", "100ms"});
  const uint64_t pinned = Pinned(softrdma::ReadCounters());
  const size_t descriptors = Descriptors();
  Client client = ConnectTo(broker.address());
  Watcher seen(client, "*");
  const size_t subjects = 8 * shards;
  for (size_t i = 0; i < subjects; ++i) ASSERT_OK(client.Publish(std::to_string(i), "x"));
  seen.Account(subjects);
  RecordProperty("pinned", std::to_string(Pinned(softrdma::ReadCounters()) - pinned));
  RecordProperty("descriptors", std::to_string(Descriptors() - descriptors));
  EXPECT_LE(Pinned(softrdma::ReadCounters()) - pinned, (shards == 1 ? 2 : 6) * kMiB);
  EXPECT_LT(Descriptors(), 1024);

  // What it registers for large messages goes again when they stop.
  const uint64_t usual = Pinned(softrdma::ReadCounters());
  ASSERT_OK(client.Publish("large", Numbered(0, 8 * kMiB)));
  seen.Account(subjects + 1);
  EXPECT_LE(Pinned(softrdma::ReadCounters()) - usual, 20 * kMiB);
  if (shards == 1) {
    EXPECT_TRUE(Eventually([&] { return Pinned(softrdma::ReadCounters()) == usual; }));
  }
}

class Scale : public Bus {};
INSTANTIATE_TEST_SUITE_P(Over, Scale, BothTransports(), testing::PrintToStringParamName());

TEST_P(Scale, AOneShardBrokerWithAHundredClientsPinsAtMost8MiB) {
  BrokerProcess broker({"--listen", "127.0.0.1:0"}, {.environment = {{"SOFTRDMA_FAULTS", ""}}});
  std::vector<Client> clients;
  std::vector<Subscription> subscriptions;
  for (int i = 0; i < 100; ++i) {
    Client& client = clients.emplace_back(ConnectTo(broker.address()));
    subscriptions.push_back(Must(client.Subscribe("a", [](const Message&) {})));
  }
  PublishNumbers(clients.front(), "a", 0, 1, 100'000);
  for (size_t i = 0; i < clients.size(); ++i) {
    PollUntil(clients[i], [&] { return subscriptions[i].delivered() == 1; });
  }
  const std::optional<softrdma::Counters> counters =
      softrdma::ReadCountersOf(broker.process().pid());
  ASSERT_TRUE(counters.has_value());
  RecordProperty("pinned", std::to_string(Pinned(*counters)));
  EXPECT_LE(Pinned(*counters), 8 * kMiB);
}

TEST_P(Scale, AHundredThousandSubscriptionsEachGetOnlyTheirOwn) {
  const size_t count = StressCount(100'000);
  Client client = Connect();
  const auto subject = [](size_t i) { return std::to_string(i % 100) + "." + std::to_string(i); };
  size_t received = 0;
  size_t wrong = 0;
  // From a handler they are all asked for at once.
  Must(client.Subscribe("go", [&](const Message&) {
    for (size_t i = 0; i < count; ++i) {
      const auto check = [&, i](const Message& message) {
        ++received;
        if (message.subject() != subject(i)) ++wrong;
      };
      Must(client.Subscribe(i % 10 == 0 ? "*." + std::to_string(i) : subject(i), check));
    }
    for (size_t i = 0; i < count; ++i) ASSERT_OK(client.Publish(subject(i), ""));
  }));
  ASSERT_OK(client.Publish("go", ""));
  PollUntil(client, [&] { return received == count; });
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(stats().clients.front().subscriptions, count + 1);
  EXPECT_OK(client.Drain(kLong));
  EXPECT_EQ(received, count);
}

TEST_P(Scale, AMillionSubjectsKeepTheirLastValues) {
  const size_t count = StressCount(1'000'000);
  Client client = Connect();
  for (size_t i = 0; i < count; ++i) {
    const std::string number = std::to_string(i);
    ASSERT_OK(client.Publish(std::to_string(i % 100) + "." + number, number));
  }
  ASSERT_OK(client.Flush(kLong));
  EXPECT_EQ(stats().subjects, count);
  EXPECT_EQ(stats().subject_evictions, 0);
  EXPECT_THAT(Watcher(client, "*.7", {.from = From::kLast}).Drain(), ElementsAre("7.7=7"));
  size_t sum = 0;
  const auto add = [&](const Message& message) {
    sum += std::stoul(std::string(message.payload()));
  };
  Subscription all = Must(client.Subscribe(">", add, Patient({.from = From::kLast})));
  EXPECT_OK(all.Drain(kLong));
  EXPECT_EQ(all.delivered(), count);
  EXPECT_EQ(sum, count * (count - 1) / 2);
}

}  // namespace
}  // namespace xrcbus::test
