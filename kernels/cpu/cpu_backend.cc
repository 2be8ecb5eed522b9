#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/status.h"

namespace sardine::kernels::cpu {
namespace {

struct PackedHeads : HeadMatrices {
  std::vector<PackedPieces> matrices;
};

bool SameRows(Rows a, Rows b) {
  return a.data == b.data && a.count == b.count && a.width == b.width && a.pitch == b.pitch;
}

bool SameLayer(const KvLayer& a, const KvLayer& b) {
  return a.cache == b.cache && a.layer == b.layer && a.table == b.table;
}

}  // namespace

CpuBackend::CpuBackend(const KernelSet& kernels, ThreadPool& pool, plan::PlanCache& plans)
    : kernels_(kernels),
      pool_(pool),
      plans_(plans),
      weights_(arena(), pool),
      samplers_(pool.threads(), Sampler(kernels_)),
      products_(kernels_, pool),
      mixer_(kernels_, pool, products_),
      recurrence_(kernels_, pool) {}

std::string CpuBackend::Name() const { return Cat("cpu/", kernels_.name); }

absl::StatusOr<Owned<Matrix>> CpuBackend::LoadMatrix(const MatrixSource& source) {
  NodeMemory::Lease memory(weights_);
  ASSIGN_OR_RETURN(PackedPieces matrix,
                   PackMatrix(source, kernels_.lanes, kernels_.round_int16_weights, memory, pool_));
  return Owned<Matrix>(std::move(matrix), std::move(memory));
}

absl::StatusOr<Owned<Experts>> CpuBackend::LoadExperts(const ExpertsSource& source) {
  PackedExperts experts = {
      {static_cast<int>(source.down.size()), source.routing, source.bias, source.scales}};
  experts.shares = source.shares;
  NodeMemory::Lease memory(weights_);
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
  NodeMemory::Lease memory(weights_);
  for (const MatrixSource& source : sources) {
    ASSIGN_OR_RETURN(
        heads.matrices.emplace_back(),
        PackMatrix(source, kernels_.lanes, kernels_.round_int16_weights, memory, pool_));
  }
  return Owned<HeadMatrices>(std::move(heads), std::move(memory));
}

absl::StatusOr<Owned<Adapter>> CpuBackend::LoadAdapter(const AdapterSource& source) {
  CheckAdapter(source);
  Arena::Lease memory(arena());
  ASSIGN_OR_RETURN(PackedAdapter adapter, PackAdapter(source, kernels_.lanes,
                                                      kernels_.round_int16_weights, memory, pool_));
  return Owned<Adapter>(std::move(adapter), std::move(memory));
}

int64_t CpuBackend::KvPageBytes(const KvShape& shape) const {
  return PagedKv{{shape}}.BlockBytes() * shape.kv_heads * shape.layers;
}

// Which thread reads a page depends on the batch, so pages are spread over all the nodes. Where
// that is forbidden, they go to the threads that store keys first.
absl::StatusOr<Owned<KvCache>> CpuBackend::AllocateKv(const KvShape& shape, int32_t pages) {
  ASSIGN_OR_RETURN(Owned<KvCache> cache, HostBackend::AllocateKv(shape, pages));
  std::vector<int> nodes;
  for (const ThreadPool::Node& node : pool_.nodes()) nodes.push_back(node.id);
  if (nodes.size() > 1) Interleave(std::span(cache->data, cache->page_bytes * pages), nodes);
  return cache;
}

void CpuBackend::BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) {
  Settle();
  seat_.emplace(pool_);
  HostBackend::BeginStep(batch, attentions);
  products_.BeginStep(batch);
  while (runners_.size() < attentions.size()) runners_.emplace_back(kernels_, pool_);
  for (size_t i = 0; i < attentions.size(); ++i) runners_[i].Prepare(batch, attentions[i], plans_);
}

absl::Status CpuBackend::EndStep() {
  Settle();
  products_.EndStep();
  seat_.reset();
  return HostBackend::EndStep();
}

void CpuBackend::Settle() {
  if (attend_) RunAttention(*attend_, {});
  if (store_) StoreAll(*store_);
  if (norm_) ForEachRow(norm_->out, [&](int row, int /*thread*/) { NormRow(*norm_, row); });
  store_.reset();
  norm_.reset();
}

// In shares, threads find a product's rows in their caches.
void CpuBackend::ForEachRow(Rows rows, absl::FunctionRef<void(int row, int thread)> body) {
  const int each = RowsPerTask(rows.count, rows.width, pool_.threads());
  pool_.ParallelForInShares(CeilDiv(rows.count, each), [&](int task, int thread) {
    const int end = std::min(rows.count, (task + 1) * each);
    for (int row = task * each; row < end; ++row) body(row, thread);
  });
}

void CpuBackend::RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) {
  Settle();
  ForEachRow(
      out, [&](int row, int /*thread*/) { AnglesOfRow(frequencies, axes, scale, row, out[row]); });
}

void CpuBackend::Embed(const Matrix& table, const EmbedArgs& args, Rows out) {
  Settle();
  const std::vector<int32_t>& ids = batch().Ids(args.by);
  table_rows_.Resize(pool_.threads(), out.width);
  ForEachRow(out, [&](int row, int thread) {
    UnpackRow(static_cast<const PackedPieces&>(table).pieces.front(), ids[row],
              table_rows_[thread]);
    if (!args.add) std::fill_n(out[row], out.width, 0.0F);
    kernels_.add_scaled(table_rows_[thread], args.scale, out.width, out[row]);
  });
}

void CpuBackend::AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) {
  Settle();
  if (residual.empty()) std::swap(residual, delta);
  norm_ = {residual, delta, norm, out};
}

void CpuBackend::NormRow(const NormCall& call, int row) const {
  kernels_.add_norm(call.residual[row], call.delta.empty() ? nullptr : call.delta[row], call.norm,
                    call.out[row]);
}

void CpuBackend::Linear(Rows in, const Matrix& matrix, Rows out) {
  const Product product = {in, &static_cast<const PackedPieces&>(matrix), out};
  if (norm_ && SameRows(norm_->out, in)) {
    products_.Run({&product, 1}, [&](int /*product*/, int row) { NormRow(*norm_, row); });
    norm_.reset();
  } else if (attend_ && SameRows(attend_->out, in)) {
    const AttendCall call = *attend_;
    products_.Prepare({&product, 1});
    const auto round = [&](int row, int thread) { products_.Round(0, row, thread); };
    RunAttention(call, {.use = round});
    products_.Multiply();
  } else {
    Settle();
    products_.Run({&product, 1});
  }
}

void CpuBackend::LinearByHead(Rows in, const HeadMatrices& matrices, int passed,
                              const HeadRows& /*work*/, Rows out) {
  Settle();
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
  if (passed == 0) return;
  ForEachRow(in, [&](int row, int /*thread*/) {
    for (const Product& product : products) {
      std::copy_n(product.in[row] - passed, passed, product.out[row] - passed);
    }
  });
}

void CpuBackend::MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                            Rows out) {
  Settle();
  mixer_.Run(in, scores, static_cast<const PackedExperts&>(experts), work, out, *this);
}

void CpuBackend::RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) {
  Settle();
  store_ = {qkv, rope, kv};
}

void CpuBackend::StoreHead(const StoreCall& call, int row, int kv_head) {
  const auto& [qkv, rope, kv] = call;
  const PagedKv cache = {*kv.cache};
  const int32_t page = rope.only_queries ? kStoredAlready : PageOfRow(row, kv);
  const RopeStoreTask task = {
      .qkv = qkv[row],
      .heads = rope.QueryHeads(qkv, cache.shape),
      .kv_head = kv_head,
      .angles = rope.angles[row],
      .rope = &rope,
      .cache = &cache,
      .block = page == kStoredAlready ? nullptr : cache.Block(page, kv.layer, kv_head),
      .slot = batch().positions[row] % kPageTokens,
      .query_gain = QueryGain(rope, row)};
  if (!kernels_.rope_store(task)) NoteOverflow(row);
}

// A page's worth of rows a task, so that threads seldom write keys into the same cache line. Where
// that leaves threads idle, the heads are divided too. In shares, threads seldom wait for the same
// fresh huge page.
void CpuBackend::StoreAll(const StoreCall& call) {
  constexpr int kFewestHeadsInTask = 8;
  const int rows = call.qkv.count;
  if (rows == 0) return;
  const int heads = call.kv.cache->shape.kv_heads;
  const int blocks = CeilDiv(rows, kPageTokens);
  const int most_parts = std::min(heads, heads * std::min(rows, kPageTokens) / kFewestHeadsInTask);
  const int parts = std::max(1, std::min(most_parts, CeilDiv(pool_.threads(), blocks)));
  pool_.ParallelForInShares(blocks * parts, [&](int task, int /*thread*/) {
    const int first = task / parts * kPageTokens;
    const int part = task % parts;
    for (int row = first; row < std::min(rows, first + kPageTokens); ++row) {
      for (int head = heads * part / parts; head < heads * (part + 1) / parts; ++head) {
        StoreHead(call, row, head);
      }
    }
  });
}

void CpuBackend::Attend(Rows qkv, int attention, KvLayer kv, Rows out) {
  AttentionRunner& runner = runners_[attention];
  const bool stores = store_ && !attend_ && SameRows(store_->qkv, qkv) &&
                      SameLayer(store_->kv, kv) && runner.CanStore(kv.table);
  if (!stores) Settle();
  attend_ = {qkv, &runner, kv, out};
  // One thread would take too long to round all the rows of a prompt's tile.
  if (!runner.AllShort()) Settle();
}

void CpuBackend::RunAttention(const AttendCall& call, AttentionRunner::Errands errands) {
  const auto store = [&](int row, int kv_head) { StoreHead(*store_, row, kv_head); };
  if (store_) errands.store.emplace(store);
  call.runner->Run(call.qkv, call.kv, call.out, errands);
  attend_.reset();
  store_.reset();
}

void CpuBackend::Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state, Rows out) {
  Settle();
  recurrence_.Convolve(batch(), in, args, state, out);
}

void CpuBackend::Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state,
                      Rows out) {
  Settle();
  recurrence_.Scan(batch(), in, gates, args, state, out);
}

void CpuBackend::Gate(Rows in, Rows gates, const GateArgs& args, Rows out) {
  Settle();
  ForEachRow(in, [&](int row, int /*thread*/) {
    const auto [begin, end] = args.ColumnsOf(in);
    kernels_.gate({in[row] + begin, in[row] + end}, {gates[row], gates[row] + gates.width}, args,
                  out[row] + begin + args.shift);
  });
}

void CpuBackend::GatherOutputs(Rows in, int first, Rows out) {
  Settle();
  ForEachRow(out, [&](int row, int /*thread*/) {
    std::copy_n(in[batch().output_rows[first + row]], in.width, out[row]);
  });
}

void CpuBackend::Pool(Rows in, Pooling pooling, Rows out) {
  Settle();
  pool_.ParallelFor(out.count,
                    [&](int run, int /*thread*/) { PoolRun(in, pooling, run, out[run]); });
}

void CpuBackend::Sample(Rows logits, std::span<const SamplingRequest> requests,
                        std::span<SampledToken> results) {
  Settle();
  constexpr int kFewestBlocksInTask = 12;
  const int blocks = CeilDiv(logits.width, kSampleBlock);
  maxima_.Resize(logits.count, blocks);
  // Threads that have no row help with the one pass that a greedy draw needs.
  const int parts = std::clamp(pool_.threads() / std::max(logits.count, 1), 1,
                               CeilDiv(blocks, kFewestBlocksInTask));
  const auto survey = [&](int row, int part) {
    const int64_t first = ShareStart(blocks, part, parts);
    const int64_t end = ShareStart(blocks, part + 1, parts) * kSampleBlock;
    kernels_.survey(
        {logits[row] + first * kSampleBlock, logits[row] + std::min<int64_t>(end, logits.width)},
        maxima_[row] + first);
  };
  if (parts > 1) {
    pool_.ParallelForInShares(logits.count * parts, [&](int task, int /*thread*/) {
      survey(task % logits.count, task / logits.count);
    });
  }
  pool_.ParallelFor(logits.count, [&](int row, int thread) {
    if (parts == 1) survey(row, 0);
    results[row] = samplers_[thread].Sample({logits[row], logits[row] + logits.width},
                                            {maxima_[row], maxima_[row] + blocks}, requests[row]);
  });
}

void CpuBackend::Gather(Rows own, std::span<const Range> shares, Rows out) {
  Settle();
  HostBackend::Gather(own, shares, out);
}

void CpuBackend::SendOn(Rows rows) {
  Settle();
  HostBackend::SendOn(rows);
}

void CpuBackend::ReceiveFromBefore(Rows rows) {
  Settle();
  HostBackend::ReceiveFromBefore(rows);
}

std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, int threads,
                                        plan::PlanCache& plans) {
  return MakeCpuBackend(kernels, std::vector{Team{.threads = std::max(threads, 1)}}, plans);
}

std::shared_ptr<Backend> MakeCpuBackend(const KernelSet& kernels, std::vector<Team> teams,
                                        plan::PlanCache& plans) {
  struct Owner {
    Owner(const KernelSet& kernels, std::vector<Team> teams, plan::PlanCache& plans)
        : pool(std::move(teams)), backend(kernels, pool, plans) {}
    ThreadPool pool;
    CpuBackend backend;
  };
  const auto owner = std::make_shared<Owner>(kernels, std::move(teams), plans);
  return {owner, &owner->backend};
}

}  // namespace sardine::kernels::cpu
