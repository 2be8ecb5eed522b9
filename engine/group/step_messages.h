// What the leader tells the other ranks of each step, and what they report.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/batch.h"
#include "kernels/conditioning.h"
#include "kernels/sampling.h"

namespace sardine::group {

// The bounds of a model's insets.
struct InsetShape {
  int hidden = 0;
  int depth = 0;
  int64_t most_tokens = 0;
};

// A step to run, or else word that no later step has a version of the weights or an adapter.
struct StepMessage {
  uint32_t released = 0;  // Its serial number, or 0 for a step.
  // Its conditionings are left to the reader, who finds the weights and the adapter of each of the
  // next by its variant. Their insets have vectors only for this step's rows.
  kernels::Batch batch;
  std::vector<kernels::Conditioning> conditionings;
  std::vector<kernels::SamplingRequest> requests;
};

// Every sequence must have a conditioning.
std::string EncodeStep(const kernels::Batch& batch,
                       std::span<const kernels::SamplingRequest> requests, int hidden);
std::string EncodeRelease(uint32_t serial);
// The leader is trusted to send a step that the model can run.
absl::StatusOr<StepMessage> DecodeStep(std::string_view bytes, const InsetShape& insets);

// Without the proposals, which are the same on every rank.
std::string EncodeReport(const kernels::ModelOutput& output);
absl::StatusOr<kernels::ModelOutput> DecodeReport(std::string_view bytes);

}  // namespace sardine::group
