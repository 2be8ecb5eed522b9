// The fields that give a reply a shape: formats and tools. Errors are left in `fields`.
#pragma once

#include <optional>
#include <vector>

#include "server/http/fields.h"

namespace sardine::http {

// From OpenAI's response_format, or from vLLM's structured_outputs or guided_ fields.
std::optional<grammar::ResponseFormat> ReadFormat(Fields& fields);

std::vector<chat::Tool> ReadTools(Fields& fields);
// From tool_choice and parallel_tool_calls.
service::ToolChoice ReadToolChoice(Fields& fields);
// Those of an assistant's message.
std::vector<chat::ToolCall> ReadToolCalls(const Json& calls, Fields& fields);

}  // namespace sardine::http
