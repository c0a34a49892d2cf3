#include "softrdma/queues/node.h"

#include <pthread.h>

#include <memory>
#include <new>

#include "softrdma/faults/injection.h"
#include "softrdma/queues/qp.h"
#include "softrdma/queues/srq.h"

namespace softrdma {
namespace {

constexpr std::chrono::seconds kTidyInterval{1};

std::mutex start_mutex;
std::atomic<Node*> the_node = nullptr;
Node* volatile parents_node = nullptr;  // Keeps it reachable, for leak checkers.

// A child has neither the parent's thread, nor its descriptors, nor its mappings.
void ForgetNodeInChild() {
  if (Node* const node = the_node.exchange(nullptr)) parents_node = node;
  new (&start_mutex) std::mutex;
}

}  // namespace

Node* Node::IfStarted() { return the_node.load(kAcquire); }

Node* Node::Start(void (*on_start)()) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, ForgetNodeInChild);
  const std::lock_guard lock(start_mutex);
  if (Node* const node = IfStarted()) return node;
  auto node = std::make_unique<Node>();
  if (const int error = node->Open()) return Null(error);
  the_node.store(node.get(), kRelease);
  on_start();
  return node.release();
}

int Node::Open() {
  Fd listener = fabric.Join();
  if (!listener) return errno;
  bell_ = fabric.OpenBell(kNodeBell, SOCK_NONBLOCK);
  if (!bell_) return errno;
  heap.emplace(arena());
  PublishOwner(tables());
  door_.emplace(loop, std::move(listener), fabric.self());
  if (const int error = loop.Open()) return error;
  if (const int error = door_->Open()) return error;
  if (const int error = loop.Watch(bell_, this)) return error;
  return loop.Start(tables().life);
}

uint32_t Node::NextSerial() {
  serial_ = serial_ % Slot::kSerialMask + 1;
  return serial_;
}

bool Node::Pin(uint64_t& account, uint64_t bytes) {
  if (registered_bytes + queue_bytes + bytes > injection.memlock_bytes) return false;
  account += bytes;
  return true;
}

bool Node::IsBeingFilled(Ref slot) {
  const uint64_t state = arena().At<Slot>(slot)->state.load(kAcquire);
  return Slot::IsClaimed(state) && fabric.IsAlive(Low(state));
}

void Node::RetireSlot(Ref ref, size_t size) {
  if (!IsBeingFilled(ref)) return heap->Free(ref, size);
  held_slots_.emplace_back(ref, size);
  loop.SetTimer(this, Clock::now() + kTidyInterval);
}

void Node::OnTimer() {
  for (const auto& [ref, size] : std::exchange(held_slots_, {})) RetireSlot(ref, size);
  for (Qp* const qp : qps) qp->ForgetPeer(nullptr);
}

void Node::OnReadable() {
  if (!DrainDatagrams(bell_)) return;
  for (Qp* const qp : qps) qp->CatchUp();
  for (Srq* const srq : srqs) srq->CatchUp();
}

void Node::RaisePortEvent(ibv_event_type type) {
  for (Context* const context : contexts) {
    context->events.Push(nullptr, {.element = {.port_num = kPort}, .event_type = type});
  }
}

void Node::ForgetPeer(const Arena* peer) {
  for (Qp* const qp : qps) qp->ForgetPeer(peer);
  // A last send may yet bring it back, just before it exits.
  loop.SetTimer(this, Clock::now() + kTidyInterval);
}

}  // namespace softrdma
