#include "softrdma/queues/windows.h"

#include <memory>
#include <mutex>

#include "softrdma/queues/node.h"
#include "softrdma/queues/remote_memory.h"
#include "softrdma/queues/verbs.h"

namespace softrdma {

uint32_t Windows::Add(Heap& heap, ibv_pd* pd) {
  if (records_ == nullptr) {
    const Ref table = heap.Allocate(kWindowTableBytes);
    if (table == 0) return 0;
    records_ = fabric_.self()->At<WindowRecord>(table, kWindowTableBytes);
    fabric_.self()->tables().windows.store(table);
  }
  const std::lock_guard lock(lock_);
  if (returned_.empty()) {
    if (windows_.size() == kMaxWindows) return 0;
    // The heap may have used this memory before.
    std::construct_at(&records_[windows_.size()]);
    returned_.push_back(static_cast<uint32_t>(windows_.size()));
    windows_.emplace_back();
  }
  const uint32_t index = returned_.back();
  returned_.pop_back();
  windows_[index] = {.pd = pd, .key = WindowKey(index, next_tag_++)};
  return windows_[index].key;
}

void Windows::Remove(uint32_t key) {
  const std::lock_guard lock(lock_);
  Window& window = windows_[WindowIndex(key)];
  if (window.region_key != 0) Unbind(window);
  window = {};
  returned_.push_back(WindowIndex(key));
}

Windows::Window* Windows::Find(const ibv_pd* pd, uint32_t key) {
  if (WindowIndex(key) >= windows_.size()) return nullptr;
  Window& window = windows_[WindowIndex(key)];
  return window.pd == pd && window.key == key ? &window : nullptr;
}

bool Windows::Bind(const ibv_pd* pd, uint32_t qp_number, const Binding& binding) {
  const std::lock_guard lock(lock_);
  Window* const window = Find(pd, binding.window_key);
  const ibv_sge& range = binding.range;
  const bool writes = (binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (window == nullptr || window->region_key != 0 || range.length == 0 ||
      !regions_.Allows(pd, range, writes) || !regions_.TakesWindows(range.lkey)) {
    return false;
  }
  const uint32_t index = WindowIndex(window->key);
  window->key = WindowKey(index, binding.new_tag);
  window->region_key = range.lkey;
  window->qp_number = qp_number;
  ++regions_.BoundWindows(range.lkey);
  ++bound_;

  WindowRecord& record = records_[index];
  ++record.bindings;
  record.qp_number.store(qp_number, kRelaxed);
  Grant(record.region, window->key, Pd::Of(window->pd).serial, range.addr, range.length,
        binding.access);
  return true;
}

bool Windows::Invalidate(const ibv_pd* pd, uint32_t qp_number, uint32_t key) {
  const std::lock_guard lock(lock_);
  Window* const window = Find(pd, key);
  if (window == nullptr || window->region_key == 0 || window->qp_number != qp_number) return false;
  Unbind(*window);
  return true;
}

void Windows::Unbind(Window& window) {
  Revoke(fabric_, records_[WindowIndex(window.key)].region);
  --regions_.BoundWindows(window.region_key);
  --bound_;
  window.region_key = 0;
}

bool Windows::RemoveRegion(uint32_t local_key) {
  const std::lock_guard lock(lock_);
  if (regions_.BoundWindows(local_key) != 0) return false;
  regions_.Remove(local_key);
  return true;
}

uint64_t Windows::allocated() {
  const std::lock_guard lock(lock_);
  return windows_.size() - returned_.size();
}

uint64_t Windows::bound() {
  const std::lock_guard lock(lock_);
  return bound_;
}

namespace {

// The user may change `rkey`, so the device keeps the key by which it finds the window.
struct Mw : ibv_mw {
  uint32_t first_key;
};

}  // namespace

ibv_mw* AllocMw(ibv_pd* pd, ibv_mw_type type) {
  const SetupCall call("alloc_mw", pd->context);
  if (call.error != 0) return Null(call.error);
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) return Null(EINVAL);
  if (type == IBV_MW_TYPE_1 || !Context::Of(pd->context).profile.allocates_windows ||
      injection.no_windows) {
    return Null(EOPNOTSUPP);
  }
  Node& node = Node::Get();
  const uint32_t key = node.windows.Add(*node.heap, pd);
  if (key == 0) return Null(ENOMEM);
  ++Pd::Of(pd).users;
  return Context::Own<ibv_mw>(
      Context::Kind::kMw,
      new Mw{{.context = pd->context, .pd = pd, .rkey = key, .type = type}, key});
}

int DeallocMw(ibv_mw* mw) {
  Node& node = Node::Get();
  const std::lock_guard lock(node.control);
  node.windows.Remove(static_cast<Mw*>(mw)->first_key);
  --Pd::Of(mw->pd).users;
  Context::Disown(Context::Kind::kMw, mw);
  delete static_cast<Mw*>(mw);
  return 0;
}

}  // namespace softrdma
