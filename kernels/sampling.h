// What it means to draw a token from a row of logits. In order:
//   1. Logprobs are taken from the logits as the model gave them.
//   2. The repetition, frequency and presence penalties and the bias are applied, and the tokens
//      that may not be drawn are ruled out.
//   3. At temperature 0 the best token wins. "Best" is the highest logit, then the lowest id.
//   4. Otherwise a token weighs exp((logit - best logit) / temperature). Top-k keeps the k best,
//      top-p the fewest best of those that hold a share p of their weight, and min-p those that
//      weigh at least min_p.
//   5. One uniform number picks among the kept tokens, laid out by rising id.
//
// Processed logprobs are those of step 5 instead: a token's weight as a share of all that are kept.
// No other token is listed. At temperature 0 they follow from the logits after step 2.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "kernels/token_mask.h"

namespace sardine::kernels {

// The values that a parameter may take, both ends included. Within them no logit overflows.
struct Bounds {
  double min;
  double max;
};
inline constexpr Bounds kTemperatureBounds = {0, 100};
inline constexpr Bounds kShareBounds = {0, 1};  // top_p and min_p
inline constexpr Bounds kRepetitionBounds = {0.01, 100};
inline constexpr Bounds kPenaltyBounds = {-2, 2};  // frequency and presence
inline constexpr Bounds kBiasBounds = {-100, 100};
inline constexpr int kMaxTopLogprobs = 20;

struct SamplingParams {
  // Below this, dividing by the temperature could overflow, and the draw is greedy.
  static constexpr float kMinTemperature = 1e-5F;

  float temperature = 1;
  int32_t top_k = 0;  // Below 1 is no limit.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  // On tokens of the prompt and of the output.
  float frequency_penalty = 0;   // On tokens of the output, for each time that they occur.
  float presence_penalty = 0;    // On tokens of the output, once.
  std::vector<std::pair<int32_t, float>> logit_bias;  // No token twice.
  std::vector<int32_t> stop_ids;                      // Tokens that end the sequence.
  uint64_t seed = 0;
  int32_t top_logprobs = -1;        // -1 for no logprobs, 0 for the drawn token's alone.
  bool processed_logprobs = false;  // A token that is scored never gets those.
  bool ranks = false;               // Whether a token that is scored gets its rank.

  bool greedy() const { return temperature < kMinTemperature; }
  bool NeedsHistory() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
};

// The result when the logits are not all finite, or no token is allowed.
inline constexpr int32_t kNoToken = -1;

// One token to draw. It holds all that the result depends on, so sampling keeps no state.
struct SamplingRequest {
  std::shared_ptr<const SamplingParams> params;
  uint32_t choice = 0;
  int32_t position = 0;    // Of the token to be drawn.
  int32_t vocabulary = 0;  // Ids from here on have logits and no text, and are never drawn.
  bool may_stop = true;    // If not, the stop ids are never drawn.
  std::shared_ptr<const TokenMask> allowed;  // Null for all.
  int32_t prompt_length = 0;
  std::vector<int32_t> history;  // The prompt and the output so far, if the params need them.
  // A token to score: it is the result, after step 1 alone. It may be any id that has a logit, and
  // the params must ask for logprobs.
  int32_t given = kNoToken;
};

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

struct SampledToken {
  int32_t token = kNoToken;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // The best first.
  int32_t rank = 0;  // 1 and the number of better tokens that could be drawn, if it was asked for.

  bool operator==(const SampledToken&) const = default;
};

// What a drafter has done before a step.
struct Proposals {
  std::vector<int32_t> tokens;  // All the batch's, with the proposed ones filled in.
  int32_t steps = 0;            // The drafter's own, and their rows and time.
  int32_t rows = 0;
  double seconds = 0;
};

// What a model gives for one step.
struct ModelOutput {
  std::vector<SampledToken> sampled;        // One for each output row.
  std::vector<std::vector<float>> vectors;  // One for each pooled run of rows.
  std::vector<int32_t> overflowed;          // As Backend::OverflowedRows.
  Proposals proposals;
};

// Whether step 2 changes anything.
bool AdjustsLogits(const SamplingRequest& request);

// Step 2, in place.
void AdjustLogits(const SamplingRequest& request, std::span<float> logits);

// The draw's number in [0, 1): a function of the seed, the choice and the position alone.
double UniformOf(const SamplingRequest& request);

}  // namespace sardine::kernels
