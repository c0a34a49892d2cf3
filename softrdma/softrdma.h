// The software RDMA device: verbs and rdma_cm, XRC included, between the processes of one host.
//
// Each function has the arguments, results and errno of the rdma-core call that it is named after
// (CreateQp is ibv_create_qp, CmCreateQp is rdma_create_qp), and may be called from any thread.
// Objects are rdma-core's own structs, so posting, polling and arming are the usual inline
// ibv_post_send, ibv_post_recv, ibv_post_srq_recv, ibv_poll_cq and ibv_req_notify_cq. A context is
// part of a verbs_context, so the inline ibv_open_xrcd, ibv_create_qp_ex and their like work too.
//
// Only SEND is carried. Whatever the device lacks fails with EOPNOTSUPP.

#ifndef SOFTRDMA_SOFTRDMA_H_
#define SOFTRDMA_SOFTRDMA_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>

namespace softrdma {

inline constexpr char kDeviceName[] = "softrdma0";

// The device, which has one InfiniBand port.
ibv_device** GetDeviceList(int* count);
void FreeDeviceList(ibv_device** list);
const char* GetDeviceName(ibv_device* device);
__be64 GetDeviceGuid(ibv_device* device);
ibv_context* OpenDevice(ibv_device* device);
int CloseDevice(ibv_context* context);
int QueryDevice(ibv_context* context, ibv_device_attr* attr);
int QueryDeviceEx(ibv_context* context, const ibv_query_device_ex_input* input,
                  ibv_device_attr_ex* attr, size_t attr_size);
int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* attr);
int QueryGid(ibv_context* context, uint8_t port, int index, ibv_gid* gid);
int QueryGidEx(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
               uint32_t flags);
int QueryPkey(ibv_context* context, uint8_t port, int index, __be16* pkey);
int GetAsyncEvent(ibv_context* context, ibv_async_event* event);
void AckAsyncEvent(ibv_async_event* event);

// Memory.
ibv_pd* AllocPd(ibv_context* context);
int DeallocPd(ibv_pd* pd);
ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, int access);
int DeregMr(ibv_mr* mr);

// Completions.
ibv_comp_channel* CreateCompChannel(ibv_context* context);
int DestroyCompChannel(ibv_comp_channel* channel);
ibv_cq* CreateCq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                 int vector);
int DestroyCq(ibv_cq* cq);
int GetCqEvent(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context);
void AckCqEvents(ibv_cq* cq, unsigned count);

// XRC domains and shared receive queues.
ibv_xrcd* OpenXrcd(ibv_context* context, ibv_xrcd_init_attr* attr);
int CloseXrcd(ibv_xrcd* xrcd);
ibv_srq* CreateSrq(ibv_pd* pd, ibv_srq_init_attr* attr);
ibv_srq* CreateSrqEx(ibv_context* context, ibv_srq_init_attr_ex* attr);
int GetSrqNum(ibv_srq* srq, uint32_t* number);
int ModifySrq(ibv_srq* srq, ibv_srq_attr* attr, int mask);
int QuerySrq(ibv_srq* srq, ibv_srq_attr* attr);
int DestroySrq(ibv_srq* srq);

// Queue pairs: IBV_QPT_RC, IBV_QPT_XRC_SEND and IBV_QPT_XRC_RECV.
ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* attr);
ibv_qp* CreateQpEx(ibv_context* context, ibv_qp_init_attr_ex* attr);
ibv_qp* OpenQp(ibv_context* context, ibv_qp_open_attr* attr);
int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask);
int QueryQp(ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr);
int DestroyQp(ibv_qp* qp);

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
int CmNotify(rdma_cm_id* id, ibv_event_type event);
int CmDisconnect(rdma_cm_id* id);
__be16 CmGetSrcPort(rdma_cm_id* id);
__be16 CmGetDstPort(rdma_cm_id* id);

// librdmacm's conveniences.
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

// A process deals only with processes of its own user, until it admits a Unix group's members.
// Anyone else who connects to it gets RDMA_CM_EVENT_CONNECT_ERROR with the status -EACCES.
void AdmitLocalGroup(gid_t group);

}  // namespace softrdma

#endif  // SOFTRDMA_SOFTRDMA_H_
