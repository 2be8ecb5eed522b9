#pragma once

#include <array>
#include <string_view>

namespace sardine::model {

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
  std::string_view router = "mlp.gate";
  std::string_view experts = "mlp.experts.";  // Before an expert's number.
  // The tensors that hold all of a layer's experts, if it has those: gate, up and down. Where the
  // second name is empty, the first tensor has both.
  std::array<std::string_view, 3> expert_stacks = {"mlp.experts.gate_up_proj", "",
                                                   "mlp.experts.down_proj"};

  std::string_view classifier_hidden;
  std::string_view classifier_norm;
  std::string_view classifier;
  bool classifier_hidden_in_base = false;

  bool transposed = false;   // Whether a product's matrix is stored as [inputs, outputs].
  bool paired_rope = false;  // Whether the rows of queries and keys have a Pairing.
};

}  // namespace sardine::model
