#include "server/http/output_fields.h"

#include "base/status.h"
#include "server/service/checks.h"
#include "server/tools/tool_prompt.h"

namespace sardine::http {
namespace {

// Gathers the ways in which a request can ask for a format, of which it may use one.
class FormatReader {
 public:
  explicit FormatReader(Fields& fields) : fields_(fields) {}

  void ReadResponseFormat(const Json& format) {
    if (format.IsNull()) return;
    fields_.RefuseOthers(format, {"type", "json_schema"});
    const std::string type = fields_.String(fields_.Required(format["type"])).value_or("text");
    const Json named = format["json_schema"];
    if (type == "json_schema") {
      fields_.RefuseOthers(fields_.Required(named), {"name", "description", "schema", "strict"});
      return Schema(fields_.Required(named["schema"]), "response_format.json_schema.schema");
    }
    if (type == "json_object") {
      Set(format, grammar::ResponseFormat::AnyObject());
    } else if (type != "text") {
      fields_.Expect(format["type"], R"("text", "json_object" or "json_schema")");
    }
    if (!named.IsNull()) fields_.Refuse(named, R"( unless the type is "json_schema")");
  }

  // vLLM takes a schema as a string too.
  void Schema(const Json& schema, const std::string& field) {
    if (schema.IsNull()) return;
    const absl::StatusOr<Json> parsed =
        schema.IsString() ? Json::Parse(*schema.String(), field) : schema;
    fields_.Check(parsed.status());
    if (parsed.ok()) Set(schema, grammar::ResponseFormat::Schema(*parsed, field));
  }

  void AnyObject(const Json& wanted) {
    if (fields_.Bool(wanted).value_or(false)) Set(wanted, grammar::ResponseFormat::AnyObject());
  }

  void Regex(const Json& pattern, const std::string& field) {
    if (auto text = fields_.String(pattern))
      Set(pattern, grammar::ResponseFormat::Regex(*std::move(text), field));
  }

  void Choice(const Json& list, std::string_view field) {
    if (list.IsNull()) return;
    fields_.Check(service::CheckCount(field, list.size(), service::kMaxChoiceTexts, "entries"));
    std::vector<std::string> texts;
    fields_.ForEach(list, [&](const Json& text) {
      texts.push_back(fields_.String(fields_.Required(text)).value_or(""));
    });
    absl::StatusOr<grammar::ResponseFormat> format =
        service::ChoiceOfTexts(field, std::move(texts));
    fields_.Check(format.status());
    if (format.ok()) Set(list, *std::move(format));
  }

  std::optional<grammar::ResponseFormat> Take() { return std::move(format_); }

 private:
  void Set(const Json& value, grammar::ResponseFormat format) {
    if (format_) fields_.Refuse(value, " together with another constraint");
    format_ = std::move(format);
  }

  Fields& fields_;
  std::optional<grammar::ResponseFormat> format_;
};

// The `function` of a tool, a call or a choice, whose `type` may be left out.
Json FunctionOf(const Json& entry, Fields& fields) {
  if (!entry.IsObject()) fields.Expect(entry, "an object");
  if (fields.String(entry["type"]).value_or("function") != "function") {
    fields.Refuse(entry["type"], R"(, except as "function")");
  }
  return fields.Required(entry["function"]);
}

std::string NameOf(const Json& function, Fields& fields) {
  return fields.String(fields.Required(function["name"])).value_or("");
}

}  // namespace

std::optional<grammar::ResponseFormat> ReadFormat(Fields& fields) {
  FormatReader reader(fields);
  reader.ReadResponseFormat(fields.Take("response_format"));
  const Json structured = fields.Take("structured_outputs");
  fields.RefuseOthers(structured, {"json", "json_object", "regex", "choice"});
  reader.Schema(structured["json"], "structured_outputs.json");
  reader.AnyObject(structured["json_object"]);
  reader.Regex(structured["regex"], "structured_outputs.regex");
  reader.Choice(structured["choice"], "structured_outputs.choice");
  reader.Schema(fields.Take("guided_json"), "guided_json");
  reader.Regex(fields.Take("guided_regex"), "guided_regex");
  reader.Choice(fields.Take("guided_choice"), "guided_choice");
  return reader.Take();
}

std::vector<chat::Tool> ReadTools(Fields& fields) {
  std::vector<chat::Tool> tools;
  const Json list = fields.Take("tools");
  if (list.IsNull()) return tools;
  fields.Check(service::CheckCount("tools", list.size(), tools::kMaxTools, "entries"));
  fields.ForEach(list, [&](const Json& entry) {
    const Json function = FunctionOf(entry, fields);
    fields.RefuseOthers(entry, {"type", "function", "cache_control"});
    fields.RefuseOthers(function, {"name", "description", "parameters", "strict"});
    tools.push_back({NameOf(function, fields), fields.String(function["description"]),
                     function["parameters"], fields.Bool(function["strict"]).value_or(false),
                     Cat("tools[", tools.size(), "].function")});
  });
  return tools;
}

service::ToolChoice ReadToolChoice(Fields& fields) {
  service::ToolChoice choice = {.parallel = fields.Bool(fields.Take("parallel_tool_calls"))};
  const Json value = fields.Take("tool_choice");
  const std::string mode = value.IsObject() ? "auto" : value.StringOr("auto").value_or("");
  if (value.IsObject()) {
    const Json function = FunctionOf(value, fields);
    fields.RefuseOthers(value, {"type", "function"});
    fields.RefuseOthers(function, {"name"});
    choice.name = NameOf(function, fields);
  } else if (mode == "none") {
    choice.mode = service::ToolChoice::Mode::kNone;
  } else if (mode == "required") {
    choice.mode = service::ToolChoice::Mode::kRequired;
  } else if (mode != "auto") {
    fields.Expect(value, R"("auto", "none", "required" or an object that names a function)");
  }
  return choice;
}

std::vector<chat::ToolCall> ReadToolCalls(const Json& calls, Fields& fields) {
  std::vector<chat::ToolCall> read;
  if (calls.IsNull()) return read;
  fields.ForEach(calls, [&](const Json& entry) {
    const Json function = FunctionOf(entry, fields);
    // OpenAI's client adds `index` and `parsed_arguments` to the replies that it hands back.
    fields.RefuseOthers(entry, {"id", "type", "function", "index"});
    fields.RefuseOthers(function, {"name", "arguments", "parsed_arguments"});
    const Json arguments = function["arguments"];
    read.push_back(
        {fields.String(entry["id"]).value_or(""), NameOf(function, fields),
         arguments.IsObject() ? arguments.Compact() : fields.String(arguments).value_or("")});
  });
  return read;
}

}  // namespace sardine::http
