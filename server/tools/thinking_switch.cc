#include "server/tools/thinking_switch.h"

#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::tools {

absl::Status SetThinkingSwitch(const TemplateTraits& traits, chat::Chat& chat) {
  if (!chat.reasoning_effort && !chat.thinks) return absl::OkStatus();
  const bool no_effort = chat.reasoning_effort == "none";
  bool thinks = chat.thinks.value_or(!no_effort);
  if (const Json given = chat.arguments["enable_thinking"]; given.IsBool()) thinks = *given.Bool();
  JsonWriter json;
  json.BeginObject().Key("enable_thinking").Raw(thinks ? "true" : "false");
  if (const auto& other = traits.thinking_switch) {
    json.Key(other->name).Raw(thinks ? other->on : other->off);
  }
  if (chat.reasoning_effort && (!no_effort || traits.takes_no_effort)) {
    json.Key("reasoning_effort").String(*chat.reasoning_effort);
  }
  // Of a key that is repeated, the last value counts.
  json.MembersOf(chat.arguments).EndObject();
  ASSIGN_OR_RETURN(chat.arguments, Json::Parse(json.Take(), "template_arguments"));
  return absl::OkStatus();
}

}  // namespace sardine::tools
