// Recurrent layers and gates. No sum runs across columns, so a vector's width changes no bit.
#if defined(SARDINE_SIMD_RECURRENCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SARDINE_SIMD_RECURRENCE_INL_H_
#undef SARDINE_SIMD_RECURRENCE_INL_H_
#else
#define SARDINE_SIMD_RECURRENCE_INL_H_
#endif

#include "kernels/cpu/simd/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sardine::kernels::cpu::HWY_NAMESPACE {

static_assert(kStateColumns == kMaxLanes);

HWY_INLINE float SumOfSquares(const float* x, int size) {
  RowSum squares;
  ForEachPart(size, [&](int64_t i, int part) HWY_ATTR {
    const Vec some = LoadUpTo(x + i, size - i);
    squares.parts[part] = Fma(some, some, squares.parts[part]);
  });
  return squares.Total();
}

inline void Sigmoid(std::span<const float> x, float* out) {
  for (int64_t i = 0, size = std::ssize(x); i < size; i += kLanes) {
    StoreUpTo(TimesSigmoid(Splat(1), LoadUpTo(&x[i], size - i)), out + i, size - i);
  }
}

// max(x, 0) + log(1 + e), with e = exp(-|x|). The logarithm is 2 atanh(z) for z = e / (2 + e).
HWY_INLINE Vec Softplus(Vec x) {
  const Vec e = Exp2(hn::Abs(x) * Splat(-kLog2E));
  const Vec z = e / (Splat(2) + e);
  Vec series = Splat(2.0F / 15);
  for (int n = 13; n > 0; n -= 2) series = Fma(series, z * z, Splat(2 / static_cast<float>(n)));
  return Fma(series, z, hn::IfThenZeroElse(x < Splat(0), x));
}

HWY_INLINE Vec TimesGate(Vec x, Vec gate, GateKind kind) {
  if (kind == GateKind::kPlain) return x * gate;
  if (kind == GateKind::kGeluTanh) return x * GeluTanh(gate);
  return kind == GateKind::kSigmoid ? TimesSigmoid(x, gate) : x * TimesSigmoid(gate, gate);
}

inline void NormGroups(const float* in, const GateArgs& args, int size, float* out) {
  for (int first = 0; first < size; first += args.group) {
    const float mean = SumOfSquares(in + first, args.group) / static_cast<float>(args.group);
    const Vec scale = Splat(1 / std::sqrt(mean + args.epsilon));
    for (int i = first, left = args.group; left > 0; i += kLanes, left -= kLanes) {
      StoreUpTo(LoadUpTo(in + i, left) * scale * LoadUpTo(args.norm[0] + i, left), out + i, left);
    }
  }
}

inline void Gate(std::span<const float> row, std::span<const float> gates, const GateArgs& args,
                 float* out) {
  const auto size = static_cast<int>(row.size());
  const float* in = row.data();
  const bool norms = !args.norm.empty();
  if (norms && args.norm_first) NormGroups(std::exchange(in, out), args, size, out);
  const Vec low = Splat(args.low);
  const Vec high = Splat(args.high);
  for (int i = 0; i < size; i += kLanes) {
    Vec y = LoadUpTo(in + i, size - i);
    y = hn::IfThenElse(y < low, low, hn::IfThenElse(high < y, high, y)) * Splat(args.scale);
    if (!gates.empty()) {
      y = TimesGate(y, gates.size() == 1 ? Splat(gates[0]) : LoadUpTo(&gates[i], size - i),
                    args.kind);
    }
    StoreUpTo(args.add ? LoadUpTo(out + i, size - i) + y : y, out + i, size - i);
  }
  if (norms && !args.norm_first) NormGroups(out, args, size, out);
}

inline void Convolve(const float* const* inputs, const ConvolutionArgs& args, Range channels,
                     float* out) {
  const Rows weights = args.weights;
  const float* bias = args.bias.empty() ? nullptr : args.bias[0];
  const bool silu = args.silu;
  for (int i = 0, left = channels.size(); left > 0; i += kLanes, left -= kLanes) {
    const int channel = channels.begin + i;
    Vec sum = bias == nullptr ? Splat(0) : LoadUpTo(bias + channel, left);
    for (int tap = 0; tap < weights.count; ++tap) {
      sum = Fma(LoadUpTo(weights[tap] + channel, left), LoadUpTo(inputs[tap] + i, left), sum);
    }
    StoreUpTo(silu ? TimesSigmoid(sum, sum) : sum, out + i, left);
  }
}

inline void FindScanFactors(const float* row, const float* gates, const ScanArgs& args,
                            ScanFactors out) {
  const ScanShape& shape = args.shape;
  const float* steps = shape.delta() ? gates + shape.heads : gates;
  for (int i = 0, left = shape.heads; left > 0; i += kLanes, left -= kLanes) {
    const Vec step = Softplus(LoadUpTo(steps + i, left) + LoadUpTo(args.bias[0] + i, left));
    StoreUpTo(Exp2(LoadUpTo(args.rate[0] + i, left) * step * Splat(kLog2E)), out.decay + i, left);
    StoreUpTo(step, out.strength + i, left);
  }
  if (!shape.delta()) return;
  Sigmoid({gates, gates + shape.heads}, out.strength);
  const float root = std::sqrt(static_cast<float>(shape.key_dim));
  for (int head = 0; head < shape.key_heads; ++head) {
    const float keys = SumOfSquares(row + shape.KeyAt(head), shape.key_dim);
    const float queries = SumOfSquares(row + shape.QueryAt(head), shape.key_dim);
    out.key_scale[head] = 1 / std::sqrt(keys + kScanEpsilon);
    out.query_scale[head] = 1 / (std::sqrt(queries + kScanEpsilon) * root);
  }
}

// A sum down each column of a tile. The even and the odd lines have a chain each, which is enough
// to keep two multiply-adds in flight.
struct ColumnSums {
  RowSum chains[2];

  HWY_INLINE ColumnSums() {}
  HWY_INLINE void Add(int chain, int part, Vec factor, Vec state) {
    chains[chain].parts[part] = Fma(factor, state, chains[chain].parts[part]);
  }
  HWY_INLINE Vec Total(int part) const { return chains[0].parts[part] + chains[1].parts[part]; }
};

// Calls visit(line, chain).
template <typename Visit>
HWY_INLINE void ForEachLine(int lines, Visit visit) {
  for (int line = 0; line + 1 < lines; line += 2) {
    visit(line, 0);
    visit(line + 1, 1);
  }
  if (lines % 2 != 0) visit(lines - 1, 0);
}

// transposed(S) key
HWY_NOINLINE inline void Recall(const float* state, const float* key, int lines, float* recalled) {
  ColumnSums sums;
  ForEachLine(lines, [&](int line, int chain) HWY_ATTR {
    SARDINE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      sums.Add(chain, part, Splat(key[line]),
               LoadVec(state + line * kStateColumns + part * kLanes));
    }
  });
  for (int part = 0; part < kParts; ++part) StoreVec(sums.Total(part), recalled + part * kLanes);
}

// One row's pass over a tile.
struct TileUpdate {
  const float* from;
  float* to;
  int lines;
  const float* key;
  const float* query;
  const float* next_key;
  float decay;
  alignas(64) float written[kStateColumns];
  alignas(64) float out[kStateColumns];
  alignas(64) float recalled[kStateColumns];
};

// If it `Recalls`, it also does the next row's Recall, to the same bits, while it has each line.
// Otherwise it asks memory for what is most often the next tile.
template <bool Recalls>
HWY_NOINLINE void UpdateTile(TileUpdate& update) {
  const float* from = update.from;
  float* to = update.to;
  const float* key = update.key;
  const float* query = update.query;
  const float* next_key = update.next_key;
  const int lines = update.lines;
  const Vec decay = Splat(update.decay);
  RowSum written;
  SARDINE_UNROLL
  for (int part = 0; part < kParts; ++part) {
    written.parts[part] = LoadVec(update.written + part * kLanes);
  }
  ColumnSums out;
  ColumnSums recalled;
  ForEachLine(lines, [&](int line, int chain) HWY_ATTR {
    if (!Recalls) __builtin_prefetch(from + int64_t{lines + line} * kStateColumns);
    const Vec own_key = Splat(key[line]);
    const Vec own_query = Splat(query[line]);
    const Vec next = Splat(Recalls ? next_key[line] : 0);
    SARDINE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const int at = line * kStateColumns + part * kLanes;
      const Vec state = Fma(own_key, written.parts[part], LoadVec(from + at) * decay);
      StoreVec(state, to + at);
      out.Add(chain, part, own_query, state);
      if (Recalls) recalled.Add(chain, part, next, state);
    }
  });
  SARDINE_UNROLL
  for (int part = 0; part < kParts; ++part) {
    StoreVec(out.Total(part), update.out + part * kLanes);
    if (Recalls) StoreVec(recalled.Total(part), update.recalled + part * kLanes);
  }
}

inline void ScanTile(const ScanTask& task) {
  const ScanShape& shape = task.args->shape;
  const int key_head = shape.KeyHeadOf(task.head);
  const int first = task.tile * kStateColumns;
  const int columns = std::min(kStateColumns, shape.value_dim - first);
  const Vec skip = Splat(shape.delta() ? 0 : task.args->skip[0][task.head]);
  TileUpdate update = {.from = task.from, .to = task.to, .lines = shape.key_dim};
  if (shape.delta()) {
    Recall(task.from, task.in[0] + shape.KeyAt(key_head), update.lines, update.recalled);
  }
  for (int row = 0; row < task.in.count; ++row, update.from = task.to) {
    const ScanFactors factors(task.factors[row], shape);
    const float key_scale = shape.delta() ? factors.key_scale[key_head] : 1;
    const float* values = task.in[row] + shape.ValueAt(task.head) + first;
    update.decay = factors.decay[task.head];
    for (int i = 0; i < columns; i += kLanes) {
      const Vec news = NegFma(Splat(update.decay * key_scale), LoadVec(update.recalled + i),
                              LoadUpTo(values + i, columns - i));
      StoreVec(news * Splat(factors.strength[task.head] * key_scale), update.written + i);
    }
    update.key = task.in[row] + shape.KeyAt(key_head);
    update.query = task.in[row] + shape.QueryAt(key_head);
    if (shape.delta() && row + 1 < task.in.count) {
      update.next_key = update.key + task.in.pitch;
      UpdateTile<true>(update);
    } else {
      UpdateTile<false>(update);
    }
    float* out = task.out[row] + task.head * shape.value_dim + first;
    for (int i = 0; i < columns; i += kLanes) {
      const Vec sum = LoadVec(update.out + i);
      StoreUpTo(shape.delta() ? sum * Splat(factors.query_scale[key_head])
                              : Fma(skip, LoadUpTo(values + i, columns - i), sum),
                out + i, columns - i);
    }
  }
}

}  // namespace sardine::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
