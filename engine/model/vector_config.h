// How a model makes a vector of a text, or scores of a text or a pair, as sentence-transformers has
// it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/model/config.h"
#include "kernels/backend.h"

namespace sardine::model {

struct VectorConfig {
  enum class Use { kEmbedding, kReranking, kClassifying, kClassifyingTokens };
  // With kEach nothing is pooled, and a text's vector is its tokens' end to end.
  enum class Over { kAll, kFirst, kLast, kEach };
  enum class Scores { kLogits, kSigmoid, kSoftmax };

  // A layer that follows the pooling. It has a folder of its own, except in a GGUF file.
  struct Dense {
    std::string folder;
    int outputs = 0;
    bool biased = false;
    kernels::Activation activation = kernels::Activation::kNone;
    std::string module = "linear";
  };

  // What the model does.
  Over over = Over::kLast;  // The tokens that are pooled.
  kernels::Pooling pooling = kernels::Pooling::kMean;
  std::vector<Dense> dense;
  // For a language model that reranks: its score is the first one's logit, less any second's.
  std::vector<int32_t> logits_of;

  // What its caller must know.
  absl::Status status;  // FailedPrecondition if a model that generates can give no vector.
  Use use = Use::kEmbedding;
  int dimensions = 0;      // A classifier's are its labels.
  int32_t max_tokens = 0;  // Of an input, its special tokens included. The context may be less.
  bool lowercase = false;  // Whether texts are to be lowercased before they are tokenized.
  bool normalize = false;  // Whether an embedding is to be scaled to length 1.
  bool sigmoid = false;    // Whether a pair's score is to go through the logistic function.
  Scores scores = Scores::kLogits;  // What a classifier's logits are to become.
  bool pairs_by_template = false;   // Whether a pair is a chat, with the roles query and document.
  int32_t padding_id = -1;          // A decoder classifies by the last token that is not this one.
  std::map<std::string, std::string> prompts;  // By name: what goes before a text.
  std::string default_prompt;                  // The name of one of them, or empty.
  std::vector<std::string> warnings;           // For the log: the keys that have no effect.
};

// Reads modules.json and the files that go with it, or takes the defaults for a folder with none.
absl::StatusOr<VectorConfig> ReadVectorConfig(const std::filesystem::path& folder, const Json& json,
                                              const ModelConfig& config);

}  // namespace sardine::model
