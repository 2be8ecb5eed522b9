#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadBertLike(json, config));
  config.names.classifier_hidden = "pooler.dense";
  config.names.classifier_hidden_in_base = true;
  config.names.classifier = "classifier";
  return absl::OkStatus();
}

// RoBERTa's files have this architecture too, with the positions that it skips cut off.
absl::Status ReadBertGguf(GgufModel& gguf) {
  RETURN_IF_ERROR(ReadGgufLike({.layer_norm = true,
                                .learned_positions = true,
                                .gated = false,
                                .activation = kernels::Activation::kGelu},
                               gguf));
  return ReadGgufPostNorms(gguf);
}

}  // namespace

const Family kBert = {.type = "bert",
                      .class_prefix = "Bert",
                      .read = ReadBert,
                      .encoder = true,
                      .gguf_architecture = "bert",
                      .read_gguf = ReadBertGguf};

}  // namespace sardine::model
