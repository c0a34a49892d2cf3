// A data frame with the flag kDescribes stands for all the frames of one large record. Its body is
// a Descriptor and then the record's head, which is all but its payload. The receiver fetches that
// with RDMA READ. The layout is frozen; docs/protocol.md is the contract.

#ifndef XRCBUS_PROTO_DESCRIPTOR_H_
#define XRCBUS_PROTO_DESCRIPTOR_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "proto/frame.h"
#include "proto/record.h"

namespace xrcbus::proto {

struct Descriptor {
  uint64_t address = 0;  // Of the payload.
  uint32_t key = 0;
  uint32_t frames = 0;  // The sequence numbers that it takes.
};
static_assert(sizeof(Descriptor) == 16);

// A longer head might not fit the smallest frame.
inline constexpr size_t kMaxDescribedHead =
    kBaselineFrameSize - kFrameHeaderSize - sizeof(Descriptor);

struct Described {
  Record record() const { return Record(head.data()); }  // It has no payload to read.
  size_t payload_size() const { return record().size() - head.size(); }

  Descriptor descriptor;
  std::string_view head;
};

// Nothing if the body is malformed, or its payload is over the limit.
inline std::optional<Described> ParseDescribed(std::string_view body, size_t max_payload) {
  if (body.size() < sizeof(Descriptor) + kRecordHeaderSize) return std::nullopt;
  Described described = {.head = body.substr(sizeof(Descriptor))};
  std::memcpy(&described.descriptor, body.data(), sizeof(Descriptor));
  const Record record = described.record();
  const bool valid = record.head_size() == described.head.size() && record.size() > kMaxFrameSize &&
                     described.payload_size() <= max_payload && described.descriptor.frames > 1;
  return valid ? std::optional(described) : std::nullopt;
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_DESCRIPTOR_H_
