// Checks that other files describe the model that is being served. Errors say what differs.
#pragma once

#include "absl/status/status.h"
#include "engine/model/config.h"
#include "engine/model/generation_config.h"
#include "engine/model/vector_config.h"
#include "engine/text/template_files.h"
#include "engine/text/tokenizer.h"

namespace sardine::engine {

// As far as both go.
absl::Status CheckSameTokens(const text::Tokenizer& own, const text::Tokenizer& served);

// By their effect, so a config that transformers has saved again in another form passes.
absl::Status CheckSameConfig(const model::ModelConfig& own, const model::ModelConfig& served);
absl::Status CheckSameVectors(const model::VectorConfig& own, const model::VectorConfig& served);
// It may have fewer EOS ids, since those of the tokenizer are among the served ones.
absl::Status CheckSameGeneration(const model::GenerationConfig& own,
                                 const model::GenerationConfig& served);

// Either may have none.
absl::Status CheckSameTemplates(const text::TemplateSources& own,
                                const text::TemplateSources& served);

}  // namespace sardine::engine
