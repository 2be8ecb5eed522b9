#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/descriptor.h"

namespace sardine {

// This same program, run again. It shares our standard error, and our input if that is a file. It
// is killed when its owner is destroyed, or the thread that started it ends in any way.
class ChildProcess {
 public:
  // In the child, the other end of socket().
  static constexpr int kSocket = 3;

  // `arguments` follow the program's name. `variables`, as NAME=VALUE, add to our environment.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(
      std::vector<std::string> arguments, std::vector<std::string> variables = {});

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t id() const { return id_; }
  Descriptor& socket() { return socket_; }

  // OK if it exits with 0, and DeadlineExceeded if it is still running after `patience`. Any other
  // error says how it ended, and goes on from a name for it.
  absl::Status Wait(std::chrono::milliseconds patience);

 private:
  ChildProcess(pid_t id, Descriptor socket) : id_(id), socket_(std::move(socket)) {}

  const pid_t id_;
  Descriptor socket_;
  bool ended_ = false;
  int how_ = 0;  // As waitpid has it.
};

}  // namespace sardine
