// The ways out: Publish, TryPublish, claims, headers, large messages and requests.

#include <atomic>
#include <cstring>
#include <thread>

#include "tests/messaging/bus.h"

namespace xrcbus::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr size_t kMiB = size_t{1} << 20;

class Publishing : public Bus {};
INSTANTIATE_TEST_SUITE_P(Over, Publishing, EveryWiring(), testing::PrintToStringParamName());

TEST_P(Publishing, TheVeryNextMessageAfterSubscribeArrives) {
  Client reader = Connect();
  Client writer = Connect();
  for (size_t i = 0; i < 50; ++i) {
    const std::string subject = std::to_string(i);
    Watcher seen(reader, i % 2 == 0 ? subject : "*");
    ASSERT_OK(writer.Publish(subject, "x"));
    ASSERT_THAT(seen.Take(1), ElementsAre(subject + "=x"));
  }
}

TEST_P(Publishing, StraightAfterConnectAndJustBeforeTheDestructorArrives) {
  Client reader = Connect();
  Watcher seen(reader, "*");
  for (size_t i = 0; i < 6; ++i) {
    const std::string subject = std::to_string(i);
    ASSERT_OK(Connect().Publish(subject, "x"));
    ASSERT_THAT(seen.Take(1), ElementsAre(subject + "=x"));
  }
}

TEST_P(Publishing, ToOneselfCarriesEverySize) {
  Client client = Connect();
  Watcher seen(client, "a");
  for (const size_t size : {1, 4039, 4040, 16'327, 16'328, 100'000}) {
    ASSERT_OK(client.Publish("a", Numbered(0, size)));
    ASSERT_OK(client.Publish("a", ""));
    EXPECT_TRUE(seen.Take(2) == Watcher::Events({"a=" + Numbered(0, size), "a="})) << size;
  }
}

TEST_P(Publishing, APublisherThatSlowSendsHoldBackPacks) {
  if (over_tcp()) GTEST_SKIP() << "it slows and counts the sends of an RDMA device";
  constexpr uint64_t kCount = 1000;
  Client client = Connect();
  const uint64_t before = softrdma::ReadCounters().faults_fired;
  ASSERT_TRUE(softrdma::InjectFaults("delay:post_send@1+=1"));
  for (uint64_t i = 0; i < kCount; ++i) {
    ASSERT_OK(client.Publish("a", "x"));
    // On a quick device, messages this far apart would each go alone.
    const auto due = std::chrono::steady_clock::now() + std::chrono::microseconds(10);
    while (std::chrono::steady_clock::now() < due) {
    }
  }
  ASSERT_OK(client.Flush(kLong));
  const uint64_t sends = softrdma::ReadCounters().faults_fired - before;
  EXPECT_GT(sends, 0);
  EXPECT_LT(sends, kCount / 2);
}

TEST_P(Publishing, BadInputIsRefusedAtTheCallAndHarmsNothing) {
  options_.max_payload = 1000;
  Client client = Connect();
  Watcher seen(client, ">");
  Watcher literal(client, "a*");
  const auto ignore = [](const Message&) {};
  for (const std::string& bad : std::vector<std::string>{
           "", "a b", "a\tb", "a\r", "a\nb", ".a", "a.", "a..b", ">.a", std::string(1025, 'a')}) {
    SCOPED_TRACE(bad);
    EXPECT_EQ(client.Publish(bad, "x").code(), Code::kInvalidArgument);
    EXPECT_EQ(client.ClaimPayload(bad, 1).status().code(), Code::kInvalidArgument);
    EXPECT_EQ(client.Request(bad, "x", kLong).status().code(), Code::kInvalidArgument);
    EXPECT_EQ(client.Subscribe(bad, ignore).status().code(), Code::kInvalidArgument);
  }
  EXPECT_EQ(client.Publish("a.*", "x").code(), Code::kInvalidArgument);
  EXPECT_EQ(client.Publish("a", "x", {.reply = "r r"}).code(), Code::kInvalidArgument);
  EXPECT_THAT(client.Publish("a", std::string(1001, 'x')).ToString(), HasSubstr("--max-payload"));
  for (const Headers& bad : std::vector<Headers>{
           {{"", "v"}}, {{"a:b", "v"}}, {{"a", "v\r\n"}}, {{"a", std::string(70'000, 'v')}}}) {
    EXPECT_EQ(client.Publish("a", "x", {.headers = &bad}).code(), Code::kInvalidArgument);
  }
  for (const SubscribeOptions& bad :
       std::vector<SubscribeOptions>{{.queue = "q q"},
                                     {.queue = "q", .from = From::kStart},
                                     {.queue = "q", .on_slow = SlowPolicy::kConflate},
                                     {.stall_timeout = absl::Seconds(-1)},
                                     {.cursor = "1.1.1"}}) {
    EXPECT_EQ(client.Subscribe("a", ignore, bad).status().code(), Code::kInvalidArgument);
  }
  for (const std::string& good : {std::string("ab"), std::string("a*"), std::string(1024, 'a')}) {
    ASSERT_OK(client.Publish(good, "x"));
    EXPECT_THAT(seen.Take(1), ElementsAre(good + "=x"));
  }
  EXPECT_THAT(literal.Drain(), ElementsAre("a*=x"));
}

TEST_P(Publishing, APackedTailLeavesWithNoFurtherCall) {
  Client reader = Connect();
  Client writer = Connect();
  Watcher seen(reader, "*");
  for (const size_t burst : {2, 1000, 3}) {
    for (size_t i = 0; i < burst; ++i) ASSERT_OK(writer.Publish(i % 2 == 0 ? "a" : "b", "x"));
    EXPECT_EQ(seen.Take(burst).size(), burst);
  }
}

TEST_P(Publishing, BackPressureAndADeadlineMeanNotPublished) {
  Client reader = Connect();
  Client writer = Connect();
  Watcher seen(reader, "a", Patient({.max_pending_bytes = 20'000}));
  size_t taken = Saturate(writer, "a");
  absl::Status late;
  while ((late = writer.Publish("a", Numbered(taken, 8000), {.timeout = absl::Milliseconds(20)}))
             .ok()) {
    ASSERT_LT(++taken, 10'000);
  }
  EXPECT_EQ(late.code(), Code::kDeadlineExceeded);
  if (!baseline()) {
    EXPECT_EQ(writer.Flush(absl::Milliseconds(5)).code(), Code::kDeadlineExceeded);
  }
  ExpectNumbers(seen.Account(taken), 0, taken);
  PublishNumbers(writer, "a", taken, taken + 1);
  ExpectNumbers(seen.Drain(), taken, taken + 1);
  EXPECT_EQ(seen->lost(), 0);
}

TEST_P(Publishing, AClaimKeepsItsPlaceAndAnAbandonedOnePublishesNothing) {
  Client client = Connect();
  Watcher seen(client, "a");
  {
    Claim first = Must(client.ClaimPayload("a", 1));
    const Claim abandoned = Must(client.ClaimPayload("a", 100));
    ASSERT_OK(client.Publish("a", "2"));
    Claim third = Must(client.ClaimPayload("a", 1));
    third.payload()[0] = '3';
    EXPECT_OK(third.Commit());
    EXPECT_EQ(client.Flush(absl::Milliseconds(5)).code(), Code::kDeadlineExceeded);
    first.payload()[0] = '1';
    EXPECT_OK(first.Commit());
    EXPECT_EQ(first.Commit().code(), Code::kFailedPrecondition);
  }
  EXPECT_THAT(seen.Take(3), ElementsAre("a=1", "a=2", "a=3"));
  EXPECT_THAT(seen.Drain(), IsEmpty());
}

TEST_P(Publishing, ClaimsFillFramesAndMeetBackPressure) {
  Client reader = Connect();
  Client writer = Connect();
  Watcher seen(reader, "a", Patient({.max_pending_bytes = 20'000}));
  const size_t most = (baseline() ? 4096 : 16'384) - 56 - 1;
  size_t taken = 0;
  while (true) {
    const size_t size = taken % 2 == 0 ? most : 100;
    absl::StatusOr<Claim> claim = writer.ClaimPayload("a", size, absl::ZeroDuration());
    if (!claim.ok()) {
      EXPECT_EQ(claim.status().code(), Code::kResourceExhausted);
      break;
    }
    std::memcpy(claim->payload().data(), Numbered(taken, size).data(), size);
    ASSERT_OK(claim->Commit());
    ASSERT_LT(++taken, 10'000);
  }
  ExpectNumbers(seen.Account(taken), 0, taken);
}

TEST_P(Publishing, AClaimMayOutliveItsClient) {
  Client client = Connect();
  Claim claim = Must(client.ClaimPayload("a", 1));
  EXPECT_EQ(client.Close(absl::Milliseconds(5)).code(), Code::kDeadlineExceeded);
  client = Connect();
  claim.payload()[0] = 'x';
  EXPECT_FALSE(claim.Commit().ok());
}

TEST_P(Publishing, HeadersAndTheReplySubjectArriveAsSent) {
  Client client = Connect();
  const Headers sent = {{"Id", "7"}, {"id", ""}, {"Id", "a: b"}, {"Big", Numbered(0, 40'000)}};
  const auto check = [&](const Message& message) {
    EXPECT_TRUE(message.headers() == sent);
    EXPECT_EQ(message.header("Id"), "7");
    EXPECT_EQ(message.header("ID"), std::nullopt);
    EXPECT_EQ(message.reply(), "answer.here");
    EXPECT_EQ(message.payload(), "x");
  };
  const Subscription live = Must(client.Subscribe("a", check));
  ASSERT_OK(client.Publish("a", "x", {.reply = "answer.here", .headers = &sent}));
  PollUntil(client, [&] { return live.delivered() == 1; });
  const Subscription last = Must(client.Subscribe("a", check, {.from = From::kLast}));
  const Subscription replay = Must(client.Subscribe("a", check, {.from = From::kStart}));
  PollUntil(client, [&] { return last.delivered() == 1 && replay.delivered() == 1; });
}

TEST_P(Publishing, TheLargestMessagesPinNothingAndLetOthersPass) {
  options_.large_bytes = 0;  // In frames.
  Client reader = Connect();
  Client uploader = Connect();
  Client writer = Connect();
  Watcher large(reader, "a.large");
  Watcher small(reader, "a.small");
  const uint64_t pinned = softrdma::ReadCounters().registered_bytes;
  const std::string payload = Numbered(0, 8 * kMiB);
  std::atomic<bool> uploaded = false;
  const std::jthread upload([&] {
    for (int i = 0; i < 2; ++i) EXPECT_OK(uploader.Publish("a.large", payload));
    uploaded = true;
  });
  size_t passed = 0;
  do {
    ASSERT_OK(writer.Publish("a.small", Numbered(passed)));
    ExpectNumbers(small.Take(1), passed, passed + 1);
    ++passed;
    EXPECT_EQ(softrdma::ReadCounters().registered_bytes, pinned);
  } while (!uploaded);
  EXPECT_TRUE(large.Take(2) == Watcher::Events(2, "a.large=" + payload));
}

TEST_P(Publishing, ALargePayloadIsTheCallersAgainWhenTheCallReturns) {
  Client client = Connect();
  Watcher seen(client, "a");
  std::string payload = Numbered(0, 2 * kMiB);
  ASSERT_OK(client.TryPublish("a", payload));
  std::ranges::fill(payload, '-');
  EXPECT_TRUE(seen.Take(1).front() == "a=" + Numbered(0, 2 * kMiB));
}

TEST_P(Publishing, AClosedClientRefusesEveryCall) {
  Client client = Connect();
  Watcher seen(client, "a");
  ASSERT_OK(client.Publish("a", "x"));
  EXPECT_OK(client.Close(kLong));
  EXPECT_EQ(stats().traffic.published, 1);
  EXPECT_FALSE(seen->active());
  for (const absl::Status& status :
       {client.status(), client.Publish("a", "x"), client.TryPublish("a", "x"), client.Flush(),
        client.ClaimPayload("a", 1).status(), client.Request("a", "x", kLong).status(),
        client.Subscribe("a", [](const Message&) {}).status(), client.Stats().status(),
        seen->Drain(), client.Drain()}) {
    EXPECT_EQ(status.code(), Code::kFailedPrecondition);
  }
  client.Poll(absl::InfiniteDuration());
  EXPECT_EQ(seen->delivered(), 0);
  EXPECT_OK(client.Close());
}

class Requests : public Bus {
 protected:
  // Until the thread is destroyed, answers "echo" with its payload and headers, `times` times.
  std::jthread Echo(Client& server, int times = 1) {
    const auto answer = [&server, times](const Message& request) {
      const Headers headers = request.headers();
      for (int i = 0; i < times; ++i) {
        EXPECT_OK(server.Publish(request.reply(), request.payload(), {.headers = &headers}));
      }
    };
    Must(server.Subscribe("echo", answer, Patient({.queue = "servers"})));
    return std::jthread([&server](const std::stop_token& stop) {
      while (!stop.stop_requested()) server.Poll(absl::Milliseconds(2));
    });
  }
};
INSTANTIATE_TEST_SUITE_P(Over, Requests, EveryWiring(), testing::PrintToStringParamName());

TEST_P(Requests, EachOfSeveralThreadsGetsItsOwnFirstAnswer) {
  options_.shard_tokens = 0;
  Client server = Connect();
  Client client = Connect();
  const std::jthread serving = Echo(server, 2);
  std::vector<std::jthread> askers;
  askers.reserve(3);
  for (size_t asker = 0; asker < 3; ++asker) {
    askers.emplace_back([&client, asker] {
      for (size_t i = 0; i < 20; ++i) {
        const std::string payload = Numbered((asker * 100) + i, i % 5 == 0 ? 300'000 : 0);
        const Headers headers = {{"Asker", std::to_string(asker)}};
        const absl::StatusOr<Reply> reply = client.Request("echo", payload, kLong, headers);
        ASSERT_OK(reply.status());
        EXPECT_TRUE(reply->payload == payload);
        EXPECT_EQ(reply->headers, headers);
      }
    });
  }
}

TEST_P(Requests, AnAnswerPassesUnpolledMessagesAndRunsNoHandler) {
  Client server = Connect();
  Client client = Connect();
  const std::jthread serving = Echo(server);
  Watcher unpolled(client, "_INBOX.other");  // On the answers' shard.
  for (size_t i = 0; i < 6; ++i) {
    PublishNumbers(server, "_INBOX.other", i, i + 1, i % 2 == 0 ? 40'000 : 10);
    EXPECT_EQ(Must(client.Request("echo", Numbered(i, 20'000), kLong)).payload.size(), 20'000);
  }
  EXPECT_EQ(unpolled->delivered(), 0);
  ExpectNumbers(unpolled.Drain(), 0, 6);
}

TEST_P(Requests, NoRespondersIsSaidAtOnceAndSilenceTimesOut) {
  Client client = Connect();
  EXPECT_EQ(client.Request("a", "", absl::InfiniteDuration()).status().code(), Code::kNotFound);
  Client server = Connect();
  Watcher silent(server, "a", {.keep_expired = true});
  EXPECT_EQ(client.Request("a", "", absl::Milliseconds(10)).status().code(),
            Code::kDeadlineExceeded);
  EXPECT_THAT(silent.Take(1), ElementsAre("a="));
  EXPECT_OK(server.Drain(kLong));
  EXPECT_EQ(client.Request("a", "", kLong).status().code(), Code::kNotFound);
}

TEST_P(Requests, ALateAnswerIsNotTakenForTheNextRequests) {
  Client server = Connect();
  Client client = Connect();
  EXPECT_EQ(client.Request("echo", "", kLong).status().code(), Code::kNotFound);
  std::vector<std::string> replies;
  const auto answer_both = [&](const Message& request) {
    replies.emplace_back(request.reply());
    if (replies.size() < 2) return;
    EXPECT_OK(server.Publish(replies[0], "late"));
    EXPECT_OK(server.Publish(replies[1], "right"));
  };
  Must(server.Subscribe("echo", answer_both, {.keep_expired = true}));
  EXPECT_FALSE(client.Request("echo", "", absl::Milliseconds(1)).ok());
  const std::jthread serving([&] { PollUntil(server, [&] { return replies.size() == 2; }); });
  EXPECT_EQ(Must(client.Request("echo", "", kLong)).payload, "right");
}

}  // namespace
}  // namespace xrcbus::test
