// Tools and calls in a request. Errors are left in `fields`.
#pragma once

#include <vector>

#include "server/api/field_reader.h"

namespace sardine::api::openai {

std::vector<chat::Tool> ReadTools(FieldReader& fields);
// From tool_choice and parallel_tool_calls.
service::ToolChoice ReadToolChoice(FieldReader& fields);
// Those of an assistant's message.
std::vector<chat::ToolCall> ReadToolCalls(const Json& calls, FieldReader& fields);

}  // namespace sardine::api::openai
