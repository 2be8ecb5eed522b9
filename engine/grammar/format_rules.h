// From a response format to a grammar.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/response_format.h"
#include "engine/grammar/token_table.h"

namespace sardine::grammar {

// Bytes that two formats share only if they have the same grammar. An error if the format is past a
// limit on its size or depth.
absl::StatusOr<std::string> FormatKey(const ResponseFormat& format);

// FormatKey must have accepted `format`.
absl::StatusOr<Grammar> CompileFormat(const ResponseFormat& format, const TokenTable& tokens,
                                      Budget& budget);

}  // namespace sardine::grammar
