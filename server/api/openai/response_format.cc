#include "server/api/openai/response_format.h"

#include "server/service/checks.h"

namespace sardine::api::openai {
namespace {

// Gathers the ways in which a request can ask for a response format. It may use one.
class FormatReader {
 public:
  explicit FormatReader(FieldReader& fields) : fields_(fields) {}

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
        schema.IsString() ? Json::Parse(*schema.String(), field) : schema.Detached();
    if (!parsed.ok()) return fields_.Check(Blame(Field::AsSent(field), parsed.status()));
    Set(schema, grammar::ResponseFormat::Schema(*parsed, field));
  }

  void AnyObject(const Json& wanted) {
    if (fields_.Bool(wanted).value_or(false)) Set(wanted, grammar::ResponseFormat::AnyObject());
  }

  void Regex(const Json& pattern, const std::string& field) {
    if (auto text = fields_.String(pattern))
      Set(pattern, grammar::ResponseFormat::Regex(*std::move(text), field));
  }

  void Choice(const Json& list, const std::string& field) {
    if (list.IsNull()) return;
    fields_.Limit(list, service::kMaxChoiceTexts);
    std::vector<std::string> texts;
    fields_.ForEach(list, [&](const Json& text) {
      texts.push_back(fields_.String(fields_.Required(text)).value_or(""));
    });
    absl::StatusOr<grammar::ResponseFormat> format =
        service::ChoiceOfTexts(Field::AsSent(field), std::move(texts));
    fields_.Check(format.status());
    if (format.ok()) Set(list, *std::move(format));
  }

  std::optional<grammar::ResponseFormat> Take() { return std::move(format_); }

 private:
  void Set(const Json& value, grammar::ResponseFormat format) {
    if (format_) fields_.Refuse(value, " together with another constraint");
    format_ = std::move(format);
  }

  FieldReader& fields_;
  std::optional<grammar::ResponseFormat> format_;
};

}  // namespace

std::optional<grammar::ResponseFormat> ReadResponseFormat(FieldReader& fields) {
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

}  // namespace sardine::api::openai
