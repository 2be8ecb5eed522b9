#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/tools/syntax.h"

namespace sardine::tools {

// A hash of `bytes` that is the same in every process.
uint64_t StableHash(uint64_t seed, std::string_view bytes);

// "call_" and nine letters or digits. Mistral's templates insist on the nine alone.
std::string CallId(CallFormat format, uint64_t hash);

// An id that came with a request, or one in its place that the format's templates take.
std::string AcceptedCallId(CallFormat format, const std::string& id);

}  // namespace sardine::tools
