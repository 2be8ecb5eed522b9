// Works out how calls are written, from those that a template writes.
#pragma once

#include <optional>

#include "server/tools/learn_frame.h"

namespace sardine::tools {

// None if it writes none, or none that can be read back.
std::optional<CallSyntax> LearnCalls(const Prober& prober, const ReplyFrame& frame);

}  // namespace sardine::tools
