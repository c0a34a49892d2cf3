// The software RDMA device: verbs and rdma_cm, XRC included, between the processes of one host.
//
// Each function has the arguments, results and errno of the rdma-core call that it is named after
// (CreateQp is ibv_create_qp, CmCreateQp is rdma_create_qp), and may be called from any thread.
// Objects are rdma-core's own structs, so posting, polling and arming are the usual inline
// ibv_post_send, ibv_post_recv, ibv_post_srq_recv, ibv_poll_cq and ibv_req_notify_cq. A context is
// part of a verbs_context, so the inline ibv_open_xrcd, ibv_create_qp_ex and their like work too.
//
// Whatever the device lacks fails with EOPNOTSUPP.

#ifndef SOFTRDMA_SOFTRDMA_H_
#define SOFTRDMA_SOFTRDMA_H_

#include <rdma/rdma_cma.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "softrdma/queues/verbs.h"

namespace softrdma {

// The device, which has one InfiniBand port. queues/verbs.h has the calls on a context.
ibv_device** GetDeviceList(int* count);
void FreeDeviceList(ibv_device** list);
ibv_context* OpenDevice(ibv_device* device);

// The connection manager, for loopback addresses. An id made with no channel is synchronous.
rdma_event_channel* CmCreateEventChannel();
void CmDestroyEventChannel(rdma_event_channel* channel);
int CmGetEvent(rdma_event_channel* channel, rdma_cm_event** event);
int CmAckEvent(rdma_cm_event* event);
int CmCreateId(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space);
int CmDestroyId(rdma_cm_id* id);
int CmMigrateId(rdma_cm_id* id, rdma_event_channel* channel);
int CmSetOption(rdma_cm_id* id, int level, int name, void* value, size_t length);
int CmBindAddr(rdma_cm_id* id, sockaddr* address);
int CmListen(rdma_cm_id* id, int backlog);
int CmResolveAddr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout_ms);
int CmResolveRoute(rdma_cm_id* id, int timeout_ms);
int CmInitQpAttr(rdma_cm_id* id, ibv_qp_attr* attr, int* mask);
int CmConnect(rdma_cm_id* id, rdma_conn_param* param);
int CmEstablish(rdma_cm_id* id);
int CmAccept(rdma_cm_id* id, rdma_conn_param* param);
int CmReject(rdma_cm_id* id, const void* private_data, uint8_t length);
int CmDisconnect(rdma_cm_id* id);

// A process deals only with processes of its own user, until it admits a Unix group's members.
// Anyone else who connects to it gets RDMA_CM_EVENT_CONNECT_ERROR with the status -EACCES.
void AdmitLocalGroup(gid_t group);

// The rest is for other programs. The SDK links //softrdma:core, which leaves it out.
const char* GetDeviceName(ibv_device* device);
__be64 GetDeviceGuid(ibv_device* device);
int QueryGidEx(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
               uint32_t flags);
int QueryPkey(ibv_context* context, uint8_t port, int index, __be16* pkey);
ibv_srq* CreateSrq(ibv_pd* pd, ibv_srq_init_attr* attr);
int ModifySrq(ibv_srq* srq, ibv_srq_attr* attr, int mask);
int QuerySrq(ibv_srq* srq, ibv_srq_attr* attr);
ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* attr);
int CmNotify(rdma_cm_id* id, ibv_event_type event);
__be16 CmGetSrcPort(rdma_cm_id* id);
__be16 CmGetDstPort(rdma_cm_id* id);
ibv_context** CmGetDevices(int* count);
void CmFreeDevices(ibv_context** list);
int CmGetAddrInfo(const char* node, const char* service, const rdma_addrinfo* hints,
                  rdma_addrinfo** result);
void CmFreeAddrInfo(rdma_addrinfo* info);
int CmCreateQp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attr);
int CmCreateQpEx(rdma_cm_id* id, ibv_qp_init_attr_ex* attr);
void CmDestroyQp(rdma_cm_id* id);
int CmCreateSrq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr);
void CmDestroySrq(rdma_cm_id* id);
int CmCreateEp(rdma_cm_id** id, rdma_addrinfo* info, ibv_pd* pd, ibv_qp_init_attr* attr);
void CmDestroyEp(rdma_cm_id* id);
int CmGetRequest(rdma_cm_id* listener, rdma_cm_id** id);

}  // namespace softrdma

#endif  // SOFTRDMA_SOFTRDMA_H_
