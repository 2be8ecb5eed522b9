#include "bench/gpu_steps.h"

#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "base/status.h"
#include "engine/model/random_weights.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

constexpr int kBatchTokens = 2048;

// Adds a sequence with made-up tokens, in the pages from `first_page` on.
void AppendSequence(kernels::Batch& batch, int start, int tokens, int first_page, int vocabulary) {
  std::vector<int32_t> ids(tokens);
  for (int i = 0; i < tokens; ++i) ids[i] = (first_page + 31 * i) % vocabulary;
  std::vector<int32_t> pages(CeilDiv(start + tokens, kernels::kPageTokens));
  std::iota(pages.begin(), pages.end(), first_page);
  batch.Append(ids, start, pages);
}

absl::Status Await(const kernels::PendingOutput& step) {
  ASSIGN_OR_RETURN(const kernels::ModelOutput output, step());
  for (const kernels::SampledToken& one : output.sampled) {
    if (one.token == kernels::kNoToken) return absl::InternalError("the logits are not finite");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RandomDecoder>> RandomDecoder::Load(
    std::span<const int> numbers, const kernels::gpu::FastPaths& paths) {
  constexpr DType kStored = DType::kBf16;
  const int head_dim = numbers[1] / numbers[3];
  const model::LayerConfig layer = {
      model::AttentionConfig{numbers[3], numbers[4], head_dim,
                             1 / std::sqrt(static_cast<float>(head_dim))},
      model::DenseConfig{numbers[2]}};
  const model::ModelConfig config = {
      .vocabulary = numbers[5],
      .hidden = numbers[1],
      .layers = std::vector(numbers[0], layer),
      .ropes = {{.frequencies = kernels::RandomFloats(head_dim / 2, 1)}},
      .norms = {.epsilon = 1e-5F}};
  std::unique_ptr<RandomDecoder> decoder(new RandomDecoder());
  decoder->vocabulary_ = config.vocabulary;
  decoder->pages_ = numbers[6];
  ASSIGN_OR_RETURN(decoder->gpu_,
                   kernels::gpu::OpenCuda({.operands = kStored, .paths = paths}, decoder->plans_));
  kernels::Backend& backend = *decoder->gpu_.backend;
  ASSIGN_OR_RETURN(model::ModelWeights weights,
                   model::RandomWeights(config, kStored, backend, kBatchTokens));
  ASSIGN_OR_RETURN(
      decoder->model_,
      model::Model::Create(config, std::move(weights),
                           {kBatchTokens, numbers[6], DType::kScaled16, 256}, backend));
  RETURN_IF_ERROR(decoder->FillPages());
  return decoder;
}

// What a page holds changes no time, so each is filled as a sequence of its own, which is quickest.
absl::Status RandomDecoder::FillPages() {
  for (int page = 0; page < pages_;) {
    kernels::Batch batch;
    for (; page < pages_ && batch.rows() < kBatchTokens; ++page) {
      AppendSequence(batch, 0, kernels::kPageTokens, page, vocabulary_);
    }
    RETURN_IF_ERROR(model_->Forward(batch, {}).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<GpuWork> RandomDecoder::Step(std::span<const int> numbers, int times) {
  const int sequences = numbers[0];
  const int context = numbers[1];
  const int tokens = numbers[2];
  const int pages = CeilDiv(context + tokens, kernels::kPageTokens);
  if (sequences * pages > pages_ || sequences * tokens > kBatchTokens) {
    return Invalid("the step is too large for the model");
  }
  kernels::Batch batch;
  for (int i = 0; i < sequences; ++i) {
    AppendSequence(batch, context, tokens, i * pages, vocabulary_);
    batch.output_rows.push_back(batch.rows() - 1);
  }
  const kernels::SamplingParams params =
      numbers[3] == 0 ? kernels::SamplingParams{.temperature = 0}
                      : kernels::SamplingParams{.top_p = numbers[3] / 100.0F};
  const std::vector<kernels::SamplingRequest> requests(
      sequences,
      {.params = std::make_shared<kernels::SamplingParams>(params), .vocabulary = vocabulary_});
  kernels::Batch later = batch;
  for (int i = 0; i < sequences; ++i)
    later.tokens[later.output_rows[i]] = kernels::PlaceholderFor(i);
  return [this, batch, later, requests, times] {
    absl::Status status;
    kernels::PendingOutput last = model_->Start(batch, requests);
    for (int i = 1; i < times; ++i) {
      status.Update(Await(std::exchange(last, model_->Start(later, requests))));
    }
    status.Update(Await(last));
    return status;
  };
}

}  // namespace sardine
