#include "client/monitor.h"

#include <algorithm>
#include <array>
#include <thread>

namespace xrcbus::client {

void Monitor::Yield() {
  // A mutex is not fair: taken again at once, it would never reach a thread that has to wake first.
  constexpr int kPatience = 1000;
  const Unlocked unlocked(*this);
  for (int turn = 0; turn < kPatience && mutex_.contended(); ++turn) std::this_thread::yield();
}

bool Monitor::SleepOn(int fd, core::Time deadline) {
  std::array<pollfd, 2> fds = {core::Readable(fd), core::Readable(bell_.fd())};
  has_sleeper_ = true;
  {
    const Unlocked unlocked(*this);
    core::WaitFor(fds, deadline);
  }
  has_sleeper_ = false;
  if (std::exchange(rung_, false)) bell_.Silence();
  Signal();  // One of the others takes its place.
  return fds[0].revents != 0;
}

void Monitor::Follow(core::Time deadline) {
  ++followers_;
  followed_.wait_until(*this, std::min(deadline, core::Now() + std::chrono::hours(1)));
  --followers_;
}

}  // namespace xrcbus::client
