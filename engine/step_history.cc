#include "engine/step_history.h"

#include <algorithm>
#include <utility>

namespace sardine::engine {

void StepHistory::Add(std::vector<StepPiece> pieces, double seconds) {
  StepView totals = {.seconds = seconds, .sequences = static_cast<int32_t>(pieces.size())};
  int64_t longest = 0;
  for (const StepPiece& piece : pieces) {
    totals.rows += piece.rows;
    longest = std::max<int64_t>(longest, piece.rows);
  }
  totals.padding_avoided = longest * totals.sequences - totals.rows;
  auto record = std::make_shared<Record>(Record{std::move(totals), std::move(pieces)});

  const std::scoped_lock lock(mutex_);
  record->totals.number = ++steps_;
  ring_[steps_ % kSteps] = std::move(record);
}

std::vector<StepView> StepHistory::View(uint64_t tenant, int64_t after) const {
  std::vector<std::shared_ptr<const Record>> records;
  records.reserve(kSteps);
  {
    const std::scoped_lock lock(mutex_);
    const int64_t forgotten = std::max<int64_t>(0, steps_ - kSteps);
    for (int64_t number = std::clamp(after, forgotten, steps_) + 1; number <= steps_; ++number) {
      records.push_back(ring_[number % kSteps]);
    }
  }
  std::vector<StepView> views;
  for (const auto& record : records) {
    StepView& view = views.emplace_back(record->totals);
    for (const StepPiece& piece : record->pieces) {
      if (view.pieces.size() == kListedPieces) break;
      if (piece.tenant == tenant) view.pieces.push_back(piece);
    }
  }
  return views;
}

}  // namespace sardine::engine
