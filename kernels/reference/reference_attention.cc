#include "kernels/reference/reference_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "kernels/dtype.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::reference {
namespace {

struct Cell {
  int32_t sequence;
  int32_t head;
  int32_t query;
  int32_t key;
};

bool InWindow(const NeighborhoodAxis& axis, int32_t query, int32_t key) {
  const int32_t residue = query % axis.dilation;
  const int32_t index = query / axis.dilation;
  const int32_t size = (axis.extent - residue + axis.dilation - 1) / axis.dilation;
  const int32_t lead = axis.causal ? axis.stride - 1 : axis.stride / 2;
  const int32_t leader = std::min(index / axis.stride * axis.stride + lead, size - 1);
  const int32_t low = axis.causal ? leader - axis.kernel + 1
                                  : std::clamp(leader - axis.kernel / 2, 0, size - axis.kernel);
  const int32_t high = axis.causal ? index : low + axis.kernel - 1;
  return key % axis.dilation == residue && low <= key / axis.dilation &&
         key / axis.dilation <= high;
}

bool InNeighborhood(const plan::Problem& problem, Cell cell) {
  if (cell.key >= problem.placement.sequences[cell.sequence].keys) return true;
  const std::vector<NeighborhoodAxis>& axes = problem.key.pattern.axes;
  for (size_t a = axes.size(); a-- > 0;) {
    const int32_t extent = axes[a].extent;
    if (!InWindow(axes[a], cell.query % extent, cell.key % extent)) return false;
    cell.query /= extent;
    cell.key /= extent;
  }
  return true;
}

bool InDense(const Tensor& dense, Cell cell) {
  if (dense.absent()) return true;
  const std::array at = {cell.sequence, cell.head, cell.query, cell.key};
  int64_t index = 0;
  for (size_t axis = 0; axis < dense.shape.size(); ++axis) {
    const int64_t size = dense.shape[axis];
    index = index * size + (size == 1 ? 0 : at[at.size() - dense.shape.size() + axis]);
  }
  return dense.data[index] != std::byte{0};
}

bool InList(const TileLists& lists, const std::vector<int32_t>& counts,
            const std::vector<int32_t>& indices, Cell cell) {
  if (counts.empty()) return false;
  const int64_t row = plan::BroadcastRow({lists.shape[0], lists.shape[1], lists.shape[2]},
                                         cell.sequence, cell.head, cell.query / lists.tile_queries);
  const auto first = indices.begin() + row * lists.shape[3];
  return std::count(first, first + counts[row], cell.key / lists.tile_keys) > 0;
}

bool Sees(const plan::Problem& problem, Cell cell) {
  if (problem.is_neighborhood()) return InNeighborhood(problem, cell);
  const Mask& mask = problem.inputs->mask;
  const int64_t p = problem.OffsetOf(cell.sequence) + cell.query;
  const int64_t j = cell.key;
  if (mask.causal != Causal::kNone && j > p) return false;
  if (mask.right && j > p + *mask.right) return false;
  const bool too_far =
      (mask.left && j < p - *mask.left) || (mask.window > 0 && j <= p - mask.window);
  if (too_far && j >= mask.sink_tokens) return false;
  if (mask.chunk > 0 && (p < 0 || j / mask.chunk != p / mask.chunk)) return false;
  if (!mask.tiles) return InDense(mask.dense, cell);
  const TileLists& lists = *mask.tiles;
  return InList(lists, lists.full_kv_num_blocks, lists.full_kv_indices, cell) ||
         (InList(lists, lists.kv_num_blocks, lists.kv_indices, cell) && InDense(mask.dense, cell));
}

class RowAttention {
 public:
  explicit RowAttention(const plan::Problem& problem)
      : problem_(problem), in_(*problem.inputs), terms_(problem.terms) {}

  void Start(Cell row) {
    kv_head_ = row.head / problem_.group();
    const int64_t q_row = problem_.placement.sequences[row.sequence].first_query + row.query;
    Read(problem_.q.At(q_row, row.head), problem_.head_dim, query_);
    // The sink is a key with no value.
    largest_ = terms_.sinks.Or(-INFINITY, row.sequence, row.head);
    sum_ = largest_ == -INFINITY ? 0 : 1;
    values_.assign(problem_.value_dim, 0);
  }

  void Add(Cell cell) {
    ReadKv(problem_.k, problem_.additional_k, problem_.head_dim, cell);
    const double logit = Logit(cell);
    if (logit == -INFINITY) return;
    const double largest = std::max(largest_, logit);
    const double rescale = std::exp(largest_ - largest);
    double weight = std::exp(logit - largest);
    largest_ = largest;
    sum_ = sum_ * rescale + weight;
    const plan::DropoutDraws& draws = terms_.dropout;
    if (draws.threshold > 0 &&
        !draws.Keeps(draws.BlockOf(cell.sequence, cell.head, cell.query, cell.key), cell.key)) {
      weight = 0;
    }
    weight *= terms_.v_scale.Or(1, cell.sequence, kv_head_) / (1.0 - in_.dropout.rate);
    ReadKv(problem_.v, problem_.additional_v, problem_.value_dim, cell);
    for (size_t d = 0; d < values_.size(); ++d)
      values_[d] = values_[d] * rescale + weight * row_[d];
  }

  void Write(int64_t index, const MutableTensor& output, const MutableTensor& lse) {
    row_.clear();
    for (const double value : values_) row_.push_back(sum_ == 0 ? 0 : value / sum_);
    Narrow(row_.data(), std::ssize(row_), output.dtype,
           &output.data[index * std::ssize(row_) * SizeOf(output.dtype)]);
    if (!lse.absent()) reinterpret_cast<float*>(lse.data.data())[index] = largest_ + std::log(sum_);
  }

 private:
  void Read(const std::byte* head, int32_t size, std::vector<float>& to) const {
    to.resize(size);
    Widen(in_.q.dtype, head, size, to.data());
  }

  void ReadKv(const plan::Operand& own, const plan::Operand& additional, int32_t size, Cell cell) {
    const int64_t row = problem_.KeyRow(cell.sequence, cell.key);
    const int64_t past = row - problem_.placement.key_rows;
    Read(past < 0 ? own.At(row, kv_head_) : additional.At(past, kv_head_), size, row_);
  }

  double Logit(Cell cell) const {
    double z = 0;
    for (size_t d = 0; d < query_.size(); ++d) z += double{query_[d]} * row_[d];
    z = z * terms_.scale * terms_.q_scale.Or(1, cell.sequence, kv_head_) *
        terms_.k_scale.Or(1, cell.sequence, kv_head_);
    if (terms_.softcap > 0) z = terms_.softcap * std::tanh(z / terms_.softcap);
    if (const plan::Bias& bias = terms_.bias; bias.data != nullptr) {
      float value = 0;
      Widen(bias.dtype, bias.Row(cell.sequence, cell.head, cell.query) + cell.key * bias.key_stride,
            1, &value);
      z += value;
    }
    const double position = problem_.OffsetOf(cell.sequence) + cell.query;
    return z - terms_.slopes.Or(0, cell.sequence, cell.head) * std::abs(position - cell.key);
  }

  const plan::Problem& problem_;
  const AttentionInputs& in_;
  const plan::Terms& terms_;
  int32_t kv_head_ = 0;
  std::vector<float> query_;
  std::vector<float> row_;
  std::vector<double> values_;
  double largest_ = 0;
  double sum_ = 0;
};

}  // namespace

absl::Status ReferenceAttention(const plan::Problem& problem, const MutableTensor& output,
                                const MutableTensor& lse, const Proceed& proceed) {
  plan::FillUnusedRows(problem, output, lse);
  RowAttention row(problem);
  for (int32_t b = 0; b < problem.placement.count(); ++b) {
    const plan::SequenceRows& rows = problem.placement.sequences[b];
    for (int64_t index = 0; index < int64_t{rows.queries} * problem.heads; ++index) {
      Cell cell = {b, static_cast<int32_t>(index % problem.heads),
                   static_cast<int32_t>(index / problem.heads), 0};
      row.Start(cell);
      for (; cell.key < problem.KeysOf(b); ++cell.key) {
        if (cell.key % 64 == 0 && proceed && !proceed()) return absl::CancelledError();
        if (Sees(problem, cell)) row.Add(cell);
      }
      row.Write(int64_t{rows.first_query} * problem.heads + index, output, lse);
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine::kernels::reference
