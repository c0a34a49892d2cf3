// RC connections that speak no protocol: callers that never say hello, and a listener that is no
// broker. What cannot be set up throws, which fails the test.

#ifndef XRCBUS_TESTS_FAILURES_BARE_PEERS_H_
#define XRCBUS_TESTS_FAILURES_BARE_PEERS_H_

#include <memory>
#include <string>
#include <vector>

#include "verbs/cm.h"

namespace xrcbus::test {

class BarePeers {
 public:
  BarePeers();

  // Asks for `count` connections at once. Each is then answered by an event.
  void Call(const std::string& address, size_t count);
  // On a free loopback port. Gives ADDRESS:PORT.
  std::string Listen();
  // Waits for the next event. An accepted call is established before its event is returned.
  verbs::CmEvent NextEvent();

  // A QP on the device of `id`, which lives as long as this does.
  verbs::QueuePair& NewQueuePair(const verbs::CmId& id);
  verbs::Device& device() { return *device_; }
  verbs::CompletionQueue& cq() { return *cq_; }

 private:
  struct Caller {
    verbs::QueuePair* qp = nullptr;
    std::unique_ptr<verbs::CmId> id;
  };

  std::unique_ptr<verbs::CmChannel> channel_;
  std::unique_ptr<verbs::Device> device_;
  std::unique_ptr<verbs::CompletionQueue> cq_;
  std::vector<std::unique_ptr<verbs::QueuePair>> qps_;
  std::vector<Caller> callers_;
  std::unique_ptr<verbs::CmId> listener_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_FAILURES_BARE_PEERS_H_
