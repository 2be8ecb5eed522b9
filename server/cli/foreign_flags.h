// The flags of vLLM and llama-server, for command lines that are pasted from there.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine::cli {

struct TranslatedFlags {
  std::vector<std::string> arguments;  // With our flags alone.
  std::vector<std::string> unneeded;   // Flags that were dropped, since they change nothing here.
};

// For the arguments that follow `serve`. Our own flags keep their meaning. For a flag that has no
// equal, the error says what to use instead, or that there is nothing.
absl::StatusOr<TranslatedFlags> TranslateFlags(std::span<const std::string> arguments);

}  // namespace sardine::cli
