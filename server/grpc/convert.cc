#include "server/grpc/convert.h"

namespace sardine {
namespace {

void SetLogprob(int32_t token, float logprob, const Tokenizer& tokenizer, v1::TokenLogprob& out) {
  out.set_token_id(token);
  out.set_logprob(logprob);
  out.set_token_bytes(std::string(tokenizer.TokenBytes(token)));
}

void SetChoice(const ChoiceDelta& choice, bool has_logprobs, const Tokenizer& tokenizer,
               v1::Choice& out) {
  out.set_index(choice.index);
  out.set_text(choice.text);
  if (choice.finish == Finish::kStop) out.set_finish_reason(v1::FINISH_REASON_STOP);
  if (choice.finish == Finish::kLength) out.set_finish_reason(v1::FINISH_REASON_LENGTH);
  for (const Sampled& sampled : choice.tokens) {
    out.add_token_ids(sampled.token);
    if (!has_logprobs) continue;
    v1::TokenLogprob& entry = *out.add_logprobs();
    SetLogprob(sampled.token, sampled.logprob, tokenizer, entry);
    for (const TokenLogprob& top : sampled.top) {
      SetLogprob(top.token, top.logprob, tokenizer, *entry.add_top());
    }
  }
}

}  // namespace

GenerateRequest FromProto(v1::GenerateRequest request) {
  GenerateRequest out;
  if (request.has_prompt()) out.input = std::move(*request.mutable_prompt());
  if (request.has_tokens()) {
    out.input = std::vector<int64_t>(request.tokens().ids().begin(), request.tokens().ids().end());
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
  const v1::Stopping& stopping = request.stopping();
  if (stopping.has_max_tokens()) out.max_tokens = stopping.max_tokens();
  out.min_tokens = stopping.min_tokens();
  out.stop.assign(stopping.stop().begin(), stopping.stop().end());
  out.stop_token_ids.assign(stopping.stop_token_ids().begin(), stopping.stop_token_ids().end());
  out.ignore_eos = stopping.ignore_eos();
  if (request.output().has_logprobs()) out.logprobs = request.output().logprobs();
  if (request.has_n()) out.n = request.n();
  out.priority = request.priority();
  return out;
}

v1::GenerateResponse ToProto(const GenerateDelta& delta, const ServedModel& model) {
  v1::GenerateResponse out;
  for (const ChoiceDelta& choice : delta.choices) {
    SetChoice(choice, delta.has_logprobs, model.tokenizer, *out.add_choices());
  }
  out.set_seed(delta.seed);
  out.set_system_fingerprint(model.facts.fingerprint);
  if (delta.summary) {
    v1::Usage& usage = *out.mutable_usage();
    usage.set_prompt_tokens(delta.summary->prompt_tokens);
    usage.set_cached_tokens(delta.summary->cached_tokens);
    usage.set_completion_tokens(delta.summary->completion_tokens);
    v1::Timings& timings = *out.mutable_timings();
    timings.set_queue_seconds(delta.summary->queue_seconds);
    timings.set_first_token_seconds(delta.summary->first_token_seconds);
    timings.set_total_seconds(delta.summary->total_seconds);
  }
  return out;
}

v1::GetModelInfoResponse ToProto(const ServedModel& model) {
  const ModelFacts& facts = model.facts;
  v1::GetModelInfoResponse out;
  out.set_name(model.name);
  out.set_model_type(facts.config.family);
  out.set_parameters(facts.parameters);
  out.set_vocab_size(facts.config.vocabulary);
  out.set_max_model_len(facts.memory.context);
  for (const int32_t id : facts.generation.eos_ids) out.add_eos_token_ids(id);
  out.set_dtype(std::string(NameOf(facts.dtype)));
  out.set_kv_dtype(std::string(NameOf(facts.kv_dtype)));
  out.set_backend(facts.backend);
  out.set_system_fingerprint(facts.fingerprint);
  out.set_version(SARDINE_VERSION);
  return out;
}

v1::GetLoadResponse ToProto(const Load& load) {
  const SchedulerStats& stats = load.scheduler;
  v1::GetLoadResponse out;
  auto& queue = *out.mutable_queue();
  queue.set_waiting(load.waiting);
  queue.set_running(stats.running);
  queue.set_capacity(load.capacity);
  queue.set_preemptions(stats.preemptions);
  auto& kv = *out.mutable_kv_cache();
  kv.set_page_tokens(kPageTokens);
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

}  // namespace sardine
