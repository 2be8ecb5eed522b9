// How the CUDA backend uses the device, from the emulator's counters.
#include <cuda_runtime_api.h>

#include <map>

#include "base/status.h"
#include "kernels/cuda/attention_schedule.h"
#include "kernels/reference/self_check.h"
#include "tests/kernels/cuda/emulated_fixture.h"
#include "tests/kernels/cuda/scene.h"
#include "tests/kernels/cuda/single_tokens.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

// One step of sequences that each have a page, with a greedy draw from each.
absl::StatusOr<std::vector<SampledToken>> Step(model::Model& decoder, int sequences, int start,
                                               int tokens) {
  Batch batch;
  for (int32_t i = 0; i < sequences; ++i) {
    batch.Append(std::vector<int32_t>(tokens, i + start), start, {&i, 1});
    batch.output_rows.push_back(batch.rows() - 1);
  }
  const SamplingParams params = {.temperature = 0, .top_logprobs = 3};
  const SamplingRequest request = {.params = std::make_shared<SamplingParams>(params),
                                   .vocabulary = kTinyVocabulary};
  ASSIGN_OR_RETURN(ModelOutput output, decoder.Forward(batch, std::vector(sequences, request)));
  return std::move(output.sampled);
}

// Leaves the counters with attention's alone.
std::vector<float> Attend(const Scene& scene, Backend& backend) {
  const auto attend = scene.Store(backend);
  emulator::counters() = {};
  return attend();
}

int64_t FreeBytes() {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return static_cast<int64_t>(free);
}

TEST_F(Emulated, ADecodeStepIsOneUploadAndOneGraphForItsWholeBucket) {
  const auto backend = Open();
  const auto decoder = TinyModel(4, {64, 9}, *backend);
  ASSERT_OK(Step(*decoder, 9, 0, 2));
  EXPECT_EQ(TakeCounters().captures, 0);
  ASSERT_OK(Step(*decoder, 8, 2, 1));
  EXPECT_EQ(TakeCounters().captures, 1);
  for (int sequences = 8, start = 3; sequences > 4; --sequences, ++start) {
    ASSERT_OK(Step(*decoder, sequences, start, 1));
    const emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.captures + used.launches + used.allocations, 0);
    EXPECT_EQ(used.graph_launches, 1);
    EXPECT_EQ(used.uploads, 1);
    EXPECT_LE(used.downloaded_bytes, 8 * 192);
  }
  ASSERT_OK(Step(*decoder, 4, 7, 1));
  EXPECT_EQ(TakeCounters().captures, 1);
}

TEST_F(Emulated, OneGraphServesOneTokenInputsWhateverTheirIdsRoutesAndPooledRows) {
  emulator::settings().find_global_races = true;
  const auto backend = Open();
  const SingleTokens steps(*backend);
  std::mt19937 random(1);
  steps.Run(SingleTokens::RandomBatch(7, 4, random));
  EXPECT_EQ(TakeCounters().captures, 1);
  for (const auto& [sequences, pooled] : {std::pair(5, 3), {7, 3}, {6, 4}}) {
    steps.Run(SingleTokens::RandomBatch(sequences, pooled, random));
    const emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.captures + used.launches + used.allocations, 0);
    EXPECT_EQ(used.graph_launches, 1);
    EXPECT_EQ(used.uploads, 1);
  }
}

TEST_F(Emulated, APlanStaysOnTheDeviceForAsLongAsItIsCached) {
  plan::PlanCache plans({.entries = 2});
  const auto backend = OpenCuda({}, plans).value().backend;
  const auto decoder = TinyModel(0, {64, 2}, *backend);
  std::map<int, std::vector<SampledToken>> first;
  const auto sends_plan = [&](int tokens) {
    TakeCounters();
    const std::vector<SampledToken> sampled = Step(*decoder, 2, 0, tokens).value();
    EXPECT_EQ(sampled, first.try_emplace(tokens, sampled).first->second);
    EXPECT_EQ(emulator::counters().uploads, 1);
    return emulator::counters().device_copies > 1;  // One keeps the draws.
  };
  EXPECT_TRUE(sends_plan(5));
  EXPECT_TRUE(sends_plan(3));
  EXPECT_FALSE(sends_plan(5));
  EXPECT_TRUE(sends_plan(4));
  EXPECT_EQ(emulator::counters().allocations, 0);  // It took the place of the evicted one.
  EXPECT_TRUE(sends_plan(3));
  plans.Clear();
  EXPECT_TRUE(sends_plan(3));
}

TEST_F(Emulated, DecodeReadsEachByteOfItsKeysAndValuesOnce) {
  for (const int dim : {32, 64, 96, 128, 256}) {
    Scene scene = {{8, 2, dim}, {1, 64, 700}};
    Attend(scene, *Open());
    EXPECT_EQ(emulator::counters().async_bytes, (1 + 64 + 700) * 2 * 2 * dim * 2);
    scene.spec.mask = Band::SlidingWindow(50);
    Attend(scene, *Open());
    EXPECT_EQ(emulator::counters().async_bytes, (1 + 50 + 50) * 2 * 2 * dim * 2);
    for (const DType dtype : {DType::kScaled16, DType::kInt8}) {
      scene.kv_dtype = dtype;
      Attend(scene, *Open());
      const int scale_bytes = dim == 256 ? 8 : 4;  // There two threads share a key.
      EXPECT_EQ(emulator::counters().async_bytes,
                (1 + 50 + 50) * 2 * 2 * (dim * SizeOf(dtype) + scale_bytes));
    }
  }
}

TEST_F(Emulated, DecodeReadsTheWholeSplitsOfASharedPrefixOnceForAsManyRowsAsABlockHas) {
  emulator::settings().find_global_races = true;
  const auto keys_read = [&](const Scene& scene) {
    Attend(scene, *Open());
    return emulator::counters().async_bytes / (2 * 32 * 2);
  };
  // Three share two splits, and a fourth the first of those. The one between them shares none.
  Scene scene = {.spec = {4, 1, 32},
                 .lengths = {600, 1050, 1060, 1070, 1080},
                 .common = {590, 1030, 500, 1030, 1030}};
  constexpr int kKeys = 600 + 1050 + 1060 + 1070 + 1080;
  EXPECT_EQ(keys_read(scene), kKeys - (3 + 2) * 512);
  scene.queries = 3;
  EXPECT_EQ(keys_read(scene), kKeys - (3 + 2) * 512);
  EXPECT_EQ(
      keys_read(
          {.spec = {32, 1, 32}, .lengths = std::vector(5, 520), .common = std::vector(5, 512)}),
      3 * 512 + 5 * 8);
}

TEST_F(Emulated, AShortChunkAfterCachedKeysHasNoPlanAndReplaysAGraph) {
  const auto backend = Open();
  const auto decoder = TinyModel(4, {64, 2}, *backend);
  ASSERT_OK(Step(*decoder, 2, 0, 2));
  ASSERT_OK(Step(*decoder, 2, 2, 4));
  TakeCounters();
  for (const auto& [start, tokens] : {std::pair(3, 4), {7, 3}, {9, 4}}) {
    ASSERT_OK(Step(*decoder, 2, start, tokens));
    const emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.captures + used.launches, 0);
    EXPECT_EQ(used.device_copies, 1);  // Of the draws.
    EXPECT_EQ(used.graph_launches, 1);
  }
}

TEST(AttentionSchedule, AShortChunkHasABlockForEachSplit) {
  Batch batch;
  batch.Append(std::vector<int32_t>(16), 8000, std::vector<int32_t>(501));
  const AttentionSchedule schedule = ScheduleAttention(batch, {32, 8, 128}, 16 * 16);
  EXPECT_TRUE(schedule.planned.empty());
  EXPECT_EQ(schedule.decodes.size(), 16);
  EXPECT_EQ(schedule.decode_rows, 64);
}

TEST_F(Emulated, AttentionHasNoBankConflictsAndNoRaces) {
  emulator::settings().count_bank_conflicts = true;
  emulator::settings().find_global_races = true;
  for (const int dim : {32, 64, 96, 128, 256}) {
    for (const DType dtype : {DType::kScaled16, DType::kInt8}) {
      for (const int queries : {1, 7, 40}) {
        Attend({{4, 1, dim, 1, Band::SlidingWindow(30)}, {530}, queries, dtype}, *Open());
        EXPECT_GT(emulator::counters().mmas, 0);
        EXPECT_EQ(emulator::counters().bank_conflicts, 0) << dim << ", " << queries;
      }
    }
    Attend({{2, 2, dim, 1, {20, 20}, 3}, {70}, 70}, *Open());
    EXPECT_EQ(emulator::counters().bank_conflicts, 0) << dim << ", both ways";
    Attend({.spec = {2, 1, dim}, .lengths = {70}, .kv_dtype = DType::kScaled16, .largest = 1e9F},
           *Open());
    EXPECT_EQ(emulator::counters().bank_conflicts, 0) << dim << ", with exponents";
  }
}

TEST_F(Emulated, EachOfTheFiveTilesOfAProductHasNoBankConflictsAndNoRaces) {
  emulator::settings().count_bank_conflicts = true;
  emulator::settings().find_global_races = true;
  const auto backend = Open(1);
  MatrixSource source = RandomMatrix(131, 400, DType::kBf16, true, false, 1);
  const Owned<Rows> in = RowsOf(*backend, RandomFloats(70 * 400, 2), 400, DType::kBf16);
  const Owned<Rows> out = backend->Allocate(70, 131, DType::kBf16).value();
  for (const auto quantization : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    source.quantization = quantization;
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    for (const int rows : {70, 40, 20, 11, 1}) {
      RunStep(*backend, [&] { backend->Linear(in->First(rows), *matrix, out->First(rows)); });
    }
    const emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.kernels.size(), 5);
    EXPECT_EQ(used.bank_conflicts, 0) << NameOf(quantization);
  }
}

TEST_F(Emulated, QuantizedWeightsAreHeldAndReadAsTheyAre) {
  const auto backend = Open();
  const Owned<Rows> in = RowsOf(*backend, RandomFloats(600, 2), 600, DType::kBf16);
  const Owned<Rows> out = backend->Allocate(1, 48, DType::kF32).value();
  MatrixSource source = RandomMatrix(48, 600, DType::kBf16, false, false, 1);
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    source.quantization = quantization;
    const int64_t free = FreeBytes();
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    const int64_t bytes = 48 * CodingOf(quantization).RowBytes(600);
    EXPECT_EQ(free - FreeBytes(), bytes);
    TakeCounters();
    RunStep(*backend, [&] { backend->Linear(in, *matrix, out); });
    EXPECT_EQ(TakeCounters().async_bytes, bytes + 3 * 600 * 2);  // Three blocks read the row.
  }
  source.weights.read = [](int64_t first, int64_t /*count*/, void* /*out*/) {
    return first < 32 ? absl::OkStatus() : absl::DataLossError("the file is cut short");
  };
  EXPECT_THAT(ErrorOf(backend->LoadMatrix(source)), HasSubstr("the file is cut short"));
}

TEST_F(Emulated, ExpertsAreSixLaunchesWithEachTileAndNoRaces) {
  emulator::settings().find_global_races = true;
  const auto backend = Open();
  const Mixture mixture(*backend, {3, 2, 20, 9, 110});
  TakeCounters();
  std::set<std::string> kernels;
  for (const int rows : {110, 60, 30, 15, 1}) {
    mixture.Run(rows);
    emulator::Counters used = TakeCounters();
    EXPECT_EQ(used.launches, 6);
    EXPECT_EQ(used.allocations + used.uploads + used.device_copies + used.downloaded_bytes, 0);
    kernels.merge(used.kernels);
  }
  EXPECT_EQ(kernels.size(), 4 + 5);
}

// Both matrices have 16 rows, so each chosen expert has one block in each product.
TEST_F(Emulated, ExpertsReadTheChosenWeightsOnceAndNoPaddingRows) {
  const auto backend = Open();
  const Mixture mixture(*backend, {128, 8, 16, 8, 3});
  backend->Write(std::vector<float>(3 * 128), mixture.scores());  // All take the first eight.
  TakeCounters();
  mixture.Run(3);
  EXPECT_EQ(emulator::counters().async_bytes, 2 * 8 * (3 * 16 * 8 + 3 * (16 + 8)));
}

// The list of tiles is full when each expert's last tile has one row, and short when one has all.
TEST_F(Emulated, ExpertsHaveATileForEachRowHoweverTheyAreRouted) {
  const auto backend = Open();
  constexpr int kRows = 20;
  const Mixture mixture(*backend, {4, 1, 8, 8, kRows});
  for (const std::vector<int>& shares : {std::vector{9, 9, 1, 1}, {1, 1, 1, 17}, {0, 0, 20, 0}}) {
    std::vector<float> scores;
    for (int expert = 0; expert < 4; ++expert) {
      for (int i = 0; i < 4 * shares[expert]; ++i) scores.push_back(i % 4 == expert ? 1 : 0);
    }
    backend->Write(scores, mixture.scores());
    const std::vector<float> whole = mixture.Result(kRows);
    for (int rows = 1; rows < kRows; ++rows) {
      ASSERT_TRUE(SameBits(mixture.Result(rows), std::span(whole).last(rows * 8))) << rows;
    }
  }
}

TEST_F(Emulated, LayersOfExpertsShareTheirListsWhichGrowForTheLargest) {
  const auto backend = Open();
  const Mixture small(*backend, {3, 2, 8, 8, 2});
  const std::vector<float> before = small.Result(2);
  TakeCounters();
  const Mixture large(*backend, {3, 2, 8, 8, 40});
  const int64_t with_lists = TakeCounters().allocations;
  const Mixture again(*backend, {3, 2, 8, 8, 40});
  EXPECT_EQ(TakeCounters().allocations, with_lists - 2);
  EXPECT_TRUE(SameBits(again.Result(40), large.Result(40)));
  EXPECT_TRUE(SameBits(small.Result(2), before));
}

// One multiprocessor has slots for 15 splits of this size, and each row has two.
TEST_F(Emulated, ARowThatFindsNoSlotsIsFoldedByItsBlockToTheSameBits) {
  const Scene scene = {{64, 1, 256, 0.1F, Band::SlidingWindow(9)}, {515, 516, 517}, 3};
  EXPECT_TRUE(SameBits(Attend(scene, *Open(1)), Attend(scene, *Open(2))));
}

TEST_F(Emulated, TheOrderOfThreadsChangesNoBit) {
  const auto run = [&](uint32_t seed) {
    emulator::settings().seed = seed;
    const auto backend = Open();
    return Step(*TinyModel(4, {64, 3}, *backend), 3, 0, 9).value();
  };
  for (const uint32_t seed : {2, 3, 4}) EXPECT_EQ(run(seed), run(1));
}

TEST_F(Emulated, ALostDeviceFailsEveryStepFromThenOn) {
  const auto backend = Open();
  const auto decoder = TinyModel(0, {64, 1}, *backend);
  ASSERT_OK(Step(*decoder, 1, 0, 1));
  emulator::settings().lost = [] { return true; };
  const absl::Status lost = Step(*decoder, 1, 1, 1).status();
  EXPECT_TRUE(absl::IsUnavailable(lost));
  EXPECT_THAT(lost.message(), HasSubstr("the device has been lost"));
  emulator::settings().lost = nullptr;
  EXPECT_EQ(Step(*decoder, 1, 0, 5).status(), lost);
}

// The plan's copy is the first allocation, and the step fails before the plan is copied to it.
TEST_F(Emulated, AStepThatFindsNoMemoryFailsAlone) {
  const auto backend = Open();
  const auto decoder = TinyModel(0, {64, 1}, *backend);
  const int64_t total = emulator::settings().memory_bytes;
  const int64_t used = total - FreeBytes();
  for (const int room : {0, 4096}) {
    emulator::settings().memory_bytes = used + room;
    EXPECT_TRUE(absl::IsResourceExhausted(Step(*decoder, 1, 0, 5).status()));
  }
  emulator::settings().memory_bytes = total;
  EXPECT_OK(Step(*decoder, 1, 0, 5));
}

TEST_F(Emulated, WhatTheKernelsCannotDoIsRefusedByName) {
  const auto refusal = [&](reference::SelfCheckSizes sizes) {
    sizes.kv_types.resize(1);
    return ErrorOf(reference::SelfCheck(*Open(), sizes));
  };
  EXPECT_THAT(refusal({.kv_types = {DType::kF32}}), HasSubstr("kv-dtype is f32"));
  EXPECT_THAT(refusal({.head_dim = 514, .kv_types = {DType::kF16}}), HasSubstr("head size is 514"));
  EXPECT_THAT(refusal({.latent = 64, .kv_types = {DType::kF16}}), HasSubstr("has 8 rotated"));
  EXPECT_THAT(refusal({.latent = 8, .kv_types = {DType::kInt8}}), HasSubstr("kv-dtype is int8"));
  EXPECT_THAT(ErrorOf(Open()->AllocateKv({1, 1, 13}, 1)), HasSubstr("head size is 13"));
  EXPECT_THAT(ErrorOf(Open()->LoadExperts(RandomExperts(1025, 2, 2, DType::kBf16, 1))),
              HasSubstr("1025 experts"));
  EXPECT_THAT(ErrorOf(OpenCuda({DType::kF32}, plans_)), HasSubstr("dtype is f32"));
}

// Of several pieces, converted or quantized on several threads, and with rows that need padding.
TEST_F(Emulated, ALargeMatrixArrivesWhole) {
  const auto backend = Open();
  constexpr int kRows = 8000;
  constexpr int kColumns = 2001;
  MatrixSource source = RandomMatrix(kRows, kColumns, DType::kF32, false, false, 1);
  const std::vector<int32_t> tokens = {0, 2096, 2097, 4193, 4194, 7839, 7840, kRows - 1};
  Batch batch;
  batch.Append(tokens, 0, std::vector<int32_t>{0});
  const Owned<Rows> out = backend->Allocate(batch.rows(), kColumns, DType::kF32).value();
  for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8}) {
    source.quantization = quantization;
    const Owned<Matrix> matrix = backend->LoadMatrix(source).value();
    RunStep(*backend, [&] { backend->Embed(*matrix, {}, out); }, batch);
    for (int i = 0; i < out->count; ++i) {
      std::vector<float> row(kColumns);
      ASSERT_OK(source.weights.read(tokens[i], 1, row.data()));
      const bool plain = quantization == Quantization::kNone;
      EXPECT_TRUE(SameBits(
          backend->Read(out->Slice(i, 1)),
          plain ? Rounded(row, DType::kBf16) : AsQuantizedWeights(row, kColumns, quantization)))
          << tokens[i];
    }
  }
}

}  // namespace
}  // namespace sardine::kernels::gpu
