// A client inside the broker: the client's half of a stream to and from each shard, over mailboxes.
// local_client.h gives the meaning of each call, and local_session_publish.cc has the way to the
// shards.

#ifndef XRCBUS_BROKER_LOCAL_LOCAL_SESSION_H_
#define XRCBUS_BROKER_LOCAL_LOCAL_SESSION_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/local/inbound_frames.h"
#include "broker/local/local_client.h"
#include "broker/sessions/session_handle.h"
#include "core/memory/memory_pool.h"
#include "core/stream/receive_stream.h"
#include "core/stream/send_stream.h"

namespace xrcbus::broker {

class LocalSession final : private InboundFrames::Reader {
 public:
  // What the sessions of one gateway share.
  struct Shared {
    SessionHandle::Context broker;
    core::FramePool frames;
    std::string scratch;
    std::vector<LocalSession*> dirty;  // Those that may have something to Send.
    size_t unrouted_frames = 0;        // Published, and not yet acknowledged by a shard.
    size_t most_unrouted_frames = 0;   // Since `frames` was last trimmed.
    size_t receiving_streams = 0;      // Those that a shard has ever sent data on.
  };

  LocalSession(Shared& shared, uint64_t epoch, std::unique_ptr<SessionHandle> handle,
               bool nats_subjects, LocalClient::Listener& listener);
  ~LocalSession() override;

  absl::Status Publish(const proto::MessageParts& message, const OnlyGroups& only_groups);
  absl::Status BeginPublish(const proto::MessageParts& head, size_t headers_size,
                            size_t payload_size, const OnlyGroups& only_groups);
  void ContinuePublish(std::string_view piece);
  bool congested() const { return congested_; }
  uint64_t Mark();
  uint64_t MarkOwnCopies();
  bool Reached(uint64_t mark) const { return mark <= marks_reached_ && barriers_ == 0; }
  absl::Status Subscribe(const SubscriptionSpec& spec);
  void Unsubscribe(uint32_t id);
  void Drain(uint32_t id);
  std::optional<LocalClient::Piece> NextPiece() { return inbound_.NextPiece(); }
  size_t held_bytes() const { return account_.used(); }
  // Ends the subscriptions and forgets the listener. The session stays until it is finished().
  void Abandon();

  // For the gateway.
  uint64_t epoch() const { return epoch_; }
  LocalClient::Listener* listener() const { return listener_; }
  // Ends a slice of an abandoned session's subscriptions, and returns whether there are more.
  bool LeaveSome();
  bool finished() const;
  void FollowUser();  // After a reload.
  void Fail(const absl::Status& reason);
  // An answer from a shard, as a client with a connection would get it.
  void OnControl(std::string_view bytes);
  void OnFrame(const proto::Frame& frame);
  void Send();
  bool dirty = false;
  bool progressed = false;

 private:
  struct Stream {
    Stream(Shared& shared, size_t index, uint64_t epoch);

    const size_t shard;
    core::MailLink link;
    core::PooledStream out;
    core::ReceiveStream in;
    std::vector<uint32_t> unreported;  // Subscriptions whose account has moved.
    uint32_t window = 0;               // How many frames may be on their way here, or unread.
    uint32_t unread_frames = 0;
    uint64_t counted_frames = 0;  // Of `out`.
    bool needs_barrier = false;   // It has had a message since its last one.
    bool dirty = false;
  };
  struct Account {
    uint64_t consumed = 0;
    bool unreported = false;
  };
  struct Subscribed {
    Subscribed(core::Sharding::Range range, core::PoolAllocator<Account> memory)
        : shards(range), accounts(range.size(), memory), ends_missing(range.size()) {}

    core::Sharding::Range shards;
    std::vector<Account, core::PoolAllocator<Account>> accounts;  // One for each of those shards.
    size_t ends_missing;
  };
  // The frames that must be acknowledged before a mark is reached.
  struct Fence {
    uint64_t mark = 0;
    const Stream* stream = nullptr;
    uint64_t end = 0;
  };

  // Checks a message of these sizes, and leaves its shard in last_shard_.
  absl::Status Prepare(const proto::MessageParts& message, size_t headers_size, size_t payload_size,
                       const OnlyGroups& only_groups);
  // Follows each change to the frames of `stream.out`.
  void Recount(Stream& stream);
  bool Behind(const Stream& stream) const;
  // What each gateway may use of the pool, for frames in each direction.
  size_t FrameBudget() const;
  bool Wants(size_t shard, proto::Record record) override;
  void OnFrameRead(size_t shard) override;
  void MarkDirty();
  Stream& Touch(size_t shard);
  void Report(Stream& stream, proto::FrameHeader header);

  Shared& shared_;
  const uint64_t epoch_;
  const std::unique_ptr<SessionHandle> handle_;
  LocalClient::Listener* listener_;
  bool restricted_;
  const bool nats_subjects_;
  core::MemoryAccount account_;
  core::MemoryAccount subscription_account_;
  core::MemoryLease memory_;  // Of this object, its streams, and the frames that it has published.
  std::vector<std::unique_ptr<Stream>> streams_;  // By shard, made when first needed.
  std::vector<Stream*> dirty_streams_;
  std::vector<Stream*> used_streams_;
  std::string last_subject_;  // Checked already.
  size_t last_shard_ = 0;
  size_t unpublished_ = 0;  // What ContinuePublish has yet to be given.
  bool congested_ = false;
  bool failed_ = false;  // A shard ignores it, so what it has published will never be routed.

  core::Ring<Fence> fences_;
  uint64_t marks_ = 0;
  uint64_t marks_reached_ = 0;
  size_t barriers_ = 0;  // That have been published, and have not come back.

  absl::flat_hash_map<uint32_t, Subscribed, absl::Hash<uint32_t>, std::equal_to<>,
                      core::PoolAllocator<std::pair<const uint32_t, Subscribed>>>
      subscriptions_{core::PoolAllocator<char>(subscription_account_)};
  std::vector<uint32_t> leaving_;
  InboundFrames inbound_{account_, *this};
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_LOCAL_LOCAL_SESSION_H_
