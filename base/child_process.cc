#include "base/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <thread>

#include "base/file.h"
#include "base/status.h"

namespace sardine {
namespace {

constexpr int kCannotRun = 127;
// A process that is stuck in a driver may outlast even SIGKILL.
constexpr std::chrono::seconds kPatienceAfterKill(10);

std::vector<char*> PointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

// After fork, so it calls only what is safe in a signal handler.
[[noreturn]] void BecomeChild(pid_t parent, int socket, char** arguments, char** variables) {
  const int kept = fcntl(socket, F_DUPFD_CLOEXEC, ChildProcess::kSocket + 1);
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  struct stat input = {};
  const bool is_file = fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
      (is_file || dup2(nothing, STDIN_FILENO) >= 0) && dup2(nothing, STDOUT_FILENO) >= 0 &&
      dup2(kept, ChildProcess::kSocket) >= 0) {
    execve("/proc/self/exe", arguments, variables);
  }
  _exit(kCannotRun);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::vector<std::string> arguments, std::vector<std::string> variables) {
  const auto failure = [] { return Exhausted("cannot start a process: ", ErrnoText(errno)); };
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return failure();
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  arguments.insert(arguments.begin(), program_invocation_name);
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  for (std::string& variable : variables) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    std::erase_if(environment, [&](const std::string& old) { return old.starts_with(name); });
    environment.push_back(std::move(variable));
  }
  std::vector<char*> argv = PointersTo(arguments);
  std::vector<char*> envp = PointersTo(environment);
  std::signal(SIGCHLD,
              SIG_DFL);  // If it were ignored, as a launcher may leave it, we could not wait.
  const pid_t parent = getpid();
  const pid_t id = fork();
  if (id < 0) return failure();
  if (id == 0) BecomeChild(parent, theirs.get(), argv.data(), envp.data());
  return std::unique_ptr<ChildProcess>(new ChildProcess(id, std::move(ours)));
}

ChildProcess::~ChildProcess() {
  if (ended_) return;
  kill(id_, SIGKILL);
  Wait(kPatienceAfterKill).IgnoreError();
}

absl::Status ChildProcess::Wait(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!ended_) {
    const pid_t found = waitpid(id_, &how_, WNOHANG);
    if (found < 0) how_ = W_EXITCODE(kCannotRun, 0);
    ended_ = found != 0;
    if (ended_) break;
    if (std::chrono::steady_clock::now() >= deadline) {
      return absl::DeadlineExceededError("is still running");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (WIFSIGNALED(how_)) return absl::AbortedError(Cat("was ended by signal ", WTERMSIG(how_)));
  if (WEXITSTATUS(how_) == 0) return absl::OkStatus();
  return absl::AbortedError(Cat("exited with status ", WEXITSTATUS(how_)));
}

}  // namespace sardine
