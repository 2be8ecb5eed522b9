// Answers each line of JSON on standard input with one on standard output. A request has a chat
// ("messages", and optionally "add_generation_prompt", "continue_final_message", "arguments") and
//
//   "template": source, "tokens": {name: text}     {"text": prompt, "typed": [[begin, end], ...]}
//   "folder": path, "allow_special_tokens": bool   {"ids": [...]}
//
// or is answered with {"error": message}.
#include <iostream>

#include "absl/strings/str_join.h"
#include "engine/text/chat/chat_template.h"
#include "engine/text/chat/prompt.h"

namespace sardine::chat {
namespace {

std::string JsonString(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    const bool plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\';
    out += plain ? std::string(1, c) : Cat("\\u", absl::Hex(c, absl::kZeroPad4));
  }
  return out + '"';
}

absl::StatusOr<Chat> ReadChat(const Json& request) {
  Chat chat = {.arguments = request["arguments"]};
  if (request.Has("add_generation_prompt")) {
    ASSIGN_OR_RETURN(chat.add_generation_prompt, request["add_generation_prompt"].Bool());
  }
  ASSIGN_OR_RETURN(chat.continue_final_message, request["continue_final_message"].BoolOr(false));
  RETURN_IF_ERROR(request["messages"].ForEach([&](const Json& fields) {
    ChatMessage& message = chat.messages.emplace_back(ChatMessage{.fields = fields});
    ASSIGN_OR_RETURN(message.role, fields["role"].String());
    if (fields["content"].IsString()) message.content = *fields["content"].String();
    return absl::OkStatus();
  }));
  return chat;
}

absl::StatusOr<std::string> Render(const Json& request, const Chat& chat) {
  ASSIGN_OR_RETURN(const std::string source, request["template"].String());
  ASSIGN_OR_RETURN(const jinja::Template parsed, jinja::Template::Parse(source));
  std::vector<NamedToken> tokens;
  RETURN_IF_ERROR(request["tokens"].ForEachMember([&](const std::string& name, const Json& text) {
    ASSIGN_OR_RETURN(tokens.emplace_back(name, "").second, text.String());
    return absl::OkStatus();
  }));
  jinja::Heap heap;
  ASSIGN_OR_RETURN(const Prompt prompt, RenderPrompt(parsed, chat, tokens, heap));
  std::string typed;
  for (const auto [begin, end] : prompt.typed) {
    typed += Cat(typed.empty() ? "[" : ",[", begin, ",", end, "]");
  }
  return Cat(R"({"text":)", JsonString(prompt.text), R"(,"typed":[)", typed, "]}");
}

absl::StatusOr<std::string> Encode(const Json& request, const Chat& chat) {
  ASSIGN_OR_RETURN(const std::string folder, request["folder"].String());
  ChatOptions options;
  ASSIGN_OR_RETURN(options.allow_special_tokens, request["allow_special_tokens"].BoolOr(false));
  ASSIGN_OR_RETURN(const auto tokenizer, text::Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(const auto loaded,
                   ChatTemplate::Load(text::TemplateSources::Read(folder), *tokenizer, options));
  ASSIGN_OR_RETURN(const auto ids, loaded->Encode(chat, INT64_MAX, nullptr));
  return Cat(R"({"ids":[)", absl::StrJoin(ids, ","), "]}");
}

absl::StatusOr<std::string> Answer(const std::string& line) {
  ASSIGN_OR_RETURN(const Json request, Json::Parse(line, "request"));
  ASSIGN_OR_RETURN(const Chat chat, ReadChat(request));
  return request.Has("template") ? Render(request, chat) : Encode(request, chat);
}

}  // namespace
}  // namespace sardine::chat

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<std::string> answer = sardine::chat::Answer(line);
    if (answer.ok()) {
      std::cout << *answer << '\n';
    } else {
      const std::string message(answer.status().message());
      std::cout << R"({"error":)" << sardine::chat::JsonString(message) << "}\n";
    }
  }
}
