// Handles on XRC targets that another process made. A target lives as long as any handle on it.
//
// A handle from ibv_open_qp must never be reset or destroyed: libmlx5 gives it no doorbell record,
// and crashes in both calls. So the handles live in a device context that holds nothing else, and
// the kernel drops them when that context is closed.
//
//     TargetOpener opener(device, domain_file);
//     XRCBUS_ASSIGN_OR_RETURN(std::unique_ptr<OpenedTarget> target, opener.Open(number));

#ifndef XRCBUS_VERBS_OPENED_TARGET_H_
#define XRCBUS_VERBS_OPENED_TARGET_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "verbs/device.h"
#include "verbs/provider_records.h"

namespace xrcbus::verbs {

// Why processes cannot share the targets of `domain` on this device, or OK. It makes nothing.
absl::Status CheckTargetSharing(Device& device, ibv_xrcd* domain);

class TargetOpener;

class OpenedTarget {
 public:
  OpenedTarget(const OpenedTarget&) = delete;
  OpenedTarget& operator=(const OpenedTarget&) = delete;
  ~OpenedTarget();

  uint32_t number() const { return qp_->qp_num; }
  // The initiator that the target is connected to, if the device will say.
  std::optional<uint32_t> Peer() const;
  // To ERR, for every holder.
  void Fail();

 private:
  friend class TargetOpener;
  OpenedTarget(TargetOpener& opener, ibv_qp* qp) : opener_(opener), qp_(qp) {}

  TargetOpener& opener_;
  ibv_qp* qp_;  // Belongs to the opener's context, and changes with it.
};

// Opens the targets of one domain. A context costs descriptors, memory and firmware commands, so
// all the handles share one, which exists only while some OpenedTarget does. A dropped handle
// stays in it until there are more of those than of handles in use (and than kMinDropped); the next
// Open then moves the ones in use to a new context. Not thread-safe, and must outlive its targets.
class TargetOpener {
 public:
  static constexpr size_t kMinDropped = 8;

  // `domain_fd` is the domain's file, which the caller keeps open.
  TargetOpener(Device& device, int domain_fd) : device_(device), domain_fd_(domain_fd) {}

  absl::StatusOr<std::unique_ptr<OpenedTarget>> Open(uint32_t number);

 private:
  friend class OpenedTarget;

  struct Context {
    ProviderRecords records;
    Owned<ibv_context> context = {nullptr, nullptr};
    ibv_xrcd* domain = nullptr;  // Goes with the context: it cannot be closed while it has handles.
    size_t handles = 0;
  };

  absl::StatusOr<ibv_qp*> OpenIn(Context& context, uint32_t number);
  absl::Status ReplaceContext();
  void Drop(OpenedTarget* target);

  Device& device_;
  const int domain_fd_;
  std::unique_ptr<Context> context_;
  std::vector<OpenedTarget*> in_use_;
};

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_OPENED_TARGET_H_
