// A process of checking subscribers, which leave gracefully when its standard input ends. The
// input lines "fork" and "exec" start a child that only sleeps.
//
//     reader SERVERS xrc|rc|tcp DOMAIN_FILE block|drop|default SCOREBOARD CLIENTS XRC_RETRY_MS

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "tests/failures/readers.h"

namespace {

// False at the end of the input.
bool Obey() {
  std::array<char, 16> line = {};
  if (read(STDIN_FILENO, line.data(), line.size() - 1) <= 0) return false;
  const pid_t child = fork();
  if (child == 0) {
    if (line[0] == 'e') execlp("sleep", "sleep", "600", nullptr);
    sleep(600);
    _exit(0);
  }
  std::fprintf(stderr, "child %d\n", child);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 7) return 2;
  rlimit descriptors = {};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  const xrcbus::ClientOptions client = {
      .name = "reader-" + std::to_string(getpid()),
      .transports = *xrcbus::ParseTransports(arguments[1] == "xrc" ? "xrc,rc" : arguments[1]),
      .xrc_domain = arguments[2],
      .connect_timeout = absl::Minutes(2),
      .spin = absl::ZeroDuration(),
      .xrc_retry_wait = absl::Milliseconds(std::stoi(arguments[6]))};
  xrcbus::SubscribeOptions subscription;
  if (arguments[3] != "default") {
    subscription.on_slow =
        arguments[3] == "drop" ? xrcbus::SlowPolicy::kDrop : xrcbus::SlowPolicy::kBlock;
    subscription.stall_timeout = absl::ZeroDuration();
  }
  const xrcbus::test::Scoreboard board(arguments[4], std::stoul(arguments[5]));
  return RunReaders(arguments[0], client, subscription, board.all(), Obey) ? 0 : 1;
}
