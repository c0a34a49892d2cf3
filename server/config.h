// The broker's configuration: the defaults, then the file, then the flags.

#ifndef XRCBUS_SERVER_CONFIG_H_
#define XRCBUS_SERVER_CONFIG_H_

#include "absl/status/statusor.h"
#include "server/command_line.h"
#include "server/settings.h"

namespace xrcbus::server {

// Checks everything that can be known without listening. An error is one line that names the flag,
// or the file, line and key.
absl::StatusOr<Config> LoadConfig(const CommandLine& command_line);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_CONFIG_H_
