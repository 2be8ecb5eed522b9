#include "kernels/reference/self_check.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::reference {
namespace {

constexpr int kOutputs = 133;
constexpr int kWidth = 21;
constexpr int kKeys = 530;  // More than one split.
constexpr float kEpsilon = 1e-5F;

struct Result {
  std::string operation;
  std::vector<float> values;
  float tolerance = 0;
  std::vector<std::vector<float>> last_rows;  // Again, each in a smaller batch.

  std::vector<float>& Next() { return values.empty() ? values : last_rows.emplace_back(); }
};

// Runs the cases on one backend. Inputs are rounded to `operands`, the type of the backend on
// trial, so that it and the reference start from the same numbers.
class Probe {
 public:
  Probe(Backend& backend, DType operands, const SelfCheckSizes& sizes)
      : backend_(backend), own_(backend.OperandType()), operands_(operands), sizes_(sizes) {}

  absl::StatusOr<std::vector<Result>> Run() {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
      if (operands_ == DType::kF32 || dtype == operands_)
        RETURN_IF_ERROR(Products(NameOf(dtype), dtype));
    }
    // Only a CPU has int16 products, and only a CPU has f32 operands.
    if (operands_ == DType::kF32)
      RETURN_IF_ERROR(Products("int16", DType::kBf16, Quantization::kInt16));
    for (const Coding& coding : sizes_.codings) {
      RETURN_IF_ERROR(Products(Cat("codes of ", coding.bits, " bits"), operands_, {}, &coding));
    }
    for (const DType dtype : sizes_.kv_types) RETURN_IF_ERROR(Attention(dtype));
    if (!sizes_.kv_types.empty()) {
      RETURN_IF_ERROR(Attention(sizes_.kv_types.back(), /*picture=*/true));
    }
    RETURN_IF_ERROR(Adapters());
    if (sizes_.latent > 0) RETURN_IF_ERROR(ProductsByHead());
    RETURN_IF_ERROR(NormAndSample());
    RETURN_IF_ERROR(ActivationsAndLayerNorm());
    RETURN_IF_ERROR(MixtureOfExperts({.chosen = 2}));
    RETURN_IF_ERROR(Gates());
    for (const ScanShape& shape : sizes_.scans) RETURN_IF_ERROR(Recurrence(shape));
    RETURN_IF_ERROR(MixtureOfExperts({.chosen = 2, .sigmoid = true, .groups = 2}));
    return std::move(results_);
  }

 private:
  absl::StatusOr<Owned<Rows>> Random(int count, int width, DType dtype, float scale = 1) {
    ASSIGN_OR_RETURN(Owned<Rows> rows, backend_.Allocate(count, width, dtype));
    backend_.Write(Rounded(RandomFloats(rows->size(), ++seed_, scale), operands_), rows);
    return rows;
  }

  static Rows Last(Rows rows, int count) { return rows.Slice(rows.count - count, count); }

  absl::Status Step(const Batch& batch, const std::function<void()>& operations,
                    std::span<const AttentionSpec> attentions = {}) {
    backend_.BeginStep(batch, attentions);
    operations();
    return backend_.EndStep();
  }

  // Given a coding, the weights are in that, and the gated ones have an order where they may.
  absl::Status Products(std::string_view type, DType dtype, Quantization quantization = {},
                        const Coding* coding = nullptr) {
    std::vector<int> counts = sizes_.rows;
    counts.push_back(1);
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(counts[0], sizes_.inputs, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(in->count, kOutputs, DType::kF32));
    Owned<Matrix> matrix;
    for (const bool gated : {true, false}) {
      MatrixSource source = RandomMatrix(kOutputs, in->width, dtype, gated, gated, ++seed_);
      source.quantization = quantization;
      if (coding != nullptr) {
        source.weights = RandomCodes(*coding, source.weights.rows, in->width, seed_,
                                     gated && coding->levels != Levels::kE4M3);
        // The reference would round the inputs, which a backend with 16-bit operands does not.
        if (own_ != operands_) source = Widened(std::move(source));
      }
      ASSIGN_OR_RETURN(matrix, backend_.LoadMatrix(source));
      Result result = {
          Cat(gated ? "gated " : "", "linear in ", type), {}, ProductTolerance(operands_)};
      for (const int rows : counts) {
        RETURN_IF_ERROR(
            Step({}, [&] { backend_.Linear(Last(in, rows), *matrix, out->First(rows)); }));
        result.Next() = backend_.Read(out->First(rows));
      }
      results_.push_back(std::move(result));
    }
    ASSIGN_OR_RETURN(const Owned<Rows> embedded, backend_.Allocate(3, in->width, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> picked, backend_.Allocate(3, in->width, DType::kF32));
    Batch batch = {.output_rows = {2, 0}, .pooled = {{1, 3}}};
    batch.Append(std::vector<int32_t>{0, 70, kOutputs - 1}, 0, std::vector<int32_t>{0});
    RETURN_IF_ERROR(Step(batch, [&] {
      backend_.Embed(*matrix, {}, embedded);
      backend_.Embed(*matrix, {Lookup::kPosition, 2, /*add=*/true}, embedded);
      backend_.GatherOutputs(embedded, 0, picked->First(2));
      backend_.Pool(embedded, Pooling::kMean, Last(picked, 1));
    }));
    results_.push_back({Cat("embed, gather and pool in ", type), backend_.Read(picked), 1e-6F});
    return absl::OkStatus();
  }

  // Two adapters in their two forms, with a row of the base between them.
  absl::Status Adapters() {
    constexpr int kRows = 8;
    MatrixSource source = RandomMatrix(kOutputs, kWidth, operands_, true, true, ++seed_);
    source.site = 0;
    ASSIGN_OR_RETURN(const Owned<Matrix> matrix, backend_.LoadMatrix(source));
    const TermShape shapes[] = {{{3, 70}, 2}, {{90, 2 * kOutputs}, 17}};
    const auto load = [&](Quantization held) {
      return backend_.LoadAdapter({{RandomTerms(source, shapes, ++seed_)}, held});
    };
    ASSIGN_OR_RETURN(const Owned<Adapter> wide, load(Quantization::kNone));
    ASSIGN_OR_RETURN(const Owned<Adapter> narrow, load(Quantization::kInt16));
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(kRows, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(kRows, kOutputs, DType::kF32));
    Batch crowd = {.tables = {}, .adapters = {wide.get(), nullptr, narrow.get()}};
    for (const int rows : {2, 1, kRows - 3}) crowd.AppendRows(std::vector<int32_t>(rows), 0);
    Batch alone = {.tables = {}, .adapters = {narrow.get()}};
    alone.AppendRows(std::vector<int32_t>(1), 0);
    Result result = {"linear with adapters", {}, ProductTolerance(operands_)};
    // The reference does not round for kInt16, which may be as far off as f16.
    if (operands_ == DType::kF32) result.tolerance += 2 * RoundingOf(DType::kF16);
    for (const Batch* batch : {&crowd, &alone}) {
      const Rows own = out->First(batch->rows());
      RETURN_IF_ERROR(Step(*batch, [&] { backend_.Linear(Last(in, own.count), *matrix, own); }));
      result.Next() = backend_.Read(own);
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  absl::Status ProductsByHead() {
    constexpr int kRows = 3;
    constexpr int kHeads = 2;
    constexpr int kPassed = 4;
    const MatrixSource sources[kHeads] = {
        RandomMatrix(kOutputs, kWidth, operands_, false, false, ++seed_),
        RandomMatrix(kOutputs, kWidth, operands_, false, false, ++seed_)};
    ASSIGN_OR_RETURN(const Owned<HeadMatrices> matrices, backend_.LoadByHead(sources, kRows));
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(kRows, kHeads * (kPassed + kWidth), own_, 0.25F));
    ASSIGN_OR_RETURN(const Owned<Rows> out,
                     backend_.Allocate(kRows, kHeads * (kPassed + kOutputs), own_));
    ASSIGN_OR_RETURN(const Owned<Rows> inputs, backend_.Allocate(kRows * kHeads, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> outputs, backend_.Allocate(kRows * kHeads, kOutputs, own_));
    Result result = {"products by head", {}, ProductTolerance(operands_) + RoundingOf(operands_)};
    for (const int rows : {kRows, 1}) {
      RETURN_IF_ERROR(Step({}, [&] {
        backend_.LinearByHead(Last(in, rows), *matrices, kPassed, {inputs, outputs},
                              out->First(rows));
      }));
      result.Next() = backend_.Read(out->First(rows));
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  // The last of kKeys positions. It is open, and has a grid of positions, wherever those count.
  static Batch LastOfKeys(int rows, std::span<const int32_t> pages) {
    Batch batch = {.open = {1}};
    batch.Append(std::vector<int32_t>(rows), kKeys - rows, pages);
    for (const int32_t at : batch.positions) batch.rope_positions.push_back({9, at / 4, at % 4});
    return batch;
  }

  // Caches kKeys tokens, and attends from the last few as a chunk and from the last as a decode.
  absl::Status Attention(DType dtype, bool picture = false) {
    const int chunk = picture ? 3 : sizes_.queries;
    const int dim = sizes_.head_dim;
    const int latent = sizes_.latent;
    const AttentionSpec spec = {.heads = sizes_.group,
                                .kv_heads = 1,
                                .head_dim = dim,
                                .scale = 2.5F / std::sqrt(static_cast<float>(dim)),
                                .mask = Band::SlidingWindow(picture ? 20 : 150),
                                .latent = latent,
                                .opens = picture};
    std::vector<int32_t> pages(CeilDiv(kKeys, kPageTokens));
    std::iota(pages.rbegin(), pages.rend(), 0);
    ASSIGN_OR_RETURN(const Owned<KvCache> cache,
                     backend_.AllocateKv({1, 1, dim, dtype, latent}, std::ssize(pages)));
    ASSIGN_OR_RETURN(
        const Owned<Rows> qkv,
        Random(spec.mask.left + chunk, (spec.heads + (latent > 0 ? 1 : 2)) * dim, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> frequencies, Random(1, dim / 2, DType::kF32));
    std::vector<float> by_turns(dim / 2);
    for (int j = 0; j < dim / 2; ++j) by_turns[j] = static_cast<float>(j % 3);
    ASSIGN_OR_RETURN(const Owned<Rows> axes, Upload(backend_, by_turns));
    ASSIGN_OR_RETURN(const Owned<Rows> norm, Random(1, dim, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> angles, backend_.Allocate(qkv->count, dim, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> out,
                     backend_.Allocate(chunk, spec.heads * spec.value_dim(), own_));

    // A key that lies between two of the cache's values may round either way.
    const float rounding = operands_ == DType::kF32 ? RoundingOf(dtype)
                                                    : 2 * RoundingOf(dtype) + RoundingOf(operands_);
    Result result = {
        Cat(picture ? "a picture's " : "", "attention over ", NameOf(dtype)), {}, 2e-5F + rounding};
    const auto store = [&](int rows) {
      backend_.RopeAngles(frequencies, picture ? *axes : Rows(), 1.1F, angles->First(rows));
      backend_.RopeStore(Last(qkv, rows), {angles, norm, norm, kEpsilon}, {cache.get(), 0});
    };
    const std::vector<float> unrotated = backend_.Read(Last(qkv, 1));
    RETURN_IF_ERROR(Step(LastOfKeys(qkv->count, pages), [&] { store(qkv->count); }));
    for (const int rows : {chunk, 1}) {
      if (rows == 1) backend_.Write(unrotated, Last(qkv, 1));
      const auto attend = [&] {
        if (rows == 1) store(1);
        backend_.Attend(Last(qkv, rows), 0, {cache.get(), 0}, out->First(rows));
      };
      RETURN_IF_ERROR(Step(LastOfKeys(rows, pages), attend, {&spec, 1}));
      result.Next() = backend_.Read(out->First(rows));
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  absl::Status NormAndSample() {
    const int width = std::max(kOutputs, sizes_.inputs);
    ASSIGN_OR_RETURN(const Owned<Rows> residual, Random(2, width, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> delta, Random(2, width, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> logits, backend_.Allocate(2, width, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> weight, Random(1, width, DType::kF32, 3));
    std::vector<SamplingRequest> requests;
    for (const float temperature : {0.0F, 0.8F}) {
      const SamplingParams params = {
          .temperature = temperature, .top_p = 0.9F, .repetition_penalty = 2, .top_logprobs = 2};
      requests.push_back({.params = std::make_shared<SamplingParams>(params),
                          .vocabulary = width,
                          .history = std::vector<int32_t>(width / 2)});
      std::iota(requests.back().history.begin(), requests.back().history.end(), 0);
    }
    Result normed = {"add and norm", {}, 2e-5F};
    Result drawn = {"sampling", {}, 2e-5F};
    const std::vector<float> first_residual = backend_.Read(residual);
    for (const int rows : {2, 1}) {
      backend_.Write(first_residual, residual);
      std::vector<SampledToken> sampled(rows);
      RETURN_IF_ERROR(Step({}, [&] {
        backend_.AddNorm(Last(residual, rows), Last(delta, rows), {weight, {}, kEpsilon},
                         logits->First(rows));
        backend_.Sample(logits->First(rows), std::span(requests).last(rows), sampled);
      }));
      normed.Next() = backend_.Read(logits->First(rows));
      std::vector<float>& numbers = drawn.Next();
      for (const SampledToken& one : sampled) {
        const float second = one.top.size() == 2 ? one.top[1].logprob : NAN;
        numbers.insert(numbers.end(), {static_cast<float>(one.token), one.logprob, second});
      }
    }
    results_.insert(results_.end(), {normed, drawn});
    return absl::OkStatus();
  }

  absl::Status ActivationsAndLayerNorm() {
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(2, kWidth, own_, 3));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(2, kWidth, DType::kF32));
    const auto check = [&](const char* name, const std::function<void()>& operation) {
      RETURN_IF_ERROR(Step({}, operation));
      results_.push_back({name, backend_.Read(out), ProductTolerance(operands_)});
      return absl::OkStatus();
    };
    MatrixSource source = RandomMatrix(kWidth, kWidth, operands_, true, false, ++seed_);
    source.cap = 2;
    for (const Activation kind :
         {Activation::kGelu, Activation::kGeluTanh, Activation::kTanh, Activation::kClampedSwish}) {
      source.activation = kind;
      ASSIGN_OR_RETURN(const Owned<Matrix> matrix, backend_.LoadMatrix(source));
      RETURN_IF_ERROR(check("an activation", [&] { backend_.Linear(in, *matrix, out); }));
    }
    ASSIGN_OR_RETURN(const Owned<Rows> weight, Random(1, kWidth, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> bias, Random(1, kWidth, DType::kF32));
    const Norm norm = {weight, bias, kEpsilon, /*centered=*/true};
    return check("layer norm", [&] { backend_.AddNorm({}, in, norm, out); });
  }

  absl::Status MixtureOfExperts(const Routing& routing) {
    ExpertsSource source = RandomExperts(4, kWidth, kWidth, operands_, ++seed_);
    source.routing = routing;
    source.max_rows = 5;
    const int slots = source.max_rows * routing.chosen;
    ASSIGN_OR_RETURN(const Owned<Experts> experts, backend_.LoadExperts(source));
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(source.max_rows, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> scores, Random(in->count, experts->count, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(in->count, kWidth, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> inputs, backend_.Allocate(slots, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> mlp, backend_.Allocate(slots, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> outputs, backend_.Allocate(slots, kWidth, DType::kF32));
    const ExpertRows work = {inputs, mlp, outputs};
    // The reference does not round what goes from the first product to the second.
    Result result = {"experts", {}, ProductTolerance(operands_) + RoundingOf(operands_)};
    for (const int rows : {in->count, 1}) {
      RETURN_IF_ERROR(Step({}, [&] {
        backend_.MixExperts(Last(in, rows), Last(scores, rows), *experts, work, out->First(rows));
      }));
      result.Next() = backend_.Read(out->First(rows));
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  absl::Status Gates() {
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(2, kWidth, own_));
    ASSIGN_OR_RETURN(const Owned<Rows> gates, Random(2, kWidth, own_, 3));
    ASSIGN_OR_RETURN(const Owned<Rows> norm, Random(1, kWidth, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(2, kWidth, DType::kF32));
    RETURN_IF_ERROR(Step({}, [&] {
      backend_.Gate(in, gates, {GateKind::kSilu, false, norm, kWidth / 3, kEpsilon}, out);
      backend_.Gate(in, gates, {GateKind::kSigmoid, /*add=*/true}, out);
    }));
    results_.push_back({"a gate", backend_.Read(out), 2e-5F});
    return absl::OkStatus();
  }

  // A chunk from zero, and then its last row again, from the state that was saved before that.
  absl::Status Recurrence(const ScanShape& shape) {
    constexpr int kRows = 4;
    constexpr int kTaps = 3;
    // Each holds one tile, of any size.
    const KvShape page = {1, 1, kMaxScanKeyDim, DType::kBf16};
    const int first_of_scan = ConvolutionTiles(shape.inputs());
    std::vector<int32_t> blocks(first_of_scan + shape.Tiles());
    std::iota(blocks.rbegin(), blocks.rend(), 0);
    ASSIGN_OR_RETURN(const Owned<KvCache> cache, backend_.AllocateKv(page, std::ssize(blocks)));
    ASSIGN_OR_RETURN(const Owned<Rows> in, Random(kRows, shape.inputs(), DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> gates, Random(kRows, shape.gates(), DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> taps, Random(kTaps, shape.inputs(), DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> by_head, Random(1, shape.heads, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> rate, Upload(backend_, std::vector(shape.heads, -0.2F)));
    ASSIGN_OR_RETURN(const Owned<Rows> mixed, backend_.Allocate(kRows, in->width, DType::kF32));
    ASSIGN_OR_RETURN(const Owned<Rows> out, backend_.Allocate(kRows, shape.values(), DType::kF32));
    Result result = {"a recurrent layer", {}, 1e-4F};
    for (const int rows : {kRows, 1}) {
      Batch batch = {.tables = {}};
      batch.AppendRows(std::vector<int32_t>(rows), kRows - rows);
      batch.states.Begin(std::span(blocks).first(rows == 1 ? blocks.size() : 0));
      batch.states.AddSave(std::max(1, rows - 1), blocks);
      RETURN_IF_ERROR(Step(batch, [&] {
        backend_.Convolve(Last(in, rows), {taps, {}, /*silu=*/true}, {cache.get(), {kTaps - 1}},
                          mixed->First(rows));
        backend_.Scan(mixed->First(rows), Last(gates, rows), {shape, rate, by_head, by_head},
                      {cache.get(), {shape.TileLines(), first_of_scan}}, out->First(rows));
      }));
      result.Next() = backend_.Read(out->First(rows));
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  Backend& backend_;
  const DType own_;
  const DType operands_;
  const SelfCheckSizes& sizes_;
  uint64_t seed_ = 0;
  std::vector<Result> results_;
};

absl::Status Compare(const Result& got, const Result& want) {
  for (size_t i = 0; i < want.values.size(); ++i) {
    const float error = std::abs(got.values[i] - want.values[i]);
    if (std::isnan(error) || error > want.tolerance) {
      return absl::InternalError(Cat(got.operation, " gives ", got.values[i],
                                     " where the reference gives ", want.values[i]));
    }
  }
  for (const std::vector<float>& last : got.last_rows) {
    const float* in_batch = &got.values[got.values.size() - last.size()];
    if (std::memcmp(last.data(), in_batch, last.size() * sizeof(float)) == 0) continue;
    return absl::InternalError(Cat(got.operation, " gives a row other bits alone than in a batch"));
  }
  return absl::OkStatus();
}

absl::Status CheckAgainstReference(Backend& backend, const SelfCheckSizes& sizes) {
  const DType operands = backend.OperandType();
  ASSIGN_OR_RETURN(const std::vector<Result> got, Probe(backend, operands, sizes).Run());
  SelfCheckSizes once = sizes;
  once.rows.resize(1);
  ASSIGN_OR_RETURN(const auto want, Probe(*MakeReferenceBackend(), operands, once).Run());
  for (size_t i = 0; i < want.size(); ++i) RETURN_IF_ERROR(Compare(got[i], want[i]));
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfCheck(Backend& backend, const SelfCheckSizes& sizes) {
  absl::Status status = CheckAgainstReference(backend, sizes);
  if (absl::IsUnimplemented(status)) return status;
  return Annotate(status, Cat("self-check of ", backend.Name()));
}

}  // namespace sardine::kernels::reference
