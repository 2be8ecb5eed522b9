#include "engine/model/model.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"
#include "engine/model/place.h"

namespace sardine::model {
namespace {

// Leaving out fewer rows saves less than a second step costs, which on a GPU is a wait.
constexpr int kFewestDroppedRows = 16;

// The last layer that later steps need anything of. The last stage has it.
int LastKeeper(const ModelConfig& config) {
  int last = static_cast<int>(config.layers.size()) - 1;
  while (config.layers[last].borrows_keys()) --last;
  return last;
}

// Attention that looks to the right takes whole sequences.
bool CanDropRows(const ModelConfig& config) {
  const LayerConfig& last = config.layers.back();
  return config.place.last_stage() && (!last.attends() || last.attention().mask.right == 0);
}

// The stage's own, with no weights.
std::vector<Layer> EmptyLayers(const ModelConfig& config) {
  std::vector<Layer> layers;
  const kernels::Range own = LayersOfStage(config);
  layers.reserve(own.size());
  for (int i = own.begin; i < own.end; ++i) {
    layers.emplace_back(config.layers[i], config.hidden, config.place);
  }
  return layers;
}

// What goes from one stage to the next.
std::vector<kernels::Rows> PassedOn(const Step& step) {
  if (step.layer_inputs.empty()) return {step.residual, step.hidden};
  return {step.residual, step.hidden, step.layer_inputs};
}

// Each sequence starts on a page of its own.
int32_t ScratchPages(const ModelLimits& limits) {
  return limits.batch_tokens / kernels::kPageTokens +
         std::min(limits.sequences, limits.batch_tokens);
}

// An encoder's layers all put their keys and values in these pages, one after the other.
void LayOutScratch(kernels::Batch& batch) {
  kernels::PageTables table;
  for (int i = 0; i < batch.sequences(); ++i) {
    SARDINE_CHECK(batch.QueryLength(i) == batch.key_lengths[i]);
    table.Begin(0);
    table.pages.resize(table.pages.size() + CeilDiv(batch.key_lengths[i], kernels::kPageTokens));
  }
  std::iota(table.pages.begin(), table.pages.end(), 0);
  batch.tables = {std::move(table)};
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
  kernels::Batch narrowed = {.tables = batch.tables};
  for (kernels::PageTables& table : narrowed.tables) table.origins.clear();
  for (int i = 0; i < batch.sequences(); ++i) {
    const int32_t end = batch.cu_seqlens[i + 1];
    const int32_t count = place(end) - narrowed.rows();
    if (count == 0) continue;
    narrowed.AppendRows(std::span(batch.tokens).subspan(end - count, count),
                        batch.key_lengths[i] - count);
    for (size_t table = 0; table < batch.tables.size(); ++table) {
      narrowed.tables[table].origins.push_back(batch.tables[table].origins[i]);
    }
    if (!batch.adapters.empty()) narrowed.adapters.push_back(batch.adapters[i]);
  }
  for (const int32_t row : kept) {
    if (!batch.rope_sets.empty()) narrowed.rope_sets.push_back(batch.rope_sets[row]);
    if (!batch.rope_positions.empty()) narrowed.rope_positions.push_back(batch.rope_positions[row]);
  }
  for (const int32_t row : batch.output_rows) narrowed.output_rows.push_back(place(row));
  for (const kernels::Range rows : batch.pooled) {
    narrowed.pooled.push_back({place(rows.begin), place(rows.end)});
  }
  return narrowed;
}

}  // namespace

cache::CacheLayout CacheLayoutOf(const ModelConfig& config, int64_t context) {
  if (config.encoder) return {};
  std::vector<kernels::Band> masks;
  std::vector<int64_t> sizes;
  for (const LayerConfig& layer : config.layers) {
    if (!layer.attends() || layer.borrows_keys()) continue;
    masks.push_back(layer.attention().mask);
    sizes.push_back(int64_t{layer.attention().kv_heads} * layer.attention().head_dim);
  }
  return cache::LayOutCache(masks, context, std::move(sizes));
}

kernels::PendingOutput Model::Start(const kernels::Batch& batch,
                                    std::span<const kernels::SamplingRequest> requests) {
  const auto output = std::make_shared<kernels::ModelOutput>();
  return
      [output, step = Record(batch, requests, *output)]() -> absl::StatusOr<kernels::ModelOutput> {
        RETURN_IF_ERROR(step.status());
        if (*step == nullptr) return std::move(*output);
        ASSIGN_OR_RETURN(const std::vector<int32_t> overflowed, (*step)());
        std::ranges::copy(overflowed, std::back_inserter(output->overflowed));
        return std::move(*output);
      };
}

// Gives null if the step has ended already.
absl::StatusOr<kernels::PendingStep> Model::Record(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests,
    kernels::ModelOutput& output) {
  const int pooled = static_cast<int>(batch.pooled.size());
  SARDINE_CHECK(batch.rows() <= work_.residual->count);
  SARDINE_CHECK(requests.size() == batch.output_rows.size());
  output.sampled.resize(requests.size());

  work_.insets.Upload(batch, backend_);
  const bool complete = !config_.encoder && pooled == 0 && !IsConditioned(batch);
  const kernels::Batch* whole = complete ? &batch : &Complete(batch);
  std::vector<int32_t> kept = KeptRows(*whole);
  const bool drops = MayDropRows(batch, kept);
  if (drops) {
    if (complete) whole = &Complete(batch);
    narrowed_ = Narrowed(*whole, kept);
    completed_.output_rows = std::move(kept);
  }

  backend_.BeginStep(*whole, work_.attention.kinds());
  Step step = {backend_, work_.residual->First(batch.rows()), work_.hidden->First(batch.rows())};
  if (config_.InputColumns() > 0) step.layer_inputs = work_.layer_inputs->First(batch.rows());
  Prepare(step);
  if (config_.place.first_stage()) {
    Embed(step);
  } else {
    for (const kernels::Rows rows : PassedOn(step)) backend_.ReceiveFromBefore(rows);
  }
  const int keeper = LastKeeper(config_);
  for (int i = first_layer_; i < first_layer_ + std::ssize(weights_.layers); ++i) {
    const Layer& layer = weights_.layers[i - first_layer_];
    layer.Start(step, i == 0 ? kernels::Rows() : step.hidden);
    if (i == keeper && requests.empty() && pooled == 0 && !keeps_hidden_) {
      return backend_.SendStep();
    }
    if (i == keeper && drops) RETURN_IF_ERROR(DropUnwantedRows(step, output));
    layer.Finish(step);
    step.narrowed = false;
    work_.insets.AddAfter(i, step, 1 / config_.residual_multiplier);
  }
  if (config_.place.last_stage())
    return Conclude(step, drops ? narrowed_ : *whole, requests, output);
  for (const kernels::Rows rows : PassedOn(step)) backend_.SendOn(rows);
  return backend_.SendStep();
}

// What follows the layers.
absl::StatusOr<kernels::PendingStep> Model::Conclude(
    const Step& step, const kernels::Batch& batch,
    std::span<const kernels::SamplingRequest> requests, kernels::ModelOutput& output) {
  const int pooled = static_cast<int>(batch.pooled.size());
  SARDINE_CHECK(pooled <= vectors_[0]->count);
  const bool divides = !weights_.logits_norm.empty();
  (divides ? weights_.logits_norm : weights_.final_norm)
      .Run(backend_, step.residual, step.hidden, step.hidden);
  Sample(step.hidden, requests, output.sampled);
  if (pooled == 0) return backend_.SendStep();
  if (divides) weights_.final_norm.Run(backend_, step.residual, {}, step.hidden);
  Pool(step.hidden, pooled);
  RETURN_IF_ERROR(EndStep(output));
  output.vectors = ReadVectors(batch);
  return kernels::PendingStep();
}

// A narrowed step has no insets.
bool Model::MayDropRows(const kernels::Batch& batch, std::span<const int32_t> kept) const {
  return CanDropRows(config_) && !keeps_hidden_ &&
         batch.rows() - std::ssize(kept) >= kFewestDroppedRows && !work_.insets.HasAnyOf(kept);
}

// A narrowed step stores nothing, so the rows that overflowed are always the whole batch's.
absl::Status Model::EndStep(kernels::ModelOutput& output) {
  RETURN_IF_ERROR(backend_.EndStep());
  std::ranges::copy(backend_.OverflowedRows(), std::back_inserter(output.overflowed));
  return absl::OkStatus();
}

// What the layers need of each row besides the residual.
void Model::Prepare(const Step& step) {
  work_.attention.ComputeAngles(step);
  if (step.layer_inputs.empty() || !config_.place.first_stage()) return;
  const kernels::Rows embedded = work_.embedded->First(step.rows());
  work_.token_columns.Embed(backend_, weights_.tokens(), {}, embedded);
  work_.insets.Place(backend_, 1 / config_.embedding_scale, embedded);
  weights_.layer_inputs.Run(step, embedded, work_.input_columns);
}

void Model::Embed(const Step& step) {
  using kernels::Lookup;
  const float unit = 1 / config_.residual_multiplier;
  work_.token_columns.Embed(backend_, weights_.tokens(), {.scale = config_.embedding_scale * unit},
                            step.residual);
  work_.insets.Place(backend_, unit, step.residual);
  if (weights_.segments) {
    backend_.Embed(*weights_.segments, {Lookup::kSegment, unit, /*add=*/true}, step.residual);
  }
  if (weights_.positions) {
    backend_.Embed(*weights_.positions, {Lookup::kPosition, unit, /*add=*/true}, step.residual);
  }
  if (!weights_.join) return;
  const kernels::Rows joined = work_.joined->First(step.rows());
  weights_.token_norm.Run(backend_, step.residual, {}, step.hidden);
  backend_.Gate(step.hidden, {}, {}, joined);
  weights_.hidden_norm.Run(backend_, {}, given_hidden().First(step.rows()), step.hidden);
  backend_.Gate(step.hidden, {}, {.shift = config_.hidden}, joined);
  work_.join_columns.Linear(backend_, joined, *weights_.join, step.residual);
}

// Gathers the step's output rows, and goes on with those alone, in a step over `narrowed_`.
absl::Status Model::DropUnwantedRows(Step& step, kernels::ModelOutput& output) {
  const kernels::Rows kept = work_.kept_residual->First(narrowed_.rows());
  backend_.GatherOutputs(step.residual, 0, kept);
  weights_.layers[LastKeeper(config_) - first_layer_].KeepOutputRows(step, kept.count);
  if (!work_.kept_inputs->empty()) {
    backend_.GatherOutputs(step.layer_inputs, 0, work_.kept_inputs->First(kept.count));
    step.layer_inputs = *work_.kept_inputs;
  }
  RETURN_IF_ERROR(EndStep(output));
  work_.insets.Clear();
  backend_.BeginStep(narrowed_, work_.attention.kinds());
  step.residual = kept;
  step.hidden = step.hidden.First(kept.count);
  if (!step.layer_inputs.empty()) step.layer_inputs = step.layer_inputs.First(kept.count);
  step.narrowed = true;
  Prepare(step);
  return absl::OkStatus();
}

void Model::Sample(kernels::Rows hidden, std::span<const kernels::SamplingRequest> requests,
                   std::span<kernels::SampledToken> sampled) {
  const int slice = std::min(work_.logits->count, hidden.count);
  for (int first = 0; first < std::ssize(requests); first += slice) {
    const int count = std::min<int>(slice, std::ssize(requests) - first);
    const kernels::Rows outputs = work_.outputs->First(count);
    const kernels::Rows logits = work_.logits->First(count);
    backend_.GatherOutputs(hidden, first, outputs);
    work_.logit_columns.Linear(backend_, outputs, weights_.head(), logits);
    backend_.Sample(logits, requests.subspan(first, count), sampled.subspan(first, count));
  }
}

void Model::Pool(kernels::Rows hidden, int count) {
  kernels::Rows in = hidden;
  if (over_ != VectorConfig::Over::kEach) {
    in = vectors_[0]->First(count);
    backend_.Pool(hidden, pooling_, in);
  }
  for (size_t i = 0; i < weights_.stages.size(); ++i) {
    const ModelWeights::Stage& stage = weights_.stages[i];
    const kernels::Rows out = vectors_[i + 1]->First(in.count);
    backend_.Linear(in, *stage.matrix, out);
    if (!stage.norm.empty()) stage.norm.Run(backend_, {}, out, out);
    in = out;
  }
}

std::vector<std::vector<float>> Model::ReadVectors(const kernels::Batch& batch) {
  const bool each = over_ == VectorConfig::Over::kEach;
  const auto pooled = static_cast<int>(batch.pooled.size());
  const std::vector<float> all =
      backend_.Read(vectors_.back()->First(each ? batch.rows() : pooled));
  const int64_t width = vectors_.back()->width;
  std::vector<std::vector<float>> vectors;
  vectors.reserve(pooled);
  for (int i = 0; i < pooled; ++i) {
    const kernels::Range rows = each ? batch.pooled[i] : kernels::Range{i, i + 1};
    vectors.emplace_back(all.begin() + rows.begin * width, all.begin() + rows.end * width);
  }
  return vectors;
}

// Adds to a batch what follows from the model, and the scheduler does not know.
const kernels::Batch& Model::Complete(const kernels::Batch& batch) {
  completed_ = batch;
  if (IsConditioned(batch)) ApplyConditionings(config_, completed_);
  completed_.conditionings.clear();  // They would keep these very weights alive.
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
  std::unique_ptr<Model> model(new Model(config, std::move(weights), limits, backend, vectors));
  RETURN_IF_ERROR(model->Allocate(limits));
  return model;
}

Model::Model(ModelConfig config, ModelWeights weights, const ModelLimits& limits,
             kernels::Backend& backend, const VectorConfig& vectors)
    : config_(std::move(config)),
      first_layer_(LayersOfStage(config_).begin),
      weights_(std::move(weights)),
      backend_(backend),
      over_(vectors.over),
      pooling_(vectors.pooling),
      keeps_hidden_(limits.keeps_hidden),
      work_(config_, limits, backend, weights_.layers) {}

Model::Workspace::Workspace(const ModelConfig& config, const ModelLimits& limits,
                            const kernels::Backend& backend, std::span<Layer> layers)
    : activations(limits.batch_tokens, backend.OperandType()),
      attention(config.ropes, limits.kv_dtype,
                /*keeps_keys=*/!config.encoder || config.layers.back().borrows_keys(),
                /*one_of_several=*/config.place.stages > 1, limits.layout, backend, activations),
      token_columns(config.TokenCut()),
      input_columns(config.InputCut()),
      join_columns(CutOf(config.hidden, config.place)),
      logit_columns(config.LogitCut()) {
  const int rows = limits.batch_tokens;
  const DType operands = backend.OperandType();
  const int kept = CanDropRows(config) ? std::max(0, rows - kFewestDroppedRows) : 0;
  const int embeds = config.place.first_stage() ? rows : 0;
  const int slice =
      config.generates() && config.place.last_stage() ? std::min(rows, limits.logit_rows) : 0;
  residual = activations.Reserve("residual", rows, config.hidden, DType::kF32);
  hidden = activations.Reserve("hidden", rows, config.hidden, operands);
  kept_residual = activations.Reserve("kept residual", kept, config.hidden, DType::kF32);
  outputs = activations.Reserve("outputs", slice, config.hidden, operands);
  logits = activations.Reserve("logits", slice, config.vocabulary, DType::kF32);
  const int inputs = config.InputColumns();
  layer_inputs = activations.Reserve("layers' inputs", rows, inputs, DType::kF32);
  embedded = activations.Reserve("embedded", inputs > 0 ? embeds : 0, config.hidden, DType::kF32);
  kept_inputs = activations.Reserve("kept inputs", embeds > 0 ? 0 : kept, inputs, DType::kF32);
  const int joins = config.joins_hidden ? rows : 0;
  given_hidden = activations.Reserve("given hidden", joins, config.hidden, operands);
  joined = activations.Reserve("joined", joins, 2 * config.hidden, operands);
  if (limits.insets) insets.Reserve(activations, config.inset_depth, config.hidden);
  token_columns.Reserve(activations, embeds, DType::kF32);
  input_columns.Reserve(activations, embeds, DType::kF32);
  join_columns.Reserve(activations, joins, DType::kF32);
  logit_columns.Reserve(activations, slice, DType::kF32);
  ReserveLayers(config, layers, kept);
}

void Model::Workspace::ReserveLayers(const ModelConfig& config, std::span<Layer> layers, int kept) {
  const kernels::Range own = LayersOfStage(config);
  const int keeper = LastKeeper(config);
  for (int i = 0; i < std::ssize(config.layers); ++i) {
    if (i >= own.begin && i < own.end) {
      layers[i - own.begin].Reserve({activations, attention, state}, i == keeper ? kept : 0);
    } else if (config.layers[i].attends()) {
      const AttentionConfig& other = config.layers[i].attention();
      attention.Pass(other.ShareOf(other.CutFor(config.place)));
    }
  }
  state.FitTo(attention.FitStates(state.LargestTileBytes()));
}

absl::Status Model::AllocateVectors(const ModelLimits& limits) {
  const int pooled = std::min(limits.sequences, limits.batch_tokens);
  const size_t stages = weights_.stages.size();
  for (size_t i = 0; i <= stages; ++i) {
    const int width = i == 0 ? config_.hidden : weights_.stages[i - 1].matrix->outputs;
    const DType dtype = i == stages ? DType::kF32 : backend_.OperandType();
    ASSIGN_OR_RETURN(vectors_.emplace_back(),
                     backend_.Allocate(
                         over_ == VectorConfig::Over::kEach && i > 0 ? limits.batch_tokens : pooled,
                         width, dtype));
  }
  return absl::OkStatus();
}

absl::Status Model::Allocate(const ModelLimits& limits) {
  RETURN_IF_ERROR(work_.activations.Allocate(backend_));
  if (config_.place.last_stage()) RETURN_IF_ERROR(AllocateVectors(limits));
  RETURN_IF_ERROR(work_.attention.Allocate(backend_));
  pool_shape_ =
      work_.attention.ShapeOfPool(config_.encoder ? ScratchPages(limits) : limits.kv_pages);
  if (!limits.has_pool) return absl::OkStatus();
  ASSIGN_OR_RETURN(KvPool pool, pool_shape_.Allocate(backend_));
  UsePool(std::move(pool));
  return absl::OkStatus();
}

void Model::UsePool(KvPool pool) {
  work_.attention.UsePool(std::move(pool));
  work_.state.SetCache(work_.attention.state_cache());
}

int64_t Model::KvPageBytes(const ModelConfig& config, const ModelLimits& limits,
                           const kernels::Backend& backend) {
  std::vector<Layer> layers = EmptyLayers(config);
  return Workspace(config, limits, backend, layers).attention.PageBytes();
}

int32_t Model::StateBlocks(const ModelConfig& config, const ModelLimits& limits,
                           const kernels::Backend& backend) {
  if (config.encoder) return 0;
  std::vector<Layer> layers = EmptyLayers(config);
  return Workspace(config, limits, backend, layers).state.blocks();
}

int64_t Model::ActivationBytes(const ModelConfig& config, const ModelLimits& limits,
                               const kernels::Backend& backend) {
  std::vector<Layer> layers = EmptyLayers(config);
  const Workspace work(config, limits, backend, layers);
  const int32_t pages = config.encoder ? ScratchPages(limits) : 0;
  const int64_t scores = config.head == Head::kTokenClassifier && config.place.last_stage()
                             ? config.hidden + std::ssize(config.classifier.labels)
                             : 0;
  return work.activations.Bytes() + scores * limits.batch_tokens * SizeOf(DType::kF32) +
         pages * work.attention.PageBytes();
}

}  // namespace sardine::model
