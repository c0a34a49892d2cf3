// How the shards reach a session during one of its connections.

#ifndef XRCBUS_BROKER_ATTACHMENT_H_
#define XRCBUS_BROKER_ATTACHMENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "broker/fabric.h"
#include "broker/host_channels.h"
#include "broker/mailbox.h"

namespace xrcbus::broker {

struct Attachment {
  uint64_t epoch = 0;
  // Of the shard that has the RC queue pair, or of the gateway that has the client.
  std::shared_ptr<Mailbox> home;
  Fabric* fabric = nullptr;  // Null for a client inside the broker.
  std::optional<XrcAddress> xrc;
  uint32_t target_qpn = 0;  // With `xrc`: the target that the client sends to.
  // As in Route. They are called on the shards' threads.
  std::function<void(std::string_view reply)> no_responders;
  std::function<void(absl::Status)> fail;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ATTACHMENT_H_
