// Copying and comparing the few dozen bytes that most subjects, headers and ticks have.

#ifndef XRCBUS_PROTO_BYTES_H_
#define XRCBUS_PROTO_BYTES_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string_view>

namespace xrcbus::proto {

// memcpy, with no call for a few bytes.
inline char* CopyBytes(char* out, std::string_view bytes) {
  const char* in = bytes.data();
  const size_t size = bytes.size();
  if (size > 128) {
    std::memcpy(out, in, size);
  } else if (size >= 32) {
    for (size_t at = 0; at + 32 < size; at += 32) std::memcpy(out + at, in + at, 32);
    std::memcpy(out + size - 32, in + size - 32, 32);
  } else if (size >= 8) {
    for (size_t at = 0; at + 8 < size; at += 8) std::memcpy(out + at, in + at, 8);
    std::memcpy(out + size - 8, in + size - 8, 8);
  } else {
    for (size_t at = 0; at < size; ++at) out[at] = in[at];
  }
  return out + size;
}

// Likewise, ==.
inline bool SameBytes(std::string_view a, std::string_view b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  if (size < 8) return std::equal(a.begin(), a.end(), b.begin(), std::equal_to<>());
  for (size_t at = 0; at + 8 < size; at += 8) {
    if (std::memcmp(a.data() + at, b.data() + at, 8) != 0) return false;
  }
  return std::memcmp(a.data() + size - 8, b.data() + size - 8, 8) == 0;
}

// Headers are written field by field with this. A wider read of fields that were just written, as
// in a copy of their struct, waits for those writes to finish.
template <typename T>
void Store(char* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace xrcbus::proto

#endif  // XRCBUS_PROTO_BYTES_H_
