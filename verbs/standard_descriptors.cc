#include "verbs/standard_descriptors.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>
#include <utility>

namespace xrcbus::verbs {
namespace {

// Shared by all guards, since one that ended alone would uncover the numbers under another.
struct Placeholders {
  void Release() {
    guards = 0;
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
      // Unless the application has put a file of its own there meanwhile.
      if (std::exchange(held[fd], false) && fcntl(fd, F_GETFL) == O_PATH) close(fd);
    }
  }

  std::mutex mutex;
  int guards = 0;
  std::array<bool, STDERR_FILENO + 1> held = {};
};

Placeholders& ThePlaceholders() {
  static Placeholders* const placeholders = [] {
    pthread_atfork([] { ThePlaceholders().mutex.lock(); }, [] { ThePlaceholders().mutex.unlock(); },
                   [] {
                     ThePlaceholders().Release();  // Their threads are not in the child.
                     ThePlaceholders().mutex.unlock();
                   });
    return new Placeholders;
  }();
  return *placeholders;
}

}  // namespace

StandardDescriptorGuard::StandardDescriptorGuard() {
  const int saved = errno;
  Placeholders& placeholders = ThePlaceholders();
  const std::lock_guard lock(placeholders.mutex);
  ++placeholders.guards;
  std::array<pollfd, 3> standard = {{{STDIN_FILENO}, {STDOUT_FILENO}, {STDERR_FILENO}}};
  poll(standard.data(), standard.size(), 0);
  for (const pollfd& each : standard) {
    if ((each.revents & POLLNVAL) == 0) continue;
    const int lowest = open("/", O_PATH | O_CLOEXEC);
    if (lowest > STDERR_FILENO) {
      close(lowest);
    } else if (lowest >= 0) {
      placeholders.held[lowest] = true;
    }
  }
  errno = saved;
}

StandardDescriptorGuard::~StandardDescriptorGuard() {
  const int saved = errno;
  Placeholders& placeholders = ThePlaceholders();
  const std::lock_guard lock(placeholders.mutex);
  if (--placeholders.guards == 0) placeholders.Release();
  errno = saved;
}

}  // namespace xrcbus::verbs
