// The broker's configuration: the defaults, then the file, then the flags.

#ifndef XRCBUS_SERVER_CONFIG_H_
#define XRCBUS_SERVER_CONFIG_H_

#include <string>

#include "absl/status/statusor.h"
#include "server/command_line.h"
#include "server/settings.h"

namespace xrcbus::server {

// Checks everything that can be known without listening. An error is one line that names the flag,
// or the file, line and key.
absl::StatusOr<Config> LoadConfig(const CommandLine& command_line);

// For a broker with users: an error if its NATS or HTTP clients' tokens could be read on a network.
absl::Status CheckTokensHidden(const Config& config);

// Whether a listener on `address` could be reached from another host. It may ask a name server.
bool IsBeyondLoopback(const std::string& address);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_CONFIG_H_
