// iceoryx, through a relay process that publishes again what it takes. iox-roudi must be running.
//
// Everyone polls, queues are as long as iceoryx allows, and a full one makes its publisher wait.

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
}

#include "benchmarks/peers/workload.h"

namespace xrcbus::bench {
namespace {

constexpr uint64_t kLongestQueue = 256;

// One process's publisher and subscriber. Either event may be null.
class Ports {
 public:
  Ports(const std::string& run, const char* publishes, const char* subscribes) {
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(("xrcbus-bench-" + std::to_string(getpid())).c_str());
    if (publishes != nullptr) {
      iox_pub_options_t options;
      iox_pub_options_init(&options);
      options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
      publisher_ = iox_pub_init(&publisher_storage_, "bench", run.c_str(), publishes, &options);
    }
    if (subscribes != nullptr) {
      iox_sub_options_t options;
      iox_sub_options_init(&options);
      options.queueCapacity = kLongestQueue;
      options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
      subscriber_ = iox_sub_init(&subscriber_storage_, "bench", run.c_str(), subscribes, &options);
    }
  }
  Ports(const Ports&) = delete;
  Ports& operator=(const Ports&) = delete;
  ~Ports() {
    if (publisher_ != nullptr) iox_pub_deinit(publisher_);
    if (subscriber_ != nullptr) iox_sub_deinit(subscriber_);
  }

  void Publish(std::string_view message) {
    const uint64_t size = message.size();
    void* chunk = nullptr;
    if (iox_pub_loan_chunk(publisher_, &chunk, sizeof(size) + size) != AllocationResult_SUCCESS)
      Die("iox-roudi has no free chunk of that size");
    std::memcpy(chunk, &size, sizeof(size));
    std::memcpy(static_cast<char*>(chunk) + sizeof(size), message.data(), size);
    iox_pub_publish_chunk(publisher_, chunk);
  }

  template <typename Use>
  bool Take(Use use) {
    const void* chunk = nullptr;
    if (iox_sub_take_chunk(subscriber_, &chunk) != ChunkReceiveResult_SUCCESS) return false;
    const auto* size = static_cast<const uint64_t*>(chunk);
    use(std::string_view(reinterpret_cast<const char*>(size + 1), *size));
    iox_sub_release_chunk(subscriber_, chunk);
    return true;
  }

 private:
  iox_pub_storage_t publisher_storage_;
  iox_sub_storage_t subscriber_storage_;
  iox_pub_t publisher_ = nullptr;
  iox_sub_t subscriber_ = nullptr;
};

class IceoryxEndpoint : public Endpoint {
 public:
  IceoryxEndpoint(const Work& work, const std::string& run, bool publishes, Checker* checker)
      : work_(work),
        checker_(checker),
        ports_(run, publishes ? "in" : nullptr, checker != nullptr ? "out" : nullptr) {}

  void Publish(std::string_view message) override { ports_.Publish(message); }
  void Receive() override {
    if (!ports_.Take([this](std::string_view message) { checker_->Take(message); })) work_.Idle();
  }

 private:
  const Work& work_;
  Checker* const checker_;
  Ports ports_;
};

class Iceoryx : public System {
  std::string device() const override { return "shared memory"; }

  void Relay(const Work& work, const std::atomic<bool>& stop) override {
    Ports ports(run_, "out", "in");
    while (!stop) {
      if (!ports.Take([&](std::string_view message) { ports.Publish(message); })) work.Idle();
    }
  }

  std::unique_ptr<Endpoint> Connect(const Work& work, bool publishes, Checker* checker) override {
    return std::make_unique<IceoryxEndpoint>(work, run_, publishes, checker);
  }

  const std::string run_ = std::to_string(getpid());
};

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) {
  xrcbus::bench::Iceoryx system;
  return RunWorkload(system, argc, argv);
}
