// A client inside the broker's process, as a NATS connection or an older peer is served by. It
// trades ordinary frames with the shards through mailboxes. A Gateway makes it.

#ifndef XRCBUS_BROKER_LOCAL_LOCAL_CLIENT_H_
#define XRCBUS_BROKER_LOCAL_LOCAL_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "broker/common/access.h"
#include "broker/common/stats.h"
#include "broker/common/subscription_spec.h"
#include "proto/record.h"

namespace xrcbus::broker {

using OnlyGroups = std::optional<std::span<const std::string_view>>;  // Their names.

class LocalClient {
 public:
  struct Options {
    ClientStats description;  // What the stats show.
    std::shared_ptr<const User> user = Access::Anyone();
    // Its subscriptions do not get its own messages.
    bool no_echo = false;
    // Its subscriptions stand for another server's, so they are not this broker's Interest, a
    // queue group prefers any other member, and their records carry proto::kMoreCopies.
    bool uplink = false;
    // It may publish subjects with wildcard tokens, as NATS allows.
    bool nats_subjects = false;
  };

  // Called from Gateway::Process. A call may use the client, but not destroy it.
  class Listener {
   public:
    virtual ~Listener() = default;
    // NextPiece(), congested() or Reached() may have a new answer.
    virtual void OnProgress() = 0;
    // A message with proto::kWantsResponder matched no subscription.
    virtual void OnNoResponders(std::string_view reply, std::string_view subject) = 0;
    // Its user has changed or gone; the client should be closed.
    virtual void OnRevoked() = 0;
    // It has gone beyond a limit, which `reason` names; the client should be closed.
    virtual void OnFailed(const absl::Status& reason) = 0;
    // For each of the subscription's shards, the position that it starts after.
    virtual void OnSubscribed(uint32_t /*id*/, const std::vector<uint64_t>& /*positions*/) {}
  };

  // Ends its subscriptions. What it has published is still routed.
  virtual ~LocalClient() = default;

  // Checks the message and the user's rights, and queues it. Stop publishing while congested().
  // With `only_groups`, queue groups that it does not name get nothing; plain subscribers still do.
  virtual absl::Status Publish(const proto::MessageParts& message,
                               const OnlyGroups& only_groups = std::nullopt) = 0;
  virtual bool congested() const = 0;

  // Publishes a message as it arrives, so that the caller never holds all of it. `head` gives the
  // subject, the reply subject and the flags. Give its headers and then its payload, of exactly
  // these sizes, to ContinuePublish, and publish nothing else meanwhile. Stop while congested().
  // An unfinished message goes with the client. If it stops while others need the memory that it
  // has, the listener gets OnFailed.
  virtual absl::Status BeginPublish(const proto::MessageParts& head, size_t headers_size,
                                    size_t payload_size,
                                    const OnlyGroups& only_groups = std::nullopt) = 0;
  virtual void ContinuePublish(std::string_view piece) = 0;

  // Reached(Mark()) turns true when everything published before has been routed.
  virtual uint64_t Mark() = 0;
  virtual bool Reached(uint64_t mark) const = 0;
  // As Mark, but Reached also waits until NextPiece has given out what those messages gave this
  // client's own subscriptions, but for jobs that wait in a group. Use one kind of mark for a
  // client.
  virtual uint64_t MarkOwnCopies() = 0;

  // In effect for whatever anyone publishes after it returns.
  virtual absl::Status Subscribe(const SubscriptionSpec& spec) = 0;
  // NextPiece() gives nothing more for it.
  virtual void Unsubscribe(uint32_t id) = 0;
  // Stops new messages. NextPiece() gives those on their way, and then one kEnd.
  virtual void Drain(uint32_t id) = 0;

  // Part of a record. The first holds at least the header and both subjects, so proto::Record can
  // read those, and the sizes, from it.
  struct Piece {
    std::string_view bytes;
    bool first = true;
    bool last = true;
  };
  // The next kMessage, kGap or kEnd record, valid until the next call of NextPiece or Process. A
  // message larger than a frame comes in pieces with nothing between them. Taking a message counts
  // as handling it; leaving messages makes the subscription slow, with its policy's effect. A
  // message that matches several subscriptions comes once for each, with equal value(), and those
  // come together unless the message is larger than a frame. After kEnd the subscription is gone.
  virtual std::optional<Piece> NextPiece() = 0;
  // What it has of the gateway's pool.
  virtual size_t held_bytes() const = 0;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_LOCAL_LOCAL_CLIENT_H_
