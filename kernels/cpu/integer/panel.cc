#include "kernels/cpu/integer/panel.h"

#include <cstring>

#include "kernels/cpu/integer/unrolled.h"

namespace sardine::kernels::cpu {
namespace {

// One column's place in a panel. It copies to the panel if `Packs`, and otherwise from it.
template <bool Packs>
class PanelColumn {
 public:
  PanelColumn(const PanelShape& shape, int column, std::byte* panel)
      : shape_(shape), column_(column), panel_(panel) {}

  void Copy(const CodedRow& row) const {
    const int bits = shape_.coding.bits;
    if (shape_.coding.levels == Levels::kE4M3) {
      CopyFp8(row.codes);
    } else if (bits == 8) {
      CopyCodes<8>(row.codes);
    }
    if (bits == 2) CopyCodes<2>(row.codes);
    if (bits == 3) CopyCodes<3>(row.codes);
    if (bits == 4) CopyCodes<4>(row.codes);
    if (bits == 5) CopyCodes<5>(row.codes);
    if (bits == 6) CopyCodes<6>(row.codes);
    if (shape_.coding.scale_type == DType::kF32) {
      CopyFactors<4>(row);
    } else {
      CopyFactors<2>(row);
    }
  }

 private:
  template <int Bytes>
  static SARDINE_INLINE void Move(void* in_row, std::byte* in_panel) {
    std::memcpy(Packs ? in_panel : in_row, Packs ? in_row : in_panel, Bytes);
  }

  // Calls visit(group, where it starts), which GroupAt would need a division for.
  template <typename Visit>
  SARDINE_INLINE void ForEachGroup(Visit visit) const {
    const PanelShape shape = shape_;
    std::byte* at = panel_;
    for (int64_t group = 0, left = 0; group < shape.groups; ++group, --left) {
      if (left == 0) {
        at += shape.SpanStartBytes();
        left = shape.coding.SpanGroups();
      }
      visit(group, at);
      at += shape.GroupBytes();
    }
  }

  void CopyFp8(uint8_t* codes) const {
    const int64_t width = shape_.width();
    ForEachGroup([=, column = column_](int64_t group, std::byte* at) {
      SARDINE_EVERY_STEP
      for (int i = 0; i < kQuantizedGroup; ++i) {
        Move<1>(codes + group * kQuantizedGroup + i, at + i * width + column);
      }
    });
  }

  // A lane's words of one group. Word `word` of the plane of `Width` has so many steps.
  template <int Bits, int Width>
  static SARDINE_INLINE void CopyPlane(uint32_t* steps, std::byte* lane, int64_t vector_bytes) {
    constexpr int kBelow = BitsBelowPlane(Bits, Width);
    constexpr int kSteps = 8 / Width;
    constexpr uint32_t kMask = 0x01010101U * ((1 << Width) - 1);
    SARDINE_EVERY_STEP
    for (int word = 0; word < (Bits & Width); ++word) {
      uint32_t packed = 0;
      if (!Packs) Move<4>(&packed, lane + (kBelow + word) * vector_bytes);
      SARDINE_EVERY_STEP
      for (int i = 0; i < kSteps; ++i) {
        if (Packs) packed |= (steps[word * kSteps + i] >> kBelow & kMask) << i * Width;
        if (!Packs) steps[word * kSteps + i] |= (packed >> i * Width & kMask) << kBelow;
      }
      if (Packs) Move<4>(&packed, lane + (kBelow + word) * vector_bytes);
    }
  }

  template <int Bits>
  void CopyCodes(uint8_t* codes) const {
    const int64_t vector_bytes = 4 * shape_.lanes;
    const int64_t lane = shape_.CodesAt(column_ / shape_.lanes) + 4 * (column_ % shape_.lanes);
    ForEachGroup([=](int64_t group, std::byte* at) {
      uint8_t* own = codes + group * kQuantizedGroup;
      uint32_t steps[kGroupSteps] = {};
      SARDINE_EVERY_STEP
      for (int i = 0; i < (Packs ? kGroupSteps : 0); ++i) std::memcpy(&steps[i], own + 4 * i, 4);
      CopyPlane<Bits, 8>(steps, at + lane, vector_bytes);
      CopyPlane<Bits, 4>(steps, at + lane, vector_bytes);
      CopyPlane<Bits, 2>(steps, at + lane, vector_bytes);
      CopyPlane<Bits, 1>(steps, at + lane, vector_bytes);
      SARDINE_EVERY_STEP
      for (int i = 0; i < (Packs ? 0 : kGroupSteps); ++i) std::memcpy(own + 4 * i, &steps[i], 4);
    });
  }

  template <int Bytes>
  void CopyFactors(const CodedRow row) const {
    const PanelShape shape = shape_;
    const Coding& coding = shape.coding;
    const int64_t span_bytes = shape.SpanAt(coding.SpanGroups());
    const int64_t spans = coding.Spans(shape.groups);
    for (int half = 0; half < coding.SpanBlocks(); ++half) {
      std::byte* scales = panel_ + shape.ScaleAt(column_, half);
      std::byte* offsets = panel_ + shape.OffsetAt(column_, half);
      for (int64_t span = 0; span < spans; ++span) {
        const int64_t block = span * coding.SpanBlocks() + half;
        Move<Bytes>(row.scales + block * Bytes, scales + span * span_bytes);
        if (!coding.has_offsets()) continue;
        Move<Bytes>(row.offsets + block * Bytes, offsets + span * span_bytes);
      }
    }
    if (!coding.has_subscales()) return;
    ForEachGroup([&, own = shape.SubscalesAt(column_)](int64_t group, std::byte* at) {
      Move<2>(row.subscales + group, at + own);
    });
  }

  const PanelShape shape_;
  const int column_;
  std::byte* const panel_;
};

}  // namespace

void PackColumn(const PanelShape& shape, const CodedRow& row, int column, std::byte* panel) {
  PanelColumn<true>(shape, column, panel).Copy(row);
}

void UnpackColumn(const PanelShape& shape, const std::byte* panel, int column,
                  const CodedRow& row) {
  PanelColumn<false>(shape, column, const_cast<std::byte*>(panel)).Copy(row);
}

}  // namespace sardine::kernels::cpu
