// What must hold of the portable attention kernels and of Hopper's alike.
#include "kernels/cuda/cuda_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/cuda/attention_layer.h"
#include "tests/kernels/cuda/gpu_choice.h"

namespace sardine::kernels::gpu {
namespace {

// Whether Hopper's kernel is asked for. Another GPU then runs the portable ones again.
class AttentionPathTest : public testing::TestWithParam<bool> {
 protected:
  std::unique_ptr<Backend> Open(int multiprocessors, DType operands = DType::kBf16) {
    if (GetParam()) ChooseGpu(90);
    const CudaOptions options = {.operands = operands,
                                 .multiprocessors = multiprocessors,
                                 .paths = {.hopper_attention = GetParam()}};
    return OpenCuda(options, plans_).value().backend;
  }

  // To within the rounding of the weights and the output, as a share of each row's largest.
  static void ExpectAsTheReference(const AttentionLayer& layer, DType operands,
                                   const std::vector<std::vector<float>>& got) {
    AttentionLayer exact = layer;
    exact.kv_dtype = DType::kF32;
    const auto want = exact.Attend(*reference::MakeReferenceBackend());
    const DType weights = layer.kv_dtype == DType::kBf16 ? DType::kBf16 : DType::kF16;
    const int width = layer.spec.value_dim();
    for (size_t i = 0; i < want.size(); ++i) {
      for (int64_t row = 0; row < std::ssize(want[i]); row += width) {
        const std::vector<float> own(want[i].begin() + row, want[i].begin() + row + width);
        const float largest = std::max({2.0F, -std::ranges::min(own), std::ranges::max(own)});
        ASSERT_TRUE(AllNear({got[i].begin() + row, got[i].begin() + row + width}, own,
                            largest * (RoundingOf(operands) + RoundingOf(weights))))
            << "sequence " << i << ", row " << row / width;
      }
    }
  }

  // A prefill of all is held to the reference. Then the last sequence goes alone, in steps of each
  // kind: planned, a short chunk of one band of rows and of several, and a decode.
  void Check(const AttentionLayer& layer, DType operands = DType::kBf16) {
    const auto together = layer.Attend(*Open(1, operands));
    ExpectAsTheReference(layer, operands, together);
    const int last = static_cast<int>(together.size()) - 1;
    AttentionLayer::Way alone = {.sequences = {last, last + 1}};
    if (layer.spec.mask.right == 0 && !layer.spec.opens) {
      alone.chunks = {layer.queries - 20, 17, 2};
    }
    EXPECT_TRUE(SameBits(layer.Attend(*Open(3, operands), alone)[0], together[last]));
  }

 private:
  plan::PlanCache plans_;
};

INSTANTIATE_TEST_SUITE_P(Paths, AttentionPathTest, testing::Bool(),
                         [](const auto& path) { return path.param ? "hopper" : "portable"; });

// The queries cross a split. The window starts and ends within pages, and the rest is never
// written.
TEST_P(AttentionPathTest, EachHeadSizeAndTypeMatchesTheReferenceAndKeepsItsBits) {
  for (const int dim : {20, 64, 80, 128, 256}) {
    for (const DType dtype : {DType::kScaled16, DType::kBf16}) {
      SCOPED_TRACE(testing::Message() << dim << " in " << NameOf(dtype));
      Check({.spec = {2, 1, dim, 0.1F, Band::SlidingWindow(40)},
             .kv_dtype = dtype,
             .lengths = {530},
             .queries = 54,
             .extreme = true});
    }
  }
}

// Three splits, and more tiles and tasks than any ring of buffers holds.
TEST_P(AttentionPathTest, LongSequencesMatchTheReferenceAndKeepTheirBits) {
  Check({{2, 2, 64, 0.1F}, DType::kScaled16, {36, 130, 1040}, 36});
  Check({{1, 1, 128, 0.1F}, DType::kF16, {1030}, 36}, DType::kF16);
  Check({{1, 1, 256, 0.1F, Band::SlidingWindow(200)}, DType::kScaled16, {600}, 36});
}

TEST_P(AttentionPathTest, RandomLayersMatchTheReferenceAndKeepTheirBits) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 12; ++round) {
    SCOPED_TRACE(round);
    const int kv_heads = pick({1, 1, 2});
    AttentionLayer layer = {
        .spec = {kv_heads * pick({1, 3, 4}),
                 kv_heads,
                 pick({2, 34, 64, 72}),
                 0.2F,
                 {pick({Band::kUnbounded, 0, 5, 127, 128}), round % 6 == 5 ? 7 : 0},
                 round % 4 == 1 ? 1.5F : 0},
        .kv_dtype = std::array{DType::kScaled16, DType::kF16, DType::kBf16}[round % 3],
        .queries = pick({21, 33, 45}),
        .sinks = round % 4 == 2};
    layer.spec.opens = round % 6 == 3;
    for (int i = 0; i < 2; ++i) layer.lengths.push_back(layer.queries + pick({0, 3, 83, 95, 211}));
    Check(layer, round % 2 == 0 ? DType::kBf16 : DType::kF16);
  }
}

// A shard has some of the KV heads, or only some of one KV head's query heads.
TEST_P(AttentionPathTest, AHeadHasTheSameBitsWhicheverHeadsAreComputedWithIt) {
  const Band window = Band::SlidingWindow(30);
  const std::vector<AttentionLayer> layers = {
      {.spec = {12, 2, 64, 0.1F, window}, .sinks = true, .extreme = true},
      {.spec = {12, 2, 128, 0.1F, window, 2}, .kv_dtype = DType::kBf16},
      {.spec = {6, 1, 256, 0.1F, window}},
      {.spec = {12, 2, 24, 0.1F, window}, .kv_dtype = DType::kInt8, .biased = true},
      {.spec = {132, 2, 8, 0.1F, window}},
      {.spec = {6, 1, 86, 0.1F, window, 0, 0, 22}}};
  for (AttentionLayer layer : layers) {
    const int heads = layer.spec.heads;
    const int group = heads / layer.spec.kv_heads;
    const int64_t width = layer.spec.value_dim();
    const bool dear = group > 6 || layer.spec.latent > 0;
    layer.lengths = {520};
    layer.queries = dear ? 5 : 39;
    const std::vector<int> chunks = {layer.queries - 5, 4};
    const std::vector<float> whole = layer.Attend(*Open(2), {.chunks = chunks})[0];
    for (const Range own : {Range{heads - group, heads}, {1, 4}, {heads - 1, heads}}) {
      if (own.size() == heads) continue;
      std::vector<float> want;
      for (auto row = whole.begin(); row != whole.end(); row += heads * width) {
        want.insert(want.end(), row + own.begin * width, row + own.end * width);
      }
      EXPECT_TRUE(SameBits(layer.Attend(*Open(2), {.heads = own, .chunks = chunks})[0], want))
          << "heads from " << own.begin << " to " << own.end << ", of " << layer.spec.head_dim;
    }
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
