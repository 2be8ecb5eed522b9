// The commands' flags, and the parsing of a command line.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/bench/options.h"
#include "server/cli/explain.h"
#include "server/service/types.h"

namespace sardine::cli {

struct CommandLine {
  std::string command;
  std::map<std::string, std::string> flags;
  std::optional<std::string> config;
  std::vector<std::string> models;
  std::vector<std::string> unneeded_flags;  // Another server's, which `serve` has dropped.
  std::vector<std::string> words;  // Of `generate`: a model if there are two, and the prompt.
  service::GenerateRequest request;
  std::optional<std::string> system;
  std::vector<std::string> images;
  std::string input;  // Of `batch` and `verify`, as is the next.
  std::string output;
  ExplainOptions explain;
  bench::BenchOptions bench;
};

// If there is no command to run, it prints the help, the version or the error, and gives the exit
// status instead.
std::variant<CommandLine, int> ParseCommandLine(int argc, char** argv);

}  // namespace sardine::cli
