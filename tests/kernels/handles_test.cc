// A handle gives its memory back, and what comes after it computes as if it had never been.
#include <cstring>

#include "tests/kernels/backend_fixture.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace sardine::kernels {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int kLargeSide = 2048;  // At least 8 MiB as a matrix.
// Small pages that the measure misses, and those that a neighbour keeps.
constexpr int64_t kUnseen = kMiB + (128 << 10);

// Zeros, whose rows from `readable` on cannot be read.
MatrixSource LargeMatrix(int64_t readable = kLargeSide, int64_t columns = kLargeSide) {
  const auto read = [=](int64_t first, int64_t count, void* out) {
    std::memset(out, 0, count * columns * 2);
    return first + count <= readable ? absl::OkStatus() : absl::DataLossError("cut");
  };
  return {.weights = {DType::kBf16, kLargeSide, columns, read}};
}

ExpertsSource LargeExperts(int64_t readable = kLargeSide) {
  ExpertsSource source = {{LargeMatrix()}, {LargeMatrix(readable, kLargeSide / 2)}, {}, {}, 4};
  source.gate_up[0].gated = true;
  return source;
}

template <typename Handle>
int64_t BytesFreedBy(Handle& handle) {
  const int64_t before = BytesHeldForBackends();
  handle = {};
  return before - BytesHeldForBackends();
}

// A prompt, and then decodes, which a GPU runs as a graph.
std::vector<float> LogitsOf(model::Model& model, Backend& backend) {
  const SamplingRequest request = {.params = std::make_shared<SamplingParams>(),
                                   .vocabulary = kTinyVocabulary};
  std::vector<float> all;
  for (const auto& [start, count] : {std::pair(0, 3), {3, 1}, {4, 1}}) {
    Batch batch = {.output_rows = {count - 1}};
    batch.Append(std::vector<int32_t>(count, 7 + start), start, std::vector<int32_t>{0});
    EXPECT_OK(model.Forward(batch, {&request, 1}).status());
    const std::vector<float> logits = backend.Read(model.logits().First(1));
    all.insert(all.end(), logits.begin(), logits.end());
  }
  return all;
}

TEST_P(BackendTest, EachKindOfHandleFreesItsMemoryAndNoNeighbours) {
  const auto backend = Make();
  const std::vector<float> values = RandomFloats(9, 1);
  std::vector<Owned<Rows>> neighbours;
  const auto between = [&](auto loaded) {
    neighbours.push_back(RowsOf(*backend, values, 9));
    return std::move(loaded).value();
  };
  neighbours.push_back(RowsOf(*backend, values, 9));
  Owned<Matrix> matrix = between(backend->LoadMatrix(LargeMatrix()));
  Owned<Experts> experts = between(backend->LoadExperts(LargeExperts()));
  Owned<Rows> rows = between(backend->Allocate(kLargeSide, kLargeSide / 2, DType::kF32));
  backend->Write(std::vector<float>(rows->size(), 1), rows);

  // A page takes room on the host only once it is written, so one token goes to each.
  constexpr int kPages = 4;
  const KvShape shape = {128, 1, 256};
  Owned<KvCache> cache = between(backend->AllocateKv(shape, kPages));
  const Owned<Rows> qkv = backend->Allocate(kPages, 3 * 256, backend->OperandType()).value();
  Batch batch;
  for (int32_t page = 0; page < kPages; ++page) batch.Append({&page, 1}, 0, {&page, 1});
  const auto store = [&] {
    for (int i = 0; i < shape.layers; i += 8) backend->RopeStore(qkv, {}, {cache.get(), i});
  };
  RunStep(*backend, store, batch);

  EXPECT_GE(BytesFreedBy(experts), 12 * kMiB - kUnseen);
  EXPECT_GE(BytesFreedBy(matrix), 8 * kMiB - kUnseen);
  EXPECT_GE(BytesFreedBy(cache), kPages * shape.layers / 8 * 4096);
  EXPECT_GE(BytesFreedBy(rows), 8 * kMiB - kUnseen);
  for (const Owned<Rows>& neighbour : neighbours) EXPECT_EQ(backend->Read(neighbour), values);
  const Owned<Rows> fresh = backend->Allocate(64, 64, DType::kF32).value();
  EXPECT_THAT(backend->Read(fresh), testing::Each(0));
}

TEST_P(BackendTest, AFailedLoadKeepsNoMemory) {
  const auto backend = Make();
  const Owned<Rows> neighbour = backend->Allocate(1, 1, DType::kF32).value();
  const int64_t before = BytesHeldForBackends();
  EXPECT_EQ(ErrorOf(backend->LoadMatrix(LargeMatrix(kLargeSide - 1))), "cut");
  EXPECT_EQ(ErrorOf(backend->LoadExperts(LargeExperts(kLargeSide - 1))), "cut");
  EXPECT_EQ(BytesHeldForBackends(), before);
}

TEST_P(BackendTest, DroppingAModelFreesAllThatItHeldAndChangesNoLaterResult) {
  const auto backend = Make();
  const model::ModelLimits limits = {.batch_tokens = 16, .kv_pages = 4};
  const auto run = [&](const model::ModelConfig& config) {
    const auto model = TinyModel(config, limits, *backend);
    return LogitsOf(*model, *backend);
  };
  model::ModelConfig large = TinyConfig(0);
  large.positions = 1 << 17;  // A table of 5 MiB, of which a step reads little.
  const std::vector<float> first = run(TinyConfig(3));
  const int64_t idle = BytesHeldForBackends();  // With what a GPU keeps for its steps.
  {
    const auto model = TinyModel(large, limits, *backend);
    EXPECT_GE(BytesHeldForBackends() - idle, 5 * kMiB - kUnseen);
    EXPECT_NE(LogitsOf(*model, *backend), first);
  }
  EXPECT_EQ(BytesHeldForBackends(), idle);
  EXPECT_TRUE(SameBits(run(TinyConfig(3)), first));
}

}  // namespace
}  // namespace sardine::kernels
