// Latent attention in its absorbed form, for prompts and decoding alike. A head's queries are taken
// into the space of the latents, which then serve as keys and as values, and its result is taken
// out again.
#pragma once

#include <memory>

#include "engine/model/layers/attention_config.h"
#include "engine/model/layers/mixer.h"

namespace sardine::model {

std::unique_ptr<Mixer> MakeLatentAttention(const AttentionConfig& config, int hidden,
                                           kernels::GroupPlace place);

}  // namespace sardine::model
