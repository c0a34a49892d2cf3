// The header that opens every SEND. Its layout is frozen; docs/protocol.md is the contract.

#ifndef XRCBUS_PROTO_FRAME_H_
#define XRCBUS_PROTO_FRAME_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "proto/bytes.h"

namespace xrcbus::proto {

static_assert(std::endian::native == std::endian::little, "the wire's integers are little-endian");

enum class FrameKind : uint8_t {
  kControl = 1,  // The next bytes of the control stream.
  kData = 2,     // Records. Takes a sequence number, and needs credit.
  kCredit = 3,   // Only the header's credit, and any kConsumed records.
};

// Frame flags. Unknown ones are ignored.
inline constexpr uint8_t kContinues = 1;    // The body goes on with a record too large for a frame.
inline constexpr uint8_t kAckWanted = 2;    // Acknowledge without the usual delay.
inline constexpr uint8_t kSelfBlocked = 4;  // The client's own subscription holds up its publishes.
inline constexpr uint8_t kReturnCredit = 8;  // Spend unused credit on empty frames.
// On a credit frame to a publisher that has named itself: `sequence` is the offset up to which its
// stream is confirmed, and the body, if there is one, says why the store takes no more.
inline constexpr uint8_t kConfirms = 16;
// See descriptor.h. Only for a peer that has agreed to it.
inline constexpr uint8_t kDescribes = 32;
inline constexpr uint8_t kRefusalSeen = 128;  // The client has had the stream's `refused`.

struct FrameHeader {
  FrameKind kind = FrameKind::kData;
  uint8_t flags = 0;
  uint16_t stream = 0;
  // Credit for the opposite direction of the stream: sequence numbers below `ack` have arrived, and
  // those below `ack + window` may be sent.
  uint32_t window = 0;
  // The incarnation of the connection that this frame belongs to.
  uint64_t epoch = 0;
  uint64_t sequence = 0;
  uint64_t ack = 0;
};

inline constexpr size_t kFrameHeaderSize = 32;
static_assert(sizeof(FrameHeader) == kFrameHeaderSize);

// Sizes include the header.
inline constexpr size_t kMaxControlFrameSize = 1024;
inline constexpr size_t kBaselineFrameSize = 4096;
inline constexpr size_t kMaxFrameSize = 16384;

// The frames that each end of a baseline connection may send before it is given credit.
inline constexpr uint32_t kBaselineWindow = 8;
inline constexpr size_t kMaxShards = 256;

struct Frame {
  FrameHeader header;
  std::string_view body;
};

inline bool ParseFrame(std::string_view bytes, Frame& frame) {
  if (bytes.size() < kFrameHeaderSize) return false;
  std::memcpy(&frame.header, bytes.data(), kFrameHeaderSize);
  frame.body = {bytes.data() + kFrameHeaderSize, bytes.size() - kFrameHeaderSize};
  return frame.header.kind >= FrameKind::kControl && frame.header.kind <= FrameKind::kCredit;
}

inline std::optional<Frame> ParseFrame(std::string_view bytes) {
  Frame frame;
  return ParseFrame(bytes, frame) ? std::optional(frame) : std::nullopt;
}

inline void Write(char* out, const FrameHeader& header) {
  Store(out + offsetof(FrameHeader, kind), header.kind);
  Store(out + offsetof(FrameHeader, flags), header.flags);
  Store(out + offsetof(FrameHeader, stream), header.stream);
  Store(out + offsetof(FrameHeader, window), header.window);
  Store(out + offsetof(FrameHeader, epoch), header.epoch);
  Store(out + offsetof(FrameHeader, sequence), header.sequence);
  Store(out + offsetof(FrameHeader, ack), header.ack);
}

inline std::string_view Bytes(const FrameHeader& header) {
  return {reinterpret_cast<const char*>(&header), kFrameHeaderSize};
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_FRAME_H_
