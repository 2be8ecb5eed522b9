#include "server/tools/call_constraint.h"

#include <algorithm>

#include "base/error_details.h"
#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::tools {

using grammar::ResponseFormat;

namespace {

ResponseFormat MarkerConstraint(std::string_view marker) {
  return ResponseFormat::Marker(std::string(marker));
}

// Clients write a function with no parameters as an object with no properties, which as a schema
// would allow any.
bool TakesNothing(const Json& parameters) {
  const auto has = [&](const char* keyword) { return parameters.Has(keyword); };
  constexpr const char* kAddMembers[] = {
      "additionalProperties", "propertyNames", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"};
  return parameters["properties"].Compact() == "{}" && std::ranges::none_of(kAddMembers, has) &&
         (!has("required") || parameters["required"].Compact() == "[]");
}

absl::StatusOr<ResponseFormat> ArgumentsConstraint(const chat::Tool& tool, bool strict) {
  if (!strict) return ResponseFormat::AnyObject();
  if (tool.parameters.IsNull()) return ResponseFormat::Text("{}");
  const std::string field = tool.field + ".parameters";
  const bool closed = TakesNothing(tool.parameters);
  if (tool.parameters.Has("type") && !closed) return ResponseFormat::Schema(tool.parameters, field);
  JsonWriter json;
  json.BeginObject().Key("type").String("object").MembersOf(tool.parameters);
  if (closed) json.Key("additionalProperties").Raw("false");
  json.EndObject();
  absl::StatusOr<Json> of_object = Json::Parse(json.Take(), field);
  if (!of_object.ok()) return Blame(Field::AsSent(field), of_object.status());
  return ResponseFormat::Schema(*std::move(of_object), field);
}

absl::StatusOr<ResponseFormat> CallObjectConstraint(std::span<const chat::Tool> tools,
                                                    const CallConstraintOptions& options) {
  const char* key = options.format == CallFormat::kLlama ? "parameters" : "arguments";
  std::vector<ResponseFormat> named;
  for (const chat::Tool& tool : tools) {
    ASSIGN_OR_RETURN(ResponseFormat arguments,
                     ArgumentsConstraint(tool, tool.strict || options.all_strict));
    named.push_back(ResponseFormat::Sequence(
        {ResponseFormat::Text(Cat(tool.name, "\", \"", key, "\": ")), std::move(arguments)}));
  }
  return ResponseFormat::Sequence({ResponseFormat::Text(R"({"name": ")"),
                                   ResponseFormat::Choice(std::move(named)),
                                   ResponseFormat::Text("}")});
}

ResponseFormat Listed(ResponseFormat item, const char* separator, bool only_one) {
  if (only_one) return item;
  return ResponseFormat::Sequence({item, ResponseFormat::Repeat(ResponseFormat::Sequence(
                                             {ResponseFormat::Text(separator), item}))});
}

}  // namespace

absl::StatusOr<ResponseFormat> CallsConstraint(std::span<const chat::Tool> tools,
                                               const CallConstraintOptions& options) {
  ASSIGN_OR_RETURN(ResponseFormat call, CallObjectConstraint(tools, options));
  const ResponseFormat marker = MarkerConstraint(CallMarker(options.format));
  if (options.format == CallFormat::kHermes) {
    return Listed(
        ResponseFormat::Sequence({marker, ResponseFormat::Text("\n"), std::move(call),
                                  ResponseFormat::Text("\n"), MarkerConstraint(kHermesCallEnd)}),
        "\n", options.one_call);
  }
  if (options.format == CallFormat::kLlama) {
    return ResponseFormat::Sequence(
        {ResponseFormat::Optional(marker), Listed(std::move(call), "; ", options.one_call)});
  }
  return ResponseFormat::Sequence(
      {marker, ResponseFormat::Optional(ResponseFormat::Text(" ")), ResponseFormat::Text("["),
       Listed(std::move(call), ", ", options.one_call), ResponseFormat::Text("]")});
}

ResponseFormat TextOrCalls(CallFormat format, ResponseFormat calls) {
  ResponseFormat text = ResponseFormat::TextWithout(std::string(CallMarker(format)));
  if (format != CallFormat::kLlama) {
    return ResponseFormat::Sequence({std::move(text), ResponseFormat::Optional(std::move(calls))});
  }
  ResponseFormat not_a_call =
      ResponseFormat::Sequence({ResponseFormat::Regex(R"([^{<\s])", "text"), std::move(text)});
  return ResponseFormat::Sequence(
      {ResponseFormat::Space(), ResponseFormat::Choice({std::move(calls), std::move(not_a_call)})});
}

ResponseFormat AfterThinking(Thinking thinking, ResponseFormat answer) {
  if (thinking == Thinking::kNever) return answer;
  ResponseFormat thought = ResponseFormat::Sequence(
      {ResponseFormat::TextWithout(std::string(kThinkingEnd)), MarkerConstraint(kThinkingEnd),
       ResponseFormat::Text(std::string(kThinkingGap))});
  if (thinking == Thinking::kMaybe) {
    thought = ResponseFormat::Optional(
        ResponseFormat::Sequence({MarkerConstraint(kThinkingStart), std::move(thought)}));
  }
  return ResponseFormat::Sequence({std::move(thought), std::move(answer)});
}

}  // namespace sardine::tools
