// Which of a decoder's layers have a sliding window, and how long it is.
#pragma once

#include <functional>

#include "base/json.h"
#include "engine/model/config.h"

namespace sardine::model {

struct WindowRule {
  // What turns `sliding_window` on. The switch is `use_sliding_window`.
  enum class When { kNever, kUnlessNull, kBySwitch };

  When when = When::kNever;
  int size = 4096;  // Where the config is silent. 0 for none.
  // Whether a layer is of the sliding type, where no `layer_types` says. By default all are.
  std::function<absl::StatusOr<bool>(int layer)> slides;
  bool ignores_layer_types = false;
  bool reads_pattern = false;  // Whether `slides` reads `sliding_window_pattern`.
  int rope = -1;               // Unless it is -1, that of the sliding type, with a window or not.
};

// Sets the layers' masks.
absl::Status ReadWindows(const Json& json, const WindowRule& rule, ModelConfig& config);

// Qwen's rule: with the switch on, the layers from `max_window_layers` on slide.
absl::Status ReadLaterLayersWindows(const Json& json, ModelConfig& config);

}  // namespace sardine::model
