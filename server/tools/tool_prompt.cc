#include "server/tools/tool_prompt.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/call_id.h"
#include "server/tools/call_writer.h"

namespace sardine::tools {
namespace {

constexpr std::string_view kBeforeTools = "You can call these tools, one to a line:\n<tools>\n";
constexpr std::string_view kAfterTools =
    "</tools>\nTo call one, write its name and its arguments like this:\n<tool_call>\n"
    "{\"name\": \"the_name\", \"arguments\": {\"a_parameter\": \"its value\"}}\n</tool_call>\n"
    "Its result will come in <tool_response>.";

// None needs an escape in JSON, so a name reads the same in a prompt and in a reply.
bool IsNameChar(char c) {
  return absl::ascii_isalnum(c) || std::string_view("_-.:/").find(c) != std::string_view::npos;
}

// With `whole`, what the tool lacks is written as empty.
void WriteFunction(const chat::Tool& tool, bool whole, JsonWriter& json) {
  json.BeginObject().Key("name").String(tool.name);
  if (tool.description || whole) json.Key("description").String(tool.description.value_or(""));
  if (!tool.parameters.IsNull()) {
    json.Key("parameters").Value(tool.parameters);
  } else if (whole) {
    json.Key("parameters").BeginObject().Key("type").String("object");
    json.Key("properties").BeginObject().EndObject().EndObject();
  }
  json.EndObject();
}

absl::Status ListInArguments(chat::Chat& chat, bool whole) {
  JsonWriter json;
  json.BeginObject().MembersOf(chat.arguments).Key("tools").BeginArray();
  for (const chat::Tool& tool : chat.tools) {
    WriteFunction(tool, whole, json.BeginObject().Key("type").String("function").Key("function"));
    json.EndObject();
  }
  ASSIGN_OR_RETURN(chat.arguments, Json::Parse(json.EndArray().EndObject().Take(), "tools"));
  return absl::OkStatus();
}

void ListInMessages(chat::Chat& chat, bool takes_system) {
  std::string list(kBeforeTools);
  for (const chat::Tool& tool : chat.tools) {
    JsonWriter json;
    WriteFunction(tool, /*whole=*/false, json);
    list += json.Take() + '\n';
  }
  list += kAfterTools;
  chat::ChatMessage& first = chat.messages.front();
  if (first.role == "system" || first.role == "developer") {
    first.content = Cat(first.content.value_or(""), "\n\n", list);
  } else if (takes_system) {
    chat.messages.insert(chat.messages.begin(), {"system", list});
  } else {
    first.Prepend(list + "\n\n");
  }
}

// Most templates want an object. What a model wrote that is none goes back to it as a string.
void WriteArguments(const chat::ToolCall& call, const TemplateTraits& traits, JsonWriter& json) {
  const absl::StatusOr<Json> parsed = Json::Parse(call.arguments, "arguments");
  parsed.ok() && parsed->IsObject() && !traits.needs_arguments_as_text
      ? json.Value(*parsed)
      : json.String(call.arguments);
}

absl::Status PutCallsInFields(chat::ChatMessage& message, const TemplateTraits& traits) {
  const Json answered = message.fields["tool_call_id"];
  if (message.tool_calls.empty() && !answered.IsString()) return absl::OkStatus();
  JsonWriter json;
  json.BeginObject().MembersOf(message.fields);
  // Of a key that is repeated, the last value counts.
  if (answered.IsString())
    json.Key("tool_call_id").String(AcceptedCallId(traits, *answered.String()));
  if (!message.tool_calls.empty()) {
    json.Key("tool_calls").BeginArray();
    for (const chat::ToolCall& call : std::exchange(message.tool_calls, {})) {
      json.BeginObject().Key("id").String(AcceptedCallId(traits, call.id));
      json.Key("type").String("function").Key("function").BeginObject();
      WriteArguments(call, traits, json.Key("name").String(call.name).Key("arguments"));
      json.EndObject().EndObject();
    }
    json.EndArray();
  }
  ASSIGN_OR_RETURN(message.fields, Json::Parse(json.EndObject().Take(), "tool_calls"));
  return absl::OkStatus();
}

void AddLine(std::string_view line, chat::ChatMessage& message) {
  std::string& content = message.content ? *message.content : message.content.emplace();
  if (!content.empty()) content += '\n';
  content += line;
}

bool HasCalls(const chat::ChatMessage& message) { return !message.tool_calls.empty(); }

}  // namespace

absl::Status CheckTools(const std::vector<chat::Tool>& tools) {
  if (tools.size() > kMaxTools) {
    return InvalidField(Field("tools"), " has ", tools.size(), " entries; the limit is ",
                        kMaxTools);
  }
  std::set<std::string_view> names;
  for (const chat::Tool& tool : tools) {
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
        !std::ranges::all_of(tool.name, IsNameChar)) {
      return InvalidField(FieldOf(tool).Member("name"), " must have 1 to ", kMaxToolNameBytes,
                          " of the characters A-Z a-z 0-9 _ - . : /, not ", Quote(tool.name));
    }
    if (!names.insert(tool.name).second) {
      return InvalidField(FieldOf(tool).Member("name"), " is that of an earlier tool, ",
                          Quote(tool.name));
    }
    const Json& schema = tool.parameters;
    if (!schema.IsNull() &&
        (!schema.IsObject() || schema["type"].StringOr("object").value_or("") != "object")) {
      return InvalidField(FieldOf(tool).Member("parameters"),
                          " must be the schema of an object, not ", schema.Brief());
    }
  }
  return absl::OkStatus();
}

void PutResultsInContent(std::vector<chat::ChatMessage>& messages) {
  bool after_result = false;
  for (chat::ChatMessage& message : std::exchange(messages, {})) {
    const bool result = message.role == "tool";
    if (result) {
      message = {.role = "user",
                 .content = Cat(message.content.value_or(""), "\n</tool_response>"),
                 .seams = std::move(message.seams)};
      message.Prepend("<tool_response>\n");
    }
    if (std::exchange(after_result, result) && message.role == "user") {
      messages.back().Append("\n", message);
    } else {
      messages.push_back(std::move(message));
    }
  }
}

absl::StatusOr<chat::Chat> WithTools(chat::Chat chat, const ChatSyntax& syntax) {
  if (chat.tools.empty() && std::ranges::none_of(chat.messages, HasCalls)) return chat;
  const TemplateTraits& traits = syntax.traits;
  if (!chat.tools.empty() && !chat.arguments["tools"].IsNull()) {
    return InvalidField(Field("template_arguments"), " cannot replace \"tools\"");
  }
  if (!WritesCalls(chat, traits)) {
    for (chat::ChatMessage& message : chat.messages) {
      if (HasCalls(message)) {
        AddLine(WriteCalls(std::exchange(message.tool_calls, {}), syntax.calls), message);
      }
    }
    if (!traits.lists_tools || !traits.takes_results || chat.tools.empty()) {
      PutResultsInContent(chat.messages);
    }
  }
  if (!traits.lists_tools && !chat.tools.empty() && !chat.messages.empty()) {
    ListInMessages(chat, traits.takes_system);
    chat.tools.clear();
  }
  return InVariables(std::move(chat), traits);
}

absl::StatusOr<chat::Chat> InVariables(chat::Chat chat, const TemplateTraits& traits) {
  for (chat::ChatMessage& message : chat.messages) {
    RETURN_IF_ERROR(PutCallsInFields(message, traits));
  }
  if (chat.tools.empty()) return chat;
  RETURN_IF_ERROR(Blame(Field("tools"), ListInArguments(chat, traits.needs_whole_tools)));
  chat.tools.clear();
  return chat;
}

}  // namespace sardine::tools
