#include "kernels/cpu/cpu_backend.h"

#include <algorithm>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::cpu {
namespace {

struct PackedHeads : HeadMatrices {
  std::vector<PackedPieces> matrices;
};

}  // namespace

CpuBackend::CpuBackend(const KernelSet& kernels, ThreadPool& pool, plan::PlanCache& plans)
    : kernels_(kernels),
      pool_(pool),
      plans_(plans),
      samplers_(pool.threads(), Sampler(kernels_)),
      products_(kernels_, pool),
      mixer_(kernels_, pool, products_),
      recurrence_(kernels_, pool) {}

std::string CpuBackend::Name() const { return Cat("cpu/", kernels_.name); }

absl::StatusOr<Owned<Matrix>> CpuBackend::LoadMatrix(const MatrixSource& source) {
  Arena::Lease memory(arena());
  ASSIGN_OR_RETURN(PackedPieces matrix,
                   PackMatrix(source, kernels_.lanes, kernels_.round_int16_weights, memory, pool_));
  return Owned<Matrix>(std::move(matrix), std::move(memory));
}

absl::StatusOr<Owned<Experts>> CpuBackend::LoadExperts(const ExpertsSource& source) {
  PackedExperts experts = {
      {static_cast<int>(source.down.size()), source.routing, source.bias, source.scales}};
  Arena::Lease memory(arena());
  const auto pack = [&](const MatrixSource& matrix) {
    return PackMatrix(matrix, kernels_.lanes, kernels_.round_int16_weights, memory, pool_);
  };
  for (int i = 0; i < experts.count; ++i) {
    ASSIGN_OR_RETURN(experts.gate_up.emplace_back(), pack(source.gate_up[i]));
    ASSIGN_OR_RETURN(experts.down.emplace_back(), pack(source.down[i]));
  }
  return Owned<Experts>(std::move(experts), std::move(memory));
}

absl::StatusOr<Owned<HeadMatrices>> CpuBackend::LoadByHead(std::span<const MatrixSource> sources,
                                                           int /*max_rows*/) {
  PackedHeads heads = {ShapeOfHeads(sources)};
  Arena::Lease memory(arena());
  for (const MatrixSource& source : sources) {
    ASSIGN_OR_RETURN(
        heads.matrices.emplace_back(),
        PackMatrix(source, kernels_.lanes, kernels_.round_int16_weights, memory, pool_));
  }
  return Owned<HeadMatrices>(std::move(heads), std::move(memory));
}

int64_t CpuBackend::KvPageBytes(const KvShape& shape) const {
  return PagedKv{{shape}}.BlockBytes() * shape.kv_heads * shape.layers;
}

void CpuBackend::BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) {
  HostBackend::BeginStep(batch, attentions);
  while (runners_.size() < attentions.size()) runners_.emplace_back(kernels_, pool_);
  for (size_t i = 0; i < attentions.size(); ++i) runners_[i].Prepare(batch, attentions[i], plans_);
}

// A page's worth of rows a task, so that threads seldom write keys into the same cache line. In
// shares they seldom wait for the same fresh huge page, and find a product's rows in their caches.
void CpuBackend::ForEachRow(int rows, absl::FunctionRef<void(int row, int thread)> body) {
  pool_.ParallelForInShares(CeilDiv(rows, kPageTokens), [&](int task, int thread) {
    const int end = std::min(rows, (task + 1) * kPageTokens);
    for (int row = task * kPageTokens; row < end; ++row) body(row, thread);
  });
}

void CpuBackend::Embed(const Matrix& table, const EmbedArgs& args, Rows out) {
  const std::vector<int32_t>& ids = batch().Ids(args.by);
  table_rows_.Resize(pool_.threads(), out.width);
  ForEachRow(out.count, [&](int row, int thread) {
    UnpackRow(static_cast<const PackedPieces&>(table).pieces.front(), ids[row],
              table_rows_[thread]);
    if (!args.add) std::fill_n(out[row], out.width, 0.0F);
    kernels_.add_scaled(table_rows_[thread], args.scale, out.width, out[row]);
  });
}

void CpuBackend::AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) {
  if (residual.empty()) std::swap(residual, delta);
  ForEachRow(out.count, [&](int row, int /*thread*/) {
    kernels_.add_norm(residual[row], delta.empty() ? nullptr : delta[row], norm, out[row]);
  });
}

void CpuBackend::Linear(Rows in, const Matrix& matrix, Rows out) {
  const Product product = {in, &static_cast<const PackedPieces&>(matrix), out};
  products_.Run({&product, 1});
}

void CpuBackend::LinearByHead(Rows in, const HeadMatrices& matrices, int passed,
                              const HeadRows& /*work*/, Rows out) {
  const auto columns = [passed](Rows rows, int head, int width) {
    return Rows{rows[0] + head * (passed + width) + passed, rows.count, width, rows.dtype,
                rows.pitch};
  };
  std::vector<Product> products;
  products.reserve(matrices.heads);
  for (int head = 0; head < matrices.heads; ++head) {
    products.push_back({columns(in, head, matrices.inputs),
                        &static_cast<const PackedHeads&>(matrices).matrices[head],
                        columns(out, head, matrices.outputs)});
  }
  products_.Run(products);
  ForEachRow(passed > 0 ? in.count : 0, [&](int row, int /*thread*/) {
    for (const Product& product : products) {
      std::copy_n(product.in[row] - passed, passed, product.out[row] - passed);
    }
  });
}

void CpuBackend::MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                            Rows out) {
  mixer_.Run(in, scores, static_cast<const PackedExperts&>(experts), work, out);
}

void CpuBackend::RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) {
  const PagedKv cache = {*kv.cache};
  ForEachRow(qkv.count, [&](int row, int /*thread*/) {
    const int32_t page = rope.only_queries ? kStoredAlready : PageOfRow(row, kv);
    const RopeStoreTask task = {
        .qkv = qkv[row],
        .heads = rope.QueryHeads(qkv, cache.shape),
        .angles = rope.angles[row],
        .rope = &rope,
        .cache = &cache,
        .block = page == kStoredAlready ? nullptr : cache.Block(page, kv.layer, 0),
        .slot = batch().positions[row] % kPageTokens,
        .query_gain = QueryGain(rope, row)};
    if (!kernels_.rope_store(task)) NoteOverflow(row);
  });
}

void CpuBackend::Attend(Rows qkv, int attention, KvLayer kv, Rows out) {
  runners_[attention].Run(qkv, kv, out);
}

void CpuBackend::Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state, Rows out) {
  recurrence_.Convolve(batch(), in, args, state, out);
}

void CpuBackend::Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state,
                      Rows out) {
  recurrence_.Scan(batch(), in, gates, args, state, out);
}

void CpuBackend::Gate(Rows in, Rows gates, const GateArgs& args, Rows out) {
  ForEachRow(in.count, [&](int row, int /*thread*/) {
    const auto [begin, end] = args.ColumnsOf(in);
    kernels_.gate({in[row] + begin, in[row] + end}, {gates[row], gates[row] + gates.width}, args,
                  out[row] + begin + args.shift);
  });
}

void CpuBackend::Sample(Rows logits, std::span<const SamplingRequest> requests,
                        std::span<SampledToken> results) {
  pool_.ParallelFor(logits.count, [&](int row, int thread) {
    results[row] = samplers_[thread].Sample({logits[row], logits[row + 1]}, requests[row]);
  });
}

std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, int threads,
                                        plan::PlanCache& plans) {
  struct Owner {
    Owner(const KernelSet& kernels, int threads, plan::PlanCache& plans)
        : pool(threads), backend(kernels, pool, plans) {}
    ThreadPool pool;
    CpuBackend backend;
  };
  const auto owner = std::make_shared<Owner>(kernels, threads, plans);
  return {owner, &owner->backend};
}

}  // namespace sardine::kernels::cpu
