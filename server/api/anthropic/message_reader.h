#pragma once

#include "server/api/field_reader.h"

namespace sardine::api::anthropic {

// From `system`, `messages` and `tools`.
chat::Chat ReadChat(FieldReader& fields);

}  // namespace sardine::api::anthropic
