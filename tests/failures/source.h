// A publisher of numbered messages, whose receivers can tell what is missing, doubled or damaged.
// Message n goes to every lane; the lanes are subjects, which spread over a broker's shards.

#ifndef XRCBUS_TESTS_FAILURES_SOURCE_H_
#define XRCBUS_TESTS_FAILURES_SOURCE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "xrcbus/client.h"

namespace xrcbus::test {

inline constexpr std::array<const char*, 3> kLanes = {"red", "green", "blue"};

// The number of an undamaged message.
std::optional<uint64_t> NumberOf(std::string_view payload);

// What goes wrong throws, which fails the test.
class Source {
 public:
  Source(const std::string& server, ClientOptions options);
  ~Source();

  Client& client() { return client_; }
  // Messages on each lane so far.
  uint64_t sent() const { return sent_; }

  // Publishes `count` more on each lane. It does not flush.
  void Send(uint64_t count);
  // Between these, a thread publishes as fast as the broker allows. Stop flushes, and gives sent().
  void Start();
  uint64_t Stop();

 private:
  absl::Status SendOne();

  Client client_;
  std::string payload_;
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<bool> running_ = false;
  absl::Status outcome_;  // The thread's.
  std::thread thread_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_FAILURES_SOURCE_H_
