// The parties of the NATS tests: a broker in this process, SDK clients, and nats-server.
// What cannot be set up throws, which fails the test.

#ifndef XRCBUS_TESTS_NATS_HARNESS_H_
#define XRCBUS_TESTS_NATS_HARNESS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "broker/broker.h"
#include "nats/service.h"
#include "tests/nats/peer.h"
#include "tests/support/must.h"
#include "tests/support/process.h"
#include "xrcbus/client.h"

namespace xrcbus::test {

// A broker with a NATS listener, both on free ports.
class Bus {
 public:
  explicit Bus(nats::Options nats_options = {}, broker::Options options = {});

  broker::Broker& broker() { return *broker_; }
  const std::string& address() const { return broker_->addresses().front(); }
  int nats_port() const { return nats_port_; }
  std::string nats_url() const { return "nats://127.0.0.1:" + std::to_string(nats_port_); }
  void Retire() { service_->Retire(); }
  void StopService() { service_.reset(); }

  uint64_t Counter(const std::string& name);
  [[nodiscard]] bool CounterReaches(const std::string& name, uint64_t least);
  std::string log() const;
  [[nodiscard]] bool Logs(const std::string& text) const;

 private:
  mutable std::mutex mutex_;
  std::string log_;
  std::unique_ptr<broker::Broker> broker_;
  std::unique_ptr<nats::Service> service_;
  int nats_port_ = 0;
};

// An SDK client with a thread that polls it.
class App {
 public:
  explicit App(const Bus& bus, ClientOptions options = {});
  ~App();

  Client* operator->() { return &client_; }

  // Publishes and flushes.
  void Publish(std::string_view subject, std::string_view payload, const PublishOptions& = {});
  // Records each message as "SUBJECT[ REPLY][ NAME=VALUE]...|PAYLOAD", and each gap as "gap N" or
  // "gap ?".
  Subscription Record(std::string_view pattern, const std::string& queue = "");
  // Answers each request with `prefix` and the request, and the request's headers.
  void Serve(std::string_view pattern, const std::string& prefix);

  Lines recorded() const;
  // Waits until there are `count` or more, or until one is `line`.
  Lines Await(size_t count) const;
  [[nodiscard]] bool Sees(const std::string& line) const;

 private:
  mutable std::mutex mutex_;
  Lines recorded_;
  Client client_;
  std::atomic<bool> stop_ = false;
  std::thread poller_;
};

// nats-server on 127.0.0.1, with a client port and a leaf-node port.
class NatsServer {
 public:
  struct Config {
    std::string top;        // Further lines of its configuration file,
    std::string leafnodes;  // and of the leafnodes block in that.
  };

  // Debian's, unless `tools/test --nats-server PATH` names another.
  static std::string Program();

  // Returns once it is ready. It may be started again, on the same ports.
  void Start(const Config& config = {});
  void Kill() { process_.reset(); }

  int port() const { return port_.number(); }
  int leaf_port() const { return leaf_port_.number(); }
  // MAJOR.MINOR.PATCH, and perhaps a suffix.
  std::string version() const;
  std::string leaf_url() const { return "nats-leaf://" + leaf_port_.address(); }
  Process& process() { return *process_; }

 private:
  Port port_;
  Port leaf_port_;
  std::unique_ptr<Process> process_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_NATS_HARNESS_H_
