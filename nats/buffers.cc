#include "nats/buffers.h"

#include <algorithm>
#include <cstring>

namespace xrcbus::nats {
namespace {

constexpr size_t kSmallest = 2048;
constexpr size_t kUsualChunk = size_t{64} << 10;

}  // namespace

std::span<char> InputBuffer::Room(size_t needed) {
  // A read that filled the buffer suggests that more was waiting.
  const size_t earned = std::min(end_ == capacity_ ? capacity_ * 2 : capacity_, kUsualLimit);
  // The slack takes the CRLF that follows a payload, and the start of the next operation.
  const size_t wanted = needed + 1 > capacity_ ? needed + kSmallest : earned;
  if (wanted > capacity_) {
    Reallocate(wanted);
  } else if (begin_ > 0) {
    std::memmove(data_.get(), data_.get() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  return {data_.get() + end_, capacity_ - end_};
}

void InputBuffer::Shrink() {
  if (capacity_ > kUsualLimit + kSmallest) Reallocate(std::max(kUsualLimit, end_ - begin_));
}

void InputBuffer::Reallocate(size_t capacity) {
  auto data = std::make_unique_for_overwrite<char[]>(capacity);
  std::ranges::copy(bytes(), data.get());
  data_ = std::move(data);
  capacity_ = capacity;
  end_ -= begin_;
  begin_ = 0;
}

void OutputBuffer::Append(std::string_view operation) {
  Commit(std::ranges::copy(operation, Reserve(operation.size())).out);
}

size_t OutputBuffer::Peek(std::span<iovec> pieces) const {
  size_t count = 0;
  for (const Chunk& chunk : chunks_) {
    if (count == pieces.size()) break;
    pieces[count++] = {chunk.data.get() + chunk.begin, chunk.end - chunk.begin};
  }
  return count;
}

void OutputBuffer::Consume(size_t size) {
  size_ -= size;
  while (!chunks_.empty()) {
    Chunk& first = chunks_.front();
    const size_t taken = std::min(size, first.end - first.begin);
    first.begin += taken;
    size -= taken;
    if (first.begin < first.end) return;
    if (chunks_.size() == 1 && first.capacity <= kUsualChunk) {
      first.begin = first.end = 0;
      return;
    }
    chunks_.pop_front();
  }
}

void OutputBuffer::Abandon() {
  if (chunks_.empty()) return;
  chunks_.resize(1);
  Chunk& first = chunks_.front();
  if (first.begin == 0) first.end = 0;
  size_ = first.end - first.begin;
}

void OutputBuffer::Grow(size_t least) {
  const size_t previous = chunks_.empty() ? 0 : chunks_.back().capacity;
  // A chunk takes several operations or exactly one, so that little of it is ever wasted.
  const size_t capacity = least > kUsualChunk / 4 ? least
                                                  : std::clamp(std::max(previous * 2, least * 4),
                                                               kSmallest, kUsualChunk);
  if (!chunks_.empty() && chunks_.back().end == 0) chunks_.pop_back();
  chunks_.push_back({std::make_unique_for_overwrite<char[]>(capacity), capacity});
}

}  // namespace xrcbus::nats
