#include "server/api/openai/messages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json_writer.h"
#include "server/api/openai/tool_fields.h"
#include "server/service/checks.h"

namespace sardine::api::openai {
namespace {

// Null, which a reply may have had, is empty: most templates fail on anything but a string.
std::string ReadContent(const Json& content, FieldReader& fields) {
  if (content.IsNull() || content.IsString()) return fields.String(content).value_or("");
  if (!content.IsArray()) fields.Expect(content, "a string or an array of parts");
  std::string text;
  const char* separator = "";
  fields.ForEach(content, [&](const Json& part) {
    if (!part.IsObject()) fields.Expect(part, "an object");
    if (fields.String(fields.Required(part["type"])) != "text") {
      fields.Refuse(part, Cat(R"(: its type must be "text", not )", part["type"].Brief()));
    }
    fields.RefuseOthers(
        part, {"type", "text", "annotations", "cache_control", "prompt_cache_breakpoint"});
    text += std::exchange(separator, "\n");
    text += fields.String(fields.Required(part["text"])).value_or("");
  });
  return text;
}

// A message's other strings, such as its name, for the template. They are copied since a template
// would take a member that is null, as clients send `tool_calls`, for one that is there.
Json ReadOtherMembers(const Json& message, FieldReader& fields) {
  // `parsed` is what OpenAI's client made of the content.
  constexpr std::string_view kNotCopied[] = {"role", "content", "tool_calls", "cache_control",
                                             "parsed"};
  JsonWriter copy;
  bool any = false;
  copy.BeginObject();
  fields.Check(message.ForEachMember([&](const std::string& key, const Json& value) {
    const bool empty = value.IsNull() || (value.IsArray() && value.size() == 0);
    if (empty || std::ranges::count(kNotCopied, key) > 0) return absl::OkStatus();
    if (value.IsString()) {
      copy.Key(key).String(*value.String());
      any = true;
    } else {
      fields.Refuse(value);
    }
    return absl::OkStatus();
  }));
  return any ? Json::Parse(copy.EndObject().Take(), "message").value() : Json();
}

chat::ChatMessage ReadMessage(const Json& message, FieldReader& fields) {
  // A model that declined to answer said so in `refusal`.
  const bool declined = message["refusal"].IsString();
  chat::ChatMessage read = {fields.String(fields.Required(message["role"])).value_or(""),
                            ReadContent(message["content"], fields),
                            ReadOtherMembers(message, fields),
                            ReadToolCalls(message["tool_calls"], fields)};
  if (declined) read.content = read.content.value_or("") + *message["refusal"].String();
  const auto has_text = [&](const char* key) { return message[key].IsString(); };
  const bool needs_none =
      read.role == "assistant" &&
      (declined || !read.tool_calls.empty() ||
       std::ranges::any_of(std::array{"reasoning_content", "reasoning", "thinking"}, has_text));
  if (!needs_none && !message.Has("content")) fields.Required(message["content"]);
  return read;
}

}  // namespace

chat::Chat ReadChat(FieldReader& fields, FieldNames& names) {
  names.insert({{"chat", "messages"}, {"template_arguments", "chat_template_kwargs"}});
  chat::Chat chat;
  const Json messages = fields.Required(fields.Take("messages"));
  fields.Limit(messages, service::kMaxMessages);
  fields.ForEach(messages, [&](const Json& message) {
    if (!message.IsObject()) return fields.Expect(message, "an object");
    chat.messages.push_back(ReadMessage(message, fields));
  });
  chat.add_generation_prompt = fields.Bool(fields.Take("add_generation_prompt"));
  chat.continue_final_message = fields.Bool(fields.Take("continue_final_message")).value_or(false);
  if (const Json arguments = fields.Take("chat_template_kwargs"); !arguments.IsNull()) {
    if (!arguments.IsObject()) fields.Expect(arguments, "an object");
    chat.arguments = arguments.Detached();
  }
  chat.tools = ReadTools(fields);
  fields.RefuseUnless({{"add_special_tokens", "false"}});
  return chat;
}

}  // namespace sardine::api::openai
