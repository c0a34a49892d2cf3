// A close reports success only for what the broker has, and ends the waits that it makes hopeless.

#include <future>
#include <memory>
#include <thread>

#include "tests/messaging/bus.h"

namespace xrcbus::test {
namespace {

using Farewell = Bus;
INSTANTIATE_TEST_SUITE_P(Over, Farewell, testing::Values(Wiring{"xrc", 1}),
                         testing::PrintToStringParamName());

TEST_P(Farewell, InAHandlerHasFlushedWhenItReturns) {
  Client client = Connect();
  uint64_t published = 0;
  Must(client.Subscribe("go", [&](const Message&) {
    for (size_t i = 0; i < 1000; ++i) EXPECT_OK(client.Publish("a", Numbered(i, 5000)));
    EXPECT_OK(client.Close(kLong));
    published = stats().traffic.published;
  }));
  ASSERT_OK(client.Publish("go", ""));
  PollUntil(client, [&] { return published > 0; });
  EXPECT_EQ(published, 1001);
}

TEST_P(Farewell, AgainGivesTheFirstResultAndALateCommitFails) {
  Client client = Connect();
  Claim claim = Must(client.ClaimPayload("a", 1));
  EXPECT_EQ(client.Close(absl::Milliseconds(10)).code(), Code::kDeadlineExceeded);
  EXPECT_EQ(client.Close(kLong).code(), Code::kDeadlineExceeded);
  EXPECT_FALSE(claim.Commit().ok());
}

TEST_P(Farewell, NoCallWaitsOutItsTimeoutBehindItsThreadsOwnClaim) {
  const std::function<absl::Status(Client&)> calls[] = {
      [](Client& client) { return client.Flush(kLong); },
      [](Client& client) { return client.Close(kLong); },
      [](Client& client) { return client.Drain(kLong); },
      [](Client& client) { return client.Request("a", "", kLong).status(); },
      [](Client& client) {
        absl::Status status;
        for (size_t i = 0; status.ok() && i < 1000; ++i)
          status = client.Publish("a", Numbered(i, 8000), {.timeout = kLong});
        return status;
      }};
  std::vector<std::jthread> threads;
  for (const auto& call : calls) {
    threads.emplace_back([&call, client = Connect()]() mutable {
      const Claim claim = Must(client.ClaimPayload("a", 1));
      const absl::Status status = call(client);
      EXPECT_EQ(status.code(), Code::kFailedPrecondition);
      EXPECT_THAT(status.ToString(), testing::HasSubstr("behind a Claim"));
    });
  }
}

TEST_P(Farewell, AFlushWaitsForTheClaimOfAnotherThread) {
  Client client = Connect();
  Claim claim = Must(client.ClaimPayload("a", 1));
  auto flushed = std::async(std::launch::async, [&] { return client.Flush(kLong); });
  EXPECT_EQ(flushed.wait_for(std::chrono::milliseconds(700)), std::future_status::timeout);
  EXPECT_OK(claim.Commit());
  EXPECT_OK(flushed.get());
}

TEST_P(Farewell, EndsASubscribeAndARequestThatWaitForABrokerThatIsAway) {
  std::unique_ptr<broker::Broker> gone = Must(broker::Broker::Start(options_));
  Client client = ConnectTo(gone->addresses().front());
  gone.reset();
  ASSERT_TRUE(Eventually([&] { return !client.info().connected; }));
  auto subscribed = std::async(
      std::launch::async, [&] { return client.Subscribe("a", [](const Message&) {}).status(); });
  auto answered = std::async(std::launch::async, [&] {
    return client.Request("a", "", absl::InfiniteDuration()).status();
  });
  subscribed.wait_for(std::chrono::milliseconds(50));
  EXPECT_OK(client.Close(kLong));
  EXPECT_EQ(subscribed.get().code(), Code::kFailedPrecondition);
  EXPECT_EQ(answered.get().code(), Code::kFailedPrecondition);
}

}  // namespace
}  // namespace xrcbus::test
