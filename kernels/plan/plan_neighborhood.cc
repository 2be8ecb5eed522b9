// Plans for neighborhood attention. Along each axis, the coordinates are put in order of their
// residue modulo the dilation, which makes every window an interval of places. The grid of places
// is then cut into boxes, since a window meets far fewer boxes than rows.
#include <algorithm>
#include <bit>

#include "base/integers.h"
#include "kernels/plan/plan_builder.h"

namespace sardine::kernels::plan {
namespace {

constexpr int kAxes = 3;
using Point = std::array<int32_t, kAxes>;
using Box = std::array<Range, kAxes>;

template <typename Visit>
void ForEachPoint(const Box& box, Visit visit) {
  for (int32_t a = box[0].begin; a < box[0].end; ++a) {
    for (int32_t b = box[1].begin; b < box[1].end; ++b) {
      for (int32_t c = box[2].begin; c < box[2].end; ++c) {
        if (!visit(Point{a, b, c})) return;
      }
    }
  }
}

// Of member `index` of a residue class of `size`.
Range WindowOf(const NeighborhoodAxis& axis, int32_t index, int32_t size) {
  const int32_t group = index - index % axis.stride;
  if (axis.causal) {
    const int32_t leader = std::min(group + (axis.stride - 1), size - 1);
    return {std::max(leader - axis.kernel + 1, 0), index + 1};
  }
  const int32_t leader = std::min(group + axis.stride / 2, size - 1);
  const int32_t begin = std::clamp(leader - axis.kernel / 2, 0, size - axis.kernel);
  return {begin, begin + axis.kernel};
}

// By place. Neither end of the windows ever falls.
struct AxisPlaces {
  std::vector<int32_t> coordinates;
  std::vector<Range> windows;

  explicit AxisPlaces(const NeighborhoodAxis& axis) {
    for (int32_t residue = 0; residue < axis.dilation; ++residue) {
      const auto first = static_cast<int32_t>(coordinates.size());
      const int32_t size = CeilDiv(axis.extent - residue, axis.dilation);
      for (int32_t index = 0; index < size; ++index) {
        coordinates.push_back(residue + index * axis.dilation);
        windows.push_back(WindowOf(axis, index, size).From(-first));
      }
    }
  }
};

// Powers of two with `volume` as their product. A box that has the window's proportions meets the
// fewest keys beyond it.
Point SidesOf(const std::vector<NeighborhoodAxis>& axes, int32_t volume) {
  Point sides = {1, 1, 1};
  for (; volume > 1; volume /= 2) {
    const auto room = [&](int a) {
      return sides[a] < axes[a].extent ? static_cast<double>(axes[a].kernel) / sides[a] : 0;
    };
    int best = kAxes - 1;
    for (int a = kAxes - 2; a >= 0; --a) best = room(a) > room(best) ? a : best;
    sides[best] *= 2;
  }
  return sides;
}

class NeighborhoodTiles {
 public:
  NeighborhoodTiles(const PlanKey& key, PlanBuilder& builder)
      : key_(key),
        builder_(builder),
        query_sides_(SidesOf(key.pattern.axes, key.tile.queries)),
        key_sides_(SidesOf(key.pattern.axes, key.tile.keys)) {
    for (int a = 0; a < kAxes; ++a) grid_[a] = {0, key.pattern.axes[a].extent};
    key_boxes_ = BoxesCovering(grid_, key_sides_);
  }

  void Build() {
    const int32_t additional = key_.pattern.additional_keys;
    const int64_t boxes = int64_t{key_boxes_[0].end} * key_boxes_[1].end * key_boxes_[2].end;
    const int64_t places = (boxes + CeilDiv(additional, key_.tile.keys)) * key_.tile.keys;
    const int32_t tokens = key_.query_lengths.front();
    // Each order takes a word a place, and an axis's own tables three.
    if (!builder_.Spend(places, 4 * places + 16 * int64_t{tokens})) return;
    for (const NeighborhoodAxis& axis : key_.pattern.axes) axes_.emplace_back(axis);

    std::vector<int32_t>& order = builder_.plan().key_order;
    order.reserve(places);
    ForEachPoint(key_boxes_, [&](const Point& box) {
      ForEachPoint(BoxAt(box, key_sides_), [&](const Point& place) {
        order.push_back(TokenAt(place));
        return true;
      });
      return true;
    });
    for (int32_t i = 0; i < additional; ++i) order.push_back(tokens + i);
    order.resize(places, -1);

    builder_.plan().query_order.reserve(tokens);
    ForEachPoint(BoxesCovering(grid_, query_sides_), [&](const Point& box) {
      return AddQueryBox(BoxAt(box, query_sides_), static_cast<int32_t>(boxes));
    });
  }

 private:
  static Box BoxesCovering(const Box& places, const Point& sides) {
    Box boxes;
    for (int a = 0; a < kAxes; ++a) boxes[a] = TilesCovering(places[a], sides[a]);
    return boxes;
  }

  static Box BoxAt(const Point& box, const Point& sides) {
    Box places;
    for (int a = 0; a < kAxes; ++a) places[a] = {box[a] * sides[a], (box[a] + 1) * sides[a]};
    return places;
  }

  int32_t TokenAt(const Point& place) const {
    int32_t token = 0;
    for (int a = 0; a < kAxes; ++a) {
      if (place[a] >= grid_[a].end) return -1;
      token = token * grid_[a].end + axes_[a].coordinates[place[a]];
    }
    return token;
  }

  // A window's bits are the product of a pattern for each axis, which is a bit at the start of
  // each of the box's slices that it covers.
  uint64_t BitsIn(const Box& box, const Point& query) const {
    uint64_t bits = 1;
    int32_t step = 1;
    for (int a = kAxes - 1; a >= 0; step *= key_sides_[a--]) {
      const Range slices = axes_[a].windows[query[a]].Intersect(box[a]).From(box[a].begin);
      if (slices.empty()) return 0;
      bits *= BitsOf({slices.begin * step, slices.end * step}) &
              kEvery[std::countr_zero<uint32_t>(step)];
    }
    return bits;
  }

  bool AddQueryBox(Box box, int32_t first_additional_tile) {
    Box seen;
    for (int a = 0; a < kAxes; ++a) {
      box[a] = box[a].Intersect(grid_[a]);
      seen[a] = {axes_[a].windows[box[a].begin].begin, axes_[a].windows[box[a].end - 1].end};
    }
    std::vector<int32_t>& order = builder_.plan().query_order;
    const auto first = static_cast<int32_t>(order.size());
    queries_.clear();
    ForEachPoint(box, [&](const Point& place) {
      queries_.push_back(place);
      order.push_back(TokenAt(place));
      return true;
    });
    builder_.StartTile(0, 0, {first, static_cast<int32_t>(order.size())});
    rows_.resize(queries_.size());
    ForEachPoint(BoxesCovering(seen, key_sides_), [&](const Point& at) {
      const Box keys = BoxAt(at, key_sides_);
      for (size_t row = 0; row < rows_.size(); ++row) rows_[row] = BitsIn(keys, queries_[row]);
      builder_.AddCells((at[0] * key_boxes_[1].end + at[1]) * key_boxes_[2].end + at[2], rows_);
      return builder_.Spend(std::ssize(rows_));
    });
    const int32_t whole = key_.pattern.additional_keys / key_.tile.keys;
    builder_.AddRun({first_additional_tile, first_additional_tile + whole}, true);
    std::fill(rows_.begin(), rows_.end(),
              BitsOf({0, key_.pattern.additional_keys % key_.tile.keys}));
    builder_.AddCells(first_additional_tile + whole, rows_);
    return builder_.Spend(std::ssize(rows_));
  }

  // Every bit, every second, every fourth, and so on.
  static constexpr std::array<uint64_t, 7> kEvery = {
      0xFFFFFFFFFFFFFFFF, 0x5555555555555555, 0x1111111111111111, 0x0101010101010101,
      0x0001000100010001, 0x0000000100000001, 0x0000000000000001};

  const PlanKey& key_;
  PlanBuilder& builder_;
  const Point query_sides_;
  const Point key_sides_;
  Box grid_;
  Box key_boxes_;
  std::vector<AxisPlaces> axes_;
  std::vector<Point> queries_;
  std::vector<uint64_t> rows_;
};

}  // namespace

void PlanNeighborhood(const PlanKey& key, PlanBuilder& builder) {
  NeighborhoodTiles(key, builder).Build();
}

}  // namespace sardine::kernels::plan
