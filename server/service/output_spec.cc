#include "server/service/output_spec.h"

#include <algorithm>

#include "base/error_details.h"
#include "base/status.h"
#include "server/tools/call_constraint.h"
#include "server/tools/call_id.h"

namespace sardine::service {
namespace {

bool MustCall(const ToolChoice& choice) {
  return choice.name || choice.mode == ToolChoice::Mode::kRequired;
}

absl::StatusOr<std::span<const chat::Tool>> Callable(std::span<const chat::Tool> tools,
                                                     const ToolChoice& choice) {
  if (MustCall(choice) && tools.empty()) {
    return InvalidField(Field("tool_choice"), " asks for a call, but there are no tools");
  }
  if (choice.mode == ToolChoice::Mode::kNone) {
    if (choice.name) return InvalidField(Field("tool_choice"), " names a tool and forbids calls");
    return tools.first(0);
  }
  if (!choice.name) return tools;
  const auto named = std::ranges::find(tools, *choice.name, &chat::Tool::name);
  if (named == tools.end())
    return InvalidField(Field("tool_choice"), " names no tool: ", Quote(*choice.name));
  return std::span(named, 1);
}

// None if the answer is free.
absl::StatusOr<std::optional<grammar::ResponseFormat>> AnswerFormat(
    const GenerateRequest& request, std::span<const chat::Tool> tools,
    const tools::ReplyRules& rules) {
  const bool must_call = MustCall(request.tool_choice);
  const bool binds = must_call || request.format || std::ranges::any_of(tools, &chat::Tool::strict);
  if (tools.empty() || !binds) return request.format;
  ASSIGN_OR_RETURN(grammar::ResponseFormat calls,
                   tools::CallsConstraint(tools, {rules.format, rules.one_call, must_call}));
  if (must_call) return calls;
  if (request.format) return grammar::ResponseFormat::Choice({std::move(calls), *request.format});
  return tools::TextOrCalls(rules.format, std::move(calls));
}

// Constrained output ends with an EOS token, which must be free to come and must end the choice.
absl::Status CheckCanEnd(const GenerateRequest& request, const engine::ModelInfo& model) {
  if (request.ignore_eos || request.min_tokens > 0) {
    return InvalidField(Field(request.ignore_eos ? "ignore_eos" : "min_tokens"),
                        " cannot be set when the output is constrained");
  }
  if (!model.generation.eos_ids.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("the model has no EOS token to end constrained output with");
}

}  // namespace

absl::StatusOr<OutputSpec> ResolveOutput(const GenerateRequest& request,
                                         const engine::EngineRequest& resolved,
                                         const engine::ModelInfo& model,
                                         const tools::ChatSyntax& syntax,
                                         const tools::ReplyStart& start) {
  const tools::Thinking thinking = start.thinking;
  const auto* chat = std::get_if<chat::Chat>(&request.input);
  const ToolChoice& choice = request.tool_choice;
  ASSIGN_OR_RETURN(
      const std::span<const chat::Tool> tools,
      Callable(chat != nullptr ? std::span(chat->tools) : std::span<const chat::Tool>(), choice));
  // A model that has not learnt to call does not know when to stop, and repeats itself.
  const bool parallel = choice.parallel.value_or(syntax.lists_tools || !MustCall(choice));
  tools::ReplyRules rules = {.thinking = thinking,
                             .format = syntax.format,
                             .calls_or_text = request.format.has_value(),
                             .calls_only = MustCall(choice),
                             .one_call = choice.name || !parallel || syntax.one_call_a_turn};
  for (const chat::Tool& tool : tools) rules.tools.insert(tool.name);
  if (!tools.empty()) {
    // The same request gets the same ids, and each turn of a conversation gets others.
    const std::span<const std::byte> prompt = std::as_bytes(std::span(resolved.prompt));
    rules.id_seed = tools::StableHash(
        resolved.sampling->seed, {reinterpret_cast<const char*>(prompt.data()), prompt.size()});
  }

  OutputSpec spec = {.starts_text = chat != nullptr && !chat->continue_final_message};
  ASSIGN_OR_RETURN(spec.format, AnswerFormat(request, tools, rules));
  if (spec.format) {
    RETURN_IF_ERROR(CheckCanEnd(request, model));
    spec.format = tools::AfterThinking(thinking, *std::move(spec.format));
  }
  if (request.format || MustCall(choice)) spec.format_ends = model.generation.eos_ids;
  if (!tools.empty() || thinking != tools::Thinking::kNever) {
    spec.rules = std::make_shared<tools::ReplyRules>(std::move(rules));
  }
  return spec;
}

}  // namespace sardine::service
