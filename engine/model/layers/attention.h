// The mixer that attends: from a layer's input to its queries, keys and values, through the KV
// cache, to its output projection.
#pragma once

#include <memory>

#include "engine/model/layers/attention_config.h"
#include "engine/model/layers/mixer.h"

namespace sardine::model {

std::unique_ptr<Mixer> MakeMixer(const AttentionConfig& config, int hidden,
                                 kernels::GroupPlace place);

}  // namespace sardine::model
