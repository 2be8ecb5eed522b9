// Rows move between emulated GPUs, over the stand-in for NCCL.
#include <random>

#include "kernels/cuda/gather_limits.h"
#include "tests/emulator/emulator.h"
#include "tests/kernels/cuda/group/gathering.h"

namespace sardine::kernels::gpu {
namespace {

emulator::Counters CountersOf(const std::function<void()>& work) {
  emulator::counters() = {};
  work();
  return emulator::counters();
}

TEST(Gathers, OfRandomSharesAndRows) {
  for (const int shards : {2, 3}) {
    RunJoined({.shards = shards}, [&](Backend& backend, Link& link) {
      emulator::settings().find_global_races = true;
      for (uint32_t seed = 0; seed < 60; ++seed) {
        SCOPED_TRACE(Cat("seed ", seed));
        std::mt19937 random(seed);
        const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
        const int unit = seed % 2 == 0 ? 1 : 8;
        std::vector<int> widths(shards, unit * upto(seed % 10 == 1 ? 300 : 40));
        for (int& width : widths) width = seed % 3 == 0 ? unit * upto(40) : width;
        const int rows = upto(12);
        Gathering gathering(backend, link.place().shard, widths, rows,
                            upto(2) == 1 ? DType::kF32 : DType::kBf16);
        for (const bool decodes : {false, true}) {
          gathering.Expect({0, upto(rows)}, decodes);
          gathering.Expect({upto(rows) - 1, rows}, decodes);
          gathering.Expect({rows - 1, rows}, decodes);
        }
      }
    });
  }
}

TEST(Gathers, TakeOneKernelAndForOneRowNone) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    Gathering even(backend, link.place().shard, {64, 64}, 8);
    Gathering uneven(backend, link.place().shard, {64, 48}, 8);
    for (const auto& [gathering, rows, kernels] :
         {std::tuple{&even, 1, 0}, {&even, 8, 1}, {&uneven, 1, 1}, {&uneven, 5, 1}}) {
      const emulator::Counters counters = CountersOf(
          [&, gathering = gathering, rows = rows] { gathering->Expect({0, rows}, false); });
      EXPECT_EQ(counters.launches, kernels);
      EXPECT_EQ(counters.device_copies, 0);
    }
  });
}

// The narrow shard's rows end long before its parts do.
TEST(Gathers, GoInPiecesThatFitTheirScratch) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    constexpr int kWidest = 1 << 18;
    constexpr int kRows = kMostGatherBytes / (2 * kWidest * 4) + 1;
    Gathering gathering(backend, link.place().shard, {8, kWidest}, kRows, DType::kF32);
    EXPECT_EQ(CountersOf([&] { gathering.Expect({0, kRows}, false); }).launches, 2);
  });
}

TEST(Gathers, ShareAGraphWithinABucket) {
  RunJoined({.shards = 3}, [](Backend& backend, Link& link) {
    Gathering gathering(backend, link.place().shard, {32, 16, 24}, 7);
    const emulator::Counters counters = CountersOf([&] {
      for (const int rows : {7, 5, 6, 7}) gathering.Expect({0, rows}, true);
    });
    EXPECT_EQ(counters.captures, 1);
    EXPECT_EQ(counters.graph_launches, 4);
  });
}

// The stand-in fails ranks that launch anything but the graphs of one capture.
TEST(Gathers, AreCapturedAgainByAllWhenOneShardFreesMemory) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    Gathering gathering(backend, link.place().shard, {32, 32}, 4);
    const emulator::Counters counters = CountersOf([&] {
      for (const int freeing : {-1, 1, -1, 0, -1}) {
        if (link.place().shard == freeing) backend.Allocate(1, 1, DType::kF32).IgnoreError();
        gathering.Expect({0, 4}, true);
      }
    });
    EXPECT_EQ(counters.captures, 3);
    EXPECT_EQ(counters.graph_launches, 5);
  });
}

TEST(Gathers, AreLaunchedPlainlyByAllWhenOneShardCannotCapture) {
  for (const char* call :
       {"cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate"}) {
    RunJoined({.shards = 2}, [&](Backend& backend, Link& link) {
      Gathering gathering(backend, link.place().shard, {32, 32}, 4);
      if (link.place().shard == 1) emulator::settings().refused = call;
      for (int step = 0; step < 2; ++step) {
        EXPECT_EQ(CountersOf([&] { gathering.Expect({0, 4}, true); }).graph_launches, 0) << call;
      }
      emulator::settings().refused.clear();
      EXPECT_EQ(CountersOf([&] { gathering.Expect({0, 2}, true); }).graph_launches, 1) << call;
    });
  }
}

// Shard 0 alone does more in every other step, and has steps of its own between them.
TEST(Gathers, KeepTheirGraphsWhenStepsDifferOnOneShard) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    Gathering gathering(backend, link.place().shard, {32, 32}, 4);
    const Owned<Rows> other = backend.Allocate(4, 8, DType::kF32).value();
    const Batch batch = Decodes(4);
    const auto step = [&](bool gathers, bool more) {
      backend.BeginStep(batch, {});
      if (gathers) gathering.Record({0, 4});
      if (more) backend.Gate(other, other, {}, other);
      EXPECT_OK(backend.EndStep());
    };
    const auto round = [&] {
      for (const bool more : {false, true}) {
        step(true, more && link.place().shard == 0);
        EXPECT_TRUE(gathering.TakeExactly({0, 4}));
        if (link.place().shard == 0) step(false, true);
      }
    };
    round();
    EXPECT_EQ(CountersOf(round).captures, 0);
  });
}

TEST(Gathers, RunWithTwoStepsInFlight) {
  RunJoined({.shards = 2}, [](Backend& backend, Link& link) {
    Gathering gathering(backend, link.place().shard, {40, 24}, 12);
    const Batch batch = Decodes(2);
    PendingStep earlier = [] { return std::vector<int32_t>(); };
    for (int first = 0; first < 12; first += 2) {
      backend.BeginStep(batch, {});
      gathering.Record({first, first + 2});
      const PendingStep wait = std::exchange(earlier, backend.SendStep());
      EXPECT_OK(wait());
    }
    EXPECT_OK(earlier());
    EXPECT_TRUE(gathering.TakeExactly({0, 12}));
  });
}

// Stages need not agree on graphs: every other one launches plainly.
TEST(Stages, PassRowsOnToTheSameShard) {
  RunJoined({.shards = 2, .stages = 3}, [](Backend& backend, Link& link) {
    const GroupPlace place = link.place();
    Gathering gathering(backend, place.shard, {16, 16}, 5);
    const Owned<Rows> rows = backend.Allocate(5, 21, DType::kF32).value();
    const Batch batch = Decodes(place.stage % 2 == 0 ? 5 : 0);
    for (int step = 0; step < 3; ++step) {
      const std::vector<float> values = RandomFloats(rows->size(), 2 * step + place.shard);
      if (place.first_stage()) backend.Write(values, rows);
      backend.BeginStep(batch, {});
      if (!place.first_stage()) backend.ReceiveFromBefore(rows);
      gathering.Record({0, 5});
      if (!place.last_stage()) backend.SendOn(rows);
      EXPECT_OK(backend.EndStep());
      EXPECT_EQ(backend.Read(rows), values);
      EXPECT_TRUE(gathering.TakeExactly({0, 5}));
    }
  });
}

MatrixSource RowsOfMatrix(MatrixSource matrix, Range rows) {
  matrix.weights.rows = rows.size();
  matrix.weights.read = [rows, read = matrix.weights.read](int64_t first, int64_t count,
                                                           void* out) {
    return read(rows.begin + first, count, out);
  };
  return matrix;
}

// The first rows of 300, which are more than are grouped at once.
std::vector<float> MixInShares(Backend& backend, int shard, const std::vector<Range>& shares,
                               int rows) {
  constexpr int kExperts = 5;
  constexpr int kChosen = 2;
  constexpr int kRows = 300;
  constexpr int kWidth = 16;
  const int intermediate = shares.back().end;
  ExpertsSource source = {.routing = {.chosen = kChosen}, .max_rows = kRows};
  if (shares.size() > 1) source.shares = shares;
  for (int i = 0; i < kExperts; ++i) {
    source.gate_up.push_back(RowsOfMatrix(
        RandomMatrix(intermediate, kWidth, DType::kBf16, false, false, 2 * i), shares[shard]));
    source.down.push_back(
        RandomMatrix(kWidth, intermediate, DType::kBf16, false, false, 2 * i + 1));
  }
  const Owned<Experts> experts = backend.LoadExperts(source).value();
  std::vector<Owned<Rows>> held;
  const auto allocate = [&](int count, int width, DType dtype) -> Rows {
    return held.emplace_back(backend.Allocate(count, width, dtype).value());
  };
  const Rows in = allocate(rows, kWidth, DType::kBf16);
  const Rows scores = allocate(rows, kExperts, DType::kF32);
  const Rows out = allocate(rows, kWidth, DType::kF32);
  const ExpertRows work = {allocate(kRows * kChosen, kWidth, DType::kBf16),
                           allocate(kRows * kChosen, intermediate, DType::kBf16),
                           allocate(kRows * kChosen, kWidth, DType::kF32),
                           allocate(kRows * kChosen, shares[shard].size(), DType::kBf16)};
  backend.Write(RandomFloats(in.size(), 1), in);
  backend.Write(RandomFloats(scores.size(), 2), scores);
  const Batch batch = Decodes(rows);
  backend.BeginStep(batch, {});
  backend.MixExperts(in, scores, *experts, work, out);
  EXPECT_OK(backend.EndStep());
  return backend.Read(out);
}

TEST(Gathers, GiveExpertsTheBitsOfTheWhole) {
  for (const int rows : {1, 37, 300}) {
    const std::vector<float> whole = MixInShares(*OpenShard({}), 0, {{0, 43}}, rows);
    ASSERT_NE(whole.back(), 0);
    RunJoined({.shards = 3}, [&](Backend& backend, Link& link) {
      EXPECT_EQ(MixInShares(backend, link.place().shard, SharesOf({16, 16, 11}), rows), whole);
    });
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
