#include "verbs/api.h"

#include "softrdma/softrdma.h"

namespace xrcbus::verbs {
namespace {

// ibv_query_port is a macro, and the function of that name takes an older struct.
int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* attr) {
  return ibv_query_port(context, port, attr);
}

}  // namespace

const Api& SystemApi() {
  static constexpr Api kApi = {
      .get_device_list = ibv_get_device_list,
      .free_device_list = ibv_free_device_list,
      .open_device = ibv_open_device,
      .close_device = ibv_close_device,
      .query_device = ibv_query_device,
      .query_port = QueryPort,
      .query_gid = ibv_query_gid,
      .get_async_event = ibv_get_async_event,
      .ack_async_event = ibv_ack_async_event,
      .alloc_pd = ibv_alloc_pd,
      .dealloc_pd = ibv_dealloc_pd,
      .reg_mr = ibv_reg_mr,
      .dereg_mr = ibv_dereg_mr,
      .create_comp_channel = ibv_create_comp_channel,
      .destroy_comp_channel = ibv_destroy_comp_channel,
      .create_cq = ibv_create_cq,
      .destroy_cq = ibv_destroy_cq,
      .get_cq_event = ibv_get_cq_event,
      .ack_cq_events = ibv_ack_cq_events,
      .open_xrcd = ibv_open_xrcd,
      .close_xrcd = ibv_close_xrcd,
      .create_srq_ex = ibv_create_srq_ex,
      .get_srq_num = ibv_get_srq_num,
      .destroy_srq = ibv_destroy_srq,
      .create_qp_ex = ibv_create_qp_ex,
      .open_qp = ibv_open_qp,
      .modify_qp = ibv_modify_qp,
      .query_qp = ibv_query_qp,
      .destroy_qp = ibv_destroy_qp,
      .create_event_channel = rdma_create_event_channel,
      .destroy_event_channel = rdma_destroy_event_channel,
      .get_cm_event = rdma_get_cm_event,
      .ack_cm_event = rdma_ack_cm_event,
      .create_id = rdma_create_id,
      .destroy_id = rdma_destroy_id,
      .migrate_id = rdma_migrate_id,
      .set_option = rdma_set_option,
      .bind_addr = rdma_bind_addr,
      .listen = rdma_listen,
      .resolve_addr = rdma_resolve_addr,
      .resolve_route = rdma_resolve_route,
      .init_qp_attr = rdma_init_qp_attr,
      .connect = rdma_connect,
      .establish = rdma_establish,
      .accept = rdma_accept,
      .reject = rdma_reject,
      .disconnect = rdma_disconnect,
      .admit_local_group = [](gid_t) {},
      .fork_keeps_registered_memory = [] { return ibv_is_fork_initialized() == IBV_FORK_UNNEEDED; },
  };
  return kApi;
}

const Api& SoftwareApi() {
  static constexpr Api kApi = {
      .get_device_list = softrdma::GetDeviceList,
      .free_device_list = softrdma::FreeDeviceList,
      .open_device = softrdma::OpenDevice,
      .close_device = softrdma::CloseDevice,
      .query_device = softrdma::QueryDevice,
      .query_port = softrdma::QueryPort,
      .query_gid = softrdma::QueryGid,
      .get_async_event = softrdma::GetAsyncEvent,
      .ack_async_event = softrdma::AckAsyncEvent,
      .alloc_pd = softrdma::AllocPd,
      .dealloc_pd = softrdma::DeallocPd,
      .reg_mr = softrdma::RegMr,
      .dereg_mr = softrdma::DeregMr,
      .create_comp_channel = softrdma::CreateCompChannel,
      .destroy_comp_channel = softrdma::DestroyCompChannel,
      .create_cq = softrdma::CreateCq,
      .destroy_cq = softrdma::DestroyCq,
      .get_cq_event = softrdma::GetCqEvent,
      .ack_cq_events = softrdma::AckCqEvents,
      .open_xrcd = softrdma::OpenXrcd,
      .close_xrcd = softrdma::CloseXrcd,
      .create_srq_ex = softrdma::CreateSrqEx,
      .get_srq_num = softrdma::GetSrqNum,
      .destroy_srq = softrdma::DestroySrq,
      .create_qp_ex = softrdma::CreateQpEx,
      .open_qp = softrdma::OpenQp,
      .modify_qp = softrdma::ModifyQp,
      .query_qp = softrdma::QueryQp,
      .destroy_qp = softrdma::DestroyQp,
      .create_event_channel = softrdma::CmCreateEventChannel,
      .destroy_event_channel = softrdma::CmDestroyEventChannel,
      .get_cm_event = softrdma::CmGetEvent,
      .ack_cm_event = softrdma::CmAckEvent,
      .create_id = softrdma::CmCreateId,
      .destroy_id = softrdma::CmDestroyId,
      .migrate_id = softrdma::CmMigrateId,
      .set_option = softrdma::CmSetOption,
      .bind_addr = softrdma::CmBindAddr,
      .listen = softrdma::CmListen,
      .resolve_addr = softrdma::CmResolveAddr,
      .resolve_route = softrdma::CmResolveRoute,
      .init_qp_attr = softrdma::CmInitQpAttr,
      .connect = softrdma::CmConnect,
      .establish = softrdma::CmEstablish,
      .accept = softrdma::CmAccept,
      .reject = softrdma::CmReject,
      .disconnect = softrdma::CmDisconnect,
      .admit_local_group = softrdma::AdmitLocalGroup,
      .fork_keeps_registered_memory = [] { return true; },
  };
  return kApi;
}

}  // namespace xrcbus::verbs
