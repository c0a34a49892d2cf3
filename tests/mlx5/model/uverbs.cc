#include "tests/mlx5/model/uverbs.h"

#include <endian.h>
#include <fcntl.h>
#include <rdma/mlx5-abi.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "softrdma/softrdma.h"
#include "tests/mlx5/model/events.h"

namespace mlx5_model {
namespace {

constexpr uint32_t kMellanoxVendorId = 0x2c9;
constexpr uint32_t kConnectX5PartId = 4119;
constexpr uint32_t kMaxWorkRequests = 32768;

int QueryDevice(Context& context, const Command& command) {
  ibv_device_attr attr = {};
  if (const int error = softrdma::QueryDevice(context.wire(), &attr); error != 0) return error;
  auto& response = command.response<ib_uverbs_query_device_resp>();
  response.node_guid = response.sys_image_guid = htobe64(kNodeGuid);
  response.vendor_id = kMellanoxVendorId;
  response.vendor_part_id = kConnectX5PartId;
  response.device_cap_flags = attr.device_cap_flags;
  response.max_mr_size = attr.max_mr_size;
  response.page_size_cap = attr.page_size_cap;
  response.max_qp = attr.max_qp;
  response.max_qp_wr = kMaxWorkRequests;
  response.max_sge = attr.max_sge;
  response.max_cq = attr.max_cq;
  response.max_cqe = attr.max_cqe;
  response.max_mr = attr.max_mr;
  response.max_mw = attr.max_mw;
  response.max_pd = attr.max_pd;
  response.max_qp_rd_atom = attr.max_qp_rd_atom;
  response.max_qp_init_rd_atom = attr.max_qp_init_rd_atom;
  response.max_srq = attr.max_srq;
  response.max_srq_wr = kMaxWorkRequests - 1;
  response.max_srq_sge = attr.max_srq_sge;
  response.max_pkeys = attr.max_pkeys;
  response.phys_port_cnt = attr.phys_port_cnt;
  return 0;
}

int QueryPort(Context& context, const Command& command) {
  const uint8_t port = command.request<ib_uverbs_query_port>().port_num;
  ibv_port_attr attr = {};
  if (const int error = softrdma::QueryPort(context.wire(), port, &attr); error != 0) return error;
  auto& response = command.response<ib_uverbs_query_port_resp>();
  response.port_cap_flags = attr.port_cap_flags;
  response.max_msg_sz = attr.max_msg_sz;
  response.gid_tbl_len = 1;
  response.pkey_tbl_len = 1;
  response.lid = attr.lid;
  response.sm_lid = attr.sm_lid;
  response.state = attr.state;
  response.max_mtu = attr.max_mtu;
  response.active_mtu = attr.active_mtu;
  response.active_width = attr.active_width;
  response.active_speed = attr.active_speed;
  response.phys_state = attr.phys_state;
  response.link_layer = attr.link_layer;
  return 0;
}

int AllocatePd(Context& context, const Command& command) {
  auto pd = std::make_unique<Pd>();
  pd->wire = softrdma::AllocPd(context.wire());
  return Register(context, std::move(pd), command.response<ib_uverbs_alloc_pd_resp>().pd_handle);
}

int RegisterMr(Context& context, const Command& command) {
  const auto& request = command.request<ib_uverbs_reg_mr>();
  ibv_pd* const pd = WireOf<Pd>(context, request.pd_handle);
  if (pd == nullptr) return EINVAL;
  if (request.hca_va != request.start) return EOPNOTSUPP;
  auto mr = std::make_unique<Mr>();
  mr->wire = softrdma::RegMr(pd, reinterpret_cast<void*>(request.start), request.length,
                             static_cast<int>(request.access_flags));
  if (mr->wire == nullptr) return errno;
  auto& response = command.response<ib_uverbs_reg_mr_resp>();
  response.lkey = mr->wire->lkey;
  response.rkey = mr->wire->rkey;
  return Register(context, std::move(mr), response.mr_handle);
}

int AllocateMw(Context& context, const Command& command) {
  const auto& request = command.request<ib_uverbs_alloc_mw>();
  ibv_pd* const pd = WireOf<Pd>(context, request.pd_handle);
  if (pd == nullptr) return EINVAL;
  auto mw = std::make_unique<Mw>();
  mw->wire = softrdma::AllocMw(pd, static_cast<ibv_mw_type>(request.mw_type));
  if (mw->wire == nullptr) return errno;
  auto& response = command.response<ib_uverbs_alloc_mw_resp>();
  response.rkey = mw->wire->rkey;
  return Register(context, std::move(mw), response.mw_handle);
}

int OpenXrcd(Context& context, const Command& command) {
  const auto& request = command.request<ib_uverbs_open_xrcd>();
  ibv_xrcd_init_attr attr = {.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                             .fd = static_cast<int>(request.fd),
                             .oflags = static_cast<int>(request.oflags)};
  auto xrcd = std::make_unique<Xrcd>();
  xrcd->wire = softrdma::OpenXrcd(context.wire(), &attr);
  return Register(context, std::move(xrcd),
                  command.response<ib_uverbs_open_xrcd_resp>().xrcd_handle);
}

// For the objects whose request is just the handle.
template <typename Wire>
int Release(Context& context, const Command& command, int (*release)(Wire*)) {
  const uint32_t handle = command.request<uint32_t>();
  Wire* const wire = WireOf<OnWire<Wire>>(context, handle);
  const int error = wire == nullptr ? EINVAL : release(wire);
  if (error == 0) context.Remove(handle);
  return error;
}

}  // namespace

int UverbsFile::Open() {
  const int blank = open("/dev/null", O_RDWR | O_CLOEXEC);
  if (blank < 0) return -1;
  const int fd = Install(std::make_unique<UverbsFile>(), blank);
  close(blank);
  return fd;
}

int UverbsFile::GetContext(const Command& command) {
  ibv_device** const devices = softrdma::GetDeviceList(nullptr);
  ibv_context* const wire = devices[0] == nullptr ? nullptr : softrdma::OpenDevice(devices[0]);
  const int error = devices[0] == nullptr ? ENODEV : errno;
  softrdma::FreeDeviceList(devices);
  if (wire == nullptr) return error;
  auto made = std::make_shared<Context>(wire);
  const int async_fd = Install(std::make_unique<AsyncEventFile>(made), wire->async_fd);
  if (async_fd < 0) return EMFILE;
  context_ = std::move(made);

  auto& response = command.response<ib_uverbs_get_context_resp>();
  response.async_fd = async_fd;
  response.num_comp_vectors = kCompletionVectors;
  auto& own = DriverPartOf<mlx5_ib_alloc_ucontext_resp>(response);
  own.response_length = sizeof own;
  own.num_ports = 1;
  own.qp_tab_size = 1 << 18;
  own.cqe_version = 1;  // CQEs carry a user index.
  own.cache_line_size = kBlockBytes;
  own.max_sq_desc_sz = 1024;
  own.max_rq_desc_sz = 512;
  own.max_send_wqebb = own.max_recv_wr = own.max_srq_recv_wr = kMaxWorkRequests;
  // The doorbell registers, in pages that the provider maps at once.
  own.tot_bfregs = 16;
  own.bf_reg_size = 512;
  own.log_uar_size = 12;
  own.num_uars_per_page = 1;
  return 0;
}

int UverbsFile::CreateCompletionChannel(const Command& command) {
  ibv_comp_channel* const wire = softrdma::CreateCompChannel(context_->wire());
  if (wire == nullptr) return errno;
  const int fd = Install(std::make_unique<CompletionChannelFile>(context_, wire), wire->fd);
  command.response<ib_uverbs_create_comp_channel_resp>().fd = fd;
  return fd < 0 ? errno : 0;
}

int UverbsFile::Write(const void* bytes) {
  const auto* const header = static_cast<const ib_uverbs_cmd_hdr*>(bytes);
  if ((header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) return EOPNOTSUPP;
  const Command command(header);
  if (context_ == nullptr) {
    return header->command == IB_USER_VERBS_CMD_GET_CONTEXT ? GetContext(command) : EINVAL;
  }
  switch (header->command) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
      return QueryDevice(*context_, command);
    case IB_USER_VERBS_CMD_QUERY_PORT:
      return QueryPort(*context_, command);
    case IB_USER_VERBS_CMD_ALLOC_PD:
      return AllocatePd(*context_, command);
    case IB_USER_VERBS_CMD_DEALLOC_PD:
      return Release(*context_, command, softrdma::DeallocPd);
    case IB_USER_VERBS_CMD_REG_MR:
      return RegisterMr(*context_, command);
    case IB_USER_VERBS_CMD_DEREG_MR:
      return Release(*context_, command, softrdma::DeregMr);
    case IB_USER_VERBS_CMD_ALLOC_MW:
      return AllocateMw(*context_, command);
    case IB_USER_VERBS_CMD_DEALLOC_MW:
      return Release(*context_, command, softrdma::DeallocMw);
    case IB_USER_VERBS_CMD_OPEN_XRCD:
      return OpenXrcd(*context_, command);
    case IB_USER_VERBS_CMD_CLOSE_XRCD:
      return Release(*context_, command, softrdma::CloseXrcd);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      return CreateCompletionChannel(command);
    case IB_USER_VERBS_CMD_CREATE_CQ:
      return CreateCq(*context_, command);
    case IB_USER_VERBS_CMD_DESTROY_CQ:
      return DestroyCq(*context_, command);
    case IB_USER_VERBS_CMD_CREATE_SRQ:
      return CreateSrq(*context_, command);
    case IB_USER_VERBS_CMD_CREATE_XSRQ:
      return CreateXrcSrq(*context_, command);
    case IB_USER_VERBS_CMD_MODIFY_SRQ:
      return ModifySrq(*context_, command);
    case IB_USER_VERBS_CMD_QUERY_SRQ:
      return QuerySrq(*context_, command);
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
      return DestroySrq(*context_, command);
    case IB_USER_VERBS_CMD_CREATE_QP:
      return CreateQp(*context_, command);
    case IB_USER_VERBS_CMD_OPEN_QP:
      return OpenQp(*context_, command);
    case IB_USER_VERBS_CMD_MODIFY_QP:
      return ModifyQp(*context_, command);
    case IB_USER_VERBS_CMD_QUERY_QP:
      return QueryQp(*context_, command);
    case IB_USER_VERBS_CMD_DESTROY_QP:
      return DestroyQp(*context_, command);
    default:
      return EOPNOTSUPP;
  }
}

}  // namespace mlx5_model
