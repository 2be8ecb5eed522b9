#include "kernels/cpu/adapter_runner.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/status.h"

namespace sardine::kernels::cpu {
namespace {

constexpr int kMostChunkRows = 4 * kTileRows;
// With down matrices this large, a barrier costs less than idle threads do.
constexpr int64_t kBytesWorthABarrier = 256 << 10;

template <typename T>
T* AtLeast(std::vector<T>& room, int64_t size) {
  if (std::ssize(room) < size) room.resize(size);
  return room.data();
}

}  // namespace

void AdapterRunner::BeginStep(const Batch& batch, int strip_rows) {
  EndStep();
  if (std::ranges::count(batch.adapters, nullptr) == std::ssize(batch.adapters)) return;
  strip_rows_ = strip_rows;
  adapters_.clear();
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    adapters_.insert(adapters_.end(), batch.QueryLength(sequence),
                     static_cast<const PackedAdapter*>(batch.adapters[sequence]));
  }
  order_.resize(batch.rows());
  std::iota(order_.begin(), order_.end(), 0);
  const int each = std::min(kMostChunkRows, CeilDiv(batch.rows(), pool_.threads()));
  for (auto first = order_.begin(); first != order_.end();) {
    const int strip_end = std::min(batch.rows(), RoundUp(*first + 1, strip_rows));
    const PackedAdapter* adapter = adapters_[*first];
    const auto end = std::stable_partition(first, order_.begin() + strip_end,
                                           [&](int32_t row) { return adapters_[row] == adapter; });
    groups_.push_back({adapter, {first, end}});
    for (; first != end; first += std::ssize(chunks_.back().rows)) {
      chunks_.push_back({adapter, {first, first + std::min<int64_t>(each, end - first)}});
    }
  }
}

void AdapterRunner::EndStep() {
  groups_.clear();
  chunks_.clear();
}

bool AdapterRunner::Select(const Matrix& matrix, Rows in, std::span<const Int16Rows> rounded) {
  if (groups_.empty() || matrix.site == kNoSite) return false;
  SARDINE_CHECK(in.count == std::ssize(order_));
  adapted_.clear();
  int ranks = 0;
  int blocks = 0;
  int64_t bytes = 0;
  for (const Group& group : groups_) {
    const PackedSite* site = group.At(matrix.site);
    if (site == nullptr) continue;
    SARDINE_CHECK(site->inputs == matrix.inputs && site->outputs == matrix.outputs);
    adapted_.push_back({site, group.rows});
    ranks = std::max(ranks, site->ranks);
    blocks = std::max(blocks, static_cast<int>(site->low_blocks.size()));
    bytes = std::max(bytes, site->DownBytes());
  }
  if (adapted_.empty()) return false;
  site_ = matrix.site;
  in_ = in;
  rounded_.assign(rounded.begin(), rounded.end());
  rounds_here_ = blocks > 0 && rounded.empty();
  if (rounds_here_) RoundHere();
  const int width = RoundUp(ranks, kMaxLanes);
  low_values_.Resize(in.count, width);
  low_ = {
      {low_values_[0], in.count, width}, AtLeast(low_blocks_, int64_t{in.count} * blocks), blocks};
  most_panels_ = CeilDiv(ranks, kernels_.lanes);
  apart_ = 2 * std::ssize(chunks_) <= pool_.threads() && most_panels_ > 1 &&
           bytes >= kBytesWorthABarrier;
  return true;
}

void AdapterRunner::RoundHere() {
  const int64_t each = CeilDiv(in_.width, kInt16Block);
  Int16Block* blocks = AtLeast(blocks_, each * in_.count);
  float* scales = AtLeast(scales_, each * in_.count);
  Outliers* outliers = AtLeast(outliers_, in_.count);
  for (int first = 0; first < in_.count; first += strip_rows_) {
    rounded_.push_back({blocks + first * each, scales + first * each, outliers + first,
                        std::min(strip_rows_, in_.count - first)});
  }
}

DownTask AdapterRunner::TaskOf(const Group& group) const {
  const int strip = group.rows.front() / strip_rows_;
  const PackedSite* site = group.At(site_);
  return {.site = site,
          .panels = {0, site->panels()},
          .rows = group.rows,
          .in = in_,
          .rounded = site->in_int16 ? rounded_[strip] : Int16Rows(),
          .first_row = strip * strip_rows_,
          .low = low_};
}

void AdapterRunner::Project(const Group& group) const {
  if (group.At(site_) == nullptr) return;
  const DownTask task = TaskOf(group);
  if (rounds_here_ && task.site->in_int16) {
    for (const int32_t row : group.rows) {
      kernels_.round_int16_inputs({in_[row], in_[row] + in_.width}, task.rounded,
                                  row - task.first_row);
    }
  }
  if (apart_) return;
  kernels_.project_down(task);
  kernels_.round_low(task);
}

void AdapterRunner::ForEachRow(RowWork work) {
  pool_.ParallelForInShares(static_cast<int>(chunks_.size()), [&](int task, int thread) {
    for (const int32_t row : chunks_[task].rows) work(row, thread);
    Project(chunks_[task]);
  });
}

void AdapterRunner::ProjectRow(int row) const { Project({adapters_[row], {&row, 1}}); }

void AdapterRunner::FinishProjecting() {
  if (!apart_) return;
  const int tasks = static_cast<int>(chunks_.size()) * most_panels_;
  pool_.ParallelForInShares(tasks, [&](int index, int /*thread*/) {
    const Group& chunk = chunks_[index / most_panels_];
    if (chunk.At(site_) == nullptr) return;
    DownTask task = TaskOf(chunk);
    task.panels = task.panels.Intersect({index % most_panels_, index % most_panels_ + 1});
    kernels_.project_down(task);
  });
  for (const Group& group : groups_) {
    if (group.At(site_) != nullptr) kernels_.round_low(TaskOf(group));
  }
}

void AdapterRunner::Attach(MatmulTask& task, int thread) {
  const auto strip_of = [&](const AdaptedRows& own) { return own.rows.front() / strip_rows_; };
  task.adapted = adapted_;
  if (in_.count > strip_rows_) {
    task.adapted = std::ranges::equal_range(adapted_, task.first_row / strip_rows_, {}, strip_of);
  }
  task.low = &low_;
  task.fetches = &fetches_[thread];
  task.fetches->Clear();
  const int shift = std::countr_zero(static_cast<unsigned>(kernels_.lanes));
  for (const auto& [site, rows] : task.adapted) {
    for (const PackedTerm& term : site->terms) {
      const Range outputs = term.OutputsIn(*task.matrix, task.panels);
      if (outputs.empty()) continue;
      const Range vectors = {outputs.begin >> shift, ((outputs.end - 1) >> shift) + 1};
      const int64_t bytes = site->VectorBytes(term);
      task.fetches->Add(term.up + (vectors.begin - (term.outputs.begin >> shift)) * bytes,
                        vectors.size() * bytes);
    }
  }
}

}  // namespace sardine::kernels::cpu
