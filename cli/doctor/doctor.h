// `xrcbus doctor`: checks what usually keeps a host from using RDMA, and says how to fix it.

#ifndef XRCBUS_CLI_DOCTOR_DOCTOR_H_
#define XRCBUS_CLI_DOCTOR_DOCTOR_H_

#include <string>

#include "xrcbus/options.h"

namespace xrcbus::cli {

// Checks this host, and the way to each of `servers_or_empty`, which has commas between them.
// Prints a line for each finding on standard output. Returns 1 if any is a failure, and else 0.
int RunDoctor(const std::string& servers_or_empty, const ClientOptions& options);

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_DOCTOR_DOCTOR_H_
