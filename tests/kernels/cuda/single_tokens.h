#pragma once

#include <array>
#include <random>

#include "tests/kernels/cuda/mixture.h"

namespace sardine::kernels::gpu {

// Steps of one-token inputs. They look like decode steps, and so run as graphs, while their
// segments, position ids, routes, pooled rows and given tokens change from each to the next.
class SingleTokens {
 public:
  static constexpr int kMostSequences = 7;  // Less than their bucket.

  explicit SingleTokens(Backend& backend)
      : backend_(backend), mixture_(backend, {kExperts, 2, kWidth, 10, kRows}) {
    const auto load = [&](int outputs) {
      const DType dtype = backend.OperandType();
      return backend.LoadMatrix(RandomMatrix(outputs, kWidth, dtype, false, false, outputs))
          .value();
    };
    tables_ = {load(kVocabulary), load(kPositions), load(2)};
    to_qkv_ = load(3 * kWidth);
    router_ = load(kExperts);
    cache_ = backend.AllocateKv({1, 1, kWidth}, kRows).value();
    kv_ = {cache_.get()};
    weight_ = RowsOf(backend, RandomFloats(kWidth, 1), kWidth);
    bias_ = RowsOf(backend, RandomFloats(kWidth, 2), kWidth);
    norm_ = {weight_, bias_, 1e-5F, true, true};
  }

  static Batch RandomBatch(int sequences, int pooled, std::mt19937& random) {
    Batch batch;
    for (int32_t i = 0; i < sequences; ++i) {
      batch.Append(std::vector<int32_t>(1, random() % kVocabulary), 0, {&i, 1});
      batch.segments.push_back(random() % 2);
      batch.position_ids.push_back(random() % kPositions);
    }
    for (int i = 0; i < pooled; ++i) {
      const int32_t row = random() % sequences;
      batch.pooled.push_back({row, row + 1});
    }
    return batch;
  }

  // With a sequence of two tokens at its end, which keeps the step from being a graph.
  static Batch WithPrefill(Batch batch) {
    batch.Append(std::vector<int32_t>(2), 0, std::vector<int32_t>{kRows - 1});
    batch.segments.resize(batch.rows());
    batch.position_ids.resize(batch.rows());
    return batch;
  }

  // The pooled vectors, and then a given token's logprob for each.
  std::vector<float> Run(const Batch& batch) const {
    const int rows = batch.rows();
    const auto count = static_cast<int>(batch.pooled.size());
    std::vector<SamplingRequest> requests;
    requests.reserve(count);
    for (const Range run : batch.pooled) {
      requests.push_back(
          {.params = std::make_shared<SamplingParams>(SamplingParams{.top_logprobs = 0}),
           .vocabulary = kVocabulary,
           .given = batch.tokens[run.begin]});
    }
    std::vector<SampledToken> sampled(count);
    const AttentionSpec spec = {1, 1, kWidth, 0.3F, {.right = Band::kUnbounded}, 2};
    const Rows residual = residual_->First(rows);
    const Rows hidden = hidden_->First(rows);
    const auto operations = [&] {
      backend_.Embed(*tables_[0], {.scale = 2}, residual);
      backend_.Embed(*tables_[1], {.by = Lookup::kPosition, .add = true}, residual);
      backend_.Embed(*tables_[2], {.by = Lookup::kSegment, .add = true}, residual);
      backend_.AddNorm(residual, {}, norm_, hidden);
      backend_.Linear(hidden, *to_qkv_, qkv_->First(rows));
      backend_.RopeStore(qkv_->First(rows), {}, kv_);
      backend_.Attend(qkv_->First(rows), 0, kv_, hidden);
      backend_.Linear(hidden, *router_, scores_->First(rows));
      mixture_.Mix(hidden, scores_->First(rows), hidden);
      backend_.Pool(hidden, Pooling::kMean, pooled_->First(count));
      backend_.Linear(pooled_->First(count), *tables_[0], logits_->First(count));
      backend_.Sample(logits_->First(count), requests, sampled);
    };
    RunStep(backend_, operations, batch, {&spec, 1});
    std::vector<float> numbers = backend_.Read(pooled_->First(count));
    for (const SampledToken& one : sampled) numbers.push_back(one.logprob);
    return numbers;
  }

 private:
  static constexpr int kRows = kMostSequences + 2;
  static constexpr int kWidth = 12;
  static constexpr int kVocabulary = 31;
  static constexpr int kPositions = 9;
  static constexpr int kExperts = 5;

  Owned<Rows> Floats(int width) const {
    return backend_.Allocate(kRows, width, DType::kF32).value();
  }
  Owned<Rows> Operands(int width) const {
    return backend_.Allocate(kRows, width, backend_.OperandType()).value();
  }

  Backend& backend_;
  Mixture mixture_;
  std::array<Owned<Matrix>, 3> tables_;
  Owned<Matrix> to_qkv_;
  Owned<Matrix> router_;
  Owned<KvCache> cache_;
  Owned<Rows> weight_;
  Owned<Rows> bias_;
  KvLayer kv_;
  Norm norm_;
  Owned<Rows> residual_ = Floats(kWidth);
  Owned<Rows> hidden_ = Operands(kWidth);
  Owned<Rows> qkv_ = Operands(3 * kWidth);
  Owned<Rows> scores_ = Floats(kExperts);
  Owned<Rows> pooled_ = Operands(kWidth);
  Owned<Rows> logits_ = Floats(kVocabulary);
};

}  // namespace sardine::kernels::gpu
