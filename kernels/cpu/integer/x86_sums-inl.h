// What dots-inl.h needs on x86, included once in the namespace of each width of vector.

using Inputs = Words;

SARDINE_INLINE Inputs InputsOf(const InputGroup& group, int step) {
  return Words{} + LoadAs<uint32_t>(group.values + 4 * step);
}

// ExactSums without VNNI. A set of inputs times bytes up to 255 fits in 16 bits, and so do four
// sets times bytes up to 63. So only wide weights are widened on the way.
template <bool Wide>
struct PlainSums {
  static constexpr int kMostSteps = Wide ? 2 : 1;
  using Sums = std::conditional_t<Wide, Ints, Shorts>;

  Sums low;
  Sums high;

  SARDINE_INLINE void Start(int32_t start) {
    if constexpr (Wide) low = high = Ints{} + start;
  }

  template <int N>
  SARDINE_INLINE void Add(const Words (*weights)[2], const Inputs* inputs, bool first) {
    Shorts a = ByteProducts(weights[0][0], inputs[0]);
    Shorts b = ByteProducts(weights[0][1], inputs[0]);
    SARDINE_SETTLE(a, b);
    if constexpr (N == 2) {
      Shorts c = ByteProducts(weights[1][0], inputs[1]);
      Shorts d = ByteProducts(weights[1][1], inputs[1]);
      SARDINE_SETTLE(c, d);
      a += c;
      b += d;
    }
    if constexpr (Wide) {
      Ints c = AddHalves(a);
      Ints d = AddHalves(b);
      SARDINE_SETTLE(c, d);
      Keep(low + c, high + d);
    } else {
      Keep(first ? a : low + a, first ? b : high + b);
    }
  }

  SARDINE_INLINE void Keep(Sums a, Sums b) {
    SARDINE_SETTLE(a, b);
    low = a;
    high = b;
  }

  SARDINE_INLINE void Finish(int32_t start, Ints* out) const {
    if constexpr (Wide) {
      out[0] = low;
      out[1] = high;
    } else {
      out[0] = AddHalves(low) + start;
      out[1] = AddHalves(high) + start;
    }
  }
};
