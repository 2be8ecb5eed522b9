#include "server/service/reply_plan.h"

#include <algorithm>

#include "kernels/base/status.h"
#include "server/tools/call_form.h"
#include "server/tools/call_id.h"

namespace sardine {
namespace {

bool MustCall(const ToolChoice& choice) {
  return choice.name || choice.mode == ToolChoice::Mode::kRequired;
}

absl::StatusOr<std::span<const Tool>> Callable(std::span<const Tool> tools,
                                               const ToolChoice& choice) {
  if (MustCall(choice) && tools.empty()) {
    return Invalid("tool_choice asks for a call, but there are no tools");
  }
  if (choice.mode == ToolChoice::Mode::kNone) {
    if (choice.name) return Invalid("tool_choice names a tool and forbids calls");
    return tools.first(0);
  }
  if (!choice.name) return tools;
  const auto named = std::ranges::find(tools, *choice.name, &Tool::name);
  if (named == tools.end()) return Invalid("tool_choice names no tool: ", Quote(*choice.name));
  return std::span(named, 1);
}

// None if the answer is free.
absl::StatusOr<std::optional<Form>> AnswerForm(const GenerateRequest& request,
                                               std::span<const Tool> tools,
                                               const ReplyRules& rules) {
  const bool must_call = MustCall(request.tool_choice);
  const bool binds = must_call || request.form || std::ranges::any_of(tools, &Tool::strict);
  if (tools.empty() || !binds) return request.form;
  ASSIGN_OR_RETURN(Form calls, CallsForm(tools, {rules.format, rules.one_call, must_call}));
  if (must_call) return calls;
  if (request.form) return Form::Choice({std::move(calls), *request.form});
  return TextOrCalls(rules.format, std::move(calls));
}

// A form's end is an EOS token, which must be free to come and must end the choice.
absl::Status CheckCanEnd(const GenerateRequest& request, const ModelFacts& model) {
  if (request.ignore_eos || request.min_tokens > 0) {
    return Invalid(request.ignore_eos ? "stopping.ignore_eos" : "stopping.min_tokens",
                   " cannot be set when the output is constrained");
  }
  if (!model.generation.eos_ids.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError("the model has no EOS token to end constrained output with");
}

}  // namespace

absl::StatusOr<ReplyPlan> PlanReply(const GenerateRequest& request, const EngineRequest& resolved,
                                    const ModelFacts& model, const ChatSyntax& syntax,
                                    Thinking thinking) {
  const auto* chat = std::get_if<Chat>(&request.input);
  const ToolChoice& choice = request.tool_choice;
  ASSIGN_OR_RETURN(
      const std::span<const Tool> tools,
      Callable(chat != nullptr ? std::span(chat->tools) : std::span<const Tool>(), choice));
  // A model that has not learnt to call does not know when to stop, and repeats itself.
  const bool parallel = choice.parallel.value_or(syntax.lists_tools || !MustCall(choice));
  ReplyRules rules = {.thinking = thinking,
                      .format = syntax.format,
                      .calls_or_text = request.form.has_value(),
                      .calls_only = MustCall(choice),
                      .one_call = choice.name || !parallel || syntax.one_call_a_turn};
  for (const Tool& tool : tools) rules.tools.insert(tool.name);
  if (!tools.empty()) {
    // The same request gets the same ids, and each turn of a conversation gets others.
    const std::span<const std::byte> prompt = std::as_bytes(std::span(resolved.prompt));
    rules.id_seed = StableHash(resolved.sampling->seed,
                               {reinterpret_cast<const char*>(prompt.data()), prompt.size()});
  }

  ReplyPlan plan = {.starts_text = chat != nullptr && !chat->continue_final_message};
  ASSIGN_OR_RETURN(plan.form, AnswerForm(request, tools, rules));
  if (plan.form) {
    RETURN_IF_ERROR(CheckCanEnd(request, model));
    plan.form = AfterThinking(thinking, *std::move(plan.form));
  }
  if (request.form || MustCall(choice)) plan.form_ends = model.generation.eos_ids;
  if (!tools.empty() || thinking != Thinking::kNever) {
    plan.rules = std::make_shared<ReplyRules>(std::move(rules));
  }
  return plan;
}

}  // namespace sardine
