// Convolutions, scans, gates and sigmoid routers, on every backend.
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {
namespace {

// A convolution and a scan over some sequences, with a pool that has room for `kStates` states.
class RecurrentLayer {
 public:
  static constexpr int kStates = 6;

  // Rows of one sequence. States are numbered, and a save's `end` counts from the sequence's start.
  struct Chunk {
    int sequence = 0;
    Range rows;
    int32_t source = kZeroState;
    std::vector<StateTables::Save> saves;
  };

  RecurrentLayer(Backend& backend, const ScanShape& shape, int taps)
      : backend_(backend), shape_(shape) {
    // The backend's own page size decides how many tiles share a block.
    const KvShape page = {2, 1, 256, DType::kBf16};
    const auto place = [&](int lines, int tiles) {
      const StateTiles found = {lines, blocks_,
                                static_cast<int32_t>(backend.KvPageBytes(page) / 64 / lines), 1};
      blocks_ += CeilDiv(found.first + tiles, found.per_block);
      return found;
    };
    convolution_tiles_ = place(taps - 1, ConvolutionTiles(shape.inputs()));
    scan_tiles_ = place(shape.TileLines(), shape.Tiles());
    cache_ = backend.AllocateKv(page, kStates * blocks_).value();
    taps_ = RowsOf(backend, RandomFloats(taps * shape.inputs(), 1), shape.inputs());
    bias_ = RowsOf(backend, RandomFloats(shape.inputs(), 2), shape.inputs());
    std::vector<float> rates = RandomFloats(shape.heads, 3, 0.1F);
    for (float& rate : rates) rate = -std::abs(rate);
    rate_ = RowsOf(backend, rates, shape.heads);
    by_head_ = RowsOf(backend, RandomFloats(shape.heads, 4), shape.heads);
  }

  // Each chunk's outputs.
  std::vector<std::vector<float>> Run(const std::vector<Chunk>& chunks) {
    Batch batch = {.tables = {}};
    std::vector<float> inputs;
    std::vector<float> gates;
    for (const Chunk& chunk : chunks) {
      batch.states.Begin(BlocksOf(chunk.source));
      for (const auto& [end, state] : chunk.saves) {
        batch.states.AddSave(batch.rows() + end - chunk.rows.begin, BlocksOf(state));
      }
      batch.AppendRows(std::vector<int32_t>(chunk.rows.size()), chunk.rows.begin);
      for (int row = chunk.rows.begin; row < chunk.rows.end; ++row) {
        const int seed = 1000 * (1 + chunk.sequence) + row;
        std::ranges::copy(RandomFloats(shape_.inputs(), seed), std::back_inserter(inputs));
        std::ranges::copy(RandomFloats(shape_.gates(), ~seed, 3), std::back_inserter(gates));
      }
    }
    const Owned<Rows> in = RowsOf(backend_, inputs, shape_.inputs());
    const Owned<Rows> steps = RowsOf(backend_, gates, shape_.gates());
    const Owned<Rows> mixed = backend_.Allocate(in->count, in->width, DType::kF32).value();
    const Owned<Rows> out = backend_.Allocate(in->count, shape_.values(), DType::kF32).value();
    const auto operations = [&] {
      backend_.Convolve(in, {taps_, bias_, shape_.delta()}, {cache_.get(), convolution_tiles_},
                        mixed);
      backend_.Scan(mixed, steps, {shape_, rate_, by_head_, by_head_}, {cache_.get(), scan_tiles_},
                    out);
    };
    RunStep(backend_, operations, batch);
    std::vector<std::vector<float>> outputs;
    outputs.reserve(chunks.size());
    for (int i = 0; i < batch.sequences(); ++i) {
      outputs.push_back(backend_.Read(out->Slice(batch.cu_seqlens[i], batch.QueryLength(i))));
    }
    return outputs;
  }

 private:
  // The states' blocks are interleaved, and run backwards.
  std::vector<int32_t> BlocksOf(int32_t state) const {
    std::vector<int32_t> blocks(state == kZeroState ? 0 : blocks_);
    for (int i = 0; i < std::ssize(blocks); ++i) blocks[i] = (blocks_ - 1 - i) * kStates + state;
    return blocks;
  }

  Backend& backend_;
  const ScanShape shape_;
  int32_t blocks_ = 0;  // In a state.
  StateTiles convolution_tiles_;
  StateTiles scan_tiles_;
  Owned<KvCache> cache_;
  Owned<Rows> taps_;
  Owned<Rows> bias_;
  Owned<Rows> rate_;
  Owned<Rows> by_head_;
};

struct RecurrentCase {
  ScanShape shape;
  int taps = 0;
};

constexpr RecurrentCase kRecurrentCases[] = {
    {{ScanRule::kGatedDelta, 4, 2, 7, 21}, 4},
    {{ScanRule::kGatedDelta, 6, 2, 16, 8, /*keys_take_turns=*/true}, 2},
    {{ScanRule::kGatedDelta, 2, 2, 128, 32}, kMaxTaps},
    {{ScanRule::kMamba2, 18, 3, 5, 3}, 3},
    {{ScanRule::kMamba2, 1, 1, 250, 17}, 4},
};

class RecurrenceTest : public BackendTest {};

TEST_P(RecurrenceTest, MatchesTheReference) {
  const std::vector<RecurrentLayer::Chunk> chunks = {{0, {0, 35}}, {1, {0, 1}}};
  for (const auto& [shape, taps] : kRecurrentCases) {
    const auto got = RecurrentLayer(*Make(), shape, taps).Run(chunks);
    const auto want = RecurrentLayer(*reference::MakeReferenceBackend(), shape, taps).Run(chunks);
    for (size_t i = 0; i < chunks.size(); ++i) {
      // Mamba-2's outputs are sums of key_dim products that nothing normalizes.
      const float largest = std::ranges::max(want[i]);
      EXPECT_TRUE(AllNear(got[i], want[i], 1e-5F * std::max(1.0F, largest))) << shape.key_dim;
    }
  }
}

// Two sequences go on in random chunks, each in place, and leave snapshots. Two more start from one
// snapshot, in a step that also has another row of theirs.
TEST_P(RecurrenceTest, ChunksSnapshotsAndCompanyChangeNoBit) {
  constexpr int kLength = 24;
  std::mt19937 random(5);
  for (const auto& [shape, taps] : kRecurrentCases) {
    const auto whole =
        RecurrentLayer(*Make(1), shape, taps).Run({{0, {0, kLength}}, {1, {0, kLength}}});
    const std::shared_ptr<Backend> backend = Make(3);
    RecurrentLayer layer(*backend, shape, taps);
    const auto check = [&](const std::vector<RecurrentLayer::Chunk>& chunks) {
      const auto got = layer.Run(chunks);
      for (size_t i = 0; i < chunks.size(); ++i) {
        const auto want = std::span(whole[chunks[i].sequence])
                              .subspan(chunks[i].rows.begin * shape.values(), got[i].size());
        EXPECT_TRUE(SameBits(got[i], want)) << shape.key_dim << " from " << chunks[i].rows.begin;
      }
    };
    for (int start = 0; start < kLength - 3;) {
      const int end = std::min<int>(kLength - 3, start + 1 + random() % (start == 0 ? 2 : 9));
      const int middle = start + 1 + static_cast<int>(random() % (end - start));
      const auto source = [&](int32_t state) { return start == 0 ? kZeroState : state; };
      // The second is left as a rejected draft leaves it, and then goes on from there.
      check({{0, {start, end}, source(0), {{middle, 2}, {end, 0}, {end, 3}}},
             {1, {start, end + 2}, source(1), {{end, 1}, {end + 2, 4}}}});
      check({{0, {middle, middle + 1}, 2},
             {0, {middle, middle + 2}, 2, {{middle + 2, 5}}},
             {0, {end, end + 1}, 3},
             {1, {end + 2, end + 3}, 4}});
      start = end;
    }
  }
}

TEST_P(RecurrenceTest, GatesMatchTheReference) {
  constexpr int kRows = 3;
  constexpr int kWidth = 150;
  const auto gate = [](Backend& backend, GateArgs args, int gates) {
    const Owned<Rows> in = RowsOf(backend, RandomFloats(kRows * kWidth, 1), kWidth);
    const Owned<Rows> out = RowsOf(backend, RandomFloats(kRows * kWidth, 2), kWidth);
    const Owned<Rows> norm = RowsOf(backend, RandomFloats(kWidth, 3), kWidth);
    Owned<Rows> by;
    if (gates > 0) by = RowsOf(backend, RandomFloats(kRows * gates, 4, 5), gates);
    if (args.group > 0) args.norm = norm;
    const Rows to = args.add ? *out : *in;
    RunStep(backend, [&] { backend.Gate(in, by, args, to); });
    return backend.Read(to);
  };
  for (const GateKind kind :
       {GateKind::kPlain, GateKind::kSigmoid, GateKind::kSilu, GateKind::kGeluTanh}) {
    for (const GateArgs& args :
         {GateArgs{kind}, GateArgs{kind, /*add=*/true},
          GateArgs{.add = true, .columns = {40, 90}, .shift = -37, .scale = 0.3F},
          GateArgs{kind, false, {}, 25, 0.01F, /*norm_first=*/true},
          GateArgs{kind, false, {}, kWidth, 0.01F},
          GateArgs{.kind = kind, .scale = 2, .low = -0.3F, .high = 0.6F},
          GateArgs{.group = 33, .epsilon = 0.01F, .columns = {7, 73}}}) {
      for (const int gates : {0, 1, kWidth}) {
        if (gates > 0 && !args.columns.empty()) continue;
        EXPECT_TRUE(AllNear(gate(*Make(), args, gates),
                            gate(*reference::MakeReferenceBackend(), args, gates), 1e-5F));
      }
    }
  }
}

// The factors are PyTorch's gelu(1) and gelu(-2), with approximate="tanh".
TEST_P(RecurrenceTest, AGateClampsItsInputFirstAndKeepsNan) {
  const std::shared_ptr<Backend> backend = Make();
  const Owned<Rows> rows = RowsOf(*backend, {-INFINITY, -3, 0.5F, 7, NAN}, 5);
  const Owned<Rows> gates = RowsOf(*backend, {1, -2, 1, -2, 1}, 5);
  const GateArgs args = {.kind = GateKind::kGeluTanh, .scale = 10, .low = -1, .high = 2};
  RunStep(*backend, [&] { backend->Gate(rows, gates, args, rows); });
  std::vector<float> got = backend->Read(rows);
  EXPECT_TRUE(std::isnan(got.back()));
  got.pop_back();
  EXPECT_TRUE(AllNear(got, {-8.41192F, 0.454023F, 4.20596F, -0.908046F}, 1e-5F));
}

// Each expert gives a one in a column of its own, so the result lists the weights.
TEST_P(RecurrenceTest, ASigmoidRouterChoosesWithItsBiasWithinTheBestGroups) {
  constexpr int kExperts = 6;
  const std::shared_ptr<Backend> backend = Make();
  const DType dtype = backend->OperandType();
  ExpertsSource source = {.max_rows = 1};
  for (int i = 0; i < kExperts; ++i) {
    std::vector<float> column(kExperts);
    column[i] = 1;
    source.gate_up.push_back({.weights = TensorOf(std::vector(kExperts, 1.0F), kExperts, dtype),
                              .activation = Activation::kReluSquared});
    source.down.push_back({TensorOf(column, 1, dtype)});
  }
  // Their sigmoids are 0.9, 0.1, 0.5, 0.6, 0.2 and 0.2.
  std::vector<float> scores = {9, 1 / 9.0F, 1, 1.5F, 0.25F, 0.25F};
  for (float& score : scores) score = std::log(score);
  const Owned<Rows> bias = RowsOf(*backend, {0, 0, 0, 0, 0, 1}, kExperts);
  const auto weights = [&](const Routing& routing, Rows with) {
    source.routing = routing;
    source.routing.chosen = 2;
    source.routing.sigmoid = true;
    source.bias = with;
    return Mix(*backend, source, {1, 0, 0, 0, 0, 0}, scores);
  };
  EXPECT_TRUE(AllNear(weights({}, {}), {0.9F, 0, 0, 0.6F, 0, 0}, 1e-5F));
  EXPECT_TRUE(AllNear(weights({.scale = 2}, bias), {1.8F, 0, 0, 0, 0, 0.4F}, 1e-5F));
  EXPECT_TRUE(AllNear(weights({.groups = 3}, {}), {0, 0, 0.5F, 0.6F, 0, 0}, 1e-5F));
  EXPECT_TRUE(AllNear(
      weights({.renormalize = true, .groups = 3, .chosen_groups = 2, .epsilon = 0.2F}, bias),
      {0, 0, 0, 0.6F, 0, 0.2F}, 1e-5F));
  scores[1] = INFINITY;
  EXPECT_TRUE(std::isnan(weights({.groups = 3}, bias)[0]));
}

INSTANTIATE_TEST_SUITE_P(All, RecurrenceTest, testing::ValuesIn(AllBackends()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace sardine::kernels
