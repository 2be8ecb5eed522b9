// Requests and replies in no particular protocol. inference.proto describes each field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/engine.h"
#include "kernels/attention/plan_cache.h"

namespace sardine {

// As it arrived, not yet checked. Numbers are wide, so that none can wrap into range on the way.
struct GenerateRequest {
  std::variant<std::monostate, std::string, std::vector<int64_t>> input;

  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int64_t> top_k;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::optional<float> repetition_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> presence_penalty;
  std::vector<std::pair<int64_t, float>> logit_bias;

  std::optional<int64_t> max_tokens;
  int64_t min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<int64_t> stop_token_ids;
  bool ignore_eos = false;

  std::optional<int64_t> logprobs;
  int64_t n = 1;
  int64_t priority = 0;
};

struct ChoiceDelta {
  int32_t index = 0;
  std::string text;
  std::vector<Sampled> tokens;
  Finish finish = Finish::kNotYet;
};

struct GenerateSummary {
  int32_t prompt_tokens = 0;
  int32_t cached_tokens = 0;
  int32_t completion_tokens = 0;
  double queue_seconds = 0;
  double first_token_seconds = 0;
  double total_seconds = 0;
};

// What is new since the last delta. All of a request's deltas, appended, are its whole reply.
struct GenerateDelta {
  std::vector<ChoiceDelta> choices;  // By rising index.
  uint64_t seed = 0;
  bool has_logprobs = false;
  std::optional<GenerateSummary> summary;  // In the last delta.

  void Append(GenerateDelta later);
  // About the memory that the choices take.
  int64_t Bytes() const;
};

struct Load {
  int64_t waiting = 0;
  int64_t capacity = 0;
  SchedulerStats scheduler;
  PlanCacheStats masks;
};

}  // namespace sardine
