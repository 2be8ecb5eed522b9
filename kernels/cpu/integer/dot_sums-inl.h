// The ExactSums of dots-inl.h, for a namespace whose Dot(sums, weights, inputs) is one instruction.

template <bool Wide>
struct ExactSums {
  static constexpr int kMostSteps = 1;

  Ints low;
  Ints high;

  SARDINE_INLINE void Start(int32_t start) { low = high = Ints{} + start; }

  template <int N>
  SARDINE_INLINE void Add(const Words (*weights)[2], const Inputs* inputs, bool /*first*/) {
    SARDINE_EVERY_STEP
    for (int i = 0; i < N; ++i) {
      low = Dot(low, weights[i][0], inputs[i]);
      high = Dot(high, weights[i][1], inputs[i]);
    }
  }

  SARDINE_INLINE void Finish(int32_t /*start*/, Ints* out) const {
    out[0] = low;
    out[1] = high;
  }
};
