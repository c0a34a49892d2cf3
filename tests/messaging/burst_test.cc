// Bursts, in which a publisher goes without its lock and a subscriber's handlers run back to back.

#include <atomic>
#include <stdexcept>
#include <thread>

#include "core/base/mutex.h"
#include "tests/messaging/bus.h"

namespace xrcbus::test {
namespace {

// Enough to make the publishing thread the favourite of its client's lock.
constexpr size_t kBurst = size_t{3} * core::Mutex::kBurst;

class Burst : public Bus {};
INSTANTIATE_TEST_SUITE_P(Over, Burst, EveryWiring(), testing::PrintToStringParamName());

TEST_P(Burst, ItsLastMessageArrivesThoughThePublisherMakesNoFurtherCall) {
  Client reader = Connect();
  Client writer = Connect();
  Watcher seen(reader, "a");
  for (size_t i = 0; i < kBurst; ++i) ASSERT_OK(writer.Publish("a", Numbered(i)));
  ExpectNumbers(seen.Take(kBurst), 0, kBurst);
}

TEST_P(Burst, ThreadsThatTakeTurnsKeepOneOrder_WhileAnotherInterruptsThem) {
  constexpr size_t kTurns = 6;
  Client reader = Connect();
  Client writer = Connect();
  Watcher seen(reader, "a");
  Watcher asides(reader, "b");
  std::atomic<size_t> turn = 0;
  const auto take_turns = [&](size_t first) {
    for (size_t mine = first; mine < kTurns; mine += 2) {
      while (turn < mine) std::this_thread::yield();
      for (size_t i = 0; i < kBurst; ++i)
        EXPECT_OK(writer.Publish("a", Numbered(mine * kBurst + i)));
      ++turn;
    }
  };
  const std::jthread even(take_turns, 0);
  const std::jthread odd(take_turns, 1);
  constexpr size_t kAsides = 50;
  const std::jthread interrupter([&] {
    for (size_t i = 0; i < kAsides; ++i) {
      EXPECT_OK(writer.Publish("b", Numbered(i)));
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  ExpectNumbers(seen.Take(kTurns * kBurst), 0, kTurns * kBurst);
  ExpectNumbers(asides.Take(kAsides), 0, kAsides);
}

TEST_P(Burst, ABadPublishInItIsStillRefused) {
  Client writer = Connect();
  for (const char* subject : {"some.*.subject", "some..subject", ""}) {
    for (size_t i = 0; i < kBurst; ++i) ASSERT_OK(writer.Publish("some.subject", "x"));
    EXPECT_EQ(writer.Publish(subject, "x").code(), Code::kInvalidArgument) << subject;
  }
  ASSERT_OK(writer.Close(kLong));
  EXPECT_EQ(writer.Publish("some.subject", "x").code(), Code::kFailedPrecondition);
}

TEST_P(Burst, NoMessageShowsItsNeighboursReplyOrHeaders_AndPollStopsWhereItIsTold) {
  constexpr size_t kMessages = 200;
  const Headers headers = {{"name", "value"}};
  const auto options_of = [&](size_t number) {
    PublishOptions options;
    if (number % 7 == 3) options.reply = "reply";
    if (number % 11 == 5) options.headers = &headers;
    return options;
  };
  Client client = Connect();
  size_t next = 0;
  const Subscription subscription = Must(client.Subscribe("a", [&](const Message& message) {
    EXPECT_EQ(message.payload(), Numbered(next, 4 + next % 9));
    EXPECT_EQ(message.reply(), options_of(next).reply);
    EXPECT_EQ(message.headers(), options_of(next).headers ? headers : Headers());
    if (++next % 13 == 0) throw std::range_error("thirteen");
  }));
  for (size_t i = 0; i < kMessages; ++i)
    ASSERT_OK(client.Publish("a", Numbered(i, 4 + i % 9), options_of(i)));
  ASSERT_OK(client.Flush(kLong));
  while (next < kMessages) {
    const size_t before = next;
    try {
      const size_t ran = client.Poll(kLong, 4);
      ASSERT_GT(ran, 0);
      ASSERT_EQ(ran, next - before);
    } catch (const std::range_error&) {
      ASSERT_EQ(next % 13, 0);
    }
    ASSERT_LE(next - before, 4);
  }
  EXPECT_EQ(subscription.delivered(), kMessages);
}

}  // namespace
}  // namespace xrcbus::test
