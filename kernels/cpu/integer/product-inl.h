// The product, included once in the namespace of each instruction set. Besides all of unpack-inl.h,
// that namespace has AddRows(scales, codes, in, totals), which adds one group to the totals of all
// rows. So the weights are read once, and a group is unpacked once.

// Those of a sweep must stay in the L1 cache.
inline constexpr int kMostTotals = 128;
static_assert(kMostTotals >= kMaxIntegerRows);

// Some neighbouring panels, side by side. `totals` is [panel][row].
template <bool Known, typename Scales>
SARDINE_INLINE void Sweep(const PanelShape& shape, const std::byte* first, int panels,
                          RoundedRows in, Totals* totals) {
  const Coding& coding = shape.coding;
  const Words table = BiasedTable(coding);
  const int64_t panel_bytes = shape.Bytes();
  // On Zen 5, a quarter of this is a fifth slower at 4 to 16 rows.
  const int64_t lead = panels == 1 ? 8192 : 6144 / panels;
  const int64_t group_bytes = shape.GroupBytes() + shape.SpanStartBytes() / coding.SpanGroups();
  const int64_t lines = CeilDiv(group_bytes, kCacheLine);
  // Where each panel's turn asks, from the start of a round. No group is over twice its bytes.
  int64_t asked[kMostStreams * 4 * kLanes * kQuantizedGroup / kCacheLine];
  const int64_t advance = CeilDiv(group_bytes, lines);
  for (int64_t line = 0; line < lines; ++line) {
    for (int p = 0; p < panels; ++p) asked[line * panels + p] = p * panel_bytes + line * advance;
  }
  const std::byte* group = first;
  for (int left = shape.groups; left > 0; left -= coding.SpanGroups()) {
    const int groups = std::min(left, coding.SpanGroups());
    const std::byte* span = group;
    group += shape.SpanStartBytes();
    for (int g = 0; g < groups; ++g, group += shape.GroupBytes()) {
      const uintptr_t ahead =
          AheadIn(first, panels, panel_bytes, span - first + g * group_bytes + lead);
      for (int64_t p = 0; p < panels; ++p) {
        if (panels == 1) {
          // Unrolled, or by the table, this is up to a fifth slower on Zen 5.
#pragma GCC unroll 1
          for (int64_t line = 0; line < lines; ++line) AskAt<3>(ahead + line * kCacheLine);
        } else {
#pragma GCC unroll 9
          for (int64_t line = 0; line < lines; ++line) AskAt<3>(ahead + asked[p * lines + line]);
        }
        const std::byte* own = group + p * panel_bytes;
        AddRows<Known>(Scales(shape, span + p * panel_bytes, own), {table, coding, own}, in,
                       totals + p * in.count);
      }
      in = in.From(in.count);
    }
  }
}

template <bool Known, typename Scales>
SARDINE_INLINE void MultiplyAs(const Coding& coding, const IntegerTask& task) {
  const PanelShape shape = {coding, kLanes, task.shape.groups};
  const int rows = task.in.count;
  Totals totals[kMostTotals];
  for (int first = 0, panels = 0; first < task.panels; first += panels) {
    panels = SweepOf(task.panels - first, std::min(task.streams, kMostTotals / rows));
    std::fill_n(totals, panels * rows, Totals{});
    Sweep<Known, Scales>(shape, task.weights + first * shape.Bytes(), panels, task.in, totals);
    for (int p = 0; p < panels; ++p) {
      for (int row = 0; row < rows; ++row) {
        __builtin_memcpy(task.sums + row * task.pitch + (first + p) * shape.width(),
                         &totals[p * rows + row], sizeof(Totals));
      }
    }
  }
}

template <bool Wide, bool ByHalves, bool HasOffsets>
void MultiplyAny(const IntegerTask& task) {
  MultiplyAs<false, GroupScales<Wide, ByHalves, HasOffsets>>(task.shape.coding, task);
}

template <Coding Known>
void MultiplyKnown(const IntegerTask& task) {
  MultiplyAs<true, GroupScales<IsWide(Known), Known.by_halves(), Known.has_offsets()>>(Known, task);
}

template <Coding... Known>
bool MultiplyIfKnown(const IntegerTask& task) {
  return ((task.shape.coding == Known && (MultiplyKnown<Known>(task), true)) || ...);
}

inline void MultiplyAnyCoding(const IntegerTask& task) {
  static constexpr void (*kVariants[2][2][2])(const IntegerTask&) = {
      {{MultiplyAny<false, false, false>, MultiplyAny<false, false, true>},
       {MultiplyAny<false, true, false>, MultiplyAny<false, true, true>}},
      {{MultiplyAny<true, false, false>, MultiplyAny<true, false, true>},
       {MultiplyAny<true, true, false>, MultiplyAny<true, true, true>}}};
  const Coding& coding = task.shape.coding;
  kVariants[IsWide(coding)][coding.by_halves()][coding.has_offsets()](task);
}

inline void Multiply(const IntegerTask& task) {
  // With few rows, looking at the coding in each group costs up to half of the time.
  if (MultiplyIfKnown<codings::kQ8, codings::kQ4, codings::kQ5, codings::kQ2K, codings::kQ3K,
                      codings::kQ4K, codings::kQ5K, codings::kQ6K, codings::kAwq,
                      CodingOf(Quantization::kInt8), CodingOf(Quantization::kInt4)>(task)) {
    return;
  }
  MultiplyAnyCoding(task);
}
