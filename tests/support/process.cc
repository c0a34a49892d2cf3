#include "tests/support/process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace xrcbus::test {
namespace {

template <typename T>
T Checked(T result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

// The parent-death signal fires when the thread that forked ends, so every fork is made by one
// thread that lives as long as the test.
class ForkingThread {
 public:
  static void Run(const std::function<void()>& job) {
    static auto* const instance = new ForkingThread;
    std::unique_lock lock(instance->mutex_);
    instance->changed_.wait(lock, [] { return instance->job_ == nullptr; });
    instance->job_ = &job;
    instance->changed_.notify_all();
    instance->changed_.wait(lock, [&] { return instance->job_ != &job; });
  }

 private:
  ForkingThread() { std::thread(&ForkingThread::Serve, this).detach(); }

  [[noreturn]] void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return job_ != nullptr; });
      (*job_)();
      job_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* job_ = nullptr;
};

int MemoryFile(std::string_view content = {}) {
  const int fd = Checked(memfd_create("test-process", MFD_CLOEXEC), "memfd_create");
  for (size_t done = 0; done < content.size();) {
    done += Checked(pwrite(fd, content.data() + done, content.size() - done, done), "pwrite");
  }
  // Grandchildren share the file, and only appends are atomic.
  Checked(fcntl(fd, F_SETFL, O_APPEND), "fcntl");
  return fd;
}

std::string Contents(int fd, size_t from = 0) {
  struct stat status = {};
  Checked(fstat(fd, &status), "fstat");
  std::string content(status.st_size - from, '\0');
  content.resize(Checked(pread(fd, content.data(), content.size(), from), "pread"));
  return content;
}

std::vector<std::string> Environment(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!added.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : added) entries.emplace_back(name).append("=").append(value);
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Runs between fork and exec, so it allocates nothing.
[[noreturn]] void Become(char** arguments, char** environment, int in, int out, int err,
                         pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(127);
  setpgid(0, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // A test that is itself run in the background inherits these as ignored.
  for (const int number : {SIGINT, SIGQUIT, SIGHUP, SIGPIPE}) signal(number, SIG_DFL);
  dup2(in, STDIN_FILENO);
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  execvpe(arguments[0], arguments, environment);
  constexpr std::string_view kComplaint = "cannot run this program: is it in the test's data?\n";
  _exit(write(STDERR_FILENO, kComplaint.data(), kComplaint.size()) < 0 ? 126 : 127);
}

std::string_view Tail(std::string_view text) {
  constexpr size_t kShown = 16384;
  return text.substr(text.size() - std::min(text.size(), kShown));
}

}  // namespace

Process::Process(Arguments arguments, const ProcessOptions& options)
    : arguments_(std::move(arguments)), out_(MemoryFile()), err_(MemoryFile()) {
  int in = -1;
  if (options.open_input) {
    // Unlike a pipe, a socket can be written to with no risk of SIGPIPE.
    int ends[2];
    Checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
    in = ends[0];
    input_ = ends[1];
  } else {
    in = MemoryFile(options.input);
  }
  std::vector<std::string> environment = Environment(options.environment);
  std::vector<char*> argv = Pointers(arguments_);
  std::vector<char*> envp = Pointers(environment);
  const pid_t parent = getpid();
  int error = 0;
  ForkingThread::Run([&] {
    pid_ = fork();
    if (pid_ == 0) Become(argv.data(), envp.data(), in, out_, err_, parent);
    error = errno;
  });
  close(in);
  if (pid_ < 0) throw std::system_error(error, std::generic_category(), "fork");
  // Both sides do this, so the group exists whichever runs first.
  setpgid(pid_, pid_);
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  const std::string errors = err();
  for (const char* mark : {"Sanitizer: ", "Sanitizer:DEADLYSIGNAL", ": runtime error: "}) {
    if (errors.find(mark) == std::string::npos) continue;
    ADD_FAILURE() << "a sanitizer reported in " << *this;
    break;
  }
  CloseInput();
  close(out_);
  close(err_);
}

bool Process::running() {
  if (status_ != kStillRunning) return false;
  // The child stays a zombie until the destructor, so its id cannot be given to a stranger.
  siginfo_t info = {};
  Checked(waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT), "waitid");
  if (info.si_pid == 0) return true;
  status_ = info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
  return false;
}

void Process::Signal(int signal) {
  if (running()) kill(pid_, signal);
}

int Process::Wait(std::chrono::milliseconds deadline) {
  return Eventually([this] { return !running(); }, deadline) ? status_ : kStillRunning;
}

int Process::Terminate() {
  // In this order: a late SIGCONT would cancel the stop that LeakSanitizer waits for at exit.
  Signal(SIGCONT);
  Signal(SIGTERM);
  return Wait();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the child
bool Process::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(input_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return true;
}

void Process::CloseInput() {
  if (input_ >= 0) close(std::exchange(input_, -1));
}

std::string Process::out() const { return Contents(out_); }

std::string Process::err() const { return Contents(err_); }

std::optional<std::string> Process::WaitForOut(std::string_view text,
                                               std::chrono::milliseconds deadline) {
  return WaitForLine(out_, text, deadline);
}

std::optional<std::string> Process::WaitForErr(std::string_view text,
                                               std::chrono::milliseconds deadline) {
  return WaitForLine(err_, text, deadline);
}

std::optional<std::string> Process::WaitForLine(int fd, std::string_view text,
                                                std::chrono::milliseconds deadline) {
  std::optional<std::string> found;
  size_t searched = 0;
  const auto settled = [&] {
    const bool ended = !running();
    std::string lines = Contents(fd, searched);
    lines.resize(lines.rfind('\n') + 1);
    searched += lines.size();
    const size_t at = lines.find(text);
    if (lines.empty() || at == std::string::npos) return ended;
    const size_t begin = at == 0 ? 0 : lines.rfind('\n', at - 1) + 1;
    found = lines.substr(begin, lines.find('\n', at) - begin);
    return true;
  };
  return Eventually(settled, deadline) ? found : std::nullopt;
}

std::ostream& operator<<(std::ostream& stream, const Process& process) {
  for (const std::string& argument : process.arguments_) stream << argument.substr(0, 200) << ' ';
  return stream << "(process " << process.pid_ << "), whose standard error is:\n"
                << Tail(process.err());
}

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << "\nstandard output:\n"
                << Tail(outcome.out) << "\nstandard error:\n"
                << Tail(outcome.err);
}

Outcome RunToEnd(Arguments arguments, const ProcessOptions& options) {
  Process process(std::move(arguments), options);
  const int status = process.Wait();
  return {status, process.out(), process.err()};
}

}  // namespace xrcbus::test
