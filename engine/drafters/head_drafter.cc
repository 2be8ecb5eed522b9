// A draft head's position p takes the model's hidden state at p and the token at p + 1, and
// predicts the token at p + 2. Hidden states last only a step, so it stores its keys and values
// after every step. Where a sequence was not in the step before, one position gets another's hidden
// state, which makes its drafts only a little worse.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "engine/drafters/drafter.h"

namespace sardine::drafters {
namespace {

class HeadDrafter final : public Drafter {
 public:
  HeadDrafter(std::unique_ptr<model::Model> head, int32_t vocabulary, kernels::Backend& backend,
              kernels::Owned<kernels::Rows> hidden)
      : Drafter(std::move(head), vocabulary), backend_(backend), hidden_(std::move(hidden)) {}

 private:
  // A step of the head's, on its way to being run.
  struct Work {
    kernels::Batch batch;
    std::vector<int32_t> sources;  // For each row, where its hidden state is.
    absl::flat_hash_set<int64_t> slots;

    // For the tokens in `rows` of `from`, which do not start at position 0. The first position to
    // be stored may be in a page that others share, and only one of those stores it.
    void Add(const kernels::Batch& from, int sequence, kernels::Range rows) {
      const int32_t start = from.positions[rows.begin] - 1;
      batch.Append(std::span(from.tokens).subspan(rows.begin, rows.size()), start,
                   from.PageTable(sequence));
      const int32_t first = std::max(start, from.stored.empty() ? 0 : from.stored[sequence] - 1);
      const bool shared =
          first < start + rows.size() && !slots.insert(SlotOf(from, sequence, first)).second;
      batch.stored.push_back(shared ? first + 1 : first);
    }
  };

  absl::Status Propose(std::span<const Wanted> wanted, bool first, kernels::Batch& batch) override {
    Work work;
    std::vector<int32_t> rows;
    for (const auto& [sequence, row] : wanted) {
      work.Add(batch, sequence, {row, row + 1});
      work.batch.output_rows.push_back(work.batch.rows() - 1);
      const auto own = std::ranges::lower_bound(last_rows_, row - 1) - last_rows_.begin();
      work.sources.push_back(first ? Before(batch, sequence) : static_cast<int32_t>(own));
      rows.push_back(row);
    }
    RETURN_IF_ERROR(Gather(first ? *hidden_ : own_model().hidden(), std::move(work.sources)));
    last_rows_ = rows;
    return Draw(work.batch, rows, batch);
  }

  absl::Status Follow(const kernels::Batch& batch, model::Model& target) override {
    start_ = start_ == 0 ? hidden_->count / 2 : 0;
    Work work;
    absl::flat_hash_map<int64_t, int32_t> places;
    for (int i = 0; i < batch.sequences(); ++i) {
      kernels::Range rows = {batch.cu_seqlens[i], batch.cu_seqlens[i + 1]};
      if (rows.empty()) continue;
      for (int32_t row = rows.begin; row < rows.end; ++row) {
        places[SlotOf(batch, i, batch.positions[row])] = start_ + row;
        if (batch.positions[row] == 0) continue;
        work.sources.push_back(row == rows.begin ? Before(batch, i) : start_ + row - 1);
      }
      if (batch.positions[rows.begin] == 0) ++rows.begin;
      if (!rows.empty()) work.Add(batch, i, rows);
    }
    places_ = std::move(places);
    RETURN_IF_ERROR(Gather(*hidden_, std::move(work.sources), target.hidden().First(batch.rows())));
    return work.batch.rows() == 0 ? absl::OkStatus() : own_model().Forward(work.batch, {}).status();
  }

  // Where the hidden state before a sequence's first row is.
  int32_t Before(const kernels::Batch& batch, int sequence) const {
    const auto found =
        places_.find(SlotOf(batch, sequence, batch.positions[batch.cu_seqlens[sequence]] - 1));
    return found == places_.end() ? 0 : found->second;
  }

  // Gives the head these rows of `from`, after keeping the target's `latest`, if there are any.
  absl::Status Gather(kernels::Rows from, std::vector<int32_t> rows, kernels::Rows latest = {}) {
    const kernels::Rows given = own_model().given_hidden().First(static_cast<int>(rows.size()));
    const kernels::Batch batch = {.output_rows = std::move(rows)};
    backend_.BeginStep(batch, {});
    if (!latest.empty()) backend_.Gate(latest, {}, {}, hidden_->Slice(start_, latest.count));
    backend_.GatherOutputs(from, 0, given);
    return backend_.EndStep();
  }

  kernels::Backend& backend_;
  const kernels::Owned<kernels::Rows> hidden_;    // The target's, of its last two steps.
  int32_t start_ = 0;                             // Where those of the last one are.
  absl::flat_hash_map<int64_t, int32_t> places_;  // Likewise, by slot.
  std::vector<int32_t> last_rows_;                // Those that the last proposals followed.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Drafter>> MakeHeadDrafter(std::unique_ptr<model::Model> head,
                                                         int32_t vocabulary,
                                                         kernels::Backend& backend) {
  const kernels::Rows one_step = head->given_hidden();
  ASSIGN_OR_RETURN(kernels::Owned<kernels::Rows> hidden,
                   backend.Allocate(2 * one_step.count, one_step.width, one_step.dtype));
  return std::make_unique<HeadDrafter>(std::move(head), vocabulary, backend, std::move(hidden));
}

}  // namespace sardine::drafters
