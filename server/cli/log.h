#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/status.h"

namespace sardine::cli {

// Lines on standard error, through spdlog. Logging never waits: if nobody reads, the oldest lines
// are dropped. While it lives it also takes the logs of gRPC and protobuf. One at a time.
class Log {
 public:
  // What a line says, for a program to read. Only JSON has these.
  struct Field {
    std::string_view name;
    std::variant<std::string_view, int64_t, double> value;
  };

  Log(const std::string& level, bool json);
  // Writes what is left, and gives up after a second.
  ~Log();

  bool json() const { return json_; }

  void Info(const std::string& line, std::initializer_list<Field> fields = {}) const;
  void Warning(const std::string& line) const;
  void Error(const std::string& line) const;

 private:
  struct State;

  const bool json_;
  std::unique_ptr<State> state_;
};

// What a command that has a log returns. In JSON its error is a line of the log, and not of its
// own.
absl::Status Reported(const absl::Status& status, const Log& log);

}  // namespace sardine::cli
