// One publisher draws subjects `md.<venue>.<symbol>` at random, and each venue has a subscriber.

#ifndef XRCBUS_BENCHMARKS_FEEDS_FEED_H_
#define XRCBUS_BENCHMARKS_FEEDS_FEED_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <random>

#include "benchmarks/basics.h"
#include "benchmarks/feeds/bus.h"

namespace xrcbus::bench::feed {

enum class Kind {
  kPlain,
  kChurn,  // Another client subscribes and unsubscribes every 5 ms.
  kFlood,  // Only the system itself holds the publisher back.
};

inline constexpr std::array<const char*, 4> kVenues = {"xnas", "xnys", "arcx", "bats"};
inline constexpr int64_t kChurnPeriodNs = 5'000'000;
// NATS drops a subscriber that falls too far behind, and libnats drops messages. So no publisher
// gets further ahead than this, which is nearer than those limits and further than xrcbus's own.
inline constexpr uint64_t kWindow = 256 << 10;

// One in this many of a venue's messages has the time after its number.
inline constexpr uint64_t kTimedEvery = 1024;

struct Draw {
  std::string_view subject() const { return {text.data(), size}; }

  std::array<char, 22> text;
  uint8_t size;
  uint8_t venue;
};

// The publisher goes round these in order, so that choosing a subject costs it next to nothing.
// Each subject is there four times or more, at random places.
inline std::vector<Draw> DrawSubjects(size_t subjects, size_t venues) {
  std::vector<Draw> draws(std::bit_ceil(4 * subjects));
  for (size_t i = 0; i < draws.size(); ++i) {
    Draw& draw = draws[i];
    if (i >= subjects) {
      draw = draws[i - subjects];
      continue;
    }
    draw.venue = i % venues;
    draw.size = std::snprintf(draw.text.data(), draw.text.size(), "md.%s.S%u", kVenues[draw.venue],
                              static_cast<unsigned>(i / venues));
  }
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every system gets the same feed.
  std::ranges::shuffle(draws, std::mt19937(17));
  return draws;
}

// What the processes share.
struct Board {
  struct alignas(128) Venue {
    std::atomic<uint64_t> progress = 0;  // It lags by under 64, except at a goal.
    std::atomic<int64_t> reached_at_ns = 0;
    uint64_t warmup_goal = 0;
    uint64_t goal = 0;
    std::span<int64_t> latencies_ns;  // Of each timed message.
  };

  uint64_t Progress() const {
    uint64_t sum = 0;
    for (const Venue& venue : venues) sum += venue.progress;
    return sum;
  }

  std::array<Venue, kVenues.size()> venues;
  std::atomic<size_t> ready = 0;
  std::atomic<uint64_t> changes = 0;
  std::atomic<bool> over = false;
};

// What a subscriber does with one message in 64, and with its goals.
[[gnu::noinline]] inline void Report(Board::Venue& venue, uint64_t number, const char* payload) {
  if (number % kTimedEvery == 0) {
    int64_t sent_ns = 0;
    std::memcpy(&sent_ns, payload + sizeof number, sizeof sent_ns);
    venue.latencies_ns[number / kTimedEvery] = NowNs() - sent_ns;
  }
  if (number + 1 == venue.goal) venue.reached_at_ns = NowNs();
  venue.progress.store(number + 1, std::memory_order_release);
}

[[noreturn, gnu::noinline]] inline void Missed(uint64_t number) {
  Die("message " + std::to_string(number) + " was lost, repeated or damaged");
}

template <Bus System>
void Subscribe(const Run& run, Board& board, size_t index) {
  System bus(run.address, Use::kThroughput);
  const auto take = [&venue = board.venues[index],
                     next = uint64_t{0}](std::string_view payload) mutable {
    const uint64_t number = next++;
    if (payload.size() != kPayloadSize || std::memcmp(payload.data(), &number, sizeof number) != 0)
      Missed(number);
    if (number % 64 == 0 || next == venue.warmup_goal || next == venue.goal)
      Report(venue, number, payload.data());
  };
  bus.Subscribe(std::string("md.") + kVenues[index] + ".*", take);
  ++board.ready;
  while (!board.over) bus.Wait();
}

// Its patterns are like the others', and match nothing.
template <Bus System>
void Churn(const Run& run, Board& board) {
  System bus(run.address, Use::kLatency);
  ++board.ready;
  for (Pace pace(kChurnPeriodNs); !board.over; pace.Wait()) {
    bus.Subscribe("md.*.T" + std::to_string(++board.changes),
                  [](std::string_view) { Die("a pattern matched what it should not"); });
    bus.Unsubscribe();
  }
}

using Numbers = std::array<uint64_t, kVenues.size()>;  // Of each venue's next message.

[[gnu::noinline]] void SendBurst(Bus auto& bus, std::span<const Draw> draws, uint64_t begin,
                                 uint64_t end, Numbers& next) {
  std::array<char, kPayloadSize> payload = {};
  for (uint64_t i = begin; i < end; ++i) {
    const Draw& draw = draws[i & (draws.size() - 1)];
    const uint64_t number = next[draw.venue]++;
    std::memcpy(payload.data(), &number, sizeof number);
    if (number % kTimedEvery == 0) {
      const int64_t now_ns = NowNs();
      std::memcpy(payload.data() + sizeof number, &now_ns, sizeof now_ns);
    }
    bus.Publish(draw.subject(), {payload.data(), payload.size()});
  }
}

template <Bus System>
void Publish(const Run& run, Board& board, std::span<const Draw> draws, Kind kind) {
  System bus(run.address, Use::kThroughput);
  Numbers next = {};
  const auto await = [&](uint64_t progress) {
    while (board.Progress() < progress) usleep(200);
  };
  const auto send = [&](uint64_t number, uint64_t end) {
    while (number < end) {
      const uint64_t burst_end = std::min(end, number + kWindow / 4);
      if (burst_end > kWindow && kind != Kind::kFlood) await(burst_end - kWindow);
      SendBurst(bus, draws, number, burst_end, next);
      number = burst_end;
    }
    await(end);
  };
  send(0, run.warmup);
  const uint64_t changes_before = board.changes;
  const int64_t began_ns = NowNs();
  send(run.warmup, run.total());
  int64_t ended_ns = 0;
  std::vector<int64_t> samples_ns;
  for (const Board::Venue& venue : board.venues) {
    ended_ns = std::max(ended_ns, venue.reached_at_ns.load());
    for (uint64_t i = (venue.warmup_goal + kTimedEvery - 1) / kTimedEvery;
         i * kTimedEvery < venue.goal; ++i)
      samples_ns.push_back(venue.latencies_ns[i]);
  }
  if (samples_ns.empty()) Die("the count is too small for any message to be timed");
  const double seconds = (ended_ns - began_ns) / 1e9;
  std::printf(R"({"device":"%s","seconds":%.9f,"msgs_per_s":%.1f,"changes_per_s":%.1f,)"
              R"("p50_us":%.3f,"p99_us":%.3f})"
              "\n",
              bus.device().c_str(), seconds, run.count / seconds,
              (board.changes - changes_before) / seconds, QuantileUs(samples_ns, 0.5),
              QuantileUs(samples_ns, 0.99));
  board.over = true;
}

template <Bus System>
void RunFeed(const Run& run, size_t subjects, Kind kind) {
  const bool churn = kind == Kind::kChurn;
  const size_t venues = std::min(subjects, kVenues.size());
  const std::vector<Draw> draws = DrawSubjects(subjects, venues);
  Board& board = MakeShared<Board>(1).front();
  for (uint64_t number = 0; number < run.total(); ++number) {
    Board::Venue& venue = board.venues[draws[number & (draws.size() - 1)].venue];
    ++venue.goal;
    if (number < run.warmup) ++venue.warmup_goal;
  }
  for (Board::Venue& venue : board.venues)
    venue.latencies_ns = MakeShared<int64_t>(venue.goal / kTimedEvery + 1);
  for (size_t index = 0; index < venues; ++index)
    Spawn([&] { Subscribe<System>(run, board, index); });
  if (churn) Spawn([&] { Churn<System>(run, board); });
  Spawn([&] {
    while (board.ready < venues + (churn ? 1 : 0)) usleep(1000);
    Publish<System>(run, board, draws, kind);
  });
  AwaitChildren();
}

}  // namespace xrcbus::bench::feed

#endif  // XRCBUS_BENCHMARKS_FEEDS_FEED_H_
