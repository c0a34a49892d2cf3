// The broker's RC transport on the coordinator's thread: rdma_cm, the devices, and an endpoint for
// each connection. An upgrade, as XRC is, extends these classes and shares their CQs.

#ifndef XRCBUS_RC_FALLBACK_BROKER_RC_TRANSPORT_H_
#define XRCBUS_RC_FALLBACK_BROKER_RC_TRANSPORT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/private_data.h"
#include "rc_fallback/broker/firmware_thread.h"
#include "rc_fallback/broker/listeners.h"
#include "rc_fallback/broker/pair_maker.h"
#include "rc_fallback/broker/rc_worker.h"

namespace xrcbus::rc_fallback {

class RcTransport;

class RcEndpoint : public core::BrokerEndpoint {
 public:
  // A connect request that the broker wants. It is answered once its queue pair has been made.
  struct Accepted {
    RcTransport& transport;
    std::shared_ptr<DeviceQueues> device;
    std::unique_ptr<verbs::CmId> id;
    proto::Greeting greeting;
    verbs::Path route;
    size_t home;
    core::ReturnPath path;
  };

  explicit RcEndpoint(Accepted accepted);
  ~RcEndpoint() override;

  core::BrokerTransport& transport() const final;
  const core::ReturnPath& return_path() const final { return accepted_.path; }
  std::string peer_address() const final;
  std::string local_address() const final;
  std::string device() const final { return queues().device().name(); }
  absl::StatusOr<Outcome> StartBaseline() final;
  void Offer(const proto::Hello& hello, const std::string& user, proto::Welcome& welcome) override;
  absl::StatusOr<Outcome> Start(const proto::Ready& ready) override;

  verbs::CmId& id() const { return *accepted_.id; }
  const proto::Greeting& greeting() const { return accepted_.greeting; }

 protected:
  DeviceQueues& queues() const { return *accepted_.device; }
  bool wants_xrc() const { return wants_xrc_; }

 private:
  const Accepted accepted_;
  std::unique_ptr<PairMaker> maker_;  // The firmware thread's.
  bool wants_xrc_ = false;
  bool one_sided_ = false;
};

class RcTransport : public core::BrokerTransport, private PairMaker::Owner {
 public:
  RcTransport(Context context, const BrokerOptions& options);

  // Makes the workers. It is called once, before anything else.
  template <typename Worker>
  void AddWorkers() {
    for (size_t i = 0; i < context_.shards.size(); ++i)
      workers_.push_back(std::make_unique<Worker>(context_, i, firmware_.mailbox()));
  }

  RcWorker& worker(size_t shard) final { return *workers_[shard]; }
  absl::StatusOr<std::string> Listen(const std::string& address) final;
  void Watch(std::vector<pollfd>& fds) final;
  void Serve(std::span<const pollfd> fds) final;
  void Tick(core::Time now) final;
  std::string outage() const final;

  const Context& context() const { return context_; }
  const BrokerOptions& options() const { return options_; }
  const FirmwareThread& firmware() const { return firmware_; }

 protected:
  virtual absl::StatusOr<std::shared_ptr<DeviceQueues>> OpenDevice(const verbs::CmId& id,
                                                                   uint32_t index);
  // Whether the broker should start with a listener on this device.
  virtual absl::Status CheckListener(DeviceQueues& /*device*/) const { return absl::OkStatus(); }
  // What a greeting says of the device.
  virtual uint32_t Capabilities(DeviceQueues& /*device*/) const { return 0; }
  virtual std::unique_ptr<RcEndpoint> MakeEndpoint(RcEndpoint::Accepted accepted);

 private:
  friend class RcEndpoint;

  struct Device {
    const ibv_context* cm_context;  // What the ids on it have.
    int async_fd;
    std::shared_ptr<DeviceQueues> queues;
    // Only an id that is bound to a device is told of its removal, and a wildcard listener is not.
    std::unique_ptr<verbs::CmId> witness;
  };

  core::Recipient<RcWorker> WorkerAt(size_t shard) {
    return {context_.shards[shard], worker(shard)};
  }
  // Made the first time.
  absl::StatusOr<std::shared_ptr<DeviceQueues>> DeviceFor(const verbs::CmId& id);
  void AddWitness(const Listeners::Listener& listener, const verbs::CmId& request);
  void OnCmEvent(verbs::CmEvent event);
  void OnRequest(verbs::CmEvent event);
  // Takes `id` if it succeeds.
  absl::Status Accept(std::unique_ptr<verbs::CmId>& id, proto::Greeting greeting);
  void Handle(const Made& made) override;
  // False if the device has gone.
  bool TakeAsyncEvents(verbs::Device& device) const;
  // Ends its connections, and has the shards let go of it.
  void RemoveDevice(const ibv_context* cm_context);

  const Context context_;
  const BrokerOptions options_;
  Listeners listeners_;
  std::vector<Device> devices_;
  std::vector<std::unique_ptr<RcWorker>> workers_;
  std::map<const rdma_cm_id*, const RcEndpoint*> endpoints_;
  std::map<std::string, const verbs::Api*> removed_;  // By name, until they are back.
  core::Time look_again_at_;
  core::Time trim_at_;
  uint32_t next_device_index_ = 0;
  size_t next_home_ = 0;
  FirmwareThread firmware_;  // Last, since it uses the rest until it has stopped.
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_RC_TRANSPORT_H_
