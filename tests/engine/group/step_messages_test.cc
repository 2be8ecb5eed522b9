#include "engine/group/step_messages.h"

#include <numeric>

#include <gmock/gmock.h>

namespace sardine::group {
namespace {

constexpr InsetShape kShape = {.hidden = 3, .depth = 2, .most_tokens = 100};
constexpr int kTokenFloats = kShape.hidden * kShape.depth;

// Its first sequence goes from the middle of one inset to before another.
struct Example {
  Example() {
    const auto vectors = std::make_shared<std::vector<float>>(6 * kTokenFloats);
    std::iota(vectors->begin(), vectors->end(), 1.0F);
    const kernels::Inset inset = {2, 2, 3, "key", {vectors, vectors->data()}, kShape.depth};
    kernels::Conditioning seeing = {.variant = uint64_t{7} << 32 | 3, .insets = {inset, inset}};
    seeing.insets[1].start = 50;
    batch.Append(std::vector<int32_t>(5, 9), 4, std::vector<int32_t>{11});
    batch.Append(std::vector{kernels::PlaceholderFor(2)}, 16, std::vector<int32_t>{4, 5});
    batch.conditionings = {std::make_shared<kernels::Conditioning>(seeing),
                           std::make_shared<kernels::Conditioning>()};
    batch.output_rows = {3, 4, 5};
    batch.states.Begin(std::vector<int32_t>{1, 2});
    batch.states.AddSave(5, std::vector<int32_t>{3, 4});
    const auto shared = std::make_shared<kernels::SamplingParams>(
        kernels::SamplingParams{.top_p = 0.5, .logit_bias = {{4, -2}}, .seed = 1ULL << 63});
    requests = {{.params = shared, .history = {1, 2}},
                {.params = shared, .allowed = std::make_shared<kernels::TokenMask>(2, 5)},
                {.params = std::make_shared<kernels::SamplingParams>(), .given = 8}};
  }

  kernels::Batch batch;
  std::vector<kernels::SamplingRequest> requests;
};

TEST(StepMessages, AStepArrivesWithJustItsOwnRowsOfAnInset) {
  const Example sent;
  const StepMessage got =
      DecodeStep(EncodeStep(sent.batch, sent.requests, kShape.hidden), kShape).value();
  EXPECT_EQ(got.released, 0);
  EXPECT_EQ(got.batch.tokens, sent.batch.tokens);
  EXPECT_EQ(got.batch.PagesOfRows(0), sent.batch.PagesOfRows(0));
  EXPECT_EQ(got.batch.states.SavesOf(0)[0].end, 5);
  EXPECT_EQ(got.conditionings[0].variant, sent.batch.conditionings[0]->variant);
  const std::vector<kernels::Inset>& insets = got.conditionings[0].insets;
  ASSERT_EQ(insets.size(), 2);
  for (int i = 2 * kTokenFloats; i < 6 * kTokenFloats; ++i) {
    EXPECT_EQ(insets[0].vectors.get()[i], i + 1);
  }
  EXPECT_EQ(insets[1].positions().end, 56);
  EXPECT_EQ(insets[1].vectors, nullptr);
  EXPECT_EQ(got.requests[0].params, got.requests[1].params);
  EXPECT_EQ(got.requests[1].params->logit_bias, sent.requests[1].params->logit_bias);
  EXPECT_EQ(got.requests[1].params->seed, 1ULL << 63);
  EXPECT_EQ(got.requests[0].allowed, nullptr);
  EXPECT_EQ(*got.requests[1].allowed, *sent.requests[1].allowed);
  EXPECT_EQ(got.requests[2].params->top_p, 1);
  EXPECT_EQ(got.requests[2].given, 8);
  EXPECT_EQ(DecodeStep(EncodeRelease(5), kShape)->released, 5);
}

TEST(StepMessages, OneThatIsCutShortOrGoesOnIsRefused) {
  const Example sent;
  const std::string step = EncodeStep(sent.batch, sent.requests, kShape.hidden);
  for (size_t size = 0; size < step.size(); ++size) {
    EXPECT_FALSE(DecodeStep(step.substr(0, size), kShape).ok()) << size;
  }
  EXPECT_FALSE(DecodeStep(step + '\0', kShape).ok());
  EXPECT_FALSE(DecodeStep(step, {kShape.hidden, kShape.depth, 55}).ok());

  const kernels::ModelOutput output = {{{3, -1, {{3, -1}}, 2}}, {{1, 2}, {}}, {4}};
  const std::string report = EncodeReport(output);
  EXPECT_EQ(DecodeReport(report)->sampled, output.sampled);
  EXPECT_EQ(DecodeReport(report)->vectors, output.vectors);
  EXPECT_EQ(DecodeReport(report)->overflowed, output.overflowed);
  EXPECT_FALSE(DecodeReport(report.substr(1)).ok());
}

}  // namespace
}  // namespace sardine::group
