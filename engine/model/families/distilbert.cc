#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadDistilBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(
      ReadBertLike(json, config, {"dim", "n_layers", "n_heads", "hidden_dim", "activation"}));
  config.segments = 0;
  config.norms.epsilon = 1e-12F;
  config.classifier.activation = kernels::Activation::kRelu;
  TensorNames& names = config.names;
  names.bases = {"distilbert."};
  names.layers = "transformer.layer.";
  names.norms = {"sa_layer_norm", "output_layer_norm"};
  names.qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"};
  names.output = "attention.out_lin";
  names.up = {"ffn.lin1"};
  names.down = "ffn.lin2";
  names.classifier_hidden = "pre_classifier";
  names.classifier = "classifier";
  return absl::OkStatus();
}

}  // namespace

const Family kDistilBert = {"distilbert", "DistilBert", ReadDistilBert, /*encoder=*/true};

}  // namespace sardine::model
