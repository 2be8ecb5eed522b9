// Attention over packed sequences, forward only. For query i at position p, and its visible keys j:
//
//   z = scale * dot(q_i, k_j)
//   z = softcap * tanh(z / softcap)
//   z = z + bias[b, h, i, j] - alibi_slopes[b, h] * |p - j|
//   Z = sum of exp(z) + exp(sinks[b, h])
//   output_i = sum of exp(z) * v_j / Z, and lse_i = ln Z
//
// A query that sees nothing gives zeros, and an lse of -inf. On one kernel, a sequence's result has
// the same bits whatever else is in the pack, and on any number of threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sardine/mask.h"
#include "sardine/tensor.h"

namespace sardine {

// After Z is summed, a weight is dropped with probability `rate`, and the rest are scaled by
// 1 / (1 - rate). A draw depends on the seed, offset + b, h, i and j alone.
struct Dropout {
  float rate = 0;
  uint64_t seed = 0;
  uint32_t offset = 0;
};

struct AttentionInputs {
  // Of one type, any but bool and int8. Query head h reads KV head h / (heads / KV heads).
  Tensor q;  // [..., heads, size]
  Tensor k;  // [..., KV heads, size]
  Tensor v;  // [..., KV heads, value size]
  Layout layout;
  Mask mask;
  // For a neighborhood: [batch, count, KV heads, size or value size], seen by every query. They
  // are the sequence's last keys.
  Tensor additional_k;
  Tensor additional_v;

  std::optional<float> scale;  // By default 1 / sqrt(size).
  float softcap = 0;           // 0 is none.
  Tensor bias;  // f32, f16 or bf16. It broadcasts to [sequences, heads, longest Lq, longest Lk].
  Dropout dropout;

  // These are f32 in host memory. The first two broadcast to [sequences, heads]. The others, by
  // which q, k and v are multiplied, broadcast to [sequences, KV heads].
  Tensor alibi_slopes;
  Tensor sinks;
  Tensor q_scale;
  Tensor k_scale;
  Tensor v_scale;

  // Of the output: f32, f16 or bf16. By default q's, and bf16 for fp8.
  std::optional<DType> output_dtype;
  // These narrow the choice of kernel. If what is left cannot do the job, that is an error.
  std::optional<Device> device;
  std::string kernel;
  // A cudaStream_t. A GPU's work is queued there, behind whatever makes the tensors.
  std::optional<void*> stream;
};

struct AttentionResult {
  HostTensor output;  // q's shape, with the value size last.
  HostTensor lse;     // f32: q's shape without its last dimension.
};

struct KernelVerdict {
  std::string kernel;
  std::string refusal;  // Every reason why it cannot do the job. Empty if it can.
};

// What a call would do. Cells and tiles are counted for one head, or over all heads if the mask
// differs among them.
struct Explanation {
  std::string kernel;        // The first candidate that does not refuse. Empty if all do.
  std::string architecture;  // That it runs on, such as avx2 or sm_90.
  std::vector<KernelVerdict> candidates;
  std::string over_limit;  // The limit that Attend would refuse the call for, if there is one.

  int32_t tile_queries = 0;
  int32_t tile_keys = 0;
  int64_t full_tiles = 0;
  int64_t partial_tiles = 0;
  int64_t plan_bytes = 0;

  int64_t visible_cells = 0;
  int64_t tile_cells = 0;    // In the tiles that are not skipped.
  int64_t padded_cells = 0;  // With every sequence padded to the longest.
  int64_t dense_cells = 0;   // With one mask over the whole pack.
};

struct PlanCacheStats {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
  int64_t entries = 0;
  int64_t bytes = 0;
};

// Calls `work` once on each of up to so many threads, and returns when all of them have.
using RunOnThreads = std::function<void(int threads, const std::function<void()>& work)>;

struct AttentionOptions {
  std::optional<Device> device;  // By default a GPU, for the calls that it can do.
  int threads = 0;               // 0 is one for each core.
  int cached_plans = 32;
  // Lends the program's own threads, such as OpenMP's, so that the library starts none to compete
  // with them.
  RunOnThreads run_on_threads;
};

// Asked between tiles, from any of the threads. It may block, and false ends the call as Cancelled.
using Proceed = std::function<bool()>;

// Holds the threads, the GPU and the cache of plans. It is thread-safe, and runs one Attend at a
// time. Wrong arguments are InvalidArgument, and a call that no kernel takes is Unimplemented.
// Do not derive from it: it may gain methods.
class Attention {
 public:
  static absl::StatusOr<std::unique_ptr<Attention>> Create(const AttentionOptions& options = {});
  virtual ~Attention() = default;

  // NOLINTBEGIN(google-default-arguments): the one override is private to the library.

  virtual absl::StatusOr<AttentionResult> Attend(const AttentionInputs& inputs,
                                                 const Proceed& proceed = {}) = 0;

  // Into the caller's memory, which overlaps no input. `lse` may be absent. Tensors on a GPU must
  // be ready when it is called, unless there is a `stream`, and are when it returns.
  virtual absl::Status AttendInto(const AttentionInputs& inputs, const MutableTensor& output,
                                  const MutableTensor& lse = {}, const Proceed& proceed = {}) = 0;

  // Reads the data of no tensor but the mask's, so the others may have none. `gpu` asks about a GPU
  // of that architecture, such as 75 for sm_75, in place of this machine's.
  virtual absl::StatusOr<Explanation> Explain(const AttentionInputs& inputs,
                                              std::optional<int> gpu = {}) = 0;

  // NOLINTEND(google-default-arguments)

  virtual PlanCacheStats CacheStats() const = 0;
  virtual void ClearCache() = 0;
};

// The result of one set of queries over some of its keys, in host memory. An infinite lse of either
// sign marks a query that saw nothing.
struct PartialResult {
  Tensor output;
  Tensor lse;
};

// The result over all the keys of parts that share none. A sink logit belongs in just one of them.
// The output's type is by default the first part's.
absl::StatusOr<AttentionResult> Merge(std::span<const PartialResult> parts,
                                      std::optional<DType> output_dtype = {});

// The slopes of the ALiBi paper.
std::vector<float> AlibiSlopes(int heads);

}  // namespace sardine
