#pragma once

#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/batch.h"
#include "kernels/sampling.h"

namespace sardine::engine {

// Runs a batch whose sequences all have these Conditioning::weights, which may be null.
using ForwardWith = absl::FunctionRef<absl::StatusOr<kernels::ModelOutput>(
    void* weights, const kernels::Batch& batch, std::span<const kernels::SamplingRequest>)>;

// The Conditioning::weights that all of a batch's sequences have, if they have the same.
std::optional<void*> OnlyVersion(const kernels::Batch& batch);

// While old requests end on weights that have been replaced, a step has several versions. This runs
// a part of it for each, and joins their outputs.
absl::StatusOr<kernels::ModelOutput> ForwardByVersion(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests,
    ForwardWith forward);

}  // namespace sardine::engine
