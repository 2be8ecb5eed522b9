#include "kernels/cpu/cpu_attention.h"

#include <algorithm>

namespace sardine::kernels::cpu {

// Twice a model's rows, since each task stages its key tiles afresh. Twice that again if
// every thread still has many tasks, and the scratch memory fits the L2 cache.
plan::Tiling CpuAttention::TilingOf(const plan::Problem& problem) const {
  constexpr int kRows = 32 * kTileRows;
  const int64_t rows = int64_t{problem.placement.UsedQueryRows()} * problem.heads;
  const bool twice = rows >= int64_t{64} * kRows * threads_ && problem.key.pattern.empty() &&
                     problem.head_dim + problem.value_dim <= 128;
  return plan::TilingOf(problem, twice ? 2 * kRows : kRows, kKeyTile);
}

TensorTask CpuAttention::TaskOf(const plan::Job& job, int64_t index, int thread) {
  const plan::Problem& problem = job.problem;
  const plan::QueryTile& tile = job.plan.tiles[job.grid.TileOf(index)];
  const int32_t sequence = job.grid.SequenceOf(index, tile);
  return {.attention = {.queries = tile.queries.size(),
                        .group = job.grid.group,
                        .head_dim = problem.head_dim,
                        .value_dim = problem.value_dim,
                        .mask = problem.key.mask,
                        .position = problem.OffsetOf(sequence) + tile.queries.begin,
                        .key_length = problem.KeysOf(sequence),
                        .runs = job.plan.RunsOf(tile),
                        .cells = job.plan.cells.empty() ? nullptr : job.plan.cells.data(),
                        .scratch = scratch_[thread]},
          .job = &job,
          .sequence = sequence,
          .first_head = job.grid.FirstHeadOf(index, tile),
          .first_place = tile.queries.begin,
          .staging = staging_[thread],
          .stopped = &stopped_};
}

void CpuAttention::ParallelFor(int tasks, ThreadPool::Body body) {
  if (!lent_ || tasks == 1 || threads_ == 1) return pool_.ParallelFor(tasks, body);
  std::atomic<int> arrived = 0;
  std::atomic<int> next = 0;
  lent_(threads_, [&] {
    const int thread = arrived++;
    if (thread >= threads_) return;  // There is no scratch memory for it.
    for (int task = next++; task < tasks; task = next++) body(task, thread);
  });
}

absl::Status CpuAttention::Run(const plan::Job& job) {
  constexpr int64_t kStreaksAtOnce = 1 << 20;
  const plan::Problem& problem = job.problem;
  plan::FillUnusedRows(problem, job.output, job.lse);
  // QueryStrips takes rows three vectors at a time, and pads its keys.
  const int rows = RoundUp(problem.key.tile.queries * job.grid.group, 3 * kMaxLanes);
  scratch_.Resize(threads_, AttentionScratchSize(rows, problem.head_dim, problem.value_dim));
  const int size = PaddedDim(std::max(problem.head_dim, problem.value_dim));
  staging_.Resize(threads_, StagingSize(size, size));
  stopped_ = false;
  // A token's heads are neighbours in memory, so a thread takes several in a row where there is
  // work enough.
  const int64_t tasks = job.grid.size();
  int32_t streak = std::clamp<int64_t>(tasks / (16 * threads_), 1, job.grid.lanes);
  while (job.grid.lanes % streak != 0) --streak;
  for (int64_t first = 0; first < tasks; first += kStreaksAtOnce * streak) {
    const auto streaks = static_cast<int>(std::min(kStreaksAtOnce, (tasks - first) / streak));
    ParallelFor(streaks, [&](int index, int thread) {
      for (int32_t i = 0; i < streak && !stopped_; ++i) {
        TensorTask task = TaskOf(job, first + int64_t{index} * streak + i, thread);
        task.next_head_follows = i + 1 < streak && job.grid.group == problem.group();
        kernels_.attend_tensors(task);
      }
    });
  }
  return stopped_ ? absl::CancelledError() : absl::OkStatus();
}

}  // namespace sardine::kernels::cpu
