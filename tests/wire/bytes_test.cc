#include "proto/bytes.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>

namespace xrcbus::proto {
namespace {

constexpr size_t kLongest = 2 * kFewBytes;

std::string Distinct(size_t size) {
  std::string bytes(size, 0);
  std::iota(bytes.begin(), bytes.end(), 1);
  return bytes;
}

TEST(Bytes, ACopyOfAnySizeIsExact) {
  for (size_t size = 0; size < kLongest; ++size) {
    std::string out(size + 2, '-');
    EXPECT_EQ(CopyBytes(&out[1], Distinct(size)), &out[1 + size]);
    EXPECT_EQ(out, "-" + Distinct(size) + "-");
  }
}

TEST(Bytes, AComparisonSeesEveryByte) {
  for (size_t size = 0; size < kLongest; ++size) {
    const std::string bytes = Distinct(size);
    EXPECT_TRUE(SameBytes(bytes, Distinct(size)));
    EXPECT_FALSE(SameBytes(bytes, Distinct(size + 1)));
    for (size_t at = 0; at < size; ++at) {
      std::string other = bytes;
      other[at] = 0;
      EXPECT_FALSE(SameBytes(bytes, other)) << at << " of " << size;
    }
  }
}

}  // namespace
}  // namespace xrcbus::proto
