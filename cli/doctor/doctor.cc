#include "cli/doctor/doctor.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/doctor/checks.h"

namespace xrcbus::cli {
namespace {

bool MayLockAnyAmount() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets = {};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

int RunDoctor(const std::string& servers_or_empty, const ClientOptions& options) {
  Report report(std::cout);
  const size_t cards = CheckDevices(verbs::SystemApi(), report);
  CheckDeviceFiles("/", cards, report);
  CheckDevices(verbs::SoftwareApi(), report);
  rlimit memlock = {};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  CheckMemlock(memlock.rlim_cur, cards > 0, MayLockAnyAmount(), report);
  CheckDomainFile(options.xrc_domain, report);
  for (const auto server : absl::StrSplit(servers_or_empty, ',', absl::SkipWhitespace())) {
    CheckServer(std::string(absl::StripAsciiWhitespace(server)), options, report);
  }

  std::cout << report.failures() << " failed, " << report.warnings() << " to look at"
            << (servers_or_empty.empty() ? "; add --server HOST:PORT to check a broker too\n"
                                         : "\n")
            << std::flush;
  return report.failures() == 0 && std::cout.good() ? 0 : 1;
}

}  // namespace xrcbus::cli
