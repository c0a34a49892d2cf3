// Records of the log that lie back to back, in memory. They are messages in rising positions, and
// kTime records that give the time of the messages after them.

#ifndef XRCBUS_BROKER_STORE_RECORD_RUN_H_
#define XRCBUS_BROKER_STORE_RECORD_RUN_H_

#include <cstdint>
#include <string_view>

#include "core/stream/frame_pool.h"
#include "proto/record.h"

namespace xrcbus::broker {

// A message with all that the broker knows of it. It owns nothing.
struct Routed {
  proto::Record record;
  const core::Blob& blob;  // The record's owner, if that is larger than a frame.
  uint64_t position;
  uint64_t time_ns;  // Of its receipt, since the Unix epoch.
};

struct RecordRun {
  std::string_view records;
  core::Blob large;      // Set if the run is one record that is larger than a frame.
  uint64_t time_ns = 0;  // Of the messages before its first kTime record.
  uint64_t first = 0;    // The positions of its first and last messages.
  uint64_t last = 0;
};

// A flag of a message in the log: its subscription field holds a mark, and it is not for the
// followers that know that mark.
inline constexpr uint8_t kMarked = 0x40;
// The message is in a user's inbox, and its subscription field holds that user's tag. With kMarked
// as well the field holds a mark, and the message is only for the followers that know it.
inline constexpr uint8_t kPrivate = 0x20;
// A request whose publisher was told that nobody subscribes. Any other keeps kWantsResponder.
inline constexpr uint8_t kHadNoResponder = 0x10;

// What the log keeps in those two fields of a message.
struct Audience {
  uint32_t number = 0;
  uint8_t flags = 0;
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_STORE_RECORD_RUN_H_
