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
  std::array<std::string_view, 3> stacks = {"mlp.experts.gate_up_proj", "", "mlp.experts.down_proj"};
  bool may_be_transposed = false;  // As [experts, inputs, outputs]. Only their shape tells.
  std::array<std::string_view, 2> shared_up = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"};
  std::string_view shared_down = "mlp.shared_expert.down_proj";
  std::string_view shared_gate = "mlp.shared_expert_gate";
  std::array<std::string_view, 2> latent;  // To it and back.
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
  std::string_view final_norm = "norm";
  std::string_view head = "lm_head";

  // Within a layer. The norms are in the order of their use.
  std::array<std::string_view, 4> norms = {"input_layernorm", "post_attention_layernorm"};
  // One name if they are fused.
  std::array<std::string_view, 3> qkv = {"self_attn.q_proj", "self_attn.k_proj",
                                         "self_attn.v_proj"};
  std::string_view q_norm = "self_attn.q_norm";
  std::string_view k_norm = "self_attn.k_norm";
  std::string_view output = "self_attn.o_proj";
  // The gate first, or likewise one name.
  std::array<std::string_view, 2> up = {"mlp.gate_proj", "mlp.up_proj"};
  std::string_view down = "mlp.down_proj";
  ExpertNames experts;
  RecurrentNames recurrent;

  std::string_view classifier_hidden;
  std::string_view classifier_norm;
  std::string_view classifier;
  bool classifier_hidden_in_base = false;

  bool transposed = false;   // Whether a product's matrix is stored as [inputs, outputs].
  bool paired_rope = false;  // Whether the rows of queries and keys have a Pairing.
};

}  // namespace sardine::model
