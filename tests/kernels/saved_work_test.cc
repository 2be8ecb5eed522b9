// The work that a step saves changes no bit: a prefix read once for several sequences, and rows
// left out of the last layer.
#include <random>

#include "tests/kernels/backend_fixture.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels {
namespace {

struct Text {
  std::vector<int32_t> tokens;
  std::vector<int32_t> pages;
  int queries = 0;  // Its last tokens, which are not in the cache yet.
};

// A tiny model, and texts in its cache.
class Texts {
 public:
  Texts(Backend& backend, int window, DType dtype)
      : backend_(backend), model_(TinyModel(window, {1100, 160, dtype, 100}, backend)) {}

  // It holds the pages of the first `common` tokens of `parent`.
  Text Add(int length, int queries, const Text& parent = {}, int common = 0) {
    Text text = {parent.tokens, parent.pages, queries};
    text.tokens.resize(common);
    text.pages.resize(common / kPageTokens);
    while (std::ssize(text.tokens) < length) text.tokens.push_back(random_() % kTinyVocabulary);
    while (std::ssize(text.pages) * kPageTokens < length) text.pages.push_back(next_page_++);
    Batch batch;
    batch.Append(std::span(text.tokens).subspan(common, length - queries - common), common,
                 text.pages);
    Run(batch);
    return text;
  }

  static Batch BatchOf(const std::vector<Text>& texts) {
    Batch batch;
    for (const Text& text : texts) {
      batch.Append(std::span(text.tokens).last(text.queries), text.tokens.size() - text.queries,
                   text.pages);
    }
    for (int row = 0; row < batch.rows(); ++row) batch.output_rows.push_back(row);
    return batch;
  }

  // The logits of each output row, and then the pooled vectors.
  std::vector<std::vector<float>> Run(const Batch& batch) {
    const SamplingRequest request = {.params = std::make_shared<SamplingParams>(),
                                     .vocabulary = kTinyVocabulary};
    const std::vector<SamplingRequest> requests(batch.output_rows.size(), request);
    std::vector<std::vector<float>> rows = model_->Forward(batch, requests).value().vectors;
    for (int row = 0; row < std::ssize(requests); ++row) {
      rows.insert(rows.begin() + row, backend_.Read(model_->logits().Slice(row, 1)));
    }
    return rows;
  }

 private:
  Backend& backend_;
  std::unique_ptr<model::Model> model_;
  std::mt19937 random_;
  int32_t next_page_ = 0;
};

// Two families, one of them nested. Chunks cross a split, and the window's edge crosses another.
TEST_P(BackendTest, SequencesThatShareAPrefixHaveTheBitsOfEachAlone) {
  for (const auto& [window, dtype] : {std::pair(0, DType::kScaled16), {1029, DType::kInt8}}) {
    const auto backend = Make(window == 0 ? 1 : 3);
    Texts texts(*backend, window, dtype);
    const Text first = texts.Add(1029, 1);
    const Text second = texts.Add(520, 1);
    const std::vector<Text> all = {first,
                                   texts.Add(530, 4, second, 512),
                                   texts.Add(1031, 5, first, 1024),
                                   texts.Add(600, 1, first, 528),
                                   texts.Add(1030, 17, first, 1008),
                                   second,
                                   texts.Add(1050, 1, first, 1024),
                                   texts.Add(1060, 30, first, 1024),
                                   texts.Add(513, 1, first, 496),
                                   texts.Add(1025, 1, first, 1024)};
    const auto together = texts.Run(Texts::BatchOf(all));
    size_t row = 0;
    for (const Text& text : all) {
      for (const std::vector<float>& alone : texts.Run(Texts::BatchOf({text}))) {
        ASSERT_TRUE(SameBits(together.at(row++), alone)) << "window " << window << ", row " << row;
      }
    }
    EXPECT_EQ(row, together.size());
  }
}

TEST_P(BackendTest, WantedRowsHaveTheSameBitsWhenTheOthersStopEarly) {
  const auto backend = Make();
  Texts texts(*backend, 9, DType::kScaled16);
  Batch batch = Texts::BatchOf(
      {texts.Add(70, 1), texts.Add(50, 40), texts.Add(20, 20), texts.Add(35, 30), texts.Add(3, 2)});
  batch.pooled = {{41, 61}};
  const auto all = texts.Run(batch);
  // The last rows; a scored run that stops short of its chunk's end; any order; none.
  for (const std::vector<int32_t>& wanted :
       std::vector<std::vector<int32_t>>{{0, 40, 90, 92}, {20, 21, 22, 92}, {90, 0, 65}, {}}) {
    for (const bool pools : {false, true}) {
      batch.output_rows = wanted;
      batch.pooled.assign(pools ? 1 : 0, {41, 61});
      const auto some = texts.Run(batch);
      ASSERT_EQ(some.size(), wanted.size() + batch.pooled.size());
      for (size_t i = 0; i < some.size(); ++i) {
        EXPECT_TRUE(SameBits(some[i], i < wanted.size() ? all[wanted[i]] : all.back())) << i;
      }
    }
  }
}

}  // namespace
}  // namespace sardine::kernels
