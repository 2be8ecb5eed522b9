// The bodies of /v1/completions and /v1/chat/completions.
#pragma once

#include <string_view>
#include <vector>

#include "server/http/fields.h"
#include "server/service/types.h"

namespace sardine::http {

struct CompletionRequest {
  bool chat = false;
  service::GenerateRequest settings;                               // With no input.
  std::vector<decltype(service::GenerateRequest::input)> prompts;  // One, for a chat.
  std::string_view max_tokens_field = "max_tokens";                // As the client spelled it.
  // Whether max_tokens is OpenAI's default, which gives way where the context has less room.
  bool default_max_tokens = false;
  bool has_tools = false;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
};

// Errors are left in `fields`.
CompletionRequest ReadCompletionRequest(Fields& fields);
CompletionRequest ReadChatRequest(Fields& fields);
// The messages, and the fields that go to the template with them.
chat::Chat ReadChat(Fields& fields);

}  // namespace sardine::http
