// Fault injection and counters, for tests. docs/softrdma.md lists the faults.
//
//   softrdma::InjectFaults("fail:create_qp@2=ENOMEM,memlock=2097152");
//
// A process also reads faults from the environment variable SOFTRDMA_FAULTS when it first uses the
// device. All of these affect the calling process only, and may be called from any thread.

#ifndef SOFTRDMA_FAULTS_H_
#define SOFTRDMA_FAULTS_H_

#include <rdma/rdma_cma.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace softrdma {

struct Counters {
  uint64_t rc_qps = 0;  // Live objects. A shared target QP counts once for each handle.
  uint64_t xrc_send_qps = 0;
  uint64_t xrc_recv_qps = 0;
  uint64_t srqs = 0;
  uint64_t cqs = 0;
  uint64_t cm_ids = 0;
  uint64_t registered_bytes = 0;  // What a card would pin now, in whole pages.
  uint64_t queue_bytes = 0;
  uint64_t rnr_waits = 0;  // Totals since the process began.
  uint64_t transport_retries = 0;
  uint64_t changed_send_buffers = 0;
  uint64_t setup_calls = 0;
  uint64_t faults_fired = 0;  // Rules that reached their call.
  uint64_t windows = 0;       // Live memory windows, and those of them that are bound.
  uint64_t bound_windows = 0;
  uint64_t read_bytes = 0;  // The total of the RDMA READs that this process has made.
};

// Adds a comma-separated list of faults. Returns false, and adds none, if one is malformed.
bool InjectFaults(std::string_view faults);

// Removes every fault and brings the port up.
void ClearFaults();

// Raises any CM event on an id, without changing its state.
void InjectCmEvent(rdma_cm_id* id, rdma_cm_event_type event, int status);

Counters ReadCounters();

// The same for a running process of this user that was started with SOFTRDMA_FAULTS set, if only
// to "". They fail if it has not yet used the device, or does not answer within 30 seconds.
bool InjectFaultsInto(pid_t process, std::string_view faults);
std::optional<Counters> ReadCountersOf(pid_t process);

}  // namespace softrdma

#endif  // SOFTRDMA_FAULTS_H_
