#include "server/service/output_spec.h"

#include <algorithm>
#include <set>

#include "base/error_details.h"
#include "base/status.h"
#include "server/tools/call_id.h"
#include "server/tools/reply_format.h"

namespace sardine::service {
namespace {

bool MustCall(const ToolChoice& choice) {
  return choice.name || choice.mode == ToolChoice::Mode::kRequired;
}

using Tools = std::vector<const chat::Tool*>;

absl::StatusOr<Tools> Callable(std::span<const chat::Tool> offered, const ToolChoice& choice) {
  if (MustCall(choice) && offered.empty()) {
    return InvalidField(Field("tool_choice"), " asks for a call, but there are no tools");
  }
  if (choice.mode == ToolChoice::Mode::kNone) {
    if (choice.name) return InvalidField(Field("tool_choice"), " names a tool and forbids calls");
    return Tools();
  }
  std::set<std::string_view> names;
  if (choice.name) {
    names.insert(*choice.name);
  } else if (choice.allowed) {
    names.insert(choice.allowed->begin(), choice.allowed->end());
  }
  Tools tools;
  for (const chat::Tool& tool : offered) {
    if (names.erase(tool.name) > 0 || (!choice.name && !choice.allowed)) tools.push_back(&tool);
  }
  if (!names.empty()) {
    return InvalidField(Field("tool_choice"), " names no tool: ", Quote(*names.begin()));
  }
  if (MustCall(choice) && tools.empty()) {
    return InvalidField(Field("tool_choice"), " asks for a call, but allows no tool");
  }
  return tools;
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

tools::ReplyRules RulesOf(const GenerateRequest& request, const engine::EngineRequest& resolved,
                          const tools::ChatSyntax& syntax, const tools::ReplyStart& start,
                          const Tools& tools) {
  const ToolChoice& choice = request.tool_choice;
  // A model that has not learnt to call does not know when to stop, and repeats itself.
  const bool parallel = choice.parallel.value_or(syntax.traits.lists_tools || !MustCall(choice));
  const std::optional<grammar::ResponseFormat>& format = request.format;
  tools::ReplyRules rules = {
      .syntax = &syntax,
      .start = start.place,
      .formatted = format.has_value(),
      .exact_gap = format && format->kind != grammar::ResponseFormat::Kind::kSchema,
      .calls_only = MustCall(choice),
      .one_call = choice.name || !parallel || syntax.calls.nexts.empty()};
  if (tools.empty()) return rules;
  const bool bare_values = syntax.calls.arguments == tools::CallSyntax::Arguments::kMembers;
  for (const chat::Tool* tool : tools) {
    rules.tools.emplace(tool->name, bare_values ? tool->parameters : Json());
  }
  // The same request gets the same ids, and each turn of a conversation gets others.
  const std::span<const std::byte> prompt = std::as_bytes(std::span(resolved.prompt));
  rules.id_seed = tools::StableHash(resolved.sampling->seed,
                                    {reinterpret_cast<const char*>(prompt.data()), prompt.size()});
  return rules;
}

// Sets the rules, and the format unless the reply is free.
absl::Status ShapeChatReply(const GenerateRequest& request, const engine::EngineRequest& resolved,
                            const engine::ModelInfo& model, const tools::ChatSyntax& syntax,
                            const tools::ReplyStart& start, OutputSpec& spec) {
  const std::vector<chat::Tool>& offered = std::get<chat::Chat>(request.input).tools;
  const bool must_call = MustCall(request.tool_choice);
  ASSIGN_OR_RETURN(Tools tools, Callable(offered, request.tool_choice));
  const bool goes_on = request.format && !must_call && !start.prefill.empty();
  if (goes_on) tools.clear();
  spec.rules = RulesOf(request, resolved, syntax, start, tools);
  // A call of a tool that the model sees and may not call cannot open.
  const bool narrowed = tools.size() < offered.size() && CheckCanEnd(request, model).ok();
  if (!request.format && !must_call && !narrowed &&
      std::ranges::none_of(tools, &chat::Tool::strict)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(spec.format, tools::ReplyFormat(spec.rules, tools, request.format));
  if (goes_on) spec.format = grammar::ResponseFormat::After(start.prefill, *std::move(spec.format));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OutputSpec> ResolveOutput(const GenerateRequest& request,
                                         const engine::EngineRequest& resolved,
                                         const engine::ModelInfo& model,
                                         const tools::ChatSyntax& syntax,
                                         const tools::ReplyStart& start) {
  OutputSpec spec = {.format = request.format};
  if (const auto* chat = std::get_if<chat::Chat>(&request.input)) {
    spec.starts_text = !chat->continue_final_message;
    RETURN_IF_ERROR(ShapeChatReply(request, resolved, model, syntax, start, spec));
    if (spec.rules.tools.empty() && !syntax.frame.thinks() && !syntax.frame.wraps_text()) {
      spec.rules.syntax = nullptr;
    }
  } else {
    RETURN_IF_ERROR(Callable({}, request.tool_choice).status());
  }
  if (spec.format) RETURN_IF_ERROR(CheckCanEnd(request, model));
  if (request.format || MustCall(request.tool_choice)) spec.format_ends = model.generation.eos_ids;
  return spec;
}

}  // namespace sardine::service
