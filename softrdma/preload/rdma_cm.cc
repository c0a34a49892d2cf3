// librdmacm's entry points, on the software device.

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "softrdma/preload/refuse.h"
#include "softrdma/softrdma.h"

using softrdma::preload::RefuseWithMinusOne;

extern "C" {

rdma_event_channel* rdma_create_event_channel() { return softrdma::CmCreateEventChannel(); }
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  softrdma::CmDestroyEventChannel(channel);
}
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return softrdma::CmGetEvent(channel, event);
}
int rdma_ack_cm_event(rdma_cm_event* event) { return softrdma::CmAckEvent(event); }

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space space) {
  return softrdma::CmCreateId(channel, id, context, space);
}
int rdma_destroy_id(rdma_cm_id* id) { return softrdma::CmDestroyId(id); }
int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return softrdma::CmMigrateId(id, channel);
}
int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t length) {
  return softrdma::CmSetOption(id, level, name, value, length);
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) { return softrdma::CmBindAddr(id, address); }
int rdma_listen(rdma_cm_id* id, int backlog) { return softrdma::CmListen(id, backlog); }
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout_ms) {
  return softrdma::CmResolveAddr(id, source, destination, timeout_ms);
}
int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  return softrdma::CmResolveRoute(id, timeout_ms);
}
int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attr, int* mask) {
  return softrdma::CmInitQpAttr(id, attr, mask);
}
int rdma_connect(rdma_cm_id* id, rdma_conn_param* param) { return softrdma::CmConnect(id, param); }
int rdma_establish(rdma_cm_id* id) { return softrdma::CmEstablish(id); }
int rdma_accept(rdma_cm_id* id, rdma_conn_param* param) { return softrdma::CmAccept(id, param); }
int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t length) {
  return softrdma::CmReject(id, private_data, length);
}
int rdma_notify(rdma_cm_id* id, ibv_event_type event) { return softrdma::CmNotify(id, event); }
int rdma_disconnect(rdma_cm_id* id) { return softrdma::CmDisconnect(id); }
__be16 rdma_get_src_port(rdma_cm_id* id) { return softrdma::CmGetSrcPort(id); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return softrdma::CmGetDstPort(id); }

ibv_context** rdma_get_devices(int* count) { return softrdma::CmGetDevices(count); }
void rdma_free_devices(ibv_context** list) { softrdma::CmFreeDevices(list); }
int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** result) {
  return softrdma::CmGetAddrInfo(node, service, hints, result);
}
void rdma_freeaddrinfo(rdma_addrinfo* info) { softrdma::CmFreeAddrInfo(info); }

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attr) {
  return softrdma::CmCreateQp(id, pd, attr);
}
int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attr) {
  return softrdma::CmCreateQpEx(id, attr);
}
void rdma_destroy_qp(rdma_cm_id* id) { softrdma::CmDestroyQp(id); }
int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  return softrdma::CmCreateSrq(id, pd, attr);
}
void rdma_destroy_srq(rdma_cm_id* id) { softrdma::CmDestroySrq(id); }
int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* info, ibv_pd* pd, ibv_qp_init_attr* attr) {
  return softrdma::CmCreateEp(id, info, pd, attr);
}
void rdma_destroy_ep(rdma_cm_id* id) { softrdma::CmDestroyEp(id); }
int rdma_get_request(rdma_cm_id* listener, rdma_cm_id** id) {
  return softrdma::CmGetRequest(listener, id);
}

int rdma_create_srq_ex(rdma_cm_id*, ibv_srq_init_attr_ex*) { return RefuseWithMinusOne(); }
int rdma_join_multicast(rdma_cm_id*, sockaddr*, void*) { return RefuseWithMinusOne(); }
int rdma_join_multicast_ex(rdma_cm_id*, rdma_cm_join_mc_attr_ex*, void*) {
  return RefuseWithMinusOne();
}
int rdma_leave_multicast(rdma_cm_id*, sockaddr*) { return RefuseWithMinusOne(); }
int rdma_get_remote_ece(rdma_cm_id*, ibv_ece*) { return RefuseWithMinusOne(); }
int rdma_set_local_ece(rdma_cm_id*, ibv_ece*) { return RefuseWithMinusOne(); }
int rdma_reject_ece(rdma_cm_id*, const void*, uint8_t) { return RefuseWithMinusOne(); }

}  // extern "C"
