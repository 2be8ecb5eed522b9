// The inner loops, compiled once for each instruction set and chosen at run time. Each call does
// one task on one thread. How work is cut into tasks changes no bit of any result.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/integer/integer_kernels.h"
#include "kernels/cpu/simd/fetch_list.h"
#include "kernels/cpu/simd/packed_adapter.h"
#include "kernels/cpu/simd/packed_matrix.h"
#include "kernels/cpu/simd/paged_kv.h"
#include "kernels/int16.h"
#include "kernels/plan/job.h"

namespace sardine::kernels::cpu {

// Rows of a register tile. Six rows of two vectors are 12 sums, which with two vectors of weights
// and a broadcast fill AVX2's 16 registers; targets with 32 registers take four vectors.
inline constexpr int kTileRows = 6;

// A product's task is at most this large, so that its inputs and sums stay in the L2 cache.
inline constexpr int kMatmulTaskRows = 16 * kTileRows;
inline constexpr int kMatmulTaskColumns = 256;

struct alignas(64) Int16Block {
  int16_t values[kInt16Block];
};

// A task's inputs, rounded for int16 weights. Blocks and scales are [block][row].
struct Int16Rows {
  Int16Block* blocks = nullptr;
  float* scales = nullptr;
  Outliers* outliers = nullptr;
  int count = 0;
};

// Some of a step's rows, in rising order, that have one adapter.
struct AdaptedRows {
  const PackedSite* site = nullptr;
  std::span<const int32_t> rows;
};

struct alignas(64) LowBlock {
  float scale;
  int16_t values[kInt16Block];
};

// What lies between the two products of an adapter, for each row of a step.
struct LowRows {
  Rows values;                 // With room for whole panels.
  LowBlock* blocks = nullptr;  // The same as rounded, if the adapter is in int16.
  int blocks_each = 0;

  LowBlock* BlocksOf(int row) const { return blocks + int64_t{row} * blocks_each; }
};

// Some rows of a step, through some panels of a down matrix.
struct DownTask {
  const PackedSite* site = nullptr;
  Range panels;
  std::span<const int32_t> rows;
  Rows in;
  Int16Rows rounded;  // The same from `first_row` on, if the site is in int16.
  int32_t first_row = 0;
  LowRows low;
};

struct MatmulTask {
  Rows in;
  const PackedMatrix* matrix = nullptr;
  Range panels;
  Rows out;               // As many rows as `in`, at their full width.
  float* sums = nullptr;  // Scratch: [kMatmulTaskRows][kMatmulTaskColumns].
  int streams = 1;        // How many panels to read side by side, up to kMostStreams.
  // The rest is for adapters.
  int32_t first_row = 0;  // Of `in`, among the step's.
  std::span<const AdaptedRows> adapted;
  const LowRows* low = nullptr;
  FetchList* fetches = nullptr;  // What to ask memory for on the way.
};

// The softmax is updated a key tile at a time, and starts afresh at each split. Both sit at fixed
// positions of the sequence, so a row takes the same steps however it is batched.
inline constexpr int kKeyTile = 64;
inline constexpr int kTilesPerSplit = 8;

// So many groups of kTileRows are scored against a key tile in one go.
inline constexpr int kGroupsAtOnce = 8;

// A row's partial attention, in floats: the weighted values, a vector of sums of the weights, and a
// vector that holds the largest score.
constexpr int StateSize(int head_dim) { return PaddedDim(head_dim) + 2 * kMaxLanes; }

constexpr int64_t AttentionScratchSize(int64_t rows, int head_dim, int value_dim) {
  return (rows + kTileRows) * PaddedDim(head_dim) + rows * 2 * StateSize(value_dim) +
         kGroupsAtOnce * kTileRows * kKeyTile;
}

// Some queries of one sequence against one KV head. A row is a query and a head of the GQA group,
// so that the group shares one pass over the keys and values.
struct AttentionTask {
  int queries = 0;
  int group = 0;
  int head_dim = 0;
  int value_dim = 0;
  Band mask;
  int32_t position = 0;  // Of the first query.
  int32_t key_length = 0;
  std::span<const plan::KeyRun> runs;
  const uint64_t* cells = nullptr;  // The plan's, in place of the band. For the general variant.
  float* scratch = nullptr;         // AttentionScratchSize floats.
};

// In a model's step.
struct PagedTask {
  AttentionTask attention;
  float scale = 1;
  float softcap = 0;
  Rows queries;                   // The step's, starting at the group's first head.
  Rows out;                       // Likewise.
  const int32_t* rows = nullptr;  // Of each query. In full runs they may be of several sequences.
  const int32_t* page_table = nullptr;
  const std::byte* blocks = nullptr;  // This layer's and head's block of page 0.
  int64_t page_bytes = 0;
  DType dtype = DType::kF16;
  const float* sinks = nullptr;  // From the group's first head on, if there are any.
  Rows distance_bias;            // Likewise.
  float* states = nullptr;       // If its runs are within one split: where that split's states go.
  // For asking memory ahead. A tile is followed by the same one of `next_head`, or else by the next
  // one of `first_head`, or else by the first of `next`. Any may be null.
  const PagedTask* next_head = nullptr;
  const PagedTask* first_head = nullptr;
  const PagedTask* next = nullptr;
};

// Neighbouring KV heads are neighbours in a page. So a decode reads longer runs of memory, and so
// faster, if it takes each tile of keys for several heads.
inline constexpr int kMostHeadsTogether = 8;

// A key tile, and four keys on their way there.
constexpr int64_t StagingSize(int head_dim, int value_dim) {
  return kKeyTile * (head_dim + PaddedDim(value_dim)) + 4 * PaddedDim(head_dim);
}

// In the attention library.
struct TensorTask {
  AttentionTask attention;
  const plan::Job* job = nullptr;
  int32_t sequence = 0;
  int32_t first_head = 0;
  int32_t first_place = 0;         // Of its queries, in the plan's order.
  bool next_head_follows = false;  // Whether this thread's next task differs in its KV head alone.
  float* staging = nullptr;        // StagingSize floats.
  std::atomic<bool>* stopped = nullptr;  // Set once the job's Proceed has said no.
};

// One KV head of one row, with the query heads that read it.
struct RopeStoreTask {
  float* qkv = nullptr;  // The row.
  int heads = 0;
  int kv_head = 0;
  const float* angles = nullptr;
  const RopeArgs* rope = nullptr;
  const PagedKv* cache = nullptr;
  std::byte* block = nullptr;  // Of that KV head, or null if only the queries are wanted.
  int slot = 0;
  float query_gain = 1;
};

// What a scan needs of one row besides its inputs. The first two are by head, the others by key
// head.
struct ScanFactors {
  ScanFactors(float* floats, const ScanShape& shape)
      : decay(floats),
        strength(decay + shape.heads),
        key_scale(strength + shape.heads),
        query_scale(key_scale + shape.key_heads) {}
  static int Size(const ScanShape& shape) { return 2 * (shape.heads + shape.key_heads); }

  float* decay;
  float* strength;
  float* key_scale;
  float* query_scale;
};

// Some rows of one sequence, through one tile, which is [line][column].
struct ScanTask {
  const ScanArgs* args = nullptr;
  Rows in;
  Rows factors;
  Rows out;
  int head = 0;
  int tile = 0;  // Within the head.
  const float* from = nullptr;
  float* to = nullptr;  // It may be `from`.
};

// Logits that the sampler can rule out together.
inline constexpr int kSampleBlock = 512;

struct KernelSet {
  std::string_view name;
  int lanes;

  void (*matmul)(const MatmulTask& task);
  // For int16 weights. The first fills in row `row` of `out`.
  void (*round_int16_inputs)(std::span<const float> in, Int16Rows out, int row);
  RoundInt16Row round_int16_weights;
  void (*multiply_int16)(const MatmulTask& task, Int16Rows in);
  // For int8 and int4: one fills the task's sums, and the other takes them to its output.
  IntegerKernels integer;
  void (*finish_matmul)(const MatmulTask& task);
  // For adapters. The second follows all of the rows' panels. The products above then project up.
  void (*project_down)(const DownTask& task);
  void (*round_low)(const DownTask& task);

  // Writes the outputs or states of tasks that differ only in their KV heads and scratch memory.
  void (*attend)(std::span<const PagedTask> tasks);
  // Writes the output from the states of its splits, at these offsets in the order of their keys.
  void (*fold_splits)(const PagedTask& task, const float* states, std::span<const int64_t> offsets);
  void (*attend_tensors)(const TensorTask& task);

  // `delta` may be null.
  void (*add_norm)(float* residual, const float* delta, const Norm& norm, float* out);
  // sum += scale * x
  void (*add_scaled)(const float* x, float scale, int size, float* sum);
  // Whether the key and the value are all finite as stored.
  bool (*rope_store)(const RopeStoreTask& task);

  // Each of these takes one row. `inputs` has a row for each tap. They and `out` start at the first
  // of the channels.
  void (*convolve)(const float* const* inputs, const ConvolutionArgs& args, Range channels,
                   float* out);
  void (*find_scan_factors)(const float* row, const float* gates, const ScanArgs& args,
                            ScanFactors out);
  void (*gate)(std::span<const float> row, std::span<const float> gates, const GateArgs& args,
               float* out);
  void (*scan_tile)(const ScanTask& task);
  void (*sigmoid)(std::span<const float> x, float* out);

  // The largest element, and whether all are finite.
  float (*max)(std::span<const float> x);
  bool (*all_finite)(std::span<const float> x);
  // For each kSampleBlock elements their largest, or NaN if they are not all finite.
  void (*survey)(std::span<const float> x, float* maxima);
  // out = exp((x - shift) * scale), for x <= shift. Returns their sum.
  double (*exp_sum)(std::span<const float> x, float shift, float scale, float* out);
  // Of the elements that are `least` or more.
  double (*sum_from)(std::span<const float> x, float least);
  // Lists the indices at which low <= x < high, and returns their number.
  int32_t (*find_between)(std::span<const float> x, float low, float high, int32_t* indices);

  // For benchmarks: each runs `rounds` of independent multiply-adds, and returns the operations
  // done.
  double (*burn_fma)(int64_t rounds);
  double (*burn_int16)(int64_t rounds);
};

// The sets that this processor can run, the fastest first. Never empty.
std::vector<KernelSet> SupportedKernelSets();

// Those, each with every one of its IntegerKernels that this processor can run.
std::vector<KernelSet> EveryKernelSet();

}  // namespace sardine::kernels::cpu
