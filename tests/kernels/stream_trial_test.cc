#include "kernels/cpu/stream_trial.h"

#include <gmock/gmock.h>

#include <array>
#include <random>
#include <set>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels::cpu {
namespace {

// Matrices differ in size, the rows change, later steps are quicker, and some products are
// preempted. Each of those matters more than the number of streams.
TEST(StreamTrial, FindsTheFasterWayThroughNoise) {
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const int faster = seed % 2 == 0 ? 1 : kMostStreams;
    const std::array<int, 4> sizes = {3, 1, 50, 8};
    const std::vector<char> matrices(seed % 3 == 0 ? 4 : 120);
    StreamTrial trial;
    int rows = 1;
    for (int step = 0; !trial.decided(); ++step) {
      ASSERT_LT(step * std::ssize(matrices), 8 * StreamTrial::kVotes);
      if (random() % 5 == 0) rows = 1 + static_cast<int>(random() % 12);
      for (size_t i = 0; i < matrices.size(); ++i) {
        trial.Run(&matrices[i], rows, [&](int streams) {
          const int work = sizes[i % 4] * rows * (streams == faster ? 10 : 12);
          return StreamTrial::Duration(work * (step == 0 ? 2 : 1) +
                                       (random() % 10 == 0 ? 100000 : 0));
        });
      }
    }
    EXPECT_EQ(trial.streams(), faster) << "seed " << seed;
    for (int i = 0; i < 2 * StreamTrial::kVotes; ++i) {
      trial.Run(matrices.data(), 1, [&](int streams) {
        EXPECT_EQ(streams, faster);
        return StreamTrial::Duration(streams == faster ? 2 : 1);
      });
    }
  }
}

TEST(StreamTrial, ABackendTriesBothWaysAndKeepsOne) {
  static std::set<int> used;
  KernelSet kernels = SupportedKernelSets().front();
  kernels.multiply_int16 = [](const MatmulTask& task, Int16Rows /*in*/) {
    used.insert(task.streams);
  };
  plan::PlanCache plans;
  const auto backend = MakeCpuBackend(kernels, 1, plans);
  MatrixSource source = RandomMatrix(512, 256, DType::kBf16, false, false, 1);
  source.quantization = Quantization::kInt16;
  const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
  for (const int ways : {2, 1}) {
    used.clear();
    for (int i = 0; i < 2 * StreamTrial::kVotes; ++i) {
      Linear(*backend, matrix, std::vector<float>(256));
    }
    EXPECT_THAT(used, testing::SizeIs(ways));
  }
}

// integer_check does the same for quantized weights.
TEST(StreamTrial, StreamsChangeNoBit) {
  static int streams = 0;
  static decltype(KernelSet::multiply_int16) multiply = nullptr;
  MatrixSource source = RandomMatrix(300, 260, DType::kBf16, true, false, 1);
  source.quantization = Quantization::kInt16;
  plan::PlanCache plans;
  for (KernelSet kernels : SupportedKernelSets()) {
    multiply = std::exchange(kernels.multiply_int16, [](const MatmulTask& task, Int16Rows in) {
      MatmulTask changed = task;
      changed.streams = streams;
      multiply(changed, in);
    });
    const auto backend = MakeCpuBackend(kernels, 1, plans);
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    for (const int rows : {1, 9, 53}) {
      const std::vector<float> in = RandomFloats(rows * 260, rows);
      streams = 1;
      const std::vector<float> want = Linear(*backend, matrix, in);
      streams = kMostStreams;
      EXPECT_TRUE(SameBits(Linear(*backend, matrix, in), want)) << kernels.name << ", " << rows;
    }
  }
}

}  // namespace
}  // namespace sardine::kernels::cpu
