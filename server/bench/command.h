#pragma once

#include <map>
#include <string>

#include "server/bench/options.h"

namespace sardine::bench {

// `sardine bench`. Figures go to standard output, and progress to standard error. The first SIGINT
// or SIGTERM ends the run in hand, and what finished is still reported. Failed requests are a
// result and no error, unless a run had nothing else.
absl::Status RunBench(const BenchOptions& options,
                      const std::map<std::string, std::string>& environment);

}  // namespace sardine::bench
