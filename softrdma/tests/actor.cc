// The other process of a test: `actor ROLE DOMAIN-FILE`. It trades numbers with the test, one a
// line, and ends when its input does.

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "softrdma/softrdma.h"
#include "softrdma/start.h"
#include "softrdma/tests/station.h"

namespace softrdma::testing {
namespace {

constexpr size_t kCellBytes = 16384;
constexpr uint64_t kCells = 8;
constexpr uint64_t kMaxMessages = 100'000'000;

void Say(int64_t number) { dprintf(STDOUT_FILENO, "%jd\n", static_cast<intmax_t>(number)); }

uint32_t Hear() {
  std::array<char, 32> line{};
  if (std::fgets(line.data(), line.size(), stdin) == nullptr) _exit(0);
  return static_cast<uint32_t>(std::strtoul(line.data(), nullptr, 10));
}

// Says its QP, hears a target and an SRQ, and sends patterns there until one fails.
void SendPatterns() {
  Station station(kCellBytes, 1);
  ibv_qp* const qp = station.Make(IBV_QPT_XRC_SEND);
  Say(qp->qp_num);
  Connect(qp, Hear());
  const uint32_t srq = Hear();
  for (uint64_t sequence = 0; sequence < kMaxMessages; ++sequence) {
    Require(station.Send(qp, 0, WritePattern(station.Cell(0), sequence), srq) == 0, "send");
    if (station.Await().status != IBV_WC_SUCCESS) break;
  }
}

// Hears a target to open, says its SRQ, and checks the patterns that come.
void ReceivePatterns(const char* domain) {
  Station station(kCellBytes, kCells);
  station.JoinDomain(domain);
  ibv_srq* const srq = station.MakeSrq(kCells);
  for (uint64_t cell = 0; cell < kCells; ++cell) station.Receive(srq, cell);
  Require(station.OpenTarget(Hear()) != nullptr, "open the target");
  Say(NumberOf(srq));
  for (uint64_t sequence = 0; sequence < kMaxMessages; ++sequence) {
    const ibv_wc wc = station.Await();
    Require(ReadPattern(station.Cell(wc.wr_id), wc.byte_len) == sequence, "get the next pattern");
    station.Receive(srq, wc.wr_id);
  }
}

// For each QP that it hears, makes a target connected to it and says the target.
void MakeTargets(const char* domain) {
  Station station;
  station.JoinDomain(domain);
  for (uint32_t made = 0; made < kTableSize; ++made) {
    const uint32_t initiator = Hear();
    ibv_qp* const target = station.Make(IBV_QPT_XRC_RECV);
    Connect(target, initiator);
    Say(target->qp_num);
  }
}

// Hears a port and a count, and connects that often. Each time it sends "hello" and hangs up, but
// for the last. Says the status of the last answer.
void DialRepeatedly(bool then_fork) {
  Station station;
  Manager manager;
  const uint32_t port = Hear();
  for (uint32_t left = Hear(); left > 0; --left) {
    ibv_qp* const qp = station.Make(IBV_QPT_RC);
    rdma_cm_id* const id = manager.Dial(static_cast<uint16_t>(port), qp->qp_num);
    const Manager::Event answer = manager.Await();
    if (answer.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      Connect(qp, answer.peer_qp);
      Require(CmEstablish(id) == 0 && station.SendText(qp, 0, "hello") == 0 &&
                  station.Await().status == IBV_WC_SUCCESS,
              "say hello");
    }
    if (left == 1) {
      if (!then_fork || fork() == 0) Say(answer.status);
      Hear();
    }
    CmDestroyId(id);
    station.Destroy(qp);
  }
}

// Hears a port, connects, and says how many READs it may make at a time.
void TellReadDepth() {
  Station station;
  Manager manager;
  rdma_cm_id* const id =
      manager.Dial(static_cast<uint16_t>(Hear()), station.Make(IBV_QPT_RC)->qp_num);
  Require(manager.Await().type == RDMA_CM_EVENT_CONNECT_RESPONSE, "get a reply");
  Say(ReadDepthOf(id));
  Hear();
}

// From now on the kernel refuses process_vm_readv, as a container's filter may.
void ForbidReadingPeers() {
  std::array<sock_filter, 4> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{rules.size(), rules.data()};
  Require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "filter system calls");
}

// Hears a group, and becomes another user who is in it.
void BecomeStranger() {
  constexpr uid_t kNobody = 65534;
  const gid_t group = Hear();
  Require(setgroups(1, &group) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0, "change user");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// Hears a QP, and says whether it could map the memory behind it.
void TryToMap() {
  AdmitLocalGroup(Hear());  // So that any refusal is the other side's.
  Say(StartDevice()->fabric.FindNode(NodeOf(Hear())) != nullptr ? 1 : 0);
}

// Posts large receives with room for only some. Says how many it posted, then the error.
void RunOutOfRoom() {
  const rlimit limit{64 << 20, 64 << 20};
  Require(setrlimit(RLIMIT_FSIZE, &limit) == 0, "limit the size of files");
  Station station(1 << 20, 1);
  ibv_srq* const srq = station.MakeSrq();
  int posted = 0;
  int error = 0;
  while ((error = station.Receive(srq, 0)) == 0) ++posted;
  Say(posted);
  Say(error);
}

}  // namespace
}  // namespace softrdma::testing

int main(int argc, char** argv) {
  namespace actor = softrdma::testing;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  actor::Require(argc == 3, "read its arguments");
  const std::string_view role = argv[1];
  if (role.starts_with("stranger_")) actor::BecomeStranger();
  if (role.starts_with("filtered_")) actor::ForbidReadingPeers();
  if (role.ends_with("read_depth")) actor::TellReadDepth();
  if (role == "send") actor::SendPatterns();
  if (role == "receive") actor::ReceivePatterns(argv[2]);
  if (role == "make_targets") actor::MakeTargets(argv[2]);
  if (role.ends_with("dial") || role == "dial_and_fork")
    actor::DialRepeatedly(role == "dial_and_fork");
  if (role == "stranger_map") actor::TryToMap();
  if (role == "run_out") actor::RunOutOfRoom();
  actor::Hear();
}
