#include "engine/model/model.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::model {
namespace {

// Leaving out fewer rows saves less than a second step costs, which on a GPU is a wait.
constexpr int kFewestDroppedRows = 16;

// Each sequence starts on a page of its own.
int32_t ScratchPages(const ModelLimits& limits) {
  return limits.batch_tokens / kernels::kPageTokens +
         std::min(limits.sequences, limits.batch_tokens);
}

// An encoder's layers all put their keys and values in these pages, one after the other.
void LayOutScratch(kernels::Batch& batch) {
  for (int i = 0; i < batch.sequences(); ++i) {
    SARDINE_CHECK(batch.QueryLength(i) == batch.key_lengths[i]);
    batch.cu_pages[i + 1] = batch.cu_pages[i] + CeilDiv(batch.key_lengths[i], kernels::kPageTokens);
  }
  batch.pages.resize(batch.cu_pages.back());
  std::iota(batch.pages.begin(), batch.pages.end(), 0);
}

void NumberPastPadding(int32_t padding_id, kernels::Batch& batch) {
  batch.position_ids.resize(batch.rows());
  for (int row = 0, last = 0; row < batch.rows(); ++row) {
    if (batch.positions[row] == 0) last = padding_id;
    batch.position_ids[row] = batch.tokens[row] == padding_id ? padding_id : ++last;
  }
}

// Each sequence's rows from its first wanted one on, since a chunk ends where its keys do.
std::vector<int32_t> KeptRows(const kernels::Batch& batch) {
  std::vector<bool> wanted(batch.rows());
  for (const int32_t row : batch.output_rows) wanted[row] = true;
  for (const kernels::Range rows : batch.pooled) wanted[rows.begin] = true;
  std::vector<int32_t> kept;
  for (int i = 0; i < batch.sequences(); ++i) {
    int32_t row = batch.cu_seqlens[i];
    while (row < batch.cu_seqlens[i + 1] && !wanted[row]) ++row;
    for (; row < batch.cu_seqlens[i + 1]; ++row) kept.push_back(row);
  }
  return kept;
}

// The same step, as if all but the `kept` rows had been in the cache already.
kernels::Batch Narrowed(const kernels::Batch& batch, std::span<const int32_t> kept) {
  const auto place = [&](int32_t row) {
    return static_cast<int32_t>(std::ranges::lower_bound(kept, row) - kept.begin());
  };
  kernels::Batch narrowed;
  for (int i = 0; i < batch.sequences(); ++i) {
    const int32_t end = batch.cu_seqlens[i + 1];
    const int32_t count = place(end) - narrowed.rows();
    if (count == 0) continue;
    narrowed.Append(std::span(batch.tokens).subspan(end - count, count),
                    batch.key_lengths[i] - count, batch.PageTable(i));
  }
  for (const int32_t row : batch.output_rows) narrowed.output_rows.push_back(place(row));
  for (const kernels::Range rows : batch.pooled) {
    narrowed.pooled.push_back({place(rows.begin), place(rows.end)});
  }
  return narrowed;
}

}  // namespace

absl::StatusOr<kernels::ModelOutput> Model::Forward(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests) {
  const int pooled = static_cast<int>(batch.pooled.size());
  SARDINE_CHECK(batch.rows() <= activations_.residual.count && pooled <= vectors_[0].count);
  SARDINE_CHECK(requests.size() == batch.output_rows.size());
  Activations a = activations_.First(batch.rows());
  kernels::ModelOutput output = {.sampled = std::vector<kernels::SampledToken>(requests.size())};

  const kernels::Batch* step = config_.encoder || pooled > 0 ? &Complete(batch) : &batch;
  std::vector<int32_t> kept = KeptRows(*step);
  // Attention that looks to the right takes whole sequences.
  const bool drops = config_.layers.back().mask.right == 0 &&
                     batch.rows() - std::ssize(kept) >= kFewestDroppedRows;
  if (drops) {
    narrowed_ = Narrowed(*step, kept);
    if (step != &completed_) completed_ = batch;
    completed_.output_rows = std::move(kept);
    step = &completed_;
  }

  backend_.BeginStep(*step, attentions_);
  Embed(a);
  const int last = static_cast<int>(weights_.layers.size()) - 1;
  for (int i = 0; i < last; ++i) {
    StartLayer(i, a);
    FinishLayer(i, a);
  }
  StartLayer(last, a);
  if (requests.empty() && pooled == 0) {
    RETURN_IF_ERROR(EndStep(output));
    return output;
  }
  if (drops) RETURN_IF_ERROR(DropUnwantedRows(a, output));
  FinishLayer(last, a);
  backend_.AddNorm(a.residual, a.hidden, weights_.final_norm, a.hidden);
  Sample(a, requests, output.sampled);
  if (pooled > 0) Pool(a.hidden, pooled);
  RETURN_IF_ERROR(EndStep(output));

  if (pooled == 0) return output;
  const std::vector<float> all = backend_.Read(vectors_.back().First(pooled));
  for (auto start = all.begin(); start != all.end(); start += vectors_.back().width) {
    output.vectors.emplace_back(start, start + vectors_.back().width);
  }
  return output;
}

// A narrowed step stores nothing, so the rows that overflowed are always the whole batch's.
absl::Status Model::EndStep(kernels::ModelOutput& output) {
  RETURN_IF_ERROR(backend_.EndStep());
  std::ranges::copy(backend_.OverflowedRows(), std::back_inserter(output.overflowed));
  return absl::OkStatus();
}

void Model::Embed(const Activations& a) {
  backend_.Embed(*weights_.embedding, {.scale = config_.embedding_scale}, a.residual);
  if (weights_.segments != nullptr) {
    backend_.Embed(*weights_.segments, {.by = kernels::Lookup::kSegment, .add = true}, a.residual);
  }
  if (weights_.positions != nullptr) {
    backend_.Embed(*weights_.positions, {.by = kernels::Lookup::kPosition, .add = true},
                   a.residual);
  }
  for (size_t i = 0; i < frequencies_.size(); ++i) {
    backend_.RopeAngles(frequencies_[i], config_.ropes[i].scale, a.angles[i]);
  }
}

// As far as caching its keys and values.
void Model::StartLayer(int index, const Activations& a) {
  const ModelWeights::Layer& layer = weights_.layers[index];
  const int rope = config_.layers[index].rope;
  const kernels::Rows angles = rope < 0 ? kernels::Rows() : a.angles[rope];
  backend_.AddNorm(a.residual, index == 0 ? kernels::Rows() : a.hidden, layer.attention_norm,
                   a.hidden);
  backend_.Linear(a.hidden, *layer.qkv, a.qkv);
  backend_.RopeStore(a.qkv, {angles, layer.q_norm, layer.k_norm, config_.epsilon}, KvOf(index));
}

// Gathers the step's output rows, and goes on with those alone, in a step over `narrowed_`.
absl::Status Model::DropUnwantedRows(Activations& a, kernels::ModelOutput& output) {
  Activations kept = a.First(narrowed_.rows());
  backend_.GatherOutputs(a.residual, 0, kept.kept_residual);
  backend_.GatherOutputs(a.qkv, 0, kept.kept_qkv);
  RETURN_IF_ERROR(EndStep(output));
  backend_.BeginStep(narrowed_, attentions_);
  kept.residual = kept.kept_residual;
  kept.qkv = kept.kept_qkv;
  a = kept;
  return absl::OkStatus();
}

// Leaves in `hidden` what is still to be added to the residual.
void Model::FinishLayer(int index, const Activations& a) {
  const ModelWeights::Layer& layer = weights_.layers[index];
  const bool norms_results = config_.norm_place == NormPlace::kAround;

  backend_.Attend(a.qkv, attention_of_layer_[index], KvOf(index), a.attended);
  backend_.Linear(a.attended, *layer.output, a.hidden);
  if (norms_results) backend_.AddNorm({}, a.hidden, layer.attention_result_norm, a.hidden);

  backend_.AddNorm(a.residual, a.hidden, layer.mlp_norm, a.hidden);
  if (layer.experts != nullptr) {
    backend_.Linear(a.hidden, *layer.router, a.scores);
    backend_.MixExperts(a.hidden, a.scores, *layer.experts, a.experts, a.hidden);
  } else {
    backend_.Linear(a.hidden, *layer.up, a.mlp);
    backend_.Linear(a.mlp, *layer.down, a.hidden);
  }
  if (norms_results) backend_.AddNorm({}, a.hidden, layer.mlp_result_norm, a.hidden);
}

void Model::Sample(const Activations& a, std::span<const kernels::SamplingRequest> requests,
                   std::span<kernels::SampledToken> sampled) {
  for (int first = 0; first < std::ssize(requests); first += a.logits.count) {
    const int count = std::min<int>(a.logits.count, std::ssize(requests) - first);
    backend_.GatherOutputs(a.hidden, first, a.outputs.First(count));
    backend_.Linear(a.outputs.First(count), *weights_.head, a.logits.First(count));
    backend_.Sample(a.logits.First(count), requests.subspan(first, count),
                    sampled.subspan(first, count));
  }
}

void Model::Pool(kernels::Rows hidden, int count) {
  backend_.Pool(hidden, pooling_, vectors_[0].First(count));
  for (size_t i = 0; i < weights_.stages.size(); ++i) {
    const ModelWeights::Stage& stage = weights_.stages[i];
    const kernels::Rows out = vectors_[i + 1].First(count);
    backend_.Linear(vectors_[i].First(count), *stage.matrix, out);
    if (!stage.norm.weight.empty()) backend_.AddNorm({}, out, stage.norm, out);
  }
}

// Adds to a batch what follows from the model, and the scheduler does not know.
const kernels::Batch& Model::Complete(const kernels::Batch& batch) {
  completed_ = batch;
  for (kernels::Range& rows : completed_.pooled) {
    if (over_ == VectorConfig::Over::kFirst) rows.end = rows.begin + 1;
    if (over_ == VectorConfig::Over::kLast) rows.begin = rows.end - 1;
  }
  if (config_.encoder) LayOutScratch(completed_);
  if (config_.padding_id >= 0) NumberPastPadding(config_.padding_id, completed_);
  if (config_.segments == 1) completed_.segments.clear();
  if (config_.segments > 0) completed_.segments.resize(batch.rows());
  return completed_;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(const ModelConfig& config,
                                                     ModelWeights weights,
                                                     const ModelLimits& limits,
                                                     kernels::Backend& backend,
                                                     const VectorConfig& vectors) {
  std::unique_ptr<Model> model(new Model(config, std::move(weights), backend));
  model->over_ = vectors.over;
  model->pooling_ = vectors.pooling;
  std::vector<kernels::AttentionSpec>& kinds = model->attentions_;
  for (const LayerConfig& layer : config.layers) {
    const auto index =
        std::ranges::find(kinds, layer.mask, &kernels::AttentionSpec::mask) - kinds.begin();
    if (index == std::ssize(kinds)) {
      kinds.push_back({config.heads, config.kv_heads, config.head_dim, config.attention_scale,
                       layer.mask, config.attention_softcap});
    }
    model->attention_of_layer_.push_back(static_cast<int>(index));
  }
  RETURN_IF_ERROR(model->Allocate(limits));
  return model;
}

absl::Status Model::Allocate(const ModelLimits& limits) {
  for (const Rope& rope : config_.ropes) {
    const std::vector<float>& second =
        rope.short_context > 0 ? rope.long_frequencies : rope.frequencies;
    std::vector<float> sets = rope.frequencies;
    sets.insert(sets.end(), second.begin(), second.end());
    ASSIGN_OR_RETURN(frequencies_.emplace_back(),
                     backend_.Allocate(2, static_cast<int>(second.size()), DType::kF32));
    backend_.Write(sets, frequencies_.back());
  }
  const DType operands = backend_.OperandType();
  activations_ = ShapesOf(config_, limits, operands);
  std::vector<kernels::Rows*> all = activations_.All();
  const int pooled = std::min(limits.sequences, limits.batch_tokens);
  vectors_ = {{nullptr, pooled, config_.hidden, operands}};
  for (const ModelWeights::Stage& stage : weights_.stages) {
    vectors_.push_back({nullptr, pooled, stage.matrix->outputs, operands});
  }
  vectors_.back().dtype = DType::kF32;
  for (kernels::Rows& rows : vectors_) all.push_back(&rows);
  for (kernels::Rows* rows : all) {
    if (rows->count == 0 || rows->width == 0) continue;
    ASSIGN_OR_RETURN(buffers_.emplace_back(),
                     backend_.Allocate(rows->count, rows->width, rows->dtype));
    *rows = *buffers_.back();
  }
  ASSIGN_OR_RETURN(cache_,
                   backend_.AllocateKv(KvShapeOf(config_, limits.kv_dtype),
                                       config_.encoder ? ScratchPages(limits) : limits.kv_pages));
  return absl::OkStatus();
}

kernels::KvShape Model::KvShapeOf(const ModelConfig& config, DType dtype) {
  const int layers = config.encoder ? 1 : static_cast<int>(config.layers.size());
  return {layers, config.kv_heads, config.head_dim, dtype};
}

std::vector<kernels::Rows*> Model::Activations::All() {
  return {&residual,        &hidden,  &angles.front(), &angles.back(),  &qkv,
          &attended,        &mlp,     &scores,         &experts.inputs, &experts.mlp,
          &experts.outputs, &outputs, &logits,         &kept_residual,  &kept_qkv};
}

Model::Activations Model::Activations::First(int rows) const {
  Activations first = *this;
  for (kernels::Rows* each : first.All()) each->count = std::min(each->count, rows);
  first.experts = experts;  // These have several rows for each of the batch's.
  return first;
}

Model::Activations Model::ShapesOf(const ModelConfig& c, const ModelLimits& limits,
                                   DType operands) {
  const int rows = limits.batch_tokens;
  const int slots = rows * c.chosen_experts;
  const int slice = c.generates() ? std::min(rows, limits.logit_rows) : 0;
  const int kept = c.layers.back().mask.right == 0 ? std::max(0, rows - kFewestDroppedRows) : 0;
  const int qkv = (c.heads + 2 * c.kv_heads) * c.head_dim;
  const auto angles = [&](size_t rope) -> kernels::Rows {
    if (rope >= c.ropes.size()) return {};
    return {nullptr, rows, 2 * static_cast<int>(c.ropes[rope].frequencies.size())};
  };
  return {.residual = {nullptr, rows, c.hidden},
          .hidden = {nullptr, rows, c.hidden, operands},
          .angles = {angles(0), angles(1)},
          .qkv = {nullptr, rows, qkv, operands},
          .attended = {nullptr, rows, c.heads * c.head_dim, operands},
          .mlp = {nullptr, rows, c.intermediate, operands},
          .scores = {nullptr, rows, c.experts},
          .experts = {.inputs = {nullptr, slots, c.hidden, operands},
                      .mlp = {nullptr, slots, c.expert_intermediate, operands},
                      .outputs = {nullptr, slots, c.hidden}},
          .outputs = {nullptr, slice, c.hidden, operands},
          .logits = {nullptr, slice, c.vocabulary},
          .kept_residual = {nullptr, kept, c.hidden},
          .kept_qkv = {nullptr, kept, qkv, operands}};
}

int64_t Model::ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                               const kernels::Backend& backend) {
  Activations shapes = ShapesOf(config, limits, backend.OperandType());
  int64_t bytes = 0;
  for (const kernels::Rows* rows : shapes.All()) bytes += rows->size() * SizeOf(rows->dtype);
  if (!config.encoder) return bytes;
  return bytes + ScratchPages(limits) * backend.KvPageBytes(KvShapeOf(config, limits.kv_dtype));
}

}  // namespace sardine::model
