#pragma once

#include <array>
#include <string_view>

namespace sardine::model {

// Within a layer, by default as Qwen's. In each array of names the gate's is first. If the second
// is empty, the first module has both, or there is no gate.
struct ExpertNames {
  std::string_view router = "mlp.gate";
  std::string_view routing_bias = "mlp.gate.e_score_correction_bias";  // A tensor.
  std::string_view each = "mlp.experts.";  // Before an expert's number, and then one of its parts.
  std::array<std::string_view, 3> parts = {"gate_proj", "up_proj", "down_proj"};
  // The tensors that hold those for all of a layer's experts, if it has such.
  std::array<std::string_view, 3> stacks = {"mlp.experts.gate_up_proj", "",
                                            "mlp.experts.down_proj"};
  std::array<std::string_view, 3> stack_biases;
  // As [experts, inputs, outputs], which only their shapes tell. The first must then have both.
  bool may_be_transposed = false;
  bool alternate = false;  // Whether a stack that has both goes gate, up, gate, up.
  std::array<std::string_view, 2> shared_up = {"mlp.shared_expert.gate_proj",
                                               "mlp.shared_expert.up_proj"};
  std::string_view shared_down = "mlp.shared_expert.down_proj";
  std::string_view shared_gate = "mlp.shared_expert_gate";
  std::array<std::string_view, 2> latent;  // To it and back.
  // For experts beside an MLP: the norms of its result, and of their input and result.
  std::array<std::string_view, 3> norms;
  std::string_view router_scale;  // These two are tensors.
  std::string_view scales;
};

// Within a layer, by default as Qwen3.5's.
struct RecurrentNames {
  // The convolution's inputs and the output's gates, and then the scan's b and a. If the second of
  // a pair is empty, the first module has both. Mamba-2 and the short convolution have one in all.
  std::array<std::string_view, 2> inputs = {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z"};
  std::array<std::string_view, 2> steps = {"linear_attn.in_proj_b", "linear_attn.in_proj_a"};
  bool fused_by_key_head = false;  // Whether such a module goes a key head at a time.
  std::string_view convolution = "linear_attn.conv1d";
  std::string_view norm = "linear_attn.norm";
  std::string_view output = "linear_attn.out_proj";
  // These three are tensors.
  std::string_view rate = "linear_attn.A_log";
  std::string_view step_bias = "linear_attn.dt_bias";
  std::string_view skip;
  bool rate_is_log = true;  // Whether it is stored as log(-rate).
};

// Within a layer, by default as DeepSeek's. Each of the first two is a projection and its norm.
struct LatentNames {
  std::array<std::string_view, 2> to_query_latent = {"self_attn.q_a_proj",
                                                     "self_attn.q_a_layernorm"};
  std::array<std::string_view, 2> to_latent = {"self_attn.kv_a_proj_with_mqa",
                                               "self_attn.kv_a_layernorm"};
  std::string_view to_queries = "self_attn.q_b_proj";
  std::string_view to_keys_and_values = "self_attn.kv_b_proj";
  // If they are not empty, the tensors that have its halves instead, with a matrix for each head.
  // The keys' is transposed.
  std::array<std::string_view, 2> by_head;
};

// By default as Gemma 4's.
struct LayerInputNames {
  std::string_view table = "embed_tokens_per_layer";
  std::string_view projection = "per_layer_model_projection";
  std::string_view norm = "per_layer_projection_norm";
  // Within a layer.
  std::string_view gate = "per_layer_input_gate";
  std::string_view output = "per_layer_projection";
  std::string_view output_norm = "post_per_layer_input_norm";
};

// What a family's checkpoints call their modules, by default as Llama's do. An empty name means
// that there is none.
struct TensorNames {
  // What may come before all but the heads' names. A bare model has nothing there.
  std::array<std::string_view, 4> bases = {"model.", "language_model.model.",
                                           "model.language_model.", "language_model."};
  std::string_view embedding = "embed_tokens";
  std::string_view positions;
  std::string_view segments;
  std::string_view embedding_norm;
  std::string_view layers = "layers.";  // Before a layer's number.
  std::string_view other_layers;        // What some checkpoints have there instead.
  std::string_view final_norm = "norm";
  std::string_view head = "lm_head";
  std::string_view distance_bias;

  // Within a layer. The norms are in the order of their use.
  std::array<std::string_view, 4> norms = {"input_layernorm", "post_attention_layernorm"};
  // One name if they are fused.
  std::array<std::string_view, 3> qkv = {"self_attn.q_proj", "self_attn.k_proj",
                                         "self_attn.v_proj"};
  std::string_view q_norm = "self_attn.q_norm";
  std::string_view k_norm = "self_attn.k_norm";
  std::string_view sinks = "self_attn.sinks";  // A tensor.
  std::string_view output = "self_attn.o_proj";
  // The gate first, or likewise one name.
  std::array<std::string_view, 2> up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string_view down = "mlp.down_proj";
  ExpertNames experts;
  RecurrentNames recurrent;
  LatentNames latent;
  LayerInputNames inputs;
  std::string_view layer_scale = "layer_scalar";  // A tensor.

  std::string_view classifier_hidden;
  std::string_view classifier_norm;
  std::string_view classifier;
  bool classifier_hidden_in_base = false;

  bool transposed = false;  // Whether a product's matrix is stored as [inputs, outputs].
  int paired = 0;  // Unless it is 0, so many rows of each head of queries and keys have a Pairing.
  // Whether that is the work of a converter, so that an adapter's rows are in our order already.
  bool paired_by_converter = false;
};

}  // namespace sardine::model
