// Makes servers let go of this broker's earlier leaf-node connections.
//
// When a link breaks without the server noticing, that server goes on giving the link its share of
// each queue group's messages, until its own PINGs time out minutes later. It drops the link at
// once only if the same leaf connects to it again. So while the uplink is joined to another server,
// this connects to each former one, completes the handshake, and leaves.
//
// The new link stays idle until that is done, or the former server is found to be gone. So once the
// uplink is back no job goes to a dead link, and the notice of the loss does not race the former
// server's last messages. Only a server that cannot be reached is not waited for.

#ifndef XRCBUS_NATS_STALE_LINKS_H_
#define XRCBUS_NATS_STALE_LINKS_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "core/net/address.h"
#include "core/net/event_loop.h"
#include "nats/context.h"
#include "nats/server_connection.h"

namespace xrcbus::nats {

class StaleLinks final : public core::EventLoop::Task {
 public:
  struct Listener {
    // The new link may be used. It follows each OnJoined, unless OnLeft or Stop comes first.
    std::function<void()> on_clear;
    // A link has ended, to which messages may have been lost.
    std::function<void()> on_ended;
  };

  StaleLinks(Context& context, Listener listener)
      : Task(context.loop), context_(context), listener_(std::move(listener)) {}

  // The uplink's connection has ended. Nothing is done until the next one has joined.
  void OnLeft(const ServerConnection& ended);
  void OnJoined(const ServerInfo& server);
  void Stop();

 private:
  struct Link {
    core::Address address;
    ServerTrust trust;
    std::string server_id;
    core::Time give_up_at;
    size_t strangers = 0;  // How often another server has answered at that address.
    bool awaited = true;   // The new link waits for it.
  };

  void Run(core::Time now) override;
  // Returns whether the first link needs another visit.
  bool AfterVisit();
  void Postpone(core::Time now);
  void Drop(core::Time now);
  void Clear();

  Context& context_;
  const Listener listener_;
  std::deque<Link> links_;  // Those that are awaited come first.
  bool joined_ = false;
  std::unique_ptr<ServerConnection> visit_;  // To the first link's server.
  bool visit_ended_ = false;
  core::Time resume_at_;
  core::Time clear_at_ = core::kNever;  // While the new link waits.
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_STALE_LINKS_H_
