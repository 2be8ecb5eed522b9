#include "kernels/cpu/adapter_runner.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"

namespace sardine::kernels::cpu {
namespace {

constexpr int kMostChunkRows = 4 * kTileRows;
// With down matrices this large, a barrier costs less than idle threads do.
constexpr int64_t kBytesWorthABarrier = 256 << 10;

}  // namespace

void AdapterRunner::BeginStep(const Batch& batch) {
  EndStep();
  if (std::ranges::count(batch.adapters, nullptr) == std::ssize(batch.adapters)) return;
  group_of_.resize(batch.rows());
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    if (batch.QueryLength(sequence) == 0) continue;
    const auto* adapter = static_cast<const PackedAdapter*>(batch.adapters[sequence]);
    const auto group =
        static_cast<int>(std::ranges::find(groups_, adapter, &Group::adapter) - groups_.begin());
    if (group == std::ssize(groups_)) groups_.push_back({adapter});
    std::fill_n(&group_of_[batch.cu_seqlens[sequence]], batch.QueryLength(sequence), group);
  }
  const auto group_of = [&](int32_t row) { return group_of_[row]; };
  order_.resize(batch.rows());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, group_of);
  const int each = std::min(kMostChunkRows, CeilDiv(batch.rows(), pool_.threads()));
  for (int group = 0; group < std::ssize(groups_); ++group) {
    std::span<const int32_t> rows = groups_[group].rows =
        std::ranges::equal_range(order_, group, {}, group_of);
    for (; !rows.empty(); rows = rows.subspan(chunks_.back().rows.size())) {
      chunks_.push_back({group, rows.first(std::min<size_t>(each, rows.size()))});
    }
  }
}

void AdapterRunner::EndStep() {
  groups_.clear();
  chunks_.clear();
  site_ = kNoSite;
}

bool AdapterRunner::Select(const Matrix& matrix, Rows in, int block_rows) {
  if (groups_.empty() || matrix.site == kNoSite) return false;
  SARDINE_CHECK(in.count == std::ssize(order_));
  int ranks = 0;
  int64_t bytes = 0;
  for (int group = 0; group < std::ssize(groups_); ++group) {
    const PackedSite* site = SiteOf(group, matrix.site);
    if (site == nullptr) continue;
    SARDINE_CHECK(site->inputs == matrix.inputs && site->outputs == matrix.outputs);
    ranks = std::max(ranks, site->ranks);
    bytes = std::max(bytes, site->DownBytes());
  }
  if (ranks == 0) return false;
  if (matrix.site >= std::ssize(next_sites_)) next_sites_.resize(matrix.site + 1, kNoSite);
  if (site_ != kNoSite) next_sites_[site_] = matrix.site;
  site_ = matrix.site;
  in_ = in;
  const int width = RoundUp(ranks, kMaxLanes);
  low_room_.Resize(in.count, width);
  low_ = {low_room_[0], in.count, width};
  most_panels_ = CeilDiv(ranks, kernels_.lanes);
  apart_ = 2 * std::ssize(chunks_) <= pool_.threads() && most_panels_ > 1 &&
           bytes >= kBytesWorthABarrier;
  ListBlocks(block_rows);
  return true;
}

void AdapterRunner::ListBlocks(int block_rows) {
  block_rows_ = block_rows;
  adapted_.clear();
  block_starts_.assign(1, 0);
  for (int first = 0; first < in_.count; first += block_rows) {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      const std::span<const int32_t> all = groups_[group].rows;
      const std::span<const int32_t> rows(std::ranges::lower_bound(all, first),
                                          std::ranges::lower_bound(all, first + block_rows));
      const PackedSite* site = SiteOf(group, site_);
      if (site != nullptr && !rows.empty()) adapted_.push_back({site, rows});
    }
    block_starts_.push_back(adapted_.size());
  }
}

void AdapterRunner::Project(int group, std::span<const int32_t> rows, Range panels) const {
  const PackedSite* site = SiteOf(group, site_);
  if (site == nullptr) return;
  kernels_.project_down({site, panels.Intersect({0, site->panels()}), in_, rows, low_});
}

void AdapterRunner::ForEachRow(RowWork work) {
  pool_.ParallelForInShares(static_cast<int>(chunks_.size()), [&](int task, int thread) {
    const auto [group, rows] = chunks_[task];
    for (const int32_t row : rows) work(row, thread);
    if (!apart_) Project(group, rows, {0, most_panels_});
  });
}

void AdapterRunner::ProjectRow(int row) const {
  if (!apart_) Project(group_of_[row], {&row, 1}, {0, most_panels_});
}

void AdapterRunner::FinishProjecting() {
  if (!apart_) return;
  const int tasks = static_cast<int>(chunks_.size()) * most_panels_;
  pool_.ParallelForInShares(tasks, [&](int task, int /*thread*/) {
    const auto [group, rows] = chunks_[task / most_panels_];
    Project(group, rows, {task % most_panels_, task % most_panels_ + 1});
  });
}

void AdapterRunner::Attach(MatmulTask& task, Range share, int panels, int thread) {
  const int block = task.first_row / block_rows_;
  task.adapted = std::span(adapted_).first(block_starts_[block + 1]).subspan(block_starts_[block]);
  task.low = low_;
  FetchList& list = fetches_[thread];
  task.fetches = &list;
  list.Clear();
  for (const auto& [site, rows] : task.adapted) {
    for (const PackedTerm& term : site->terms) {
      const Range outputs = term.OutputsIn(*task.matrix, task.panels);
      if (outputs.empty()) continue;
      list.Add(site->UpAt(term, outputs.begin),
               site->UpAt(term, outputs.end - 1) + site->VectorBytes(term));
    }
  }
  if (block_starts_.size() == 2) FetchNextDowns(share, panels, list);
}

// Threads have shares of the chunks as they have of the panels. So each fetches, near enough, what
// it will read itself.
void AdapterRunner::FetchNextDowns(Range share, int panels, FetchList& list) const {
  const int next = next_sites_[site_];
  if (next == kNoSite) return;
  // In units of which a group has `panels`.
  const auto groups = static_cast<int>(groups_.size());
  const Range units = {share.begin * groups, share.end * groups};
  for (int group = units.begin / panels; group * panels < units.end; ++group) {
    const PackedSite* site = SiteOf(group, next);
    if (site == nullptr) continue;
    const Range own = units.From(group * panels).Intersect({0, panels});
    const int64_t lines = CeilDiv(site->DownBytes(), kCacheLine);
    list.Add(site->down + lines * own.begin / panels * kCacheLine,
             site->down + lines * own.end / panels * kCacheLine);
  }
}

}  // namespace sardine::kernels::cpu
