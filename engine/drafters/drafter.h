// Models that propose tokens for another. The scheduler leaves room in a step for a draft, and the
// drafter fills it in just before the step runs. It has a KV cache of its own, in which each block
// stands for the same positions as in the first page table of the model's. Drafts are verified like
// any others, so nothing here can change an answer.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/model/model.h"

namespace sardine::drafters {

class Drafter {
 public:
  virtual ~Drafter() = default;

  // As Model::Forward of `target`, for a batch that may have tokens to be proposed. The target may
  // be another version of the model at each step.
  absl::StatusOr<kernels::ModelOutput> Forward(model::Model& target, const kernels::Batch& batch,
                                               std::span<const kernels::SamplingRequest> requests);

  model::Model& own_model() { return *model_; }

 protected:
  // A sequence that wants one more token, after the one in `row`.
  struct Wanted {
    int sequence = 0;
    int32_t row = 0;
  };

  // `vocabulary` is how many tokens both models know.
  Drafter(std::unique_ptr<model::Model> model, int32_t vocabulary)
      : model_(std::move(model)), vocabulary_(vocabulary) {}

  // Before each step.
  virtual void Expect(const kernels::Batch& /*batch*/) {}
  // Puts a token into `batch` after each of these, through Draw. They are the sequences' first
  // proposals, or else follow those of the last call.
  virtual absl::Status Propose(std::span<const Wanted> wanted, bool first,
                               kernels::Batch& batch) = 0;
  // After each step that has not failed.
  virtual absl::Status Follow(const kernels::Batch& /*batch*/, model::Model& /*target*/) {
    return absl::OkStatus();
  }

  // Runs a step of the drafter's, whose outputs give the tokens after the `rows` of `batch`.
  absl::Status Draw(const kernels::Batch& own, std::span<const int32_t> rows,
                    kernels::Batch& batch);

  // Numbers each place for a position in the cache.
  static int64_t SlotOf(const kernels::Batch& batch, int sequence, int32_t position) {
    return int64_t{batch.PageTable(sequence)[position / kernels::kPageTokens]} *
               kernels::kPageTokens +
           position % kernels::kPageTokens;
  }

  int32_t vocabulary() const { return vocabulary_; }

 private:
  absl::Status FillIn(kernels::Batch& batch);

  const std::unique_ptr<model::Model> model_;
  const int32_t vocabulary_;
  // Of the step in hand.
  std::vector<kernels::SamplingRequest> requests_;
  kernels::Proposals proposals_;
};

// A small model with the same tokenizer. It takes steps of up to `most_rows`.
std::unique_ptr<Drafter> MakeModelDrafter(std::unique_ptr<model::Model> model, int32_t most_rows,
                                          int32_t vocabulary);

// A head for multi-token prediction, on the backend of its target, which must keep its hidden
// states.
absl::StatusOr<std::unique_ptr<Drafter>> MakeHeadDrafter(std::unique_ptr<model::Model> head,
                                                         int32_t vocabulary,
                                                         kernels::Backend& backend);

}  // namespace sardine::drafters
