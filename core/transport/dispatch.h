// Where a frame goes that a connection's home shard has received: to that shard's stream, by mail
// to another shard, or by mail to the coordinator, which takes control frames and judges whatever
// is malformed.

#ifndef XRCBUS_CORE_TRANSPORT_DISPATCH_H_
#define XRCBUS_CORE_TRANSPORT_DISPATCH_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/transport/broker_transport.h"

namespace xrcbus::core {

// `end` is the connection's on `home`, and null while it carries no data. Calls `fail` with a
// reason if the connection must end. True if the frame was data or credit.
template <typename Fail>
bool DispatchFrame(const BrokerTransport::Context& context, size_t home, uint64_t epoch,
                   StreamEnd* end, std::string_view bytes, Fail fail) {
  proto::Frame frame;
  const bool for_a_shard = end != nullptr && proto::ParseFrame(bytes, frame) &&
                           frame.header.kind != proto::FrameKind::kControl &&
                           frame.header.epoch == epoch &&
                           frame.header.stream < context.shards.size();
  if (for_a_shard && frame.header.stream == home) {
    end->OnFrame(frame);
    return true;
  }
  Mailbox& next = for_a_shard ? *context.shards[frame.header.stream] : *context.coordinator;
  if (const absl::Status posted = next.PostFromClient(epoch, bytes); !posted.ok())
    fail(std::string(posted.message()));
  return for_a_shard;
}

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_TRANSPORT_DISPATCH_H_
