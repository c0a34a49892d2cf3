#include "tests/conformance/manager.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace conformance {
namespace {

constexpr int kResolveMs = 5000;

const char* Setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

const char* ServerHost() { return Setting("XRCBUS_TEST_ADDRESS", "127.0.0.1"); }

sockaddr_storage LookUp(const char* host, uint16_t port) {
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host, std::to_string(port).c_str(), nullptr, &found)) {
    throw std::runtime_error(std::string(host) + ": " + gai_strerror(error));
  }
  sockaddr_storage address{};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

}  // namespace

sockaddr_storage ServerAddress(uint16_t port) { return LookUp(ServerHost(), port); }

sockaddr_storage ClientAddress() { return LookUp(Setting("XRCBUS_TEST_BIND", ServerHost()), 0); }

uint16_t PortOf(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

Id Manager::MakeId() const {
  rdma_cm_id* id = nullptr;
  MUST(rdma_create_id(channel(), &id, nullptr, RDMA_PS_TCP));
  return Id(id);
}

Id Manager::Listen(int backlog) const {
  Id id = MakeId();
  sockaddr_storage address = ServerAddress(0);
  MUST(rdma_bind_addr(id.get(), AsSockaddr(address)));
  MUST(rdma_listen(id.get(), backlog));
  return id;
}

Id Manager::Resolve(uint16_t port) const {
  Id id = MakeId();
  sockaddr_storage source = ClientAddress();
  sockaddr_storage destination = ServerAddress(port);
  MUST(rdma_resolve_addr(id.get(), AsSockaddr(source), AsSockaddr(destination), kResolveMs));
  Await(RDMA_CM_EVENT_ADDR_RESOLVED);
  MUST(rdma_resolve_route(id.get(), kResolveMs));
  Await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

CmEvent Manager::Await(rdma_cm_event_type type) const {
  if (!Readable(channel_->fd, kDeadline)) TimeOut(rdma_event_str(type));
  rdma_cm_event* event = nullptr;
  MUST(rdma_get_cm_event(channel(), &event));
  const rdma_cm_event_type came = event->event;
  CmEvent kept{.id = event->id,
               .status = event->status,
               .responder_resources = event->param.conn.responder_resources,
               .initiator_depth = event->param.conn.initiator_depth};
  if (const rdma_conn_param& sent = event->param.conn; sent.private_data != nullptr) {
    kept.private_data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
  }
  MUST(rdma_ack_cm_event(event));
  // It follows every disconnect, at a time of the device's choosing.
  if (came == RDMA_CM_EVENT_TIMEWAIT_EXIT) return Await(type);
  if (came != type) {
    throw std::runtime_error(std::string("expected ") + rdma_event_str(type) + ", got " +
                             rdma_event_str(came) + " with status " + std::to_string(kept.status));
  }
  return kept;
}

rdma_conn_param Parameters(std::string_view private_data) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<uint8_t>(private_data.size()),
          .retry_count = 7,
          .rnr_retry_count = 7};
}

}  // namespace conformance
