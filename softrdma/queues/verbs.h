// The verbs of an open context: a part of softrdma.h, which has their contract.

#ifndef SOFTRDMA_QUEUES_VERBS_H_
#define SOFTRDMA_QUEUES_VERBS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace softrdma {

inline constexpr char kDeviceName[] = "softrdma0";

int CloseDevice(ibv_context* context);
int QueryDevice(ibv_context* context, ibv_device_attr* attr);
int QueryDeviceEx(ibv_context* context, const ibv_query_device_ex_input* input,
                  ibv_device_attr_ex* attr, size_t attr_size);
int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* attr);
int QueryGid(ibv_context* context, uint8_t port, int index, ibv_gid* gid);
int GetAsyncEvent(ibv_context* context, ibv_async_event* event);
void AckAsyncEvent(ibv_async_event* event);

// Memory.
ibv_pd* AllocPd(ibv_context* context);
int DeallocPd(ibv_pd* pd);
ibv_mr* RegMr(ibv_pd* pd, void* address, size_t length, int access);
int DeregMr(ibv_mr* mr);
ibv_mw* AllocMw(ibv_pd* pd, ibv_mw_type type);
int DeallocMw(ibv_mw* mw);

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
ibv_srq* CreateSrqEx(ibv_context* context, ibv_srq_init_attr_ex* attr);
int GetSrqNum(ibv_srq* srq, uint32_t* number);
int DestroySrq(ibv_srq* srq);

// Queue pairs: IBV_QPT_RC, IBV_QPT_XRC_SEND and IBV_QPT_XRC_RECV.
ibv_qp* CreateQpEx(ibv_context* context, ibv_qp_init_attr_ex* attr);
ibv_qp* OpenQp(ibv_context* context, ibv_qp_open_attr* attr);
int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask);
int QueryQp(ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr);
int DestroyQp(ibv_qp* qp);

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_VERBS_H_
