// Adapters on every kind of CPU, and on made-up machines.
#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/adapter_cases.h"
#include "tests/support/made_up_machines.h"

namespace sardine::kernels {
namespace {

TEST(CpuAdapters, HaveTheSameBitsWithEveryKernelSetAndOnAnyNodes) {
  plan::PlanCache plans;
  const std::vector<cpu::KernelSet> sets = cpu::EveryKernelSet();
  std::vector<std::shared_ptr<Backend>> backends;
  for (const cpu::KernelSet& kernels : sets) {
    const auto index = static_cast<int>(backends.size());
    backends.push_back(MakeCpuBackend(kernels, MadeUpTeams(3 + index, 1 + (index + 2) % 3), plans));
  }
  const auto plain = MakeCpuBackend(sets.front(), 1, plans);
  for (int seed = 100; seed < 164; ++seed) {
    const AdaptedCase c = RandomAdaptedCase(seed, DType::kF32);
    const std::vector<float> want = RunAdapted(*plain, c);
    for (const std::shared_ptr<Backend>& backend : backends) {
      ASSERT_TRUE(SameBits(RunAdapted(*backend, c), want)) << backend->Name() << ", seed " << seed;
    }
  }
}

// Powers of two change no digit, so the bits show that nothing was lost to f16's range.
TEST(CpuAdapters, In16BitsKeepTermsThatAreOutsideTheRangeOfF16) {
  plan::PlanCache plans;
  const auto backend = MakeCpuBackend(cpu::SupportedKernelSets().front(), 2, plans);
  AdaptedCase c = RandomAdaptedCase(1, DType::kF32);
  const std::vector<float> want = RunAdapted(*backend, c);
  for (AdapterSource& adapter : c.adapters) {
    adapter.quantization = Quantization::kInt16;
    for (AdapterSource::Term& term : adapter.sites.back().terms) {
      const auto exponent = [&](size_t j) { return j % term.rank % 2 == 0 ? 30 : -30; };
      for (size_t i = 0; i < term.down.size(); ++i) {
        term.down[i] = std::ldexp(term.down[i], exponent(i / c.inputs()));
      }
      for (size_t i = 0; i < term.up.size(); ++i) term.up[i] = std::ldexp(term.up[i], -exponent(i));
    }
  }
  EXPECT_TRUE(SameBits(RunAdapted(*backend, c), want));
}

TEST(CpuAdapters, AddABarrierOnlyWhereALargeOneWouldLeaveThreadsIdle) {
  constexpr int kInputs = 1024;
  ThreadPool pool(4);
  plan::PlanCache plans;
  const cpu::KernelSet kernels = cpu::SupportedKernelSets().front();
  cpu::CpuBackend backend(kernels, pool, plans);
  AdaptedCase c = {.matrix = RandomMatrix(256, kInputs, DType::kBf16, false, false, 1),
                   .in = RandomFloats(16 * kInputs, 1)};
  c.matrix.site = 0;
  c.matrix.quantization = Quantization::kInt16;
  for (const int rank : {16, 130}) {
    c.adapters.push_back({{RandomTerms(c.matrix, {{{{0, 256}, rank}}}, 1)}, Quantization::kInt16});
  }
  LoadedCase loaded(backend, c);
  const auto barriers = [&](const std::vector<AdaptedCase::Chunk>& chunks) {
    const int64_t before = pool.Barriers();
    loaded.Run(chunks);
    return pool.Barriers() - before;
  };
  EXPECT_EQ(barriers({{5, 0}, {6, 1}, {5, c.kBase}}), barriers({{16, c.kBase}}));
  EXPECT_EQ(barriers({{1, 0}}), barriers({{1, c.kBase}}));
  EXPECT_EQ(barriers({{1, 1}}), barriers({{1, c.kBase}}) + 1);
  const std::vector<float> crowd = loaded.Run({{16, 1}});
  EXPECT_TRUE(SameBits(loaded.Run({{1, 1}}), std::span(crowd).first(256)));
}

}  // namespace
}  // namespace sardine::kernels
