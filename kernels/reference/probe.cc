#include "kernels/reference/probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::reference {
namespace {

constexpr int kOutputs = 133;
constexpr int kWidth = 21;
constexpr int kKeys = 530;  // More than one split.
constexpr float kEpsilon = 1e-5F;
// Hopper keeps about 13 bits of each sum of kFp8Group products.
constexpr float kFp8Tolerance = 2e-2F;

Rows Last(Rows rows, int count) { return rows.Slice(rows.count - count, count); }

std::vector<int> AndOne(std::vector<int> counts) {
  counts.push_back(1);
  return counts;
}

// Rows that neither FP8 arithmetic nor 16 bits would round.
std::vector<float> ExactInFp8(int count, int width, uint64_t seed) {
  constexpr float kPeak = kLargestE4M3 / 512;
  std::vector<float> values = RandomFloats(int64_t{count} * width, seed, kPeak);
  for (int i = 0; i < count; ++i) {
    const std::span<float> row = std::span(values).subspan(size_t{1} * i * width, width);
    for (int first = 0; first < width; first += kFp8Group) row[first] = kPeak;
    std::ranges::copy(AsFp8Inputs(row), row.begin());
  }
  return values;
}

// The last of kKeys positions. It is open, and has a grid of positions, wherever those count.
Batch LastOfKeys(int rows, std::span<const int32_t> pages) {
  Batch batch = {.open = {1}};
  batch.Append(std::vector<int32_t>(rows), kKeys - rows, pages);
  for (const int32_t at : batch.positions) batch.rope_positions.push_back({9, at / 4, at % 4});
  return batch;
}

}  // namespace

absl::Status Compare(const Result& got, const Result& want, float slack, std::string_view peer) {
  for (size_t i = 0; i < want.values.size(); ++i) {
    const float error = std::abs(got.values[i] - want.values[i]);
    const float allowed = want.tolerance + want.relative * std::abs(want.values[i]);
    if (std::isnan(error) || error > (slack == 0 ? 0 : slack * allowed)) {
      return absl::InternalError(
          Cat(got.operation, " gives ", got.values[i], " where ", peer, " gives ", want.values[i]));
    }
  }
  for (const std::vector<float>& last : got.last_rows) {
    const float* in_batch = &got.values[got.values.size() - last.size()];
    if (std::memcmp(last.data(), in_batch, last.size() * sizeof(float)) == 0) continue;
    return absl::InternalError(Cat(got.operation, " gives a row other bits alone than in a batch"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Owned<Rows>> Probe::Random(int count, int width, DType dtype, float scale) {
  ASSIGN_OR_RETURN(Owned<Rows> rows, backend_.Allocate(count, width, dtype));
  backend_.Write(Rounded(RandomFloats(rows->size(), ++seed_, scale), operands_), rows);
  return rows;
}

absl::Status Probe::Step(const Batch& batch, const std::function<void()>& operations,
                         std::span<const AttentionSpec> attentions) {
  backend_.BeginStep(batch, attentions);
  operations();
  return backend_.EndStep();
}

absl::StatusOr<Owned<Matrix>> Probe::Linear(const LinearCase& linear) {
  const bool gated = linear.gated;
  const bool fp8 = linear.fp8_products;
  ASSIGN_OR_RETURN(const Owned<Rows> in, Random(linear.rows[0], linear.inputs, own_));
  if (fp8) backend_.Write(ExactInFp8(in->count, in->width, seed_), in);
  ASSIGN_OR_RETURN(const Owned<Rows> out,
                   backend_.Allocate(in->count, kOutputs, linear.narrow ? own_ : DType::kF32));
  MatrixSource source = RandomMatrix(kOutputs, in->width, linear.dtype, gated, gated, ++seed_);
  source.quantization = linear.quantization;
  if (linear.coding) {
    source.weights = RandomCodes(*linear.coding, source.weights.rows, in->width, seed_,
                                 gated && linear.coding->levels != Levels::kE4M3);
    // The reference would round the inputs, which a backend with 16-bit operands does not.
    if (own_ != operands_) source = Widened(std::move(source));
  }
  ASSIGN_OR_RETURN(Owned<Matrix> matrix, backend_.LoadMatrix(source));
  Result result = {Cat(gated ? "gated " : "", "linear in ", linear.name),
                   {},
                   fp8 ? kFp8Tolerance : ProductTolerance(operands_),
                   linear.narrow ? RoundingOf(operands_) : 0};
  for (const int rows : AndOne(linear.rows)) {
    RETURN_IF_ERROR(Step({}, [&] { backend_.Linear(Last(in, rows), *matrix, out->First(rows)); }));
    result.Next() = backend_.Read(out->First(rows));
  }
  results_.push_back(std::move(result));
  return matrix;
}

absl::Status Probe::Products(LinearCase linear) {
  linear.gated = true;
  RETURN_IF_ERROR(Linear(linear).status());
  linear.gated = false;
  ASSIGN_OR_RETURN(const Owned<Matrix> matrix, Linear(linear));
  ASSIGN_OR_RETURN(const Owned<Rows> embedded, backend_.Allocate(3, linear.inputs, DType::kF32));
  ASSIGN_OR_RETURN(const Owned<Rows> picked, backend_.Allocate(3, linear.inputs, DType::kF32));
  Batch batch = {.output_rows = {2, 0}, .pooled = {{1, 3}}};
  batch.Append(std::vector<int32_t>{0, 70, kOutputs - 1}, 0, std::vector<int32_t>{0});
  RETURN_IF_ERROR(Step(batch, [&] {
    backend_.Embed(*matrix, {}, embedded);
    backend_.Embed(*matrix, {Lookup::kPosition, 2, /*add=*/true}, embedded);
    backend_.GatherOutputs(embedded, 0, picked->First(2));
    backend_.Pool(embedded, Pooling::kMean, Last(picked, 1));
  }));
  results_.push_back(
      {Cat("embed, gather and pool in ", linear.name), backend_.Read(picked), 1e-6F});
  return absl::OkStatus();
}

absl::Status Probe::Adapters() {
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

absl::Status Probe::ProductsByHead() {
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

absl::Status Probe::Attention(const AttentionCase& attention) {
  const auto [dtype, group, dim, latent, chunk, window, softcap, has_sinks, picture] = attention;
  const AttentionSpec spec = {.heads = group,
                              .kv_heads = 1,
                              .head_dim = dim,
                              .scale = 2.5F / std::sqrt(static_cast<float>(dim)),
                              .mask = Band::SlidingWindow(window),
                              .softcap = softcap,
                              .latent = latent,
                              .opens = picture};
  std::vector<int32_t> pages(CeilDiv(kKeys, kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);
  ASSIGN_OR_RETURN(const Owned<KvCache> cache,
                   backend_.AllocateKv({1, 1, dim, dtype, latent}, std::ssize(pages)));
  ASSIGN_OR_RETURN(const Owned<Rows> qkv, Random(std::min(kKeys, spec.mask.left + chunk),
                                                 (spec.heads + (latent > 0 ? 1 : 2)) * dim, own_));
  ASSIGN_OR_RETURN(const Owned<Rows> frequencies, Random(1, dim / 2, DType::kF32));
  std::vector<float> by_turns(dim / 2);
  for (int j = 0; j < dim / 2; ++j) by_turns[j] = static_cast<float>(j % 3);
  ASSIGN_OR_RETURN(const Owned<Rows> axes, Upload(backend_, by_turns));
  ASSIGN_OR_RETURN(const Owned<Rows> norm, Random(1, dim, DType::kF32));
  ASSIGN_OR_RETURN(const Owned<Rows> sinks, Random(1, group, DType::kF32));
  const KvLayer kv = {.cache = cache.get(), .sinks = has_sinks ? *sinks : Rows()};
  ASSIGN_OR_RETURN(const Owned<Rows> angles, backend_.Allocate(qkv->count, dim, DType::kF32));
  ASSIGN_OR_RETURN(const Owned<Rows> out,
                   backend_.Allocate(chunk, spec.heads * spec.value_dim(), own_));

  // A key that lies between two of the cache's values may round either way.
  const float rounding =
      operands_ == DType::kF32 ? RoundingOf(dtype) : 2 * RoundingOf(dtype) + RoundingOf(operands_);
  Result result = {
      Cat(picture ? "a picture's " : "", "attention over ", NameOf(dtype)), {}, 2e-5F + rounding};
  const auto store = [&](int rows) {
    backend_.RopeAngles(frequencies, picture ? *axes : Rows(), 1.1F, angles->First(rows));
    backend_.RopeStore(Last(qkv, rows), {angles, norm, norm, kEpsilon}, kv);
  };
  const std::vector<float> unrotated = backend_.Read(Last(qkv, 1));
  RETURN_IF_ERROR(Step(LastOfKeys(qkv->count, pages), [&] { store(qkv->count); }));
  for (const int rows : {chunk, 1}) {
    if (rows == 1) backend_.Write(unrotated, Last(qkv, 1));
    const auto attend = [&] {
      if (rows == 1) store(1);
      backend_.Attend(Last(qkv, rows), 0, kv, out->First(rows));
    };
    RETURN_IF_ERROR(Step(LastOfKeys(rows, pages), attend, {&spec, 1}));
    result.Next() = backend_.Read(out->First(rows));
  }
  results_.push_back(std::move(result));
  return absl::OkStatus();
}

absl::Status Probe::NormAndSample(int least_width) {
  const int width = std::max(kOutputs, least_width);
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

absl::Status Probe::EmbedDraws() {
  ASSIGN_OR_RETURN(
      const Owned<Matrix> table,
      backend_.LoadMatrix(RandomMatrix(kOutputs, kWidth, operands_, false, false, ++seed_)));
  ASSIGN_OR_RETURN(const Owned<Rows> logits, Random(2, kOutputs, DType::kF32));
  ASSIGN_OR_RETURN(const Owned<Rows> embedded, backend_.Allocate(3, kWidth, DType::kF32));
  const SamplingParams greedy = {.temperature = 0};
  const std::vector<SamplingRequest> requests(
      2, {.params = std::make_shared<SamplingParams>(greedy), .vocabulary = kOutputs});
  std::vector<SampledToken> drawn(2);
  Batch batch = {.tables = {}};
  backend_.BeginStep(batch, {});
  backend_.Sample(logits, requests, drawn);
  const PendingStep first = backend_.SendStep();
  const auto token = [&](int i) {
    return backend_.RunsAhead() ? PlaceholderFor(i) : std::max(drawn[i].token, 0);
  };
  batch.AppendRows(std::vector<int32_t>{token(1), 5, token(0)}, 0);
  backend_.BeginStep(batch, {});
  backend_.Embed(*table, {}, embedded);
  const PendingStep second = backend_.SendStep();
  absl::Status status = first().status();
  status.Update(second().status());
  results_.push_back({"embedding the last draws", backend_.Read(embedded), 1e-6F});
  return status;
}

absl::Status Probe::ActivationsAndLayerNorm() {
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

absl::Status Probe::MixtureOfExperts(const Routing& routing, const std::vector<int>& counts) {
  ExpertsSource source = RandomExperts(4, kWidth, kWidth, operands_, ++seed_);
  source.routing = routing;
  source.max_rows = counts[0];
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
  for (const int rows : AndOne(counts)) {
    RETURN_IF_ERROR(Step({}, [&] {
      backend_.MixExperts(Last(in, rows), Last(scores, rows), *experts, work, out->First(rows));
    }));
    result.Next() = backend_.Read(out->First(rows));
  }
  results_.push_back(std::move(result));
  return absl::OkStatus();
}

absl::Status Probe::Gates() {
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

absl::Status Probe::Recurrence(const ScanShape& shape) {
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

absl::Status Probe::Chain() {
  constexpr int kRows = 3;
  constexpr int kLinks = 4;
  constexpr int kHidden = 520;
  ASSIGN_OR_RETURN(const Owned<Matrix> up, backend_.LoadMatrix(RandomMatrix(
                                               kWidth, kHidden, operands_, true, true, ++seed_)));
  ASSIGN_OR_RETURN(
      const Owned<Matrix> down,
      backend_.LoadMatrix(RandomMatrix(kHidden, kWidth, operands_, true, false, ++seed_)));
  ASSIGN_OR_RETURN(const Owned<Rows> residual, Random(kRows, kHidden, DType::kF32));
  ASSIGN_OR_RETURN(const Owned<Rows> hidden, Random(kRows, kHidden, own_));
  ASSIGN_OR_RETURN(const Owned<Rows> inner, backend_.Allocate(kRows, kWidth, own_));
  ASSIGN_OR_RETURN(const Owned<Rows> weight, Random(1, kHidden, DType::kF32));
  const SamplingParams params = {.top_p = 0.9F, .top_logprobs = 2};
  const std::vector<SamplingRequest> requests(
      kRows, {.params = std::make_shared<SamplingParams>(params), .vocabulary = kHidden});
  Batch decode = {.tables = {}};
  for (int i = 0; i < kRows; ++i) decode.AppendRows(std::vector<int32_t>(1), 0);
  Result result = {"a chain of operations", {}, INFINITY};
  for (const Batch& batch : {Batch(), decode, decode}) {
    std::vector<SampledToken> sampled(kRows);
    RETURN_IF_ERROR(Step(batch, [&] {
      for (int i = 0; i < kLinks; ++i) {
        backend_.AddNorm(residual, hidden, {weight, {}, kEpsilon}, hidden);
        backend_.Linear(hidden, *up, inner);
        backend_.Linear(inner, *down, hidden);
      }
      backend_.Sample(residual, requests, sampled);
    }));
    for (const SampledToken& one : sampled) result.values.push_back(one.logprob);
  }
  std::ranges::copy(backend_.Read(residual), std::back_inserter(result.values));
  results_.push_back(std::move(result));
  return absl::OkStatus();
}

}  // namespace sardine::kernels::reference
