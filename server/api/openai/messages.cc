#include "server/api/openai/messages.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/json_writer.h"
#include "server/api/image_fields.h"
#include "server/api/openai/tool_fields.h"
#include "server/api/sampling_fields.h"
#include "server/service/checks.h"

namespace sardine::api::openai {
namespace {

// Where clients put a message's thinking: as a string, or as a list of parts that repeats it.
constexpr std::string_view kThinkingTexts[] = {"reasoning_content", "reasoning", "thinking"};
constexpr std::string_view kThinkingLists[] = {"thinking_blocks", "reasoning_details"};
// Members that templates read as text.
constexpr std::string_view kTextMembers[] = {"name",     "tool_call_id", "refusal",
                                             "thinking", "reasoning",    "reasoning_content"};
// Members that hold something for the model, or ask something of it, which we cannot give it.
constexpr std::string_view kUnservedMembers[] = {
    "attachments",   "audio",     "audios", "documents",      "files",
    "function_call", "functions", "image",  "images",         "partial",
    "prefix",        "tools",     "video",  "tool_responses", "videos"};

bool IsAmong(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

// It makes no error, which would search the body.
std::string TextOrNothing(const Json& value) { return value.IsString() ? *value.String() : ""; }

void AppendLine(std::string_view line, std::optional<std::string>& text) {
  text ? text->append("\n").append(line) : text.emplace(line);
}

// A part of thinking has its text under one of several names, as a string or as text parts. One
// that is encrypted has none.
void ReadThinkingPart(const Json& part, FieldReader& fields, std::optional<std::string>& thinking) {
  for (const char* key : {"thinking", "reasoning", "text", "content", "summary"}) {
    const Json value = part[key];
    if (value.IsNull() || (value.IsArray() && value.size() == 0)) continue;
    if (!value.IsArray()) return AppendLine(fields.String(value).value_or(""), thinking);
    return fields.ForEach(value, [&](const Json& inner) {
      AppendLine(fields.String(fields.Required(inner["text"])).value_or(""), thinking);
    });
  }
}

struct MessageContent {
  chat::ContentBuilder parts;
  std::optional<std::string> thinking;
};

// A part's type says what it is, so its other members are a client's own notes.
MessageContent ReadContent(const Json& content, size_t message, bool may_think,
                           FieldReader& fields) {
  MessageContent read;
  if (content.IsString()) read.parts.AddText(*content.String());
  if (content.IsNull() || content.IsString()) return read;
  if (!content.IsArray()) fields.Expect(content, "a string or an array of parts");
  int64_t index = -1;
  fields.ForEach(content, [&](const Json& part) {
    ++index;
    if (!part.IsObject()) fields.Expect(part, "an object");
    const std::string type = fields.String(fields.Required(part["type"])).value_or("");
    if (type == "text" || type == "input_text" || type == "output_text" || type == "refusal") {
      const Json text = fields.Required(part[type == "refusal" ? "refusal" : "text"]);
      read.parts.AddText(fields.String(text).value_or(""));
    } else if (type == "image_url" || type == "input_image") {
      read.parts.AddImage(
          ReadImagePart(part, Cat("messages[", message, "].content[", index, "]"), fields));
    } else if (type == "thinking" || type == "redacted_thinking" || type == "reasoning" ||
               type == "reasoning_text") {
      if (!may_think) fields.Refuse(part, ": only an assistant's message has thinking");
      ReadThinkingPart(part, fields, read.thinking);
    } else {
      fields.RefuseType(part, R"("text" or "image_url")");
    }
  });
  return read;
}

// What `reasoning_content` is to be, if the message has thinking other than in a string member.
std::optional<std::string> ThinkingOfParts(const Json& message, std::optional<std::string> parts,
                                           FieldReader& fields) {
  for (const std::string_view key : kThinkingTexts) {
    std::optional<std::string> own = TextOrNothing(message[key]);
    if (own->empty()) continue;
    if (!parts || parts == own) return std::nullopt;
    AppendLine(*parts, own);
    return own;
  }
  for (const std::string_view key : kThinkingLists) {
    if (parts || !message[key].IsArray()) continue;
    fields.ForEach(message[key], [&](const Json& part) { ReadThinkingPart(part, fields, parts); });
  }
  return parts;
}

// A message's other strings, such as its name, for the template. They are copied since a template
// would take a member that is null, as clients send `tool_calls`, for one that is there. What is no
// string is a client's own note, such as an index or usage, unless it is listed above.
Json ReadOtherMembers(const Json& message, const std::optional<std::string>& thinking,
                      FieldReader& fields) {
  // `parsed` is what OpenAI's client made of the content.
  constexpr std::string_view kNotCopied[] = {"role", "content", "tool_calls", "cache_control",
                                             "parsed"};
  JsonWriter copy;
  bool any = thinking.has_value();
  copy.BeginObject();
  fields.Check(message.ForEachMember([&](const std::string& key, const Json& value) {
    const bool empty = value.IsNull() || (value.IsArray() && value.size() == 0) ||
                       (value.IsBool() && !*value.Bool());
    if (empty || IsAmong(kNotCopied, key)) return absl::OkStatus();
    if (value.IsString()) {
      if (!thinking || !IsAmong(kThinkingTexts, key)) copy.Key(key).String(*value.String());
      any = true;
    } else if (IsAmong(kTextMembers, key)) {
      fields.Expect(value, "a string");
    } else if (IsAmong(kUnservedMembers, key)) {
      fields.Refuse(value, value.IsBool() ? "; use continue_final_message" : "");
    }
    return absl::OkStatus();
  }));
  if (thinking) copy.Key("reasoning_content").String(*thinking);
  return any ? Json::Parse(copy.EndObject().Take(), "message").value() : Json();
}

chat::ChatMessage ReadMessage(const Json& message, size_t index, FieldReader& fields) {
  std::string role = fields.String(fields.Required(message["role"])).value_or("");
  const bool assistant = role == "assistant";
  MessageContent content = ReadContent(message["content"], index, assistant, fields);
  const std::optional<std::string> thinking =
      ThinkingOfParts(message, std::move(content.thinking), fields);
  // Null, which a reply may have had, is empty: most templates fail on anything but a string.
  chat::ChatMessage read = content.parts.Take(std::move(role));
  // A model that declined to answer said so in `refusal`, which a part may repeat.
  const Json refusal = message["refusal"];
  if (const std::string why = TextOrNothing(refusal); why != read.content)
    read.Append("", {.content = why});
  read.fields = ReadOtherMembers(message, thinking, fields);
  read.tool_calls = ReadToolCalls(message["tool_calls"], fields);
  const auto has_text = [&](std::string_view key) { return message[key].IsString(); };
  const bool needs_none = assistant && (refusal.IsString() || !read.tool_calls.empty() ||
                                        thinking || std::ranges::any_of(kThinkingTexts, has_text));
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
    chat.messages.push_back(ReadMessage(message, chat.messages.size(), fields));
  });
  chat.add_generation_prompt = fields.Bool(fields.Take("add_generation_prompt"));
  chat.continue_final_message = fields.Bool(fields.Take("continue_final_message")).value_or(false);
  chat.arguments = ReadTemplateArguments(fields);
  chat.reasoning_effort = fields.String(fields.Take("reasoning_effort"));
  chat.tools = ReadTools(fields);
  fields.RefuseUnless({{"add_special_tokens", "false"}});
  return chat;
}

}  // namespace sardine::api::openai
