// The bytes on either side of a socket. Both buffers start small and grow only with use, so that
// thousands of quiet connections cost little.

#ifndef XRCBUS_NATS_BUFFERS_H_
#define XRCBUS_NATS_BUFFERS_H_

#include <sys/uio.h>

#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <string_view>

namespace xrcbus::nats {

// What has been read and not yet handled, in one piece.
class InputBuffer {
 public:
  // It is larger only while it holds a larger operation.
  static constexpr size_t kUsualLimit = size_t{64} << 10;

  std::string_view bytes() const { return {data_.get() + begin_, end_ - begin_}; }
  void Consume(size_t size) { begin_ += size; }

  // Where to read to, so that bytes() can reach `needed`, which it has not yet.
  std::span<char> Room(size_t needed);
  void Fill(size_t size) { end_ += size; }
  // Gives back the memory of a large operation, once that is consumed.
  void Shrink();

 private:
  void Reallocate(size_t capacity);

  std::unique_ptr<char[]> data_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

// Whole operations that wait to be written.
class OutputBuffer {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Room for one operation of up to `most` bytes. Commit says where it ended.
  char* Reserve(size_t most) {
    if (chunks_.empty() || chunks_.back().capacity - chunks_.back().end < most) Grow(most);
    return chunks_.back().data.get() + chunks_.back().end;
  }
  void Commit(const char* end) {
    Chunk& last = chunks_.back();
    const auto new_end = static_cast<size_t>(end - last.data.get());
    size_ += new_end - last.end;
    last.end = new_end;
  }
  void Append(std::string_view operation);

  // Describes the first bytes in `pieces`, and returns how many pieces that took.
  size_t Peek(std::span<iovec> pieces) const;
  void Consume(size_t size);
  // Drops all but a little, and never part of an operation, so that an -ERR can follow.
  void Abandon();

 private:
  // No operation spans two chunks.
  struct Chunk {
    std::unique_ptr<char[]> data;
    size_t capacity = 0;
    size_t begin = 0;
    size_t end = 0;
  };

  void Grow(size_t least);

  std::deque<Chunk> chunks_;
  size_t size_ = 0;
};

}  // namespace xrcbus::nats

#endif  // XRCBUS_NATS_BUFFERS_H_
