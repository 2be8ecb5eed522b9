#include "kernels/attention/mask_matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "base/integers.h"
#include "base/status.h"
#include "kernels/dtype.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::attention {
namespace {

// Reads the matrix out of a plan, as a kernel would.
class RowWalk {
 public:
  // `plane` counts [matrices, heads]. The columns of a row rise and do not overlap.
  using Visit = absl::FunctionRef<void(int64_t plane, int32_t row, Range columns)>;

  RowWalk(const MaskMatrix& matrix, plan::Problem problem)
      : pack_(matrix.pack), limits_(matrix.limits.plan), problem_(std::move(problem)) {
    problem_.key.tile = {64, kKeys};
  }

  plan::Shape shape() const {
    const plan::MaskPattern& pattern = problem_.key.pattern;
    if (pack_ != nullptr) return {pack_->rows(), pattern.heads, pack_->width(), pack_->width()};
    const plan::Placement& placement = problem_.placement;
    return {1, pattern.heads, placement.query_rows,
            placement.key_rows + placement.count() * pattern.additional_keys};
  }

  absl::Status Run(Visit visit) {
    ASSIGN_OR_RETURN(plan_, plan::MakePlan(problem_.key, limits_));
    if (pack_ != nullptr) indices_ = pack_->Indices();
    const int32_t heads = problem_.key.pattern.heads;
    const plan::TaskGrid grid = plan::GridOf(problem_, plan_, problem_.heads / heads);
    for (int64_t task = 0; task < grid.size(); ++task) {
      const plan::QueryTile& tile = plan_.tiles[grid.TileOf(task)];
      sequence_ = grid.SequenceOf(task, tile);
      for (int32_t place = tile.queries.begin; place < tile.queries.end; ++place) {
        FindColumns(tile, place);
        if (++steps_ > limits_.steps) {
          return Exhausted("the mask takes more than the limit of ", limits_.steps,
                           " steps to export; a step is a run of visible keys");
        }
        const int32_t row = rows().first_query + plan_.QueryAt(place);
        const int64_t matrix = pack_ == nullptr ? 0 : indices_[row] / pack_->width();
        Emit(matrix * heads + tile.head, Padded(row), visit);
      }
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int32_t kKeys = 64;

  const plan::SequenceRows& rows() const { return problem_.placement.sequences[sequence_]; }
  int32_t Padded(int32_t row) const {
    return pack_ == nullptr ? row : indices_[row] % pack_->width();
  }

  void FindColumns(const plan::QueryTile& tile, int32_t place) {
    columns_.clear();
    if (problem_.key.pattern.empty()) {
      return AddPlaces(
          problem_.key.mask.Visible(problem_.OffsetOf(sequence_) + place, rows().keys));
    }
    for (const plan::KeyRun& run : plan_.RunsOf(tile)) {
      if (run.full) AddPlaces({run.tiles.begin * kKeys, run.tiles.end * kKeys});
      for (int32_t at = run.tiles.begin; !run.full && at < run.tiles.end; ++at, ++steps_) {
        const int64_t word = run.CellsOf(at, tile.queries.size()) + 1 + place - tile.queries.begin;
        ForEachRunOfBits(plan_.cells[word], [&](Range bits) { AddPlaces(bits.From(-at * kKeys)); });
      }
    }
  }

  void AddPlaces(Range places) {
    if (places.empty()) return;
    const auto column = [&](int32_t place) {
      return Padded(problem_.KeyRow(sequence_, plan_.KeyAt(place)));
    };
    // Unless they are paged or boxed, keys rise with their places.
    const bool rise = problem_.placement.page_size == 0 && plan_.key_order.empty();
    const bool whole = rise && column(places.end - 1) - column(places.begin) == places.size() - 1;
    const int32_t step = whole ? places.size() : 1;
    for (int32_t place = places.begin; place < places.end && ++steps_ <= limits_.steps;
         place += step) {
      const int32_t first = column(place);
      if (columns_.empty() || columns_.back().end != first) columns_.push_back({first, first});
      columns_.back().end += step;
    }
  }

  // A page may be in a table twice.
  void Emit(int64_t plane, int32_t row, Visit visit) {
    std::sort(columns_.begin(), columns_.end(), [](Range a, Range b) { return a.begin < b.begin; });
    int32_t done = 0;
    for (const Range columns : columns_) {
      if (columns.end > done) visit(plane, row, {std::max(done, columns.begin), columns.end});
      done = std::max(done, columns.end);
    }
  }

  const Pack* const pack_;
  const plan::PlanLimits limits_;
  plan::Problem problem_;
  plan::Plan plan_;
  std::vector<int32_t> indices_;
  std::vector<Range> columns_;
  int32_t sequence_ = 0;
  int64_t steps_ = 0;
};

// Writes the tiles for which `listed` holds and then the others, and counts the first kind.
template <typename Listed>
void AddList(std::span<const int64_t> cells, Listed listed, std::vector<int32_t>& counts,
             std::vector<int32_t>& indices) {
  const auto row = indices.insert(indices.end(), cells.size(), 0);
  std::iota(row, indices.end(), 0);
  const auto end =
      std::stable_partition(row, indices.end(), [&](int32_t tile) { return listed(cells[tile]); });
  counts.push_back(static_cast<int32_t>(end - row));
}

AttentionInputs InputsOf(const Pack& pack, const Mask& mask) {
  const plan::Shape& dense = mask.dense.shape;
  const int64_t heads = std::max<int64_t>(dense.size() < 3 ? 1 : dense[dense.size() - 3],
                                          mask.tiles ? mask.tiles->shape[1] : 1);
  const Tensor shape_only = {.shape = {pack.tokens(), std::max<int64_t>(heads, 1), 1}};
  return {shape_only, shape_only, shape_only, {.cu_seqlens_q = pack.cu_seqlens()}, mask};
}

absl::StatusOr<RowWalk> WalkOf(const MaskMatrix& matrix) {
  ASSIGN_OR_RETURN(plan::Problem problem,
                   plan::MakeProblem(matrix.inputs, plan::Check::kShapesAndMask));
  SARDINE_CHECK(matrix.pack == nullptr || problem.key.pattern.additional_keys == 0);
  return RowWalk(matrix, std::move(problem));
}

}  // namespace

absl::StatusOr<HostTensor> ExportDense(const MaskMatrix& matrix, DType dtype) {
  RETURN_IF_ERROR(plan::CheckType(
      "the dense mask", dtype, std::array{DType::kBool, DType::kF32, DType::kF16, DType::kBf16}));
  ASSIGN_OR_RETURN(RowWalk walk, WalkOf(matrix));
  const plan::Shape shape = walk.shape();
  ASSIGN_OR_RETURN(HostTensor dense,
                   plan::Zeros("the dense mask", dtype, shape, matrix.limits.result_bytes));
  const int size = SizeOf(dtype);
  if (dtype != DType::kBool) {
    constexpr float kHidden = -INFINITY;
    std::array<std::byte, sizeof(float)> hidden;
    Narrow(&kHidden, 1, dtype, hidden.data());
    for (size_t i = 0; i < dense.data.size(); ++i) dense.data[i] = hidden[i & (size - 1)];
  }
  RETURN_IF_ERROR(walk.Run([&](int64_t plane, int32_t row, Range columns) {
    const int64_t first = (plane * shape[2] + row) * shape[3] + columns.begin;
    std::memset(&dense.data[first * size], dtype == DType::kBool ? 1 : 0,
                int64_t{columns.size()} * size);
  }));
  return dense;
}

absl::StatusOr<TileLists> ExportTiles(const MaskMatrix& matrix, plan::TileShape tile) {
  if (tile.queries < 1 || tile.keys < 1) {
    return Invalid("tile_queries and tile_keys must be above 0, not ", tile.queries, " and ",
                   tile.keys);
  }
  ASSIGN_OR_RETURN(RowWalk walk, WalkOf(matrix));
  plan::Shape shape = walk.shape();
  shape[2] = CeilDiv<int64_t>(shape[2], tile.queries);
  shape[3] = CeilDiv<int64_t>(shape[3], tile.keys);
  RETURN_IF_ERROR(plan::CheckShape("the tile lists", shape));
  // A tile row holds the differences between its tiles' counts of cells, with two to spare.
  const int64_t pitch = shape[3] + 2;
  const int64_t tile_rows = plan::ElementsOf(std::span(shape).first(3));
  const int64_t max_bytes = std::min(matrix.limits.result_bytes, matrix.limits.plan.bytes);
  if (tile_rows * pitch * 8 > max_bytes) {
    return Exhausted("tile lists of shape ", plan::ShapeText(shape), " are past the limit of ",
                     max_bytes, " bytes; use larger tiles");
  }
  std::vector<int64_t> cells(tile_rows * pitch);
  RETURN_IF_ERROR(walk.Run([&](int64_t plane, int32_t row, Range columns) {
    int64_t* changes = &cells[(plane * shape[2] + row / tile.queries) * pitch];
    for (const auto& [column, sign] : {std::pair(columns.begin, 1), std::pair(columns.end, -1)}) {
      changes[column / tile.keys] += sign * (tile.keys - column % tile.keys);
      changes[column / tile.keys + 1] += sign * (column % tile.keys);
    }
  }));
  TileLists lists = {tile.queries, tile.keys};
  std::copy(shape.begin(), shape.end(), lists.shape.begin());
  const int64_t all = int64_t{tile.queries} * tile.keys;
  for (int64_t index = 0; index < tile_rows; ++index) {
    const std::span<int64_t> row(&cells[index * pitch], shape[3]);
    std::partial_sum(row.begin(), row.end(), row.begin());
    const auto partial = [&](int64_t count) { return count > 0 && count < all; };
    const auto full = [&](int64_t count) { return count == all; };
    AddList(row, partial, lists.kv_num_blocks, lists.kv_indices);
    AddList(row, full, lists.full_kv_num_blocks, lists.full_kv_indices);
  }
  return lists;
}

}  // namespace sardine::kernels::attention

namespace sardine {

absl::StatusOr<HostTensor> ExportDense(const Pack& pack, const Mask& mask, DType dtype) {
  return ExportDense(
      kernels::attention::MaskMatrix{kernels::attention::InputsOf(pack, mask), &pack}, dtype);
}

absl::StatusOr<HostTensor> ExportDense(const AttentionInputs& inputs, DType dtype) {
  return ExportDense(kernels::attention::MaskMatrix{inputs}, dtype);
}

absl::StatusOr<TileLists> ExportTiles(const Pack& pack, const Mask& mask, int32_t tile_queries,
                                      int32_t tile_keys) {
  return ExportTiles(
      kernels::attention::MaskMatrix{kernels::attention::InputsOf(pack, mask), &pack},
      {tile_queries, tile_keys});
}

absl::StatusOr<TileLists> ExportTiles(const AttentionInputs& inputs, int32_t tile_queries,
                                      int32_t tile_keys) {
  return ExportTiles(kernels::attention::MaskMatrix{inputs}, {tile_queries, tile_keys});
}

}  // namespace sardine
