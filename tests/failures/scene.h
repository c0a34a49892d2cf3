// A broker on the software device (under tests/mlx5/run, behind libmlx5), with publishers and
// reader processes round it, any of which can be killed, stopped or given a fault.
//
//     Scene scene;
//     auto reader = scene.Join();
//     auto source = scene.NewSource();
//     Inject(scene.broker(), "qp_error=xrc_send");
//     source->Send(100);
//     EXPECT_TRUE(reader->GetsAll(100));
//
// What cannot be set up throws, which fails the test.

#ifndef XRCBUS_TESTS_FAILURES_SCENE_H_
#define XRCBUS_TESTS_FAILURES_SCENE_H_

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "softrdma/faults.h"
#include "tests/failures/readers.h"
#include "tests/failures/source.h"
#include "tests/support/broker_process.h"
#include "tests/support/device.h"

namespace xrcbus::test {

inline constexpr absl::Duration kLongWait = absl::Minutes(2);

// Faults are written as in SOFTRDMA_FAULTS.
void Inject(Process& process, const std::string& faults);
softrdma::Counters CountersOf(Process& process);
bool IsStopped(const Process& process);
// Sends SIGSTOP, and waits for it to act.
void Stop(Process& process);
void Continue(Process& process);
void Kill(Process& process);

struct ReaderOptions {
  bool drops = false;  // Otherwise it blocks its publishers, for ever.
  std::string faults;
  size_t clients = 1;
  // These are the scene's when empty.
  std::string transport;
  std::string domain;
  std::string servers;
  bool defaults = false;  // It subscribes with default options, and so neither drops nor blocks.
  int xrc_retry_ms = 600'000;
};

class Reader {
 public:
  explicit Reader(const ReaderOptions& options);

  Process& process() { return process_; }
  std::span<Score> scores() const { return board_.all(); }
  const Score& score() const { return scores().front(); }

  // These wait, and concern every client of the process.
  // Each has subscribed or failed, or the process has ended.
  bool Settles();
  testing::AssertionResult Subscribes();
  // Since it subscribed, each message below `count` has come once and in order, or been reported.
  testing::AssertionResult AccountsFor(uint64_t count);
  // Likewise, with no gap at all.
  testing::AssertionResult GetsAll(uint64_t count);
  testing::AssertionResult Reconnects(uint64_t times);
  // It says goodbye and exits 0.
  testing::AssertionResult Leaves();

 private:
  using Test = std::function<bool(const Score&)>;
  testing::AssertionResult Await(const std::string& what, const Test& test);
  testing::AssertionResult Check(const std::string& what, const Test& test);

  const std::string path_ = TempPath("scores");
  Scoreboard board_;
  Process process_;
};

using Readers = std::vector<std::unique_ptr<Reader>>;

class Scene {
 public:
  // Clients use `transport`. No timeout of the broker's expires unless `arguments` shortens it.
  explicit Scene(std::string transport = "xrc", const Arguments& arguments = {},
                 const std::string& broker_faults = "");

  Process& broker() { return broker_.process(); }
  BrokerProcess& broker_process() { return broker_; }
  const std::string& address() const { return broker_.address(); }
  const std::string& domain() const { return domain_; }
  bool xrc() const { return transport_ == "xrc"; }
  void RestartBroker() { broker_.Restart(); }

  ClientOptions Options() const;
  std::unique_ptr<Source> NewSource() const;
  // Launch returns at once, and Join once the reader has subscribed.
  std::unique_ptr<Reader> Launch(ReaderOptions options = {}) const;
  std::unique_ptr<Reader> Join(ReaderOptions options = {}) const;
  Readers JoinMany(size_t processes, const ReaderOptions& options = {}) const;

  // Through an RC client that the first call connects, and that counts in them.
  Json Stats();
  int64_t Stat(std::string_view name) { return Stats()[name].integer(); }
  int64_t QueuePairs(std::string_view kind) { return Stats()["queue_pairs"][kind].integer(); }
  // For a failure's message: whether the broker runs and answers, and whose sends had to wait.
  std::string Describe();

 private:
  const std::string transport_;
  const std::string domain_ = TempPath("domain");
  BrokerProcess broker_;
  absl::StatusOr<Client> observer_;
};

// For suites that run over "xrc" and "rc".
using OverEachTransport = testing::TestWithParam<std::string>;
#define XRCBUS_OVER_EACH_TRANSPORT(suite)                             \
  INSTANTIATE_TEST_SUITE_P(Over, suite, testing::Values("xrc", "rc"), \
                           [](const auto& each) { return each.param; })

// And over "tcp" as well, except on the model of a card.
#define XRCBUS_OVER_TCP_TOO(suite)                                                            \
  XRCBUS_OVER_EACH_TRANSPORT(suite);                                                          \
  INSTANTIATE_TEST_SUITE_P(                                                                   \
      Also, suite, testing::ValuesIn(std::vector<std::string>(OnMlx5Model() ? 0 : 1, "tcp")), \
      [](const auto& each) { return each.param; })
// tests/tcp has the faults of a socket.
#define XRCBUS_NEEDS_A_DEVICE() \
  if (GetParam() == "tcp") GTEST_SKIP() << "its faults are an RDMA device's"

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_FAILURES_SCENE_H_
