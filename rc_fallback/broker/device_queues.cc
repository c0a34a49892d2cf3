#include "rc_fallback/broker/device_queues.h"

#include <algorithm>
#include <cerrno>

#include "core/base/status.h"
#include "core/base/text.h"
#include "rc_fallback/rc_link.h"

namespace xrcbus::rc_fallback {
namespace {

constexpr size_t kSendDepth = 16;
constexpr size_t kOwnReceives = RcLink::kLinkReceives + 1;
// Each takes 12 frames of registered memory, and 12 entries of the CQ.
constexpr size_t kMostOwnQueues = 1024;

}  // namespace

HomeQueuePair::~HomeQueuePair() {
  if (receives != nullptr) --queues->own_queues;
}

core::ReceivePool::Shape DeviceQueues::ReceiveShape(const BrokerOptions& options, uint32_t tag) {
  const size_t buffers = options.receive_buffers;
  return {tag, buffers, options.frame_size, std::clamp<size_t>(buffers / 8, 1, 16)};
}

absl::Status DeviceQueues::Open(const verbs::CmId& id, const BrokerOptions& options, size_t shards,
                                uint32_t index) {
  const verbs::Api& api = id.api();
  context_ = {api.open_device(id.context()->device), api.close_device};
  if (context_ == nullptr) {
    const int error = errno;
    return core::Cannot(core::Cat("open ", id.context()->device->name), error);
  }
  XRCBUS_ASSIGN_OR_RETURN(device_, verbs::Device::Open(api, context_.get()));
  messages_ = std::make_unique<core::MessageMemory>(*device_, options.large_bytes);
  if (!device_->has_srq() || device_->is_iwarp()) {
    most_own_queues_ =
        std::min<size_t>(kMostOwnQueues, device_->attributes().max_cqe / 2 / kOwnReceives);
  }
  shards_.resize(shards);
  for (ShardQueues& queues : shards_) {
    queues.device_index = index;
    queues.device = this;
    XRCBUS_RETURN_IF_ERROR(Fill(queues, options));
  }
  return absl::OkStatus();
}

absl::Status DeviceQueues::Fill(ShardQueues& queues, const BrokerOptions& options) {
  const size_t receives = options.receive_buffers;
  const size_t buffers =
      options.send_buffers != 0 ? options.send_buffers : std::max<size_t>(8, receives / 2);
  const size_t sends = std::clamp<size_t>((1024 + options.max_clients) / shards(), 128, 16384);
  const size_t entries = 2 * receives + sends + most_own_queues_ * kOwnReceives;
  XRCBUS_ASSIGN_OR_RETURN(queues.cq, verbs::CompletionQueue::Create(*device_, entries));
  XRCBUS_ASSIGN_OR_RETURN(queues.sends,
                          core::SendPool::Create(*device_, {buffers, options.frame_size, sends}));
  if (most_own_queues_ > 0) return absl::OkStatus();
  XRCBUS_ASSIGN_OR_RETURN(
      queues.receives,
      core::ReceivePool::Create(*device_, ReceiveShape(options, ShardQueues::kRcTag)));
  XRCBUS_ASSIGN_OR_RETURN(queues.srq, verbs::SharedReceiveQueue::Create(*device_, receives));
  return queues.receives->Fill(queues.srq->get());
}

absl::StatusOr<std::unique_ptr<HomeQueuePair>> DeviceQueues::Connect(const verbs::Path& path,
                                                                     size_t home,
                                                                     const BrokerOptions& options) {
  auto pair = std::make_unique<HomeQueuePair>();
  pair->device = shared_from_this();
  ShardQueues& queues = *(pair->queues = &shards_[home]);
  if (queues.srq == nullptr) {
    if (queues.own_queues == most_own_queues_) {
      return absl::ResourceExhaustedError(
          core::Cat("has ", most_own_queues_, " connections on a shard, the most on ",
                    device_->name(), ", where each has its own receive queue; raise --shards"));
    }
    XRCBUS_ASSIGN_OR_RETURN(pair->receives,
                            core::ReceivePool::Create(
                                *device_, {ShardQueues::kRcTag, kOwnReceives, options.frame_size}));
    ++queues.own_queues;
  }
  XRCBUS_ASSIGN_OR_RETURN(
      pair->qp, verbs::QueuePair::CreateRc(*device_, *queues.cq, queues.srq.get(), kSendDepth,
                                           queues.srq ? 0 : kOwnReceives));
  XRCBUS_RETURN_IF_ERROR(pair->qp->ConnectRc(path));
  if (pair->receives != nullptr) XRCBUS_RETURN_IF_ERROR(pair->receives->Fill(pair->qp->get()));
  return pair;
}

}  // namespace xrcbus::rc_fallback
