// How the CPU backend divides a step among threads and NUMA nodes, on made-up machines.
#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <latch>
#include <map>
#include <mutex>
#include <numeric>
#include <random>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/work_split.h"
#include "tests/kernels/backend_fixture.h"
#include "tests/support/made_up_machines.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels {
namespace {

struct SplitSegment {
  int units = 0;
  int cost_each = 0;
};

// For each unit of the segments, the thread whose share has it.
std::vector<int> OwnersOfUnits(std::span<const SplitSegment> segments, int threads, int run) {
  cpu::WorkSplit split;
  std::vector<int> starts = {0};
  for (const auto [units, cost_each] : segments) {
    split.Add(units, cost_each);
    starts.push_back(starts.back() + units);
  }
  const int tasks = split.Cut(threads, run);
  EXPECT_LE(tasks, starts.back());
  std::vector<int> owners;
  for (int thread = 0; thread < threads; ++thread) {
    const int64_t end = ShareStart(tasks, thread + 1, threads);
    for (auto task = static_cast<int>(ShareStart(tasks, thread, threads)); task < end; ++task) {
      split.ForEachRun(task, [&](int segment, Range units) {
        EXPECT_EQ(starts[segment] + units.begin, owners.size());
        owners.resize(owners.size() + units.size(), thread);
      });
    }
  }
  EXPECT_EQ(owners.size(), starts.back());
  return owners;
}

TEST(WorkSplit, GivesAThreadTheSamePanelsForAnyNumberOfRowsAndNodes) {
  for (int threads = 1; threads <= 256; ++threads) {
    for (const int panels : {1, 36, 257, 1000}) {
      std::vector<int> want;
      for (int thread = 0; thread < threads; ++thread) {
        want.resize(ShareStart(panels, thread + 1, threads), thread);
      }
      for (const int cost : {7, 22, 102}) {
        std::vector<SplitSegment> parts;
        int first = 0;
        for (const Team& team : MadeUpTeams(threads, 1 + cost % 4, threads)) {
          const int64_t before = ShareStart(panels, first, threads);
          first += team.threads;
          parts.push_back({static_cast<int>(ShareStart(panels, first, threads) - before), cost});
        }
        ASSERT_EQ(OwnersOfUnits(parts, threads, cost == 7 ? 8 : 0), want)
            << threads << " threads, cost " << cost;
      }
    }
  }
}

TEST(WorkSplit, BalancesUnequalSegmentsToWithinOneUnit) {
  std::mt19937 random(1);
  for (int threads = 1; threads <= 256; ++threads) {
    std::vector<SplitSegment> segments(1 + random() % 20);
    std::vector<int> costs;
    for (SplitSegment& segment : segments) {
      segment = {static_cast<int>(random() % 4 * (random() % 40)),
                 static_cast<int>(1 + random() % 200)};
      costs.resize(costs.size() + segment.units, segment.cost_each);
    }
    const std::vector<int> owners = OwnersOfUnits(segments, threads, threads % 3 * 4);
    ASSERT_EQ(owners.size(), costs.size());
    std::vector<int> loads(threads);
    for (size_t unit = 0; unit < costs.size(); ++unit) loads[owners[unit]] += costs[unit];
    EXPECT_LE(std::ranges::max(loads),
              std::accumulate(costs.begin(), costs.end(), 0) / threads + 200);
  }
}

TEST(WorkSplit, EndsAShareWithSmallTasks) {
  for (const int each : {18, 96, 1536}) {
    cpu::WorkSplit split;
    split.Add(4 * each, 7);
    std::vector<int> sizes(split.Cut(4) / 4);
    for (int task = 0; task < std::ssize(sizes); ++task) {
      split.ForEachRun(task, [&](int /*segment*/, Range units) { sizes[task] = units.size(); });
    }
    EXPECT_LE(sizes.back(), 2);
    EXPECT_LE(std::ranges::max(sizes), each / 3);
  }
}

MatrixSource Int16MatrixOf(int outputs, int inputs) {
  const auto zeros = [inputs](int64_t /*first*/, int64_t count, void* out) {
    std::fill_n(static_cast<float*>(out), count * inputs, 0.0F);
    return absl::OkStatus();
  };
  return {.weights = {DType::kF32, outputs, inputs, zeros}, .quantization = Quantization::kInt16};
}

// Every thread waits for the others in its first task, which therefore starts its own share.
TEST(ManyCores, AThreadStartsAtItsOwnPanelsWhichAreInItsNodesPart) {
  static std::latch* together = nullptr;
  static std::mutex mutex;
  static std::map<int, const std::byte*> starts;  // By first output, the data of its part.
  cpu::KernelSet kernels = cpu::SupportedKernelSets().front();
  kernels.multiply_int16 = [](const cpu::MatmulTask& task, cpu::Int16Rows /*in*/) {
    if (together->try_wait()) return;
    const cpu::PackedMatrix& part = *task.matrix;
    {
      const std::scoped_lock lock(mutex);
      starts[part.first_output + task.panels.begin * part.OutputsPerPanel()] = part.data;
    }
    together->arrive_and_wait();
  };
  constexpr int kPanels = 601;
  for (const int threads : {2, 7, 64, 256}) {
    ThreadPool pool(MadeUpTeams(threads, 4));
    plan::PlanCache plans;
    cpu::CpuBackend backend(kernels, pool, plans);
    const Owned<Matrix> matrix =
        backend.LoadMatrix(Int16MatrixOf(kPanels * 2 * kernels.lanes, 2)).value();
    const auto& parts = static_cast<const cpu::PackedPieces&>(*matrix).pieces[0].parts;
    std::map<int, const std::byte*> want;
    for (size_t node = 0; node < parts.size(); ++node) {
      const auto [first, size] = pool.nodes()[node].threads;
      for (int thread = first; thread < first + size; ++thread) {
        want[ShareStart(kPanels, thread, threads) * 2 * kernels.lanes] = parts[node].data;
      }
      // So no huge page has weights of two nodes.
      EXPECT_TRUE(node == 0 || std::abs(parts[node].data - parts[node - 1].data) > 4 << 20);
    }
    for (const int rows : {1, 16, cpu::kMatmulTaskRows}) {
      std::latch latch(threads);
      together = &latch;
      Linear(backend, matrix, std::vector<float>(2 * rows));
      EXPECT_EQ(std::exchange(starts, {}), want) << threads << " threads, " << rows << " rows";
    }
  }
}

// Whether the system then has one to give is its own affair.
TEST(ManyCores, EveryNodesWeightsAskForHugePages) {
  plan::PlanCache plans;
  const auto backend =
      MakeCpuBackend(cpu::SupportedKernelSets().front(), std::vector<Team>{{2, 0}, {2, 1}}, plans);
  const int64_t before = BytesHeldForBackends();
  const Owned<Matrix> matrix = backend->LoadMatrix(Int16MatrixOf(4096, 1024)).value();
  EXPECT_GE(BytesHeldForBackends() - before, 6 << 20);  // Less each arena's first megabyte.
}

// Threads survey parts of one row. Wherever the best logit or a bad one is, it must be found.
TEST(ManyCores, AGreedyDrawSeesEveryPartOfALargeVocabulary) {
  constexpr int kLogits = 20011;
  const SamplingRequest request = {
      .params = std::make_shared<SamplingParams>(SamplingParams{.temperature = 0}),
      .vocabulary = kLogits - 700};
  std::mt19937 random(1);
  plan::PlanCache plans;
  for (const cpu::KernelSet& kernels : cpu::SupportedKernelSets()) {
    for (const int threads : {1, 3}) {
      const auto backend = MakeCpuBackend(kernels, threads, plans);
      const auto draw = [&](const std::vector<float>& logits) {
        const Owned<Rows> row = RowsOf(*backend, logits, kLogits);
        SampledToken sampled;
        RunStep(*backend, [&] { backend->Sample(row, {&request, 1}, {&sampled, 1}); });
        return sampled.token;
      };
      for (int at = 0; at < kLogits; at += 1 + random() % 500) {
        std::vector<float> logits(kLogits, -3);
        logits[at] = logits[at + random() % (kLogits - at)] = -2;
        ASSERT_EQ(draw(logits), at < request.vocabulary ? at : 0);
        logits[at] = std::array{NAN, INFINITY, -INFINITY}[random() % 3];
        ASSERT_EQ(draw(logits), kNoToken) << at;
      }
    }
  }
}

// The barriers that one more dense layer adds to a step of these chunks.
int64_t BarriersInALayer(int threads, int sequences, int queries, int length) {
  ThreadPool pool(MadeUpTeams(threads, 2));
  plan::PlanCache plans;
  cpu::CpuBackend backend(cpu::SupportedKernelSets().front(), pool, plans);
  Batch batch;
  std::vector<int32_t> pages(CeilDiv(length, kPageTokens));
  for (int i = 0; i < sequences; ++i) {
    std::iota(pages.begin(), pages.end(), i * pages.size());
    batch.Append(std::vector<int32_t>(queries), length - queries, pages);
  }
  const model::LayerConfig layer = {
      model::AttentionConfig{.heads = 4, .kv_heads = 2, .head_dim = 128},
      model::DenseConfig{.intermediate = 512}};
  model::ModelConfig config = TinyConfig(0);
  config.hidden = 512;
  const auto barriers = [&](int layers) {
    config.layers.assign(layers, layer);
    const auto model =
        TinyModel(config, {batch.rows(), static_cast<int32_t>(sequences * pages.size())}, backend,
                  {}, Quantization::kInt16);
    const int64_t before = pool.Barriers();
    EXPECT_TRUE(model->Forward(batch, {}).ok());
    return pool.Barriers() - before;
  };
  return barriers(2) - barriers(1);
}

TEST(ManyCores, ADenseLayerHasFewBarriers) {
  // Four products, and attention with its RoPE, its folds and the rounding of its result.
  EXPECT_EQ(BarriersInALayer(8, 1, 1, 100), 5);
  EXPECT_EQ(BarriersInALayer(8, 1, 1, 2000), 5);
  // Two norms, each with its rounding, and the rounding between the feed-forward's products.
  EXPECT_EQ(BarriersInALayer(8, 16, 1, 100), 8);
  EXPECT_EQ(BarriersInALayer(2, 64, 1, 100), 8);
  // A prompt reads the keys that it stores, and its tiles are too large to round in passing.
  EXPECT_EQ(BarriersInALayer(8, 1, 100, 100), 10);
}

// Storing within attention's loop would let the second sequence read keys before they are there.
TEST(ManyCores, AttentionStoresKeysOnlyIfNoOtherSequenceReadsThem) {
  ThreadPool pool(2);
  plan::PlanCache plans;
  const cpu::KernelSet kernels = cpu::SupportedKernelSets().front();
  cpu::AttentionRunner runner(kernels, pool);
  const auto can_store = [&](const std::vector<int32_t>& pages) {
    Batch batch;
    batch.Append(std::vector<int32_t>(3), 29, std::vector{5, 1});
    batch.Append(std::vector<int32_t>(1), 32, pages);
    runner.Prepare(batch, {2, 1, 4}, plans);
    return runner.CanStore(0);
  };
  EXPECT_TRUE(can_store({5, 2, 3}));
  EXPECT_FALSE(can_store({5, 1, 3}));
  EXPECT_FALSE(can_store({4, 2, 1}));
}

}  // namespace
}  // namespace sardine::kernels
