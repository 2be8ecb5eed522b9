#include "server/tools/call_form.h"

#include <algorithm>

#include "kernels/base/status.h"
#include "server/http/json_writer.h"

namespace sardine {
namespace {

Form MarkerForm(std::string_view marker) { return Form::Marker(std::string(marker)); }

// Clients write a function with no parameters as an object with no properties, which as a schema
// would allow any.
bool TakesNothing(const Json& parameters) {
  const auto has = [&](const char* keyword) { return parameters.Has(keyword); };
  constexpr const char* kAddMembers[] = {
      "additionalProperties", "propertyNames", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"};
  return parameters["properties"].Compact() == "{}" && std::ranges::none_of(kAddMembers, has) &&
         (!has("required") || parameters["required"].Compact() == "[]");
}

absl::StatusOr<Form> ArgumentsForm(const Tool& tool, bool strict) {
  if (!strict) return Form::AnyObject();
  if (tool.parameters.IsNull()) return Form::Text("{}");
  const std::string field = tool.field + ".parameters";
  const bool closed = TakesNothing(tool.parameters);
  if (tool.parameters.Has("type") && !closed) return Form::Schema(tool.parameters, field);
  JsonWriter json;
  json.BeginObject().Key("type").String("object").MembersOf(tool.parameters);
  if (closed) json.Key("additionalProperties").Raw("false");
  json.EndObject();
  ASSIGN_OR_RETURN(Json of_object, Json::Parse(json.Take(), field));
  return Form::Schema(std::move(of_object), field);
}

absl::StatusOr<Form> CallObjectForm(std::span<const Tool> tools, const CallFormOptions& options) {
  const char* key = options.format == CallFormat::kLlama ? "parameters" : "arguments";
  std::vector<Form> named;
  for (const Tool& tool : tools) {
    ASSIGN_OR_RETURN(Form arguments, ArgumentsForm(tool, tool.strict || options.all_strict));
    named.push_back(
        Form::Sequence({Form::Text(Cat(tool.name, "\", \"", key, "\": ")), std::move(arguments)}));
  }
  return Form::Sequence(
      {Form::Text(R"({"name": ")"), Form::Choice(std::move(named)), Form::Text("}")});
}

Form Listed(Form item, const char* separator, bool only_one) {
  if (only_one) return item;
  return Form::Sequence({item, Form::Repeat(Form::Sequence({Form::Text(separator), item}))});
}

}  // namespace

absl::StatusOr<Form> CallsForm(std::span<const Tool> tools, const CallFormOptions& options) {
  ASSIGN_OR_RETURN(Form call, CallObjectForm(tools, options));
  const Form marker = MarkerForm(CallMarker(options.format));
  if (options.format == CallFormat::kHermes) {
    return Listed(Form::Sequence({marker, Form::Text("\n"), std::move(call), Form::Text("\n"),
                                  MarkerForm(kHermesCallEnd)}),
                  "\n", options.one_call);
  }
  if (options.format == CallFormat::kLlama) {
    return Form::Sequence(
        {Form::Optional(marker), Listed(std::move(call), "; ", options.one_call)});
  }
  return Form::Sequence({marker, Form::Optional(Form::Text(" ")), Form::Text("["),
                         Listed(std::move(call), ", ", options.one_call), Form::Text("]")});
}

Form TextOrCalls(CallFormat format, Form calls) {
  Form text = Form::TextWithout(std::string(CallMarker(format)));
  if (format != CallFormat::kLlama) {
    return Form::Sequence({std::move(text), Form::Optional(std::move(calls))});
  }
  Form not_a_call = Form::Sequence({Form::Regex(R"([^{<\s])", "text"), std::move(text)});
  return Form::Sequence({Form::Space(), Form::Choice({std::move(calls), std::move(not_a_call)})});
}

Form AfterThinking(Thinking thinking, Form answer) {
  if (thinking == Thinking::kNever) return answer;
  Form thought = Form::Sequence({Form::TextWithout(std::string(kThinkingEnd)),
                                 MarkerForm(kThinkingEnd), Form::Text(std::string(kThinkingGap))});
  if (thinking == Thinking::kMaybe) {
    thought = Form::Optional(Form::Sequence({MarkerForm(kThinkingStart), std::move(thought)}));
  }
  return Form::Sequence({std::move(thought), std::move(answer)});
}

}  // namespace sardine
