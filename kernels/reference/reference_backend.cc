#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "base/status.h"
#include "kernels/host_backend.h"
#include "kernels/int16.h"
#include "kernels/pieces.h"
#include "kernels/reference/reference_recurrence.h"
#include "kernels/reference/reference_sampler.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::reference {
namespace {

// Some of a matrix's rows, and what a CPU makes of the inputs on their way to those.
struct PlainPiece {
  int rows = 0;
  Quantization inputs = Quantization::kNone;
  std::vector<int32_t> order;

  std::vector<float> RoundedInputs(std::span<const float> in) const {
    if (order.empty()) return AsQuantizedInputs(in, inputs);
    std::vector<float> ordered(in.size());
    for (size_t i = 0; i < in.size(); ++i) ordered[i] = in[order[i]];
    const std::vector<float> rounded = AsQuantizedInputs(ordered, inputs);
    for (size_t i = 0; i < in.size(); ++i) ordered[order[i]] = rounded[i];
    return ordered;
  }
};

struct PlainMatrix : Matrix {
  const float* weights = nullptr;
  std::vector<float> bias;
  std::vector<PlainPiece> pieces;
  bool gated = false;
  Activation activation = Activation::kNone;
  float cap = 1;

  const float* Row(int64_t row) const { return &weights[row * inputs]; }
};

struct PlainExperts : Experts {
  std::vector<PlainMatrix> gate_up;
  std::vector<PlainMatrix> down;
  std::vector<Range> shares;
};

struct PlainHeads : HeadMatrices {
  std::vector<PlainMatrix> matrices;
};

struct PlainAdapter : Adapter {
  struct Term {
    Range rows;
    int rank = 0;
    const float* down = nullptr;
    const float* up = nullptr;
  };

  std::vector<std::vector<Term>> sites;
};

// A page is [layer][KV head][slot][key, value][head_dim], in f32 whatever the type that it rounds
// to.
struct PlainKv : KvCache {
  float* Key(int64_t page, int layer, int head, int position) const {
    const int64_t block = int64_t{layer} * shape.kv_heads + head;
    return reinterpret_cast<float*>(data + page * page_bytes) +
           (block * kPageTokens + position % kPageTokens) * 2 * shape.head_dim;
  }
};

double Dot(const float* a, const float* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

// The inputs are as they were given, however the base's weights would have them rounded.
void AddTerms(const PlainAdapter& adapter, const Matrix& matrix, const float* in,
              std::span<double> affine) {
  if (matrix.site >= std::ssize(adapter.sites)) return;
  for (const auto& [rows, rank, down, up] : adapter.sites[matrix.site]) {
    for (int64_t j = 0; j < rank; ++j) {
      const double low = Dot(in, down + j * matrix.inputs, matrix.inputs);
      for (int64_t i = 0; i < rows.size(); ++i) affine[rows.begin + i] += up[i * rank + j] * low;
    }
  }
}

bool AllFinite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
}

double Activate(double x, Activation activation, double cap) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Activation::kGeluTanh:
      return x * GeluTanhFactor(x);
    case Activation::kTanh:
      return cap * std::tanh(x / cap);
    case Activation::kReluSquared:
      return x < 0 ? 0 : x * x;
    case Activation::kClampedSwish:
      return std::min(x, cap) * Sigmoid(kSwishSlope * std::min(x, cap));
    case Activation::kClampedPlusOne:
      return std::clamp(x, -cap, cap) + 1;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kNone:
      break;
  }
  return x;
}

void Normalize(const float* in, const Norm& norm, float* out) {
  const int size = norm.weight.width;
  const double mean = norm.centered ? std::accumulate(in, in + size, 0.0) / size : 0;
  double squares = 0;
  for (int i = 0; i < size; ++i) squares += (in[i] - mean) * (in[i] - mean);
  const double deviation = std::sqrt(squares / size + norm.epsilon);
  for (int i = 0; i < size; ++i) {
    const double bias = norm.bias.empty() ? 0 : norm.bias[0][i];
    out[i] = (in[i] - mean) / deviation * norm.weight[0][i] + bias;
  }
}

// The indices, that of the highest first.
std::vector<int> Ranked(std::span<const double> keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return keys[a] > keys[b]; });
  return order;
}

void KeepBestGroups(std::span<double> keys, const Routing& routing) {
  const size_t size = keys.size() / routing.groups;
  std::vector<double> sums;
  for (int group = 0; group < routing.groups; ++group) {
    const std::span<const double> own = keys.subspan(group * size, size);
    const std::vector<int> order = Ranked(own);
    sums.push_back(own[order[0]] + (routing.sigmoid ? own[order[1]] : 0));
  }
  const std::vector<int> order = Ranked(sums);
  for (const int group : std::span(order).subspan(routing.chosen_groups)) {
    std::ranges::fill(keys.subspan(group * size, size), -INFINITY);
  }
}

// The chosen experts, the best first, each with its weight.
std::vector<std::pair<int, double>> Route(const float* scores, const Experts& experts) {
  if (!AllFinite({scores, scores + experts.count})) {
    return {{0, std::numeric_limits<double>::quiet_NaN()}};
  }
  const Routing& routing = experts.routing;
  std::vector<double> keys(scores, scores + experts.count);
  const double best = std::ranges::max(keys);
  std::vector<double> weights;
  for (int i = 0; i < experts.count; ++i) {
    weights.push_back(routing.sigmoid ? Sigmoid(keys[i]) : std::exp(keys[i] - best));
    if (routing.sigmoid) keys[i] = weights[i] + (experts.bias.empty() ? 0 : experts.bias[0][i]);
  }
  if (routing.groups > 1) KeepBestGroups(keys, routing);
  const std::vector<int> order = Ranked(keys);
  const int sharing = routing.renormalize ? routing.chosen : experts.count;
  double total = routing.epsilon;
  for (int rank = 0; rank < sharing; ++rank) total += weights[order[rank]];
  if (routing.sigmoid && !routing.renormalize) total = 1;
  std::vector<std::pair<int, double>> chosen(routing.chosen);
  for (int rank = 0; rank < routing.chosen; ++rank) {
    const double own = experts.scales.empty() ? 1 : experts.scales[0][order[rank]];
    chosen[rank] = {order[rank], weights[order[rank]] / total * routing.scale * own};
  }
  return chosen;
}

void NormAndRotate(float* head, Rows norm, const RopeArgs& rope, int row) {
  if (!norm.empty()) Normalize(head, {.weight = norm, .epsilon = rope.epsilon}, head);
  const int half = rope.angles.width / 2;
  for (int j = 0; j < half; ++j) {
    const double cos = rope.angles[row][j];
    const double sin = rope.angles[row][half + j];
    const double x = head[j];
    const double y = head[half + j];
    head[j] = x * cos - y * sin;
    head[half + j] = y * cos + x * sin;
  }
}

// The divisions are in f32, and ties go to even. What is not finite makes the whole head NaN.
void CopyRoundedToInt8(std::span<const float> in, float* out) {
  float largest = 0;
  for (const float x : in) largest = std::max(largest, std::abs(x));
  const float scale = AllFinite(in) ? largest / 127 : NAN;
  for (const float x : in) {
    *out++ = scale * (scale > 0 ? std::clamp(std::rint(x / scale), -127.0F, 127.0F) : 0);
  }
}

void CopyRounded(const float* in, int size, DType dtype, float* out) {
  if (dtype == DType::kInt8) return CopyRoundedToInt8({in, in + size}, out);
  // Each backend rounds scaled16 in its own way, so they are all held to the numbers as given.
  if (dtype == DType::kScaled16) dtype = DType::kF32;
  std::vector<float> stored(size);
  Narrow(in, size, dtype, stored.data());
  Widen(dtype, stored.data(), size, out);
}

struct SeenKey {
  const float* key;  // Its value follows it.
  double bias;
};

double BiasOf(Rows table, int head, int64_t distance) {
  const int64_t reach = table.width / 2;
  return table.empty() ? 0 : table[head][reach + std::clamp(distance, -reach, reach)];
}

void AttendOne(const float* query, const std::vector<SeenKey>& keys, const AttentionSpec& spec,
               double sink, float* out) {
  std::vector<double> scores;
  double best = -std::numeric_limits<double>::infinity();
  for (const auto& [key, bias] : keys) {
    double score = spec.scale * Dot(query, key, spec.head_dim) + bias;
    if (spec.softcap > 0) score = spec.softcap * std::tanh(score / spec.softcap);
    best = std::max(best, scores.emplace_back(score));
  }
  std::vector<double> sum(spec.value_dim());
  double total = std::exp(sink - best);
  for (size_t j = 0; j < keys.size(); ++j) {
    const double weight = std::exp(scores[j] - best);
    total += weight;
    for (size_t d = 0; d < sum.size(); ++d) sum[d] += weight * keys[j].key[spec.head_dim + d];
  }
  for (const double value : sum) *out++ = keys.empty() ? 0 : value / total;
}

absl::StatusOr<PlainMatrix> LoadPlain(const MatrixSource& source, Arena::Lease& memory) {
  const TensorSource& tensor = source.weights;
  ASSIGN_OR_RETURN(float* weights, memory.Allocate<float>(tensor.rows * tensor.columns));
  PlainMatrix matrix = {
      {static_cast<int>(tensor.columns), source.outputs(), source.site}, weights, source.bias};
  matrix.bias.resize(tensor.rows);
  matrix.gated = source.gated;
  matrix.activation = source.activation;
  matrix.cap = source.cap;
  for (const Piece& piece : PiecesOf(source)) {
    const TensorSource& part = piece.source.weights;
    PlainPiece& own = matrix.pieces.emplace_back();
    own = {static_cast<int>(part.rows), piece.source.quantization};
    if (part.coded && part.coded->coding.levels != Levels::kE4M3) {
      own = {own.rows, Quantization::kInt8, part.coded->order};
    }
    for (int64_t row = 0; row < part.rows; ++row, weights += part.columns) {
      const std::span<float> wide(weights, part.columns);
      RETURN_IF_ERROR(ReadWidened(part, row, wide));
      if (own.inputs == Quantization::kInt16) RoundWeightsToInt16(wide, part.dtype);
    }
  }
  return matrix;
}

class ReferenceBackend final : public HostBackend {
 public:
  std::string Name() const override { return "reference"; }

  absl::StatusOr<Owned<Matrix>> LoadMatrix(const MatrixSource& source) override {
    Arena::Lease memory(arena());
    ASSIGN_OR_RETURN(PlainMatrix matrix, LoadPlain(source, memory));
    return Owned<Matrix>(std::move(matrix), std::move(memory));
  }

  absl::StatusOr<Owned<Experts>> LoadExperts(const ExpertsSource& source) override {
    Arena::Lease memory(arena());
    PlainExperts experts = {
        {static_cast<int>(source.down.size()), source.routing, source.bias, source.scales}};
    experts.shares = source.shares;
    for (int i = 0; i < experts.count; ++i) {
      ASSIGN_OR_RETURN(experts.gate_up.emplace_back(), LoadPlain(source.gate_up[i], memory));
      ASSIGN_OR_RETURN(experts.down.emplace_back(), LoadPlain(source.down[i], memory));
    }
    return Owned<Experts>(std::move(experts), std::move(memory));
  }

  absl::StatusOr<Owned<HeadMatrices>> LoadByHead(std::span<const MatrixSource> sources,
                                                 int /*max_rows*/) override {
    Arena::Lease memory(arena());
    PlainHeads heads = {ShapeOfHeads(sources)};
    for (const MatrixSource& source : sources) {
      ASSIGN_OR_RETURN(heads.matrices.emplace_back(), LoadPlain(source, memory));
    }
    return Owned<HeadMatrices>(std::move(heads), std::move(memory));
  }

  absl::StatusOr<Owned<Adapter>> LoadAdapter(const AdapterSource& source) override {
    CheckAdapter(source);
    Arena::Lease memory(arena());
    PlainAdapter adapter;
    for (const AdapterSource::Site& site : source.sites) {
      std::vector<PlainAdapter::Term>& terms = adapter.sites.emplace_back();
      for (const auto& [first_row, rows, rank, down, up, largest] : site.terms) {
        ASSIGN_OR_RETURN(float* both, memory.Allocate<float>(std::ssize(down) + std::ssize(up)));
        std::ranges::copy(up, std::ranges::copy(down, both).out);
        terms.push_back({{first_row, first_row + rows}, rank, both, both + down.size()});
        adapter.bytes += BytesIn(down) + BytesIn(up);
      }
    }
    return Owned<Adapter>(std::move(adapter), std::move(memory));
  }

  int64_t KvPageBytes(const KvShape& shape) const override {
    return sizeof(float) * shape.layers * shape.kv_heads * kPageTokens * 2 * shape.head_dim;
  }

  void Embed(const Matrix& table, const EmbedArgs& args, Rows out) override {
    for (int row = 0; row < out.count; ++row) {
      const float* entry = static_cast<const PlainMatrix&>(table).Row(batch().Ids(args.by)[row]);
      for (int i = 0; i < out.width; ++i) {
        out[row][i] = (args.add ? out[row][i] : 0) + args.scale * entry[i];
      }
    }
  }

  void AddNorm(Rows residual, Rows delta, const Norm& norm, Rows out) override {
    if (residual.empty()) std::swap(residual, delta);
    for (int64_t i = 0; i < delta.size(); ++i) residual[0][i] += delta[0][i];
    for (int row = 0; row < out.count; ++row) Normalize(residual[row], norm, out[row]);
    for (int64_t i = 0; norm.into_residual && i < out.size(); ++i) residual[0][i] = out[0][i];
  }

  void Linear(Rows in, const Matrix& matrix, Rows out) override {
    const auto& plain = static_cast<const PlainMatrix&>(matrix);
    for (int row = 0; row < in.count; ++row) {
      std::vector<double> affine;
      for (const PlainPiece& piece : plain.pieces) {
        const std::vector<float> inputs = piece.RoundedInputs({in[row], in[row] + plain.inputs});
        for (int i = 0; i < piece.rows; ++i) {
          const int64_t n = std::ssize(affine);
          affine.push_back(Dot(inputs.data(), plain.Row(n), plain.inputs) + plain.bias[n]);
        }
      }
      if (const Adapter* adapter = matrix.site == kNoSite ? nullptr : AdapterOfRow(row)) {
        SARDINE_CHECK(in.count == batch().rows());
        AddTerms(static_cast<const PlainAdapter&>(*adapter), matrix, in[row], affine);
      }
      for (int n = 0; n < plain.outputs; ++n) {
        double y = Activate(affine[n], plain.activation, plain.cap);
        if (plain.gated) {
          y *= Activate(affine[plain.outputs + n], OfUpProjection(plain.activation), plain.cap);
        }
        out[row][n] = y;
      }
    }
  }

  void LinearByHead(Rows in, const HeadMatrices& matrices, int passed, const HeadRows& /*work*/,
                    Rows out) override {
    for (int head = 0; head < matrices.heads; ++head) {
      for (int row = 0; row < in.count; ++row) {
        float* from = in[row] + head * (passed + matrices.inputs);
        float* to = std::copy_n(from, passed, out[row] + head * (passed + matrices.outputs));
        Linear({from + passed, 1, matrices.inputs},
               static_cast<const PlainHeads&>(matrices).matrices[head], {to, 1, matrices.outputs});
      }
    }
  }

  void MixExperts(Rows in, Rows scores, const Experts& experts, const ExpertRows& work,
                  Rows out) override {
    const auto& plain = static_cast<const PlainExperts&>(experts);
    for (int row = 0; row < in.count; ++row) {
      std::vector<double> sum(out.width);
      for (const auto& [expert, weight] : Route(scores[row], experts)) {
        const Rows own = (plain.shares.empty() ? work.mlp : work.own_mlp).First(1);
        Linear(in.Slice(row, 1), plain.gate_up[expert], own);
        if (!plain.shares.empty()) Gather(own, plain.shares, work.mlp.First(1));
        Linear(work.mlp.First(1), plain.down[expert], work.outputs.First(1));
        for (int i = 0; i < out.width; ++i) sum[i] += weight * work.outputs[0][i];
      }
      std::copy(sum.begin(), sum.end(), out[row]);
    }
  }

  void RopeStore(Rows qkv, const RopeArgs& rope, KvLayer kv) override {
    const PlainKv cache = {*kv.cache};
    const int dim = cache.shape.head_dim;
    const int kv_heads = cache.shape.kv_heads;
    const int value_dim = cache.shape.value_dim();
    const int heads = rope.QueryHeads(qkv, cache.shape);
    for (int row = 0; row < qkv.count; ++row) {
      for (int h = 0; h < heads; ++h) NormAndRotate(qkv[row] + h * dim, rope.q_norm, rope, row);
      for (int i = 0; i < heads * dim; ++i) qkv[row][i] *= QueryGain(rope, row);
      if (rope.only_queries || PageOfRow(row, kv) == kStoredAlready) continue;
      for (int h = 0; h < kv_heads; ++h) {
        float* key = qkv[row] + (heads + h) * dim;
        NormAndRotate(key, rope.k_norm, rope, row);
        float* slot = cache.Key(PageOfRow(row, kv), kv.layer, h, batch().positions[row]);
        const float* value = key + (cache.shape.latent > 0 ? dim - value_dim : kv_heads * dim);
        CopyRounded(key, dim, cache.shape.dtype, slot);
        CopyRounded(value, value_dim, cache.shape.dtype, slot + dim);
        if (!AllFinite({slot, slot + dim + value_dim})) NoteOverflow(row);
      }
    }
  }

  void Attend(Rows qkv, int attention, KvLayer kv, Rows out) override {
    const PlainKv cache = {*kv.cache};
    const AttentionSpec& kind = spec(attention);
    for (int sequence = 0; sequence < batch().sequences(); ++sequence) {
      const std::span<const int32_t> pages = batch().PageTable(sequence, kv.table);
      const bool open = kind.opens && batch().IsOpen(sequence);
      for (int row = batch().cu_seqlens[sequence]; row < batch().cu_seqlens[sequence + 1]; ++row) {
        const int64_t position = batch().positions[row];
        for (int h = 0; h < kind.heads; ++h) {
          const int kv_head = h / (kind.heads / kind.kv_heads);
          std::vector<SeenKey> keys;
          for (int j = 0; j < batch().key_lengths[sequence]; ++j) {
            if (j < position - kind.mask.left || (!open && j > position + kind.mask.right))
              continue;
            keys.push_back({cache.Key(pages[j / kPageTokens], kv.layer, kv_head, j),
                            BiasOf(kv.distance_bias, h, j - position)});
          }
          AttendOne(qkv[row] + h * kind.head_dim, keys, kind,
                    kv.sinks.empty() ? -INFINITY : kv.sinks[0][h], out[row] + h * kind.value_dim());
        }
      }
    }
  }

  void Convolve(Rows in, const ConvolutionArgs& args, const StateLayer& state, Rows out) override {
    reference::Convolve(batch(), in, args, TilesOf(state), out);
  }

  void Scan(Rows in, Rows gates, const ScanArgs& args, const StateLayer& state, Rows out) override {
    reference::Scan(batch(), in, gates, args, TilesOf(state), out);
  }

  void Gate(Rows in, Rows gates, const GateArgs& args, Rows out) override {
    reference::Gate(in, gates, args, out);
  }

  void Sample(Rows logits, std::span<const SamplingRequest> requests,
              std::span<SampledToken> results) override {
    for (int row = 0; row < logits.count; ++row) {
      results[row] = ReferenceSample({logits[row], logits[row + 1]}, requests[row]);
    }
  }

 private:
  const Adapter* AdapterOfRow(int row) const {
    if (batch().adapters.empty()) return nullptr;
    const std::vector<int32_t>& starts = batch().cu_seqlens;
    return batch().adapters.at(std::ranges::upper_bound(starts, row) - starts.begin() - 1);
  }

  FindTile TilesOf(const StateLayer& layer) const {
    return [this, layer](int32_t state, int tile) {
      const int32_t block = batch().states.blocks[state + layer.tiles.BlockOf(tile)];
      return PlainKv{*layer.cache}.Key(block, 0, 0, 0) + layer.tiles.OffsetOf(tile);
    };
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace sardine::kernels::reference
