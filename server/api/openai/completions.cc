#include "server/api/openai/completions.h"

#include <algorithm>
#include <map>

#include "server/api/openai/choices_writer.h"
#include "server/api/openai/completion_logprobs.h"

namespace sardine::api::openai {
namespace {

constexpr int64_t kDefaultMaxTokens = 16;

class CompletionWriter final : public ChoicesWriter {
 public:
  CompletionWriter(const RequestContext& context, const CommonFields& request)
      : ChoicesWriter("cmpl-" + context.id, "text_completion", *context.choice, request),
        skip_special_tokens_(request.generation.settings.skip_special_tokens) {}

 private:
  void WriteContent(const Piece& piece, JsonWriter& json) override {
    const std::string& text = piece.delta.parts.text;
    const service::Echo* echo = piece.delta.echo.get();
    json.Key("text").String(echo != nullptr ? echo->text + text : text);
    json.Key("logprobs");
    if (!wants_logprobs()) {
      json.Null();
      return;
    }
    const auto choice =
        logprobs_.try_emplace(piece.delta.index, tokenizer(), names_as_ids(), skip_special_tokens_)
            .first;
    choice->second.Write(echo, piece.delta.tokens, json);
    if (piece.delta.finish != engine::FinishReason::kNotYet) logprobs_.erase(choice);
  }

  const bool skip_special_tokens_;
  std::map<int64_t, CompletionLogprobs> logprobs_;  // By index, of the choices that have not ended.
};

}  // namespace

void Completions(FieldReader& fields, RequestContext& context) {
  context.field_names = {{"prompt_token_ids", "prompt"}};
  CommonFields request = ReadCommonFields(fields, context.field_names);
  Generation& generation = request.generation;
  for (service::Input& prompt : fields.Inputs(fields.Required(fields.Take("prompt")))) {
    std::visit([&](auto& input) { generation.prompts.emplace_back(std::move(input)); }, prompt);
  }
  service::GenerateRequest& settings = generation.settings;
  settings.logprobs = fields.Int(fields.Take("logprobs"));
  settings.echo = fields.Bool(fields.Take("echo")).value_or(false);
  settings.report_with_each_choice = true;
  // The default would cut almost any response format short.
  if (!settings.format)
    settings.default_max_tokens = std::max(kDefaultMaxTokens, settings.min_tokens);
  settings.add_special_tokens = fields.Bool(fields.Take("add_special_tokens")).value_or(true);
  fields.RefuseUnless({{"suffix", R"("")"}});
  if (!context.Accept(fields)) return;

  auto writer = std::make_unique<CompletionWriter>(context, request);
  Generate(std::move(generation), std::move(writer), context);
}

}  // namespace sardine::api::openai
