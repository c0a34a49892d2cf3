#include "verbs/provider_records.h"

#include <gtest/gtest.h>

namespace xrcbus::verbs {
namespace {

TEST(ProviderRecords, AreFreedOnlyForALibraryWhoseLayoutIsKnown) {
  EXPECT_EQ(OpenedHandleOffset("libmlx5.so.1.24.44.0"), 8);
  EXPECT_EQ(OpenedHandleOffset("libmlx4.so.1.0.22.1"), 0);
  for (const char* unknown : {"libmlx5.so.1.25.999.0", "libmlx5.so.1.0.0", "libmlx5.so.1",
                              "libhns.so.1.0.56.0", "libmlx5-rdmav2.so", "xrcbus", ""}) {
    EXPECT_EQ(OpenedHandleOffset(unknown), std::nullopt) << unknown;
  }
}

}  // namespace
}  // namespace xrcbus::verbs
