// Runs actor.cc in one of its roles, and kills it in the end.

#ifndef SOFTRDMA_TESTS_ACTOR_PROCESS_H_
#define SOFTRDMA_TESTS_ACTOR_PROCESS_H_

#include <gtest/gtest.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>

#include "softrdma/tests/station.h"

namespace softrdma::testing {

inline std::string DomainPath() {
  return ::testing::TempDir() + "/domain-" + std::to_string(getpid());
}

inline int Scaled(int count) {
  const char* const divisor = std::getenv("XRCBUS_STRESS_DIVISOR");
  return divisor == nullptr ? count : std::max(1, count / std::stoi(divisor));
}

template <typename Condition>
bool Eventually(Condition condition) {
  for (int tries = 0; tries < 60'000 && !condition(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

class Actor {
 public:
  explicit Actor(std::string role, const std::string& faults = "") {
    std::array<int, 2> ends{};
    Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "make a pipe");
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::string path = "softrdma/tests/actor";
    std::string domain = DomainPath();
    std::string setting = "SOFTRDMA_FAULTS=" + faults;
    std::string strictness = "TSAN_OPTIONS=halt_on_error=1";
    const std::array<char*, 4> arguments = {path.data(), role.data(), domain.data(), nullptr};
    const std::array<char*, 3> environment = {setting.data(), strictness.data(), nullptr};
    errno =
        posix_spawn(&pid_, path.c_str(), &actions, nullptr, arguments.data(), environment.data());
    Require(errno == 0, "start an actor");
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  Actor(const Actor&) = delete;
  ~Actor() {
    Kill();
    close(socket_);
  }

  pid_t pid() const { return pid_; }

  void Say(uint32_t number) const {
    const std::string line = std::to_string(number) + "\n";
    Require(send(socket_, line.data(), line.size(), MSG_NOSIGNAL) > 0, "talk to an actor");
  }

  int Hear() const {
    std::string line;
    for (char next = 0; next != '\n'; line += next) {
      pollfd wanted{.fd = socket_, .events = POLLIN};
      Require(poll(&wanted, 1, 60'000) == 1 && read(socket_, &next, 1) == 1, "hear an actor");
    }
    return std::stoi(line);
  }

  // Waits until it stops or ends, and returns the signal that did that, or 0.
  int AwaitSignal() {
    int status = 0;
    Require(waitpid(pid_, &status, WUNTRACED) == pid_, "wait for an actor");
    if (WIFSTOPPED(status)) return WSTOPSIG(status);
    pid_ = 0;
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

  void Stop() { Signal(SIGSTOP); }
  void Kill() { Signal(SIGKILL); }
  void Continue() const {
    if (pid_ != 0) kill(pid_, SIGCONT);
  }

 private:
  void Signal(int signal) {
    if (pid_ == 0) return;
    kill(pid_, signal);
    EXPECT_EQ(AwaitSignal(), signal) << "the actor had already ended";
  }

  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace softrdma::testing

#endif  // SOFTRDMA_TESTS_ACTOR_PROCESS_H_
