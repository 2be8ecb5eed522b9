#include "server/tools/call_format.h"

#include <algorithm>
#include <utility>

#include "base/error_details.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/call_id.h"

namespace sardine::tools {

using grammar::ResponseFormat;

namespace {

// Clients write a function with no parameters as an object with no properties, which as a schema
// would allow any.
bool TakesNothing(const Json& parameters) {
  const auto has = [&](const char* keyword) { return parameters.Has(keyword); };
  constexpr const char* kAddMembers[] = {"additionalProperties",
                                         "patternProperties",
                                         "propertyNames",
                                         "$ref",
                                         "allOf",
                                         "anyOf",
                                         "oneOf",
                                         "enum",
                                         "const"};
  return parameters["properties"].Compact() == "{}" && std::ranges::none_of(kAddMembers, has) &&
         (!has("required") || parameters["required"].Compact() == "[]");
}

// That of an object. Without `enforced`, of any.
absl::StatusOr<Json> ArgumentsSchema(const chat::Tool& tool, bool enforced,
                                     const std::string& field) {
  const bool closed = enforced && (tool.parameters.IsNull() || TakesNothing(tool.parameters));
  if (enforced && tool.parameters.Has("type") && !closed) return tool.parameters;
  JsonWriter json;
  json.BeginObject().Key("type").String("object").MembersOf(enforced ? tool.parameters : Json());
  if (closed) json.Key("additionalProperties").Raw("false");
  absl::StatusOr<Json> schema = Json::Parse(json.EndObject().Take(), field);
  RETURN_IF_ERROR(Blame(Field::AsSent(field), schema.status()));
  return schema;
}

absl::StatusOr<ResponseFormat> ArgumentsFormat(const ReplyRules& rules, const chat::Tool& tool) {
  const CallSyntax& calls = rules.syntax->calls;
  const bool enforced = tool.strict || rules.calls_only;
  const bool is_json =
      calls.arguments == CallSyntax::Arguments::kObject && calls.notation.quote.empty();
  if (is_json && enforced && tool.parameters.IsNull()) return ResponseFormat::Text("{}");
  std::string field = tool.field + ".parameters";
  ASSIGN_OR_RETURN(Json schema, ArgumentsSchema(tool, enforced, field));
  if (is_json) return ResponseFormat::Schema(std::move(schema), std::move(field), !tool.strict);
  ResponseFormat members =
      ResponseFormat::Members(std::move(schema), std::move(field), !tool.strict, calls.notation);
  if (calls.arguments == CallSyntax::Arguments::kMembers) return members;
  return ResponseFormat::Sequence(
      {ResponseFormat::Text("{"), std::move(members), ResponseFormat::Text("}")});
}

// What follows the arguments.
ResponseFormat CallEnd(const ChatSyntax& syntax, const std::string& name) {
  const CallSyntax& calls = syntax.calls;
  const std::string tail = calls.envelope ? calls.envelope->tail : "";
  std::vector<ResponseFormat> tails = {PatternFormat(tail, syntax.traits)};
  // An id after the arguments is the client's addition, which models leave out.
  if (HasSlot(tail, kIdSlot)) tails.push_back(ResponseFormat::Text("}"));
  return ResponseFormat::Sequence(
      {ResponseFormat::Choice(std::move(tails)),
       PatternFormat(Filled(calls.close, kNameSlot, name), syntax.traits)});
}

// One call, from its name to its close.
absl::StatusOr<ResponseFormat> NamedCall(const ReplyRules& rules,
                                         std::span<const chat::Tool* const> tools,
                                         const Patterns& rests) {
  std::vector<ResponseFormat> calls;
  for (const chat::Tool* tool : tools) {
    std::vector<ResponseFormat> heads;
    for (const std::string& rest : rests) {
      heads.push_back(PatternFormat(Filled(rest, kNameSlot, tool->name), rules.syntax->traits));
    }
    ASSIGN_OR_RETURN(ResponseFormat arguments, ArgumentsFormat(rules, *tool));
    calls.push_back(
        ResponseFormat::Sequence({ResponseFormat::Choice(std::move(heads)), std::move(arguments),
                                  CallEnd(*rules.syntax, tool->name)}));
  }
  return ResponseFormat::Choice(std::move(calls));
}

}  // namespace

ResponseFormat PatternFormat(std::string_view pattern, const TemplateTraits& traits) {
  std::vector<ResponseFormat> parts;
  std::string marker;
  const auto add = [&](ResponseFormat part) {
    if (!marker.empty()) parts.push_back(ResponseFormat::Marker(std::exchange(marker, {})));
    parts.push_back(std::move(part));
  };
  for (size_t at = 0; at < pattern.size();) {
    const std::string space(LeadingSpace(pattern.substr(at)));
    // A template's own indentation often slips into its output, and the model may not have seen it.
    if (Shows(space, " ") && (space.size() > 1 || (at > 0 && IsOneOf(pattern[at - 1], "]>")))) {
      add(ResponseFormat::Choice(
          {ResponseFormat::Text(space), ResponseFormat::Text(Replaced(space, {{" ", ""}}))}));
      at += space.size();
    } else if (const char c = pattern[at++]; c == kIdSlot) {
      add(ResponseFormat::Regex(WantsShortIds(traits) ? "[A-Za-z0-9]{9}" : "[A-Za-z0-9_-]{1,40}",
                                "a call's id"));
    } else if (c == kIndexSlot) {
      add(ResponseFormat::Regex("[0-9]{1,4}", "a call's number"));
    } else {
      marker += c;
    }
  }
  if (parts.empty()) return ResponseFormat::Marker(std::move(marker));
  add(ResponseFormat::Text(""));
  return ResponseFormat::Sequence(std::move(parts));
}

std::string_view LeadOf(std::string_view start) { return start.substr(0, start.find(kNameSlot)); }

std::string RestOf(std::string_view start, const CallSyntax& calls) {
  return calls.envelope ? calls.envelope->head : std::string(start.substr(LeadOf(start).size()));
}

absl::StatusOr<ResponseFormat> CallsFormat(const ReplyRules& rules,
                                           std::span<const chat::Tool* const> tools,
                                           const Patterns& rests) {
  const ChatSyntax& syntax = *rules.syntax;
  const CallSyntax& calls = syntax.calls;
  ASSIGN_OR_RETURN(ResponseFormat first, NamedCall(rules, tools, rests));
  std::vector<ResponseFormat> parts = {std::move(first)};
  if (!rules.one_call) {
    const std::string& next = calls.nexts.at(0);
    ASSIGN_OR_RETURN(ResponseFormat later, NamedCall(rules, tools, {RestOf(next, calls)}));
    parts.push_back(ResponseFormat::Repeat(
        ResponseFormat::Sequence({PatternFormat(LeadOf(next), syntax.traits), std::move(later)})));
  }
  std::vector<ResponseFormat> ends = {PatternFormat(calls.ends.at(0), syntax.traits)};
  // The end of a list that only some starts open.
  if (calls.ends.size() > 1 && calls.ends.back() == "]") ends.push_back(ResponseFormat::Text("]"));
  // One that closes nothing only hands the turn over, and the model may end its reply instead.
  if (!calls.nexts.empty() && Atoms(calls.nexts[0]) == Atoms(calls.starts[0])) {
    ends.push_back(ResponseFormat::Text(""));
  }
  parts.push_back(ResponseFormat::Choice(std::move(ends)));
  return ResponseFormat::Sequence(std::move(parts));
}

}  // namespace sardine::tools
