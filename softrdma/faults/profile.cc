#include "softrdma/faults/profile.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace softrdma {
namespace {

constexpr std::array<Profile, 7> kProfiles = {{
    {.name = ""},
    {.name = "mlx5",
     .vendor_id = 0x02c9,
     .opened_qps_are_whole = false,
     .openers_get_events = false},
    {.name = "hns",
     .vendor_id = 0x19e5,
     .window_flags = 0,
     .reports_max_mw = false,
     .allocates_windows = false,
     .polls_unknown_qps = false,
     .invalid_srq_status = IBV_WC_REM_INV_RD_REQ_ERR},
    {.name = "qedr",
     .vendor_id = 0x1077,
     .has_open_qp = false,
     .window_flags = 0,
     .allocates_windows = false},
    {.name = "bnxt_re",
     .vendor_id = 0x14e4,
     .has_xrc = false,
     .max_inline_bytes = 96,
     .oversized_qp_sets_errno = false,
     .allocates_windows = false},
    {.name = "erdma",
     .vendor_id = 0x1ded,
     .has_srq = false,
     .has_xrc = false,
     .window_flags = 0,
     .allocates_windows = false},
    {.name = "irdma",
     .vendor_id = 0x8086,
     .has_srq = false,
     .has_xrc = false,
     .reconnects_qps = false,
     .window_flags = IBV_DEVICE_MEM_WINDOW},
}};

}  // namespace

const Profile& ChosenProfile() {
  const char* name = secure_getenv("SOFTRDMA_PROFILE");
  if (name == nullptr) name = "";
  const auto* const found = std::ranges::find(kProfiles, std::string_view(name), &Profile::name);
  if (found != kProfiles.end()) return *found;
  // A test that went on without its profile would pass for the wrong reason.
  std::fprintf(stderr,
               "softrdma: SOFTRDMA_PROFILE=%s names no profile; leave it empty or use:", name);
  for (const Profile& each : kProfiles) {
    if (!each.name.empty()) std::fprintf(stderr, " %s", std::string(each.name).c_str());
  }
  std::fputc('\n', stderr);
  std::abort();
}

}  // namespace softrdma
