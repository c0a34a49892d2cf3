// Numbered payloads, so that a benchmark notices any message that is lost, repeated or reordered.
//
// A payload starts with its number, and from 16 bytes ends with it too, which catches fragments
// joined wrongly. One under 8 bytes has as many of the number's low bytes as fit.

#ifndef XRCBUS_CLI_BENCH_SEQUENCE_H_
#define XRCBUS_CLI_BENCH_SEQUENCE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

namespace xrcbus::cli {

class NumberedPayload {
 public:
  explicit NumberedPayload(size_t size) : bytes_(size, 'x') {}

  // Valid until the next call.
  std::string_view Stamp(uint64_t number) {
    Stamp(bytes_, number);
    return bytes_;
  }
  // Leaves the rest of `payload` as it is.
  static void Stamp(std::span<char> payload, uint64_t number) {
    const size_t size = payload.size();
    char* const bytes = payload.data();
    if (size >= kWidth) [[likely]] {
      std::memcpy(bytes, &number, kWidth);
      if (size >= 2 * kWidth) std::memcpy(bytes + size - kWidth, &number, kWidth);
    } else {
      for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(number >> (8 * i));
    }
  }

  // Whether `payload` has the size and the number that Stamp would give it.
  static bool Matches(std::string_view payload, size_t size, uint64_t number) {
    if (payload.size() != size) return false;
    if (size < kWidth) [[unlikely]]
      return payload == NumberedPayload(size).Stamp(number);
    const size_t last = size >= 2 * kWidth ? size - kWidth : 0;
    return std::memcmp(payload.data(), &number, kWidth) == 0 &&
           std::memcmp(payload.data() + last, &number, kWidth) == 0;
  }

 private:
  static constexpr size_t kWidth = sizeof(uint64_t);

  std::string bytes_;
};

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_BENCH_SEQUENCE_H_
