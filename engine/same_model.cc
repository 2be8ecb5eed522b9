#include "engine/same_model.h"

#include <algorithm>
#include <initializer_list>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace sardine::engine {
namespace {

// Each is a name, and whether it is the same.
absl::Status CheckAllSame(std::initializer_list<std::pair<std::string_view, bool>> aspects) {
  for (const auto& [name, same] : aspects) {
    if (!same) return Invalid("it differs from the model that is served in its ", name);
  }
  return absl::OkStatus();
}

// Without what an editor or a checkout may add.
std::string BareTemplate(const std::string& source) {
  std::string bare = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\xEF\xBB\xBF", ""}});
  absl::StripTrailingAsciiWhitespace(&bare);
  return bare;
}

}  // namespace

absl::Status CheckSameTokens(const text::Tokenizer& own, const text::Tokenizer& served) {
  for (int32_t id = 0; id < std::min(own.size(), served.size()); ++id) {
    if (own.TokenBytes(id) == served.TokenBytes(id)) continue;
    return Invalid("its tokenizer must be the model's, but token ", id, " is ",
                   Quote(own.TokenBytes(id)), " in place of ", Quote(served.TokenBytes(id)));
  }
  return absl::OkStatus();
}

absl::Status CheckSameConfig(const model::ModelConfig& own, const model::ModelConfig& served) {
  const auto embeddings = [](const model::ModelConfig& c) {
    return std::tie(c.embedding_scale, c.positions, c.padding_id, c.segments);
  };
  const auto head = [](const model::ModelConfig& c) {
    return std::tie(c.head, c.encoder, c.logit_divisor, c.logit_softcap, c.classifier);
  };
  return CheckAllSame({
      {"vocabulary size", own.vocabulary == served.vocabulary},
      {"hidden size", own.hidden == served.hidden},
      {"number of layers", own.layers.size() == served.layers.size()},
      {"layers' shapes or settings", own.layers == served.layers},
      {"context length", own.context == served.context},
      {"RoPE", own.ropes == served.ropes},
      {"norms", own.norms == served.norms && own.residual_multiplier == served.residual_multiplier},
      {"embeddings", embeddings(own) == embeddings(served)},
      {"vision tower", own.inset_depth == served.inset_depth},
      {"head", head(own) == head(served)},
  });
}

absl::Status CheckSameVectors(const model::VectorConfig& own, const model::VectorConfig& served) {
  const auto pooling = [](const model::VectorConfig& c) {
    return std::tie(c.over, c.pooling, c.logits_of, c.use, c.dimensions, c.normalize, c.sigmoid,
                    c.scores);
  };
  return CheckAllSame({
      {"pooling", pooling(own) == pooling(served) && own.dense.size() == served.dense.size()},
      {"prompts", own.prompts == served.prompts && own.default_prompt == served.default_prompt},
  });
}

absl::Status CheckSameGeneration(const model::GenerationConfig& own,
                                 const model::GenerationConfig& served) {
  const auto defaults = [](const model::GenerationConfig& c) {
    const kernels::SamplingParams& p = c.sampling;
    return std::tie(p.temperature, p.top_k, p.top_p, p.min_p, p.repetition_penalty, c.max_tokens,
                    c.max_length);
  };
  const auto ends = [&](int32_t id) { return std::ranges::count(served.eos_ids, id) > 0; };
  return CheckAllSame({{"defaults for generation", defaults(own) == defaults(served)},
                       {"eos_token_id", std::ranges::all_of(own.eos_ids, ends)}});
}

absl::Status CheckSameTemplates(const text::TemplateSources& own,
                                const text::TemplateSources& served) {
  const auto same = [](const std::string& a, const std::string& b) {
    return a.empty() || b.empty() || BareTemplate(a) == BareTemplate(b);
  };
  if (same(own.usual, served.usual) && same(own.for_tools, served.for_tools) &&
      same(own.for_images.value_or(""), served.for_images.value_or(""))) {
    return absl::OkStatus();
  }
  return Invalid(
      "its chat template is not the model's, and a model serves only one; choose it with ",
      "--chat-template, or remove this one");
}

}  // namespace sardine::engine
