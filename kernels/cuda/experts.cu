// A row's place within its expert's group depends on the order of atomics, but no bit depends on
// its place: a product treats all rows alike, and a row's results are added in the order of their
// rank.
#include <algorithm>
#include <bit>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/rank.cuh"
#include "kernels/cuda/row_blocks.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kRowsPerBlock = 4;

struct RoutesArgs {
  Route* routes = nullptr;
  int32_t chosen = 1;
  RowCount rows;
  DeviceRows scores;
  bool renormalize = false;
  RowTiles tiles;

  __device__ __forceinline__ Route* Of(int row) const { return routes + int64_t{row} * chosen; }
  bool operator==(const RoutesArgs&) const = default;
};

// Between the rows as they come and the grouped ones, in either direction.
struct MoveArgs {
  RoutesArgs routing;
  DeviceRows from;
  DeviceRows to;

  bool operator==(const MoveArgs&) const = default;
};

// A warp for each row.
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize)
    RouteKernel(RoutesArgs args, StepData step) {
  const int row = static_cast<int>(blockIdx.x) * kRowsPerBlock + Warp();
  if (row >= CountOf(args.rows, step)) return;
  const float* scores = args.scores.Row<float>(row);
  const int experts = args.scores.width;
  Route* routes = args.Of(row);

  Rank last = ~Rank{0};
  float best = 0;
  float chosen_total = 0;
  for (int i = 0; i < args.chosen; ++i) {
    Rank next = 0;
    for (int expert = Lane(); expert < experts; expert += kWarpSize) {
      const Rank rank = RankOf(Load(scores + expert), expert);
      if (i == 0 || rank < last) next = Better()(next, rank);
    }
    last = ReduceLanes(next, Better());
    if (i == 0) best = LogitOf(last);
    const float weight = expf(LogitOf(last) - best);
    chosen_total += weight;
    if (i % kWarpSize == Lane()) Store(routes + i, {IndexOf(last), weight, 0});
  }

  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  float total = 0;
  for (int expert = Lane(); expert < experts; expert += kWarpSize) {
    const float score = Load(scores + expert);
    total += isfinite(score) ? expf(score - best) : kNan;
  }
  total = ReduceLanes(total, Plus());
  if (args.renormalize && !isnan(total)) total = chosen_total;
  for (int i = Lane(); i < args.chosen; i += kWarpSize) {
    Store(&routes[i].weight, Load(&routes[i].weight) / total);
  }
}

// One block gives each route its place, and cuts each expert's rows into tiles.
__global__ void __launch_bounds__(kMaxExperts) GroupKernel(RoutesArgs args, StepData step) {
  const int experts = args.scores.width;
  const int routes = CountOf(args.rows, step) * args.chosen;
  int* counts = As<int>(SharedMemory());
  int* starts = counts + experts;
  if (Thread() < experts) Store(counts + Thread(), 0);
  for (int i = Thread(); i < args.tiles.size; i += Threads()) Store(args.tiles.data + i, {});
  __syncthreads();
  for (int i = Thread(); i < routes; i += Threads()) {
    Store(&args.routes[i].place, atomicAdd(counts + Load(&args.routes[i].expert), 1));
  }
  __syncthreads();
  if (Thread() < experts) {
    int start = 0;
    RowTile* tile = args.tiles.data;
    for (int earlier = 0; earlier < Thread(); ++earlier) {
      const int count = Load(counts + earlier);
      start += count;
      tile += CeilDiv(count, args.tiles.rows);
    }
    Store(starts + Thread(), start);
    const Range group = {start, start + Load(counts + Thread())};
    for (int first = group.begin; first < group.end; first += args.tiles.rows) {
      Store(tile++, {Thread(), group.Intersect({first, first + args.tiles.rows})});
    }
  }
  __syncthreads();
  for (int i = Thread(); i < routes; i += Threads()) {
    const Route route = Load(args.routes + i);
    Store(&args.routes[i].place, Load(starts + route.expert) + route.place);
  }
}

__global__ void __launch_bounds__(1024) SpreadKernel(MoveArgs args, StepData step) {
  if (Row() >= CountOf(args.routing.rows, step)) return;
  const Route* routes = args.routing.Of(Row());
  for (int column = 2 * Thread(); column < args.to.width; column += 2 * Threads()) {
    const float2 x = LoadPair(args.from, Row(), column);
    for (int i = 0; i < args.routing.chosen; ++i) {
      StorePair(args.to, Load(&routes[i].place), column, x);
    }
  }
}

__global__ void __launch_bounds__(1024) CombineKernel(MoveArgs args, StepData step) {
  if (Row() >= CountOf(args.routing.rows, step)) return;
  const Route* routes = args.routing.Of(Row());
  for (int column = 2 * Thread(); column < args.to.width; column += 2 * Threads()) {
    float2 sum = {0, 0};
    for (int i = 0; i < args.routing.chosen; ++i) {
      const Route route = Load(routes + i);
      const float2 x = LoadPair(args.from, route.place, column);
      sum = {fmaf(route.weight, x.x, sum.x), fmaf(route.weight, x.y, sum.y)};
    }
    StorePair(args.to, Row(), column, sum);
  }
}

// The smallest tile that holds an expert's mean share. At worst, each expert that is used at all
// has one row in its last tile.
RowTiles TilesFor(int routes, int experts, RowTile* list) {
  const auto share =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(CeilDiv(routes, experts))));
  const int rows = std::clamp(share, kFewestTileRows, kMostTileRows);
  const int used = std::min(routes, experts);
  return {list, used + (routes - used) / rows, rows};
}

}  // namespace

std::vector<LaunchPtr> MixExperts(const ExpertsArgs& args, int multiprocessors) {
  const int experts = args.scores.width;
  // A bucket may be larger than any step.
  const auto routes =
      static_cast<int>(std::min(int64_t{args.rows.most} * args.chosen, args.lists.size));
  const RowTiles tiles = TilesFor(routes, experts, args.lists.tiles);
  const RoutesArgs routing = {args.lists.routes, args.chosen,      args.rows,
                              args.scores,       args.renormalize, tiles};
  const int group_threads =
      std::min(kMaxExperts, RoundUp(std::max(experts, routes / 4), kWarpSize));
  const int group_bytes = 2 * experts * int{sizeof(int)};

  std::vector<LaunchPtr> launches;
  launches.push_back(MakeLaunch(
      RouteKernel, {{CeilDiv(args.rows.most, kRowsPerBlock), 1, 1}, kRowsPerBlock * kWarpSize},
      routing));
  launches.push_back(MakeLaunch(GroupKernel, {{1, 1, 1}, group_threads, group_bytes}, routing));
  launches.push_back(MakeLaunch(SpreadKernel, RowBlocks(args.rows, args.in.width),
                                MoveArgs{routing, args.in, args.products.front().in}));
  for (MatmulArgs product : args.products) {
    product.tiles = tiles;
    if (product.order != nullptr) launches.push_back(Reorder(product));
    launches.push_back(Matmul(product, multiprocessors));
  }
  launches.push_back(MakeLaunch(CombineKernel, RowBlocks(args.rows, args.out.width),
                                MoveArgs{routing, args.products.back().out, args.out}));
  return launches;
}

}  // namespace sardine::kernels::gpu
