#pragma once

#include <optional>

#include "server/api/field_reader.h"

namespace sardine::api::openai {

// From OpenAI's response_format, or from vLLM's structured_outputs or guided_ fields. Errors are
// left in `fields`.
std::optional<grammar::ResponseFormat> ReadResponseFormat(FieldReader& fields);

}  // namespace sardine::api::openai
