// Requests and replies in no particular protocol. inference.proto describes each field.
//
// An error names a field as the structs here do, and each protocol has a table of those that it
// spells otherwise. An input is `prompt`, `prompt_token_ids`, `text` or `chat` by its type, and
// the ids of one of many inputs are `inputs[2].ids`. A chat's `arguments` are `template_arguments`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/engine.h"
#include "engine/grammar/response_format.h"
#include "engine/text/chat/chat.h"
#include "kernels/plan/plan_cache.h"
#include "server/service/client_info.h"
#include "server/tools/reply_parser.h"

namespace sardine::service {

class Recorder;

struct ToolChoice {
  enum class Mode { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::optional<std::string> name;  // Of the tool that must be called, once.
  // The tools that may be called, if not all. The prompt still has all.
  std::optional<std::vector<std::string>> allowed;
  std::optional<bool> parallel;  // Whether a reply may have more than one call.
};

// What a protocol can hold of a reply, as GenerateDelta counts bytes. A request whose reply is
// certain to be larger is refused before the model runs.
struct ReplyLimit {
  int64_t bytes = INT64_MAX;
  // Whether nothing is sent until the end. Otherwise only echoes count, as they may come at once.
  bool gathered = false;
};

// As it arrived, not yet checked. Numbers are wide, so that none can wrap into range on the way.
struct GenerateRequest {
  using Input = std::variant<std::monostate, std::string, std::vector<int64_t>, chat::Chat>;

  size_t prompts() const { return 1 + more_inputs.size(); }
  const Input& prompt(size_t index) const { return index == 0 ? input : more_inputs[index - 1]; }
  bool reports_prompts() const { return return_prompt_ids || prompt_logprobs; }

  Input input;
  // Each gets the choices that it would get as `input`. If there are any, no input is a chat.
  std::vector<Input> more_inputs;
  bool add_special_tokens = true;  // Around an input that is text.
  // Keeps so many of each prompt's last tokens, or for -1 as many as leave room for the output.
  std::optional<int64_t> truncate_prompt_tokens;

  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int64_t> top_k;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> presence_penalty;
  std::vector<std::pair<int64_t, float>> logit_bias;
  std::optional<std::vector<int64_t>> allowed_token_ids;  // The only ones that may be drawn.

  std::optional<int64_t> max_tokens;
  // A protocol's own default for it, which gives way where the context has less room.
  std::optional<int64_t> default_max_tokens;
  bool clamp_max_tokens = false;  // Whether max_tokens gives way there too, and is not refused.
  // After so many tokens of thinking, the model is made to end it.
  std::optional<int64_t> max_thinking_tokens;
  int64_t min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<int64_t> stop_token_ids;
  bool ignore_eos = false;

  std::optional<grammar::ResponseFormat> format;  // What the text must fit.
  ToolChoice tool_choice;

  bool skip_special_tokens = true;  // In the reply's text.
  std::optional<int64_t> logprobs;
  // Whether to give the prompt back, with its logprobs if `logprobs` is set. max_tokens may then
  // be 0.
  bool echo = false;
  // Either of these two asks for a PromptReport. With the second, max_tokens may be 0.
  bool return_prompt_ids = false;
  std::optional<int64_t> prompt_logprobs;  // How many alternatives go with each of its tokens.
  bool report_with_each_choice = false;    // And not only with a prompt's first to begin.
  int64_t n = 1;
  int64_t priority = 0;
  ReplyLimit reply_limit;
  std::shared_ptr<Recorder> recorder;  // Null, but for a caller within this process.
};

// What a token of a reply counts for, without its text.
constexpr int64_t TokenBytes(int64_t top_logprobs) { return 32 + 8 * top_logprobs; }

// The first token has no logprob, and none has unless they were asked for.
struct Echo {
  std::string text;  // As it was sent, or else decoded with its special tokens.
  std::vector<kernels::SampledToken> tokens;

  int64_t Bytes() const;
};

// A prompt as the model got it.
struct PromptReport {
  std::vector<int32_t> ids;
  // Each token but the first, with its rank, if prompt_logprobs is set.
  std::vector<kernels::SampledToken> scored;

  int64_t Bytes() const;
};

struct ChoiceDelta {
  int32_t index = 0;                 // Choice c of prompt p has p * n + c.
  std::shared_ptr<const Echo> echo;  // In the choice's first delta, whole.
  tools::ReplyParts parts;
  std::vector<kernels::SampledToken> tokens;
  engine::FinishReason finish = engine::FinishReason::kNotYet;
  bool called = false;  // Whether the choice has a call, in this delta or an earlier one.
  std::string stop;     // The stop string that ended the choice, if one did.
  uint64_t seed = 0;    // Its prompt's.
  std::shared_ptr<const PromptReport> prompt;  // As `echo`.
};

// Of all of a request's prompts together.
struct GenerateSummary {
  int32_t prompt_tokens = 0;
  int32_t cached_tokens = 0;
  int32_t completion_tokens = 0;
  int32_t reasoning_tokens = 0;  // Those of them that were thinking, with its markers.
  double queue_seconds = 0;
  double first_token_seconds = 0;
  double total_seconds = 0;
};

// What is new since the last delta. All of a request's deltas, appended, are its whole reply.
struct GenerateDelta {
  std::vector<ChoiceDelta> choices;  // By rising index.
  uint64_t seed = 0;                 // The first prompt's.
  int32_t prompt_tokens = 0;         // Of all prompts.
  bool has_logprobs = false;
  std::optional<GenerateSummary> summary;  // In the last delta.

  void Append(GenerateDelta later);
  // About the size of the choices, each with its echo and its prompt's report.
  int64_t Bytes() const;
};

// Text, or token ids that are used as they are.
using Input = std::variant<std::string, std::vector<int64_t>>;

struct ScoreRequest {
  std::optional<Input> context;  // Without one, each input is a whole text.
  std::vector<Input> inputs;
  int64_t top_logprobs = 0;
  int64_t priority = 0;
};

struct ScoreReply {
  struct Score {
    std::vector<kernels::SampledToken> tokens;  // Those that were scored: not a whole text's first.
    double logprob = 0;                         // Their sum.
    bool greedy = true;                         // Whether each was the likeliest.
  };

  std::vector<Score> scores;  // By input.
  int64_t prompt_tokens = 0;  // The context counts once.
  int64_t cached_tokens = 0;
};

struct EmbedRequest {
  std::vector<Input> inputs;
  std::optional<std::string> prompt_name;
  std::optional<bool> truncate;  // By default as the server's settings say.
  // A length, or -1 for the model's limit. It implies `truncate`.
  std::optional<int64_t> truncate_prompt_tokens;
  std::optional<bool> normalize;  // By default as the model's files say.
  std::optional<int64_t> dimensions;
  int64_t priority = 0;
};

struct EmbedReply {
  std::vector<std::vector<float>> vectors;  // By input.
  int64_t prompt_tokens = 0;
};

struct RerankRequest {
  std::string query;
  std::vector<std::string> documents;
  std::optional<int64_t> top_n;
  std::optional<bool> truncate;
  std::optional<int64_t> truncate_prompt_tokens;  // As in EmbedRequest.
  std::optional<int64_t> max_document_tokens;     // Each is cut to this before it is paired.
  std::optional<bool> sigmoid;  // Or else logits. By default as the model's files say.
  int64_t priority = 0;
};

struct RerankReply {
  struct Result {
    int32_t index = 0;
    float score = 0;
  };

  std::vector<Result> results;  // The best first, and the lower index first in a tie.
  int64_t prompt_tokens = 0;
};

// Of whole inputs, or of each of their tokens.
struct ClassifyRequest {
  std::vector<Input> inputs;
  // None, or for each input the text that makes it a pair, if it is one. It is then a text too.
  std::vector<std::optional<std::string>> second_texts;
  std::optional<bool> truncate;
  std::optional<int64_t> truncate_prompt_tokens;  // As in EmbedRequest.
  bool logits = false;                            // In place of probabilities.
  int64_t priority = 0;
};

struct ClassifyReply {
  struct Result {
    std::vector<int32_t> tokens;  // If each has scores of its own.
    std::vector<float> scores;    // [1 or tokens][labels]
    std::vector<int32_t> best;    // [1 or tokens]: the first label with the highest score.
  };

  std::vector<Result> results;  // By input.
  int64_t prompt_tokens = 0;
};

struct TokenizeRequest {
  std::variant<std::string, chat::Chat> input;
  bool add_special_tokens = true;  // Around an input that is text.
};

struct DetokenizeRequest {
  std::vector<int64_t> token_ids;
  bool skip_special_tokens = false;
};

struct ClearCachesRequest {
  // With one, only that tenant's pages are dropped, and the masks, which all share, are kept.
  std::optional<uint64_t> tenant;
};

struct Load {
  int64_t waiting = 0;
  int64_t capacity = 0;
  scheduler::SchedulerStats scheduler;
  PlanCacheStats masks;
};

}  // namespace sardine::service
