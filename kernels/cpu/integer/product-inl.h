// The product, included once in the namespace of each instruction set. That namespace has:
//
//   kLanes, and vectors of so many Words, Ints and Floats;
//   kVectorsAtOnce: how many vectors' steps, 1 or 2, its registers hold;
//   kSignedWeights: whether its instructions take a weight as a signed byte;
//   LoadInputs(from): the 32 bytes there, cut or repeated to fill a vector;
//   Dot<N>(sums, weights, inputs): `sums` plus N steps, whose total fits in 16-bit halves;
//   MulAdd(a, b, c), fused.
//
// A group of weights stays in registers while the rows pass by, so the weights are read once, in
// order, and the code is the same for any number of rows.

template <typename T>
SARDINE_INLINE T LoadAs(const void* from) {
  T vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <Quantization Kind>
SARDINE_INLINE void LoadSteps(const std::byte* from, Words* steps) {
  SARDINE_EVERY_STEP
  for (int step = 0; step < kGroupSteps; ++step) {
    if constexpr (Kind == Quantization::kInt4) {
      steps[step] = LoadAs<Words>(from + step / 2 * sizeof(Words)) >> step % 2 * 4 & 0x0F0F0F0F;
    } else {
      steps[step] = LoadAs<Words>(from + step * sizeof(Words)) ^ (kSignedWeights ? 0x80808080 : 0);
    }
  }
}

template <Quantization Kind>
SARDINE_INLINE Ints SumGroup(const Words* weights, const InputGroup& group, int32_t offset) {
  constexpr int kChain = Kind == Quantization::kInt4 ? kGroupSteps : 2;
  Ints sums = Ints{} + (kSignedWeights && Kind == Quantization::kInt8 ? 0 : offset);
  SARDINE_EVERY_STEP
  for (int first = 0; first < kGroupSteps; first += kChain) {
    Words inputs[kChain];
    SARDINE_EVERY_STEP
    for (int i = 0; i < kChain; ++i)
      inputs[i] = LoadInputs(group.values + 4 * RotationOf(first + i));
    sums = Dot<kChain>(sums, weights + first, inputs);
  }
  return sums;
}

// Adds one group to the sums of the vectors from `first` on. `in` starts at that group.
template <Quantization Kind>
SARDINE_INLINE void AddGroup(const std::byte* group, int first, RoundedRows in, Floats (*sums)[2]) {
  constexpr int64_t kStepsBytes = PanelShape{Kind, kLanes}.StepsBytes();
  const auto both_scales = LoadAs<Words>(group + 2 * kStepsBytes);
  Words weights[kVectorsAtOnce][kGroupSteps];
  Floats scales[kVectorsAtOnce];
  SARDINE_EVERY_STEP
  for (int v = 0; v < kVectorsAtOnce; ++v) {
    LoadSteps<Kind>(group + (first + v) * kStepsBytes, weights[v]);
    scales[v] =
        reinterpret_cast<Floats>(first + v == 0 ? both_scales << 16 : both_scales & 0xFFFF0000);
  }
  for (int64_t row = 0; row < in.count; ++row) {
    const InputFactors& factors = in.factors[row];
    Ints exact[kVectorsAtOnce];
    SARDINE_EVERY_STEP
    for (int v = 0; v < kVectorsAtOnce; ++v) {
      exact[v] = SumGroup<Kind>(weights[v], in.groups[row], factors.offset);
    }
    SARDINE_EVERY_STEP
    for (int v = 0; v < kVectorsAtOnce; ++v) {
      Floats& sum = sums[row][first + v];
      sum = MulAdd(__builtin_convertvector(exact[v], Floats), scales[v] * factors.scale, sum);
    }
  }
}

template <Quantization Kind>
void MultiplyPanels(const IntegerTask& task) {
  constexpr int64_t kGroupBytes = PanelShape{Kind, kLanes}.GroupBytes();
  constexpr int64_t kAheadBytes = 2048;
  const int rows = task.in.count;
  const std::byte* weights = task.weights;
  Floats sums[kMaxIntegerRows][2];
  for (int row = 0; row < rows; ++row) sums[row][0] = sums[row][1] = Floats{};
  for (int panel = 0; panel < task.panels; ++panel) {
    RoundedRows in = task.in;
    for (int group = 0; group < task.shape.groups; ++group, weights += kGroupBytes) {
      SARDINE_EVERY_STEP
      for (int64_t at = 0; at < kGroupBytes; at += 64)
        __builtin_prefetch(weights + kAheadBytes + at);
      SARDINE_EVERY_STEP
      for (int v = 0; v < 2; v += kVectorsAtOnce) AddGroup<Kind>(weights, v, in, sums);
      in.groups += rows;
      in.factors += rows;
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

inline void Multiply(const IntegerTask& task) {
  if (task.shape.quantization == Quantization::kInt4) {
    MultiplyPanels<Quantization::kInt4>(task);
  } else {
    MultiplyPanels<Quantization::kInt8>(task);
  }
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
