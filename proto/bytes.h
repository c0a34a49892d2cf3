// Copying and comparing the few dozen bytes that most subjects, headers and ticks have.

#ifndef XRCBUS_PROTO_BYTES_H_
#define XRCBUS_PROTO_BYTES_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string_view>

namespace xrcbus::proto {

// The most bytes that CopyBytes moves without a call.
inline constexpr size_t kFewBytes = 128;

// In pieces of one register: for a longer one GCC may choose `rep movs`, which is slow to start.
template <size_t kSize>
[[gnu::always_inline]] inline void CopyPiece(char* out, const char* in) {
  if constexpr (kSize <= 16) {
    std::memcpy(out, in, kSize);
  } else {
    CopyPiece<kSize / 2>(out, in);
    CopyPiece<kSize / 2>(out + kSize / 2, in + kSize / 2);
  }
}

// Copies `size` bytes, from kPiece to twice that, as two pieces that may overlap.
template <size_t kPiece>
[[gnu::always_inline]] inline void CopyEnds(char* out, const char* in, size_t size) {
  CopyPiece<kPiece>(out, in);
  CopyPiece<kPiece>(out + size - kPiece, in + size - kPiece);
}

// memcpy, with no call and no loop for a few bytes. GCC 12's std::ranges::copy of a string_view
// would go a byte at a time.
[[gnu::always_inline]] inline char* CopyBytes(char* out, std::string_view bytes) {
  const char* in = bytes.data();
  const size_t size = bytes.size();
  if (size > kFewBytes) {
    std::memcpy(out, in, size);
  } else if (size > 32) {
    size > 64 ? CopyEnds<64>(out, in, size) : CopyEnds<32>(out, in, size);
  } else if (size >= 8) {
    size > 16 ? CopyEnds<16>(out, in, size) : CopyEnds<8>(out, in, size);
  } else {
    for (size_t at = 0; at < size; ++at) out[at] = in[at];
  }
  return out + size;
}

// Likewise, ==.
[[gnu::always_inline]] inline bool SameBytes(std::string_view a, std::string_view b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  if (size < 8) [[unlikely]]
    return std::equal(a.begin(), a.end(), b.begin(), std::equal_to<>());
  const auto differ = [&](size_t at) { return std::memcmp(a.data() + at, b.data() + at, 8) != 0; };
  if (differ(0) || differ(size - 8)) return false;
  for (size_t at = 8; at + 8 < size; at += 8) {
    if (differ(at)) return false;
  }
  return true;
}

// Headers are written field by field with this. A wider read of fields that were just written, as
// in a copy of their struct, waits for those writes to finish.
template <typename T>
void Store(char* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_BYTES_H_
