// The seam between a model and a device. A model is straight-line code over these operations.
//
// The contract of every backend: a row's result, to the bit, is a function of that row's inputs and
// of its own sequence's cached keys, values and state. It does not depend on the other rows, on
// their number, on which pages hold the cache, or on the number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/adapter.h"
#include "kernels/band.h"
#include "kernels/batch.h"
#include "kernels/dtype.h"
#include "kernels/group.h"
#include "kernels/owned.h"
#include "kernels/quantize.h"
#include "kernels/recurrence.h"
#include "kernels/routing.h"
#include "kernels/sampling.h"

namespace sardine::kernels {

// A view of [count, width] activations in the backend's memory. Only the backend may read `data`.
struct Rows {
  void* data = nullptr;
  int count = 0;
  int width = 0;
  DType dtype = DType::kF32;
  int pitch = width;  // Elements from one row to the next.

  bool empty() const { return data == nullptr; }
  int64_t size() const { return int64_t{count} * width; }
  // For f32.
  float* operator[](int row) const { return static_cast<float*>(data) + int64_t{row} * pitch; }
  Rows Slice(int first, int rows) const {
    return {static_cast<std::byte*>(data) + int64_t{first} * pitch * SizeOf(dtype), rows, width,
            dtype, pitch};
  }
  Rows First(int rows) const { return Slice(0, rows); }
};

// Weights that are stored quantized.
struct CodedSource {
  Coding coding;
  // Fills a row for each of `out`, from `first` on. It may be called from several threads at once.
  std::function<absl::Status(int64_t first, std::span<const CodedRow> out)> read;
  // The input that each of a row's codes belongs to, where groups are not of neighbouring inputs.
  std::vector<int32_t> order;
};

// Weights on their way in: [rows, columns]. One of `read`, `coded` and `parts` is set.
struct TensorSource {
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  // Copies `count` rows of `dtype` to `out`. It may be called from several threads at once.
  std::function<absl::Status(int64_t first, int64_t count, void* out)> read;
  std::optional<CodedSource> coded;
  // Each below the one before, where rows differ in form. None has both gates' rows and others.
  std::vector<TensorSource> parts;
};

enum class Activation : uint8_t {
  kNone,
  kSilu,
  kGelu,      // x * Phi(x), by the error function.
  kGeluTanh,  // Its approximation by tanh.
  kTanh,      // cap * tanh(x / cap)
  kReluSquared,
  kClampedSwish,    // g * sigmoid(1.702 g), for g = min(x, cap).
  kClampedPlusOne,  // clamp(x, -cap, cap) + 1
  kRelu,
};

inline constexpr float kSwishSlope = 1.702F;

// What the up projection goes through, beside a gate with this activation.
constexpr Activation OfUpProjection(Activation gate) {
  return gate == Activation::kClampedSwish ? Activation::kClampedPlusOne : Activation::kNone;
}

// y = activation(W x + bias), with W as [outputs, inputs]. If `gated`, W and the bias are the
// gate's rows and then as many of the up projection's, and y = activation(gate) * up, after
// OfUpProjection.
struct MatrixSource {
  TensorSource weights;
  std::vector<float> bias;  // Empty, or one for each row of the weights.
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;
  Quantization quantization = Quantization::kNone;  // What plain weights are rounded to.
  int site = kNoSite;  // Where adapters have their terms for it. Experts and heads have none.
  // If it is a shard's part of a matrix, the rows of the whole one's weights. Where the order of a
  // sum follows from a matrix's shape, it follows from the whole one's.
  int64_t whole_rows = 0;

  int outputs() const { return static_cast<int>(gated ? weights.rows / 2 : weights.rows); }
};

// Loaded weights, in a layout that is the backend's own.
struct Matrix {
  int inputs = 0;
  int outputs = 0;
  int site = kNoSite;
};

// A layer's feed-forward networks, all of one shape.
struct ExpertsSource {
  std::vector<MatrixSource> gate_up;  // By expert. They need not be gated.
  std::vector<MatrixSource> down;
  Routing routing;
  Rows bias;         // [1, experts] or empty: see Routing. It must outlive the experts.
  int max_rows = 0;  // The most rows that MixExperts will be given.
  Rows scales;       // Like `bias`. Each multiplies its expert's weight.
  // Empty, or by shard, the inputs of `down` that its `gate_up` gives, as for Backend::Gather.
  // MixExperts then gathers them. `down` may have any of the whole one's outputs.
  std::vector<Range> shares;
};

// Loaded experts, in a layout that is the backend's own.
struct Experts {
  int count = 0;
  Routing routing;
  Rows bias;
  Rows scales;
};

// A loaded matrix for each head, all of one shape, in a layout that is the backend's own.
struct HeadMatrices {
  int heads = 0;
  int inputs = 0;
  int outputs = 0;
};

// Where LinearByHead may work. Each has a row of the operand type for each row and head.
struct HeadRows {
  Rows inputs;
  Rows outputs;
};

// Where MixExperts works. Each has a row for each row and chosen expert.
struct ExpertRows {
  Rows inputs;   // Of the operand type, as wide as the input.
  Rows mlp;      // Of the operand type, as wide as the input of down.
  Rows outputs;  // f32, as wide as the output.
  Rows own_mlp;  // Of the operand type, as wide as the output of gate_up, if there are shares.
};

struct EmbedArgs {
  Lookup by = Lookup::kToken;
  float scale = 1;
  bool add = false;
};

// x / sqrt(mean(x^2) + epsilon) * weight + bias. If `centered`, x first loses its mean.
struct Norm {
  Rows weight;  // [1, width]
  Rows bias;    // The same, or empty for none.
  float epsilon = 0;
  bool centered = false;
  bool into_residual = false;  // Whether the residual goes on from the result, as in BERT.
};

enum class Pooling : uint8_t { kMean, kMax };

// In int8, each key and each value of a head has an f32 scale, its largest magnitude / 127, and its
// elements are rounded to the nearest multiple of that. In scaled16 each has a scale too, so that
// every finite number fits. A backend rounds those in its own way, with no more error than f16.
struct KvShape {
  int layers = 0;
  int kv_heads = 0;
  int head_dim = 0;
  DType dtype = DType::kF16;
  int latent = 0;  // Unless it is 0, a key's last so many elements are its value too.

  int value_dim() const { return latent > 0 ? latent : head_dim; }
  bool operator==(const KvShape&) const = default;
};

// A pool of KV pages, each in a layout that is the backend's own.
struct KvCache {
  KvShape shape;
  std::byte* data = nullptr;
  int64_t page_bytes = 0;

  // The same pages from `offset` on, for layers that fit there. The offset is a sum of KvPageBytes.
  KvCache Part(const KvShape& own, int64_t offset) const {
    return {own, data + offset, page_bytes};
  }
};

inline constexpr int kFlatDistances = 64;

struct KvLayer {
  const KvCache* cache = nullptr;
  int layer = 0;  // Within a page.
  int table = 0;  // Which of the batch's page tables lists its pages.
  // [1, heads], or empty. For each head, the scaled score of one more key, whose value is zero.
  Rows sinks;
  // [heads, 2 * reach + 1], or empty. Entry reach + d is added to the scaled score of the key that
  // is d positions after the query. At each end kFlatDistances entries are equal, and stand for all
  // beyond. The step's sequences may then have no page in common.
  Rows distance_bias;
};

// Query head h reads KV head h / (heads / kv_heads). If the mask looks to the right, each sequence
// is whole in its step.
struct AttentionSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  Band mask;
  float softcap = 0;  // Unless it is 0, a scaled score s becomes softcap * tanh(s / softcap).
  // A page table that stands for those of all the layers with this attention. They must have its
  // origins, and two sequences that have a page in common there must have it in all.
  int table = 0;
  int latent = 0;  // As in KvShape.
  // Whether the rows of an open sequence also see all its later keys. The mask must be causal.
  bool opens = false;

  int value_dim() const { return latent > 0 ? latent : head_dim; }
  Band MaskOf(const Batch& batch, int sequence) const {
    return opens && batch.IsOpen(sequence) ? Band{mask.left, Band::kUnbounded} : mask;
  }
  bool operator==(const AttentionSpec&) const = default;
};

struct RopeArgs {
  Rows angles;  // From RopeAngles, at most head_dim wide. Empty for no rotation.
  Rows q_norm;  // [1, head_dim] weights of an RMS norm over each head, or empty for none.
  Rows k_norm;
  float epsilon = 0;
  Rows query_gains;  // One row, or empty. A query is multiplied by entry position / gain_period.
  int32_t gain_period = 1;
  bool only_queries = false;  // Whether a row has nothing else, so that nothing is cached.

  int QueryHeads(Rows qkv, const KvShape& shape) const {
    const int stored = only_queries ? 0 : shape.kv_heads * (shape.latent > 0 ? 1 : 2);
    return qkv.width / shape.head_dim - stored;
  }
};

// An operation's part of each sequence's state. A block is a page of `cache`.
struct StateLayer {
  const KvCache* cache = nullptr;
  StateTiles tiles;
};

// Each channel by itself: out = bias + the sum of weights[tap] * (the input taps - 1 - tap before).
struct ConvolutionArgs {
  Rows weights;  // [taps, channels], with 2 to kMaxTaps taps.
  Rows bias;     // [1, channels], or empty for none.
  bool silu = false;
};

struct ScanArgs {
  ScanShape shape;
  Rows rate;  // These are [1, heads]. No rate is above 0.
  Rows bias;
  Rows skip;  // For Mamba-2.
};

// What multiplies, for a gate g: g, sigmoid(g), or the Activation of that name.
enum class GateKind : uint8_t { kPlain, kSigmoid, kSilu, kGeluTanh };

struct GateArgs {
  GateKind kind = GateKind::kPlain;
  bool add = false;  // Whether the result is added to the output. There is then no norm.
  Rows norm;         // [1, width] weights of an RMS norm over each group, or empty for none.
  int group = 0;     // It divides the width.
  float epsilon = 0;
  bool norm_first = false;  // Or else it follows the gate.
  Range columns;            // If it is not empty, the only columns of `in` that count.
  int shift = 0;            // How much further on they are in `out`.
  float scale = 1;          // Of `in`. There is then no norm.
  // `in` is clamped to these before all else, and NaN stays NaN. There is then no norm.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  Range ColumnsOf(Rows rows) const { return columns.empty() ? Range{0, rows.width} : columns; }
};

// Waits for a step that has been sent off, and gives its OverflowedRows.
using PendingStep = std::function<absl::StatusOr<std::vector<int32_t>>()>;

// What a model gives for such a step, likewise.
using PendingOutput = std::function<absl::StatusOr<ModelOutput>()>;

// The part of a backend that takes a model's weights. It is called outside steps.
class WeightStore {
 public:
  virtual ~WeightStore() = default;

  virtual absl::StatusOr<Owned<Rows>> Allocate(int count, int width, DType dtype) = 0;
  virtual absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source) = 0;
  virtual absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source) = 0;
  // A matrix for each head, with no gate, for steps of up to `max_rows`.
  virtual absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                         int max_rows) = 0;
  virtual void Write(std::span<const float> values, Rows to) = 0;
};

// One thread at a time may call a backend, and destroying one of its handles counts as a call. A
// backend must outlive its handles. A handle must outlive every use of its view, and may be
// destroyed only between steps. Its memory then goes back to the system or the device at once, and
// a call that fails keeps none.
class Backend : public WeightStore {
 public:
  // Names the kernels in use. Backends with different names may give different bits.
  virtual std::string Name() const = 0;

  // The type of what its products take: Linear's `in`, and `qkv` and Attend's `out`, must have it.
  // The residual, norms' weights, frequencies, angles, logits, experts' scores and all of
  // Convolve's and Scan's rows must be f32. Others may be either.
  virtual DType OperandType() const = 0;

  // Setting up, and reading results, outside steps. If Write or Read fails, the next step does.

  virtual int64_t KvPageBytes(const KvShape& shape) const = 0;
  virtual absl::StatusOr<Owned<KvCache>> AllocateKv(const KvShape& shape, int32_t pages) = 0;
  virtual std::vector<float> Read(Rows from) = 0;
  virtual absl::StatusOr<Owned<Adapter>> LoadAdapter(const AdapterSource& source) = 0;
  // All ranks of a group call it at once, before their first step. `link` must outlive the backend.
  virtual absl::Status Join(Link& /*link*/) { return absl::UnimplementedError("no groups"); }

  // A step. `batch` must last until EndStep, and `attentions` lists the kinds that the step will
  // use. The operations below go between the two calls, and their failures come out of EndStep.
  // Unavailable means that the device is lost, and that no later step can succeed.

  virtual void BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) = 0;
  virtual absl::Status EndStep() = 0;

  // Whether the device works by itself. The next step may then begin before one that was sent off
  // has been waited for. Its tokens, and the last of each history, may be placeholders, for the
  // draws of the last step that made any. A draw that failed counts as token 0.
  virtual bool RunsAhead() const { return false; }
  // In place of EndStep. The result must be called once, in the order of the steps, and another
  // thread may do so. Sample's results must last until then. No more than two may be outstanding.
  virtual PendingStep SendStep() {
    const absl::Status status = EndStep();
    absl::StatusOr<std::vector<int32_t>> rows = OverflowedRows();
    if (!status.ok()) rows = status;
    return [rows = std::move(rows)] { return rows; };
  }

  // After EndStep: the rows, in rising order, for which any RopeStore of the step cached a key or a
  // value that is not finite as stored. The results of the rows that see one mean nothing, even if
  // they are finite. A backend that attends in the cache's type checks the queries too,
  // but where there are `only_queries`, it makes one that overflows NaN instead.
  virtual std::vector<int32_t> OverflowedRows() const = 0;

  // out[i] = or += scale * row Ids(by)[i] of the weights of `table`, which is not gated and
  // had no parts. `out` is the residual.
  virtual void Embed(const Matrix& table, const EmbedArgs& args, Rows out) = 0;

  // With a = positions[i] * frequencies[rope_sets[i]], out[i] = scale * (cos a, then sin a).
  // Unless `axes` or the batch's rope_positions are empty, frequency j takes the position
  // rope_positions[i][axes[j]] instead. `axes` is one row of 0, 1 and 2.
  virtual void RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) = 0;

  // residual += delta, and then out = norm(residual). With `delta` empty nothing is added, and with
  // `residual` empty out = norm(delta). `out` may be `delta`.
  virtual void AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) = 0;

  // If the matrix has a site, `in` has the batch's rows, and each gets its adapter's terms. A row
  // with no term there has the bits that it would have in a step with no adapter.
  virtual void Linear(Rows in, const Matrix& matrix, Rows out) = 0;

  // Each head of `in` is `passed` elements, which are copied, and then its matrix's inputs. Both
  // `in` and `out` have the operand type.
  virtual void LinearByHead(Rows in, const HeadMatrices& matrices, int passed, const HeadRows& work,
                            Rows out) = 0;

  // A row's `scores`, [rows, experts], choose and weigh its experts, and out = the weighted sum of
  // their results, added from the best on. Each expert gets its rows together, with no padding.
  // Scores that are not finite pick valid experts, and give NaN. `out` may be `in`.
  virtual void MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                          Rows out) = 0;

  // A row of `qkv` is its query heads, its key heads and any value heads. Norms the queries and
  // keys, and rotates their first angles.width elements (j with j + angles.width / 2). The queries
  // stay in place, and the keys and values are cached.
  virtual void RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) = 0;

  // Attention of the queries that start each row of `qkv` over their sequence's cached keys, by
  // BeginStep's attentions[attention]. A row that sees no key gives zeros.
  virtual void Attend(Rows qkv, int attention, KvLayer kv, Rows out) = 0;

  // These two go through each sequence's rows in order, from the state that the batch names, and
  // save the states that it asks for. Tiles have taps - 1 lines, and shape.TileLines().
  virtual void Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state,
                        Rows out) = 0;
  virtual void Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state,
                    Rows out) = 0;

  // out = in * the gates, of which a row has one for each column, one for all, or none. `out` may
  // be `in`.
  virtual void Gate(Rows in, Rows gates, const GateArgs& args, Rows out) = 0;

  // out[i] = in[output_rows[first + i]].
  virtual void GatherOutputs(Rows in, int first, Rows out) = 0;

  // out[i] = the mean, summed in order, or the maximum of the rows pooled[i] of `in`.
  virtual void Pool(Rows in, Pooling pooling, Rows out) = 0;

  // One draw for each row of `logits`. The results are ready after EndStep.
  virtual void Sample(Rows logits, std::span<const SamplingRequest> requests,
                      std::span<SampledToken> results) = 0;

  // The rest is for a backend that has joined a group, whose ranks all run the same steps.

  // Columns shares[s] of `out` = shard s's `own`, for each shard of this stage. The shares lie end
  // to end, cover `out`, and are not empty. `own` is as wide as its share, and has the type of
  // `out`.
  virtual void Gather(Rows /*own*/, std::span<const Range> /*shares*/, Rows /*out*/) {}

  // To the same shard of the next stage, which receives rows of the same shape and type.
  virtual void SendOn(Rows /*rows*/) {}
  virtual void ReceiveFromBefore(Rows /*rows*/) {}
};

inline HeadMatrices ShapeOfHeads(std::span<const MatrixSource> sources) {
  return {static_cast<int>(sources.size()), static_cast<int>(sources.front().weights.columns),
          sources.front().outputs()};
}

// Allocates one row and writes `values` to it.
inline absl::StatusOr<Owned<Rows>> Upload(WeightStore& store, std::span<const float> values) {
  absl::StatusOr<Owned<Rows>> row = store.Allocate(1, static_cast<int>(values.size()), DType::kF32);
  if (row.ok()) store.Write(values, **row);
  return row;
}

}  // namespace sardine::kernels
