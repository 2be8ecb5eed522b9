// Times the CUDA backend in bf16 with a scaled16 cache, for gpu_check.py. For each line of standard
// input it prints a JSON object of seconds. Operations are timed by CUDA events, and whole steps by
// the host's clock.
//
//   paths BITS                                          The fast paths for later commands, in the
//                                                       order of kPathNames. Names those in use.
//   prefill REPEATS HEADS KV_HEADS HEAD_DIM LENGTH...   Causal attention from every token.
//   decode REPEATS HEADS KV_HEADS HEAD_DIM LENGTH...    The same from each sequence's last token.
//   product REPEATS ROWS INPUTS OUTPUTS COPIES BITS     Taking COPIES of the weights in turn.
//   fp8 REPEATS ROWS INPUTS OUTPUTS COPIES              The same with an FP8 checkpoint's.
//   adapted REPEATS ROWS INPUTS OUTPUTS COPIES BITS ADAPTERS RANK   Its rows take those in turn.
//   experts REPEATS ROWS EXPERTS CHOSEN HIDDEN INTERMEDIATE   With other routes each time.
//   tiles REPEATS ROWS INPUTS OUTPUTS COPIES            A product, with each candidate tile.
//   model LAYERS HIDDEN INTERMEDIATE HEADS KV_HEADS VOCABULARY PAGES   Loads one, for the rest.
//   step SEQUENCES CONTEXT TOKENS TOP_P                 TOKENS more of each sequence, and a draw.
//                                                       TOP_P is in percent, and 0 is greedy.
//   overlapped SEQUENCES CONTEXT TOKENS TOP_P           One in a run of those, two at a time.
//   kernels SEQUENCES CONTEXT TOKENS TOP_P              The same step, by kernel.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "base/integers.h"
#include "base/status.h"
#include "bench/gpu_steps.h"
#include "bench/gpu_sweep.h"
#include "kernels/cuda/path_names.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

constexpr DType kType = DType::kBf16;
constexpr int kOverlappedSteps = 16;

absl::StatusOr<double> MedianSeconds(const GpuWork& work, int repeats) {
  ASSIGN_OR_RETURN(const double seconds, SecondsOnGpu(work));
  return seconds / repeats;
}

absl::StatusOr<kernels::Owned<kernels::Rows>> Random(kernels::Backend& backend, int count,
                                                     int width, DType dtype = kType) {
  ASSIGN_OR_RETURN(kernels::Owned<kernels::Rows> rows, backend.Allocate(count, width, dtype));
  backend.Write(kernels::RandomFloats(rows->size(), width, 2), rows);
  return rows;
}

std::vector<int32_t> Counting(int first, int count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

absl::StatusOr<double> Attention(kernels::Backend& backend, bool decode,
                                 std::span<const int> numbers) {
  const int repeats = numbers[0];
  const int dim = numbers[3];
  const kernels::AttentionSpec spec = {numbers[1], numbers[2], dim,
                                       1 / std::sqrt(static_cast<float>(dim))};
  const std::span<const int> lengths = numbers.subspan(4);
  kernels::Batch batch;
  for (const int length : lengths) {
    const int queries = decode ? 1 : length;
    batch.Append(
        std::vector<int32_t>(queries), length - queries,
        Counting(std::ssize(batch.tables[0].pages), CeilDiv(length, kernels::kPageTokens)));
  }
  const int rows = std::max(batch.rows(), *std::max_element(lengths.begin(), lengths.end()));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::KvCache> cache,
                   backend.AllocateKv({1, spec.kv_heads, dim, DType::kScaled16},
                                      std::ssize(batch.tables[0].pages)));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> qkv,
                   Random(backend, rows, (spec.heads + 2 * spec.kv_heads) * dim));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> frequencies,
                   Random(backend, 1, dim / 2, DType::kF32));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> angles,
                   backend.Allocate(rows, dim, DType::kF32));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> out,
                   backend.Allocate(batch.rows(), spec.heads * dim, kType));
  for (int i = 0; i < batch.sequences(); ++i) {
    kernels::Batch one;
    one.Append(std::vector<int32_t>(lengths[i]), 0, batch.PageTable(i));
    backend.BeginStep(one, {});
    backend.RopeAngles(frequencies, {}, 1, angles->First(one.rows()));
    backend.RopeStore(qkv->First(one.rows()), {angles}, {cache.get()});
    RETURN_IF_ERROR(backend.EndStep());
  }
  const auto work = [&] {
    backend.BeginStep(batch, {&spec, 1});
    for (int i = 0; i < repeats; ++i) backend.Attend(qkv->First(out->count), 0, {cache.get()}, out);
    return backend.EndStep();
  };
  return MedianSeconds(work, repeats);
}

// The step is a decode, so that launching takes no time. It has a row for each of `adapters`.
absl::StatusOr<double> SecondsInAGraph(kernels::Backend& backend, int repeats,
                                       const std::function<void(int)>& operation,
                                       std::vector<const kernels::Adapter*> adapters = {nullptr}) {
  kernels::Batch decode = {.adapters = std::move(adapters)};
  for (size_t i = 0; i < decode.adapters.size(); ++i)
    decode.Append(Counting(0, 1), 0, Counting(0, 1));
  const auto work = [&] {
    backend.BeginStep(decode, {});
    for (int i = 0; i < repeats; ++i) operation(i);
    return backend.EndStep();
  };
  return MedianSeconds(work, repeats);
}

kernels::MatrixSource PlainWeights(std::span<const int> numbers) {
  kernels::MatrixSource source =
      kernels::RandomMatrix(numbers[3], numbers[2], kType, false, false, 1);
  if (numbers[5] < 16) {
    source.quantization =
        numbers[5] == 8 ? kernels::Quantization::kInt8 : kernels::Quantization::kInt4;
  }
  return source;
}

// A few rows again and again, which is quicker to make.
absl::StatusOr<kernels::MatrixSource> Fp8Weights(std::span<const int> numbers) {
  constexpr int kDistinct = 61;
  constexpr kernels::Coding kCoding = {.levels = kernels::Levels::kE4M3,
                                       .block = kernels::kFp8Group,
                                       .scale_type = DType::kF32,
                                       .fp8_inputs = true};
  const int inputs = numbers[2];
  kernels::TensorSource weights = kernels::RandomCodes(kCoding, numbers[3], inputs, 1);
  const auto rows = std::make_shared<kernels::CodedRows>(kCoding, inputs, kDistinct);
  if (!weights.coded) return Invalid("the weights are not coded");
  auto& read = weights.coded->read;
  RETURN_IF_ERROR(read(0, rows->First(kDistinct)));
  const int scale_bytes = CeilDiv(inputs, kCoding.block) * kCoding.BlockBytes();
  read = [=](int64_t first, std::span<const kernels::CodedRow> out) {
    for (const kernels::CodedRow& to : out) {
      const kernels::CodedRow& from = (*rows)[static_cast<int>(first++ % kDistinct)];
      std::copy_n(from.codes, inputs, to.codes);
      std::copy_n(from.scales, scale_bytes, to.scales);
    }
    return absl::OkStatus();
  };
  return kernels::MatrixSource{std::move(weights)};
}

absl::StatusOr<double> Product(kernels::Backend& backend, kernels::MatrixSource source,
                               std::span<const int> numbers) {
  const int repeats = numbers[0];
  std::vector<kernels::Owned<kernels::Matrix>> matrices(numbers[4]);
  for (kernels::Owned<kernels::Matrix>& matrix : matrices) {
    ++source.site;
    ASSIGN_OR_RETURN(matrix, backend.LoadMatrix(source));
  }
  std::vector<kernels::Owned<kernels::Adapter>> adapters(numbers.size() > 6 ? numbers[6] : 0);
  for (kernels::Owned<kernels::Adapter>& adapter : adapters) {
    const kernels::TermShape term = {{0, numbers[3]}, numbers[7]};
    const std::vector sites(matrices.size(), kernels::RandomTerms(source, {&term, 1}, 1));
    ASSIGN_OR_RETURN(adapter, backend.LoadAdapter({sites}));
  }
  std::vector<const kernels::Adapter*> by_row(adapters.empty() ? 1 : numbers[1]);
  for (size_t row = 0; !adapters.empty() && row < by_row.size(); ++row) {
    by_row[row] = adapters[row % adapters.size()].get();
  }
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> in, Random(backend, numbers[1], numbers[2]));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> out,
                   backend.Allocate(in->count, numbers[3], kType));
  return SecondsInAGraph(
      backend, repeats, [&](int i) { backend.Linear(in, *matrices[i % matrices.size()], out); },
      by_row);
}

absl::StatusOr<double> Mixture(kernels::Backend& backend, std::span<const int> numbers) {
  const int repeats = numbers[0];
  const int rows = numbers[1];
  const int count = numbers[2];
  const int chosen = numbers[3];
  const int hidden = numbers[4];
  if (chosen == 0 || chosen > count) return Invalid("the experts cannot be chosen");
  // Equal weights are quicker to make, and each expert still has its own copy.
  kernels::ExpertsSource source = kernels::RandomExperts(1, hidden, numbers[5], kType, 1);
  source.gate_up.resize(count, source.gate_up.front());
  source.down.resize(count, source.down.front());
  source.routing.chosen = chosen;
  source.max_rows = rows;
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Experts> experts, backend.LoadExperts(source));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> inputs,
                   backend.Allocate(rows * chosen, hidden, kType));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> mlp,
                   backend.Allocate(rows * chosen, numbers[5], kType));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> outputs,
                   backend.Allocate(rows * chosen, hidden, DType::kF32));
  const kernels::ExpertRows work = {inputs, mlp, outputs};
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> in, Random(backend, rows, hidden));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> scores,
                   Random(backend, repeats * rows, count, DType::kF32));
  ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> out, backend.Allocate(rows, hidden, kType));
  const auto mix = [&](int i) {
    backend.MixExperts(in, scores->Slice(i * rows, rows), *experts, work, out);
  };
  return SecondsInAGraph(backend, repeats, mix);
}

absl::StatusOr<Timings> Total(const absl::StatusOr<double>& seconds) {
  RETURN_IF_ERROR(seconds.status());
  return Timings{{"total", *seconds}};
}

class Bench {
 public:
  absl::StatusOr<Timings> Run(const std::string& command, std::span<const int> numbers) {
    if (std::any_of(numbers.begin(), numbers.end(), [](int n) { return n < 0; })) {
      return Invalid("a number is negative");
    }
    if (command == "model" && numbers.size() == 7) {
      decoder_.reset();
      ASSIGN_OR_RETURN(decoder_, RandomDecoder::Load(numbers, paths_));
      return Timings();
    }
    if ((command == "step" || command == "kernels") && numbers.size() == 4 && decoder_) {
      ASSIGN_OR_RETURN(const GpuWork step, decoder_->Step(numbers));
      return command == "step" ? Total(SecondsOnHost(step)) : SecondsByKernel(step);
    }
    if (command == "overlapped" && numbers.size() == 4 && decoder_) {
      ASSIGN_OR_RETURN(const GpuWork steps, decoder_->Step(numbers, kOverlappedSteps));
      ASSIGN_OR_RETURN(const double seconds, SecondsOnHost(steps));
      return Total(seconds / kOverlappedSteps);
    }
    if (command == "paths" && numbers.size() == 1) return ChoosePaths(numbers[0]);
    if (command == "tiles" && numbers.size() == 5) return SweepTiles(numbers);
    ASSIGN_OR_RETURN(const kernels::gpu::OpenedGpu gpu, Open());
    if (command == "fp8" && numbers.size() == 5) {
      ASSIGN_OR_RETURN(kernels::MatrixSource weights, Fp8Weights(numbers));
      return Total(Product(*gpu.backend, std::move(weights), numbers));
    }
    if ((command == "product" && numbers.size() == 6) ||
        (command == "adapted" && numbers.size() == 8)) {
      return Total(Product(*gpu.backend, PlainWeights(numbers), numbers));
    }
    if (command == "experts" && numbers.size() == 6) return Total(Mixture(*gpu.backend, numbers));
    if ((command == "prefill" || command == "decode") && numbers.size() > 4) {
      return Total(Attention(*gpu.backend, command == "decode", numbers));
    }
    return Invalid("not a command, or a step with no model");
  }

 private:
  absl::StatusOr<kernels::gpu::OpenedGpu> Open() {
    return kernels::gpu::OpenCuda({.operands = kType, .paths = paths_}, plans_);
  }

  absl::StatusOr<Timings> ChoosePaths(int bits) {
    for (const auto& [name, flag] : kernels::gpu::kPathNames) {
      paths_.*flag = std::exchange(bits, bits / 2) % 2 != 0;
    }
    ASSIGN_OR_RETURN(const kernels::gpu::OpenedGpu gpu, Open());
    Timings in_use;
    for (const auto& [name, flag] : kernels::gpu::kPathNames) {
      if (gpu.paths.*flag) in_use[name] = 0;
    }
    return in_use;
  }

  kernels::gpu::FastPaths paths_;
  kernels::plan::PlanCache plans_;
  std::unique_ptr<RandomDecoder> decoder_;
};

}  // namespace
}  // namespace sardine

int main() {
  sardine::Bench bench;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string command;
    words >> command;
    const std::vector<int> numbers(std::istream_iterator<int>(words), {});
    const absl::StatusOr<sardine::Timings> timings = bench.Run(command, numbers);
    if (!timings.ok()) {
      std::cerr << command << ": " << timings.status().message() << '\n';
      return 1;
    }
    const char* comma = "";
    std::cout << '{';
    for (const auto& [name, seconds] : *timings) {
      std::cout << std::exchange(comma, ", ") << '"' << name << "\": " << seconds;
    }
    std::cout << "}\n" << std::flush;
  }
}
