#pragma once

#include <memory>
#include <string>

namespace sardine {

// Lines on standard error, through spdlog. Logging never waits: if nobody reads, the oldest lines
// are dropped. While it lives it also takes the logs of gRPC and protobuf. One at a time.
class Log {
 public:
  explicit Log(const std::string& level);
  // Writes what is left, and gives up after a second.
  ~Log();

  void Info(const std::string& line) const;
  void Warning(const std::string& line) const;
  void Error(const std::string& line) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sardine
