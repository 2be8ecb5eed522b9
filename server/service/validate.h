// From a request as it arrived to one that the engine can trust. Errors are InvalidArgument, and
// name the field and its limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "engine/runtime.h"
#include "server/service/types.h"

namespace sardine {

// Checks all but the input, which is quick, and fills in the defaults. `seed` is used if the
// request has none. The result lacks its prompt and max_tokens.
absl::StatusOr<EngineRequest> ResolveSettings(const GenerateRequest& request,
                                              const ModelFacts& model, uint64_t seed);

// Tokenizes the input, no further than the context could hold, and completes `resolved`.
absl::Status ResolveInput(const GenerateRequest& request, const ModelFacts& model,
                          const Tokenizer& tokenizer, const std::atomic<bool>& cancelled,
                          EngineRequest& resolved);

absl::StatusOr<std::vector<int32_t>> CheckTokenIds(std::string_view field,
                                                   std::span<const int64_t> ids, int64_t max_count,
                                                   int32_t vocabulary);

}  // namespace sardine
