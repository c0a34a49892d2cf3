// One shard's part in one-sided transfers. They all go through a connection's RC queue pair, since
// a bad key would break a host channel for all its members. So the shard that has the stream posts
// each to the connection's home, which posts back when it has changed. Registering memory and
// making windows are left to the firmware thread.

#ifndef XRCBUS_RC_FALLBACK_BROKER_SHARD_TRANSFERS_H_
#define XRCBUS_RC_FALLBACK_BROKER_SHARD_TRANSFERS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/stream/one_sided.h"
#include "rc_fallback/broker/rc_peers.h"

namespace xrcbus::rc_fallback {

class ShardTransfers {
 public:
  // From the coordinator, to every shard: before the connection is attached, and when it has ended.
  struct Allow {
    uint64_t epoch = 0;
    std::shared_ptr<DeviceQueues> device;
    core::Recipient<ShardTransfers> home;
  };
  struct Forget {
    uint64_t epoch = 0;
  };

  ShardTransfers(std::shared_ptr<core::Mailbox> shard, std::shared_ptr<core::Mailbox> firmware,
                 RcPeers& peers);

  const core::Recipient<ShardTransfers>& address() const { return address_; }
  // Null unless it has been allowed. `end` hears of its transfers until Detach.
  std::shared_ptr<core::OneSided> Attach(uint64_t epoch, core::StreamEnd& end);
  void Detach(uint64_t epoch) { connections_.erase(epoch); }
  void AddTo(core::TransportStats& stats) const;

 private:
  friend class core::Recipient<ShardTransfers>;
  class Connection;

  // To the home.
  struct Work {
    enum Kind : uint8_t { kExpose, kWithdraw, kFetch };

    uint64_t epoch;
    Kind kind;
    std::shared_ptr<core::Transfer> transfer;
  };
  struct Windows {
    uint64_t epoch;
    std::shared_ptr<HomeQueuePair> pair;  // Which has them now.
  };
  // From it.
  struct Changed {
    uint64_t epoch;
  };

  // On the firmware thread.
  struct Registrar {
    struct MakeWindows {
      Windows answer;
      core::Recipient<ShardTransfers> home;
    };
    struct MakeRoom {
      Allow connection;
      std::shared_ptr<core::Transfer> transfer;
      std::string head;
    };
    struct MakeFence {
      Allow connection;
      std::shared_ptr<core::Transfer> transfer;
    };
    static void Handle(MakeWindows command);
    static void Handle(MakeRoom command);
    static void Handle(MakeFence command);
  };

  void Handle(Allow command);
  void Handle(Forget command) { Detach(command.epoch); }
  void Handle(Work command);
  void Handle(Windows command);
  void Handle(Changed command);

  const core::Recipient<ShardTransfers> address_;
  Registrar registrar_;
  const core::Recipient<Registrar> firmware_;
  RcPeers& peers_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Connection>> connections_;
  uint64_t fetched_ = 0;
  uint64_t served_ = 0;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_SHARD_TRANSFERS_H_
