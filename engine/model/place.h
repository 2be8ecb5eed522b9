// How a model may be divided, and which layers each stage has.
#pragma once

#include "absl/status/status.h"
#include "engine/model/config.h"

namespace sardine::model {

// Refuses a number of shards or stages that cannot work, and names those that can.
absl::Status CheckPlace(const ModelConfig& config);

// For a place that has passed that check. The stages have about as many weights each.
kernels::Range LayersOfStage(const ModelConfig& config);

}  // namespace sardine::model
