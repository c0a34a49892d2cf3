// How a client spends its registered memory: 1.7 MiB, and a frame more for each further shard.

#ifndef XRCBUS_CLIENT_BUDGET_H_
#define XRCBUS_CLIENT_BUDGET_H_

#include <cstddef>

#include "proto/frame.h"

namespace xrcbus::client {

// Frames that hold publishes until the broker acknowledges them.
inline constexpr size_t kPublishFrames = 44;
inline constexpr size_t kSendDepth = 64;
inline constexpr size_t kControlSendFrames = 16;

// Posted before the handshake. They are full size, since they may come to take data.
inline constexpr size_t kFirstReceives = 8;
// Added to those under XRC, where the RC queue pair takes only control and credit.
inline constexpr size_t kControlReceives = 56;

// The receive buffers for data are credit (one for each stream, and the spare ones), those that
// handlers read in place, and those that wait to be posted again.
inline constexpr size_t kSpareCredit = 31;
inline constexpr size_t kHeldInPlace = 8;
inline constexpr size_t kRepostBatch = 8;
// Over RC, control and credit frames take them too.
inline constexpr size_t kRcReserve = 4;

inline constexpr size_t DataReceives(size_t streams) {
  return streams + kSpareCredit + kHeldInPlace + kRepostBatch + kRcReserve;
}

inline constexpr size_t kReceiveDepth = kFirstReceives + DataReceives(proto::kMaxShards);
inline constexpr size_t kCompletions = kReceiveDepth + kControlReceives + 2 * kSendDepth;

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_BUDGET_H_
