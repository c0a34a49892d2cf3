#include "verbs/opened_target.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "verbs/standard_descriptors.h"
#include "verbs/status.h"

namespace xrcbus::verbs {
namespace {

constexpr uint32_t kHuaweiVendorId = 0x19e5;

ibv_qp* OpenHandle(const Api& api, ibv_xrcd* domain, uint32_t number) {
  ibv_qp_open_attr attr = {
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = number,
      .xrcd = domain,
      .qp_type = IBV_QPT_XRC_RECV};
  return api.open_qp(domain->context, &attr);
}

}  // namespace

absl::Status CheckTargetSharing(Device& device, ibv_xrcd* domain) {
  // The hns provider looks each completion's QP up in the context of the CQ, and fails the poll if
  // the target was opened in another.
  if (device.attributes().vendor_id == kHuaweiVendorId) {
    return absl::UnimplementedError("cannot share an XRC target on " + device.name() +
                                    ": hns cannot receive by one that another context holds");
  }
  // No target has the number 0. A provider that can open targets answers EINVAL.
  if (OpenHandle(device.api(), domain, 0) != nullptr || errno == EINVAL) return absl::OkStatus();
  return device.Failure("open a shared XRC target", errno);
}

OpenedTarget::~OpenedTarget() { opener_.Drop(this); }

std::optional<uint32_t> OpenedTarget::Peer() const {
  ibv_qp_attr attr = {};
  ibv_qp_init_attr init = {};
  if (opener_.device_.api().query_qp(qp_, &attr, IBV_QP_DEST_QPN, &init) != 0) return std::nullopt;
  return attr.dest_qp_num;
}

void OpenedTarget::Fail() {
  ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
  opener_.device_.api().modify_qp(qp_, &attr, IBV_QP_STATE);
}

absl::StatusOr<std::unique_ptr<OpenedTarget>> TargetOpener::Open(uint32_t number) {
  if (!context_) {
    XRCBUS_RETURN_IF_ERROR(ReplaceContext());
  } else if (context_->handles - in_use_.size() > std::max(in_use_.size(), kMinDropped)) {
    ReplaceContext().IgnoreError();  // The old context still serves, and the next Open tries again.
  }
  const absl::StatusOr<ibv_qp*> qp = OpenIn(*context_, number);
  if (!qp.ok()) {
    Drop(nullptr);
    return qp.status();
  }
  std::unique_ptr<OpenedTarget> target(new OpenedTarget(*this, *qp));
  in_use_.push_back(target.get());
  return target;
}

absl::StatusOr<ibv_qp*> TargetOpener::OpenIn(Context& context, uint32_t number) {
  ibv_qp* qp = OpenHandle(device_.api(), context.domain, number);
  if (qp == nullptr) return device_.Failure("open a shared XRC target", errno);
  ++context.handles;
  context.records.Add(qp);
  return qp;
}

absl::Status TargetOpener::ReplaceContext() {
  const Api& api = device_.api();
  const StandardDescriptorGuard guard;
  auto next = std::make_unique<Context>();
  next->context = {api.open_device(device_.context()->device), api.close_device};
  if (next->context == nullptr) return device_.Failure("open a context for XRC targets", errno);
  ibv_xrcd_init_attr attr = {.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                             .fd = domain_fd_,
                             .oflags = O_CREAT};
  next->domain = api.open_xrcd(next->context.get(), &attr);
  if (next->domain == nullptr) return device_.Failure("open an XRC domain again", errno);
  next->records.Add(next->domain);

  // The old context holds each target until the new one does, so a number names the same target.
  std::vector<ibv_qp*> handles;
  handles.reserve(in_use_.size());
  for (const OpenedTarget* target : in_use_) {
    XRCBUS_ASSIGN_OR_RETURN(handles.emplace_back(), OpenIn(*next, target->number()));
  }
  for (size_t i = 0; i < handles.size(); ++i) in_use_[i]->qp_ = handles[i];
  context_ = std::move(next);
  return absl::OkStatus();
}

void TargetOpener::Drop(OpenedTarget* target) {
  std::erase(in_use_, target);
  if (in_use_.empty()) context_.reset();
}

}  // namespace xrcbus::verbs
