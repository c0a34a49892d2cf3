#include "broker/store/record_log.h"

#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/base/check.h"

namespace xrcbus::broker {
namespace {

// The log is seldom read. Writing it without fetching its lines takes half the time, and leaves the
// cache to the frames.
void CopyPastTheCache(char* out, std::string_view bytes) {
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(out) % kLine, bytes.size());
  out = proto::CopyBytes(out, bytes.substr(0, head));
  for (bytes.remove_prefix(head); bytes.size() >= kLine; bytes.remove_prefix(kLine), out += kLine) {
    for (size_t i = 0; i < kLine / sizeof(__m128i); ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data()) + i));
    }
  }
  _mm_sfence();
#endif
  proto::CopyBytes(out, bytes);
}

// The last index below `size` at which `holds` does, or zero. It holds up to some index.
template <typename Holds>
size_t LastWhere(size_t size, Holds holds) {
  size_t low = 0;
  for (size_t high = size; high - low > 1;) {
    const size_t middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace

void RecordLog::WriteTime() {
  if (room_ > proto::kRecordHeaderSize) {
    proto::Write(write_, proto::Notice(proto::RecordType::kTime, 0, time_ns_));
    Wrote(proto::kRecordHeaderSize);
  } else {
    room_ = 0;  // The next segment has the time.
  }
}

void RecordLog::AppendInNewSegment(proto::Record record, const core::Blob& blob,
                                   Audience audience) {
  bytes_ += sizeof(Segment) + record.size();
  room_ = 0;
  if (blob != nullptr) {
    segments_.push_back({blob, blob.get(), record.size(), true, last_, time_ns_, last_time_ns_});
    return Stamp(blob.get(), audience);
  }
  if (chunk_ == nullptr || kChunkSize - (write_ - chunk_.get()) < record.size()) {
    chunk_ = spare_ != nullptr ? std::exchange(spare_, nullptr)
                               : std::make_shared_for_overwrite<char[]>(kChunkSize);
    write_ = chunk_.get();
  }
  open_ =
      &segments_.push_back({chunk_, write_, record.size(), false, last_, time_ns_, last_time_ns_});
  proto::CopyBytes(write_, record.bytes());
  Stamp(write_, audience);
  write_ += record.size();
  room_ = kChunkSize - (write_ - chunk_.get());
}

void RecordLog::Append(const RecordBatch& batch) {
  XRCBUS_CHECK(batch.position(0) == next_);
  if (time_ns_ != last_time_ns_) WriteTime();
  for (size_t first = 0; first < batch.count();) {
    const size_t end = batch.Fit(first, room_);
    if (end == first) {
      AppendInNewSegment(batch.record(first++), nullptr, {});
      continue;
    }
    const size_t size = batch.bytes(first, end);
    if (batch.shared() != nullptr) {
      CopyPastTheCache(write_, {batch.shared() + batch.bytes(0, first), size});
    } else {
      batch.Copy(first, end, write_, 0);
    }
    Wrote(size);
    next_ += end - first;
    last_ = next_ - 1;
    last_time_ns_ = time_ns_;
    first = end;
  }
}

size_t RecordLog::IndexAfter(uint64_t position) const {
  XRCBUS_CHECK(position >= forgotten_ && position < last_);
  return LastWhere(segments_.size(), [&](size_t i) { return segments_[i].after <= position; });
}

RecordRun RecordLog::Run(size_t index) const {
  const Segment& segment = segments_[index];
  return {.records = {segment.data, segment.size},
          .large = segment.large ? segment.owner : nullptr,
          .time_ns = segment.time_ns,
          .first = segment.after + 1,
          .last = index + 1 < segments_.size() ? segments_[index + 1].after : last_};
}

uint64_t RecordLog::PositionAt(uint64_t time_ns) const {
  if (segments_.empty() || segments_.front().time_ns >= time_ns) return forgotten_;
  const RecordRun run =
      Run(LastWhere(segments_.size(), [&](size_t i) { return segments_[i].time_ns < time_ns; }));
  uint64_t position = 0;
  for (std::string_view rest = run.records; !rest.empty();) {
    const proto::Record record(rest.data());
    if (record.type() == proto::RecordType::kMessage) {
      position = record.value();
    } else if (record.value() >= time_ns) {
      break;
    }
    rest.remove_prefix(record.size());
  }
  return position;
}

void RecordLog::ForgetOldestSegment() {
  Segment& oldest = segments_.front();
  bytes_ -= sizeof(Segment) + oldest.size;
  if (!oldest.large && oldest.owner.use_count() == 1) spare_ = std::move(oldest.owner);
  segments_.pop_front();
  forgotten_ = segments_.empty() ? last_ : segments_.front().after;
  forgotten_time_ns_ = segments_.empty() ? last_time_ns_ : segments_.front().earlier_time_ns;
  if (segments_.empty()) room_ = 0;
}

}  // namespace xrcbus::broker
