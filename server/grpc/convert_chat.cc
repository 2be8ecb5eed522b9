#include "server/grpc/convert_chat.h"

#include "base/json_writer.h"
#include "base/status.h"
#include "server/images/inline_file.h"
#include "server/service/checks.h"

namespace sardine::rpc {
namespace {

// It is parsed on gRPC's threads, and takes many times its size once it is.
constexpr int64_t kMaxJsonBytes = 1 << 20;

absl::StatusOr<Json> ParseField(const std::string& text, const std::string& field) {
  RETURN_IF_ERROR(service::CheckCount(Field::AsSent(field), text.size(), kMaxJsonBytes, "bytes"));
  return Json::Parse(text, field);
}

absl::StatusOr<chat::Image> TakeImage(v1::Chat::Part& part) {
  if (part.has_image_url()) return images::FromUrl(part.image_url());
  if (!part.has_image()) return Invalid("needs text, image or image_url");
  return chat::Image{std::make_shared<const std::string>(std::move(*part.mutable_image()))};
}

absl::StatusOr<chat::ChatMessage> TakeContent(v1::Chat::Message& message, size_t index) {
  if (message.parts().empty()) {
    if (message.role() == "user" && !message.has_content()) {
      return Invalid("chat.messages[", index, "].content is required");
    }
    return chat::ChatMessage{std::move(*message.mutable_role()),
                             std::move(*message.mutable_content())};
  }
  if (!message.content().empty()) {
    return Invalid("chat.messages[", index, "] cannot have both content and parts");
  }
  chat::ContentBuilder content;
  for (int i = 0; i < message.parts_size(); ++i) {
    v1::Chat::Part& part = *message.mutable_parts(i);
    if (part.has_text()) {
      content.AddText(std::move(*part.mutable_text()));
      continue;
    }
    std::string field = Cat("chat.messages[", index, "].parts[", i, "]");
    absl::StatusOr<chat::Image> image = TakeImage(part);
    if (!image.ok()) return InvalidField(Field::AsSent(field), " ", image.status().message());
    image->field = std::move(field);
    content.AddImage(*std::move(image));
  }
  return content.Take(std::move(*message.mutable_role()));
}

absl::StatusOr<chat::ChatMessage> TakeMessage(v1::Chat::Message& message, size_t index) {
  ASSIGN_OR_RETURN(chat::ChatMessage out, TakeContent(message, index));
  for (v1::ToolCall& call : *message.mutable_tool_calls()) {
    out.tool_calls.push_back({std::move(*call.mutable_id()), std::move(*call.mutable_name()),
                              std::move(*call.mutable_arguments())});
  }
  const std::string& id = message.tool_call_id();
  const std::string& reasoning = message.reasoning_content();
  if (id.empty() && reasoning.empty() && message.name().empty()) return out;
  JsonWriter json;
  json.BeginObject();
  if (!message.name().empty()) json.Key("name").String(message.name());
  if (!id.empty()) json.Key("tool_call_id").String(id);
  if (!reasoning.empty()) json.Key("reasoning_content").String(reasoning);
  out.fields = Json::Parse(json.EndObject().Take(), "message").value();
  return out;
}

absl::StatusOr<std::vector<chat::Tool>> ToolsOf(const v1::Chat& chat) {
  size_t bytes = 0;
  for (const v1::Tool& tool : chat.tools()) bytes += tool.parameters().size();
  RETURN_IF_ERROR(service::CheckCount(Field::AsSent("chat.tools"), bytes, kMaxJsonBytes,
                                      "bytes of parameters"));
  std::vector<chat::Tool> tools;
  for (const v1::Tool& tool : chat.tools()) {
    chat::Tool out = {tool.name(), {}, {}, tool.strict(), Cat("chat.tools[", tools.size(), "]")};
    if (!tool.description().empty()) out.description = tool.description();
    if (!tool.parameters().empty()) {
      ASSIGN_OR_RETURN(out.parameters, ParseField(tool.parameters(), out.field + ".parameters"));
    }
    tools.push_back(std::move(out));
  }
  return tools;
}

}  // namespace

absl::StatusOr<chat::Chat> FromProto(v1::Chat chat) {
  chat::Chat out = {.continue_final_message = chat.continue_final_message()};
  if (chat.has_add_generation_prompt()) out.add_generation_prompt = chat.add_generation_prompt();
  if (!chat.reasoning_effort().empty()) out.reasoning_effort = chat.reasoning_effort();
  for (v1::Chat::Message& message : *chat.mutable_messages()) {
    ASSIGN_OR_RETURN(chat::ChatMessage taken, TakeMessage(message, out.messages.size()));
    out.messages.push_back(std::move(taken));
  }
  ASSIGN_OR_RETURN(out.tools, ToolsOf(chat));
  if (chat.template_arguments().empty()) return out;
  constexpr char kField[] = "chat.template_arguments";
  ASSIGN_OR_RETURN(out.arguments, ParseField(chat.template_arguments(), kField));
  if (!out.arguments.IsObject()) return Invalid(kField, " must be a JSON object");
  return out;
}

absl::StatusOr<grammar::ResponseFormat> FromProto(v1::Constraint constraint) {
  if (constraint.has_json_schema()) {
    constexpr char kField[] = "constraint.json_schema";
    ASSIGN_OR_RETURN(Json schema, ParseField(constraint.json_schema(), kField));
    return grammar::ResponseFormat::Schema(std::move(schema), kField);
  }
  if (constraint.json_object()) return grammar::ResponseFormat::AnyObject();
  if (constraint.has_regex()) {
    return grammar::ResponseFormat::Regex(std::move(*constraint.mutable_regex()),
                                          "constraint.regex");
  }
  if (!constraint.has_choices()) {
    return Invalid("constraint needs json_schema, json_object, regex or choices");
  }
  auto& texts = *constraint.mutable_choices()->mutable_texts();
  return service::ChoiceOfTexts(
      Field::AsSent("constraint.choices"),
      {std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())});
}

absl::StatusOr<service::ToolChoice> FromProto(const v1::ToolChoice& choice) {
  if (!v1::ToolChoice::Mode_IsValid(choice.mode())) {
    return Invalid("tool_choice.mode is not a known mode: ", static_cast<int>(choice.mode()));
  }
  service::ToolChoice out;
  if (choice.has_parallel()) out.parallel = choice.parallel();
  if (choice.mode() == v1::ToolChoice::MODE_NONE) out.mode = service::ToolChoice::Mode::kNone;
  if (choice.mode() == v1::ToolChoice::MODE_REQUIRED)
    out.mode = service::ToolChoice::Mode::kRequired;
  if (!choice.name().empty()) out.name = choice.name();
  if (!choice.allowed().empty())
    out.allowed.emplace(choice.allowed().begin(), choice.allowed().end());
  return out;
}

void SetParts(const tools::ReplyParts& parts, v1::Choice& out) {
  out.set_text(parts.text);
  if (!parts.reasoning.empty()) out.set_reasoning_content(parts.reasoning);
  for (const tools::CallDelta& call : parts.calls) {
    v1::ToolCall& entry = *out.add_tool_calls();
    entry.set_index(call.index);
    entry.set_id(call.id);
    entry.set_name(call.name);
    entry.set_arguments(call.arguments);
  }
}

}  // namespace sardine::rpc
