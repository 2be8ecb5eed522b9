// What the models with recurrent layers read alike.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "engine/model/families/common/gguf_like.h"

namespace sardine::model {

using MixerConfig = decltype(LayerConfig::mixer);

// Whether each layer is recurrent, from a `layer_types` that is not null. `names` are what the
// family calls such a layer.
absl::StatusOr<std::vector<bool>> ReadRecurrentLayers(const Json& types, size_t layers,
                                                      std::span<const std::string_view> names);

// Puts `mixer` in the place of those layers' attention. The rest may have no window.
absl::Status UseRecurrentLayers(const Json& json, const std::vector<bool>& recurrent,
                                const MixerConfig& mixer, ModelConfig& config);

// Where a config has a scan's sizes.
struct ScanKeys {
  Json heads;
  Json key_heads;
  Json key_dim;
  Json value_dim;
  Json taps;
};

// `scan` comes with its rule and the family's defaults.
absl::Status ReadScan(const ScanKeys& keys, ScanConfig& scan);

// The activation of a convolution must be SiLU.
absl::Status CheckConvolutionActivation(const Json& activation);

// Mamba-2's limits on a step must be 0 and infinity, which are none.
absl::Status CheckStepLimits(const Json& limits);

// Gives a scan to the layers that have its tensors, and names those. `scan` comes with its rule.
absl::Status ReadGgufScan(ScanConfig scan, GgufModel& gguf);

}  // namespace sardine::model
