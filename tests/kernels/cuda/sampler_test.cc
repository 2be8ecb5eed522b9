// How much the sampler reads, and with how many blocks.
#include <cmath>

#include "tests/kernels/backend_fixture.h"
#include "tests/kernels/cuda/emulated_fixture.h"

namespace sardine::kernels::gpu {
namespace {

class Sampler : public Emulated {
 protected:
  // Gives the bytes that the draw reads, in units of its row's.
  double Passes(const SamplingParams& params, int width) {
    // A sum of uniform numbers, for the bell that a model's logits have.
    std::vector<float> logits(width);
    for (int seed = 0; seed < 4; ++seed) {
      std::ranges::transform(logits, RandomFloats(width, seed, 2), logits.begin(), std::plus());
    }
    const auto backend = Open();
    const Owned<Rows> row = RowsOf(*backend, logits, width);
    const SamplingRequest request = {.params = std::make_shared<SamplingParams>(params),
                                     .vocabulary = width,
                                     .history = {1, width - 1}};
    SampledToken drawn;
    TakeCounters();
    RunStep(*backend, [&] { backend->Sample(row, {&request, 1}, {&drawn, 1}); });
    EXPECT_NE(drawn.token, kNoToken);
    return static_cast<double>(emulator::counters().loaded_bytes) / (sizeof(float) * width);
  }
};

TEST_F(Sampler, SpreadsARowOverBlocksAndPassesOverItAFewTimes) {
  constexpr int kLlama = 128256;
  const std::pair<SamplingParams, double> cases[] = {
      {{.temperature = 0}, 1}, {{}, 2}, {{.top_p = 0.9F}, 3}, {{.top_k = 50, .top_p = 0.9F}, 3}};
  for (const auto& [params, passes] : cases) {
    const double got = Passes(params, kLlama);
    EXPECT_GE(got, passes);
    EXPECT_LT(got, passes + 1);  // Each block also reads the request, the bests and the bins.
    EXPECT_EQ(emulator::counters().blocks, 3 * 32 + 1);
  }
}

TEST_F(Sampler, ItsBlocksDoNotRace) {
  emulator::settings().find_global_races = true;
  Passes({.top_k = 50, .top_p = 0.9F, .presence_penalty = 1, .top_logprobs = 5}, 9001);
  Passes({.top_p = 0.9F, .top_logprobs = 5, .processed_logprobs = true}, 9001);
}

}  // namespace
}  // namespace sardine::kernels::gpu
