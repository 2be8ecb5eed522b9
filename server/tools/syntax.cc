#include "server/tools/syntax.h"

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

bool Shows(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// With no whitespace, in which templates differ. Empty if the template refuses.
std::string Squeezed(const chat::ChatTemplate& chat_template, const chat::Chat& chat) {
  const ChatSyntax as_it_is = {.lists_tools = true,
                               .writes_calls = true,
                               .writes_calls_without_tools = true,
                               .takes_developer = true};
  const absl::StatusOr<chat::Prompt> prompt =
      chat_template.Render(WithTools(chat, as_it_is).value(), nullptr);
  std::string text = prompt.ok() ? prompt->text : "";
  std::erase_if(text, [](char c) { return absl::ascii_isspace(c); });
  return text;
}

// A template that writes any role's name has no more use for this one than for a made-up one.
bool KnowsDeveloper(const chat::ChatTemplate& chat_template) {
  const auto as_role = [&](const std::string& role) {
    const chat::Chat chat = {.messages = {{role, "probe_system"}, {"user", "Hello."}}};
    return absl::AsciiStrToLower(Squeezed(chat_template, chat));
  };
  const std::string known = as_role("developer");
  return Shows(known, "probe_system") &&
         known != absl::StrReplaceAll(as_role("probefolk"), {{"probefolk", "developer"}});
}

// A question, so many calls, and their results.
chat::Chat ProbeWithCalls(int calls) {
  constexpr char kSchema[] = R"({"type": "object", "required": ["probe_key"],
      "properties": {"probe_key": {"type": "string", "description": "A key."}}})";
  chat::Chat chat = {.messages = {{"user", "Hello."}},
                     .tools = {{"probe_tool", "A tool.", Json::Parse(kSchema, "probe").value()}}};
  if (calls == 0) return chat;
  std::vector<chat::ToolCall> made(calls,
                                   {"probe0001", "probe_tool", R"({"probe_key": "probe_value"})"});
  if (calls > 1) made.back().arguments = R"({"probe_key": "probe_last"})";
  const Json answered = Json::Parse(R"({"tool_call_id": "probe0001"})", "probe").value();
  chat.messages.push_back({"assistant", "", {}, std::move(made)});
  chat.messages.insert(chat.messages.end(), calls, {"tool", "probe_result", answered});
  return chat;
}

std::optional<CallFormat> FormatIn(std::string_view text) {
  if (Shows(text, R"(<tool_call>{"name":"probe_tool","arguments":{"probe_key")")) {
    return CallFormat::kHermes;
  }
  if (Shows(text, R"([TOOL_CALLS][{"name":"probe_tool","arguments":{"probe_key")")) {
    return CallFormat::kMistral;
  }
  if (Shows(text, R"({"name":"probe_tool","parameters":{"probe_key")")) return CallFormat::kLlama;
  return std::nullopt;
}

}  // namespace

std::string_view CallMarker(CallFormat format) {
  if (format == CallFormat::kHermes) return "<tool_call>";
  return format == CallFormat::kLlama ? "<|python_tag|>" : "[TOOL_CALLS]";
}

ChatSyntax ChatSyntax::Of(const chat::ChatTemplate* chat) {
  ChatSyntax syntax;
  if (chat == nullptr) return syntax;
  syntax.thinks = Shows(chat->source(), kThinkingStart) || Shows(chat->source(), kThinkingEnd);
  const chat::Chat with_system = {.messages = {{"system", "probe_system"}, {"user", "Hello."}}};
  syntax.takes_system = Shows(Squeezed(*chat, with_system), "probe_system");
  syntax.takes_developer = KnowsDeveloper(*chat);

  const std::string listing = Squeezed(*chat, ProbeWithCalls(0));
  const std::string calling = Squeezed(*chat, ProbeWithCalls(1));
  if (!Shows(listing, "probe_tool")) return syntax;
  chat::Chat bare = ProbeWithCalls(0);
  bare.tools = {{"probe_tool"}};
  syntax.needs_whole_tools = Squeezed(*chat, bare).empty();
  const std::optional<CallFormat> format = FormatIn(calling);
  if (format && Shows(calling, "probe_result")) {
    syntax.format = *format;
    syntax.lists_tools = syntax.writes_calls = true;
    const std::string two = Squeezed(*chat, ProbeWithCalls(2));
    syntax.one_call_a_turn = !Shows(two, "probe_value") || !Shows(two, "probe_last");
    chat::Chat past = ProbeWithCalls(1);
    past.tools.clear();
    const std::string recalling = Squeezed(*chat, past);
    syntax.writes_calls_without_tools =
        Shows(recalling, "probe_value") && Shows(recalling, "probe_result");
  } else {
    // A list is of use only if it asks for calls that we can read.
    syntax.lists_tools = Shows(listing, R"(<tool_call>{"name":)");
  }
  return syntax;
}

Thinking ChatSyntax::ThinkingAfter(const chat::Chat& chat, std::string_view prompt) const {
  if (!thinks || chat.continue_final_message) return Thinking::kNever;
  while (!prompt.empty() && absl::ascii_isspace(prompt.back())) prompt.remove_suffix(1);
  if (prompt.ends_with(kThinkingStart)) return Thinking::kBegun;
  return prompt.ends_with(kThinkingEnd) ? Thinking::kNever : Thinking::kMaybe;
}

}  // namespace sardine::tools
