#include "softrdma/queues/context.h"

#include <sys/socket.h>

#include <climits>

#include "softrdma/queues/cq.h"
#include "softrdma/queues/node.h"
#include "softrdma/queues/qp.h"
#include "softrdma/queues/srq.h"
#include "softrdma/queues/verbs.h"

namespace softrdma {
namespace {

using Kind = Context::Kind;

int Destroy(Kind kind, void* object) {
  switch (kind) {
    case Kind::kQp:
      return Qp::Destroy(static_cast<ibv_qp*>(object));
    case Kind::kSrq:
      return DestroySrq(static_cast<ibv_srq*>(object));
    case Kind::kCq:
      AckCqEvents(static_cast<ibv_cq*>(object), UINT_MAX);
      return DestroyCq(static_cast<ibv_cq*>(object));
    case Kind::kChannel:
      return DestroyCompChannel(static_cast<ibv_comp_channel*>(object));
    case Kind::kMw:
      return DeallocMw(static_cast<ibv_mw*>(object));
    case Kind::kMr:
      return DeregMr(static_cast<ibv_mr*>(object));
    case Kind::kXrcd:
      return CloseXrcd(static_cast<ibv_xrcd*>(object));
    case Kind::kPd:
      return DeallocPd(static_cast<ibv_pd*>(object));
  }
  return EINVAL;
}

}  // namespace

SetupCall::SetupCall(std::string_view name, ibv_context* context)
    : error(Intercept(name)), lock(Node::Get().control) {
  if (Context::Of(context).removed) error = EIO;
}

void Context::Disassociate() {
  if (removed.exchange(true)) return;
  events.Push(nullptr, {.event_type = IBV_EVENT_DEVICE_FATAL});
  events.End();
  for (const auto& [kind, object] : objects) {
    if (kind == Kind::kQp) Qp::Of(static_cast<ibv_qp*>(object)).Disassociate();
    if (kind == Kind::kSrq) Srq::Of(static_cast<ibv_srq*>(object)).queue->record().serial.store(0);
    if (kind == Kind::kChannel) shutdown(static_cast<ibv_comp_channel*>(object)->fd, SHUT_RDWR);
    if (kind == Kind::kXrcd) Xrcd::Of(static_cast<ibv_xrcd*>(object)).file.Close();
  }
}

int CloseDevice(ibv_context* context) {
  Node& node = Node::Get();
  Context& self = Context::Of(context);
  std::unique_lock lock(node.control);
  if (context == node.cm_context) return 0;
  const std::set<std::pair<Kind, void*>> left = self.objects;
  lock.unlock();
  self.events.ForgetAcknowledgements();
  for (const auto& [kind, object] : left) {
    if (const int error = Destroy(kind, object)) return Result(error);
  }
  lock.lock();
  node.contexts.erase(&self);
  delete &self;
  return 0;
}

}  // namespace softrdma
