// What one client's load costs another. Each mode prints one JSON object.
//
//     probe watch ADDRESS SIZE MILLISECONDS      a bystander's waits, beside whatever else runs
//     probe snapshots ADDRESS SUBJECTS COUNT     the same, while a handler takes COUNT snapshots
//     probe group ADDRESS MEMBERS JOBS BURST PID the broker's processor time for each job

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmarks/basics.h"
#include "xrcbus/client.h"

namespace xrcbus::bench {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(10);

Client Connect(const std::string& address) {
  return Must(Client::Connect(address, {.reconnect_timeout = absl::ZeroDuration()}));
}

void PollUntil(Client& client, const auto& condition) {
  while (!condition()) {
    client.Poll(kPoll);
    Check(client.status());
  }
}

// Sends itself one message at a time, on a subject of its own, until it is destroyed.
class Bystander {
 public:
  Bystander(const std::string& address, size_t size)
      : client_(Connect(address)), payload_(size, 'b') {
    subject_ = absl::StrCat("bystander.", size);
    Must(client_.Subscribe(subject_, [this](const Message&) { ++received_; }));
    for (int i = 0; i < 3; ++i) RoundTrip();
    thread_ = std::jthread([this](const std::stop_token& stop) {
      // Large messages go at a pace that leaves the machine to the others.
      for (Pace pace(payload_.size() > 65536 ? 50'000'000 : 1'000'000);
           waits_ns_.empty() || !stop.stop_requested(); pace.Wait()) {
        waits_ns_.push_back(RoundTrip());
      }
    });
  }

  void Report() {
    thread_ = {};
    std::ranges::sort(waits_ns_);
    std::printf("{\"device\":\"%s\",\"count\":%zu,\"p50_ms\":%.3f,\"max_ms\":%.3f}\n",
                client_.info().device.c_str(), waits_ns_.size(),
                static_cast<double>(waits_ns_[waits_ns_.size() / 2]) / 1e6,
                static_cast<double>(waits_ns_.back()) / 1e6);
  }

 private:
  int64_t RoundTrip() {
    const int64_t start_ns = NowNs();
    const size_t wanted = received_ + 1;
    Check(client_.Publish(subject_, payload_));
    PollUntil(client_, [&] { return received_ == wanted; });
    return NowNs() - start_ns;
  }

  Client client_;
  const std::string payload_;
  std::string subject_;
  size_t received_ = 0;
  std::vector<int64_t> waits_ns_;
  std::jthread thread_;
};

void Snapshots(const std::string& address, size_t subjects, size_t count) {
  constexpr size_t kSymbols = 1000;
  Client client = Connect(address);
  for (size_t i = 0; i < subjects; ++i) {
    Check(client.Publish(absl::StrCat("md.", i / kSymbols, ".s", i % kSymbols), "quote"));
  }
  Check(client.Flush());
  Bystander bystander(address, 64);
  size_t values = 0;
  size_t whole = 0;
  Must(client.Subscribe("go", [&](const Message&) {
    for (size_t i = 0; i < count; ++i) {
      Must(client.Subscribe(absl::StrCat("md.*.s", i), [&](const Message&) { ++values; },
                            {.from = From::kLast, .on_caught_up = [&] { ++whole; }}));
    }
  }));
  Check(client.Publish("go", ""));
  PollUntil(client, [&] { return whole == count; });
  if (values != count * (subjects / kSymbols)) Die("a snapshot was not whole");
  bystander.Report();
}

int64_t ProcessorNs(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    Die("the broker has ended");
  }
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void Group(const std::string& address, size_t members, size_t jobs, size_t burst, pid_t broker) {
  Client workers = Connect(address);
  Client source = Connect(address);
  size_t handled = 0;
  for (size_t i = 0; i < members; ++i) {
    Must(workers.Subscribe("job", [&](const Message&) { ++handled; }, {.queue = "workers"}));
  }
  const int64_t start_ns = ProcessorNs(broker);
  for (size_t sent = 0; sent < jobs;) {
    for (size_t i = 0; i < burst; ++i, ++sent) Check(source.Publish("job", "work"));
    Check(source.Flush());
    PollUntil(workers, [&] { return handled == sent; });
  }
  std::printf(
      "{\"device\":\"%s\",\"us_per_job\":%.3f}\n", source.info().device.c_str(),
      static_cast<double>(ProcessorNs(broker) - start_ns) / 1e3 / static_cast<double>(handled));
}

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) {
  namespace bench = xrcbus::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 4 && words[0] == "watch") {
    bench::Bystander bystander(words[1], bench::Number(words[2]));
    std::this_thread::sleep_for(std::chrono::milliseconds(bench::Number(words[3])));
    bystander.Report();
  } else if (words.size() == 4 && words[0] == "snapshots") {
    bench::Snapshots(words[1], bench::Number(words[2]), bench::Number(words[3]));
  } else if (words.size() == 6 && words[0] == "group") {
    bench::Group(words[1], bench::Number(words[2]), bench::Number(words[3]),
                 bench::Number(words[4]), static_cast<pid_t>(bench::Number(words[5])));
  } else {
    bench::Die("usage: probe watch|snapshots|group ADDRESS ...");
  }
}
