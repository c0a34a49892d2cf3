#include "rc_fallback/broker/rc_transport.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "core/base/status.h"
#include "core/base/text.h"
#include "rc_fallback/negotiation.h"

namespace xrcbus::rc_fallback {
namespace {

using core::Cat;
using core::LogLevel;

constexpr uint32_t kRetryAfterMs = 100;
// Events taken from one channel before the others, and the mail, have a turn.
constexpr int kEventBatch = 32;
// Nothing tells a process that a device has been added, so one that was removed is looked for.
constexpr core::Duration kLookAgain = std::chrono::milliseconds(500);
constexpr core::Duration kTrimPeriod = std::chrono::seconds(5);

std::string HasBeenRemoved(const std::string& device) {
  return "the device " + device + " has been removed, or has failed";
}

// One whose firmware has crashed is listed, and cannot be opened.
bool IsUsable(const verbs::Api& api, const std::string& name) {
  int count = 0;
  ibv_device** list = api.get_device_list(&count);
  if (list == nullptr) return false;
  verbs::Owned<ibv_context> context(nullptr, api.close_device);
  for (ibv_device* device : std::span(list, count)) {
    if (device->name == name) context.reset(api.open_device(device));
  }
  api.free_device_list(list);
  return context != nullptr && verbs::Device::Open(api, context.get()).ok();
}

}  // namespace

std::unique_ptr<core::BrokerTransport> MakeBrokerTransport(core::BrokerTransport::Context context,
                                                           const BrokerOptions& options) {
  auto transport = std::make_unique<RcTransport>(std::move(context), options);
  transport->AddWorkers<RcWorker>();
  return transport;
}

RcTransport::RcTransport(Context context, const BrokerOptions& options)
    : context_(std::move(context)), options_(options), listeners_(options.path) {
  if (options.local_group) verbs::SoftwareApi().admit_local_group(*options.local_group);
}

absl::StatusOr<std::string> RcTransport::Listen(const std::string& address) {
  XRCBUS_RETURN_IF_ERROR(firmware_.Start());
  XRCBUS_ASSIGN_OR_RETURN(std::string bound, listeners_.Add(address));
  // Where the device is known already, a shortage is found now and not by the first client.
  for (const Listeners::Listener& listener : listeners_.all()) {
    if (listener.id->context() == nullptr) continue;
    XRCBUS_ASSIGN_OR_RETURN(const auto device, DeviceFor(*listener.id));
    XRCBUS_RETURN_IF_ERROR(CheckListener(*device));
  }
  return bound;
}

absl::StatusOr<std::shared_ptr<DeviceQueues>> RcTransport::OpenDevice(const verbs::CmId& id,
                                                                      uint32_t index) {
  auto queues = std::make_shared<DeviceQueues>();
  XRCBUS_RETURN_IF_ERROR(queues->Open(id, options_, workers_.size(), index));
  return queues;
}

absl::StatusOr<std::shared_ptr<DeviceQueues>> RcTransport::DeviceFor(const verbs::CmId& id) {
  for (const Device& device : devices_) {
    if (device.cm_context == id.context()) return device.queues;
  }
  XRCBUS_ASSIGN_OR_RETURN(auto queues, OpenDevice(id, next_device_index_++));
  devices_.push_back({id.context(), queues->device().WatchAsyncEvents(), queues});
  for (size_t i = 0; i < workers_.size(); ++i) WorkerAt(i).Post(RcWorker::AddDevice{queues});
  return queues;
}

std::unique_ptr<RcEndpoint> RcTransport::MakeEndpoint(RcEndpoint::Accepted accepted) {
  return std::make_unique<RcEndpoint>(std::move(accepted));
}

void RcTransport::Watch(std::vector<pollfd>& fds) {
  for (const auto& listener : listeners_.all())
    fds.push_back(core::Readable(listener.channel->fd()));
  for (const Device& device : devices_) fds.push_back(core::Readable(device.async_fd));
}

void RcTransport::Serve(std::span<const pollfd> fds) {
  for (size_t i = devices_.size(); i-- > 0;) {
    verbs::Device& device = devices_[i].queues->device();
    if (core::EventsOn(devices_[i].async_fd, fds) != 0 && !TakeAsyncEvents(device))
      RemoveDevice(devices_[i].cm_context);
  }
  for (const Listeners::Listener& listener : listeners_.all()) {
    if (core::EventsOn(listener.channel->fd(), fds) == 0) continue;
    for (int i = 0; i < kEventBatch; ++i) {
      std::optional<verbs::CmEvent> event = listener.channel->NextEvent();
      if (!event) break;
      if (event->request != nullptr && listener.address.is_wildcard())
        AddWitness(listener, *event->request);
      OnCmEvent(*std::move(event));
    }
  }
}

void RcTransport::AddWitness(const Listeners::Listener& listener, const verbs::CmId& request) {
  if (!DeviceFor(request).ok()) return;  // The request is refused with the cause.
  Device& device = *std::ranges::find(devices_, request.context(), &Device::cm_context);
  if (device.witness != nullptr) return;
  core::Address address = core::Address(request.local_address()).Unmapped();
  address.set_port(0);
  auto id = listener.channel->CreateId();
  if (id.ok() && (*id)->Bind(address.get()).ok()) device.witness = *std::move(id);
}

void RcTransport::OnCmEvent(verbs::CmEvent event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return OnRequest(std::move(event));
  if (event.type == RDMA_CM_EVENT_ESTABLISHED || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return;
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    const ibv_context* cm_context = event.source->verbs;
    verbs::ReleaseRemovedDevice(cm_context);
    listeners_.Suspend(event.source);
    return RemoveDevice(cm_context);
  }
  if (const auto found = endpoints_.find(event.source); found != endpoints_.end()) {
    context_.owner.Handle(ConnectionLost{found->second->return_path().epoch, event.ToString()});
  } else {
    context_.log(LogLevel::kError, "device", "a listener had " + event.ToString());
  }
}

void RcTransport::OnRequest(verbs::CmEvent event) {
  const std::string from = core::Address(event.request->peer_address()).ToString();
  proto::Refusal refusal = {kRetryAfterMs, context_.owner.WhyRefuse()};
  const auto greeting = AnswerRequest(*event.request, event.private_data, options_.path);
  if (!greeting.ok()) {
    refusal.reason = Cat(greeting.status());
    if (absl::IsFailedPrecondition(greeting.status())) refusal.retry_after_ms = 0;
  } else if (refusal.reason.empty()) {
    const absl::Status accepted = Accept(event.request, *greeting);
    if (accepted.ok()) return;
    refusal.reason = Cat("the broker ", accepted);
  }
  context_.owner.OnRefused(from, refusal.reason);
  event.request->Reject(proto::EncodeRefusal(refusal));
}

absl::Status RcTransport::Accept(std::unique_ptr<verbs::CmId>& id, proto::Greeting greeting) {
  XRCBUS_ASSIGN_OR_RETURN(const std::shared_ptr<DeviceQueues> device, DeviceFor(*id));
  XRCBUS_ASSIGN_OR_RETURN(const verbs::Path route, id->GetPath());
  const size_t home = next_home_++ % workers_.size();
  const core::ReturnPath path = {core::RandomNumber() | 1, context_.shards[home]};
  greeting.capabilities = Capabilities(*device);
  context_.owner.OnAccepted(
      MakeEndpoint({*this, device, std::move(id), greeting, route, home, path}));
  return absl::OkStatus();
}

void RcTransport::Handle(const Made& made) {
  const auto found = endpoints_.find(made.id);
  if (found == endpoints_.end() || found->second->return_path().epoch != made.epoch) return;
  const RcEndpoint& endpoint = *found->second;
  const absl::Status status =
      made.qp.ok() ? endpoint.id().Accept(**made.qp, proto::EncodeGreeting(endpoint.greeting()))
                   : made.qp.status();
  if (status.ok()) return;
  const proto::Refusal refusal = {kRetryAfterMs, Cat("the broker ", status)};
  context_.owner.OnRefused(endpoint.peer_address(), refusal.reason);
  if (!made.qp.ok()) endpoint.id().Reject(proto::EncodeRefusal(refusal));
  context_.owner.Handle(ConnectionLost{made.epoch, refusal.reason});
}

bool RcTransport::TakeAsyncEvents(verbs::Device& device) const {
  for (int i = 0; i < kEventBatch; ++i) {
    const std::optional<ibv_event_type> type = device.NextAsyncEvent();
    if (!type) return errno == EAGAIN || errno == EINTR;
    if (type == IBV_EVENT_DEVICE_FATAL) return false;
    // What befalls one QP shows in its completions, so only the port's and device's events are
    // news.
    LogLevel level = LogLevel::kDebug;
    if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_GID_CHANGE) level = LogLevel::kInfo;
    if (type == IBV_EVENT_PORT_ERR) level = LogLevel::kWarning;
    if (type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) level = LogLevel::kError;
    context_.log(level, "device", Cat(device.name(), ": ", ibv_event_type_str(*type)));
  }
  return true;
}

void RcTransport::RemoveDevice(const ibv_context* cm_context) {
  const auto found = std::ranges::find(devices_, cm_context, &Device::cm_context);
  if (found == devices_.end()) return;
  std::shared_ptr<DeviceQueues> queues = std::move(found->queues);
  devices_.erase(found);
  const std::string reason = HasBeenRemoved(queues->device().name());
  context_.log(LogLevel::kError, "device", reason + "; its clients can resume when it is back");
  removed_[queues->device().name()] = &queues->device().api();
  look_again_at_ = core::Now() + kLookAgain;

  std::vector<uint64_t> epochs;
  for (const auto& [id, endpoint] : endpoints_) {
    if (id->verbs == cm_context) epochs.push_back(endpoint->return_path().epoch);
  }
  for (const uint64_t epoch : epochs) context_.owner.Handle(ConnectionLost{epoch, reason});
  for (size_t i = 0; i < workers_.size(); ++i)
    WorkerAt(i).Post(RcWorker::RemoveDevice{queues.get()});
  firmware_.mailbox()->Dispose(std::move(queues));
}

void RcTransport::Tick(core::Time now) {
  if (now >= trim_at_) {
    trim_at_ = now + kTrimPeriod;
    for (const Device& device : devices_) {
      core::Recipient(firmware_.mailbox(), *device.queues)
          .Post(DeviceQueues::TrimMessages{device.queues});
    }
  }
  if (now < look_again_at_) return;
  look_again_at_ = now + kLookAgain;
  std::erase_if(removed_, [this](const auto& entry) {
    const bool back = IsUsable(*entry.second, entry.first);
    if (back) context_.log(LogLevel::kInfo, "device", entry.first + " is back");
    return back;
  });
  for (const std::string& address : listeners_.Resume())
    context_.log(LogLevel::kInfo, "device", "listening again on " + address);
}

std::string RcTransport::outage() const {
  return removed_.empty() ? listeners_.outage() : HasBeenRemoved(removed_.begin()->first);
}

}  // namespace xrcbus::rc_fallback
