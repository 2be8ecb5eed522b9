#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "server/tools/syntax.h"

namespace sardine::tools {

// A hash of `bytes` that is the same in every process.
uint64_t StableHash(uint64_t seed, std::string_view bytes);

// Whether the template insists on ids of nine letters or digits, as Mistral's do.
inline bool WantsShortIds(const TemplateTraits& traits) {
  return traits.refuses_short_ids || traits.refuses_long_ids;
}

// Nine letters or digits, after "call_" unless the template wants them alone.
std::string CallId(const TemplateTraits& traits, uint64_t hash);

// An id that came with a request, or one in its place that the template takes.
std::string AcceptedCallId(const TemplateTraits& traits, const std::string& id);

}  // namespace sardine::tools
