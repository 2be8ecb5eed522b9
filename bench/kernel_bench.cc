// The CPU kernels beside the machine's own limits. Each iteration times the kernel and then, on the
// same threads, plain multiply-adds or plain reads, so that a machine whose speed drifts still
// gives a fair share. It takes Google Benchmark's flags, and uses every core that it may (see
// taskset).
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>

#include "base/integers.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/pieces.h"
#include "kernels/random_codes.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

double Seconds(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

enum class Arithmetic : uint8_t { kFma, kInt16, kInt8 };

struct Machine {
  kernels::cpu::KernelSet kernels = kernels::cpu::SupportedKernelSets().front();
  ThreadPool pool{AllowedCores()};
  kernels::plan::PlanCache plans;
  kernels::cpu::CpuBackend backend{kernels, pool, plans};

  kernels::Owned<kernels::Rows> Random(int count, int width) {
    kernels::Owned<kernels::Rows> rows = backend.Allocate(count, width, DType::kF32).value();
    backend.Write(kernels::RandomFloats(rows->size(), width), rows);
    return rows;
  }

  // The operations a second of all threads, over a few milliseconds.
  double Peak(Arithmetic arithmetic) {
    constexpr int64_t kRounds = 100000;
    const auto burn = std::array{kernels.burn_fma, kernels.burn_int16,
                                 kernels.integer.burn}[static_cast<int>(arithmetic)];
    const int tasks = 16 * pool.threads();
    const double operations = tasks * burn(kRounds);
    return operations / Seconds([&] { pool.ParallelFor(tasks, [&](int, int) { burn(kRounds); }); });
  }

  // Reports `flops` an iteration, and their rate as a share of that arithmetic's peak.
  void Measure(benchmark::State& state, double flops, absl::FunctionRef<void()> work,
               Arithmetic arithmetic) {
    double seconds = 0;
    double seconds_at_peak = 0;
    work();
    while (state.KeepRunning()) {
      const double taken = Seconds(work);
      state.SetIterationTime(taken);
      seconds += taken;
      seconds_at_peak += flops / Peak(arithmetic);
    }
    const auto iterations = static_cast<double>(state.iterations());
    state.counters["GFLOP/s"] = flops * iterations / seconds / 1e9;
    state.counters["peak"] = flops * iterations / seconds_at_peak / 1e9;
    state.counters["share"] = seconds_at_peak / seconds;
  }
};

// Enough copies of the weights that, as in a model, none is still in cache when its turn comes.
std::vector<kernels::Owned<kernels::Matrix>> ColdMatrices(Machine& machine,
                                                          const kernels::MatrixSource& source,
                                                          int64_t bytes) {
  std::vector<kernels::Owned<kernels::Matrix>> matrices(CeilDiv(int64_t{200} << 20, bytes));
  for (kernels::Owned<kernels::Matrix>& matrix : matrices)
    matrix = machine.backend.LoadMatrix(source).value();
  return matrices;
}

// The weights are in the sample coding of that name, if there is one.
void Matmul(benchmark::State& state, DType dtype, kernels::Quantization quantization,
            std::string_view coding = "") {
  const auto rows = static_cast<int>(state.range(0));
  const auto inputs = static_cast<int>(state.range(1));
  const auto outputs = static_cast<int>(state.range(2));
  Machine machine;
  kernels::MatrixSource source = kernels::RandomMatrix(outputs, inputs, dtype, false, false, 1);
  source.quantization = quantization;
  for (const kernels::NamedCoding& named : kernels::SampleCodings()) {
    if (named.name == coding)
      source.weights = kernels::RandomCodes(named.coding, outputs, inputs, 1);
  }
  const bool integer =
      quantization != kernels::Quantization::kNone || (!coding.empty() && coding != "fp8");
  const int64_t row_bytes = kernels::PiecesOf(source).front().HeldBytes() / outputs;
  const std::vector<kernels::Owned<kernels::Matrix>> matrices =
      ColdMatrices(machine, source, outputs * row_bytes);
  const kernels::Owned<kernels::Rows> in = machine.Random(rows, inputs);
  const kernels::Owned<kernels::Rows> out = machine.Random(rows, outputs);
  const double flops = 2.0 * rows * inputs * outputs;
  const int64_t repeats = CeilDiv(int64_t{1} << 31, static_cast<int64_t>(flops));
  size_t next = 0;
  // As in a server's first steps, the backend finds how to read weights.
  for (int i = 0; i < 2 * (kernels::cpu::StreamTrial::kVotes + std::ssize(matrices)); ++i) {
    machine.backend.Linear(in->First(1), *matrices[next++ % matrices.size()], out->First(1));
  }
  const auto multiply = [&] {
    for (int i = 0; i < repeats; ++i) {
      machine.backend.Linear(in, *matrices[next++ % matrices.size()], out);
    }
  };
  machine.Measure(state, flops * repeats, multiply,
                  !integer ? Arithmetic::kFma
                           : (quantization == kernels::Quantization::kInt16 ? Arithmetic::kInt16
                                                                            : Arithmetic::kInt8));
  state.counters["weights GB/s"] = state.counters["GFLOP/s"] * row_bytes / (2.0 * rows * inputs);
}

// A limit's `rate` is the median of its iterations.
void ReportRate(benchmark::State& state, absl::FunctionRef<double()> measure) {
  std::vector<double> rates;
  while (state.KeepRunning()) rates.push_back(measure());
  std::ranges::sort(rates);
  state.counters["rate"] = rates[rates.size() / 2];
}

// In operations a second, of which a multiply-add is two.
void ArithmeticLimit(benchmark::State& state, Arithmetic arithmetic) {
  Machine machine;
  ReportRate(state, [&] { return machine.Peak(arithmetic); });
}

// In bytes a second. It bounds a product of one row. Each thread reads as many streams side by side
// as is fastest here.
void ReadLimit(benchmark::State& state) {
  constexpr int kLineFloats = 16;
  constexpr int kAheadFloats = 2048;  // Over all streams. With less, the products outrun it.
  Machine machine;
  const kernels::Owned<kernels::Rows> memory =
      machine.Random(std::max(64, 4 * machine.pool.threads()), 1025 << 10);
  const auto rate_of = [&](int streams) {
    const int64_t length = memory->width / streams;
    const int64_t ahead = kAheadFloats / streams;
    const auto read = [&](int row, int /*thread*/) {
      const float* end = (*memory)[row + 1];
      for (int64_t i = 0; i < length; i += kLineFloats) {
        for (const float* at = (*memory)[row] + i; at < end; at += length) {
          __builtin_prefetch(at + ahead);
          [[maybe_unused]] const float loaded = *static_cast<const volatile float*>(at);
        }
      }
    };
    return sizeof(float) * memory->size() /
           Seconds([&] { machine.pool.ParallelFor(memory->count, read); });
  };
  ReportRate(state, [&] { return std::max({rate_of(1), rate_of(4), rate_of(8), rate_of(16)}); });
}

// Attention from the last `queries` tokens of each sequence, which is causal unless they are
// `open`. Only visible cells count.
void Attention(benchmark::State& state, int heads, int kv_heads, int head_dim,
               DType dtype = DType::kScaled16, bool open = false) {
  const auto sequences = static_cast<int>(state.range(0));
  const auto keys = static_cast<int>(state.range(1));
  const auto queries = static_cast<int>(state.range(2));
  Machine machine;
  kernels::Backend& backend = machine.backend;
  kernels::Batch stored;
  kernels::Batch batch;
  std::vector<int32_t> pages(CeilDiv(keys, kernels::kPageTokens));
  for (int sequence = 0; sequence < sequences; ++sequence) {
    std::iota(pages.begin(), pages.end(), sequence * pages.size());
    stored.Append(std::vector<int32_t>(keys), 0, pages);
    batch.Append(std::vector<int32_t>(queries), keys - queries, pages);
  }
  const kernels::Owned<kernels::KvCache> cache =
      backend.AllocateKv({1, kv_heads, head_dim, dtype}, std::ssize(stored.tables[0].pages))
          .value();
  const kernels::KvLayer kv = {cache.get()};
  const kernels::Owned<kernels::Rows> qkv =
      machine.Random(stored.rows(), (heads + 2 * kv_heads) * head_dim);
  const kernels::Owned<kernels::Rows> out = machine.Random(batch.rows(), heads * head_dim);
  const kernels::Owned<kernels::Rows> angles = machine.Random(stored.rows(), head_dim);
  backend.BeginStep(stored, {});
  backend.RopeStore(qkv, {angles}, kv);

  batch.open.assign(sequences, 1);
  const kernels::AttentionSpec spec = {
      .heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .scale = 0.125F, .opens = open};
  const double cells = 1.0 * sequences * queries * (open ? keys : keys - (queries - 1) / 2.0);
  machine.Measure(
      state, 4 * cells * heads * head_dim,
      [&] {
        backend.BeginStep(batch, {&spec, 1});
        backend.Attend(qkv->First(batch.rows()), 0, kv, out);
        backend.EndStep().IgnoreError();
      },
      dtype == DType::kScaled16 ? Arithmetic::kInt16 : Arithmetic::kFma);
}

struct Dimensions {
  int layers;
  int heads;
  int kv_heads;
  int intermediate;
  int vocabulary;
};

// The operations of a Llama in int16, with heads of 64, for one batch.
class Llama {
 public:
  Llama(Machine& machine, const Dimensions& size, const kernels::Batch& batch)
      : backend_(machine.backend), spec_{size.heads, size.kv_heads, kHeadDim, 0.125F} {
    const int hidden = size.heads * kHeadDim;
    const int keys = size.kv_heads * kHeadDim;
    AddMatrix(hidden, {hidden, keys, keys});
    AddMatrix(hidden, {hidden});
    AddMatrix(hidden, {size.intermediate, size.intermediate});
    AddMatrix(size.intermediate, {hidden});
    for (int site = 0; site < 4 * size.layers; ++site) {
      sources_[site % 4].site = site;
      matrices_.push_back(backend_.LoadMatrix(sources_[site % 4]).value());
      adapter_.sites.push_back(terms_[site % 4]);
    }
    AddMatrix(hidden, {size.vocabulary});
    head_ = backend_.LoadMatrix(sources_.back()).value();
    const kernels::KvShape shape = {size.layers, size.kv_heads, kHeadDim, DType::kScaled16};
    cache_ = backend_.AllocateKv(shape, std::ssize(batch.tables[0].pages)).value();
    std::fill_n(cache_->data, cache_->page_bytes * batch.tables[0].pages.size(), std::byte{0x30});
    weight_ = machine.Random(1, hidden);
    angles_ = machine.Random(batch.rows(), kHeadDim);
    for (auto* rows : {&residual_, &normed_, &delta_}) *rows = machine.Random(batch.rows(), hidden);
    qkv_ = machine.Random(batch.rows(), hidden + 2 * keys);
    mlp_ = machine.Random(batch.rows(), size.intermediate);
    logits_ = machine.Random(batch.sequences(), size.vocabulary);
  }

  // Of rank 16, on all seven projections.
  const kernels::AdapterSource& adapter() const { return adapter_; }

  void Step(const kernels::Batch& batch) {
    const kernels::Norm norm = {weight_, {}, 1e-5F};
    backend_.BeginStep(batch, {&spec_, 1});
    for (int layer = 0; layer < cache_->shape.layers; ++layer) {
      const kernels::KvLayer kv = {cache_.get(), layer};
      backend_.AddNorm(residual_, delta_, norm, normed_);
      backend_.Linear(normed_, matrices_[4 * layer], qkv_);
      backend_.RopeStore(qkv_, {angles_}, kv);
      backend_.Attend(qkv_, 0, kv, normed_);
      backend_.Linear(normed_, matrices_[4 * layer + 1], delta_);
      backend_.AddNorm(residual_, delta_, norm, normed_);
      backend_.Linear(normed_, matrices_[4 * layer + 2], mlp_);
      backend_.Linear(mlp_, matrices_[4 * layer + 3], delta_);
    }
    backend_.Linear(normed_->First(logits_->count), head_, logits_);
    backend_.EndStep().IgnoreError();
  }

 private:
  static constexpr int kHeadDim = 64;

  // Two modules are a gate and its up projection.
  void AddMatrix(int inputs, const std::vector<int>& modules) {
    std::vector<kernels::TermShape> shapes;
    int rows = 0;
    for (const int own : modules) {
      shapes.push_back({{rows, rows + own}, 16});
      rows += own;
    }
    const bool gated = modules.size() == 2;
    kernels::MatrixSource& source = sources_.emplace_back(
        kernels::RandomMatrix(gated ? rows / 2 : rows, inputs, DType::kBf16, false, gated, rows));
    source.quantization = kernels::Quantization::kInt16;
    terms_.push_back(kernels::RandomTerms(source, shapes, rows));
  }

  kernels::Backend& backend_;
  const kernels::AttentionSpec spec_;
  std::vector<kernels::MatrixSource> sources_;  // These two are a layer's, and then the head's.
  std::vector<kernels::AdapterSource::Site> terms_;
  kernels::AdapterSource adapter_ = {.quantization = kernels::Quantization::kInt16};
  std::vector<kernels::Owned<kernels::Matrix>> matrices_;
  kernels::Owned<kernels::Matrix> head_;
  kernels::Owned<kernels::KvCache> cache_;
  kernels::Owned<kernels::Rows> weight_, angles_, residual_, normed_, delta_, qkv_, mlp_, logits_;
};

// Steps take turns with and without adapters. `share` is the median of the ratios of their speeds.
void Adapters(benchmark::State& state, const Dimensions& size) {
  const auto queries = static_cast<int>(state.range(1));
  const int keys = std::max(queries, 128);
  kernels::Batch base;
  std::vector<int32_t> pages(CeilDiv(keys, kernels::kPageTokens));
  for (int sequence = 0; sequence < state.range(0); ++sequence) {
    std::iota(pages.begin(), pages.end(), sequence * pages.size());
    base.Append(std::vector<int32_t>(queries), keys - queries, pages);
  }
  Machine machine;
  Llama llama(machine, size, base);
  std::vector<kernels::Owned<kernels::Adapter>> adapters(state.range(2));
  for (auto& adapter : adapters) adapter = machine.backend.LoadAdapter(llama.adapter()).value();
  kernels::Batch adapted = base;
  for (int sequence = 0; sequence < base.sequences(); ++sequence) {
    adapted.adapters.push_back(adapters[sequence % adapters.size()].get());
  }
  std::vector<double> shares;
  while (state.KeepRunning()) {
    const double without = Seconds([&] { llama.Step(base); });
    const double with = Seconds([&] { llama.Step(adapted); });
    state.SetIterationTime(with);
    shares.push_back(without / with);
  }
  std::ranges::sort(shares);
  state.counters["share"] = shares[shares.size() / 2];
}

void AdapterShapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"sequences", "queries", "adapters"})->UseManualTime();
  cases->Unit(benchmark::kMillisecond)->Iterations(31);
  cases->Args({16, 1, 8})->Args({1, 1, 1})->Args({1, 256, 1});
}

// A picture's patches, and a part of a large one's.
void TowerShapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"sequences", "keys", "queries"})->UseManualTime()->Unit(benchmark::kMillisecond);
  cases->Args({1, 1024, 1024})->Args({1, 16384, 256});
}

void MatmulShapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"rows", "in", "out"})->UseManualTime()->Unit(benchmark::kMillisecond);
  for (const int rows : {1, 4, 16, 512}) cases->Args({rows, 576, 3072})->Args({rows, 1536, 576});
  cases->Args({512, 4096, 4096});
}

void AttentionShapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"sequences", "keys", "queries"})->UseManualTime()->Unit(benchmark::kMillisecond);
  cases->Args({32, 256, 256})->Args({1, 4096, 4096})->Args({32, 4096, 1});
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): this is how the library registers cases.
BENCHMARK_CAPTURE(ArithmeticLimit, fma, Arithmetic::kFma)
    ->Name("Limit/fma")
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(ArithmeticLimit, int16, Arithmetic::kInt16)
    ->Name("Limit/int16")
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(ArithmeticLimit, int8, Arithmetic::kInt8)
    ->Name("Limit/int8")
    ->Unit(benchmark::kMillisecond);
BENCHMARK(ReadLimit)->Name("Limit/read")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(Matmul, int16, DType::kBf16, kernels::Quantization::kInt16)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, bf16, DType::kBf16, kernels::Quantization::kNone)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, f16, DType::kF16, kernels::Quantization::kNone)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, int8, DType::kBf16, kernels::Quantization::kInt8)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, int4, DType::kBf16, kernels::Quantization::kInt4)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q4_k, DType::kF16, {}, "q4_k")->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q6_k, DType::kF16, {}, "q6_k")->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, awq, DType::kF16, {}, "awq")->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, nvfp4, DType::kF16, {}, "nvfp4")->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, fp8, DType::kF16, {}, "fp8")->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Attention, 9x64_over_3, 9, 3, 64)->Apply(AttentionShapes);
BENCHMARK_CAPTURE(Attention, 8x64_over_8, 8, 8, 64)->Apply(AttentionShapes);
BENCHMARK_CAPTURE(Attention, 16x128_over_4, 16, 4, 128)->Apply(AttentionShapes);
BENCHMARK_CAPTURE(Attention, 9x64_over_3_f16, 9, 3, 64, DType::kF16)->Apply(AttentionShapes);
BENCHMARK_CAPTURE(Attention, 12x64_open, 12, 12, 64, DType::kScaled16, true)->Apply(TowerShapes);
BENCHMARK_CAPTURE(Attention, 16x72_open, 16, 16, 72, DType::kScaled16, true)->Apply(TowerShapes);
BENCHMARK_CAPTURE(Attention, 16x80_open, 16, 16, 80, DType::kScaled16, true)->Apply(TowerShapes);
BENCHMARK_CAPTURE(Attention, 12x64_open_f32, 12, 12, 64, DType::kF32, true)->Apply(TowerShapes);
BENCHMARK_CAPTURE(Adapters, 135M, {30, 9, 3, 1536, 49152})->Apply(AdapterShapes);
// A quarter of the layers, and of the head.
BENCHMARK_CAPTURE(Adapters, 1.7B, {6, 32, 32, 8192, 12288})->Apply(AdapterShapes);
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace
}  // namespace sardine

BENCHMARK_MAIN();
