// What the cases of RDMA READ and WRITE share: memory to expose, and a way to reach for it.

#ifndef XRCBUS_TESTS_CONFORMANCE_ONE_SIDED_H_
#define XRCBUS_TESTS_CONFORMANCE_ONE_SIDED_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tests/conformance/endpoint.h"

namespace conformance {

inline constexpr int kEveryRight =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
inline constexpr size_t kRegionBytes = 20'000;

// Memory of the responder's, with a byte on each side that is not registered.
struct Exposed {
  explicit Exposed(ibv_pd* pd, int rights = kEveryRight) {
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>('a' + i % 23);
    region.reset(MUST(ibv_reg_mr(pd, &bytes[1], kRegionBytes, rights)));
    key = region->rkey;
  }
  uint64_t At(int offset) const { return reinterpret_cast<uintptr_t>(&bytes[1 + offset]); }

  std::string bytes = std::string(kRegionBytes + 2, '\0');
  Mr region;
  uint32_t key;
};

struct Request {
  ibv_wr_opcode opcode;
  uint64_t address;
  uint32_t key;
  uint32_t srq_number = 0;
};

inline ibv_wc Perform(Endpoint& from, ibv_qp* qp, std::vector<ibv_sge> pieces,
                      const Request& what) {
  ibv_send_wr request{.sg_list = pieces.data(),
                      .num_sge = static_cast<int>(pieces.size()),
                      .opcode = what.opcode,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {what.address, what.key};
  request.qp_type.xrc.remote_srqn = what.srq_number;
  ibv_send_wr* refused = nullptr;
  MUST(ibv_post_send(qp, &request, &refused));
  return from.Completion();
}

inline ibv_qp_attr Permitting(ibv_qp_attr path, int rights = kEveryRight, uint8_t reads = 1) {
  path.qp_access_flags = rights;
  path.max_rd_atomic = 1;
  path.max_dest_rd_atomic = reads;
  return path;
}

}  // namespace conformance

#endif  // XRCBUS_TESTS_CONFORMANCE_ONE_SIDED_H_
