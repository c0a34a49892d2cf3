// One RDMA device with a protection domain: what every other handle is made on.

#ifndef XRCBUS_VERBS_DEVICE_H_
#define XRCBUS_VERBS_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "verbs/api.h"

namespace xrcbus::verbs {

// Owns a verbs object, given the Api entry that destroys it.
template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

// The software device for a loopback address, and the system's devices for any other.
const Api& ApiFor(const sockaddr* address);

// Whether the system has any RDMA device.
bool HasSystemDevice();

inline bool IsIwarp(const ibv_context* context) {
  return context->device->transport_type == IBV_TRANSPORT_IWARP;
}

class Device {
 public:
  // The objects that are alive on this Device.
  struct Census {
    std::atomic<uint64_t> rc{0};
    std::atomic<uint64_t> xrc_send{0};
    std::atomic<uint64_t> xrc_recv{0};
    std::atomic<uint64_t> registered_bytes{0};
  };

  // `context` is not owned. One of rdma_cm's lasts until the device has been removed and no id is
  // bound to it. The Device must outlive what is made on it.
  static absl::StatusOr<std::unique_ptr<Device>> Open(const Api& api, ibv_context* context);

  const Api& api() const { return api_; }
  ibv_context* context() const { return context_; }
  ibv_pd* pd() const { return pd_.get(); }
  const std::string& name() const { return name_; }
  uint64_t guid() const { return attr_.node_guid; }
  // Making the objects can fail all the same.
  bool claims_xrc() const { return (attr_.device_cap_flags & IBV_DEVICE_XRC) != 0; }
  bool has_srq() const { return attr_.max_srq > 0; }
  bool has_windows() const {
    constexpr unsigned kType2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    return (attr_.device_cap_flags & kType2) != 0 && attr_.max_mw > 0;
  }
  // Linux's Soft-RoCE checks a READ against the bounds of the region, and not of the window. So
  // there a window is safe only over a region that holds nothing which the peer may not see.
  bool has_unbounded_windows() const { return has_windows() && is_soft_roce(); }
  // When Soft-RoCE retransmits, it carries out again every request behind the lost one. A second
  // bind fails, and the queue pair then stops, often without a completion.
  bool repeats_binds() const { return is_soft_roce(); }
  // iWARP has no RNR retry: a send that finds no receive posted ends the connection.
  bool is_iwarp() const { return IsIwarp(context_); }
  const ibv_device_attr& attributes() const { return attr_; }
  Census& census() { return census_; }

  // The error for a failed `action`. A bare ENOMEM is nearly always the memlock limit, so that one
  // names the limit, the need (`bytes` more than is registered) and the fix.
  absl::Status Failure(const std::string& action, int error, size_t bytes = 0) const;
  // The same for a queue of `entries`, which names the device's `limit` if that was the cause.
  absl::Status QueueFailure(const std::string& action, int error, size_t entries, int limit) const;

  // Makes async_fd() non-blocking and returns it. The events are shared by the whole process, so
  // only a program, never a library, should take them.
  int WatchAsyncEvents();
  // The type of the next event, which is acknowledged.
  std::optional<ibv_event_type> NextAsyncEvent();

 private:
  bool is_soft_roce() const { return attr_.vendor_id == 0xffffff; }

  Device(const Api& api, ibv_context* context);

  const Api& api_;
  ibv_context* const context_;
  const std::string name_;
  ibv_device_attr attr_ = {};
  Census census_;
  Owned<ibv_pd> pd_;
};

// Also keeps the descriptor from programs that this process executes.
void MakeNonBlocking(int fd);

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_DEVICE_H_
