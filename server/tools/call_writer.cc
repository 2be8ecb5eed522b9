#include "server/tools/call_writer.h"

#include <utility>

#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/pattern.h"

namespace sardine::tools {
namespace {

std::string ArgumentsText(const chat::ToolCall& call, const CallSyntax& syntax) {
  using grammar::Notation;
  const Json object = Json::Parse(call.arguments, "arguments").value_or(Json());
  if (syntax.arguments == CallSyntax::Arguments::kObject || !object.IsObject()) {
    return call.arguments;
  }
  std::string text;
  std::string_view separator;
  const absl::Status status = object.ForEachMember([&](const std::string& key, const Json& value) {
    const Notation& notation = syntax.notation;
    const auto& [before, after] =
        notation.members[value.IsString() ? Notation::kString : Notation::kNumber];
    const bool bare = value.IsString() && notation.bare_strings;
    absl::StrAppend(&text, std::string(std::exchange(separator, notation.separator)),
                    Filled(before, kKeySlot, key),
                    bare ? *value.String() : JsonWriter().Value(value).Take(),
                    Filled(after, kKeySlot, key));
    return absl::OkStatus();
  });
  SARDINE_CHECK(status.ok());
  return text;
}

}  // namespace

std::string WriteCalls(std::span<const chat::ToolCall> calls, const CallSyntax& syntax) {
  const CallSyntax::Envelope envelope = syntax.envelope.value_or(CallSyntax::Envelope());
  std::string text;
  for (size_t i = 0; i < calls.size(); ++i) {
    // The name may be any text, and so is written as within a JSON string.
    const std::string name = JsonWriter().String(calls[i].name).Take();
    const auto filled = [&](const std::string& pattern) {
      return Replaced(pattern, {{std::string(1, kNameSlot), name.substr(1, name.size() - 2)},
                                {std::string(1, kIdSlot), calls[i].id},
                                {std::string(1, kIndexSlot), Cat(i)}});
    };
    const std::string& start = i == 0 || syntax.nexts.empty() ? syntax.starts[0] : syntax.nexts[0];
    text += Cat(filled(start + envelope.head), ArgumentsText(calls[i], syntax),
                filled(envelope.tail + syntax.close));
  }
  return std::string(Trimmed(text + syntax.ends[0]));
}

}  // namespace sardine::tools
