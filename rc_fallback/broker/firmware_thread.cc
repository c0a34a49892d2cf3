#include "rc_fallback/broker/firmware_thread.h"

#include <array>
#include <cerrno>

#include "core/base/os.h"
#include "core/base/status.h"

namespace xrcbus::rc_fallback {

FirmwareThread::~FirmwareThread() {
  address_.Post(Stop{});
  if (thread_.joinable()) thread_.join();
  mailbox()->Close();
}

absl::Status FirmwareThread::Start() {
  if (thread_.joinable()) return absl::OkStatus();
  if (!mailbox()->valid()) return core::Cannot("start", EMFILE);
  XRCBUS_ASSIGN_OR_RETURN(thread_, core::StartThread("firmware", [this] { Run(); }));
  return absl::OkStatus();
}

void FirmwareThread::Run() {
  while (!stopping_) {
    std::array<pollfd, 1> fds = {core::Readable(mailbox()->fd())};
    if (mailbox()->PrepareToSleep())
      core::WaitFor(fds, lingering_.empty() ? core::kNever : lingering_.front().first);
    mailbox()->Drain([](core::MailKind, uint64_t, std::string_view) {});
    const core::Time now = core::Now();
    while (!lingering_.empty() && lingering_.front().first <= now) lingering_.pop_front();
  }
}

}  // namespace xrcbus::rc_fallback
