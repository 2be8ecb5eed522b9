#include "engine/model/weights.h"

#include "kernels/base/status.h"

namespace sardine {
namespace {

class Loader {
 public:
  Loader(const ModelConfig& config, Checkpoint& checkpoint, Backend& backend)
      : config_(config), checkpoint_(checkpoint), backend_(backend) {}

  absl::StatusOr<ModelWeights> Load() {
    ModelWeights weights;
    RETURN_IF_ERROR(LoadEmbeddingAndHead(weights));
    for (int i = 0; i < config_.layers; ++i) {
      const std::string prefix = Cat("model.layers.", i, ".");
      ASSIGN_OR_RETURN(weights.layers.emplace_back(), LoadLayer(prefix));
      RETURN_IF_ERROR(checkpoint_.RefuseUnused(prefix));
    }
    ASSIGN_OR_RETURN(weights.final_norm, Norm("model.norm", config_.hidden));
    RETURN_IF_ERROR(checkpoint_.RefuseUnused("model.norm."));
    RETURN_IF_ERROR(checkpoint_.RefuseUnused("lm_head.bias"));
    return weights;
  }

 private:
  // A tied checkpoint may hold the matrix under either name or both. If the two differ,
  // transformers leaves them untied, and so do we.
  absl::Status LoadEmbeddingAndHead(ModelWeights& weights) {
    const bool has_embedding = checkpoint_.Has("model.embed_tokens.weight");
    const bool has_head = checkpoint_.Has("lm_head.weight");
    bool tied = config_.tied_head;
    if (tied && has_embedding && has_head) {
      ASSIGN_OR_RETURN(tied, checkpoint_.Equal("model.embed_tokens.weight", "lm_head.weight"));
    }
    const auto table = [&](const char* name) {
      return Linear({{name, config_.vocabulary}}, config_.hidden, /*biased=*/false);
    };
    ASSIGN_OR_RETURN(weights.embedding,
                     table(tied && has_head && !has_embedding ? "lm_head" : "model.embed_tokens"));
    ASSIGN_OR_RETURN(weights.head, tied ? weights.embedding : table("lm_head"));
    return absl::OkStatus();
  }

  absl::StatusOr<ModelWeights::Layer> LoadLayer(const std::string& prefix) {
    const ModelConfig& c = config_;
    const std::string attention = prefix + "self_attn.";
    const std::string mlp = prefix + "mlp.";
    const int queries = c.heads * c.head_dim;
    const int keys = c.kv_heads * c.head_dim;
    ModelWeights::Layer layer;
    ASSIGN_OR_RETURN(layer.attention_norm, Norm(prefix + "input_layernorm", c.hidden));
    ASSIGN_OR_RETURN(layer.qkv, Linear({{attention + "q_proj", queries},
                                        {attention + "k_proj", keys},
                                        {attention + "v_proj", keys}},
                                       c.hidden, c.qkv_bias));
    if (c.qk_norm) {
      ASSIGN_OR_RETURN(layer.q_norm, Norm(attention + "q_norm", c.head_dim));
      ASSIGN_OR_RETURN(layer.k_norm, Norm(attention + "k_norm", c.head_dim));
    }
    ASSIGN_OR_RETURN(layer.output,
                     Linear({{attention + "o_proj", c.hidden}}, queries, c.output_bias));
    ASSIGN_OR_RETURN(layer.mlp_norm, Norm(prefix + "post_attention_layernorm", c.hidden));
    ASSIGN_OR_RETURN(layer.gate_up, Linear({{mlp + "gate_proj", c.intermediate},
                                            {mlp + "up_proj", c.intermediate}},
                                           c.hidden, c.mlp_bias, /*gated=*/true));
    ASSIGN_OR_RETURN(layer.down,
                     Linear({{mlp + "down_proj", c.hidden}}, c.intermediate, c.mlp_bias));
    return layer;
  }

  absl::StatusOr<Rows> Norm(const std::string& module, int size) {
    ASSIGN_OR_RETURN(const std::vector<float> values, checkpoint_.Vector(module + ".weight", size));
    return Upload(backend_, values);
  }

  // Modules that share an input become one matrix.
  absl::StatusOr<const Matrix*> Linear(std::vector<Checkpoint::Part> modules, int inputs,
                                       bool biased, bool gated = false) {
    MatrixSource source = {.gated = gated};
    for (Checkpoint::Part& module : modules) {
      if (biased) {
        ASSIGN_OR_RETURN(const std::vector<float> bias,
                         checkpoint_.Vector(module.name + ".bias", module.rows));
        source.bias.insert(source.bias.end(), bias.begin(), bias.end());
      }
      module.name += ".weight";
    }
    ASSIGN_OR_RETURN(source.weights, checkpoint_.Stack(modules, inputs));
    return backend_.LoadMatrix(source);
  }

  const ModelConfig& config_;
  Checkpoint& checkpoint_;
  Backend& backend_;
};

}  // namespace

absl::StatusOr<ModelWeights> LoadWeights(const ModelConfig& config,
                                                  Checkpoint& checkpoint, Backend& backend) {
  return Loader(config, checkpoint, backend).Load();
}

}  // namespace sardine
