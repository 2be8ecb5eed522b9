#include "server/tools/probe.h"

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

constexpr char kProbeArguments[] = R"({"probe_key": "probe_value"})";

Json Parsed(std::string_view json) { return Json::Parse(json, "probe").value(); }

// A template that writes any role's name has no more use for this one than for a made-up one.
bool KnowsDeveloper(const Prober& prober) {
  const auto as_role = [&](const std::string& role) {
    std::string text = prober.Render({.messages = {{role, "probe_system"}, {"user", "Hello."}}});
    std::erase_if(text, absl::ascii_isspace);
    return absl::AsciiStrToLower(text);
  };
  const std::string known = as_role("developer");
  return Shows(known, "probe_system") &&
         known != Replaced(as_role("probefolk"), {{"probefolk", "developer"}});
}

std::optional<TemplateTraits::Switch> FindThinkingSwitch(const Prober& prober) {
  const auto works = [&](const TemplateTraits::Switch& candidate) {
    const auto with = [&](const std::string& value) {
      chat::Chat chat = Prober::Question(Cat("{\"", candidate.name, "\": ", value, "}"));
      chat.tools.clear();
      return prober.Render(chat);
    };
    const std::string on = with(candidate.on);
    const std::string off = with(candidate.off);
    return !on.empty() && !off.empty() && on != off;
  };
  if (works({"enable_thinking", "true", "false"})) return std::nullopt;
  const TemplateTraits::Switch others[] = {{"thinking", "true", "false"},
                                           {"thinking_mode", R"("enabled")", R"("disabled")"},
                                           {"thinking_budget", "-1", "0"}};
  for (const TemplateTraits::Switch& other : others) {
    if (works(other)) return other;
  }
  return std::nullopt;
}

void LearnCallTraits(const Prober& prober, TemplateTraits& traits) {
  const auto shows_call = [&](const chat::Chat& chat) {
    return Shows(prober.Tail(chat), "probe_value");
  };
  const ProbeTurn call = {.arguments = {kProbeArguments}};
  if (!shows_call(Prober::Answered(call))) {
    traits.needs_arguments_as_text = true;
    traits.needs_arguments_as_text = shows_call(Prober::Answered(call));
    if (!traits.needs_arguments_as_text) return;
  }
  const auto refuses = [&](const ProbeTurn& turn) {
    return prober.Render(Prober::WithResults(turn)).empty();
  };
  if (!refuses(call)) {
    traits.refuses_short_ids = refuses({.arguments = call.arguments, .id = "probe"});
    traits.refuses_long_ids = refuses({.arguments = call.arguments, .id = "probe_long_0001"});
  }
  chat::Chat past = Prober::WithResults(call);
  past.tools.clear();
  traits.writes_calls_without_tools = shows_call(past);
}

}  // namespace

chat::Chat Prober::Question(std::string_view arguments) {
  constexpr char kSchema[] = R"({"type": "object", "required": ["probe_key"], "properties": {
      "probe_key": {"type": "string", "description": "A key."}}})";
  return {.messages = {{"user", kProbeQuestion}},
          .arguments = Parsed(arguments),
          .tools = {{kProbeTool, "A tool.", Parsed(kSchema)}}};
}

chat::Chat Prober::Answered(const ProbeTurn& turn, std::string_view arguments) {
  chat::Chat chat = Question(arguments);
  chat::ChatMessage& message =
      chat.messages.emplace_back(chat::ChatMessage{"assistant", turn.text});
  // The template gets it under its other two names too.
  if (turn.thinks) message.fields = Parsed(Cat(R"({"reasoning": ")", kProbeThought, "\"}"));
  for (const std::string& own : turn.arguments) {
    message.tool_calls.push_back({turn.id, kProbeTool, own});
  }
  chat.add_generation_prompt = false;
  return chat;
}

chat::Chat Prober::WithResults(const ProbeTurn& turn) {
  chat::Chat chat = Answered(turn);
  const Json answered = Parsed(Cat(R"({"tool_call_id": ")", turn.id, "\"}"));
  chat.messages.insert(chat.messages.end(), turn.arguments.size(),
                       {"tool", kProbeResult, answered});
  chat.add_generation_prompt = true;
  return chat;
}

std::string Prober::Render(const chat::Chat& chat) const {
  // Far more than any template needs for so short a chat, and little enough for all the probes.
  constexpr int64_t kMaxSteps = 500'000;
  absl::StatusOr<chat::Chat> given = InVariables(chat, traits_);
  if (!given.ok()) return "";
  // Two prompts must not differ by the time.
  given->clock = std::make_shared<jinja::StoppedClock>(jinja::LocalTime());
  const absl::StatusOr<chat::Prompt> prompt = template_.Render(*given, nullptr, kMaxSteps);
  return prompt.ok() ? prompt->text : "";
}

std::string Prober::Tail(const chat::Chat& chat) const {
  // No reply is longer, and so the work on it stays small whatever the template writes.
  constexpr size_t kMaxTailBytes = 8192;
  const std::string prompt = Render(chat);
  const size_t at = prompt.rfind(kProbeQuestion);
  if (at == std::string::npos || prompt.size() - at > kMaxTailBytes) return "";
  return prompt.substr(at + std::string_view(kProbeQuestion).size());
}

TemplateTraits LearnTraits(const chat::ChatTemplate& chat_template) {
  TemplateTraits traits;
  const Prober prober(chat_template, traits);
  const chat::Chat with_system = {.messages = {{"system", "probe_system"}, {"user", "Hello."}}};
  traits.takes_system = Shows(prober.Render(with_system), "probe_system");
  chat::Chat with_result = Prober::Answered({kProbeText});
  with_result.messages.push_back({"tool", kProbeResult});
  traits.takes_results = Shows(prober.Render(with_result), kProbeResult);
  traits.takes_developer = KnowsDeveloper(prober);
  traits.takes_no_effort = !prober
                                .Render({.messages = {{"user", "Hello."}},
                                         .arguments = Parsed(R"({"reasoning_effort": "none"})")})
                                .empty();
  traits.thinking_switch = FindThinkingSwitch(prober);
  chat::Chat bare = Prober::Question();
  bare.tools = {{kProbeTool}};
  traits.needs_whole_tools = prober.Render(bare).empty();
  LearnCallTraits(prober, traits);
  return traits;
}

std::string_view Before(std::string_view text, std::string_view word) {
  const size_t at = text.find(word);
  return text.substr(0, at == std::string_view::npos ? 0 : at);
}

std::string_view After(std::string_view text, std::string_view word) {
  const size_t at = text.find(word);
  return text.substr(at == std::string_view::npos ? text.size() : at + word.size());
}

}  // namespace sardine::tools
