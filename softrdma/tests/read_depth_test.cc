// Which ends of a connection rdma_cm lets make READs.

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "softrdma/faults.h"
#include "softrdma/softrdma.h"
#include "softrdma/tests/actor_process.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

class ReadDepths : public ::testing::Test {
 protected:
  ~ReadDepths() override {
    ClearFaults();
    CmDestroyId(listener_);
  }

  // Accepts the actor's connection, asking for every READ that it offers. Returns this end's depth.
  int Accept(const Actor& client) {
    client.Say(ntohs(CmGetSrcPort(listener_)));
    rdma_cm_id* const id = manager_.Await().id;
    const int depth = ReadDepthOf(id);
    rdma_conn_param param{.responder_resources = Manager::kReads,
                          .initiator_depth = Manager::kReads,
                          .qp_num = station_.Make(IBV_QPT_RC)->qp_num};
    EXPECT_EQ(CmAccept(id, &param), 0);
    EXPECT_EQ(ReadDepthOf(id), depth);
    clients_depth_ = client.Hear();
    CmDestroyId(id);
    return depth;
  }

  // What the kernel allows here, which Yama may restrict. It looks at the address last.
  static int DepthAllowedTo(const Actor& client) {
    char byte = 0;
    const iovec here = {&byte, 1};
    const iovec there = {nullptr, 1};
    process_vm_readv(client.pid(), &here, 1, &there, 1, 0);
    return errno == EFAULT ? Manager::kReads : 0;
  }

  Station station_;
  Manager manager_;
  rdma_cm_id* listener_ = manager_.Listen();
  int clients_depth_ = -1;
};

TEST_F(ReadDepths, AreNoneOnlyForTheEndThatTheKernelRefuses) {
  const Actor client("filtered_read_depth");
  const int depth = Accept(client);
  EXPECT_EQ(depth, DepthAllowedTo(client));
  EXPECT_EQ(clients_depth_, 0);
}

TEST_F(ReadDepths, AreNoneForAServerThatCannotReachItsClientWhateverItAsksFor) {
  ASSERT_TRUE(InjectFaults("no_peer_memory"));
  EXPECT_EQ(Accept(Actor("read_depth")), 0);
}

TEST_F(ReadDepths, AreNoneBetweenUsersEvenForRoot) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can run another user's process";
  constexpr gid_t kAdmitted = 60003;
  AdmitLocalGroup(kAdmitted);
  const Actor client("stranger_read_depth");
  client.Say(kAdmitted);
  EXPECT_EQ(Accept(client), 0);
  EXPECT_EQ(clients_depth_, 0);
}

}  // namespace
}  // namespace softrdma::testing
