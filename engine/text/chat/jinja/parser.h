#pragma once

#include <string_view>

#include "engine/text/chat/jinja/syntax.h"

namespace sardine::jinja {

// `source` is valid UTF-8. If it throws, `line` is where.
void Parse(std::string_view source, Program& program, int& line);

}  // namespace sardine::jinja
