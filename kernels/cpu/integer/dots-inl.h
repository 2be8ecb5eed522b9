// AddRows by dot products, included once in the namespace of each instruction set that has no
// matrix instruction. Besides all of unpack-inl.h, that namespace has:
//
//   kRegisters: how many vectors it holds;
//   InputsOf(group, step): the step's four inputs, for every lane;
//   ExactSums<Wide>: a row's running sums in both vectors. Start(start) and Finish(start, out) come
//     first and last, and Add<N>(weights, inputs, first) adds N steps, up to kMostSteps.

// R rows, by both vectors of a panel. `steps` is [vector][step]. Two steps at once are those that
// cover whole sets of inputs between them (see InputScale).
template <int R, typename Scales>
SARDINE_INLINE void AddTile(const Scales& scales, const Words* steps, RoundedRows in,
                            Totals* totals) {
  using Sums = ExactSums<Scales::kWide>;
  constexpr int kParts = Scales::kParts;
  constexpr int kAtOnce = kParts == 1 ? Sums::kMostSteps : 1;
  Sums sums[R][kParts];
  SARDINE_EVERY_STEP
  for (int i = 0; i < R * kParts; ++i) {
    sums[i / kParts][i % kParts].Start(Scales::StartOf(in.factors[i / kParts], i % kParts));
  }
  SARDINE_EVERY_STEP
  for (int turn = 0; turn < kGroupSteps; turn += kAtOnce) {
    const int step = turn / 2 + turn % 2 * kHalfSteps;
    Words held[kAtOnce][2];
    SARDINE_EVERY_STEP
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      held[i / 2][i % 2] = LoadAs<Words>(steps + i % 2 * kGroupSteps + step + i / 2 * kHalfSteps);
    }
    SARDINE_EVERY_STEP
    for (int r = 0; r < R; ++r) {
      Inputs inputs[kAtOnce];
      SARDINE_EVERY_STEP
      for (int i = 0; i < kAtOnce; ++i) inputs[i] = InputsOf(in.groups[r], step + i * kHalfSteps);
      sums[r][turn % kParts].template Add<kAtOnce>(held, inputs, turn < kParts);
    }
  }
  SARDINE_EVERY_STEP
  for (int r = 0; r < R; ++r) {
    Ints exact[kParts][2];
    SARDINE_EVERY_STEP
    for (int part = 0; part < kParts; ++part) {
      sums[r][part].Finish(Scales::StartOf(in.factors[r], part), exact[part]);
    }
    scales.AddScaled(exact, in.factors[r], totals[r]);
  }
}

// The last R rows or fewer, which are multiplied as the steps are unpacked.
template <int R, typename Scales>
SARDINE_INLINE void AddRest(const Scales& scales, const GroupCodes<Scales::kWide>& codes,
                            RoundedRows in, int row, Totals* totals) {
  if constexpr (R > 1) {
    if (in.count - row < R) return AddRest<R - 1>(scales, codes, in, row, totals);
  }
  GroupCodes<Scales::kWide> own = codes;
  SARDINE_FORGET(own.codes);
  Words steps[2][kGroupSteps];
  AddTile<R>(scales, own.Unpack(steps), in.From(row), totals + row);
}

// With 32 registers the steps stay in them while the rows pass by. With 16 they are loaded again
// for each tile of rows. Only a `Known` coding is worth the code for a tile of each height.
template <bool Known, typename Scales>
SARDINE_INLINE void AddRows(const Scales& scales, const GroupCodes<Scales::kWide>& codes,
                            RoundedRows in, Totals* totals) {
  constexpr int kRows = kRegisters == 32 ? 1 : 4 / Scales::kParts;
  int row = 0;
  if (kRows == 1 || in.count >= (Known ? kRows : 2)) {
    Words room[2][kGroupSteps];
    const Words* steps = kRows == 1 ? codes.Unpack(room) : codes.InMemory(room);
    for (; row + kRows <= in.count; row += kRows) {
      if constexpr (kRows > 1) SARDINE_FORGET(steps);
      AddTile<kRows>(scales, steps, in.From(row), totals + row);
    }
    for (; !Known && kRows > 1 && row < in.count; ++row) {
      SARDINE_FORGET(steps);
      AddTile<1>(scales, steps, in.From(row), totals + row);
    }
  }
  if constexpr (kRows > 1) {
    if (row < in.count) AddRest<Known ? kRows - 1 : 1>(scales, codes, in, row, totals);
  }
}

// Each sum is its own next weights, so that no product can be moved out of the loop.
inline double Burn(int64_t rounds) {
  constexpr int kSums = kRegisters / 3;
  const volatile int8_t unknown = 0;
  const InputGroup group = {{unknown}};
  const Inputs inputs[2] = {InputsOf(group, 0), InputsOf(group, 1)};
  ExactSums<true> sums[kSums] = {};
  Ints own[2];
  SARDINE_EVERY_STEP
  for (ExactSums<true>& sum : sums) sum.Start(unknown);
  for (int64_t round = 0; round < rounds; ++round) {
    SARDINE_EVERY_STEP
    for (ExactSums<true>& sum : sums) {
      sum.Finish(0, own);
      const auto first = reinterpret_cast<Words>(own[0]);
      const auto second = reinterpret_cast<Words>(own[1]);
      const Words weights[2][2] = {{first, second}, {first, second}};
      sum.Add<2>(weights, inputs, false);
    }
  }
  [[maybe_unused]] volatile int32_t kept = 0;
  SARDINE_EVERY_STEP
  for (const ExactSums<true>& sum : sums) {
    sum.Finish(0, own);
    kept = own[0][0] + own[1][0];
  }
  return 8.0 * static_cast<double>(rounds) * kSums * sizeof(Words);
}
