// What a model's weights will take, and how far their loading has come.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "engine/model/weights.h"

namespace sardine::model {

// Counts what passes through it to `store`. With no store, it takes the weights without reading
// them, and gives handles that hold nothing.
class CountingStore final : public kernels::WeightStore {
 public:
  // `on_bytes` is told the total after each matrix.
  explicit CountingStore(kernels::WeightStore* store = nullptr,
                         std::function<void(int64_t bytes)> on_bytes = nullptr)
      : store_(store), on_bytes_(std::move(on_bytes)) {}

  absl::StatusOr<kernels::Owned<kernels::Rows>> Allocate(int count, int width,
                                                         DType dtype) override;
  absl::StatusOr<kernels::Owned<kernels::Matrix>> LoadMatrix(
      const kernels::MatrixSource& source) override;
  absl::StatusOr<kernels::Owned<kernels::Experts>> LoadExperts(
      const kernels::ExpertsSource& source) override;
  absl::StatusOr<kernels::Owned<kernels::HeadMatrices>> LoadByHead(
      std::span<const kernels::MatrixSource> sources, int max_rows) override;
  void Write(std::span<const float> values, kernels::Rows to) override;

  int64_t bytes() const { return bytes_; }
  // The most inputs of one product that must be put in another order, for each row of a step.
  int64_t reordered_inputs() const { return reordered_inputs_; }
  const std::vector<kernels::Coding>& codings() const { return codings_; }

 private:
  // A row goes through `chosen` of them.
  void Count(std::span<const kernels::MatrixSource> sources, int chosen);

  kernels::WeightStore* store_;
  std::function<void(int64_t bytes)> on_bytes_;
  int64_t bytes_ = 0;
  int64_t reordered_inputs_ = 0;
  std::vector<kernels::Coding> codings_;
};

struct WeightSurvey {
  CountingStore counts;
  std::vector<Site> sites;
};

// Goes through LoadWeights without reading a matrix, so it finds all that the headers can show to
// be wrong.
absl::StatusOr<WeightSurvey> SurveyWeights(const ModelConfig& config, Tensors& tensors,
                                           kernels::Quantization quantization);

}  // namespace sardine::model
