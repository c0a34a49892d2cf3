// A small verbs program's worth of objects on the software device, for its tests and benchmarks.
// A station has one CQ and one registered buffer, and owns what it makes. Any set-up call that
// fails, and any wait past a minute, ends the process with the reason.

#ifndef SOFTRDMA_TESTS_STATION_H_
#define SOFTRDMA_TESTS_STATION_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace softrdma::testing {

void Require(bool condition, const char* what);

struct Link {
  uint32_t send_psn = 0;
  uint32_t receive_psn = 0;
  uint8_t timeout = 20;  // With 7 retries, 34 s.
  uint8_t rnr_retry = 7;
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t reads = 0;  // How many READs the QP makes and serves at a time.
};

// Takes a QP from any state, through RESET, to RTS.
void Connect(ibv_qp* qp, uint32_t peer, const Link& link = {});
ibv_qp_state StateOf(ibv_qp* qp);
uint32_t NumberOf(ibv_srq* srq);
// The max_rd_atomic that rdma_cm gives a QP of this id.
int ReadDepthOf(rdma_cm_id* id);

class Station {
 public:
  static constexpr uint32_t kDepth = 128;
  static constexpr uint32_t kInlineBytes = 220;

  // The buffer is cut into `cells`, each named by its index, which is also its wr_id.
  explicit Station(size_t cell_bytes = 4096, size_t cells = 32);
  Station(const Station&) = delete;
  ~Station();

  // Ends the station by ibv_close_device alone, with its objects still in the context.
  void CloseContext();

  ibv_context* context() const { return context_; }
  ibv_pd* pd() const { return pd_; }
  ibv_cq* cq() const { return cq_; }
  std::span<char> Cell(uint64_t cell) { return {&buffer_[cell * cell_bytes_], cell_bytes_}; }
  std::string Text(const ibv_wc& wc) { return {Cell(wc.wr_id).data(), wc.byte_len}; }

  // Until this is called, XRC objects are in a private domain.
  void JoinDomain(const std::string& path);
  ibv_xrcd* domain();

  ibv_qp* Make(ibv_qp_type type);
  ibv_qp* OpenTarget(uint32_t number);  // Null if it cannot be opened.
  ibv_srq* MakeSrq(uint32_t depth = kDepth);
  void Destroy(ibv_qp* qp);
  void Destroy(ibv_srq* srq);

  // Each returns the result of posting.
  int Receive(ibv_qp* qp, uint64_t cell);
  int Receive(ibv_srq* srq, uint64_t cell);
  int Send(ibv_qp* qp, uint64_t cell, size_t length, uint32_t srq = 0,
           unsigned flags = IBV_SEND_SIGNALED);
  int SendText(ibv_qp* qp, uint64_t cell, std::string_view text, uint32_t srq = 0);

  std::optional<ibv_wc> Poll();
  ibv_wc Await();  // Sleeps on the completion channel.
  ibv_event_type AwaitAsyncEvent();

 private:
  ibv_sge SgeOf(uint64_t cell, size_t length);

  size_t cell_bytes_;
  std::vector<char> buffer_;
  ibv_context* context_;
  ibv_pd* pd_;
  ibv_mr* mr_;
  ibv_comp_channel* channel_;
  ibv_cq* cq_;
  ibv_xrcd* domain_ = nullptr;
  std::vector<ibv_qp*> qps_;
  std::vector<ibv_srq*> srqs_;
};

// An event channel on 127.0.0.1. The caller destroys the ids.
class Manager {
 public:
  struct Event {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id* id;
    uint32_t peer_qp;
    char first_byte;  // Of the private data.
  };

  Manager();
  Manager(const Manager&) = delete;
  ~Manager();

  static constexpr uint8_t kReads = 4;  // Dial offers to make and to serve so many READs.

  rdma_cm_id* Listen();
  rdma_cm_id* Dial(
      uint16_t port, uint32_t qp_number, void (*set_options)(rdma_cm_id*) = [](rdma_cm_id*) {});
  Event Await();

 private:
  rdma_event_channel* channel_;
};

// Numbered messages of varying length, in which any wrong byte shows.
size_t WritePattern(std::span<char> cell, uint64_t sequence);
std::optional<uint64_t> ReadPattern(std::span<char> cell, size_t length);

}  // namespace softrdma::testing

#endif  // SOFTRDMA_TESTS_STATION_H_
