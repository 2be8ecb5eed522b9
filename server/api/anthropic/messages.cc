#include "server/api/anthropic/messages.h"

#include <set>

#include "server/api/anthropic/message_reader.h"
#include "server/api/anthropic/message_writer.h"
#include "server/api/errors.h"
#include "server/api/sampling_fields.h"
#include "server/service/checks.h"
#include "server/service/tokenize_job.h"

namespace sardine::api::anthropic {
namespace {

// What both routes take.
struct Prompted {
  chat::Chat chat;
  service::GenerateRequest settings;
  bool omits_thinking = false;
};

service::ToolChoice ReadToolChoice(const Json& value, FieldReader& fields) {
  using Mode = service::ToolChoice::Mode;
  service::ToolChoice choice;
  if (value.IsNull()) return choice;
  fields.RefuseOthers(value, {"type", "name", "disable_parallel_tool_use"});
  const auto type = fields.OneOf(fields.Required(value["type"]), {"auto", "any", "tool", "none"});
  if (type == "any") choice.mode = Mode::kRequired;
  if (type == "none") choice.mode = Mode::kNone;
  if (type == "tool") {
    choice.name = fields.RequiredString(value["name"]);
  } else if (!value["name"].IsNull()) {
    fields.Refuse(value["name"], R"( unless the type is "tool")");
  }
  if (const auto one = fields.Bool(value["disable_parallel_tool_use"])) choice.parallel = !*one;
  return choice;
}

void ReadFormat(const Json& format, const std::string& path, FieldReader& fields, Prompted& out) {
  if (format.IsNull()) return;
  if (out.settings.format) fields.Refuse(format, " together with output_config.format");
  fields.RefuseOthers(format, {"type", "schema"});
  fields.OneOf(fields.Required(format["type"]), {"json_schema"});
  out.settings.format = grammar::ResponseFormat::Schema(
      fields.Required(format["schema"]).Detached(), path + ".schema");
}

void ReadOutputConfig(const Json& config, FieldReader& fields, Prompted& out) {
  fields.RefuseOthers(config, {"effort", "format"});
  // One that a message has set came later.
  if (auto effort = fields.String(config["effort"]); !out.chat.reasoning_effort) {
    out.chat.reasoning_effort = std::move(effort);
  }
  ReadFormat(config["format"], "output_config.format", fields, out);
}

void ReadThinking(const Json& thinking, FieldReader& fields, Prompted& out) {
  if (thinking.IsNull()) return;
  fields.RefuseOthers(thinking, {"type", "budget_tokens", "display"});
  const auto type =
      fields.OneOf(fields.Required(thinking["type"]), {"enabled", "adaptive", "disabled"});
  out.chat.thinks = type != "disabled";
  // The effort is that of the whole reply there, and would turn thinking back on here.
  if (type == "disabled") out.chat.reasoning_effort.reset();
  out.settings.max_thinking_tokens = fields.Int(thinking["budget_tokens"]);
  out.omits_thinking = fields.OneOf(thinking["display"], {"summarized", "omitted"}) == "omitted";
}

// An edit that clears old turns only saves tokens, so a reply without it is no less right.
void CheckContextManagement(const Json& management, FieldReader& fields) {
  fields.RefuseOthers(management, {"edits"});
  if (management["edits"].IsNull()) return;
  fields.ForEach(management["edits"], [&](const Json& edit) {
    if (!fields.RequiredString(edit["type"]).starts_with("clear_")) {
      fields.RefuseType(edit, R"(one that starts with "clear_")");
    }
  });
}

Prompted ReadPrompted(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"chat", "messages"},
                         {"stop", "stop_sequences"},
                         {"max_thinking_tokens", "thinking.budget_tokens"},
                         {"reasoning_effort", "output_config.effort"},
                         {"template_arguments", "chat_template_kwargs"},
                         {".parameters", ".input_schema"}};
  Prompted prompted = {ReadChat(fields)};
  prompted.chat.arguments = ReadTemplateArguments(fields);
  prompted.settings.tool_choice = ReadToolChoice(fields.Take("tool_choice"), fields);
  ReadOutputConfig(fields.Take("output_config"), fields, prompted);
  ReadFormat(fields.Take("output_format"), "output_format", fields, prompted);
  ReadThinking(fields.Take("thinking"), fields, prompted);
  CheckContextManagement(fields.Take("context_management"), fields);
  fields.Ignore({"metadata", "cache_control", "service_tier", "speed", "inference_geo"});
  fields.RefuseUnless({{"mcp_servers", "[]"}});
  return prompted;
}

std::set<std::string> ReadEagerTools(FieldReader& fields) {
  std::set<std::string> names;
  const Json tools = fields.Take("tools");
  if (tools.IsNull() || !fields.ok()) return names;
  fields.ForEach(tools, [&](const Json& tool) {
    if (fields.Bool(tool["eager_input_streaming"]).value_or(false)) {
      names.insert(fields.RequiredString(tool["name"]));
    }
  });
  return names;
}

const char* ErrorType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

std::string ErrorBody(const http::HttpError& error) {
  JsonWriter json;
  json.BeginObject().Key("type").String("error").Key("error").BeginObject();
  json.Key("type").String(ErrorType(error.status)).Key("message");
  // Claude Code reads the two numbers from these words, and then shortens the conversation.
  json.String(error.overflow ? Cat("prompt is too long: ", error.overflow->tokens, " tokens > ",
                                   error.overflow->limit, " maximum")
                             : error.message);
  // Anthropic's tool runner asks for a thread, and on this code sends whole conversations instead.
  if (error.param == "thread") {
    json.Key("details").BeginObject().Key("error_code").String("thread_unsupported_request");
    json.EndObject();
  }
  return json.EndObject().EndObject().Take();
}

std::string ErrorEvent(const http::HttpError& error) {
  return NamedEvent("error", ErrorBody(error));
}

}  // namespace

void Messages(FieldReader& fields, RequestContext& context) {
  Prompted prompted = ReadPrompted(fields, context);
  Generation generation = {std::move(prompted.settings)};
  service::GenerateRequest& settings = generation.settings;
  ReadSamplingFields(fields, settings);
  settings.max_tokens = fields.Int(fields.Required(fields.Take("max_tokens")));
  settings.clamp_max_tokens = true;
  settings.stop = fields.Strings(fields.Take("stop_sequences"), service::kMaxStops);
  generation.stream = fields.Bool(fields.Take("stream")).value_or(false);
  std::set<std::string> eager_tools = ReadEagerTools(fields);
  if (!context.Accept(fields)) return;

  generation.prompts.emplace_back(std::move(prompted.chat));
  auto writer = std::make_unique<MessageWriter>("msg_" + context.id, *context.choice, generation,
                                                prompted.omits_thinking, std::move(eager_tools));
  Generate(std::move(generation), std::move(writer), context);
}

void CountTokens(FieldReader& fields, RequestContext& context) {
  service::TokenizeRequest request = {ReadPrompted(fields, context).chat};
  if (!context.Accept(fields)) return;
  using Ids = std::vector<int32_t>;
  context.Run<service::TokenizeJob>(
      std::move(request), [](const Ids&) { return 0; },
      [](const Ids& ids) {
        return JsonWriter()
            .BeginObject()
            .Key("input_tokens")
            .Int(std::ssize(ids))
            .EndObject()
            .Take();
      });
}

http::ErrorFormat Errors() { return {ErrorBody, ErrorEvent}; }

}  // namespace sardine::api::anthropic
