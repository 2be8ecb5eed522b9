// The operator on the CPU: worked examples, and the tiled kernel beside the reference.
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/dtype.h"
#include "kernels/synthetic.h"
#include "tests/kernels/attention/calls.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::attention {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;

#if defined(SARDINE_ASAN) || defined(SARDINE_TSAN)
constexpr int kMixes = 200;
#else
constexpr int kMixes = 2000;
#endif

// One query at position 2, with the scores 1, 2 and 3 and the values 10, 20 and 30.
class WorkedExample : public testing::TestWithParam<const char*> {
 protected:
  WorkedExample() {
    in_ = {call_.Hold(DType::kF32, {1, 1, 1}, {1}), call_.Hold(DType::kF32, {3, 1, 1}, {1, 2, 3}),
           call_.Hold(DType::kF32, {3, 1, 1}, {10, 20, 30})};
    in_.kernel = GetParam();
  }

  Tensor Values(const std::vector<float>& values) {
    return call_.Hold(DType::kF32, {std::ssize(values)}, values);
  }

  static void Expect(const AttentionResult& result, float output, float lse) {
    EXPECT_THAT(Floats(result.output), ElementsAre(FloatNear(output, 1e-5F)));
    EXPECT_THAT(Floats(result.lse), ElementsAre(FloatNear(lse, 2e-6F)));
  }
  AttentionResult Result() { return OpenAttention()->Attend(in_).value(); }

  OwnedCall call_;
  AttentionInputs& in_ = call_.in;
};

INSTANTIATE_TEST_SUITE_P(Kernels, WorkedExample, testing::Values("", "cpu-general", "reference"));

TEST_P(WorkedExample, Plain) { Expect(Result(), 25.752104F, 3.407606F); }

TEST_P(WorkedExample, Bias) {
  in_.bias = Values({0, -INFINITY, -1});
  Expect(Result(), 24.621172F, 2.313262F);
}

TEST_P(WorkedExample, SoftcapComesBeforeAlibi) {
  in_.softcap = 2;
  Expect(Result(), 22.717539F, 2.581657F);
  in_.alibi_slopes = Values({0.5F});
  Expect(Result(), 25.279549F, 2.284558F);
  in_.softcap = 0;
  Expect(Result(), 27.464845F, 3.241311F);
}

TEST_P(WorkedExample, FlashAttention2sCausalAlibiIsABiasOfSlopeTimesKey) {
  in_.bias = Values({0, 0.5F, 1});
  Expect(Result(), 27.464845F, 4.241311F);
}

TEST_P(WorkedExample, SinkLogit) {
  in_.sinks = Values({2});
  Expect(Result(), 20.688933F, 3.626523F);
}

TEST_P(WorkedExample, PartsMergeToTheWhole) {
  const auto part = [&](int32_t start, int32_t keys) {
    in_.layout = {.key_starts = {start}, .key_lengths = {keys}};
    return Result();
  };
  const AttentionResult first = part(0, 2);
  const AttentionResult last = part(2, 1);
  const AttentionResult none = part(1, 0);
  Expect(first, 17.310586F, 2.313262F);
  Expect(last, 30, 3);
  Expect(none, 0, -INFINITY);
  std::vector<PartialResult> parts = {{none.output.View(), none.lse.View()}};
  Expect(Merge(parts).value(), 0, -INFINITY);
  for (const auto* one : {&first, &last}) parts.push_back({one->output.View(), one->lse.View()});
  Expect(Merge(parts).value(), 25.752104F, 3.407606F);
  parts.front().lse = call_.Hold(DType::kF32, {1, 1}, {INFINITY});
  Expect(Merge(parts).value(), 25.752104F, 3.407606F);
  in_.sinks = Values({2});
  Expect(part(1, 0), 0, 2);
}

TEST_P(WorkedExample, ARowOfTheLowestFiniteBiasIsNotEmpty) {
  in_.bias = Values({std::numeric_limits<float>::lowest()});
  Expect(Result(), 20, std::numeric_limits<float>::lowest());
  in_.bias = Values({-2.3e38F, -2.5e38F, -INFINITY});
  EXPECT_THAT(Floats(Result().output), ElementsAre(10));
}

TEST(Alibi, SlopesOfSixHeads) {
  std::vector<float> logs = AlibiSlopes(6);
  for (float& slope : logs) slope = std::log2(slope);
  EXPECT_THAT(logs, ElementsAre(-2, -4, -6, -8, -1, -3));
}

TEST(CpuAttention, MatchesTheReferenceOnRandomMixes) {
  std::map<std::string, int> kernels;
  for (int set = 0; set < std::ssize(cpu::SupportedKernelSets()); ++set) {
    const auto attention = OpenAttention({.threads = 2, .kernel_set = set});
    for (int seed = 0; seed < (set == 0 ? kMixes : kMixes / 10); ++seed) {
      const OwnedCall call = RandomCall(seed, Device::kCpu);
      ASSERT_TRUE(MatchesReference(*attention, call.in)) << "set " << set << ", seed " << seed;
      ++kernels[attention->Explain(call.in)->kernel];
    }
  }
  EXPECT_GT(kernels["cpu-plain"], kMixes / 10);
  EXPECT_GT(kernels["cpu-general"], kMixes / 2);
}

// The plain kernel has rows along a vector's lanes if there are many, and the general one has keys.
TEST(CpuAttention, BothKernelsOfEverySetGiveTheSameBits) {
  for (int seed = 0; seed < kMixes / 50; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int32_t>(random() % end); };
    const int32_t queries = seed == 0 ? 3100 : 1 + below(seed % 4 == 0 ? 600 : 90);
    const int32_t keys = seed == 0 ? 100 : 2 * below(seed % 2 == 0 ? 300 : 30) + 24 * below(20);
    const int32_t size = 1 + below(40);
    OwnedCall call;
    AttentionInputs& in =
        call.Operands(plan::kFloatTypes[below(3)],
                      {queries, seed == 0 ? 4 : 2 + 2 * below(3), size}, {keys + 70, 2, size})
            .in;
    in.v = call.Hold(OwnedCall::Random(in.q.dtype, {keys + 70, 2, 1 + below(40)}, seed));
    in.layout = {.key_starts = {below(35)}, .key_lengths = {keys}};
    if (below(2) == 0) {
      in.layout.page_size = 1 + below(35);
      in.layout.page_table.resize((keys + 70) / in.layout.page_size);
      std::iota(in.layout.page_table.rbegin(), in.layout.page_table.rend(), 0);
    }
    in.mask.offsets = {keys - queries + below(3) * (below(200) - 100)};
    if (below(3) == 0) in.mask.left = below(200);
    if (below(4) != 0 && seed != 0) in.mask.right = below(2) * below(100);
    in.scale = 3;
    in.kernel = "cpu-general";
    const AttentionResult wanted = OpenAttention({.threads = 2})->Attend(in).value();
    in.kernel = "cpu-plain";
    for (int set = 0; set < std::ssize(cpu::SupportedKernelSets()); ++set) {
      const AttentionResult found = OpenAttention({.kernel_set = set})->Attend(in).value();
      ASSERT_TRUE(found.output.data == wanted.output.data && found.lse.data == wanted.lse.data)
          << "seed " << seed << ", set " << set;
    }
  }
}

TEST(CpuAttention, StridesChangeNoBit) {
  const auto attention = OpenAttention({.threads = 2});
  for (int seed = 0; seed < 200; ++seed) {
    OwnedCall call = RandomCall(seed, Device::kCpu);
    const AttentionResult dense = attention->Attend(call.in).value();
    call.Spread(seed);
    ASSERT_TRUE(MatchesReference(*attention, call.in)) << "seed " << seed;
    ASSERT_EQ(attention->Attend(call.in)->output.data, dense.output.data) << "seed " << seed;
  }
}

TEST(CpuAttention, RunsOnLentThreadsHoweverManyCome) {
  OwnedCall call;
  const AttentionInputs& in = call.Operands(DType::kF32, {400, 4, 8}, {70, 2, 8}).in;
  for (const int coming : {1, 3, 5}) {
    int asked = 0;
    const auto lend = [&](int threads, const std::function<void()>& work) {
      asked = threads;
      std::vector<std::jthread> lent(coming);
      for (std::jthread& thread : lent) thread = std::jthread(work);
    };
    EXPECT_EQ(OpenAttention({.threads = 3, .run_on_threads = lend})->Attend(in)->output.data,
              OpenAttention()->Attend(in)->output.data);
    EXPECT_EQ(asked, 3);
  }
}

TEST(CpuAttention, TakesMoreHeadsToAKvHeadThanATaskHasRows) {
  for (const int heads : {193, 400}) {
    EXPECT_TRUE(MatchesReference(*OpenAttention(),
                                 OwnedCall().Operands(DType::kF32, {3, heads, 4}, {70, 1, 4}).in));
  }
}

Tensor RowsOf(const Tensor& tensor, Range rows) {
  const int64_t bytes = std::ssize(tensor.data) / tensor.shape[0];
  plan::Shape shape = tensor.shape;
  shape[0] = rows.size();
  return {tensor.dtype, shape, tensor.data.subspan(rows.begin * bytes, rows.size() * bytes)};
}

bool SameBytes(const Tensor& a, const Tensor& b) { return std::ranges::equal(a.data, b.data); }

TEST(CpuAttention, PackingAndThreadsChangeNoBit) {
  const std::vector<int32_t> offsets = {0, 5, 5, 605, 606, 700};
  OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kF32, {700, 4, 8}, {700, 2, 8}).in;
  in.layout.cu_seqlens_q = offsets;
  in.mask.causal = Causal::kTopLeft;
  for (const bool general : {false, true}) {
    if (general) {
      in.mask = {.causal = Causal::kTopLeft, .window = 100, .sink_tokens = 3};
      in.softcap = 5;
      in.dropout = {0.25F, 9};
    }
    const AttentionResult packed = OpenAttention({.threads = 3})->Attend(in).value();
    for (size_t b = 0; b + 1 < offsets.size(); ++b) {
      const Range rows = {offsets[b], offsets[b + 1]};
      AttentionInputs alone = in;
      for (Tensor* tensor : {&alone.q, &alone.k, &alone.v}) *tensor = RowsOf(*tensor, rows);
      alone.layout = {};
      alone.dropout.offset = b;
      const AttentionResult result = OpenAttention()->Attend(alone).value();
      EXPECT_TRUE(SameBytes(result.output.View(), RowsOf(packed.output.View(), rows)));
      EXPECT_TRUE(SameBytes(result.lse.View(), RowsOf(packed.lse.View(), rows)));
    }
  }
}

TEST(CpuAttention, GivesTheBitsOfAModelsStep) {
  constexpr int kTokens = 600;
  constexpr int kSize = 24;
  OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kF32, {kTokens, 1, kSize}, {kTokens, 1, kSize}).in;
  in.mask = {.causal = Causal::kBottomRight, .window = 550};
  in.scale = 0.5F;
  std::vector<float> qkv(3 * kTokens * kSize);
  std::vector<float> no_rotation(kTokens * kSize);
  for (int row = 0; row < kTokens; ++row) {
    std::fill_n(&no_rotation[row * kSize], kSize / 2, 1);
    for (int part = 0; const Tensor* tensor : {&in.q, &in.k, &in.v}) {
      Widen(DType::kF32, RowsOf(*tensor, {row, row + 1}).data.data(), kSize,
            &qkv[(3 * row + part++) * kSize]);
    }
  }
  plan::PlanCache plans;
  const auto backend = cpu::MakeCpuBackend(cpu::SupportedKernelSets().front(), 1, plans);
  std::vector<int32_t> pages(CeilDiv(kTokens, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  Batch batch;
  batch.Append(std::vector<int32_t>(kTokens), 0, pages);
  const Owned<KvCache> cache =
      backend->AllocateKv({1, 1, kSize, DType::kF32}, std::ssize(pages)).value();
  const KvLayer kv = {cache.get()};
  const Rows rows = {qkv.data(), kTokens, 3 * kSize};
  const Owned<Rows> out = backend->Allocate(kTokens, kSize, DType::kF32).value();
  const AttentionSpec spec = {1, 1, kSize, 0.5F, Band::SlidingWindow(550)};
  backend->BeginStep(batch, {&spec, 1});
  backend->RopeStore(rows, {.angles = {no_rotation.data(), kTokens, kSize}}, kv);
  backend->Attend(rows, 0, kv, out);
  ASSERT_OK(backend->EndStep());
  EXPECT_EQ(Floats(OpenAttention()->Attend(in)->output), backend->Read(out));
}

TEST(CpuAttention, ANanReachesOnlyTheQueriesThatSeeItsKey) {
  for (const char* kernel : {"cpu-plain", "cpu-general"}) {
    for (Tensor AttentionInputs::* operand : {&AttentionInputs::k, &AttentionInputs::v}) {
      OwnedCall call;
      AttentionInputs& in = call.Operands(DType::kF32, {100, 1, 1}, {100, 1, 1}).in;
      in.mask = {.causal = Causal::kTopLeft, .window = 3};
      in.kernel = kernel;
      in.softcap = in.kernel == "cpu-general" ? 5 : 0;
      std::vector<float> values(100, 1);
      values[70] = NAN;
      in.*operand = call.Hold(DType::kF32, {100, 1, 1}, values);
      const std::vector<float> output = Floats(OpenAttention()->Attend(in)->output);
      for (int i = 0; i < 100; ++i)
        ASSERT_EQ(std::isnan(output[i]), i >= 70 && i < 73) << kernel << i;
    }
  }
}

// With equal scores and one-hot values, the output shows each weight.
TEST(Dropout, KeepsItsShareAndDrawsAfreshForEachSeedSequenceHeadAndQuery) {
  constexpr int kKeys = 128;
  std::vector<float> one_hot(2 * kKeys * kKeys);
  for (int row = 0; row < 2 * kKeys; ++row) one_hot[row * kKeys + row % kKeys] = 1;
  OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kF32, {2, 50, 2, 1}, {2, kKeys, 1, 1}).in;
  in.v = call.Hold(DType::kF32, {2, kKeys, 1, kKeys}, one_hot);
  in.scale = 0;
  std::set<std::vector<float>> rows;
  int64_t kept = 0;
  for (const uint64_t seed : {uint64_t{1}, uint64_t{2}, (uint64_t{1} << 40) + 1}) {
    in.dropout = {0.25F, seed};
    const AttentionResult result = OpenAttention()->Attend(in).value();
    const std::vector<float> weights = Floats(result.output);
    EXPECT_THAT(weights, Each(testing::AnyOf(0, FloatNear(1 / (0.75F * kKeys), 1e-8F))));
    EXPECT_THAT(Floats(result.lse), Each(FloatNear(std::log(kKeys), 1e-6F)));
    for (auto row = weights.begin(); row != weights.end(); row += kKeys)
      rows.emplace(row, row + kKeys);
    kept += std::ssize(weights) - std::count(weights.begin(), weights.end(), 0);
  }
  EXPECT_EQ(rows.size(), 600);
  EXPECT_NEAR(static_cast<double>(kept) / (600 * kKeys), 0.75, 0.005);  // Three deviations.
}

TEST(CpuAttention, StopsWhenToldTo) {
  OwnedCall call;
  call.Operands(DType::kF32, {1, 1, 4}, {6400, 1, 4});
  for (const char* kernel : {"cpu-plain", "reference"}) {
    call.in.kernel = kernel;
    int asked = 0;
    const auto attention = OpenAttention();
    EXPECT_TRUE(
        absl::IsCancelled(attention->Attend(call.in, [&] { return ++asked < 10; }).status()));
    EXPECT_EQ(asked, 10);
    EXPECT_TRUE(MatchesReference(*attention, call.in));
  }
}

TEST(CpuAttention, MayBeCalledFromSeveralThreads) {
  const auto attention = OpenAttention({.threads = 2});
  std::vector<std::jthread> callers;
  callers.reserve(3);
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int seed = 0; seed < 10; ++seed) {
        EXPECT_TRUE(MatchesReference(*attention, RandomCall(seed, Device::kCpu).in));
      }
    });
  }
}

TEST(PlanCaching, GoesByTheValuesOfLengthsAndMasks) {
  const auto attention = OpenAttention();
  OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kF32, {8, 1, 4}, {8, 1, 4}).in;
  in.layout.cu_seqlens_q = {0, 5, 8};
  const auto misses_after_a_call = [&] {
    EXPECT_TRUE(MatchesReference(*attention, in));
    return attention->CacheStats().misses;
  };
  for (const int window : {0, 2, 0, 2}) {  // As a model's global and local layers do.
    in.mask = {.causal = Causal::kTopLeft, .window = window};
    EXPECT_LE(misses_after_a_call(), 2);
  }
  in.layout.cu_seqlens_q[1] = 3;
  EXPECT_EQ(misses_after_a_call(), 3);
  std::array<std::byte, 5> dense = {std::byte{1}};
  in.mask.dense = {DType::kBool, {5}, dense};
  EXPECT_EQ(misses_after_a_call(), 4);
  EXPECT_EQ(misses_after_a_call(), 4);
  dense[1] = std::byte{1};
  EXPECT_EQ(misses_after_a_call(), 5);
  attention->ClearCache();
  EXPECT_EQ(misses_after_a_call(), 6);
}

}  // namespace
}  // namespace sardine::kernels::attention
