#include "server/tools/call_constraint.h"

#include <algorithm>

#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::tools {
namespace {

grammar::ResponseFormat MarkerConstraint(std::string_view marker) {
  return grammar::ResponseFormat::Marker(std::string(marker));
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

absl::StatusOr<grammar::ResponseFormat> ArgumentsConstraint(const chat::Tool& tool, bool strict) {
  if (!strict) return grammar::ResponseFormat::AnyObject();
  if (tool.parameters.IsNull()) return grammar::ResponseFormat::Text("{}");
  const std::string field = tool.field + ".parameters";
  const bool closed = TakesNothing(tool.parameters);
  if (tool.parameters.Has("type") && !closed)
    return grammar::ResponseFormat::Schema(tool.parameters, field);
  JsonWriter json;
  json.BeginObject().Key("type").String("object").MembersOf(tool.parameters);
  if (closed) json.Key("additionalProperties").Raw("false");
  json.EndObject();
  ASSIGN_OR_RETURN(Json of_object, Json::Parse(json.Take(), field));
  return grammar::ResponseFormat::Schema(std::move(of_object), field);
}

absl::StatusOr<grammar::ResponseFormat> CallObjectConstraint(std::span<const chat::Tool> tools,
                                                             const CallConstraintOptions& options) {
  const char* key = options.format == CallFormat::kLlama ? "parameters" : "arguments";
  std::vector<grammar::ResponseFormat> named;
  for (const chat::Tool& tool : tools) {
    ASSIGN_OR_RETURN(grammar::ResponseFormat arguments,
                     ArgumentsConstraint(tool, tool.strict || options.all_strict));
    named.push_back(grammar::ResponseFormat::Sequence(
        {grammar::ResponseFormat::Text(Cat(tool.name, "\", \"", key, "\": ")),
         std::move(arguments)}));
  }
  return grammar::ResponseFormat::Sequence({grammar::ResponseFormat::Text(R"({"name": ")"),
                                            grammar::ResponseFormat::Choice(std::move(named)),
                                            grammar::ResponseFormat::Text("}")});
}

grammar::ResponseFormat Listed(grammar::ResponseFormat item, const char* separator, bool only_one) {
  if (only_one) return item;
  return grammar::ResponseFormat::Sequence(
      {item, grammar::ResponseFormat::Repeat(grammar::ResponseFormat::Sequence(
                 {grammar::ResponseFormat::Text(separator), item}))});
}

}  // namespace

absl::StatusOr<grammar::ResponseFormat> CallsConstraint(std::span<const chat::Tool> tools,
                                                        const CallConstraintOptions& options) {
  ASSIGN_OR_RETURN(grammar::ResponseFormat call, CallObjectConstraint(tools, options));
  const grammar::ResponseFormat marker = MarkerConstraint(CallMarker(options.format));
  if (options.format == CallFormat::kHermes) {
    return Listed(grammar::ResponseFormat::Sequence(
                      {marker, grammar::ResponseFormat::Text("\n"), std::move(call),
                       grammar::ResponseFormat::Text("\n"), MarkerConstraint(kHermesCallEnd)}),
                  "\n", options.one_call);
  }
  if (options.format == CallFormat::kLlama) {
    return grammar::ResponseFormat::Sequence({grammar::ResponseFormat::Optional(marker),
                                              Listed(std::move(call), "; ", options.one_call)});
  }
  return grammar::ResponseFormat::Sequence(
      {marker, grammar::ResponseFormat::Optional(grammar::ResponseFormat::Text(" ")),
       grammar::ResponseFormat::Text("["), Listed(std::move(call), ", ", options.one_call),
       grammar::ResponseFormat::Text("]")});
}

grammar::ResponseFormat TextOrCalls(CallFormat format, grammar::ResponseFormat calls) {
  grammar::ResponseFormat text =
      grammar::ResponseFormat::TextWithout(std::string(CallMarker(format)));
  if (format != CallFormat::kLlama) {
    return grammar::ResponseFormat::Sequence(
        {std::move(text), grammar::ResponseFormat::Optional(std::move(calls))});
  }
  grammar::ResponseFormat not_a_call = grammar::ResponseFormat::Sequence(
      {grammar::ResponseFormat::Regex(R"([^{<\s])", "text"), std::move(text)});
  return grammar::ResponseFormat::Sequence(
      {grammar::ResponseFormat::Space(),
       grammar::ResponseFormat::Choice({std::move(calls), std::move(not_a_call)})});
}

grammar::ResponseFormat AfterThinking(Thinking thinking, grammar::ResponseFormat answer) {
  if (thinking == Thinking::kNever) return answer;
  grammar::ResponseFormat thought = grammar::ResponseFormat::Sequence(
      {grammar::ResponseFormat::TextWithout(std::string(kThinkingEnd)),
       MarkerConstraint(kThinkingEnd), grammar::ResponseFormat::Text(std::string(kThinkingGap))});
  if (thinking == Thinking::kMaybe) {
    thought = grammar::ResponseFormat::Optional(
        grammar::ResponseFormat::Sequence({MarkerConstraint(kThinkingStart), std::move(thought)}));
  }
  return grammar::ResponseFormat::Sequence({std::move(thought), std::move(answer)});
}

}  // namespace sardine::tools
