// What the kernel keeps for one ibv_open_device: its objects, by the handles that commands use.
// Each is an object of the wire, with the rings that the card serves for it.

#ifndef XRCBUS_TESTS_MLX5_MODEL_CONTEXT_H_
#define XRCBUS_TESTS_MLX5_MODEL_CONTEXT_H_

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "softrdma/softrdma.h"
#include "tests/mlx5/model/rings.h"

namespace mlx5_model {

// tests/mlx5/run writes the same into sysfs.
inline constexpr uint64_t kNodeGuid = 0x02736f66'74000001;
inline constexpr uint32_t kCompletionVectors = 8;

struct Object {
  virtual ~Object() = default;

  uint64_t user_handle = 0;  // What its events name it by.
  // Events that were read. A destroy reports them, and the library waits for as many acks.
  std::atomic<uint32_t> async_events = 0;
};

template <typename Wire>
struct OnWire : Object {
  Wire* wire = nullptr;
};

using Pd = OnWire<ibv_pd>;
using Mr = OnWire<ibv_mr>;
using Mw = OnWire<ibv_mw>;
using Xrcd = OnWire<ibv_xrcd>;

struct Cq : OnWire<ibv_cq> {
  explicit Cq(const Ring& memory) : ring(memory) {}
  void Fill() { ring.Fill(wire); }

  CompletionRing ring;
  std::atomic<uint32_t> completion_events = 0;
};

struct Srq : OnWire<ibv_srq> {
  Srq(const Ring& memory, uint32_t user_index) : ring(memory, user_index) {}

  ReceiveRing ring;
  Cq* cq = nullptr;  // For XRC.
};

// An XRC target has no rings and no CQs.
struct Qp : OnWire<ibv_qp> {
  std::optional<SendRing> sends;
  std::optional<ReceiveRing> receives;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  uint32_t user_index = 0;
};

// Thread-safe. Its lock is never held across a call to the wire, so a slow command holds up no
// post.
class Context {
 public:
  explicit Context(ibv_context* opened) : wire_(opened) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // As in the kernel, whatever is left goes too, without the provider.
  ~Context() { softrdma::CloseDevice(wire_); }

  ibv_context* wire() const { return wire_; }

  uint32_t Add(std::unique_ptr<Object> object) {
    const std::lock_guard lock(mutex_);
    objects_[++last_handle_] = std::move(object);
    return last_handle_;
  }

  // Null if the handle names no such object.
  template <typename T>
  T* Find(uint32_t handle) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : dynamic_cast<T*>(found->second.get());
  }

  void Remove(uint32_t handle) {
    const std::lock_guard lock(mutex_);
    objects_.erase(handle);
  }

 private:
  ibv_context* const wire_;
  std::mutex mutex_;
  std::map<uint32_t, std::unique_ptr<Object>> objects_;
  uint32_t last_handle_ = 0;
};

}  // namespace mlx5_model

#endif  // XRCBUS_TESTS_MLX5_MODEL_CONTEXT_H_
