// The values of a schema's "format".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/grammar/bounds.h"

namespace sardine::grammar {

struct StringFormat {
  // Null if we do not enforce it. With `beside_pattern`, the schema has a pattern too, which is
  // left to decide what dialects differ on.
  static std::optional<StringFormat> Find(std::string_view name, bool beside_pattern);

  std::string pattern;  // To match the whole. Empty if any string will do.
  int32_t max_length = kUnbounded;
};

}  // namespace sardine::grammar
