// From a panel's group to vectors of weights and factors, included once in the namespace of each
// width of vector. That namespace has:
//
//   kLanes, and vectors of so many Words, Ints and Floats;
//   kSignedWeights: whether its instructions take a wide weight as a signed byte;
//   LoadShorts(from) and LoadF16(from): kLanes numbers of 16 bits, widened;
//   LoadRepeated(from): the 16 bytes there, repeated to fill a vector;
//   LookUp(table, codes): for each byte of `codes`, that byte of a repeated table.
//
// The coding is looked at here, once a group, so that a few variants of the loop over the rows
// serve every coding.

template <typename T>
SARDINE_INLINE T LoadAs(const void* from) {
  T vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <int Bits, int Width>
SARDINE_INLINE Words PlaneOf(const std::byte* codes, int step) {
  if constexpr ((Bits & Width) == 0) return Words{};
  constexpr int kBelow = BitsBelowPlane(Bits, Width);
  constexpr uint32_t kMask = (0x01010101U * ((1 << Width) - 1)) << kBelow;
  const auto word = LoadAs<Words>(codes + (kBelow + step * Width / 8) * sizeof(Words));
  const int shift = step * Width % 8 - kBelow;
  return (shift >= 0 ? word >> shift : word << -shift) & kMask;
}

// The steps of `Vectors` vectors.
template <int Bits, int Vectors>
SARDINE_INLINE void LoadCodes(const std::byte* codes, Words (*steps)[kGroupSteps]) {
  SARDINE_EVERY_STEP
  for (int i = 0; i < Vectors * kGroupSteps; ++i) {
    const std::byte* own = codes + i / kGroupSteps * Bits * sizeof(Words);
    const int step = i % kGroupSteps;
    steps[i / kGroupSteps][step] = PlaneOf<Bits, 8>(own, step) | PlaneOf<Bits, 4>(own, step) |
                                   PlaneOf<Bits, 2>(own, step) | PlaneOf<Bits, 1>(own, step);
  }
}

// What LookUp makes the bytes to multiply by from.
SARDINE_INLINE Words BiasedTable(const Coding& coding) {
  std::array<int8_t, 16> table = TableOf(coding.levels);
  for (int8_t& level : table) level = static_cast<int8_t>(level + BiasOf(coding));
  return LoadRepeated(table.data());
}

template <bool Wide, int Vectors>
SARDINE_INLINE void LoadSteps(const Coding& coding, Words table, const std::byte* codes,
                              Words (*steps)[kGroupSteps]) {
  if (coding.is_table()) {
    LoadCodes<4, Vectors>(codes, steps);
    SARDINE_EVERY_STEP
    for (int i = 0; i < Vectors * kGroupSteps; ++i) {
      Words& step = steps[i / kGroupSteps][i % kGroupSteps];
      step = LookUp(table, step);
    }
  } else if (Wide) {
    LoadCodes<8, Vectors>(codes, steps);
  } else if (coding.bits == 4) {
    LoadCodes<4, Vectors>(codes, steps);
  } else if (coding.bits == 6) {
    LoadCodes<6, Vectors>(codes, steps);
  } else if (coding.bits == 5) {
    LoadCodes<5, Vectors>(codes, steps);
  } else if (coding.bits == 3) {
    LoadCodes<3, Vectors>(codes, steps);
  } else {
    LoadCodes<2, Vectors>(codes, steps);
  }
  SARDINE_EVERY_STEP
  for (int i = 0; i < (Wide && kSignedWeights ? Vectors * kGroupSteps : 0); ++i) {
    steps[i / kGroupSteps][i % kGroupSteps] ^= 0x80808080;
  }
}

SARDINE_INLINE Floats LoadFloats(DType dtype, const std::byte* from) {
  if (dtype == DType::kF16) return LoadF16(from);
  if (dtype == DType::kF32) return LoadAs<Floats>(from);
  return reinterpret_cast<Floats>(LoadShorts(from) << 16);
}

SARDINE_INLINE Floats ToFloats(Ints x) { return __builtin_convertvector(x, Floats); }
SARDINE_INLINE Floats ToFloats(Words x) { return ToFloats(reinterpret_cast<Ints>(x)); }

SARDINE_INLINE Floats SignedByte(Words x, int byte) {
  return ToFloats(reinterpret_cast<Ints>(x << (24 - 8 * byte)) >> 24);
}

SARDINE_INLINE Floats E4M3Byte(Words x, int byte) {
  const Words bits = x >> 8 * byte;
  const auto normal = reinterpret_cast<Words>((bits & 0x78) != 0);
  const Words steps = ((bits & 7) | (normal & 8)) << ((bits >> 3 & 15) + normal);
  return reinterpret_cast<Floats>(reinterpret_cast<Words>(ToFloats(steps) * 0x1p-9F) | (bits & 0x80)
                                                                                           << 24);
}

// As FactorsOf, with a zero point made a minimum too.
struct VectorFactors {
  Floats scale;
  Floats minimum;
};

template <bool ByHalves, bool HasOffsets>
SARDINE_INLINE VectorFactors LoadFactors(const PanelShape& shape, const std::byte* span,
                                         const std::byte* group, int column, int half) {
  const Coding& coding = shape.coding;
  const Floats scale = LoadFloats(coding.scale_type, span + shape.ScaleAt(column, half));
  const Floats offset =
      HasOffsets ? LoadFloats(coding.scale_type, span + shape.OffsetAt(column, half)) : Floats{};
  VectorFactors factors = {scale, offset};
  if (coding.has_subscales()) {
    const Words bits = LoadShorts(group + shape.SubscalesAt(column));
    Floats own = SignedByte(bits, half);
    if (!ByHalves || coding.subscales == Subscales::kOne) {
      own = SignedByte(bits, 0);
      factors.minimum *= ToFloats(bits >> 8);
    } else if (coding.subscales == Subscales::kTwoWithMinimums) {
      own = ToFloats(bits >> 8 * half & 15);
      factors.minimum *= ToFloats(bits >> (8 * half + 4) & 15);
    } else if (coding.subscales == Subscales::kTwoE4M3) {
      own = E4M3Byte(bits, half);
    }
    if (coding.divides) {
      factors.scale = own / scale;
    } else {
      factors.scale *= own;
    }
  }
  if (HasOffsets && coding.offsets == Offsets::kZeroPoint) factors.minimum = offset * factors.scale;
  return factors;
}
