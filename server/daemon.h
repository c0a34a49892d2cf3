// A running xrcbus-broker: the broker, its NATS and HTTP sides, and the signals that steer them.

#ifndef XRCBUS_SERVER_DAEMON_H_
#define XRCBUS_SERVER_DAEMON_H_

#include "absl/status/status.h"
#include "server/command_line.h"
#include "server/settings.h"

namespace xrcbus::server {

// Serves until SIGTERM or SIGINT, then drains. An error means that it could not start. SIGHUP loads
// `command_line` again. Call it before any other thread exists: they must inherit its signal mask.
absl::Status Serve(const CommandLine& command_line, Config config);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_DAEMON_H_
