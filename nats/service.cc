#include "nats/service.h"

namespace xrcbus::nats {

class Service::Runner {
 public:
  std::string address;
};

absl::Status CheckOptions(const Options& options) {
  return options.enabled() ? absl::UnimplementedError("this build does not speak NATS")
                           : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Service>> Service::Start(broker::Broker&, Options) {
  return absl::UnimplementedError("this build does not speak NATS");
}

Service::~Service() = default;

const std::string& Service::address() const { return runner_->address; }

}  // namespace xrcbus::nats
