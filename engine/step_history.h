// The shapes of the latest steps, so that a client can see how its requests were packed.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace sardine::engine {

// One sequence's rows in one step.
struct StepPiece {
  uint64_t tenant = 0;
  bool prefill = false;  // Or else a decode.
  int32_t rows = 0;
  int32_t drafted = 0;   // Of the rows.
  int32_t accepted = 0;  // Of the drafted.
};

// What one tenant may know of a step. The totals cover every tenant, as the metrics do. The pieces
// are only its own, since their lengths and their drafts' fates say something of the text.
struct StepView {
  int64_t number = 0;  // The first step is 1.
  double seconds = 0;
  int32_t rows = 0;
  int32_t sequences = 0;
  int64_t padding_avoided = 0;    // As SchedulerStats counts it.
  std::vector<StepPiece> pieces;  // In the batch's order, and at most kListedPieces.
};

// Thread-safe. A reader holds up Add only for as long as it takes to copy kSteps pointers.
class StepHistory {
 public:
  static constexpr int kSteps = 128;
  static constexpr int kListedPieces = 64;

  // Takes the next step, and forgets the one that came kSteps before it.
  void Add(std::vector<StepPiece> pieces, double seconds);

  // Those that are still here and whose number is above `after`, oldest first.
  std::vector<StepView> View(uint64_t tenant, int64_t after = 0) const;

 private:
  struct Record {
    StepView totals;  // With no pieces.
    std::vector<StepPiece> pieces;
  };

  mutable std::mutex mutex_;  // Guards the rest.
  int64_t steps_ = 0;
  std::array<std::shared_ptr<const Record>, kSteps> ring_;  // Step n is at n % kSteps.
};

}  // namespace sardine::engine
