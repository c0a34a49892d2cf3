// What xrcbus assumes of an RDMA device, as tests on the plain verbs and rdma_cm API.
//
// The listening side is the device that has $XRCBUS_TEST_ADDRESS, and the connecting side the one
// that has $XRCBUS_TEST_BIND. Every device gets the same expectations, which are InfiniBand's;
// a test says so where Soft-RoCE departs from them.

#include <gtest/gtest.h>

#include <string_view>

#include "tests/conformance/peer.h"

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == conformance::Peer::kFlag) {
    return conformance::Peer::Main();
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
