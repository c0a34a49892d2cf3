// What the broker's transports add to its stats.

#ifndef XRCBUS_CORE_TRANSPORT_TRANSPORT_STATS_H_
#define XRCBUS_CORE_TRANSPORT_TRANSPORT_STATS_H_

#include <cstdint>

namespace xrcbus::core {

struct TransportStats {
  // Live objects in this process.
  uint64_t rc_queue_pairs = 0;
  uint64_t xrc_send_queue_pairs = 0;
  uint64_t xrc_recv_queue_pairs = 0;
  uint64_t registered_bytes = 0;
  uint64_t idle_large_bytes = 0;  // Registered for large messages, and holding none.

  uint64_t channel_repairs = 0;
  // Large payloads that went by RDMA READ: from publishers, and to subscribers.
  uint64_t payloads_fetched = 0;
  uint64_t payloads_served = 0;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_TRANSPORT_TRANSPORT_STATS_H_
