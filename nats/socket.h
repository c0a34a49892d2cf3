// Non-blocking TCP sockets.

#ifndef XRCBUS_NATS_SOCKET_H_
#define XRCBUS_NATS_SOCKET_H_

#include <string>

#include "absl/status/statusor.h"
#include "core/os.h"
#include "verbs/address.h"

namespace xrcbus::nats {

struct Socket {
  core::Descriptor fd;
  verbs::Address address;  // A listener's own, and otherwise the peer's.
};

absl::StatusOr<Socket> Listen(const verbs::Address& address);
// Not valid, with errno set, if there is no connection to take or no means to take it.
Socket Accept(const Socket& listener);
// Only begins to connect. A failure shows in the first read.
absl::StatusOr<Socket> Dial(const verbs::Address& address);

std::string ErrorText(int error);

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_SOCKET_H_
