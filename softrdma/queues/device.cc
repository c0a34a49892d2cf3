// The device, its contexts and its port.

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "softrdma/faults/injection.h"
#include "softrdma/queues/cq.h"
#include "softrdma/queues/node.h"
#include "softrdma/queues/qp.h"
#include "softrdma/queues/srq.h"
#include "softrdma/queues/verbs.h"

namespace softrdma {
namespace {

constexpr uint64_t kGuid = 0x02736f66'74000001;  // Locally administered.
constexpr uint64_t kLinkLocalPrefix = 0xfe800000'00000000;

template <typename T>
void CopyOut(const T& value, void* out, size_t size) {
  std::memset(out, 0, size);
  std::memcpy(out, &value, std::min(size, sizeof(T)));
}

int QueryPortOfSize(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) {
  if (const int error = SetupCall("query_port", context).error) return errno = error;
  if (port != kPort) return errno = EINVAL;
  const bool down = Node::Get().port_down();
  const ibv_port_attr attr{.state = down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
                           .max_mtu = IBV_MTU_4096,
                           .active_mtu = PortMtu(Node::Get().tables()),
                           .gid_tbl_len = kGidTableSize,
                           .port_cap_flags = IBV_PORT_CM_SUP,
                           .max_msg_sz = kMaxMessageBytes,
                           .pkey_tbl_len = 1,
                           .lid = kLid,
                           .sm_lid = kLid,
                           .max_vl_num = 1,
                           .active_width = 1,
                           .active_speed = 1,
                           .phys_state = static_cast<uint8_t>(down ? 2 : 5),  // Polling, LinkUp.
                           .link_layer = IBV_LINK_LAYER_INFINIBAND};
  CopyOut(attr, out, size);
  return 0;
}

// As libhns does, looks each completion's QP up among the handles of the CQ's own context. If it is
// not there the poll fails, and what it had taken is lost.
int PollKnownQps(ibv_cq* cq, int wanted, ibv_wc* out) {
  for (int taken = 0; taken < wanted; ++taken) {
    const int found = Cq::Of(cq).Poll(1, out + taken);
    if (found <= 0) return taken > 0 ? taken : found;
    const std::lock_guard lock(Node::Get().control);
    const auto is_it = [&](const Qp* qp) {
      return qp->qp_num == out[taken].qp_num && qp->context == cq->context;
    };
    if (std::ranges::none_of(Node::Get().qps, is_it)) return -ENOENT;
  }
  return wanted;
}

void FillOperations(Context& extended) {
  extended.sz = sizeof(verbs_context);
  extended.query_port = QueryPortOfSize;
  extended.query_device_ex = QueryDeviceEx;
  extended.open_xrcd = OpenXrcd;
  extended.close_xrcd = CloseXrcd;
  extended.create_srq_ex = CreateSrqEx;
  extended.get_srq_num = GetSrqNum;
  extended.create_qp_ex = CreateQpEx;
  extended.open_qp = OpenQp;
  extended.context.abi_compat = __VERBS_ABI_IS_EXTENDED;

  ibv_context_ops& ops = extended.context.ops;
  ops.poll_cq = [](ibv_cq* cq, int wanted, ibv_wc* out) { return Cq::Of(cq).Poll(wanted, out); };
  if (!extended.profile.polls_unknown_qps) ops.poll_cq = PollKnownQps;
  ops.req_notify_cq = [](ibv_cq* cq, int solicited_only) {
    Cq::Of(cq).Arm(solicited_only != 0);
    return 0;
  };
  ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** bad) {
    return Qp::Of(qp).PostSend(request, bad);
  };
  ops.alloc_mw = AllocMw;
  ops.dealloc_mw = DeallocMw;
  ops.post_recv = [](ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
    return Qp::Of(qp).PostReceive(request, bad);
  };
  ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** bad) {
    return Srq::Of(srq).queue->Post(request, bad);
  };
}

}  // namespace

ibv_context* NewContext(Node& node) {
  if (injection.device_removed) return Null(ENODEV);
  auto extended = std::make_unique<Context>();
  if (extended->events.fd() < 0) return nullptr;
  FillOperations(*extended);
  ibv_context& context = extended->context;
  context.device = &the_device;
  context.cmd_fd = -1;
  context.async_fd = extended->events.fd();
  context.num_comp_vectors = kCompletionVectors;
  node.contexts.insert(extended.release());
  return &context;
}

ibv_device the_device{.node_type = IBV_NODE_CA,
                      .transport_type = IBV_TRANSPORT_IB,
                      .name = "softrdma0",
                      .dev_name = "softrdma0"};

ibv_gid PortGid() {
  return {.global = {.subnet_prefix = htobe64(kLinkLocalPrefix), .interface_id = htobe64(kGuid)}};
}

ibv_context* CmContext(Node& node) {
  if (node.cm_context == nullptr || Context::Of(node.cm_context).removed) {
    node.cm_context = NewContext(node);
  }
  return node.cm_context;
}

int QueryDevice(ibv_context* context, ibv_device_attr* attr) {
  if (const int error = SetupCall("query_device", context).error) return errno = error;
  const Profile& profile = Context::Of(context).profile;
  *attr = {.fw_ver = "1.0.0",
           .node_guid = htobe64(kGuid),
           .sys_image_guid = htobe64(kGuid),
           .max_mr_size = UINT64_MAX / 2,
           .page_size_cap = ~(WholePages(1) - 1),
           .vendor_id = profile.vendor_id,
           .max_qp = kTableSize,
           .max_qp_wr = kMaxWorkRequests,
           .device_cap_flags =
               IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN,
           .max_sge = kMaxSges,
           .max_cq = kMaxCqs,
           .max_cqe = kMaxCqEntries,
           .max_mr = Regions::kCapacity,
           .max_pd = INT32_MAX,
           .max_qp_rd_atom = kMaxReadDepth,
           .max_res_rd_atom = kMaxReadDepth * kTableSize,
           .max_qp_init_rd_atom = kMaxReadDepth,
           .atomic_cap = IBV_ATOMIC_NONE,
           .max_srq = kTableSize,
           .max_srq_wr = kMaxWorkRequests,
           .max_srq_sge = kMaxSges,
           .max_pkeys = 1,
           .phys_port_cnt = 1};
  if (!injection.no_windows) {
    attr->device_cap_flags |= profile.window_flags;
    attr->max_mw = profile.reports_max_mw ? kMaxWindows : 0;
  }
  if (!profile.has_srq) attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
  if (Context::Of(context).has_xrc()) attr->device_cap_flags |= IBV_DEVICE_XRC;
  return 0;
}

int QueryDeviceEx(ibv_context* context, const ibv_query_device_ex_input* input,
                  ibv_device_attr_ex* attr, size_t attr_size) {
  if (input != nullptr && input->comp_mask != 0) return errno = EINVAL;
  ibv_device_attr_ex extended{};
  if (const int error = QueryDevice(context, &extended.orig_attr)) return error;
  extended.device_cap_flags_ex = extended.orig_attr.device_cap_flags;
  extended.phys_port_cnt_ex = 1;
  CopyOut(extended, attr, attr_size);
  return 0;
}

// Writes only the fields that the oldest callers have room for, as libibverbs does.
int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* attr) {
  return QueryPortOfSize(context, port, attr, offsetof(ibv_port_attr, port_cap_flags2));
}

int QueryGid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  if (const int error = SetupCall("query_gid", context).error) return Result(error);
  if (port != kPort || static_cast<uint32_t>(index) >= kGidTableSize) return Result(EINVAL);
  *gid = static_cast<uint32_t>(index) == injection.gid_index ? PortGid() : ibv_gid{};
  return 0;
}

int GetAsyncEvent(ibv_context* context, ibv_async_event* event) {
  const std::optional<ibv_async_event> next = Context::Of(context).events.Pop();
  if (!next) return -1;
  *event = *next;
  // Nothing waits for the acknowledgement of a port's or the device's event, which has no owner.
  Context::Of(context).events.Acknowledge(nullptr);
  return 0;
}

void AckAsyncEvent(ibv_async_event* event) {
  const auto acknowledge = [](auto* object) {
    Context::Of(object->context).events.Acknowledge(object);
  };
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
      return acknowledge(event->element.cq);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return acknowledge(event->element.srq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return acknowledge(event->element.qp);
    default:
      return;
  }
}

}  // namespace softrdma
