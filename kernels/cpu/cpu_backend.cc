#include "kernels/cpu/cpu_backend.h"

#include <algorithm>

#include "kernels/base/integers.h"
#include "kernels/base/status.h"

namespace sardine {

CpuBackend::CpuBackend(const KernelSet& kernels, ThreadPool& pool, PlanCache& plans)
    : kernels_(kernels), pool_(pool), plans_(plans), samplers_(pool.threads(), Sampler(kernels_)) {
  sums_.Resize(pool.threads(), kMatmulTaskRows * kMatmulTaskColumns);
}

std::string CpuBackend::Name() const { return Cat("cpu/", kernels_.name); }

absl::StatusOr<const Matrix*> CpuBackend::LoadMatrix(const MatrixSource& source) {
  ASSIGN_OR_RETURN(const PackedMatrix matrix, PackMatrix(source, kernels_.lanes, arena(), pool_));
  return &matrices_.emplace_back(matrix);
}

int64_t CpuBackend::KvPageBytes(const KvShape& shape) const { return PagedKv{{shape}}.PageBytes(); }

absl::StatusOr<const KvCache*> CpuBackend::AllocateKv(const KvShape& shape, int32_t pages) {
  ASSIGN_OR_RETURN(std::byte * data, arena().Allocate<std::byte>(KvPageBytes(shape) * pages));
  return &caches_.emplace_back(PagedKv{{shape}, data});
}

void CpuBackend::BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) {
  HostBackend::BeginStep(batch, attentions);
  while (runners_.size() < attentions.size()) runners_.emplace_back(kernels_, pool_);
  for (size_t i = 0; i < attentions.size(); ++i) runners_[i].Prepare(batch, attentions[i], plans_);
}

// A page's worth of rows a task, so that threads seldom write keys into the same cache line.
void CpuBackend::ForEachRow(int rows, absl::FunctionRef<void(int row)> body) {
  pool_.ParallelFor(CeilDiv(rows, kPageTokens), [&](int task, int /*thread*/) {
    const int end = std::min(rows, (task + 1) * kPageTokens);
    for (int row = task * kPageTokens; row < end; ++row) body(row);
  });
}

void CpuBackend::Embed(const Matrix& table, Rows out) {
  const auto& packed = static_cast<const PackedMatrix&>(table);
  ForEachRow(out.count, [&](int row) { UnpackRow(packed, batch().tokens[row], out[row]); });
}

void CpuBackend::AddNorm(Rows residual, Rows delta, Rows weight, float epsilon, Rows out) {
  ForEachRow(out.count, [&](int row) {
    const float* added = delta.empty() ? nullptr : delta[row];
    kernels_.add_norm(residual[row], added, weight, epsilon, out[row]);
  });
}

void CpuBackend::Linear(Rows in, const Matrix& matrix, Rows out) {
  if (in.count == 0) return;
  const auto& packed = static_cast<const PackedMatrix&>(matrix);
  const int row_blocks = CeilDiv(in.count, kMatmulTaskRows);
  const int block_rows = RoundUp(CeilDiv(in.count, row_blocks), kTileRows);
  // Tasks are whole groups of four panels, spread evenly, in a number that the threads divide.
  constexpr int kGroup = 4;
  const int groups = CeilDiv(packed.panels, kGroup);
  const int fewest = CeilDiv(groups, kMatmulTaskColumns / (2 * packed.lanes * kGroup));
  const int column_blocks = std::min(groups, RoundUp(fewest, pool_.threads()));

  pool_.ParallelFor(CeilDiv(in.count, block_rows) * column_blocks, [&](int task, int thread) {
    const int row = task / column_blocks * block_rows;
    const int rows = std::min(block_rows, in.count - row);
    const auto first_panel = [&](int64_t block) {
      return std::min(packed.panels, static_cast<int>(block * groups / column_blocks) * kGroup);
    };
    const int block = task % column_blocks;
    kernels_.matmul({.in = {in[row], rows, in.width},
                     .matrix = &packed,
                     .panels = {first_panel(block), first_panel(block + 1)},
                     .out = {out[row], rows, out.width},
                     .sums = sums_[thread]});
  });
}

void CpuBackend::RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) {
  const auto& cache = static_cast<const PagedKv&>(*kv.cache);
  ForEachRow(qkv.count, [&](int row) {
    kernels_.rope_store({.qkv = qkv[row],
                         .heads = qkv.width / cache.shape.head_dim - 2 * cache.shape.kv_heads,
                         .angles = rope.angles[row],
                         .rope = &rope,
                         .cache = &cache,
                         .block = cache.Block(PageOfRow(row), kv.layer, 0),
                         .slot = batch().positions[row] % kPageTokens});
  });
}

void CpuBackend::Attend(Rows qkv, int attention, KvLayer kv, Rows out) {
  runners_[attention].Run(qkv, static_cast<const PagedKv&>(*kv.cache), kv.layer, out);
}

void CpuBackend::Sample(Rows logits, std::span<const Draw> draws, std::span<Sampled> results) {
  pool_.ParallelFor(logits.count, [&](int row, int thread) {
    results[row] = samplers_[thread].Sample({logits[row], logits[row + 1]}, draws[row]);
  });
}

std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, int threads, PlanCache& plans) {
  struct Owner {
    Owner(const KernelSet& kernels, int threads, PlanCache& plans)
        : pool(threads), backend(kernels, pool, plans) {}
    ThreadPool pool;
    CpuBackend backend;
  };
  const auto owner = std::make_shared<Owner>(kernels, threads, plans);
  return {owner, &owner->backend};
}

}  // namespace sardine
