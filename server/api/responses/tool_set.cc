#include "server/api/responses/tool_set.h"

#include <algorithm>
#include <utility>

#include "base/json_writer.h"
#include "server/service/checks.h"
#include "server/tools/tool_prompt.h"

namespace sardine::api::responses {
namespace {

constexpr char kCustomArgument[] = "input";

void AddParagraph(std::string_view text, bool first, std::optional<std::string>& description) {
  const std::string own = description.value_or("");
  description = own.empty() ? std::string(text)
                : first     ? Cat(text, "\n\n", own)
                            : Cat(own, "\n\n", text);
}

// A regular expression is enforced. A Lark grammar is only shown to the model.
void ReadCustomFormat(const Json& format, FieldReader& fields, chat::Tool& tool) {
  fields.RefuseOthers(format, {"type", "syntax", "definition"});
  JsonWriter schema;
  schema.BeginObject().Key("type").String("object").Key("properties").BeginObject();
  schema.Key(kCustomArgument).BeginObject().Key("type").String("string");
  if (fields.OneOf(format["type"], {"text", "grammar"}) == "grammar") {
    const std::string definition = fields.RequiredString(format["definition"]);
    tool.strict = fields.OneOf(fields.Required(format["syntax"]), {"lark", "regex"}) == "regex";
    if (tool.strict) {
      schema.Key("pattern").String(Cat("^(?:", definition, ")$"));
    } else {
      AddParagraph(Cat("The input must follow this Lark grammar:\n", definition), /*first=*/false,
                   tool.description);
    }
  }
  schema.EndObject().EndObject().Key("required").BeginArray().String(kCustomArgument).EndArray();
  tool.parameters = Json::Parse(schema.EndObject().Take(), "parameters").value();
}

bool IsCallable(const Json& type) {
  const std::string word = type.StringOr("").value_or("");
  return word == "function" || word == "custom";
}

std::string ChosenName(const Json& choice, FieldReader& fields) {
  if (!choice.IsObject()) fields.Expect(choice, "an object");
  if (!IsCallable(choice["type"])) fields.RefuseType(choice, R"("function" or "custom")");
  fields.RefuseOthers(choice, {"type", "name", "namespace"});
  return Callee{.name = fields.RequiredString(choice["name"]),
                .space = fields.String(choice["namespace"]).value_or("")}
      .FullName();
}

}  // namespace

// `functions` is the namespace of the tools that have none.
std::string Callee::FullName() const {
  return space.empty() || space == "functions" ? name : Cat(space, ".", name);
}

std::string CustomArguments(std::string_view input) {
  return JsonWriter().BeginObject().Key(kCustomArgument).String(input).EndObject().Take();
}

// What the model wrote in any other shape goes to the tool as it is.
std::string CustomInput(const std::string& arguments) {
  const Json parsed = Json::Parse(arguments, "arguments").value_or(Json());
  return parsed[kCustomArgument].IsString() ? *parsed[kCustomArgument].String() : arguments;
}

bool IsSkipped(const Json& tool) {
  const std::string type = tool["type"].StringOr("").value_or("");
  return type.starts_with("web_search") ||
         (type == kSearchName && tool["execution"].StringOr("").value_or("") != "client");
}

std::vector<std::string> ToolSet::Read(const Json& list, const std::string& path,
                                       FieldReader& fields) {
  const size_t before = entries_.size();
  int64_t index = 0;
  fields.Limit(list, tools::kMaxTools);
  fields.ForEach(list, [&](const Json& tool) {
    const std::string own_path = Cat(path, "[", index++, "]");
    if (!tool.IsObject()) return fields.Expect(tool, "an object");
    const std::string type = fields.RequiredString(tool["type"]);
    if (IsSkipped(tool)) return;
    if (type == "namespace") return ReadNamespace(tool, own_path, fields);
    if (type == kSearchName) {
      return ReadFunction(tool, {Callee::Kind::kSearch, kSearchName}, own_path, fields);
    }
    if (!IsCallable(tool["type"])) {
      return fields.RefuseType(tool, R"("function", "custom" or "namespace")");
    }
    ReadFunction(tool, {}, own_path, fields);
  });
  std::vector<std::string> names;
  for (size_t i = before; i < entries_.size(); ++i) names.push_back(entries_[i].tool.name);
  return names;
}

void ToolSet::ReadNamespace(const Json& group, const std::string& path, FieldReader& fields) {
  fields.RefuseOthers(group, {"type", "name", "description", "tools"});
  const std::string space = fields.RequiredString(group["name"]);
  if (space.size() > tools::kMaxToolNameBytes) {
    fields.Expect(group["name"], Cat("at most ", tools::kMaxToolNameBytes, " bytes long"));
  }
  const size_t first = entries_.size();
  fields.ForEach(fields.Required(group["tools"]), [&](const Json& tool) {
    if (!IsCallable(tool["type"])) return fields.RefuseType(tool, R"("function" or "custom")");
    ReadFunction(tool, {.space = space}, Cat(path, ".tools[", entries_.size() - first, "]"),
                 fields);
  });
  // Templates know no groups, so the group is described once, with its first tool.
  const std::string about = fields.String(group["description"]).value_or("");
  if (!about.empty() && first < entries_.size()) {
    AddParagraph(Cat(space, ": ", about), /*first=*/true, entries_[first].tool.description);
  }
}

void ToolSet::ReadFunction(const Json& tool, Callee callee, const std::string& path,
                           FieldReader& fields) {
  chat::Tool read = {.description = fields.String(tool["description"]), .field = path};
  if (callee.kind == Callee::Kind::kSearch) {
    fields.RefuseOthers(tool, {"type", "description", "parameters", "execution"});
  } else if (fields.String(tool["type"]) == "custom") {
    fields.RefuseOthers(tool, {"type", "name", "description", "format", "defer_loading"});
    callee.kind = Callee::Kind::kCustom;
    ReadCustomFormat(tool["format"], fields, read);
  } else {
    fields.RefuseOthers(tool, {"type", "name", "description", "parameters", "strict",
                               "defer_loading", "output_schema"});
    read.strict = fields.Bool(tool["strict"]).value_or(false);
  }
  if (callee.kind != Callee::Kind::kSearch) callee.name = fields.RequiredString(tool["name"]);
  if (callee.kind != Callee::Kind::kCustom) read.parameters = tool["parameters"].Detached();
  read.name = callee.FullName();
  entries_.push_back({std::move(read), std::move(callee)});
  fields.Check(service::CheckCount(Field("tools"), entries_.size(), tools::kMaxTools, "functions"));
}

void ToolSet::Merge(const ToolSet& later) {
  for (const Entry& entry : later.entries_) {
    const auto same = std::ranges::find_if(
        entries_, [&](const Entry& known) { return known.tool.name == entry.tool.name; });
    (same != entries_.end() ? *same : entries_.emplace_back()) = entry;
  }
}

std::vector<chat::Tool> ToolSet::Tools() const {
  std::vector<chat::Tool> tools;
  tools.reserve(entries_.size());
  for (const Entry& entry : entries_) tools.push_back(entry.tool);
  return tools;
}

Callees ToolSet::Names() const {
  Callees callees;
  for (const Entry& entry : entries_) callees.emplace(entry.tool.name, entry.callee);
  return callees;
}

service::ToolChoice ReadToolChoice(FieldReader& fields) {
  using Mode = service::ToolChoice::Mode;
  service::ToolChoice choice = {.parallel = fields.Bool(fields.Take("parallel_tool_calls"))};
  const Json value = fields.Take("tool_choice");
  std::optional<std::string> mode;
  if (!value.IsObject()) {
    mode = fields.OneOf(value, {"auto", "none", "required"});
  } else if (fields.String(value["type"]) == "allowed_tools") {
    fields.RefuseOthers(value, {"type", "mode", "tools"});
    mode = fields.OneOf(value["mode"], {"auto", "required"});
    choice.allowed.emplace();
    fields.Limit(value["tools"], tools::kMaxTools);
    fields.ForEach(fields.Required(value["tools"]), [&](const Json& tool) {
      if (!IsSkipped(tool)) choice.allowed->push_back(ChosenName(tool, fields));
    });
  } else {
    choice.name = ChosenName(value, fields);
  }
  if (mode == "none") choice.mode = Mode::kNone;
  if (mode == "required") choice.mode = Mode::kRequired;
  return choice;
}

}  // namespace sardine::api::responses
