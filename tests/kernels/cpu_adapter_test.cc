// Adapters on every kind of CPU, and on made-up machines.
#include <cmath>
#include <numeric>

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

TEST(CpuAdapters, In16BitsAreNearerToF32ThanTermsInF16Are) {
  constexpr int kSide = 300;
  plan::PlanCache plans;
  const auto backend = MakeCpuBackend(cpu::SupportedKernelSets().front(), 2, plans);
  for (const int rank : {1, 16, kMaxRank}) {
    AdapterSource::Term term = {0, kSide, rank, RandomFloats(rank * kSide, 1),
                                RandomFloats(kSide * rank, 2)};
    AdaptedCase c = {
        .matrix = {.weights = TensorOf(std::vector<float>(kSide * kSide), kSide, DType::kF32),
                   .site = 0},
        .chunks = {{20, 0}},
        .in = RandomFloats(20 * kSide, 3)};
    const auto run = [&](Quantization held) {
      c.adapters = {{{{kSide, kSide, false, {term}}}, held}};
      return RunAdapted(*backend, c);
    };
    const std::vector<float> want = run(Quantization::kNone);
    const auto squared_error = [&](const std::vector<float>& got) {
      return std::inner_product(got.begin(), got.end(), want.begin(), 0.0, std::plus<>(),
                                [](double a, double b) { return (a - b) * (a - b); });
    };
    const double in_int16 = squared_error(run(Quantization::kInt16));
    term.down = Rounded(term.down, DType::kF16);
    term.up = Rounded(term.up, DType::kF16);
    EXPECT_LT(in_int16, squared_error(run(Quantization::kNone)) / 2) << rank;
  }
}

// Powers of two change no digit, so the bits show that nothing was lost to f16's range.
TEST(CpuAdapters, In16BitsKeepTermsThatAreOutsideTheRangeOfF16) {
  plan::PlanCache plans;
  const auto backend = MakeCpuBackend(cpu::SupportedKernelSets().front(), 2, plans);
  AdaptedCase c = RandomAdaptedCase(1, DType::kF32);
  for (AdapterSource& adapter : c.adapters) adapter.quantization = Quantization::kInt16;
  const std::vector<float> want = RunAdapted(*backend, c);
  for (AdapterSource& adapter : c.adapters) {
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

// Beside a weight of zero, an input of 10,000 would leave the rest of its block only a few bits.
TEST(CpuAdapters, In16BitsAreAsExactBesideAnOutlier) {
  constexpr int kInputs = 600;
  plan::PlanCache plans;
  for (const Quantization base : {Quantization::kNone, Quantization::kInt16}) {
    AdaptedCase c = {
        .matrix = {.weights = TensorOf(std::vector<float>(20 * kInputs), kInputs, DType::kF32),
                   .quantization = base,
                   .site = 0},
        .chunks = {{1, 0}, {1, 1}},
        .in = RandomFloats(kInputs, 1)};
    c.in[131] = 10000;
    c.in.resize(2 * kInputs);
    std::copy_n(c.in.begin(), kInputs, c.in.begin() + kInputs);
    AdapterSource::Site site = RandomTerms(c.matrix, {{{{0, 20}, 5}}}, 1);
    for (int j = 0; j < 5; ++j) site.terms[0].down[j * kInputs + 131] = 0;
    const auto as_in_f32 = [&] {
      c.adapters = {{{site}}, {{site}, Quantization::kInt16}};
      const std::vector<float> out =
          RunAdapted(*MakeCpuBackend(cpu::SupportedKernelSets().front(), 1, plans), c);
      float largest = 0;
      for (const float y : out) largest = std::max(largest, std::abs(y));
      return AllNear({out.begin() + 20, out.end()}, {out.begin(), out.begin() + 20},
                     largest * RoundingOf(DType::kF16));
    };
    EXPECT_TRUE(as_in_f32());
    site.terms[0].down[131] = 0.05F;  // And here it decides the result.
    EXPECT_TRUE(as_in_f32());
  }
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
