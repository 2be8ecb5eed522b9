#include "kernels/sampling.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "kernels/philox.h"

namespace sardine::kernels {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

void KeepOnly(const TokenMask& allowed, std::span<float> logits) {
  for (size_t start = 0; start < logits.size(); start += 32) {
    const std::span<float> run = logits.subspan(start, std::min<size_t>(32, logits.size() - start));
    const uint32_t word = start / 32 < allowed.size() ? allowed[start / 32] : 0;
    if (word == 0) {
      std::ranges::fill(run, kRuledOut);
      continue;
    }
    for (uint32_t out = ~word; std::countr_zero(out) < std::ssize(run); out &= out - 1) {
      run[std::countr_zero(out)] = kRuledOut;
    }
  }
}

}  // namespace

bool AdjustsLogits(const SamplingRequest& request) {
  return request.params->NeedsHistory() || !request.params->logit_bias.empty() ||
         !request.may_stop || request.allowed != nullptr;
}

void AdjustLogits(const SamplingRequest& request, std::span<float> logits) {
  const SamplingParams& params = *request.params;
  const auto has_logit = [&](int32_t token) { return static_cast<size_t>(token) < logits.size(); };

  absl::flat_hash_map<int32_t, int32_t> times_in_output;
  for (int32_t i = 0; i < std::ssize(request.history); ++i) {
    times_in_output[request.history[i]] += i >= request.prompt_length ? 1 : 0;
  }
  for (const auto& [token, times] : times_in_output) {
    if (!has_logit(token)) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    if (times > 0) logit -= params.frequency_penalty * times + params.presence_penalty;
  }
  for (const auto& [token, bias] : params.logit_bias) {
    if (has_logit(token)) logits[token] += bias;
  }
  if (request.allowed != nullptr) KeepOnly(*request.allowed, logits);
  if (request.may_stop) return;
  for (const int32_t token : params.stop_ids) {
    if (has_logit(token)) logits[token] = kRuledOut;
  }
}

double UniformOf(const SamplingRequest& request) {
  const auto bits =
      Philox(request.params->seed, {static_cast<uint32_t>(request.position), request.choice, 0, 0});
  return static_cast<double>((uint64_t{bits[0]} << 32 | bits[1]) >> 11) * 0x1p-53;
}

}  // namespace sardine::kernels
