// The product, included once in the namespace of each instruction set. Besides all of
// unpack-inl.h, that namespace has:
//
//   kVectorsAtOnce: how many vectors' steps, 1 or 2, its registers hold;
//   LoadInputs(from): the 32 bytes there, cut or repeated to fill a vector;
//   Dot<N>(sums, weights, inputs): `sums` plus N steps, whose total fits in 16-bit halves;
//   MulAdd(a, b, c), fused.
//
// A group of weights stays in registers while the rows pass by, so the weights are read once, in
// order, and the code is the same for any number of rows.

template <bool Wide, bool ByHalves, bool HasOffsets>
struct Variant {
  static constexpr int kSums = ByHalves ? 2 : 1;  // For one group.
  static constexpr int kSteps = kGroupSteps / kSums;
  // A set of inputs times bytes up to 255 fits in 16 bits, and so do four times bytes up to 63.
  static constexpr int kChain = Wide ? 2 / kSums : kSteps;

  static SARDINE_INLINE Words InputsOf(const InputGroup& group, int step) {
    if (ByHalves) return LoadRepeated(group.values + step % 2 * kQuantizedGroup + step / 2 * 4);
    return LoadInputs(group.values + 4 * QuadOf(0, step, false));
  }

  static SARDINE_INLINE Floats Sum(const Words* steps, const InputGroup& group, int half,
                                   int32_t offset) {
    Ints sums = Ints{} + (kSignedWeights && Wide ? 0 : offset);
    SARDINE_EVERY_STEP
    for (int first = 0; first < kSteps; first += kChain) {
      Words weights[kChain];
      Words inputs[kChain];
      SARDINE_EVERY_STEP
      for (int i = 0; i < kChain; ++i) {
        weights[i] = steps[(first + i) * kSums + half];
        inputs[i] = InputsOf(group, (first + i) * kSums + half);
      }
      sums = Dot<kChain>(sums, weights, inputs);
    }
    return ToFloats(sums);
  }

  // Adds one group to the sums of the vectors from `first` on. `in` starts at that group.
  static SARDINE_INLINE void AddGroup(const PanelShape& shape, Words table, const std::byte* span,
                                      const std::byte* group, int first, RoundedRows in,
                                      Floats (*sums)[2]) {
    VectorFactors own[kVectorsAtOnce][kSums];
    SARDINE_EVERY_STEP
    for (int i = 0; i < kVectorsAtOnce * kSums; ++i) {
      own[i / kSums][i % kSums] = LoadFactors<ByHalves, HasOffsets>(
          shape, span, group, (first + i / kSums) * kLanes, i % kSums);
    }
    Words steps[kVectorsAtOnce][kGroupSteps];
    LoadSteps<Wide, kVectorsAtOnce>(shape.coding, table, group + shape.CodesAt(first), steps);
    for (int64_t row = 0; row < in.count; ++row) {
      const InputFactors& factors = in.factors[row];
      Floats exact[kVectorsAtOnce][kSums];
      SARDINE_EVERY_STEP
      for (int i = 0; i < kVectorsAtOnce * kSums; ++i) {
        const int v = i % kVectorsAtOnce;
        const int half = i / kVectorsAtOnce;
        exact[v][half] = Sum(steps[v], in.groups[row], half, factors.parts[half].unbias);
      }
      Floats totals[kVectorsAtOnce];
      SARDINE_EVERY_STEP
      for (int v = 0; v < kVectorsAtOnce; ++v) {
        totals[v] = Added(sums[row][first + v], exact[v], own[v], factors);
      }
      SARDINE_EVERY_STEP
      for (int v = 0; v < kVectorsAtOnce; ++v) sums[row][first + v] = totals[v];
    }
  }

  // As AddGroupPortably.
  static SARDINE_INLINE Floats Added(Floats total, const Floats* exact, const VectorFactors* own,
                                     const InputFactors& factors) {
    if constexpr (ByHalves) {
      total = MulAdd(MulAdd(exact[1], own[1].scale, exact[0] * own[0].scale),
                     factors.scale - Floats{}, total);
    } else {
      total = MulAdd(exact[0], own[0].scale * factors.scale, total);
    }
    SARDINE_EVERY_STEP
    for (int half = 0; half < (HasOffsets ? kSums : 0); ++half) {
      total = MulAdd(own[half].minimum, factors.parts[half].negated_sum - Floats{}, total);
    }
    return total;
  }

  static SARDINE_INLINE void AskAhead(const std::byte* from, int64_t bytes) {
    // On Zen 5, a quarter of this is a fifth slower at 4 to 16 rows.
    constexpr int64_t kAheadBytes = 8192;
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(from + kAheadBytes + at);
  }

  static void Multiply(const IntegerTask& task) { MultiplyAs(task.shape.coding, task); }

  static SARDINE_INLINE void MultiplyAs(const Coding& coding, const IntegerTask& task) {
    const PanelShape shape = {coding, kLanes, task.shape.groups};
    const Words table = BiasedTable(shape.coding);
    const int rows = task.in.count;
    const std::byte* weights = task.weights;
    Floats sums[kMaxIntegerRows][2];
    for (int row = 0; row < rows; ++row) sums[row][0] = sums[row][1] = Floats{};
    for (int panel = 0; panel < task.panels; ++panel) {
      RoundedRows in = task.in;
      for (int left = shape.groups; left > 0; left -= coding.SpanGroups()) {
        const std::byte* span = weights;
        AskAhead(span, shape.SpanStartBytes());
        weights += shape.SpanStartBytes();
        for (int groups = std::min(left, coding.SpanGroups()); groups > 0; --groups) {
          AskAhead(weights, shape.GroupBytes());
          SARDINE_EVERY_STEP
          for (int v = 0; v < 2; v += kVectorsAtOnce) {
            AddGroup(shape, table, span, weights, v, in, sums);
          }
          weights += shape.GroupBytes();
          in.groups += rows;
          in.factors += rows;
        }
      }
      for (int row = 0; row < rows; ++row) {
        float* out = task.sums + row * task.pitch + panel * 2 * kLanes;
        SARDINE_EVERY_STEP
        for (int v = 0; v < 2; ++v) {
          const Floats sum = sums[row][v];
          __builtin_memcpy(out + v * kLanes, &sum, sizeof(sum));
          sums[row][v] = Floats{};
        }
      }
    }
  }
};

template <Coding Known>
void MultiplyKnown(const IntegerTask& task) {
  Variant<IsWide(Known), Known.by_halves(), Known.has_offsets()>::MultiplyAs(Known, task);
}

template <Coding... Known>
bool MultiplyIfKnown(const IntegerTask& task) {
  return ((task.shape.coding == Known && (MultiplyKnown<Known>(task), true)) || ...);
}

inline void Multiply(const IntegerTask& task) {
  // With few rows, looking at the coding in each group costs up to half of the time.
  if (MultiplyIfKnown<codings::kQ8, codings::kQ4, codings::kQ5, codings::kQ2K, codings::kQ3K,
                      codings::kQ4K, codings::kQ5K, codings::kQ6K, codings::kAwq,
                      CodingOf(Quantization::kInt8), CodingOf(Quantization::kInt4)>(task)) {
    return;
  }
  static constexpr void (*kVariants[2][2][2])(const IntegerTask&) = {
      {{Variant<false, false, false>::Multiply, Variant<false, false, true>::Multiply},
       {Variant<false, true, false>::Multiply, Variant<false, true, true>::Multiply}},
      {{Variant<true, false, false>::Multiply, Variant<true, false, true>::Multiply},
       {Variant<true, true, false>::Multiply, Variant<true, true, true>::Multiply}}};
  const Coding& coding = task.shape.coding;
  kVariants[IsWide(coding)][coding.by_halves()][coding.has_offsets()](task);
}

// Each sum is its own next weights, so that no product can be moved out of the loop.
inline double Burn(int64_t rounds) {
  constexpr int kSums = 12 * kVectorsAtOnce;
  volatile int32_t unknown = 0;
  const Words inputs = Words{} + static_cast<uint32_t>(unknown);
  Ints sums[kSums];
  SARDINE_EVERY_STEP
  for (Ints& sum : sums) sum = Ints{} + unknown;
  for (int64_t round = 0; round < rounds; ++round) {
    SARDINE_EVERY_STEP
    for (Ints& sum : sums) {
      const auto weights = reinterpret_cast<Words>(sum);
      sum = Dot<1>(sum, &weights, &inputs);
    }
  }
  SARDINE_EVERY_STEP
  for (const Ints& sum : sums) unknown = sum[0];
  return 2.0 * static_cast<double>(rounds) * kSums * sizeof(Words);
}
