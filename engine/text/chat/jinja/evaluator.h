#pragma once

#include "engine/text/chat/jinja/syntax.h"

namespace sardine::jinja {

// Runs the program. If it throws, `line` is where.
Text Evaluate(const Program& program, const Dict& variables, Heap& heap, int& line);

}  // namespace sardine::jinja
