#include "server/metrics/model_metrics.h"

#include "base/status.h"
#include "engine/vision/encoder.h"

namespace sardine::metrics {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

// A tiny model on a GPU and a long queue on a CPU are both within these.
Buckets Seconds() {
  return {0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15, 0.25,
          0.5,   1,      2.5,   5,    10,   20,   40,   80,   160, 320,  640};
}

Buckets PowersOfTwo(int64_t last) {
  Buckets buckets;
  for (int64_t bound = 1; bound <= last; bound *= 2) buckets.push_back(static_cast<double>(bound));
  return buckets;
}

void WriteLoad(const service::Load& load, const MetricsPage::Labels& labels, MetricsPage& page) {
  const scheduler::SchedulerStats& stats = load.scheduler;
  const auto gauge = [&](const char* name, auto value, const char* help) {
    page.Gauge(name, help, labels, static_cast<double>(value));
  };
  const auto counter = [&](const char* name, int64_t value, const char* help) {
    page.Counter(name, help, labels, static_cast<double>(value));
  };
  gauge("vllm:num_requests_waiting", load.waiting, "Sequences that are accepted and not running.");
  gauge("vllm:num_requests_running", stats.running, "Sequences that take part in steps.");
  gauge("sardine_queue_capacity", load.capacity, "The most sequences that can be in hand.");
  gauge("vllm:kv_cache_usage_perc",
        static_cast<double>(stats.pages_in_use) /
            static_cast<double>(std::max<int64_t>(1, stats.pages)),
        "The share of the KV cache that running sequences hold, from 0 to 1.");
  counter("vllm:num_preemptions_total", stats.preemptions, "Times that a sequence lost its pages.");
  counter("vllm:prefix_cache_queries_total", stats.prompt_tokens, "Prompt tokens looked up.");
  counter("vllm:prefix_cache_hits_total", stats.cached_tokens, "Prompt tokens found.");
  counter("vllm:spec_decode_num_draft_tokens_total", stats.drafted_tokens, "Tokens drafted.");
  counter("vllm:spec_decode_num_accepted_tokens_total", stats.accepted_tokens,
          "Drafted tokens accepted.");
  counter("sardine_padding_avoided_tokens_total", stats.padding_avoided,
          "Tokens that padding each step to its longest sequence would have added.");
}

void WriteWeights(const engine::WeightsStatus& weights, const service::VariantGate& gate,
                  const MetricsPage::Labels& labels, MetricsPage& page) {
  const auto gauge = [&](const char* name, auto value, const char* help) {
    page.Gauge(name, help, labels, static_cast<double>(value));
  };
  int64_t adapter_bytes = 0;
  for (const engine::AdapterInfo& adapter : weights.adapters) adapter_bytes += adapter.bytes;
  gauge("sardine_adapters", weights.adapters.size(), "Adapters that are loaded.");
  gauge("sardine_adapter_bytes", adapter_bytes, "The memory that they take.");
  gauge("sardine_asleep", gate.asleep(), "1 while the model is asleep.");
  gauge("sardine_paused", gate.paused(), "1 while new requests wait for a resume.");
  page.Counter("sardine_weight_replacements_total", "Times that the weights were replaced.", labels,
               static_cast<double>(weights.replacements));
}

// The counters start again with each version of the weights, and are missing during sleep.
void WritePictures(const vision::EncoderStats& stats, const MetricsPage::Labels& labels,
                   MetricsPage& page) {
  const auto counter = [&](const char* name, int64_t value, const char* help) {
    page.Counter(name, help, labels, static_cast<double>(value));
  };
  counter("sardine_images_encoded_total", stats.encoded, "Images that the tower has encoded.");
  counter("sardine_image_cache_hits_total", stats.hits, "Images that were encoded already.");
  counter("sardine_image_encoder_parts_total", stats.parts, "The tower's turns between steps.");
  page.Gauge("sardine_image_cache_bytes", "The memory that encoded images take.", labels,
             static_cast<double>(stats.cached_bytes));
}

}  // namespace

ModelMetrics::ModelMetrics()
    : first_token_(Seconds()),
      token_gap_(Seconds()),
      per_token_(Seconds()),
      total_(Seconds()),
      queue_(Seconds()),
      prefill_(Seconds()),
      decode_(Seconds()),
      inference_(Seconds()),
      prompt_length_(PowersOfTwo(1 << 17)),
      output_length_(PowersOfTwo(1 << 17)),
      pack_tokens_(PowersOfTwo(1 << 13)),
      pack_sequences_(PowersOfTwo(1 << 10)),
      step_(Seconds()) {}

void ModelMetrics::OnWaitOver(const std::string& key, double seconds, bool queued) {
  if (queued) queue_.Observe(seconds);
  keys_.OnWaitOver(key, seconds, queued);
}

void ModelMetrics::OnPrompt(int64_t tokens, std::optional<double> first_token_seconds) {
  prompt_tokens_ += tokens;
  if (first_token_seconds) first_token_.Observe(*first_token_seconds);
}

void ModelMetrics::OnToken(std::optional<double> gap_seconds) {
  ++generated_tokens_;
  if (gap_seconds) token_gap_.Observe(*gap_seconds);
}

void ModelMetrics::OnChoiceEnd(engine::FinishReason finish, int32_t tokens, double seconds) {
  ++(finish == engine::FinishReason::kStop ? stopped_ : cut_off_);
  output_length_.Observe(tokens);
  if (tokens > 1) per_token_.Observe(seconds / (tokens - 1));
}

void ModelMetrics::OnComplete(std::string_view /*job*/, const std::string& /*request_id*/,
                              const service::GenerateSummary& summary) {
  prompt_length_.Observe(summary.prompt_tokens);
  total_.Observe(summary.total_seconds);
  inference_.Observe(summary.total_seconds - summary.queue_seconds);
  if (summary.completion_tokens == 0) return;
  prefill_.Observe(summary.first_token_seconds - summary.queue_seconds);
  decode_.Observe(summary.total_seconds - summary.first_token_seconds);
}

void ModelMetrics::OnStep(const kernels::Batch& batch, double seconds) {
  pack_tokens_.Observe(batch.rows());
  pack_sequences_.Observe(batch.sequences());
  step_.Observe(seconds);
}

void ModelMetrics::Write(const service::Service& service, MetricsPage& page) const {
  const service::ServedModel& model = service.model();
  const MetricsPage::Labels labels = {{"model_name", model.name}};
  const auto with = [&](MetricsPage::Labels more) {
    more.insert(more.begin(), labels[0]);
    return more;
  };
  const service::Load load = service.GetLoad();
  WriteLoad(load, labels, page);
  const engine::WeightsStatus weights = model.Status();
  WriteWeights(weights, service.gate(), labels, page);
  if (model.info.pictures == nullptr) WritePictures({}, labels, page);
  if (const auto held = service.gate().Peek(""); held != nullptr && held->pictures != nullptr) {
    WritePictures(held->pictures->Stats(), labels, page);
  }
  page.Gauge("vllm:cache_config_info", "The KV cache: the tokens in a page, and the pages.",
             with({{"block_size", Cat(kernels::kPageTokens)},
                   {"num_gpu_blocks", Cat(load.scheduler.pages)}}),
             1);
  page.Gauge("sardine_build_info", "Replicas with one fingerprint give the same answers.",
             with({{"version", SARDINE_VERSION}, {"system_fingerprint", weights.fingerprint}}), 1);
  page.Counter("vllm:prompt_tokens_total", "Tokens of prompts and inputs, cached ones included.",
               labels, static_cast<double>(prompt_tokens_));
  page.Counter("vllm:generation_tokens_total", "Tokens that were drawn.", labels,
               static_cast<double>(generated_tokens_));
  for (const auto& [reason, count] : {std::pair("stop", &stopped_), {"length", &cut_off_}}) {
    page.Counter("vllm:request_success_total", "Choices that reached their end.",
                 with({{"finished_reason", reason}}), static_cast<double>(*count));
  }
  WriteHistograms(labels, page);
  keys_.Write(labels, page);
}

void ModelMetrics::WriteHistograms(const MetricsPage::Labels& labels, MetricsPage& page) const {
  const auto add = [&](const char* name, const prometheus::Histogram& values, const char* help) {
    page.Histogram(name, help, labels, values);
  };
  add("vllm:time_to_first_token_seconds", first_token_, "From arrival to the first token.");
  add("vllm:inter_token_latency_seconds", token_gap_, "Between two tokens of a choice.");
  add("vllm:request_time_per_output_token_seconds", per_token_, "A choice's mean of those gaps.");
  add("vllm:e2e_request_latency_seconds", total_, "From arrival to the end.");
  add("vllm:request_queue_time_seconds", queue_,
      "From arrival to the first step, or to the end of a request that gave up first.");
  add("vllm:request_prefill_time_seconds", prefill_, "From the first step to the first token.");
  add("vllm:request_decode_time_seconds", decode_, "From the first token to the last.");
  add("vllm:request_inference_time_seconds", inference_, "From the first step to the end.");
  add("vllm:request_prompt_tokens", prompt_length_, "Tokens in a request's prompt or inputs.");
  add("vllm:request_generation_tokens", output_length_, "Tokens in a choice.");
  add("sardine_pack_tokens", pack_tokens_, "Tokens in a step.");
  add("sardine_pack_sequences", pack_sequences_, "Sequences in a step.");
  add("sardine_step_seconds", step_, "The time that a step takes.");
}

}  // namespace sardine::metrics
