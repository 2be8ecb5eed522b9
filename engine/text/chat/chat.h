#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/files/json.h"

namespace sardine {

struct ChatMessage {
  std::string role;
  std::optional<std::string> content;  // None for null.
  // Null, or an object whose members reach the template too, such as `name`. Its own role and
  // content are passed over.
  Json fields;
};

// A conversation as it arrived, not yet checked.
struct Chat {
  std::vector<ChatMessage> messages;
  std::optional<bool> add_generation_prompt;  // By default true, unless the next is.
  bool continue_final_message = false;
  Json arguments;  // Null, or an object whose members become variables of the template.
};

}  // namespace sardine
