// The broker's RC transport, for code that knows nothing of verbs.

#ifndef XRCBUS_RC_FALLBACK_BROKER_MAKE_TRANSPORT_H_
#define XRCBUS_RC_FALLBACK_BROKER_MAKE_TRANSPORT_H_

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "core/transport/broker_transport.h"
#include "core/transport/path_options.h"

namespace xrcbus::rc_fallback {

struct BrokerOptions {
  size_t frame_size = proto::kMaxFrameSize;
  size_t receive_buffers = 0;  // In each of a shard's receive queues.
  size_t send_buffers = 0;     // In each shard's pool. Zero chooses.
  size_t max_clients = 0;
  core::PathOptions path;
  std::optional<gid_t> local_group;  // May connect over loopback too.
  bool carries_data = true;          // Otherwise RC carries only control streams.
  // On each device, for payloads that it fetches. Zero uses no descriptors.
  size_t large_bytes = 0;
};

std::unique_ptr<core::BrokerTransport> MakeBrokerTransport(core::BrokerTransport::Context context,
                                                           const BrokerOptions& options);

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_MAKE_TRANSPORT_H_
