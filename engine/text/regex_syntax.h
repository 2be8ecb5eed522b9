// The regular expressions in tokenizer.json are written for Oniguruma, and we run them on PCRE2.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine::text {

// An expression that means to PCRE2 (in UTF, UCP and multi-line mode) what `pattern`, which is
// valid UTF-8, means to Oniguruma. Syntax that is not known to carry over is refused.
absl::StatusOr<std::string> TranslateRegex(std::string_view pattern);

}  // namespace sardine::text
