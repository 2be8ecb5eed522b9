// Masks as plans hold them, read back through the exports and Explain.
#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "sardine/export.h"
#include "tests/kernels/attention/calls.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::attention {
namespace {

using ::testing::ElementsAre;
using Lists = std::vector<std::vector<int32_t>>;

const Mask kTopLeft = {Causal::kTopLeft};
const Mask kBottomRight = {Causal::kBottomRight};

AttentionInputs Shapes(int64_t queries, int64_t keys, Mask mask, Layout layout = {}) {
  const Tensor k = {.shape = {keys, 1, 1}};
  return {{.shape = {queries, 1, 1}}, k, k, std::move(layout), std::move(mask)};
}

std::string Picture(const HostTensor& dense) {
  std::string rows;
  for (size_t i = 0; i < dense.data.size(); ++i) {
    if (i > 0 && i % dense.shape[3] == 0) rows += ' ';
    rows += dense.data[i] == std::byte{0} ? '.' : '1';
  }
  return rows;
}

std::string Picture(int64_t queries, int64_t keys, Mask mask, Layout layout = {}) {
  return Picture(
      ExportDense(Shapes(queries, keys, std::move(mask), std::move(layout)), DType::kBool).value());
}

Pack PackOf(const Lists& lengths) { return Pack::From(PackForm::kLengths, lengths).value(); }

TEST(Masks, Bands) {
  EXPECT_EQ(Picture(2, 4, kTopLeft), "1... 11..");
  EXPECT_EQ(Picture(2, 4, kBottomRight), "111. 1111");
  EXPECT_EQ(Picture(4, 2, kTopLeft), "1. 11 11 11");
  EXPECT_EQ(Picture(4, 2, kBottomRight), ".. .. 1. 11");
  EXPECT_EQ(Picture(5, 5, {.causal = Causal::kDontCare, .window = 2}),
            "1.... 11... .11.. ..11. ...11");
  EXPECT_EQ(Picture(5, 5, {.left = 2, .right = 0}), "1.... 11... 111.. .111. ..111");
  EXPECT_EQ(Picture(2, 6, {.causal = Causal::kBottomRight, .window = 3}), "..111. ...111");
  EXPECT_EQ(Picture(3, 6, {.left = 1, .right = 2}), "..1111 ...111 ....11");
  EXPECT_EQ(Picture(5, 5, {.left = 1, .right = 1}), "11... 111.. .111. ..111 ...11");
  EXPECT_EQ(Picture(5, 5, {.causal = Causal::kTopLeft, .chunk = 2}),
            "1.... 11... ..1.. ..11. ....1");
  EXPECT_EQ(Picture(5, 5, {.causal = Causal::kTopLeft, .window = 2, .sink_tokens = 1}),
            "1.... 11... 111.. 1.11. 1..11");
  EXPECT_EQ(Picture(2, 2, {.causal = Causal::kTopLeft, .window = -1}), "1. 11");
}

TEST(Masks, BlockDiagonals) {
  const Layout layout = {{0, 1, 3}, {0, 2, 5}};
  EXPECT_EQ(Picture(3, 5, {}, layout), "11... ..111 ..111");
  EXPECT_EQ(Picture(3, 5, kTopLeft, layout), "1.... ..1.. ..11.");
  EXPECT_EQ(Picture(3, 5, kBottomRight, layout), "11... ..11. ..111");
  EXPECT_EQ(Picture(*ExportDense(PackOf({{3, 2, 1}}), kTopLeft, DType::kBool)),
            "1..... 11.... 111... ...1.. ...11. .....1");
  EXPECT_EQ(Picture(*ExportDense(PackOf({{4, 2}}), {.causal = Causal::kTopLeft, .window = 2},
                                 DType::kBool)),
            "1..... 11.... .11... ..11.. ....1. ....11");
}

TEST(Masks, PaddedGappyAndPagedKeys) {
  const Layout padded = {.cu_seqlens_q = {0, 1, 3}, .key_lengths = {3, 4}};
  EXPECT_EQ(Picture(3, 8, kBottomRight, padded), "111..... ....111. ....1111");
  EXPECT_EQ(Picture(3, 8, {Causal::kOffsets, {2, 2}}, padded), "111..... ....111. ....1111");
  EXPECT_EQ(Picture(3, 8, kTopLeft, padded), "1....... ....1... ....11..");
  EXPECT_EQ(Picture(3, 8, {Causal::kOffsets, {5, 1}}, padded), "111..... ....11.. ....111.");
  EXPECT_EQ(Picture(3, 8, kBottomRight,
                    {.cu_seqlens_q = {0, 1, 3}, .key_starts = {1, 5}, .key_lengths = {2, 3}}),
            ".11..... .....11. .....111");
  EXPECT_EQ(Picture(3, 8, kBottomRight,
                    {.cu_seqlens_q = {0, 1, 3},
                     .page_table = {3, 0, 1, 2},
                     .page_size = 2,
                     .key_lengths = {3, 4}}),
            "1.....11 ..111... ..1111..");
}

TEST(Masks, ABatchOfPacksIsExportedWithItsPadding) {
  const Pack pack = Pack::From(PackForm::kIdMask, {{1, 0, 1}, {0, 4, 5}}).value();
  EXPECT_EQ(Picture(*ExportDense(pack, kTopLeft, DType::kBool)), "1.. ... 1.1 ... .1. ..1");
  for (const DType dtype : plan::kFloatTypes) {
    const HostTensor additive = ExportDense(PackOf({{2}, {1, 1}}), kTopLeft, dtype).value();
    EXPECT_THAT(additive.shape, ElementsAre(2, 1, 2, 2));
    EXPECT_THAT(Floats(additive), ElementsAre(0, -INFINITY, 0, 0, 0, -INFINITY, -INFINITY, 0));
  }
}

Lists Listed(const std::vector<int32_t>& counts, const std::vector<int32_t>& indices) {
  Lists lists;
  for (size_t row = 0; row < counts.size(); ++row) {
    const auto first = indices.begin() + row * (indices.size() / counts.size());
    lists.emplace_back(first, first + counts[row]);
  }
  return lists;
}

TEST(Masks, TileLists) {
  TileLists tiles = ExportTiles(PackOf({{5, 3}}), kTopLeft, 2, 2).value();
  EXPECT_EQ(Listed(tiles.kv_num_blocks, tiles.kv_indices), Lists({{0}, {1}, {0, 1, 2}, {2, 3}}));
  EXPECT_EQ(Listed(tiles.full_kv_num_blocks, tiles.full_kv_indices), Lists({{}, {0}, {}, {}}));
  tiles = ExportTiles(PackOf({{5}}), kTopLeft, 2, 2).value();
  EXPECT_EQ(Listed(tiles.kv_num_blocks, tiles.kv_indices), Lists({{0}, {1}, {0, 1, 2}}));
  EXPECT_EQ(Listed(tiles.full_kv_num_blocks, tiles.full_kv_indices), Lists({{}, {0}, {}}));
}

std::string Line(int extent, int kernel, int stride, int dilation, bool causal) {
  return Picture(extent, extent, {.neighborhood = {{kernel, stride, dilation, causal}}});
}

TEST(Neighborhoods, OnOneAxis) {
  EXPECT_EQ(Line(5, 3, 1, 1, false), "111.. 111.. .111. ..111 ..111");
  EXPECT_EQ(Line(6, 4, 1, 1, false), "1111.. 1111.. 1111.. .1111. ..1111 ..1111");
  EXPECT_EQ(Line(7, 3, 2, 1, false), "111.... 111.... ..111.. ..111.. ....111 ....111 ....111");
  EXPECT_EQ(Line(7, 3, 3, 1, false), "111.... 111.... 111.... ...111. ...111. ...111. ....111");
  EXPECT_EQ(Line(7, 3, 1, 2, false), "1.1.1.. .1.1.1. 1.1.1.. .1.1.1. ..1.1.1 .1.1.1. ..1.1.1");
  EXPECT_EQ(Line(5, 3, 1, 1, true), "1.... 11... 111.. .111. ..111");
  EXPECT_EQ(Line(7, 3, 2, 1, true), "1...... 11..... .11.... .111... ...11.. ...111. ....111");
  EXPECT_EQ(Line(7, 2, 1, 2, true), "1...... .1..... 1.1.... .1.1... ..1.1.. ...1.1. ....1.1");
  EXPECT_EQ(Line(3, -1, 1, 1, true), "1.. 11. 111");
}

AttentionInputs Grid(plan::Shape extents, std::vector<NeighborhoodAxis> axes) {
  extents.insert(extents.begin(), 1);
  extents.insert(extents.end(), {1, 1});
  const Tensor tensor = {.shape = extents};
  return {tensor, tensor, tensor, {}, {.neighborhood = std::move(axes)}};
}

std::vector<int> KeysOf(const AttentionInputs& inputs, int query) {
  const HostTensor dense = ExportDense(inputs, DType::kBool).value();
  std::vector<int> keys;
  for (int key = 0; key < dense.shape[3]; ++key) {
    if (dense.data[query * dense.shape[3] + key] != std::byte{0}) keys.push_back(key);
  }
  return keys;
}

TEST(Neighborhoods, OnSeveralAxes) {
  // One axis stands for all, and one of extent 1 is dropped.
  for (const AttentionInputs& plane : {Grid({4, 5}, {{3}, {3}}), Grid({4, 1, 5}, {{3}})}) {
    EXPECT_THAT(KeysOf(plane, 0), ElementsAre(0, 1, 2, 5, 6, 7, 10, 11, 12));
    EXPECT_THAT(KeysOf(plane, 2 * 5 + 4), ElementsAre(7, 8, 9, 12, 13, 14, 17, 18, 19));
  }
  const AttentionInputs video = Grid({3, 3, 4}, {{2, 1, 1, true}, {2}, {2, 1, 2}});
  EXPECT_THAT(KeysOf(video, 0), ElementsAre(0, 2, 4, 6));
  EXPECT_THAT(KeysOf(video, 35), ElementsAre(17, 19, 21, 23, 29, 31, 33, 35));
}

// Boxes of 8 by 16 queries meet at most 3 by 4 boxes of 8 by 8 keys. Cut into rows, the same number
// of queries would meet 7 rows of up to 4 tiles.
TEST(Neighborhoods, AreTiledInBoxesSoThatWorkDoesNotGrowWithTheGrid) {
  const auto cells_for_a_query = [](const plan::Shape& extents, const NeighborhoodAxis& axis) {
    return OpenAttention()->Explain(Grid(extents, {axis}))->tile_cells / plan::ElementsOf(extents);
  };
  EXPECT_LE(cells_for_a_query({256, 256}, {7}), 12 * 64);
  EXPECT_LE(cells_for_a_query({256, 256}, {7, 1, 8}), 12 * 64);
  EXPECT_LE(cells_for_a_query({32, 32, 64}, {4}), 36 * 64);
  EXPECT_EQ(cells_for_a_query({256, 256}, {16, 16}), 256);
}

// Which rows of k each query sees by the reference kernel, which averages one-hot values.
std::vector<bool> SeenByReference(const AttentionInputs& given) {
  OwnedCall call;
  AttentionInputs& in =
      call.in = {.layout = given.layout, .mask = given.mask, .kernel = "reference"};
  const auto rows = [](const Tensor& t) {
    return t.absent() ? 0 : plan::ElementsOf(std::span(t.shape).first(t.shape.size() - 2));
  };
  const int64_t columns = rows(given.k) + rows(given.additional_k);
  const auto one_hot = [&](const Tensor& like, int64_t heads, int64_t size, int64_t first) {
    if (like.absent()) return Tensor();
    plan::Shape shape(like.shape.begin(), like.shape.end() - 2);
    shape.insert(shape.end(), {heads, size});
    std::vector<float> values(plan::ElementsOf(shape));
    for (int64_t row = 0; first >= 0 && row < rows(like); ++row)
      values[row * size + first + row] = 1;
    return call.Hold(DType::kF32, shape, values);
  };
  in.q = one_hot(given.q, given.q.shape[given.q.shape.size() - 2], 1, -1);
  in.k = one_hot(given.k, 1, 1, -1);
  in.v = one_hot(given.k, 1, columns, 0);
  in.additional_k = one_hot(given.additional_k, 1, 1, -1);
  in.additional_v = one_hot(given.additional_k, 1, columns, rows(given.k));
  const std::vector<float> weights = Floats(OpenAttention()->Attend(in)->output);
  return {weights.begin(), weights.end()};
}

TEST(Masks, ExportsAndCountsAgreeWithTheReferenceOnRandomMixes) {
  int compared = 0;
  for (int seed = 0; seed < 300; ++seed) {
    const OwnedCall call = RandomCall(seed, Device::kCpu);
    const HostTensor dense = ExportDense(call.in, DType::kBool).value();
    const int64_t planes = dense.shape[1];
    const int64_t rows = dense.shape[2];
    const int64_t columns = dense.shape[3];
    if (dense.data.empty() || columns > 200) continue;
    ++compared;
    const std::vector<bool> seen = SeenByReference(call.in);
    const int64_t heads = std::ssize(seen) / rows / columns;
    const plan::TileShape tile = {1 + seed % 7, 1 + seed % 5};
    const TileLists tiles = ExportTiles(call.in, tile.queries, tile.keys).value();
    std::vector<int> cells(tiles.kv_indices.size());
    for (int64_t i = 0; i < planes * rows * columns; ++i) {
      const int64_t plane = i / columns / rows;
      const int64_t row = i / columns % rows;
      const bool visible = seen[(row * heads + plane) * columns + i % columns];
      ASSERT_EQ(dense.data[i] != std::byte{0}, visible) << "seed " << seed;
      cells[(plane * tiles.shape[2] + row / tile.queries) * tiles.shape[3] +
            i % columns / tile.keys] += visible ? 1 : 0;
    }
    Lists partial(tiles.kv_num_blocks.size());
    Lists full(partial.size());
    for (int32_t i = 0; i < std::ssize(cells); ++i) {
      if (cells[i] == 0) continue;
      (cells[i] == tile.queries * tile.keys ? full : partial)[i / tiles.shape[3]].push_back(
          i % tiles.shape[3]);
    }
    ASSERT_EQ(Listed(tiles.kv_num_blocks, tiles.kv_indices), partial) << "seed " << seed;
    ASSERT_EQ(Listed(tiles.full_kv_num_blocks, tiles.full_kv_indices), full) << "seed " << seed;
    if (call.in.layout.page_size > 0) continue;  // Two keys may be in one row.
    ASSERT_EQ(OpenAttention()->Explain(call.in)->visible_cells,
              std::accumulate(cells.begin(), cells.end(), 0));
  }
  EXPECT_GT(compared, 150);
}

TEST(Masks, EveryKindSkipsItsEmptyTiles) {
  constexpr int64_t kTokens = 8192;
  const Mask window = {.causal = Causal::kTopLeft, .window = 64};
  const HostTensor dense = ExportDense(PackOf({{kTokens / 4}}), window, DType::kBool).value();
  const auto cells_for_a_query = [](int64_t tokens, Mask mask) {
    return OpenAttention()->Explain(Shapes(tokens, tokens, std::move(mask)))->tile_cells / tokens;
  };
  EXPECT_LE(cells_for_a_query(kTokens, window), 256);
  EXPECT_LE(
      cells_for_a_query(kTokens, {.causal = Causal::kTopLeft, .window = 64, .sink_tokens = 4}),
      320);
  EXPECT_LE(cells_for_a_query(kTokens, {.chunk = 96}), 192);
  EXPECT_LE(cells_for_a_query(kTokens / 4, {.dense = dense.View()}), 256);
  EXPECT_LE(
      cells_for_a_query(kTokens, {.causal = Causal::kTopLeft,
                                  .tiles = *ExportTiles(PackOf({{kTokens}}), window, 64, 64)}),
      256);
}

}  // namespace
}  // namespace sardine::kernels::attention
