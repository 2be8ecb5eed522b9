// Reads requests to replay: JSON lines or one JSON array, of our objects or of ShareGPT's.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/bench/workload.h"

namespace sardine::bench {

struct RequestFile {
  std::vector<FileRequest> requests;  // Never empty.
  std::vector<std::string> notices;   // What was left out.
};

struct RequestFileOptions {
  std::optional<Api> api;  // Turns every prompt into the form that this API takes.
  // Whether a ShareGPT conversation asks for as many tokens as its reply seems to have.
  bool guess_max_tokens = true;
};

// Errors start with `name` and the line, or the place in the array.
absl::StatusOr<RequestFile> ParseRequestFile(std::string_view text, const std::string& name,
                                             const RequestFileOptions& options);

}  // namespace sardine::bench
