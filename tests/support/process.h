// A child process of a test, with its output captured.
//
//     Process sub({"cli/xrcbus", "sub", "a.>", "--count", "1"});
//     ASSERT_TRUE(sub.WaitForErr("subscribed to")) << sub;
//     EXPECT_EQ(RunToEnd({"cli/xrcbus", "pub", "a.b"}, {.input = "hello\n"}).status, 0);
//     EXPECT_EQ(sub.Wait(), 0) << sub;
//
// A relative program path starts at the test's runfiles; a bare name is looked up in PATH. Output
// goes to memory files, so a child never blocks on it. The child leads a process group, which is
// killed when the Process is destroyed; the child is also killed if the test dies. A sanitizer's
// report on its standard error fails the test. One thread at a time may use a Process.

#ifndef XRCBUS_TESTS_SUPPORT_PROCESS_H_
#define XRCBUS_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/environment.h"

namespace xrcbus::test {

using Arguments = std::vector<std::string>;

struct ProcessOptions {
  // All of standard input.
  std::string input;
  // Standard input is instead a stream that Process::Write feeds.
  bool open_input = false;
  // Added to the test's own.
  std::map<std::string, std::string> environment;
};

// What Wait returns for a child that is still running at the deadline.
inline constexpr int kStillRunning = -1;

class Process {
 public:
  explicit Process(Arguments arguments, const ProcessOptions& options = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool running();
  // Does nothing once the child has been seen to end.
  void Signal(int signal);
  // The exit status, or 128 plus the signal that ended it, or kStillRunning.
  int Wait(std::chrono::milliseconds deadline = kPatience);
  // Sends SIGTERM, waking a stopped child, and waits.
  int Terminate();

  // With `open_input`. False if the child has closed its end.
  bool Write(std::string_view bytes);
  void CloseInput();

  // Everything written so far.
  std::string out() const;
  std::string err() const;
  // The first whole line that holds `text`, without its newline. Empty if the child ends or the
  // deadline passes first.
  std::optional<std::string> WaitForOut(std::string_view text,
                                        std::chrono::milliseconds deadline = kPatience);
  std::optional<std::string> WaitForErr(std::string_view text,
                                        std::chrono::milliseconds deadline = kPatience);

  // The command and its standard error, for failure messages.
  friend std::ostream& operator<<(std::ostream& stream, const Process& process);

 private:
  std::optional<std::string> WaitForLine(int fd, std::string_view text,
                                         std::chrono::milliseconds deadline);

  Arguments arguments_;
  pid_t pid_ = -1;
  int input_ = -1;
  int out_ = -1;
  int err_ = -1;
  int status_ = kStillRunning;
};

struct Outcome {
  int status = kStillRunning;
  std::string out;
  std::string err;

  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);
};

// Runs a program until it ends or kPatience does.
Outcome RunToEnd(Arguments arguments, const ProcessOptions& options = {});

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SUPPORT_PROCESS_H_
