#include "server/grpc/convert.h"

#include "base/status.h"
#include "server/service/checks.h"
#include "server/service/pooling_inputs.h"

namespace sardine::rpc {
namespace {

std::vector<int64_t> IdsOf(const v1::TokenIds& tokens) {
  return {tokens.ids().begin(), tokens.ids().end()};
}

// None if neither kind is set.
std::optional<service::Input> Take(v1::Input& input) {
  if (input.has_text()) return std::move(*input.mutable_text());
  if (input.has_tokens()) return IdsOf(input.tokens());
  return std::nullopt;
}

absl::StatusOr<std::vector<service::Input>> Take(
    google::protobuf::RepeatedPtrField<v1::Input>& inputs) {
  std::vector<service::Input> taken;
  for (v1::Input& entry : inputs) {
    std::optional<service::Input> input = Take(entry);
    if (!input) return Invalid("inputs[", taken.size(), "] needs text or tokens");
    taken.push_back(*std::move(input));
  }
  return taken;
}

template <typename Message, typename Request>
void TakeTruncation(const Message& request, Request& out) {
  if (request.has_truncate()) out.truncate = request.truncate();
  if (request.has_truncate_prompt_tokens()) {
    out.truncate_prompt_tokens = request.truncate_prompt_tokens();
  }
}

void TakeOutput(const v1::Output& output, service::GenerateRequest& out) {
  if (output.has_logprobs()) out.logprobs = output.logprobs();
  out.return_prompt_ids = output.prompt_token_ids();
  if (output.has_prompt_logprobs()) out.prompt_logprobs = output.prompt_logprobs();
  if (output.has_skip_special_tokens()) out.skip_special_tokens = output.skip_special_tokens();
}

template <typename Response>
Response ResponseWithUsage(int64_t prompt_tokens, const service::ModelChoice& model) {
  Response out;
  out.mutable_usage()->set_prompt_tokens(static_cast<int32_t>(prompt_tokens));
  out.set_system_fingerprint(model.fingerprint());
  return out;
}

void SetLogprob(int32_t token, float logprob, const text::Tokenizer& tokenizer,
                v1::TokenLogprob& out) {
  out.set_token_id(token);
  out.set_logprob(logprob);
  out.set_token_bytes(std::string(tokenizer.TokenBytes(token)));
}

void SetLogprobs(const kernels::SampledToken& sampled, const text::Tokenizer& tokenizer,
                 v1::TokenLogprob& out) {
  SetLogprob(sampled.token, sampled.logprob, tokenizer, out);
  out.set_rank(sampled.rank);
  for (const kernels::TokenLogprob& top : sampled.top) {
    SetLogprob(top.token, top.logprob, tokenizer, *out.add_top());
  }
}

void SetChoice(const service::ChoiceDelta& choice, bool has_logprobs,
               const text::Tokenizer& tokenizer, v1::Choice& out) {
  out.set_index(choice.index);
  SetParts(choice.parts, out);
  if (choice.finish == engine::FinishReason::kStop) {
    out.set_finish_reason(choice.called ? v1::FINISH_REASON_TOOL_CALLS : v1::FINISH_REASON_STOP);
  }
  if (choice.finish == engine::FinishReason::kLength)
    out.set_finish_reason(v1::FINISH_REASON_LENGTH);
  for (const kernels::SampledToken& sampled : choice.tokens) {
    out.add_token_ids(sampled.token);
    if (has_logprobs) SetLogprobs(sampled, tokenizer, *out.add_logprobs());
  }
}

}  // namespace

absl::StatusOr<service::GenerateRequest> FromProto(v1::GenerateRequest request) {
  service::GenerateRequest out;
  if (request.has_prompt()) out.input = std::move(*request.mutable_prompt());
  if (request.has_tokens()) out.input = IdsOf(request.tokens());
  if (request.has_chat()) {
    ASSIGN_OR_RETURN(out.input, FromProto(std::move(*request.mutable_chat())));
  }
  const v1::Sampling& sampling = request.sampling();
  if (sampling.has_temperature()) out.temperature = sampling.temperature();
  if (sampling.has_top_p()) out.top_p = sampling.top_p();
  if (sampling.has_top_k()) out.top_k = sampling.top_k();
  if (sampling.has_min_p()) out.min_p = sampling.min_p();
  if (sampling.has_seed()) out.seed = sampling.seed();
  if (sampling.has_repetition_penalty()) out.repetition_penalty = sampling.repetition_penalty();
  if (sampling.has_frequency_penalty()) out.frequency_penalty = sampling.frequency_penalty();
  if (sampling.has_presence_penalty()) out.presence_penalty = sampling.presence_penalty();
  for (const auto& entry : sampling.logit_bias()) {
    out.logit_bias.emplace_back(entry.first, entry.second);
  }
  if (const auto& allowed = sampling.allowed_token_ids(); !allowed.empty()) {
    out.allowed_token_ids.emplace(allowed.begin(), allowed.end());
  }
  const v1::Stopping& stopping = request.stopping();
  if (stopping.has_max_tokens()) out.max_tokens = stopping.max_tokens();
  if (stopping.has_max_thinking_tokens()) out.max_thinking_tokens = stopping.max_thinking_tokens();
  out.min_tokens = stopping.min_tokens();
  out.stop.assign(stopping.stop().begin(), stopping.stop().end());
  out.stop_token_ids.assign(stopping.stop_token_ids().begin(), stopping.stop_token_ids().end());
  out.ignore_eos = stopping.ignore_eos();
  if (request.has_constraint()) {
    ASSIGN_OR_RETURN(out.format, FromProto(std::move(*request.mutable_constraint())));
  }
  ASSIGN_OR_RETURN(out.tool_choice, FromProto(request.tool_choice()));
  TakeOutput(request.output(), out);
  if (request.has_truncate_prompt_tokens()) {
    out.truncate_prompt_tokens = request.truncate_prompt_tokens();
  }
  if (request.has_n()) out.n = request.n();
  out.priority = request.priority();
  return out;
}

absl::StatusOr<service::ScoreRequest> FromProto(v1::ScoreRequest request) {
  service::ScoreRequest out = {.top_logprobs = request.top_logprobs(),
                               .priority = request.priority()};
  ASSIGN_OR_RETURN(out.inputs, Take(*request.mutable_inputs()));
  if (request.has_context()) {
    out.context = Take(*request.mutable_context());
    if (!out.context) return Invalid("context needs text or tokens");
  }
  return out;
}

absl::StatusOr<service::EmbedRequest> FromProto(v1::EmbedRequest request) {
  service::EmbedRequest out = {.priority = request.priority()};
  ASSIGN_OR_RETURN(out.inputs, Take(*request.mutable_inputs()));
  if (request.has_prompt_name()) out.prompt_name = request.prompt_name();
  if (request.has_normalize()) out.normalize = request.normalize();
  TakeTruncation(request, out);
  if (request.has_dimensions()) out.dimensions = request.dimensions();
  return out;
}

absl::StatusOr<service::RerankRequest> FromProto(v1::RerankRequest request) {
  service::RerankRequest out = {.query = std::move(*request.mutable_query()),
                                .priority = request.priority()};
  for (std::string& text : *request.mutable_documents()) out.documents.push_back(std::move(text));
  TakeTruncation(request, out);
  if (request.has_top_n()) out.top_n = request.top_n();
  return out;
}

absl::StatusOr<service::ClassifyRequest> FromProto(v1::ClassifyRequest request) {
  service::ClassifyRequest out = {.logits = request.logits(), .priority = request.priority()};
  ASSIGN_OR_RETURN(out.inputs, Take(*request.mutable_inputs()));
  TakeTruncation(request, out);
  return out;
}

v1::GenerateResponse ToProto(const service::GenerateDelta& delta,
                             const service::ModelChoice& model) {
  v1::GenerateResponse out;
  for (const service::ChoiceDelta& choice : delta.choices) {
    SetChoice(choice, delta.has_logprobs, model.model().tokenizer, *out.add_choices());
    if (choice.prompt == nullptr) continue;
    out.mutable_prompt_token_ids()->Add(choice.prompt->ids.begin(), choice.prompt->ids.end());
    for (const kernels::SampledToken& scored : choice.prompt->scored) {
      SetLogprobs(scored, model.model().tokenizer, *out.add_prompt_logprobs());
    }
  }
  out.set_seed(delta.seed);
  out.set_system_fingerprint(model.fingerprint());
  if (delta.summary) {
    v1::Usage& usage = *out.mutable_usage();
    usage.set_prompt_tokens(delta.summary->prompt_tokens);
    usage.set_cached_tokens(delta.summary->cached_tokens);
    usage.set_completion_tokens(delta.summary->completion_tokens);
    usage.set_reasoning_tokens(delta.summary->reasoning_tokens);
    v1::Timings& timings = *out.mutable_timings();
    timings.set_queue_seconds(delta.summary->queue_seconds);
    timings.set_first_token_seconds(delta.summary->first_token_seconds);
    timings.set_total_seconds(delta.summary->total_seconds);
  }
  return out;
}

v1::ScoreResponse ToProto(const service::ScoreReply& reply, const service::ModelChoice& model) {
  auto out = ResponseWithUsage<v1::ScoreResponse>(reply.prompt_tokens, model);
  out.mutable_usage()->set_cached_tokens(static_cast<int32_t>(reply.cached_tokens));
  for (const service::ScoreReply::Score& score : reply.scores) {
    auto& entry = *out.add_scores();
    entry.set_logprob(score.logprob);
    entry.set_greedy(score.greedy);
    for (const kernels::SampledToken& token : score.tokens) {
      SetLogprobs(token, model.model().tokenizer, *entry.add_logprobs());
    }
  }
  return out;
}

v1::EmbedResponse ToProto(const service::EmbedReply& reply, const service::ModelChoice& model) {
  auto out = ResponseWithUsage<v1::EmbedResponse>(reply.prompt_tokens, model);
  for (const std::vector<float>& vector : reply.vectors) {
    out.add_embeddings()->mutable_values()->Add(vector.begin(), vector.end());
  }
  return out;
}

v1::RerankResponse ToProto(const service::RerankReply& reply, const service::ModelChoice& model) {
  auto out = ResponseWithUsage<v1::RerankResponse>(reply.prompt_tokens, model);
  for (const service::RerankReply::Result& result : reply.results) {
    auto& entry = *out.add_results();
    entry.set_index(result.index);
    entry.set_score(result.score);
  }
  return out;
}

v1::ClassifyResponse ToProto(const service::ClassifyReply& reply,
                             const service::ModelChoice& model) {
  auto out = ResponseWithUsage<v1::ClassifyResponse>(reply.prompt_tokens, model);
  for (const service::ClassifyReply::Result& result : reply.results) {
    auto& entry = *out.add_results();
    entry.mutable_scores()->Add(result.scores.begin(), result.scores.end());
    entry.mutable_best()->Add(result.best.begin(), result.best.end());
    entry.mutable_token_ids()->Add(result.tokens.begin(), result.tokens.end());
  }
  for (const std::string& label : model.model().info.config.classifier.labels)
    out.add_labels(label);
  return out;
}

v1::GetModelInfoResponse ToProto(const service::ModelChoice& model) {
  const engine::ModelInfo& info = model.model().info;
  v1::GetModelInfoResponse out;
  out.set_name(model.name());
  if (!model.adapter().empty()) out.set_parent(model.model().name);
  const engine::WeightsStatus weights = model.model().Status();
  for (const engine::AdapterInfo& adapter : weights.adapters) out.add_adapters(adapter.name);
  out.set_weight_version(weights.weight_version);
  out.set_images(info.pictures != nullptr);
  out.set_model_type(info.config.family);
  out.set_parameters(info.parameters);
  out.set_vocab_size(info.config.vocabulary);
  out.set_max_model_len(info.memory.context);
  for (const int32_t id : info.generation.eos_ids) out.add_eos_token_ids(id);
  out.set_dtype(std::string(info.WeightType()));
  out.set_kv_dtype(std::string(kernels::NameOf(info.kv_dtype)));
  out.set_backend(info.backend);
  out.set_system_fingerprint(model.fingerprint());
  out.set_version(SARDINE_VERSION);
  for (const std::string_view job : service::JobsOf(info)) {
    out.add_jobs(std::string(job));
    if (job == "generate" && model.model().chat != nullptr && model.model().chat->status().ok()) {
      out.add_jobs("chat");
    }
    if (job != "generate" && job != "score") out.set_max_input_tokens(service::InputLimit(info));
    if (job != "embed") continue;
    out.set_dimensions(info.vectors.dimensions);
    for (const auto& [name, prompt] : info.vectors.prompts) out.add_prompt_names(name);
  }
  return out;
}

v1::GetLoadResponse ToProto(const service::Load& load) {
  const scheduler::SchedulerStats& stats = load.scheduler;
  v1::GetLoadResponse out;
  auto& queue = *out.mutable_queue();
  queue.set_waiting(load.waiting);
  queue.set_running(stats.running);
  queue.set_capacity(load.capacity);
  queue.set_preemptions(stats.preemptions);
  out.mutable_speculation()->set_drafted_tokens(stats.drafted_tokens);
  out.mutable_speculation()->set_accepted_tokens(stats.accepted_tokens);
  auto& kv = *out.mutable_kv_cache();
  kv.set_page_tokens(kernels::kPageTokens);
  kv.set_total_pages(stats.pages);
  kv.set_used_pages(stats.pages_in_use);
  kv.set_cached_pages(stats.pages_evictable);
  auto& packing = *out.mutable_packing();
  packing.set_steps(stats.steps);
  packing.set_tokens(stats.packed_tokens);
  packing.set_sequences(stats.packed_sequences);
  packing.set_padding_avoided(stats.padding_avoided);
  auto& masks = *out.mutable_mask_cache();
  masks.set_hits(load.masks.hits);
  masks.set_misses(load.masks.misses);
  masks.set_evictions(load.masks.evictions);
  masks.set_entries(load.masks.entries);
  masks.set_bytes(load.masks.bytes);
  out.mutable_prefix_cache()->set_queried_tokens(stats.prompt_tokens);
  out.mutable_prefix_cache()->set_hit_tokens(stats.cached_tokens);
  return out;
}

grpc::Status ToGrpc(const absl::Status& status) {
  const FieldNames names = {{"prompt_token_ids", "tokens.ids"},
                            {".ids", ".tokens.ids"},
                            {"messages", "chat.messages"},
                            {"tools", "chat.tools"},
                            {"template_arguments", "chat.template_arguments"},
                            {"add_generation_prompt", "chat.add_generation_prompt"},
                            {"continue_final_message", "chat.continue_final_message"},
                            {"temperature", "sampling.temperature"},
                            {"top_p", "sampling.top_p"},
                            {"top_k", "sampling.top_k"},
                            {"min_p", "sampling.min_p"},
                            {"repetition_penalty", "sampling.repetition_penalty"},
                            {"frequency_penalty", "sampling.frequency_penalty"},
                            {"presence_penalty", "sampling.presence_penalty"},
                            {"logit_bias", "sampling.logit_bias"},
                            {"max_tokens", "stopping.max_tokens"},
                            {"min_tokens", "stopping.min_tokens"},
                            {"stop", "stopping.stop"},
                            {"stop_token_ids", "stopping.stop_token_ids"},
                            {"ignore_eos", "stopping.ignore_eos"},
                            {"allowed_token_ids", "sampling.allowed_token_ids"},
                            {"max_thinking_tokens", "stopping.max_thinking_tokens"},
                            {"reasoning_effort", "chat.reasoning_effort"},
                            {"prompt_logprobs", "output.prompt_logprobs"},
                            {"logprobs", "output.logprobs"}};
  // The two libraries number their codes alike.
  return {static_cast<grpc::StatusCode>(status.code()), DetailsOf(status).Message(names)};
}

}  // namespace sardine::rpc
