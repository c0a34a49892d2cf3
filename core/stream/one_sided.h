// Large payloads that the receiver reads from the sender's memory, where a connection allows it.
//
// The sender *exposes* a payload, which gives it a key, and sends a descriptor in place of the
// record's frames. The receiver *fetches* it when it has room. Once the record is acknowledged the
// sender *withdraws* it. A key opens only that payload, only through that connection, and only
// until the withdrawal or the connection's end. Until then the transport shares the record.
//
// Nothing here waits. A transfer that fails stays kWaiting, and its connection fails.

#ifndef XRCBUS_CORE_STREAM_ONE_SIDED_H_
#define XRCBUS_CORE_STREAM_ONE_SIDED_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/stream/frame_pool.h"
#include "proto/descriptor.h"

namespace xrcbus::core {

// Below this size, frames are as quick.
inline constexpr size_t kLeastExposed = size_t{128} << 10;

constexpr bool IsWorthExposing(size_t head_size, size_t payload_size) {
  return payload_size >= kLeastExposed && head_size <= proto::kMaxDescribedHead;
}

// Until `state` has changed, the rest is the transport's, perhaps on another thread.
struct Transfer {
  // kRefused: there is no key to be had, so the record must go in frames.
  enum class State : uint8_t { kWaiting, kDone, kRefused };

  std::atomic<State> state = State::kWaiting;
  Blob record;
  std::span<char> payload;
  proto::Descriptor descriptor;
  std::shared_ptr<const void> fence;  // What keeps a key within `payload`, if that takes anything.
  bool survives_fork = true;          // A forked child can read `record`.
  bool withdrawn = false;
  std::function<void()> on_change;  // If it is set, the transport calls it after changing `state`.
};

class OneSided {
 public:
  virtual ~OneSided() = default;

  // Null if the record is not in memory that can be exposed.
  virtual std::shared_ptr<Transfer> Expose(const Blob& record) = 0;
  virtual void Withdraw(std::shared_ptr<Transfer> exposed) = 0;
  // Once it is done, the transfer has the whole record. It is never refused.
  virtual std::shared_ptr<Transfer> Fetch(const proto::Described& described) = 0;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_STREAM_ONE_SIDED_H_
