#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/band.h"

namespace sardine::kernels::cpu {

// Cuts work into tasks for ThreadPool::ParallelForInShares. The work is segments of units, such as
// a matrix's panels, laid end to end. Each thread's share has an equal part of the cost, and if
// there is one segment, the units from its ShareStart on.
//
// A share's tasks get smaller towards its end, where others help, so that all finish together. They
// are not listed anywhere, so cutting takes no longer for many threads than for one.
class WorkSplit {
 public:
  void Clear() { segments_.clear(); }
  void Add(int units, int cost_each) { segments_.push_back({units, cost_each}); }

  // Follows the last Add, and gives the number of tasks. With a `run`, a share's tasks are equal
  // instead, and have up to so many units.
  int Cut(int threads, int run = 0);

  // Visits the units that a task has of each segment.
  void ForEachRun(int task, absl::FunctionRef<void(int segment, Range units)> visit) const;

 private:
  struct Segment {
    int units = 0;
    int cost_each = 0;
    int64_t start = 0;  // The cost of those before it.
  };

  std::vector<Segment> segments_;
  int64_t cost_ = 0;
  int shares_ = 0;
  int64_t units_each_ = 0;  // Of a share, rounded down.
  int tasks_each_ = 0;
  bool equal_ = false;
};

// How many rows of this width a task should take, in a loop that only passes over them.
int RowsPerTask(int rows, int width, int threads);

}  // namespace sardine::kernels::cpu
