// The fields that give a reply a shape: formats and tools. Errors are left in `fields`.
#pragma once

#include <optional>
#include <vector>

#include "server/http/fields.h"

namespace sardine {

// From OpenAI's response_format, or from vLLM's structured_outputs or guided_ fields.
std::optional<Form> ReadForm(Fields& fields);

std::vector<Tool> ReadTools(Fields& fields);
// From tool_choice and parallel_tool_calls.
ToolChoice ReadToolChoice(Fields& fields);
// Those of an assistant's message.
std::vector<ToolCall> ReadToolCalls(const Json& calls, Fields& fields);

}  // namespace sardine
