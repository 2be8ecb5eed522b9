// What the checkpoints of each family call their modules. An empty name means that there is none.
#pragma once

#include <array>
#include <string_view>

#include "engine/model/config.h"

namespace sardine::model {

struct TensorNames {
  // What may come before all but the heads' names. A bare model has nothing there.
  std::array<std::string_view, 4> bases;
  std::string_view embedding;
  std::string_view positions;
  std::string_view segments;
  std::string_view embedding_norm;
  std::string_view layers;  // Before a layer's number.
  std::string_view final_norm;

  // Within a layer. The norms are in the order of their use.
  std::array<std::string_view, 4> norms;
  std::array<std::string_view, 3> qkv;  // One name if they are fused.
  std::string_view output;
  std::array<std::string_view, 2> up;  // The gate first, likewise.
  std::string_view down;

  std::string_view classifier_hidden;  // After the base in BERT alone.
  std::string_view classifier_norm;
  std::string_view classifier;
};

constexpr TensorNames NamesOf(Naming naming) {
  TensorNames llama = {
      .bases = {"model.", "language_model.model.", "model.language_model.", "language_model."},
      .embedding = "embed_tokens",
      .layers = "layers.",
      .final_norm = "norm",
      .norms = {"input_layernorm", "post_attention_layernorm"},
      .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
      .output = "self_attn.o_proj",
      .up = {"mlp.gate_proj", "mlp.up_proj"},
      .down = "mlp.down_proj"};
  TensorNames bert = {.bases = {"bert."},
                      .embedding = "embeddings.word_embeddings",
                      .positions = "embeddings.position_embeddings",
                      .segments = "embeddings.token_type_embeddings",
                      .embedding_norm = "embeddings.LayerNorm",
                      .layers = "encoder.layer.",
                      .norms = {"attention.output.LayerNorm", "output.LayerNorm"},
                      .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
                      .output = "attention.output.dense",
                      .up = {"intermediate.dense"},
                      .down = "output.dense",
                      .classifier_hidden = "pooler.dense",
                      .classifier = "classifier"};
  switch (naming) {
    case Naming::kLlama:
      break;
    case Naming::kGemma:
      llama.norms[2] = "pre_feedforward_layernorm";
      llama.norms[3] = "post_feedforward_layernorm";
      break;
    case Naming::kPhi3:
      llama.qkv = {"self_attn.qkv_proj"};
      llama.up = {"mlp.gate_up_proj"};
      break;
    case Naming::kGpt2:
      return {.bases = {"transformer."},
              .embedding = "wte",
              .positions = "wpe",
              .layers = "h.",
              .final_norm = "ln_f",
              .norms = {"ln_1", "ln_2"},
              .qkv = {"attn.c_attn"},
              .output = "attn.c_proj",
              .up = {"mlp.c_fc"},
              .down = "mlp.c_proj"};
    case Naming::kBert:
      return bert;
    case Naming::kRoberta:
      bert.bases = {"roberta."};
      bert.classifier_hidden = "classifier.dense";
      bert.classifier = "classifier.out_proj";
      return bert;
    case Naming::kModernBert:
      return {.bases = {"model."},
              .embedding = "embeddings.tok_embeddings",
              .embedding_norm = "embeddings.norm",
              .layers = "layers.",
              .final_norm = "final_norm",
              .norms = {"attn_norm", "mlp_norm"},
              .qkv = {"attn.Wqkv"},
              .output = "attn.Wo",
              .up = {"mlp.Wi"},
              .down = "mlp.Wo",
              .classifier_hidden = "head.dense",
              .classifier_norm = "head.norm",
              .classifier = "classifier"};
  }
  return llama;
}

}  // namespace sardine::model
