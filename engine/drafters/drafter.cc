#include "engine/drafters/drafter.h"

#include <algorithm>
#include <chrono>

#include "base/status.h"

namespace sardine::drafters {
namespace {

size_t OutputOfRow(const kernels::Batch& batch, int32_t row) {
  return std::ranges::lower_bound(batch.output_rows, row) - batch.output_rows.begin();
}

}  // namespace

absl::StatusOr<kernels::ModelOutput> Drafter::Forward(
    model::Model& target, const kernels::Batch& batch,
    std::span<const kernels::SamplingRequest> requests) {
  if (model_->weights().join) model_->Borrow(target.weights());
  Expect(batch);
  proposals_ = {};
  kernels::Batch filled;
  if (!batch.proposed.empty()) {
    const auto start = std::chrono::steady_clock::now();
    filled = batch;
    requests_.assign(requests.begin(), requests.end());
    RETURN_IF_ERROR(FillIn(filled));
    requests = requests_;
    proposals_.tokens = filled.tokens;
    proposals_.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  const kernels::Batch& whole = batch.proposed.empty() ? batch : filled;
  ASSIGN_OR_RETURN(kernels::ModelOutput output, target.Forward(whole, requests));
  RETURN_IF_ERROR(Follow(whole, target));
  output.proposals = std::move(proposals_);
  return output;
}

absl::Status Drafter::FillIn(kernels::Batch& batch) {
  for (int32_t round = 0; round < std::ranges::max(batch.proposed); ++round) {
    std::vector<Wanted> wanted;
    for (int i = 0; i < std::ssize(batch.proposed); ++i) {
      if (round < batch.proposed[i]) wanted.push_back({i, batch.cu_seqlens[i] + round});
    }
    RETURN_IF_ERROR(Propose(wanted, round == 0, batch));
    // The penalties of each later row count the new token.
    for (const auto& [sequence, row] : wanted) {
      for (int32_t later = row + 1; later < batch.cu_seqlens[sequence + 1]; ++later) {
        std::vector<int32_t>& history = requests_[OutputOfRow(batch, later)].history;
        if (!history.empty()) history[batch.positions[row + 1]] = batch.tokens[row + 1];
      }
    }
  }
  return absl::OkStatus();
}

// It draws with the same random number as the model will, so the two agree more often than
// independent draws would.
absl::Status Drafter::Draw(const kernels::Batch& own, std::span<const int32_t> rows,
                           kernels::Batch& batch) {
  std::vector<kernels::SamplingRequest> requests;
  for (const int32_t row : rows) {
    requests.emplace_back(requests_[OutputOfRow(batch, row)]).vocabulary = vocabulary_;
  }
  ASSIGN_OR_RETURN(const kernels::ModelOutput output, model_->Forward(own, requests));
  for (size_t i = 0; i < rows.size(); ++i) {
    batch.tokens[rows[i] + 1] = std::max(0, output.sampled[i].token);
  }
  ++proposals_.steps;
  proposals_.rows += own.rows();
  return absl::OkStatus();
}

}  // namespace sardine::drafters
