// Rows keep their order within an expert's group, so every shard gives a route the same place. No
// bit depends on that place: a product treats all rows alike, and a row's results are added in the
// order of their rank.
#include <algorithm>
#include <bit>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/rank.cuh"
#include "kernels/cuda/row_blocks.cuh"

namespace sardine::kernels::gpu {
namespace {

constexpr int kRowsPerBlock = 4;
constexpr int kMostMarkWords = 8;  // For each expert, with a bit for each row.

struct RoutesArgs {
  Route* routes = nullptr;
  Routing rule;
  const float* bias = nullptr;
  RowCount rows;
  DeviceRows scores;
  RowTiles tiles;
  const float* scales = nullptr;

  __device__ __forceinline__ Route* Of(int row) const {
    return routes + int64_t{row} * rule.chosen;
  }
  bool operator==(const RoutesArgs&) const = default;
};

// Between the rows as they come and the grouped ones, in either direction.
struct MoveArgs {
  RoutesArgs routing;
  DeviceRows from;
  DeviceRows to;

  bool operator==(const MoveArgs&) const = default;
};

// What an expert is ranked by.
__device__ __forceinline__ float KeyOf(const RoutesArgs& args, const float* scores, int expert) {
  const float score = Load(scores + expert);
  if (!args.rule.sigmoid) return score;
  return Sigmoid(score) + (args.bias == nullptr ? 0 : Load(args.bias + expert));
}

// A bit for each group that may be chosen from. A lane ranks one group.
__device__ __forceinline__ uint32_t BestGroups(const RoutesArgs& args, const float* scores) {
  static_assert(kMaxExpertGroups == kWarpSize);
  if (args.rule.groups == 1) return 1;
  const int size = args.scores.width / args.rule.groups;
  Rank own = 0;
  if (Lane() < args.rule.groups) {
    float best = -kInfinity;
    float second = -kInfinity;
    for (int i = 0; i < size; ++i) {
      const float key = KeyOf(args, scores, Lane() * size + i);
      second = fmaxf(second, fminf(best, key));
      best = fmaxf(best, key);
    }
    own = RankOf(args.rule.sigmoid ? best + second : best, Lane());
  }
  uint32_t groups = 0;
  for (int i = 0; i < args.rule.chosen_groups; ++i) {
    const int group = IndexOf(ReduceLanes(own, Better()));
    groups |= 1U << group;
    if (group == Lane()) own = 0;
  }
  return groups;
}

// A warp for each row.
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize)
    RouteKernel(RoutesArgs args, StepData step) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x) * kRowsPerBlock + Warp();
  if (row >= CountOf(args.rows, step)) return;
  const Routing& rule = args.rule;
  const float* scores = args.scores.Row<float>(row);
  const int experts = args.scores.width;
  const uint32_t groups = BestGroups(args, scores);
  Route* routes = args.Of(row);

  // A lane ranks its experts once, and keeps the ranks in shared memory.
  Rank* ranks = As<Rank>(SharedMemory()) + Warp() * experts;
  for (int expert = Lane(); expert < experts; expert += kWarpSize) {
    const bool allowed = (groups >> (expert / (experts / rule.groups)) & 1) != 0;
    Store(ranks + expert, allowed ? RankOf(KeyOf(args, scores, expert), expert) : Rank{0});
  }
  Rank last = ~Rank{0};
  float best = 0;
  float chosen_total = rule.epsilon;
  for (int i = 0; i < rule.chosen; ++i) {
    Rank next = 0;
    for (int expert = Lane(); expert < experts; expert += kWarpSize) {
      const Rank rank = Load(ranks + expert);
      if (i == 0 || rank < last) next = Better()(next, rank);
    }
    last = ReduceLanes(next, Better());
    if (i == 0) best = LogitOf(last);
    const float weight =
        rule.sigmoid ? Sigmoid(Load(scores + IndexOf(last))) : expf(LogitOf(last) - best);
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
  if (!isnan(total) && (rule.renormalize || rule.sigmoid)) {
    total = rule.renormalize ? chosen_total : 1;
  }
  for (int i = Lane(); i < rule.chosen; i += kWarpSize) {
    const float own = args.scales == nullptr ? 1 : Load(args.scales + Load(&routes[i].expert));
    Store(&routes[i].weight, Load(&routes[i].weight) / total * rule.scale * own);
  }
}

constexpr int MarkWords(const RowCount& rows) {
  return rows.most >= 32 * kMostMarkWords ? kMostMarkWords : CeilDiv(rows.most, 32);
}

// Of an expert's marks, which are [word][expert], those for the rows before `row`.
__device__ __forceinline__ int MarksBefore(const uint32_t* marks, int experts, int row) {
  int count = 0;
  for (int first = 0; first < row; first += 32, marks += experts) {
    count += __popc(Load(marks) & (row - first >= 32 ? ~0U : (1U << (row - first)) - 1));
  }
  return count;
}

// Gives each route its place within its expert's group, and adds up the groups' sizes. A row
// chooses an expert at most once, so one bit can mark that. Ends with a barrier.
__device__ __forceinline__ void CountRoutes(const RoutesArgs& args, int rows, int* counts,
                                            uint32_t* marks) {
  const int experts = args.scores.width;
  const int chosen = args.rule.chosen;
  const int words = MarkWords(args.rows);
  for (int first = 0; first < rows; first += 32 * words) {
    Route* routes = args.Of(first);
    const int marked = min(rows - first, 32 * words);
    for (int i = Thread(); i < words * experts; i += Threads()) Store(marks + i, 0U);
    __syncthreads();
    for (int i = Thread(); i < marked * chosen; i += Threads()) {
      const int row = i / chosen;
      atomicOr(marks + row / 32 * experts + Load(&routes[i].expert), 1U << row % 32);
    }
    __syncthreads();
    for (int i = Thread(); i < marked * chosen; i += Threads()) {
      const int expert = Load(&routes[i].expert);
      Store(&routes[i].place,
            Load(counts + expert) + MarksBefore(marks + expert, experts, i / chosen));
    }
    const int more = Thread() < experts ? MarksBefore(marks + Thread(), experts, marked) : 0;
    __syncthreads();
    if (Thread() < experts) Store(counts + Thread(), Load(counts + Thread()) + more);
  }
  __syncthreads();
}

// One block gives each route its place, and cuts each expert's rows into tiles.
__global__ void __launch_bounds__(kMaxExperts) GroupKernel(RoutesArgs args, StepData step) {
  AwaitEarlierKernels();
  const int experts = args.scores.width;
  const int rows = CountOf(args.rows, step);
  const int routes = rows * args.rule.chosen;
  int* counts = As<int>(SharedMemory());
  int* starts = counts + experts;
  if (Thread() < experts) Store(counts + Thread(), 0);
  for (int i = Thread(); i < args.tiles.size; i += Threads()) Store(args.tiles.data + i, {});
  CountRoutes(args, rows, counts, As<uint32_t>(starts + experts));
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
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.routing.rows, step)) return;
  const Route* routes = args.routing.Of(Row());
  for (int column = 2 * Thread(); column < args.to.width; column += 2 * Threads()) {
    const float2 x = LoadPair(args.from, Row(), column);
    for (int i = 0; i < args.routing.rule.chosen; ++i) {
      StorePair(args.to, Load(&routes[i].place), column, x);
    }
  }
}

__global__ void __launch_bounds__(1024) CombineKernel(MoveArgs args, StepData step) {
  AwaitEarlierKernels();
  if (Row() >= CountOf(args.routing.rows, step)) return;
  const Route* routes = args.routing.Of(Row());
  for (int column = 2 * Thread(); column < args.to.width; column += 2 * Threads()) {
    float2 sum = {0, 0};
    for (int i = 0; i < args.routing.rule.chosen; ++i) {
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

// A bucket may be larger than any step.
int MostRoutes(const ExpertsArgs& args) {
  return static_cast<int>(std::min(int64_t{args.rows.most} * args.routing.chosen, args.lists.size));
}

RoutesArgs RoutingOf(const ExpertsArgs& args) {
  const RowTiles tiles = TilesFor(MostRoutes(args), args.scores.width, args.lists.tiles);
  return {args.lists.routes, args.routing, args.bias, args.rows, args.scores, tiles, args.scales};
}

void AddProducts(const std::vector<MatmulArgs>& products, const RowTiles& tiles,
                 int multiprocessors, std::vector<LaunchPtr>& launches) {
  for (MatmulArgs product : products) {
    product.tiles = tiles;
    if (product.order != nullptr) launches.push_back(Reorder(product));
    launches.push_back(Matmul(product, multiprocessors));
  }
}

}  // namespace

std::vector<LaunchPtr> StartExperts(const ExpertsArgs& args, int multiprocessors) {
  const int experts = args.scores.width;
  const RoutesArgs routing = RoutingOf(args);
  const int group_threads =
      std::min(kMaxExperts, RoundUp(std::max(experts, MostRoutes(args) / 4), kWarpSize));
  const int group_bytes = (2 + MarkWords(args.rows)) * experts * int{sizeof(int)};

  std::vector<LaunchPtr> launches;
  launches.push_back(MakeLaunch(RouteKernel,
                                {{CeilDiv(args.rows.most, kRowsPerBlock), 1, 1},
                                 kRowsPerBlock * kWarpSize,
                                 kRowsPerBlock * experts * int{sizeof(Rank)}},
                                routing));
  launches.push_back(MakeLaunch(GroupKernel, {{1, 1, 1}, group_threads, group_bytes}, routing));
  launches.push_back(MakeLaunch(SpreadKernel, RowBlocks(args.rows, args.in.width),
                                MoveArgs{routing, args.in, args.gate_up.front().in}));
  AddProducts(args.gate_up, routing.tiles, multiprocessors, launches);
  return launches;
}

std::vector<LaunchPtr> FinishExperts(const ExpertsArgs& args, int multiprocessors) {
  const RoutesArgs routing = RoutingOf(args);
  std::vector<LaunchPtr> launches;
  AddProducts(args.down, routing.tiles, multiprocessors, launches);
  launches.push_back(MakeLaunch(CombineKernel, RowBlocks(args.rows, args.out.width),
                                MoveArgs{routing, args.down.back().out, args.out}));
  return launches;
}

}  // namespace sardine::kernels::gpu
