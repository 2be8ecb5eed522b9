#include "kernels/self_check.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/base/integers.h"
#include "kernels/base/status.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

// Odd sizes, so that the kernels' tails run as well as their bodies.
constexpr int kRows = 11;
constexpr int kInputs = 37;
constexpr int kOutputs = 133;
constexpr int kHeadDim = 72;
constexpr int kKeys = 530;  // More than one split.
constexpr float kEpsilon = 1e-5F;

struct Result {
  std::string operation;
  std::vector<float> values;
  std::vector<float> last_row_alone;  // Empty if the operation is only run in a batch.
  float tolerance = 2e-5F;
};

// Runs the cases on one backend.
class Probe {
 public:
  explicit Probe(Backend& backend) : backend_(backend) {}

  absl::StatusOr<std::vector<Result>> Run() {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBf16}) {
      RETURN_IF_ERROR(Products(dtype));
    }
    for (const DType dtype : {DType::kF32, DType::kF16}) RETURN_IF_ERROR(Attention(dtype));
    RETURN_IF_ERROR(NormAndSample());
    return std::move(results_);
  }

 private:
  absl::StatusOr<Rows> Random(int count, int width, float scale = 1) {
    ASSIGN_OR_RETURN(const Rows rows, backend_.Allocate(count, width));
    backend_.Write(RandomFloats(rows.size(), ++seed_, scale), rows);
    return rows;
  }

  static Rows Last(Rows rows, int count) { return {rows[rows.count - count], count, rows.width}; }

  absl::Status Products(DType dtype) {
    ASSIGN_OR_RETURN(const Rows in, Random(kRows, kInputs));
    ASSIGN_OR_RETURN(const Rows out, backend_.Allocate(kRows, kOutputs));
    Batch batch;
    batch.Append(std::vector<int32_t>{0, 70, kOutputs - 1}, 0, std::vector<int32_t>{0});
    backend_.BeginStep(batch, {});
    for (const bool gated : {true, false}) {
      ASSIGN_OR_RETURN(const Matrix* matrix, backend_.LoadMatrix(RandomMatrix(
                                                 kOutputs, kInputs, dtype, gated, gated, ++seed_)));
      backend_.Linear(in, *matrix, out);
      Result& result = results_.emplace_back(
          Result{Cat(gated ? "gated " : "", "linear in ", NameOf(dtype)), backend_.Read(out)});
      backend_.Linear(Last(in, 1), *matrix, out.First(1));
      result.last_row_alone = backend_.Read(out.First(1));
      if (gated) continue;
      backend_.Embed(*matrix, in.First(batch.rows()));
      results_.push_back({Cat("embed in ", NameOf(dtype)), backend_.Read(in)});
    }
    return backend_.EndStep();
  }

  // Caches kKeys tokens, and attends from the last four as a chunk and from the last as a decode.
  absl::Status Attention(DType dtype) {
    constexpr int kChunk = 4;
    const AttentionSpec spec = {2, 1, kHeadDim, 0.3F, Mask::SlidingWindow(150)};
    std::vector<int32_t> pages(CeilDiv(kKeys, kPageTokens));
    std::iota(pages.rbegin(), pages.rend(), 0);
    ASSIGN_OR_RETURN(const KvCache* cache,
                     backend_.AllocateKv({1, 1, kHeadDim, dtype}, std::ssize(pages)));
    ASSIGN_OR_RETURN(const Rows qkv, Random(spec.mask.left + kChunk, 4 * kHeadDim));
    ASSIGN_OR_RETURN(const Rows frequencies, Random(1, kHeadDim / 2));
    ASSIGN_OR_RETURN(const Rows norm, Random(1, kHeadDim));
    ASSIGN_OR_RETURN(const Rows angles, backend_.Allocate(qkv.count, kHeadDim));
    ASSIGN_OR_RETURN(const Rows out, backend_.Allocate(kChunk, 2 * kHeadDim));

    // A key that lies between two f16 values may round either way.
    Result result = {.operation = Cat("attention over ", NameOf(dtype)),
                     .tolerance = dtype == DType::kF16 ? 5e-4F : 2e-5F};
    for (const int rows : {qkv.count, kChunk, 1}) {
      Batch batch;
      batch.Append(std::vector<int32_t>(rows), kKeys - rows, pages);
      backend_.BeginStep(batch, {&spec, 1});
      if (rows == qkv.count) {
        backend_.RopeAngles(frequencies, 1.1F, angles);
        backend_.RopeStore(qkv, {angles, norm, norm, kEpsilon}, {cache, 0});
      } else {
        backend_.Attend(Last(qkv, rows), 0, {cache, 0}, out.First(rows));
        (rows == 1 ? result.last_row_alone : result.values) = backend_.Read(out.First(rows));
      }
      RETURN_IF_ERROR(backend_.EndStep());
    }
    results_.push_back(std::move(result));
    return absl::OkStatus();
  }

  absl::Status NormAndSample() {
    ASSIGN_OR_RETURN(const Rows residual, Random(2, kOutputs));
    ASSIGN_OR_RETURN(const Rows logits, Random(2, kOutputs));
    ASSIGN_OR_RETURN(const Rows weight, Random(1, kOutputs, 3));
    std::vector<Draw> draws;
    for (const float temperature : {0.0F, 0.8F}) {
      const SamplingParams params = {.temperature = temperature, .top_p = 0.9F, .top_logprobs = 0};
      draws.push_back({.params = std::make_shared<SamplingParams>(params), .vocabulary = kOutputs});
    }
    std::vector<Sampled> sampled(draws.size());
    const Batch batch;
    backend_.BeginStep(batch, {});
    backend_.AddNorm(residual, logits, weight, kEpsilon, logits);
    results_.push_back({"add and norm", backend_.Read(logits)});
    backend_.Sample(logits, draws, sampled);
    RETURN_IF_ERROR(backend_.EndStep());
    for (const Sampled& one : sampled) {
      results_.push_back({"sampling", {static_cast<float>(one.token), one.logprob}});
    }
    return absl::OkStatus();
  }

  Backend& backend_;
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
  const std::vector<float>& alone = got.last_row_alone;
  if (!alone.empty() && std::memcmp(alone.data(), &got.values[got.values.size() - alone.size()],
                                    alone.size() * sizeof(float)) != 0) {
    return absl::InternalError(Cat(got.operation, " gives a row other bits alone than in a batch"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SelfCheck(Backend& backend) {
  ASSIGN_OR_RETURN(const std::vector<Result> want, Probe(*MakeReferenceBackend()).Run());
  ASSIGN_OR_RETURN(const std::vector<Result> got, Probe(backend).Run());
  for (size_t i = 0; i < want.size(); ++i) {
    RETURN_IF_ERROR(Annotate(Compare(got[i], want[i]), Cat("self-check of ", backend.Name())));
  }
  return absl::OkStatus();
}

}  // namespace sardine
