// A client inside the broker: the client's half of a stream to and from each shard, over mailboxes.
// gateway.h gives the meaning of each call.

#ifndef XRCBUS_BROKER_LOCAL_SESSION_H_
#define XRCBUS_BROKER_LOCAL_SESSION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "broker/gateway.h"
#include "broker/session_handle.h"

namespace xrcbus::broker {

class LocalPort;

class LocalSession {
 public:
  LocalSession(LocalPort& port, uint64_t epoch, std::unique_ptr<SessionHandle> handle,
               LocalClient::Listener& listener);
  ~LocalSession();

  absl::Status Publish(const proto::MessageParts& message,
                       std::optional<std::span<const std::string_view>> only_groups);
  bool congested() const { return congested_; }
  uint64_t Mark();
  bool Reached(uint64_t mark) const { return mark <= marks_reached_; }
  absl::Status Subscribe(const SubscriptionSpec& spec);
  void Unsubscribe(uint32_t id);
  void Drain(uint32_t id);
  std::optional<proto::Record> Next();
  // Ends the subscriptions and forgets the listener. The session stays until it is finished().
  void Abandon();

  // For the port.
  uint64_t epoch() const { return epoch_; }
  uint64_t id() const { return handle_->info().id; }
  LocalClient::Listener* listener() const { return listener_; }
  bool finished() const;
  void OnFrame(const proto::Frame& frame);
  void Send();
  bool dirty = false;
  bool progressed = false;

 private:
  struct Lane {
    Lane(LocalPort& port, size_t lane_shard, uint64_t epoch);

    const size_t shard;
    MailLink link;
    core::PooledStream out;
    core::ReceiveStream in;
    core::RecordReader reader;
    std::vector<uint32_t> unreported;  // Subscriptions whose account has moved.
    bool dirty = false;
  };
  struct Account {
    uint64_t consumed = 0;
    bool unreported = false;
  };
  struct Subscribed {
    core::Sharding::Range shards;
    std::vector<Account> accounts;  // One for each of those shards.
    size_t ends_missing = 0;
  };
  struct Arrived {
    Lane* lane = nullptr;
    char* buffer = nullptr;
    core::Unread unread;
  };
  // The frames that must be acknowledged before a mark is reached.
  struct Fence {
    uint64_t mark = 0;
    const Lane* lane = nullptr;
    uint64_t end = 0;
  };

  Lane& Touch(size_t shard);
  void Report(Lane& lane, proto::FrameHeader header);
  bool Take(Lane& lane, proto::Record record);

  LocalPort& port_;
  const uint64_t epoch_;
  const std::unique_ptr<SessionHandle> handle_;
  LocalClient::Listener* listener_;
  const bool restricted_;
  std::vector<std::unique_ptr<Lane>> lanes_;  // By shard, made when first needed.
  std::vector<Lane*> dirty_lanes_;
  std::vector<Lane*> used_lanes_;
  std::string last_subject_;  // Checked already.
  size_t last_shard_ = 0;
  bool congested_ = false;

  core::Ring<Fence> fences_;
  uint64_t marks_ = 0;
  uint64_t marks_reached_ = 0;

  absl::flat_hash_map<uint32_t, Subscribed> subscriptions_;
  core::Ring<Arrived> arrived_;
  bool holding_record_ = false;  // The first record of arrived_ is the caller's.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_LOCAL_SESSION_H_
