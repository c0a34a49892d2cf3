// What --http-listen serves: /healthz to anyone, and /metrics and /stats to those who may see
// stats.

#ifndef XRCBUS_SERVER_MONITOR_H_
#define XRCBUS_SERVER_MONITOR_H_

#include <atomic>

#include "broker/broker.h"
#include "server/http_server.h"

namespace xrcbus::server {

// Both arguments must outlive the result. /healthz fails while `draining` is set.
HttpServer::Responder Monitor(broker::Broker& broker, const std::atomic<bool>& draining);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_MONITOR_H_
