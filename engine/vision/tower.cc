#include "engine/vision/tower.h"

#include "base/integers.h"
#include "base/status.h"

namespace sardine::vision {
namespace {

using kernels::Rows;

// For a step that neither stores nor attends.
kernels::Batch PlainBatch(int rows) {
  kernels::Batch batch = {.tables = {}};
  batch.AppendRows(std::vector<int32_t>(rows), 0);
  return batch;
}

}  // namespace

int64_t BytesOf(std::span<const Buffer> buffers) {
  constexpr int kWidestPitch = 8;
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    bytes += int64_t{buffer.count} * RoundUp(buffer.width, kWidestPitch) * SizeOf(buffer.dtype);
  }
  return bytes;
}

absl::Status AllocateMissing(std::span<const Buffer> buffers, kernels::Backend& backend) {
  for (const auto& [rows, count, width, dtype] : buffers) {
    if (*rows || count == 0) continue;
    ASSIGN_OR_RETURN(*rows, backend.Allocate(count, width, dtype));
  }
  return absl::OkStatus();
}

std::vector<Buffer> Tower::Work::Buffers(const TowerConfig& config, DType operands) {
  const int if_rotated = config.rotation == Rotation::kNone ? 0 : kChunkRows;
  const int if_clipped = config.clipped ? kChunkRows : 0;
  const int token_rows = kChunkRows / config.token_patches();
  const MergerConfig& merger = config.mergers[0];
  return {{&patches, kChunkRows, config.patch.inputs(), operands},
          {&normed, kChunkRows, config.width, operands},
          {&angles, if_rotated, config.head_dim},
          {&qkv, kChunkRows, config.query_width() + 2 * config.key_width(), operands},
          {&attended, kChunkRows, config.query_width(), operands},
          {&mlp, kChunkRows, config.intermediate, operands},
          {&delta, kChunkRows, config.width},
          {&clipped, if_clipped, config.width, operands},
          {&keys, if_clipped, config.key_width(), operands},
          {&gates, if_clipped, config.intermediate, operands},
          {&gathered, merger.pools ? 0 : token_rows, config.width},
          {&joined, token_rows, config.JoinedWidth()},
          {&tokens, token_rows, config.JoinedWidth(), operands},
          {&token_mlp, merger.hidden.empty() ? 0 : token_rows, config.JoinedWidth(), operands},
          {&vectors, token_rows, config.hidden}};
}

int64_t Tower::WorkBytes(const TowerConfig& config, DType operands) {
  Work work;
  return BytesOf(work.Buffers(config, operands));
}

absl::Status Tower::Allocate() {
  return AllocateMissing(work_.Buffers(config_, backend_.OperandType()), backend_);
}

absl::Status Tower::Embed(std::span<const float> patches, std::span<const float> positions,
                          Rows residual) {
  const int rows = residual.count;
  backend_.Write(patches, work_.patches->First(rows));
  backend_.Write(positions, residual);
  const kernels::Batch batch = PlainBatch(rows);
  backend_.BeginStep(batch, {});
  backend_.Linear(work_.patches->First(rows), weights_.patches, work_.delta->First(rows));
  backend_.Gate(work_.delta->First(rows), {}, {.add = true}, residual);
  return backend_.EndStep();
}

void Tower::Multiply(const Product& product, Rows in, Rows clipped, Rows out) {
  if (!config_.clipped) return backend_.Linear(in, product.matrix, out);
  const auto [input_min, input_max, output_min, output_max] = product.bounds;
  backend_.Gate(in, {}, {.low = input_min, .high = input_max}, clipped);
  backend_.Linear(clipped, product.matrix, out);
  backend_.Gate(out, {}, {.low = output_min, .high = output_max}, out);
}

void Tower::FindQkv(const TowerLayer& layer, Rows normed, Rows qkv) {
  if (!config_.clipped) return backend_.Linear(normed, layer.qkv[0].matrix, qkv);
  int shift = 0;
  for (const Product& product : layer.qkv) {
    const Rows part = (shift == 0 ? work_.attended : work_.keys)->First(normed.count);
    Multiply(product, normed, work_.clipped->First(normed.count), part);
    backend_.Gate(part, {}, {.shift = shift}, qkv);
    shift += part.width;
  }
}

absl::StatusOr<std::vector<int32_t>> Tower::Store(int layer, const kernels::Batch& batch,
                                                  const ChunkRows& chunk) {
  const TowerLayer& own = weights_.layers[layer];
  const Rows normed = work_.normed->First(batch.rows());
  const Rows qkv = work_.qkv->First(batch.rows());
  kernels::RopeArgs rope = {
      .q_norm = *own.q_norm, .k_norm = *own.k_norm, .epsilon = config_.norms.epsilon};
  backend_.BeginStep(batch, {});
  if (work_.angles) {
    rope.angles = work_.angles->First(batch.rows());
    backend_.RopeAngles(weights_.frequencies, weights_.axes, 1, rope.angles);
  }
  own.norms[0].Run(backend_, chunk.residual, {}, normed);
  FindQkv(own, normed, qkv);
  if (!weights_.value_norm.empty()) {
    weights_.value_norm.RunOnColumns(backend_, qkv, qkv.width - config_.key_width(),
                                     config_.head_dim);
  }
  backend_.RopeStore(qkv, rope, {chunk.keys});
  backend_.Gate(qkv, {}, {.columns = {0, config_.query_width()}}, chunk.queries);
  RETURN_IF_ERROR(backend_.EndStep());
  return backend_.OverflowedRows();
}

void Tower::FeedForward(const TowerLayer& layer, Rows normed, Rows out) {
  const Rows mlp = work_.mlp->First(normed.count);
  if (config_.clipped) {
    const Rows clipped = work_.clipped->First(normed.count);
    const Rows gates = work_.gates->First(normed.count);
    Multiply(layer.up[0], normed, clipped, gates);
    Multiply(layer.up[1], normed, clipped, mlp);
    backend_.Gate(mlp, gates, {.kind = kernels::GateKind::kGeluTanh}, mlp);
  } else {
    backend_.Linear(normed, layer.up[0].matrix, mlp);
  }
  Multiply(layer.down, mlp, mlp, out);
}

absl::Status Tower::Attend(int layer, const kernels::Batch& batch, const ChunkRows& chunk) {
  const TowerLayer& own = weights_.layers[layer];
  const Rows attended = work_.attended->First(batch.rows());
  const Rows normed = work_.normed->First(batch.rows());
  const Rows delta = work_.delta->First(batch.rows());
  const kernels::AttentionSpec spec = {.heads = config_.heads,
                                       .kv_heads = config_.kv_heads,
                                       .head_dim = config_.head_dim,
                                       .scale = config_.attention_scale,
                                       .opens = true};
  backend_.BeginStep(batch, {&spec, 1});
  backend_.Attend(chunk.queries, 0, {chunk.keys}, attended);
  Multiply(own.output, attended, attended, delta);
  if (!own.norms[1].empty()) own.norms[1].Run(backend_, {}, delta, delta);
  own.norms[2].Run(backend_, chunk.residual, delta, normed);
  FeedForward(own, normed, delta);
  if (!own.norms[3].empty()) own.norms[3].Run(backend_, {}, delta, delta);
  backend_.Gate(delta, {}, {.add = true}, chunk.residual);
  return backend_.EndStep();
}

absl::Status Tower::Join(int merger, Rows residual, Rows joined) {
  const MergerConfig& config = config_.mergers[merger];
  const model::Norm& norm = weights_.mergers[merger].patch_norm;
  const int each = config_.token_patches();
  kernels::Batch batch = PlainBatch(residual.count);
  for (int row = 0; config.pools && row < residual.count; row += each) {
    batch.pooled.push_back({row, row + each});
  }
  for (int patch = 0; !config.pools && patch < each; ++patch) {
    for (int row = patch; row < residual.count; row += each) batch.output_rows.push_back(row);
  }
  backend_.BeginStep(batch, {});
  const Rows patches = norm.empty() ? residual : work_.delta->First(residual.count);
  if (!norm.empty()) norm.Run(backend_, residual, {}, patches);
  if (config.pools) backend_.Pool(patches, kernels::Pooling::kMean, joined);
  for (int patch = 0; !config.pools && patch < each; ++patch) {
    const Rows gathered = work_.gathered->First(joined.count);
    backend_.GatherOutputs(patches, patch * joined.count, gathered);
    backend_.Gate(gathered, {}, {.shift = patch * config_.width}, joined);
  }
  if (config.scale != 1) backend_.Gate(joined, {}, {.scale = config.scale}, joined);
  return backend_.EndStep();
}

absl::StatusOr<std::vector<float>> Tower::Merge(int merger, Rows residual) {
  const Merger& own = weights_.mergers[merger];
  const int count = residual.count / config_.token_patches();
  const Rows joined = work_.joined->First(count);
  RETURN_IF_ERROR(Join(merger, residual, joined));
  if (const auto& [bias, scale] = own.standardization; !bias.empty()) {
    std::vector<float> values = backend_.Read(joined);
    for (size_t first = 0; first < values.size(); first += bias.size()) {
      float* const row = &values[first];
      for (size_t i = 0; i < bias.size(); ++i) row[i] = (row[i] - bias[i]) * scale[i];
    }
    backend_.Write(values, joined);
  }
  const kernels::Batch batch = PlainBatch(count);
  backend_.BeginStep(batch, {});
  Rows tokens = work_.tokens->First(count);
  own.token_norm.Run(backend_, joined, {}, tokens);
  if (own.hidden) {
    backend_.Linear(tokens, own.hidden, work_.token_mlp->First(count));
    tokens = work_.token_mlp->First(count);
  }
  backend_.Linear(tokens, own.output, work_.vectors->First(count));
  RETURN_IF_ERROR(backend_.EndStep());
  return backend_.Read(work_.vectors->First(count));
}

}  // namespace sardine::vision
