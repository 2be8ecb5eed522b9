#include "engine/split_step.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "kernels/conditioning.h"

namespace sardine::engine {
namespace {

void* WeightsOf(const kernels::Batch& batch, int sequence) {
  const bool has = !batch.conditionings.empty() && batch.conditionings[sequence] != nullptr;
  return has ? batch.conditionings[sequence]->weights.get() : nullptr;
}

// Some of a step's sequences as a step of their own.
class StepPart {
 public:
  StepPart(const kernels::Batch& whole, std::span<const kernels::SamplingRequest> requests,
           const void* weights)
      : batch_{.tables = whole.tables} {
    for (kernels::PageTables& table : batch_.tables) table.origins.clear();
    batch_.states.blocks = whole.states.blocks;
    std::vector<int32_t> places(whole.rows(), -1);  // Of the whole's rows, in this.
    for (int i = 0; i < whole.sequences(); ++i) {
      if (WeightsOf(whole, i) != weights) continue;
      for (int32_t row = whole.cu_seqlens[i]; row < whole.cu_seqlens[i + 1]; ++row) {
        places[row] = static_cast<int32_t>(rows_.size());
        rows_.push_back(row);
      }
      Add(whole, i);
    }
    for (const int32_t row : rows_) {
      if (!whole.segments.empty()) batch_.segments.push_back(whole.segments[row]);
      if (!whole.rope_sets.empty()) batch_.rope_sets.push_back(whole.rope_sets[row]);
    }
    for (size_t i = 0; i < whole.output_rows.size(); ++i) {
      if (places[whole.output_rows[i]] < 0) continue;
      batch_.output_rows.push_back(places[whole.output_rows[i]]);
      requests_.push_back(requests[i]);
      outputs_.push_back(i);
    }
    for (size_t i = 0; i < whole.pooled.size(); ++i) {
      const int32_t first = places[whole.pooled[i].begin];
      if (first < 0) continue;
      batch_.pooled.push_back({first, first + whole.pooled[i].size()});
      pooled_.push_back(i);
    }
  }

  const kernels::Batch& batch() const { return batch_; }
  std::span<const kernels::SamplingRequest> requests() const { return requests_; }

  void Join(kernels::ModelOutput own, kernels::ModelOutput& all) const {
    for (size_t i = 0; i < outputs_.size(); ++i)
      all.sampled[outputs_[i]] = std::move(own.sampled[i]);
    for (size_t i = 0; i < pooled_.size(); ++i) all.vectors[pooled_[i]] = std::move(own.vectors[i]);
    for (const int32_t row : own.overflowed) all.overflowed.push_back(rows_[row]);
    for (size_t row = 0; row < own.proposals.tokens.size(); ++row) {
      all.proposals.tokens[rows_[row]] = own.proposals.tokens[row];
    }
    all.proposals.steps += own.proposals.steps;
    all.proposals.rows += own.proposals.rows;
    all.proposals.seconds += own.proposals.seconds;
  }

 private:
  void Add(const kernels::Batch& whole, int sequence) {
    const int32_t count = whole.QueryLength(sequence);
    const int32_t moved = whole.cu_seqlens[sequence] - batch_.rows();
    if (whole.ProposedOf(sequence) > 0) {
      batch_.proposed.resize(batch_.sequences());
      batch_.proposed.push_back(whole.ProposedOf(sequence));
    }
    batch_.AppendRows(std::span(whole.tokens).subspan(whole.cu_seqlens[sequence], count),
                      whole.key_lengths[sequence] - count);
    batch_.conditionings.push_back(whole.conditionings[sequence]);
    for (size_t i = 0; i < whole.tables.size(); ++i) {
      const std::vector<int32_t>& origins = whole.tables[i].origins;
      if (!origins.empty()) batch_.tables[i].origins.push_back(origins[sequence]);
    }
    if (!whole.stored.empty()) batch_.stored.push_back(whole.stored[sequence]);
    if (whole.states.sources.empty()) return;
    kernels::StateTables& states = batch_.states;
    states.sources.push_back(whole.states.SourceOf(sequence));
    for (const auto& [end, state] : whole.states.SavesOf(sequence)) {
      states.saves.push_back({end - moved, state});
    }
    states.cu_saves.push_back(static_cast<int32_t>(states.saves.size()));
  }

  kernels::Batch batch_;
  std::vector<kernels::SamplingRequest> requests_;
  // Where its rows, its outputs and its pooled runs are in the whole.
  std::vector<int32_t> rows_;
  std::vector<size_t> outputs_;
  std::vector<size_t> pooled_;
};

}  // namespace

std::optional<void*> OnlyVersion(const kernels::Batch& batch) {
  void* const first = WeightsOf(batch, 0);
  for (int i = 1; i < batch.sequences(); ++i) {
    if (WeightsOf(batch, i) != first) return std::nullopt;
  }
  return first;
}

absl::StatusOr<kernels::ModelOutput> ForwardByVersion(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests,
    ForwardWith forward) {
  if (const std::optional<void*> only = OnlyVersion(batch)) return forward(*only, batch, requests);
  std::vector<void*> versions;
  for (int i = 0; i < batch.sequences(); ++i) {
    void* weights = WeightsOf(batch, i);
    if (std::ranges::count(versions, weights) == 0) versions.push_back(weights);
  }

  kernels::ModelOutput all;
  all.sampled.resize(requests.size());
  all.vectors.resize(batch.pooled.size());
  if (!batch.proposed.empty()) all.proposals.tokens = batch.tokens;
  for (void* weights : versions) {
    const StepPart part(batch, requests, weights);
    ASSIGN_OR_RETURN(kernels::ModelOutput own, forward(weights, part.batch(), part.requests()));
    part.Join(std::move(own), all);
  }
  std::ranges::sort(all.overflowed);
  return all;
}

}  // namespace sardine::engine
