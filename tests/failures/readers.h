// Subscribers that check what a Source sends. They keep score in a shared file, so a test can read
// it at any moment, also of a process that is stopped or dead.

#ifndef XRCBUS_TESTS_FAILURES_READERS_H_
#define XRCBUS_TESTS_FAILURES_READERS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>

#include "tests/failures/source.h"
#include "tests/support/shared_array.h"

namespace xrcbus::test {

// One client's score. All zeros is its start.
struct Score {
  using Count = std::atomic<uint64_t>;
  enum class State : uint32_t { kStarting, kSubscribed, kFailed };

  struct Lane {
    Count next;  // One more than the number of the last message that was delivered or reported.
    Count delivered;
    Count lost;
    Count unknown_gaps;
    bool anchored;  // Whether the next message must have the number `next`.
  };

  // Whether every lane has accounted for `count` messages.
  bool Reached(uint64_t count) const;
  // Over all lanes.
  uint64_t Sum(Count Lane::* counter) const;

  std::atomic<State> state;
  std::atomic<bool> xrc;
  std::array<Lane, kLanes.size()> lanes;
  Count wrong;  // Messages that were damaged, doubled, out of order or after a silent gap.
  Count disconnects;
  Count reconnects;
  Count fallbacks;
};

std::ostream& operator<<(std::ostream& stream, const Score& score);

using Scoreboard = SharedArray<Score>;

// Connects a client for each score, all at once, and reads. Calls `on_input` when standard input is
// readable, and leaves when that gives false. Events and errors go to standard error, a line each.
// False if a client failed.
bool RunReaders(const std::string& servers, const ClientOptions& client_options,
                const SubscribeOptions& subscribe_options, std::span<Score> scores,
                const std::function<bool()>& on_input);

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_FAILURES_READERS_H_
