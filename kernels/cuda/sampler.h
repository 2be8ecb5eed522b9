// Sampling on the device. kernels/sampling.h describes what it computes.
#pragma once

#include <vector>

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"
#include "kernels/sampling.h"

namespace sardine::kernels::gpu {

// Weights are summed as whole multiples of 1 / kWeightUnit, so that their order does not matter.
inline constexpr float kWeightUnit = 0x1p40F;

struct TokenValue {
  int32_t token = kNoToken;
  float value = 0;
};

struct DeviceSamplingRequest {
  double uniform = 0;
  float temperature = 0;  // 0 is greedy.
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  int32_t top_logprobs = -1;
  int32_t vocabulary = 0;
  int32_t given = kNoToken;
  bool processed_logprobs = false;  // Only without `given`.
  bool ranks = false;               // Only with it.

  bool adjusts = false;  // Whether the rest changes anything.
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int32_t prompt_length = 0;
  Varying<int32_t> history;
  Varying<TokenValue> bias;
  Varying<int32_t> forbidden;
  bool masked = false;
  Varying<uint32_t> allowed;  // A TokenMask, if `masked`.
};

// The values are logits as the model gave them, or for processed logprobs as they were adjusted,
// and then minus infinity for a token that is not kept. All but `drawn` is only for logprobs.
struct SampleResult {
  TokenValue drawn;
  float best = 0;
  int32_t better = 0;               // Tokens, than the given one.
  uint64_t total = 0;               // The sum of the weights, in units.
  TokenValue top[kMaxTopLogprobs];  // In no order.
};

struct SampleArgs {
  DeviceRows logits;
  Fixed<DeviceSamplingRequest> requests;
  int64_t results = 0;  // An offset into the step's.
  RowCount rows;

  bool operator==(const SampleArgs&) const = default;
};

// They do not depend on the requests, so one graph serves any.
std::vector<LaunchPtr> Sample(const SampleArgs& args);

// What that takes of the step's scratch.
int64_t SampleScratchBytes(const SampleArgs& args);

}  // namespace sardine::kernels::gpu
