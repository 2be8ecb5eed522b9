// From a panel's group to vectors of weights and factors, included once in the namespace of each
// width of vector. That namespace has:
//
//   kLanes, and vectors of so many Words, Ints and Floats;
//   kSignedWeights: whether its instructions take a wide weight as a signed byte;
//   LoadShorts(from) and LoadF16(from): kLanes numbers of 16 bits, widened;
//   LoadRepeated(from): the 16 bytes there, repeated to fill a vector;
//   LookUp(table, codes): for each byte of `codes`, that byte of a repeated table;
//   MulAdd(a, b, c), fused.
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

template <int Bits>
SARDINE_INLINE void LoadCodes(const std::byte* codes, Words (*steps)[kGroupSteps]) {
  SARDINE_EVERY_STEP
  for (int i = 0; i < 2 * kGroupSteps; ++i) {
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

template <bool Wide>
SARDINE_INLINE void LoadSteps(const Coding& coding, Words table, const std::byte* codes,
                              Words (*steps)[kGroupSteps]) {
  if (coding.is_table()) {
    LoadCodes<4>(codes, steps);
    SARDINE_EVERY_STEP
    for (int i = 0; i < 2 * kGroupSteps; ++i) {
      Words& step = steps[i / kGroupSteps][i % kGroupSteps];
      step = LookUp(table, step);
    }
  } else if (Wide) {
    LoadCodes<8>(codes, steps);
  } else if (coding.bits == 4) {
    LoadCodes<4>(codes, steps);
  } else if (coding.bits == 6) {
    LoadCodes<6>(codes, steps);
  } else if (coding.bits == 5) {
    LoadCodes<5>(codes, steps);
  } else if (coding.bits == 3) {
    LoadCodes<3>(codes, steps);
  } else {
    LoadCodes<2>(codes, steps);
  }
  SARDINE_EVERY_STEP
  for (int i = 0; i < (Wide && kSignedWeights ? 2 * kGroupSteps : 0); ++i) {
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
  Floats less_offset;  // -kExactOffset * scale
};

template <bool ByHalves, bool HasOffsets>
SARDINE_INLINE VectorFactors LoadFactors(const PanelShape& shape, const std::byte* span,
                                         const std::byte* group, int column, int half) {
  const Coding& coding = shape.coding;
  const Floats scale = LoadFloats(coding.scale_type, span + shape.ScaleAt(column, half));
  const Floats offset =
      HasOffsets ? LoadFloats(coding.scale_type, span + shape.OffsetAt(column, half)) : Floats{};
  VectorFactors factors = {scale, offset, {}};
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
  if (coding.scale_type == DType::kF32 || coding.divides) {
    factors.scale = reinterpret_cast<Floats>(reinterpret_cast<Words>(factors.scale) & kScaleBits);
  }
  factors.less_offset = factors.scale * -kExactOffset;
  return factors;
}

// A row's results so far, in one panel.
struct Totals {
  Floats vectors[2];
};

// How the exact sums of one group of one panel begin and end. They are by part, which is the whole
// group or a half, and then by vector.
template <bool Wide, bool ByHalves, bool HasOffsets>
class GroupScales {
 public:
  static constexpr bool kWide = Wide;
  static constexpr int kParts = ByHalves ? 2 : 1;

  SARDINE_INLINE GroupScales(const PanelShape& shape, const std::byte* span,
                             const std::byte* group) {
    SARDINE_EVERY_STEP
    for (int i = 0; i < 2 * kParts; ++i) {
      factors_[i / kParts][i % kParts] =
          LoadFactors<ByHalves, HasOffsets>(shape, span, group, i / kParts * kLanes, i % kParts);
    }
  }

  static SARDINE_INLINE int32_t StartOf(const InputFactors& factors, int part) {
    return kSignedWeights && Wide ? kExactOffsetBits : factors.parts[part].start;
  }

  // As AddGroupPortably. The sums began with StartOf.
  SARDINE_INLINE void AddScaled(const Ints (*exact)[2], const InputFactors& factors,
                                Totals& totals) const {
    Floats sums[2] = {totals.vectors[0], totals.vectors[1]};
    SARDINE_EVERY_STEP
    for (int i = 0; i < 2 * kParts; ++i) {
      const int v = i / kParts;
      const int part = i % kParts;
      const VectorFactors& own = factors_[v][part];
      const Floats scaled =
          MulAdd(reinterpret_cast<Floats>(exact[part][v]), own.scale, own.less_offset);
      sums[v] = MulAdd(scaled, factors.scale - Floats{}, sums[v]);
      if (!HasOffsets) continue;
      sums[v] = MulAdd(own.minimum, factors.parts[part].negated_sum - Floats{}, sums[v]);
    }
    totals.vectors[0] = sums[0];
    totals.vectors[1] = sums[1];
  }

 private:
  VectorFactors factors_[2][kParts];
};

// The codes of that group.
template <bool Wide>
struct GroupCodes {
  Words table;
  Coding coding;
  const std::byte* codes;

  // Each gives the steps, [vector][step]. The second leaves bytes that need no unpacking in place.
  SARDINE_INLINE const Words* Unpack(Words (*room)[kGroupSteps]) const {
    LoadSteps<Wide>(coding, table, codes, room);
    return room[0];
  }
  SARDINE_INLINE const Words* InMemory(Words (*room)[kGroupSteps]) const {
    if (!Wide || kSignedWeights || coding.is_table()) return Unpack(room);
    return reinterpret_cast<const Words*>(codes);
  }
};
