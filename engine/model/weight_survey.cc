#include "engine/model/weight_survey.h"

#include <algorithm>
#include <variant>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/pieces.h"

namespace sardine::model {

void CountingStore::Count(std::span<const kernels::MatrixSource> sources, int chosen) {
  for (const kernels::MatrixSource& source : sources) {
    for (const kernels::Piece& piece : kernels::PiecesOf(source)) {
      bytes_ += piece.HeldBytes();
      const std::optional<kernels::CodedSource>& coded = piece.source.weights.coded;
      if (!coded) continue;
      if (std::ranges::count(codings_, coded->coding) == 0) codings_.push_back(coded->coding);
      reordered_inputs_ = std::max(reordered_inputs_, std::ssize(coded->order) * chosen);
    }
  }
  if (on_bytes_) on_bytes_(bytes_);
}

absl::StatusOr<kernels::Owned<kernels::Rows>> CountingStore::Allocate(int count, int width,
                                                                      DType dtype) {
  bytes_ += int64_t{count} * width * SizeOf(dtype);
  if (store_ != nullptr) return store_->Allocate(count, width, dtype);
  return kernels::Owned<kernels::Rows>(kernels::Rows{nullptr, count, width, dtype},
                                       std::monostate());
}

absl::StatusOr<kernels::Owned<kernels::Matrix>> CountingStore::LoadMatrix(
    const kernels::MatrixSource& source) {
  kernels::Owned<kernels::Matrix> matrix(
      kernels::Matrix{static_cast<int>(source.weights.columns), source.outputs()},
      std::monostate());
  if (store_ != nullptr) {
    ASSIGN_OR_RETURN(matrix, store_->LoadMatrix(source));
  }
  Count({&source, 1}, 1);
  return matrix;
}

absl::StatusOr<kernels::Owned<kernels::Experts>> CountingStore::LoadExperts(
    const kernels::ExpertsSource& source) {
  kernels::Owned<kernels::Experts> experts;
  if (store_ != nullptr) {
    ASSIGN_OR_RETURN(experts, store_->LoadExperts(source));
  }
  Count(source.gate_up, source.routing.chosen);
  Count(source.down, source.routing.chosen);
  return experts;
}

absl::StatusOr<kernels::Owned<kernels::HeadMatrices>> CountingStore::LoadByHead(
    std::span<const kernels::MatrixSource> sources, int max_rows) {
  kernels::Owned<kernels::HeadMatrices> matrices;
  if (store_ != nullptr) {
    ASSIGN_OR_RETURN(matrices, store_->LoadByHead(sources, max_rows));
  }
  Count(sources, static_cast<int>(sources.size()));
  return matrices;
}

void CountingStore::Write(std::span<const float> values, kernels::Rows to) {
  if (store_ != nullptr) store_->Write(values, to);
}

absl::StatusOr<WeightSurvey> SurveyWeights(const ModelConfig& config, Tensors& tensors,
                                           kernels::Quantization quantization) {
  CountingStore store;
  ASSIGN_OR_RETURN(ModelWeights weights,
                   LoadWeights(config, /*max_rows=*/1, tensors, store, quantization));
  return WeightSurvey{std::move(store), std::move(weights.sites)};
}

}  // namespace sardine::model
