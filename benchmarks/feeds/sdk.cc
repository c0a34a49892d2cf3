// The workloads on the public SDK. With BENCH_BLOCK set, subscriptions have the policy kBlock.

#include <cstdlib>
#include <optional>

#include "benchmarks/basics.h"
#include "benchmarks/feeds/workloads.h"
#include "xrcbus/client.h"

namespace xrcbus::bench {
namespace {

class SdkBus {
 public:
  SdkBus(const std::string& address, Use /*use*/) : client_(Must(Client::Connect(address))) {}

  std::string device() const { return client_.info().device; }

  void Publish(std::string_view subject, std::string_view payload) {
    Check(client_.Publish(subject, payload));
  }

  void Request(std::string_view subject, std::string_view payload) {
    if (Must(client_.Request(subject, payload, kDefaultTimeout)).payload != payload)
      Die("a request got the wrong answer");
  }

  void Subscribe(std::string_view pattern, auto handler) {
    SubscribeOptions options;
    if (std::getenv("BENCH_BLOCK") != nullptr) options.on_slow = SlowPolicy::kBlock;
    subscription_ = Must(client_.Subscribe(
        pattern, [handler](const Message& got) mutable { handler(got.payload()); }, options));
  }

  void Echo(std::string_view pattern) {
    subscription_ = Must(client_.Subscribe(
        pattern, [this](const Message& request) { Publish(request.reply(), request.payload()); }));
  }

  void Unsubscribe() { subscription_->Unsubscribe(); }

  void Wait() {
    if (client_.Poll(absl::Milliseconds(10)) == 0) Check(client_.status());
  }

 private:
  Client client_;
  std::optional<Subscription> subscription_;
};

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) { xrcbus::bench::RunWorkload<xrcbus::bench::SdkBus>(argc, argv); }
