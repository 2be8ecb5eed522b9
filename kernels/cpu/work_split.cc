#include "kernels/cpu/work_split.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "base/thread_pool.h"

namespace sardine::kernels::cpu {

int WorkSplit::Cut(int threads, int run) {
  constexpr int64_t kMostTasksEach = 64;
  int64_t units = 0;
  for (const Segment& segment : segments_) units += segment.units;
  if (units == 0) return 0;
  cost_ = 0;
  for (Segment& segment : segments_) {
    if (units <= threads) segment.cost_each = 1;  // Each is then a task.
    segment.start = cost_;
    cost_ += int64_t{segment.units} * segment.cost_each;
  }
  shares_ = static_cast<int>(std::min<int64_t>(units, threads));
  units_each_ = units / shares_;
  equal_ = run > 0;
  // If they shrink, the last task then has a unit or two.
  const auto wanted = equal_
                          ? CeilDiv(CeilDiv(units, shares_), run)
                          : 2 + static_cast<int64_t>(std::sqrt(static_cast<double>(units_each_)));
  tasks_each_ =
      threads == 1 ? 1 : static_cast<int>(std::min({units_each_, wanted, kMostTasksEach}));
  return shares_ * tasks_each_;
}

// A unit belongs to the task within whose part of the cost it starts.
void WorkSplit::ForEachRun(int task, absl::FunctionRef<void(int, Range)> visit) const {
  const int share = task / tasks_each_;
  const int64_t first = ShareStart(cost_, share, shares_);
  const int64_t size = ShareStart(cost_, share + 1, shares_) - first;
  // A task has one unit, and a part of the other units that falls in a straight line.
  const auto start_of = [&, all = int64_t{tasks_each_}](int64_t own) {
    if (equal_) return first + size * own / all;
    const int64_t before = own * all * all + (units_each_ - all) * own * (2 * all - own);
    return first + size * before / (units_each_ * all * all);
  };
  const int64_t begin = start_of(task % tasks_each_);
  const int64_t end = start_of(task % tasks_each_ + 1);
  auto segment = std::ranges::upper_bound(segments_, begin, {}, &Segment::start) - 1;
  for (; segment != segments_.end() && segment->start < end; ++segment) {
    const auto unit_at = [&](int64_t cost) {
      const int64_t unit = CeilDiv(std::max<int64_t>(0, cost - segment->start), segment->cost_each);
      return static_cast<int32_t>(std::min<int64_t>(unit, segment->units));
    };
    const Range units = {unit_at(begin), unit_at(end)};
    if (!units.empty()) visit(static_cast<int>(segment - segments_.begin()), units);
  }
}

int RowsPerTask(int rows, int width, int threads) {
  // Fewer take less time than a barrier does.
  constexpr int kFewestElements = 4096;
  // The scales of so many rounded rows fill a cache line.
  constexpr int kMostRows = 16;
  const int fewest = CeilDiv(kFewestElements, std::max(width, 1));
  return std::min(kMostRows, std::max(fewest, CeilDiv(rows, threads)));
}

}  // namespace sardine::kernels::cpu
