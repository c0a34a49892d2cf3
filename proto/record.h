// Records: the messages, gaps and accounts that frames carry back to back, with no padding.
// The layout is frozen; docs/protocol.md is the contract.

#ifndef XRCBUS_PROTO_RECORD_H_
#define XRCBUS_PROTO_RECORD_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "proto/bytes.h"

namespace xrcbus::proto {

// Records of an unknown type are skipped.
enum class RecordType : uint8_t {
  kPadding = 0,
  kMessage = 1,   // `value` is its position, from the broker; zero from a client.
  kGap = 2,       // `value` is the number of messages missing, or kUnknownGap.
  kEnd = 3,       // The subscription's last record on this stream. `value` is an EndStatus.
  kConsumed = 4,  // `value` is the total size of the message records that have been handled.
  // `value` is when the broker received the messages that follow on this stream, for whichever
  // subscription, in nanoseconds since the Unix epoch.
  kTime = 5,
  kCaughtUp = 6,  // The subscription's replay or snapshot has reached this stream's live messages.
  // The rest are for a queue group's member that has `acks`. A job's name is the total size of the
  // message records that came before it for that subscription on that stream.
  kHeld = 7,        // `value` is a job that a later kConsumed does not finish.
  kAck = 8,         // `value` is a held job that is now done.
  kInProgress = 9,  // `value` is a job whose ack_wait starts again.
  kWindow = 10,     // `value` is how many jobs may be on their way or waiting for the handler.
  // From the member: it will not begin job `value` or any later one, and its window is zero. The
  // broker answers with the same record, which is the end of those jobs. `flags` tells one from the
  // next.
  kYield = 11,
  // From a member: a Nak is on its way for job `value`, and no job with its key may pass it.
  kFailing = 12,
  // The first frame of a stream to a broker with a store, from a publisher that can send again.
  kPublisher = 32,  // `value` is its id: random, and not zero.
  kOffset = 33,     // `value` is the offset of the next record.
  // Inside the broker only. A shard sends it back, behind all that it has given the client so far.
  kBarrier = 240,
  // Inside the broker only. The payload names, with spaces, the only queue groups that the next
  // message may go to.
  kOnlyGroups = 255,
};

// Record flags. Unknown ones are ignored.
inline constexpr uint8_t kRedelivered = 1;
inline constexpr uint8_t kWantsResponder = 2;  // Tell the publisher if nobody subscribes.
// Inside the broker only, for an uplink: the same message follows for another subscription.
inline constexpr uint8_t kMoreCopies = 0x80;

inline constexpr uint64_t kUnknownGap = ~uint64_t{0};

enum class EndStatus : uint8_t { kDrained = 0, kTooSlow = 1, kConsumerTaken = 2, kNotAllowed = 3 };

// Followed by the subject, the reply subject, the headers and the payload.
struct RecordHeader {
  uint32_t size = 24;  // Of the whole record.
  RecordType type = RecordType::kMessage;
  uint8_t flags = 0;
  uint16_t subject_size = 0;
  uint32_t subscription = 0;
  uint16_t reply_size = 0;
  uint16_t headers_size = 0;
  uint64_t value = 0;
};

inline constexpr size_t kRecordHeaderSize = 24;
static_assert(sizeof(RecordHeader) == kRecordHeaderSize);

inline constexpr size_t kMaxSubjectSize = 1024;
inline constexpr size_t kMaxHeadersSize = 65535;
// The most that a record adds to its payload.
inline constexpr size_t kMaxRecordOverhead =
    kRecordHeaderSize + 2 * kMaxSubjectSize + kMaxHeadersSize;

// A position is a shard's number over the count of messages that the shard has routed.
inline constexpr uint64_t FirstPosition(size_t shard) { return uint64_t{shard} << 56; }
inline constexpr size_t ShardOfPosition(uint64_t position) { return position >> 56; }

// A view of one whole record whose sizes are known to agree.
class Record {
 public:
  Record() = default;
  explicit Record(const char* data) : data_(data) {}

  RecordHeader header() const { return Load<RecordHeader>(0); }
  uint32_t size() const { return Load<uint32_t>(offsetof(RecordHeader, size)); }
  RecordType type() const { return Load<RecordType>(offsetof(RecordHeader, type)); }
  uint8_t flags() const { return Load<uint8_t>(offsetof(RecordHeader, flags)); }
  uint32_t subscription() const { return Load<uint32_t>(offsetof(RecordHeader, subscription)); }
  uint64_t value() const { return Load<uint64_t>(offsetof(RecordHeader, value)); }

  std::string_view bytes() const { return {data_, size()}; }
  std::string_view subject() const { return {data_ + kRecordHeaderSize, subject_size()}; }
  std::string_view reply() const { return {subject().end(), reply_size()}; }
  std::string_view headers() const { return {reply().end(), headers_size()}; }
  std::string_view payload() const { return {headers().end(), data_ + size()}; }

  // Of all but the payload, and whether that fits the size. These read only the header.
  size_t head_size() const {
    return kRecordHeaderSize + subject_size() + reply_size() + headers_size();
  }
  bool consistent() const { return head_size() <= size(); }
  // Whether it is a message with no flags, no reply subject and no headers.
  bool is_bare_message() const {
    return Load<uint16_t>(offsetof(RecordHeader, type)) ==
               static_cast<uint16_t>(RecordType::kMessage) &&
           Load<uint32_t>(offsetof(RecordHeader, reply_size)) == 0;
  }

 private:
  template <typename T>
  T Load(size_t offset) const {
    T value;
    std::memcpy(&value, data_ + offset, sizeof value);
    return value;
  }
  size_t subject_size() const { return Load<uint16_t>(offsetof(RecordHeader, subject_size)); }
  size_t reply_size() const { return Load<uint16_t>(offsetof(RecordHeader, reply_size)); }
  size_t headers_size() const { return Load<uint16_t>(offsetof(RecordHeader, headers_size)); }

  const char* data_ = nullptr;
};

inline void Write(char* out, const RecordHeader& header) {
  Store(out + offsetof(RecordHeader, size), header.size);
  Store(out + offsetof(RecordHeader, type), header.type);
  Store(out + offsetof(RecordHeader, flags), header.flags);
  Store(out + offsetof(RecordHeader, subject_size), header.subject_size);
  Store(out + offsetof(RecordHeader, subscription), header.subscription);
  Store(out + offsetof(RecordHeader, reply_size), header.reply_size);
  Store(out + offsetof(RecordHeader, headers_size), header.headers_size);
  Store(out + offsetof(RecordHeader, value), header.value);
}

// Changes the fields of a record that differ for each receiver.
inline void Readdress(char* record, uint32_t subscription, uint8_t flags, uint64_t value) {
  Store(record + offsetof(RecordHeader, flags), flags);
  Store(record + offsetof(RecordHeader, subscription), subscription);
  Store(record + offsetof(RecordHeader, value), value);
}

// A record that is only a header.
inline RecordHeader Notice(RecordType type, uint32_t subscription, uint64_t value) {
  return {.type = type, .subscription = subscription, .value = value};
}

inline Record AsRecord(const RecordHeader& notice) {
  return Record(reinterpret_cast<const char*>(&notice));
}

// A message to encode. The sizes must be within the limits above.
struct MessageParts {
  std::string_view subject;
  std::string_view reply;
  std::string_view headers;
  std::string_view payload;
  uint8_t flags = 0;

  size_t head_size() const {
    return kRecordHeaderSize + subject.size() + reply.size() + headers.size();
  }
  size_t size() const { return head_size() + payload.size(); }

  // Writes the header and both subjects, and returns where the headers go.
  [[gnu::always_inline]] char* EncodeHead(char* out) const {
    Write(out, {.size = static_cast<uint32_t>(size()),
                .flags = flags,
                .subject_size = static_cast<uint16_t>(subject.size()),
                .reply_size = static_cast<uint16_t>(reply.size()),
                .headers_size = static_cast<uint16_t>(headers.size())});
    out = CopyBytes(out + kRecordHeaderSize, subject);
    return reply.empty() ? out : CopyBytes(out, reply);
  }

  // Writes size() bytes.
  [[gnu::always_inline]] void Encode(char* out) const {
    out = EncodeHead(out);
    if (!headers.empty()) out = CopyBytes(out, headers);
    CopyBytes(out, payload);
  }
};

inline MessageParts PartsOf(Record record) {
  return {record.subject(), record.reply(), record.headers(), record.payload(), record.flags()};
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_RECORD_H_
