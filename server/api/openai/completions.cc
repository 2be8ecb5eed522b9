#include "server/api/openai/completions.h"

#include <algorithm>
#include <map>

#include "server/api/openai/choices_writer.h"
#include "server/api/openai/completion_logprobs.h"

namespace sardine::api::openai {
namespace {

constexpr int64_t kDefaultMaxTokens = 16;
// Each prompt looks for the stop strings by itself.
constexpr int64_t kMaxStopBytesInAll = 1 << 20;

class CompletionWriter final : public ChoicesWriter {
 public:
  CompletionWriter(const RequestContext& context, const CommonFields& request)
      : ChoicesWriter("cmpl-" + context.id, "text_completion", context.service.model(), request) {}

 private:
  void WriteContent(const Piece& piece, JsonWriter& json) override {
    const std::string& text = piece.delta.parts.text;
    json.Key("text").String(piece.echo != nullptr ? piece.echo->text + text : text);
    json.Key("logprobs");
    if (!wants_logprobs()) {
      json.Null();
      return;
    }
    const auto choice = logprobs_.try_emplace(piece.index, tokenizer()).first;
    choice->second.Write(piece.echo, piece.delta.tokens, json);
    if (piece.delta.finish != engine::FinishReason::kNotYet) logprobs_.erase(choice);
  }

  std::map<int64_t, CompletionLogprobs> logprobs_;  // By index, of the choices that have not ended.
};

// The limits on several prompts together. The service knows only those on each.
absl::Status CheckPrompts(const Generation& generation, int64_t capacity) {
  const service::GenerateRequest& settings = generation.settings;
  const int64_t prompts = std::ssize(generation.prompts);
  if (prompts <= 1) return absl::OkStatus();
  // Such a request would find the queue full for ever.
  if (prompts * std::clamp<int64_t>(settings.n, 0, engine::kMaxChoices) > capacity) {
    return InvalidField(Field::AsSent("prompt"), " has ", prompts, " entries and n is ", settings.n,
                        ", but max-seqs plus max-queue allow ", capacity, " sequences");
  }
  int64_t stop_bytes = 0;
  for (const std::string& stop : settings.stop) stop_bytes += std::ssize(stop);
  if (prompts * stop_bytes <= kMaxStopBytesInAll) return absl::OkStatus();
  return InvalidField(Field::AsSent("stop"), " has ", stop_bytes, " bytes for each of ", prompts,
                      " prompts; the limit in all is ", kMaxStopBytesInAll);
}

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
  // The default would cut almost any response format short.
  if (!settings.format)
    settings.default_max_tokens = std::max(kDefaultMaxTokens, settings.min_tokens);
  settings.add_special_tokens = fields.Bool(fields.Take("add_special_tokens")).value_or(true);
  fields.RefuseUnless({{"suffix", R"("")"}});
  fields.Check(CheckPrompts(generation, context.service.GetLoad().capacity));
  if (!context.Accept(fields)) return;

  auto writer = std::make_unique<CompletionWriter>(context, request);
  Generate(std::move(generation), std::move(writer), context);
}

}  // namespace sardine::api::openai
