// Messages larger than a frame, which go by descriptor over XRC and RC, and otherwise in fragments.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

#include "tests/messaging/bus.h"

namespace xrcbus::test {
namespace {

constexpr size_t kLarge = 300'000;

class LargeMessages : public Bus {
 protected:
  LargeMessages() { options_.shard_tokens = 1; }

  static bool one_sided() { return !over_tcp() && !baseline(); }
  static std::string Event(size_t number, size_t size = kLarge) {
    return "a=" + Numbered(number, size);
  }
  static Claim Filled(Client& client, size_t number, size_t size = kLarge) {
    Claim claim = Must(client.ClaimPayload("a", size, kLong));
    std::ranges::copy(Numbered(number, size), claim.payload().begin());
    return claim;
  }
  static void ExpectNoKeys() {
    EXPECT_TRUE(Eventually([] { return softrdma::ReadCounters().bound_windows == 0; }));
  }
};
INSTANTIATE_TEST_SUITE_P(, LargeMessages, EveryWiring(), testing::PrintToStringParamName());

TEST_P(LargeMessages, KeepTheirPlaceAmongSmallOnes_AndTheirKeysDieWithThem) {
  Client publisher = Connect();
  Client first = Connect();
  Client second = Connect();
  Watcher one(first, "a", {});
  Watcher other(second, "a", {});
  Watcher::Events expected;
  for (const size_t size : {size_t{10}, kLarge, size_t{20'000}, size_t{131'071}, size_t{131'072},
                            size_t{10}, size_t{2'500'001}, size_t{10}}) {
    ASSERT_OK(publisher.Publish("a", Numbered(expected.size(), size)));
    expected.push_back(Event(expected.size(), size));
  }
  EXPECT_TRUE(one.Take(expected.size()) == expected);
  EXPECT_TRUE(other.Take(expected.size()) == expected);
  EXPECT_OK(publisher.Flush(kLong));
  ExpectNoKeys();
  EXPECT_EQ(stats().payloads_fetched, one_sided() ? 3 : 0);
  EXPECT_EQ(stats().payloads_served, one_sided() ? 6 : 0);
}

TEST_P(LargeMessages, KeepTheirHeaders_HoweverLong) {
  Client client = Connect();
  std::vector<std::string> seen;
  Must(client.Subscribe("a", [&](const Message& message) {
    seen.push_back(std::string(*message.header("H")) + std::string(message.reply()) +
                   std::string(message.payload()));
  }));
  for (const size_t size : {10, 4'000, 4'100, 40'000}) {
    const Headers headers = {{"H", std::string(size, 'h')}};
    ASSERT_OK(client.Publish("a", Numbered(size, kLarge), {.reply = "r", .headers = &headers}));
    PollUntil(client, [&] { return !seen.empty(); });
    EXPECT_TRUE(std::exchange(seen, {}).front() ==
                headers[0].second + "r" + Numbered(size, kLarge));
  }
}

TEST_P(LargeMessages, AClaimOfAnySizeHasItsPlace_AndOneThatIsDroppedPublishesNothing) {
  Client client = Connect();
  Watcher seen(client, "a", {});
  std::vector<Claim> claims;
  claims.push_back(Filled(client, 0));
  ASSERT_OK(client.Publish("a", "between"));
  claims.push_back(Filled(client, 1, 20'000));
  Filled(client, 2);
  for (; !claims.empty(); claims.pop_back()) ASSERT_OK(claims.back().Commit());
  ASSERT_OK(client.Flush(kLong));
  ASSERT_OK(Filled(client, 3, options_.max_payload).Commit());
  const Watcher::Events expected = {Event(0), "a=between", Event(1, 20'000),
                                    Event(3, options_.max_payload)};
  EXPECT_TRUE(seen.Take(expected.size()) == expected);
  EXPECT_EQ(client.ClaimPayload("a", options_.max_payload + 1).status().code(),
            Code::kInvalidArgument);
  ExpectNoKeys();
}

TEST_P(LargeMessages, AreHeldWhereTheyLanded_PastTheClientsMemory_AndPastItsEnd) {
  constexpr size_t kSize = 2'000'000;
  const size_t count = GetParam().protocol == "xrc" ? 40 : 2;
  std::vector<HeldMessage> held;
  {
    Client publisher = Connect();
    Client client = Connect();
    Must(client.Subscribe("a",
                          [&](const Message& message) {
                            HeldMessage& kept = held.emplace_back(message.Hold());
                            EXPECT_EQ(kept->payload().data(), message.payload().data());
                            EXPECT_OK(kept.Ack());
                          },
                          {}));
    for (size_t i = 0; i < count; ++i) {
      ASSERT_OK(publisher.Publish("a", std::string(kSize, static_cast<char>(i))));
      PollUntil(client, [&] { return held.size() > i; });
    }
  }
  const auto whole = [&] {
    char filling = 0;
    return std::ranges::all_of(held, [&](const HeldMessage& message) {
      return message->payload().size() == kSize &&
             message->payload().find_first_not_of(filling++) == std::string_view::npos;
    });
  };
  EXPECT_TRUE(whole());
  const pid_t child = fork();
  if (child == 0) _exit(whole() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "a forked child could not read them";
}

TEST_P(LargeMessages, AnswerRequests) {
  Client responder = Connect();
  Must(responder.Subscribe("a", [&](const Message& request) {
    EXPECT_OK(responder.Publish(request.reply(), request.payload()));
  }));
  std::jthread serving([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) responder.Poll(absl::Milliseconds(2));
  });
  EXPECT_TRUE(Must(Connect().Request("a", Numbered(7, kLarge), kLong)).payload ==
              Numbered(7, kLarge));
}

class Descriptors : public LargeMessages {
 protected:
  // Whatever befalls the connections after `prepare`, each message arrives once and in order.
  void ExpectAllToArrive(size_t count, const std::function<void(size_t)>& before_each) {
    Client publisher = Connect();
    Client subscriber = Connect();
    Watcher seen(subscriber, "a");
    const auto size_of = [](size_t number) { return number % 3 == 2 ? 100 : kLarge + number; };
    const std::jthread publishing([&] {
      for (size_t number = 0; number < count; ++number) {
        before_each(number);
        EXPECT_OK(publisher.Publish("a", Numbered(number, size_of(number))));
      }
      EXPECT_OK(publisher.Flush(kLong));
    });
    for (size_t number = 0; number < count;) {
      for (const std::string& event : seen.Take(1)) {
        EXPECT_TRUE(event == Event(number, size_of(number)))
            << number << ": " << event.substr(0, 20);
        ++number;
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Descriptors,
                         testing::Values(Wiring{"xrc", 1}, Wiring{"xrc", 4}, Wiring{"rc", 4}),
                         testing::PrintToStringParamName());

TEST_P(Descriptors, APublisherThatWaitsHoldsNoneOfTheBrokersMemory_AndGoesOnAfterAReconnect) {
  Client publisher = Connect();
  Client subscriber = Connect();
  Watcher seen(subscriber, "a");
  const size_t taken = Saturate(publisher, "a", kLarge);
  EXPECT_TRUE(Eventually([&] {
    broker::Stats now = stats();
    return now.payloads_fetched == now.traffic.published && now.pools["reassembly"].used == 0;
  }));
  EXPECT_LT(stats().payloads_fetched, taken);
  // The next connections cannot read, so what waited goes in frames.
  softrdma::InjectFaults("no_peer_memory,qp_error=rc");
  const Watcher::Events events = seen.Take(taken);
  ASSERT_EQ(events.size(), taken);
  for (size_t i = 0; i < taken; ++i) EXPECT_TRUE(events[i] == Event(i)) << i;
  EXPECT_OK(publisher.Flush(kLong));
  ExpectNoKeys();
}

TEST_P(Descriptors, NothingIsLostWhereverAQueuePairBreaks) {
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const uint64_t fired = softrdma::ReadCounters().faults_fired;
  ExpectAllToArrive(StressCount(600) + 60, [&](size_t number) {
    if (number % 10 != 0) return;
    softrdma::InjectFaults((random() % 2 == 0 ? "break:post_send@" : "lose_ack:post_send@") +
                           std::to_string(1 + random() % 40));
  });
  EXPECT_GT(softrdma::ReadCounters().faults_fired, fired + 3);
  EXPECT_GT(stats().payloads_served, 0);
}

TEST_P(Descriptors, FramesServeWhereTheDeviceCannot) {
  for (const char* fault : {"no_windows", "fail:alloc_mw@1+", "no_peer_memory"}) {
    SCOPED_TRACE(fault);
    softrdma::ClearFaults();
    softrdma::InjectFaults(fault);
    RestartBroker();
    ExpectAllToArrive(6, [](size_t) {});
    EXPECT_EQ(stats().payloads_fetched + stats().payloads_served, 0);
  }
}

TEST_P(Descriptors, ABrokerWithNoRoomToRegisterStillReadsThem) {
  options_.large_bytes = 1;
  ExpectAllToArrive(6, [](size_t) {});
  EXPECT_EQ(stats().payloads_fetched, 4);
  EXPECT_EQ(stats().payloads_served, 0);
}

TEST_P(Descriptors, ABrokerWithNoLargeMemoryTakesNone) {
  options_.large_bytes = 0;
  ExpectAllToArrive(6, [](size_t) {});
  EXPECT_EQ(stats().payloads_fetched, 0);
}

}  // namespace
}  // namespace xrcbus::test
