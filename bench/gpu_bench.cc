// Times the CUDA backend for gpu_check.py. For each line of standard input it prints the median
// seconds of one operation or step, in bf16:
//
//   prefill REPEATS HEADS KV_HEADS HEAD_DIM LENGTH...   Causal attention from every token.
//   decode REPEATS HEADS KV_HEADS HEAD_DIM LENGTH...    The same from each sequence's last token.
//   product REPEATS ROWS INPUTS OUTPUTS COPIES BITS     Taking COPIES of the weights in turn.
//   experts REPEATS ROWS EXPERTS CHOSEN HIDDEN INTERMEDIATE   With other routes each time.
//   model LAYERS HIDDEN INTERMEDIATE HEADS KV_HEADS VOCABULARY PAGES   Loads one, for the next.
//   step SEQUENCES CONTEXT TOKENS                       TOKENS more of each sequence, and a draw.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "engine/model/model.h"
#include "engine/model/random_weights.h"
#include "kernels/base/integers.h"
#include "kernels/base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

constexpr DType kType = DType::kBf16;
constexpr int kBatchTokens = 2048;

using Work = std::function<absl::Status()>;

absl::StatusOr<double> SecondsOf(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(work());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

absl::StatusOr<double> MedianSeconds(const Work& work, int repeats = 1) {
  RETURN_IF_ERROR(work());
  std::vector<double> seconds(5);
  for (double& one : seconds) {
    ASSIGN_OR_RETURN(one, SecondsOf(work));
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2] / repeats;
}

absl::StatusOr<Rows> Random(Backend& backend, int count, int width, DType dtype = kType) {
  ASSIGN_OR_RETURN(const Rows rows, backend.Allocate(count, width, dtype));
  backend.Write(RandomFloats(rows.size(), width, 2), rows);
  return rows;
}

std::vector<int32_t> Counting(int first, int count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

absl::StatusOr<double> Attention(Backend& backend, bool decode, std::span<const int> numbers) {
  const int repeats = numbers[0];
  const int dim = numbers[3];
  const AttentionSpec spec = {numbers[1], numbers[2], dim, 1 / std::sqrt(static_cast<float>(dim))};
  const std::span<const int> lengths = numbers.subspan(4);
  Batch batch;
  for (const int length : lengths) {
    const int queries = decode ? 1 : length;
    batch.Append(std::vector<int32_t>(queries), length - queries,
                 Counting(std::ssize(batch.pages), CeilDiv(length, kPageTokens)));
  }
  const int rows = std::max(batch.rows(), *std::max_element(lengths.begin(), lengths.end()));
  ASSIGN_OR_RETURN(const KvCache* cache,
                   backend.AllocateKv({1, spec.kv_heads, dim, kType}, std::ssize(batch.pages)));
  ASSIGN_OR_RETURN(const Rows qkv, Random(backend, rows, (spec.heads + 2 * spec.kv_heads) * dim));
  ASSIGN_OR_RETURN(const Rows frequencies, Random(backend, 1, dim / 2, DType::kF32));
  ASSIGN_OR_RETURN(const Rows angles, backend.Allocate(rows, dim, DType::kF32));
  ASSIGN_OR_RETURN(const Rows out, backend.Allocate(batch.rows(), spec.heads * dim, kType));
  for (int i = 0; i < batch.sequences(); ++i) {
    Batch one;
    one.Append(std::vector<int32_t>(lengths[i]), 0, batch.PageTable(i));
    backend.BeginStep(one, {});
    backend.RopeAngles(frequencies, 1, angles.First(one.rows()));
    backend.RopeStore(qkv.First(one.rows()), {angles}, {cache});
    RETURN_IF_ERROR(backend.EndStep());
  }
  const auto work = [&] {
    backend.BeginStep(batch, {&spec, 1});
    for (int i = 0; i < repeats; ++i) backend.Attend(qkv.First(out.count), 0, {cache}, out);
    return backend.EndStep();
  };
  return MedianSeconds(work, repeats);
}

// The step is a decode, so that launching takes no time.
absl::StatusOr<double> SecondsInAGraph(Backend& backend, int repeats,
                                       const std::function<void(int)>& operation) {
  Batch decode;
  decode.Append(Counting(0, 1), 0, Counting(0, 1));
  const auto work = [&] {
    backend.BeginStep(decode, {});
    for (int i = 0; i < repeats; ++i) operation(i);
    return backend.EndStep();
  };
  return MedianSeconds(work, repeats);
}

absl::StatusOr<double> Product(Backend& backend, std::span<const int> numbers) {
  const int repeats = numbers[0];
  MatrixSource source = RandomMatrix(numbers[3], numbers[2], kType, false, false, 1);
  if (numbers[5] < 16) {
    source.quantization = numbers[5] == 8 ? Quantization::kInt8 : Quantization::kInt4;
  }
  std::vector<const Matrix*> matrices(numbers[4]);
  for (const Matrix*& matrix : matrices) {
    ASSIGN_OR_RETURN(matrix, backend.LoadMatrix(source));
  }
  ASSIGN_OR_RETURN(const Rows in, Random(backend, numbers[1], numbers[2]));
  ASSIGN_OR_RETURN(const Rows out, backend.Allocate(in.count, numbers[3], kType));
  return SecondsInAGraph(backend, repeats,
                         [&](int i) { backend.Linear(in, *matrices[i % matrices.size()], out); });
}

absl::StatusOr<double> Mixture(Backend& backend, std::span<const int> numbers) {
  const int repeats = numbers[0];
  const int rows = numbers[1];
  const int count = numbers[2];
  const int chosen = numbers[3];
  const int hidden = numbers[4];
  if (chosen == 0 || chosen > count) return Invalid("the experts cannot be chosen");
  // Equal weights are quicker to make, and each expert still has its own copy.
  ExpertsSource source = RandomExperts(1, hidden, numbers[5], kType, 1);
  source.gate_up.resize(count, source.gate_up.front());
  source.down.resize(count, source.down.front());
  source.chosen = chosen;
  source.max_rows = rows;
  ASSIGN_OR_RETURN(const Experts* experts, backend.LoadExperts(source));
  ExpertRows work;
  ASSIGN_OR_RETURN(work.inputs, backend.Allocate(rows * chosen, hidden, kType));
  ASSIGN_OR_RETURN(work.mlp, backend.Allocate(rows * chosen, numbers[5], kType));
  ASSIGN_OR_RETURN(work.outputs, backend.Allocate(rows * chosen, hidden, DType::kF32));
  ASSIGN_OR_RETURN(const Rows in, Random(backend, rows, hidden));
  ASSIGN_OR_RETURN(const Rows scores, Random(backend, repeats * rows, count, DType::kF32));
  ASSIGN_OR_RETURN(const Rows out, backend.Allocate(rows, hidden, kType));
  const auto mix = [&](int i) {
    backend.MixExperts(in, scores.Slice(i * rows, rows), *experts, work, out);
  };
  return SecondsInAGraph(backend, repeats, mix);
}

class Bench {
 public:
  absl::StatusOr<double> Run(const std::string& command, std::span<const int> numbers) {
    if (std::any_of(numbers.begin(), numbers.end(), [](int n) { return n < 0; })) {
      return Invalid("a number is negative");
    }
    if (command == "model" && numbers.size() == 7) return SecondsOf([&] { return Load(numbers); });
    if (command == "step" && numbers.size() == 3 && decoder_) return Step(numbers);
    ASSIGN_OR_RETURN(const OpenedGpu gpu, OpenCuda({kType}, plans_));
    if (command == "product" && numbers.size() == 6) return Product(*gpu.backend, numbers);
    if (command == "experts" && numbers.size() == 6) return Mixture(*gpu.backend, numbers);
    if ((command == "prefill" || command == "decode") && numbers.size() > 4) {
      return Attention(*gpu.backend, command == "decode", numbers);
    }
    return Invalid("not a command, or a step with no model");
  }

 private:
  absl::Status Load(std::span<const int> numbers) {
    const int head_dim = numbers[1] / numbers[3];
    const ModelConfig config = {.vocabulary = numbers[5],
                                .hidden = numbers[1],
                                .intermediate = numbers[2],
                                .heads = numbers[3],
                                .kv_heads = numbers[4],
                                .head_dim = head_dim,
                                .layers = std::vector<LayerConfig>(numbers[0]),
                                .ropes = {{.frequencies = RandomFloats(head_dim / 2, 1)}},
                                .epsilon = 1e-5F,
                                .attention_scale = 1 / std::sqrt(static_cast<float>(head_dim))};
    vocabulary_ = config.vocabulary;
    pages_ = numbers[6];
    decoder_.reset();
    ASSIGN_OR_RETURN(gpu_, OpenCuda({kType}, plans_));
    ASSIGN_OR_RETURN(ModelWeights weights,
                     RandomWeights(config, kType, *gpu_.backend, kBatchTokens));
    ASSIGN_OR_RETURN(decoder_, Model::Create(config, std::move(weights),
                                             {kBatchTokens, pages_, kType, 256}, *gpu_.backend));
    return absl::OkStatus();
  }

  absl::Status Forward(const Batch& batch) {
    const Draw greedy = {
        .params = std::make_shared<SamplingParams>(SamplingParams{.temperature = 0}),
        .vocabulary = vocabulary_};
    ASSIGN_OR_RETURN(const StepOutput output,
                     decoder_->Forward(batch, std::vector(batch.output_rows.size(), greedy)));
    for (const Sampled& one : output.sampled) {
      if (one.token == kNoToken) return absl::InternalError("the logits are not finite");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Step(std::span<const int> numbers) {
    const int sequences = numbers[0];
    const int context = numbers[1];
    const int tokens = numbers[2];
    const int pages = CeilDiv(context + tokens, kPageTokens);
    if (sequences * pages > pages_ || std::max(context, sequences * tokens) > kBatchTokens ||
        sequences + context + tokens > vocabulary_) {
      return Invalid("the step is too large for the model");
    }
    Batch batch;
    for (int i = 0; i < sequences; ++i) {
      Batch prompt;
      prompt.Append(Counting(i, context), 0, Counting(i * pages, pages));
      RETURN_IF_ERROR(Forward(prompt));
      batch.Append(Counting(i + context, tokens), context, prompt.pages);
      batch.output_rows.push_back(batch.rows() - 1);
    }
    return MedianSeconds([&] { return Forward(batch); });
  }

  PlanCache plans_;
  OpenedGpu gpu_;
  std::unique_ptr<Model> decoder_;
  int vocabulary_ = 0;
  int pages_ = 0;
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
    const absl::StatusOr<double> seconds = bench.Run(command, numbers);
    if (!seconds.ok()) {
      std::cerr << command << ": " << seconds.status().message() << '\n';
      return 1;
    }
    std::cout << *seconds << '\n';
  }
}
