// The values of a schema's "format".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/grammar/bounds.h"

namespace sardine::grammar {

struct StringFormat {
  // Null for a format of the standard that we cannot enforce. Any string fits one that the standard
  // does not define.
  static std::optional<StringFormat> Find(std::string_view name);

  std::string pattern;  // To match the whole. Empty if any string will do.
  int32_t max_length = kUnbounded;
  // If not empty, all that some validator takes for the format. It also stands in where the format
  // and a pattern beside it have nothing in common, as with zod's times, which have no offset.
  std::string lenient;
};

}  // namespace sardine::grammar
