#include "server/api/openai/tool_fields.h"

#include "base/status.h"
#include "server/tools/tool_prompt.h"

namespace sardine::api::openai {
namespace {

// The `function` of a tool, a call or a choice, whose `type` may be left out.
Json FunctionOf(const Json& entry, FieldReader& fields) {
  if (!entry.IsObject()) fields.Expect(entry, "an object");
  if (fields.String(entry["type"]).value_or("function") != "function") {
    fields.Refuse(entry["type"], R"(, except as "function")");
  }
  return fields.Required(entry["function"]);
}

std::string NameOf(const Json& function, FieldReader& fields) {
  return fields.String(fields.Required(function["name"])).value_or("");
}

// The name in an object that stands for one of the tools.
std::string NamedTool(const Json& entry, FieldReader& fields) {
  const Json function = FunctionOf(entry, fields);
  fields.RefuseOthers(entry, {"type", "function"});
  return NameOf(function, fields);
}

void ReadAllowedTools(const Json& value, FieldReader& fields, service::ToolChoice& choice) {
  fields.RefuseOthers(value, {"type", "allowed_tools"});
  const Json allowed = fields.Required(value["allowed_tools"]);
  fields.RefuseOthers(allowed, {"mode", "tools"});
  const std::string mode = fields.String(allowed["mode"]).value_or("auto");
  if (mode == "required") {
    choice.mode = service::ToolChoice::Mode::kRequired;
  } else if (mode != "auto") {
    fields.Expect(allowed["mode"], R"("auto" or "required")");
  }
  const Json list = fields.Required(allowed["tools"]);
  fields.Limit(list, tools::kMaxTools);
  std::vector<std::string>& names = choice.allowed.emplace();
  fields.ForEach(list, [&](const Json& entry) { names.push_back(NamedTool(entry, fields)); });
}

}  // namespace

std::vector<chat::Tool> ReadTools(FieldReader& fields) {
  std::vector<chat::Tool> tools;
  const Json list = fields.Take("tools");
  if (list.IsNull()) return tools;
  fields.Limit(list, tools::kMaxTools);
  fields.ForEach(list, [&](const Json& entry) {
    const Json function = FunctionOf(entry, fields);
    fields.RefuseOthers(entry, {"type", "function", "cache_control"});
    fields.RefuseOthers(function, {"name", "description", "parameters", "strict"});
    tools.push_back({NameOf(function, fields), fields.String(function["description"]),
                     function["parameters"].Detached(),
                     fields.Bool(function["strict"]).value_or(false),
                     Cat("tools[", tools.size(), "].function")});
  });
  return tools;
}

service::ToolChoice ReadToolChoice(FieldReader& fields) {
  service::ToolChoice choice = {.parallel = fields.Bool(fields.Take("parallel_tool_calls"))};
  const Json value = fields.Take("tool_choice");
  const std::string mode = value.IsObject() ? "auto" : value.StringOr("auto").value_or("");
  if (value["type"].StringOr("").value_or("") == "allowed_tools") {
    ReadAllowedTools(value, fields, choice);
  } else if (value.IsObject()) {
    choice.name = NamedTool(value, fields);
    fields.RefuseOthers(value["function"], {"name"});
  } else if (mode == "none") {
    choice.mode = service::ToolChoice::Mode::kNone;
  } else if (mode == "required") {
    choice.mode = service::ToolChoice::Mode::kRequired;
  } else if (mode != "auto") {
    fields.Expect(value, R"("auto", "none", "required" or an object that names a function)");
  }
  return choice;
}

std::vector<chat::ToolCall> ReadToolCalls(const Json& calls, FieldReader& fields) {
  std::vector<chat::ToolCall> read;
  if (calls.IsNull()) return read;
  fields.ForEach(calls, [&](const Json& entry) {
    const Json function = FunctionOf(entry, fields);
    // A call's other members are a client's own notes, as is the `parsed_arguments` of OpenAI's.
    fields.RefuseOthers(function, {"name", "arguments", "parsed_arguments"});
    const Json arguments = function["arguments"];
    read.push_back(
        {fields.String(entry["id"]).value_or(""), NameOf(function, fields),
         arguments.IsObject() ? arguments.Compact() : fields.String(arguments).value_or("")});
  });
  return read;
}

}  // namespace sardine::api::openai
