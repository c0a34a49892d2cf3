// The thread that makes, changes and destroys the broker's queue pairs. On a card each such call is
// a firmware command of up to milliseconds, which neither a shard nor the coordinator may wait for.
// They post commands to its mailbox, for objects that belong to it.

#ifndef XRCBUS_RC_FALLBACK_BROKER_FIRMWARE_THREAD_H_
#define XRCBUS_RC_FALLBACK_BROKER_FIRMWARE_THREAD_H_

#include <deque>
#include <memory>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "core/base/clock.h"
#include "core/transport/mailbox.h"

namespace xrcbus::rc_fallback {

class FirmwareThread {
 public:
  // Carries out what has been posted. Later commands are destroyed by whoever posts them.
  ~FirmwareThread();

  // A second call does nothing.
  absl::Status Start();
  const std::shared_ptr<core::Mailbox>& mailbox() const { return address_.mailbox(); }
  // Destroys `object` once `wait` has passed since the commands before this were carried out.
  void DisposeAfter(core::Duration wait, std::shared_ptr<void> object) const {
    address_.Post(Linger{wait, std::move(object)});
  }

 private:
  friend class core::Recipient<FirmwareThread>;
  struct Linger {
    core::Duration wait;
    std::shared_ptr<void> object;
  };
  struct Stop {};

  void Handle(Linger command) {
    lingering_.emplace_back(core::Now() + command.wait, std::move(command.object));
  }
  void Handle(Stop /*command*/) { stopping_ = true; }
  void Run();

  const core::Recipient<FirmwareThread> address_{std::make_shared<core::Mailbox>(), *this};
  std::deque<std::pair<core::Time, std::shared_ptr<void>>> lingering_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace xrcbus::rc_fallback

#endif  // XRCBUS_RC_FALLBACK_BROKER_FIRMWARE_THREAD_H_
