#include "nats/buffers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/check.h"
#include "proto/bytes.h"

namespace xrcbus::nats {
namespace {

constexpr size_t kSmallest = 2048;
// Only a server's long control line makes a block larger than this.
constexpr size_t kUsualLargest = size_t{64} << 10;

}  // namespace

std::span<char> InputBuffer::Room(size_t needed) {
  const size_t capacity = block_.size();
  // A read that filled the buffer suggests that more was waiting.
  const bool grows = end_ == capacity && account_.pool().used() < account_.pool().limit() / 2;
  const size_t earned = std::min(grows ? capacity * 2 : capacity, kUsualLargest);
  // The slack takes the CRLF that follows a payload, and the start of the next operation.
  const size_t wanted = needed + 1 > capacity ? needed + kSmallest : earned;
  if (wanted > capacity) {
    Reallocate(wanted);
  } else if (begin_ > 0) {
    std::memmove(block_.data(), block_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  return {block_.data() + end_, block_.size() - end_};
}

void InputBuffer::Trim() {
  if (begin_ < end_) return;
  block_ = {};
  begin_ = end_ = 0;
}

void InputBuffer::Reallocate(size_t capacity) {
  core::MemoryBlock block(account_, capacity);
  proto::CopyBytes(block.data(), bytes());
  block_ = std::move(block);
  end_ -= begin_;
  begin_ = 0;
}

void OutputBuffer::Append(std::string_view operation) {
  if (unfinished()) {
    deferred_.append(operation);
  } else {
    Commit(proto::CopyBytes(Reserve(operation.size()), operation));
  }
}

void OutputBuffer::AppendPart(std::string_view part) {
  XRCBUS_CHECK(part.size() <= missing_);
  while (!part.empty()) {
    if (chunks_.empty() || chunks_.back().room() == 0) Grow(std::min(missing_, kUsualLargest));
    Chunk& last = chunks_.back();
    if (last.end == 0) last.carried = std::min(missing_, last.block.size());
    const size_t size = part.copy(last.block.data() + last.end, last.room());
    last.end += size;
    size_ += size;
    missing_ -= size;
    part.remove_prefix(size);
  }
  if (unfinished() || deferred_.empty()) return;
  Append(deferred_);
  deferred_.clear();
  deferred_.shrink_to_fit();
}

size_t OutputBuffer::Peek(std::span<iovec> pieces) const {
  size_t count = 0;
  for (const Chunk& chunk : chunks_) {
    if (count == pieces.size()) break;
    pieces[count++] = {chunk.block.data() + chunk.begin, chunk.end - chunk.begin};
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
    if (chunks_.size() == 1 && first.block.size() <= kUsualLargest) {
      first.begin = first.end = first.carried = 0;
      return;
    }
    chunks_.pop_front();
  }
}

void OutputBuffer::Abandon() {
  if (empty()) return;
  // A first chunk that is under way stays, with the rest of its last operation.
  size_t chunks = 0;
  size_t bytes = 0;
  if (const Chunk& first = chunks_.front(); first.begin > 0 || first.carried > 0) {
    bytes = first.end - first.begin;
    for (chunks = 1; chunks < chunks_.size() && chunks_[chunks].carried > 0;) {
      Chunk& next = chunks_[chunks++];
      next.end = std::min(next.end, next.carried);
      bytes += next.end;
      if (next.room() > 0) break;
    }
  }
  chunks_.resize(chunks);
  if (std::exchange(size_, bytes) > bytes) missing_ = 0;
  deferred_.clear();
}

void OutputBuffer::Trim() {
  if (empty()) chunks_.clear();
}

void OutputBuffer::Grow(size_t least) {
  const size_t previous = chunks_.empty() ? 0 : chunks_.back().block.size();
  const size_t usual = std::clamp(std::max(previous * 2, least * 4), kSmallest, kUsualLargest);
  if (!chunks_.empty() && chunks_.back().end == 0) chunks_.pop_back();
  chunks_.push_back({core::MemoryBlock(account_, std::max(least, usual))});
}

}  // namespace xrcbus::nats
