#include "engine/model/model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/base/status.h"

namespace sardine {
namespace {

template <typename Activations>
auto AllOf(Activations& a) {
  return std::array{&a.residual, &a.hidden, &a.angles,  &a.qkv,
                    &a.attended, &a.mlp,    &a.outputs, &a.logits};
}

}  // namespace

absl::StatusOr<std::vector<Sampled>> Model::Forward(const Batch& batch,
                                                      std::span<const Draw> draws) {
  SARDINE_CHECK(batch.rows() <= activations_.residual.count);
  SARDINE_CHECK(draws.size() == batch.output_rows.size());
  Activations a = activations_;
  for (Rows* rows : AllOf(a)) rows->count = std::min(rows->count, batch.rows());
  const float epsilon = config_.epsilon;

  backend_.BeginStep(batch, attentions_);
  backend_.Embed(*weights_.embedding, a.residual);
  backend_.RopeAngles(frequencies_, config_.rope.scale, a.angles);
  for (int i = 0; i < config_.layers; ++i) {
    const ModelWeights::Layer& layer = weights_.layers[i];
    const KvLayer kv = {cache_, i};
    backend_.AddNorm(a.residual, i == 0 ? Rows() : a.hidden, layer.attention_norm, epsilon,
                     a.hidden);
    backend_.Linear(a.hidden, *layer.qkv, a.qkv);
    backend_.RopeStore(a.qkv, {a.angles, layer.q_norm, layer.k_norm, epsilon}, kv);
    backend_.Attend(a.qkv, attention_of_layer_[i], kv, a.attended);
    backend_.Linear(a.attended, *layer.output, a.hidden);
    backend_.AddNorm(a.residual, a.hidden, layer.mlp_norm, epsilon, a.hidden);
    backend_.Linear(a.hidden, *layer.gate_up, a.mlp);
    backend_.Linear(a.mlp, *layer.down, a.hidden);
  }
  backend_.AddNorm(a.residual, a.hidden, weights_.final_norm, epsilon, a.hidden);

  std::vector<Sampled> sampled(draws.size());
  for (int first = 0; first < std::ssize(draws); first += a.logits.count) {
    const int count = std::min<int>(a.logits.count, std::ssize(draws) - first);
    backend_.GatherOutputs(a.hidden, first, a.outputs.First(count));
    backend_.Linear(a.outputs.First(count), *weights_.head, a.logits.First(count));
    backend_.Sample(a.logits.First(count), draws.subspan(first, count),
                    std::span(sampled).subspan(first, count));
  }
  RETURN_IF_ERROR(backend_.EndStep());
  return sampled;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(const ModelConfig& config,
                                                         ModelWeights weights,
                                                         const ModelLimits& limits,
                                                         Backend& backend) {
  std::unique_ptr<Model> decoder(new Model(config, std::move(weights), backend));
  std::vector<AttentionSpec>& kinds = decoder->attentions_;
  for (const bool sliding : config.sliding) {
    const Band mask = sliding ? Band::SlidingWindow(config.window) : Band::Causal();
    const auto index = std::find_if(kinds.begin(), kinds.end(),
                                    [&](const AttentionSpec& kind) { return kind.mask == mask; }) -
                       kinds.begin();
    if (index == std::ssize(kinds)) {
      const float scale = 1 / std::sqrt(static_cast<float>(config.head_dim));
      kinds.push_back({config.heads, config.kv_heads, config.head_dim, scale, mask});
    }
    decoder->attention_of_layer_.push_back(static_cast<int>(index));
  }
  ASSIGN_OR_RETURN(decoder->frequencies_, Upload(backend, config.rope.frequencies));
  decoder->activations_ = ShapesOf(config, limits, backend.OperandType());
  for (Rows* rows : AllOf(decoder->activations_)) {
    ASSIGN_OR_RETURN(*rows, backend.Allocate(rows->count, rows->width, rows->dtype));
  }
  ASSIGN_OR_RETURN(decoder->cache_,
                   backend.AllocateKv(KvShapeOf(config, limits.kv_dtype), limits.kv_pages));
  return decoder;
}

KvShape Model::KvShapeOf(const ModelConfig& config, DType dtype) {
  return {config.layers, config.kv_heads, config.head_dim, dtype};
}

Model::Activations Model::ShapesOf(const ModelConfig& c, const ModelLimits& limits,
                                       DType operands) {
  const int batch_tokens = limits.batch_tokens;
  const int slice = std::min(batch_tokens, limits.logit_rows);
  return {.residual = {nullptr, batch_tokens, c.hidden},
          .hidden = {nullptr, batch_tokens, c.hidden, operands},
          .angles = {nullptr, batch_tokens, c.head_dim},
          .qkv = {nullptr, batch_tokens, (c.heads + 2 * c.kv_heads) * c.head_dim, operands},
          .attended = {nullptr, batch_tokens, c.heads * c.head_dim, operands},
          .mlp = {nullptr, batch_tokens, c.intermediate, operands},
          .outputs = {nullptr, slice, c.hidden, operands},
          .logits = {nullptr, slice, c.vocabulary}};
}

int64_t Model::ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                                 DType operands) {
  const Activations shapes = ShapesOf(config, limits, operands);
  int64_t bytes = 0;
  for (const Rows* rows : AllOf(shapes)) bytes += rows->size() * SizeOf(rows->dtype);
  return bytes;
}

}  // namespace sardine
