// A draft model computes nothing until it is asked for a draft, and then catches up. So it costs
// nothing while drafts do not pay, and what it has computed for a shared page serves all who have
// it.
#include <algorithm>

#include "base/status.h"
#include "engine/drafters/drafter.h"

namespace sardine::drafters {
namespace {

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(std::unique_ptr<model::Model> model, int32_t most_rows, int32_t vocabulary)
      : Drafter(std::move(model), vocabulary), most_rows_(most_rows) {}

 private:
  void Expect(const kernels::Batch& batch) override {
    for (int i = 0; i < batch.sequences(); ++i) {
      for (int32_t row = batch.cu_seqlens[i]; row < batch.cu_seqlens[i + 1]; ++row) {
        if (batch.stored.empty() || batch.positions[row] >= batch.stored[i]) Note(batch, i, row);
      }
    }
  }

  absl::Status Propose(std::span<const Wanted> wanted, bool /*first*/,
                       kernels::Batch& batch) override {
    kernels::Batch own;
    std::vector<int32_t> rows;
    for (const auto& [sequence, row] : wanted) {
      const int32_t end = batch.positions[row] + 1;
      for (int32_t start = FirstMissing(batch, sequence, end - 1); start < end;) {
        const int32_t stop = std::min(end, start + most_rows_ - own.rows());
        Append(batch, sequence, {start, stop}, own);
        start = stop;
        if (stop == end) {
          own.output_rows.push_back(own.rows() - 1);
          rows.push_back(row);
        }
        if (own.rows() < most_rows_) continue;
        RETURN_IF_ERROR(Draw(std::exchange(own, {}), std::exchange(rows, {}), batch));
      }
    }
    if (own.rows() > 0) RETURN_IF_ERROR(Draw(own, rows, batch));
    for (const auto& [sequence, row] : wanted) Note(batch, sequence, row + 1);
    return absl::OkStatus();
  }

  // The slot has a new token, so what was computed from it on in its block no longer holds.
  void Note(const kernels::Batch& batch, int sequence, int32_t row) {
    const int64_t slot = SlotOf(batch, sequence, batch.positions[row]);
    const int64_t block = slot / kernels::kPageTokens;
    if (block >= std::ssize(computed_)) {
      computed_.resize(block + 1);
      tokens_.resize(computed_.size() * kernels::kPageTokens);
    }
    tokens_[slot] = batch.tokens[row] < vocabulary() ? batch.tokens[row] : 0;
    computed_[block] = std::min(computed_[block], batch.positions[row] % kernels::kPageTokens);
  }

  int32_t FirstMissing(const kernels::Batch& batch, int sequence, int32_t last) const {
    int32_t position = 0;
    for (const int32_t block : batch.PageTable(sequence)) {
      position += computed_[block];
      if (computed_[block] < kernels::kPageTokens || position >= last) break;
    }
    return std::min(position, last);
  }

  void Append(const kernels::Batch& batch, int sequence, kernels::Range positions,
              kernels::Batch& own) {
    std::vector<int32_t> tokens;
    for (int32_t position = positions.begin; position < positions.end; ++position) {
      const int64_t slot = SlotOf(batch, sequence, position);
      tokens.push_back(tokens_[slot]);
      computed_[slot / kernels::kPageTokens] = position % kernels::kPageTokens + 1;
    }
    own.Append(tokens, positions.begin,
               batch.PageTable(sequence).first(CeilDiv(positions.end, kernels::kPageTokens)));
  }

  const int32_t most_rows_;
  std::vector<int32_t> tokens_;    // By slot.
  std::vector<int32_t> computed_;  // By block, how many of its first slots.
};

}  // namespace

std::unique_ptr<Drafter> MakeModelDrafter(std::unique_ptr<model::Model> model, int32_t most_rows,
                                          int32_t vocabulary) {
  return std::make_unique<ModelDrafter>(std::move(model), most_rows, vocabulary);
}

}  // namespace sardine::drafters
