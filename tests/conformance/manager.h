// An rdma_cm event channel, and the ids that report to it.

#ifndef XRCBUS_TESTS_CONFORMANCE_MANAGER_H_
#define XRCBUS_TESTS_CONFORMANCE_MANAGER_H_

#include <cstdint>
#include <string>

#include "tests/conformance/handles.h"

namespace conformance {

// The two sides' addresses, from the environment.
sockaddr_storage ServerAddress(uint16_t port);
sockaddr_storage ClientAddress();

inline sockaddr* AsSockaddr(sockaddr_storage& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

uint16_t PortOf(rdma_cm_id* id);

// What is left of an event once it is acknowledged.
struct CmEvent {
  rdma_cm_id* id;
  int status;
  std::string private_data;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
};

class Manager {
 public:
  Manager() : channel_(MUST(rdma_create_event_channel())) {}

  rdma_event_channel* channel() const { return channel_.get(); }

  Id MakeId() const;
  // A listener on the server's address and a free port.
  Id Listen(int backlog = 16) const;
  // An id with a route from the client's address to that port of the server's.
  Id Resolve(uint16_t port) const;

  // The next event, which must come and be of this type.
  CmEvent Await(rdma_cm_event_type type) const;
  bool Quiet() const { return !Readable(channel_->fd, kQuiet); }

 private:
  std::unique_ptr<rdma_event_channel, Destroyer<rdma_destroy_event_channel>> channel_;
};

// Parameters that retry for as long as they can. They point into `private_data`.
rdma_conn_param Parameters(std::string_view private_data = {});

}  // namespace conformance

#endif  // XRCBUS_TESTS_CONFORMANCE_MANAGER_H_
