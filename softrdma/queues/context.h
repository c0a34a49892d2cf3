// An open context of the device. It knows what was made in it, so that closing it, or removing the
// device, can release all of that as the kernel does. Needs the control mutex, except for `events`,
// `profile` and `removed`.

#ifndef SOFTRDMA_QUEUES_CONTEXT_H_
#define SOFTRDMA_QUEUES_CONTEXT_H_

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "softrdma/faults/injection.h"
#include "softrdma/faults/profile.h"
#include "softrdma/queues/event_queue.h"
#include "softrdma/queues/memory.h"

namespace softrdma {

struct Context : verbs_context {
  // An object comes before all that it can use.
  enum class Kind { kQp, kSrq, kCq, kChannel, kMw, kMr, kXrcd, kPd };

  static Context& Of(ibv_context* base) { return *static_cast<Context*>(verbs_get_ctx(base)); }

  // Both take the pointer that the user has, and Own returns it.
  template <typename T>
  static T* Own(Kind kind, T* object) {
    Of(object->context).objects.emplace(kind, object);
    return object;
  }
  template <typename T>
  static void Disown(Kind kind, T* object) {
    Of(object->context).objects.erase({kind, object});
  }

  // Whether each of these objects is null, or was made in this context.
  bool Made(const auto*... object) const {
    return ((object == nullptr || object->context == &context) && ...);
  }

  bool has_xrc() const { return profile.has_xrc && !injection.no_xrc; }

  // Cuts the context off from the device for good. Its objects can then only be destroyed.
  void Disassociate();

  const Profile& profile = ChosenProfile();
  EventQueue<ibv_async_event> events;
  std::atomic<bool> removed = false;
  std::set<std::pair<Kind, void*>> objects;
  Pd cm_pd{{.context = &context}};  // What an rdma_cm id has by default.
};

// One set-up call on a context: applies the injected faults, then holds the control mutex.
struct SetupCall {
  SetupCall(std::string_view name, ibv_context* context);

  int error;  // What the call must fail with, or 0.
  const std::lock_guard<std::mutex> lock;
};

}  // namespace softrdma

#endif  // SOFTRDMA_QUEUES_CONTEXT_H_
