#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/text/chat/jinja/stopped_clock.h"
#include "engine/text/encoding.h"

namespace sardine::chat {

// A function that the model may ask for.
struct Tool {
  std::string name;
  std::optional<std::string> description;
  Json parameters;      // The schema of its arguments. Null if it takes none.
  bool strict = false;  // Whether they must fit it even when the model is free not to call.
  std::string field;    // Where the request has it, for errors.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // As the model wrote them, which should be a JSON object.
};

struct ChatMessage {
  std::string role;
  std::optional<std::string> content;  // None for null.
  // Null, or an object whose members reach the template too, such as `name`. Its own role and
  // content are passed over.
  Json fields;
  std::vector<ToolCall> tool_calls;
};

// A conversation as it arrived, not yet checked. A template sees its tools and calls only once
// WithTools has put them into its arguments and messages.
struct Chat {
  std::vector<ChatMessage> messages;
  std::optional<bool> add_generation_prompt;  // By default true, unless the next is.
  bool continue_final_message = false;
  Json arguments;  // Null, or an object whose members become variables of the template.
  // How hard the model is to think: a word for the template, or "none" for not at all. It gives way
  // to `arguments`.
  std::optional<std::string> reasoning_effort;
  // Whether it is to think at all. It gives way likewise.
  std::optional<bool> thinks;
  std::vector<Tool> tools;
  std::shared_ptr<jinja::StoppedClock> clock;  // For a template that writes the date. May be null.
};

// A conversation as text.
struct Prompt {
  std::string text;
  std::vector<text::ByteRange> typed;  // The bytes that came from the request. Sorted and disjoint.
};

}  // namespace sardine::chat
