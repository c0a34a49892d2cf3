// The traits in which families of cards differ. A context takes the profile that SOFTRDMA_PROFILE
// names when it is opened; docs/softrdma.md lists them.

#ifndef SOFTRDMA_FAULTS_PROFILE_H_
#define SOFTRDMA_FAULTS_PROFILE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <string_view>

namespace softrdma {

// The defaults are those of the device with no profile.
struct Profile {
  std::string_view name;
  uint32_t vendor_id = 0;
  bool has_srq = true;
  bool has_xrc = true;
  bool has_open_qp = true;
  uint32_t max_inline_bytes = 1024;
  bool oversized_qp_sets_errno = true;
  bool reconnects_qps = true;  // A QP that was reset can go to INIT again.

  // What ibv_query_device says of memory windows, and whether the vendor's library has them.
  unsigned window_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  bool reports_max_mw = true;
  bool allocates_windows = true;

  // About handles from ibv_open_qp: whether they can be reset and destroyed, and get async events.
  bool opened_qps_are_whole = true;
  bool openers_get_events = true;

  bool polls_unknown_qps = true;  // A CQ completes for QPs to which its context has no handle.
  ibv_wc_status invalid_srq_status = IBV_WC_REM_INV_REQ_ERR;
};

// Aborts the process if the variable names no profile.
const Profile& ChosenProfile();

}  // namespace softrdma

#endif  // SOFTRDMA_FAULTS_PROFILE_H_
