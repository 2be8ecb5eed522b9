// AddRows by AMX, included in a namespace within that of AVX-512 VNNI. A vector's eight steps are
// a tile of weights as they lie, and 16 rows' groups are a tile of inputs. Each group has its own
// scales, so its sums leave the tiles at once, and are scaled as everywhere else.

inline constexpr int kTileRows = 16;

// Tiles 0 to 3 are sums, 4 and 5 inputs, and 6 and 7 weights.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, kQuantizedGroup, kQuantizedGroup, 64, 64};
  uint8_t rows[16] = {kTileRows, kTileRows, kTileRows,   kTileRows,
                      kTileRows, kTileRows, kGroupSteps, kGroupSteps};
};
inline constexpr TileShapes kTileShapes;

// GCC's intrinsics do not tell it that they read memory. They take tiles only as literals.
#define SARDINE_MEMORY_IS_READ(pointer) asm volatile("" : : "r"(pointer) : "memory")
#define SARDINE_SUM_TILE(low, high, inputs, groups, sums) \
  _tile_zero(low);                                        \
  _tile_zero(high);                                       \
  _tile_loadd(inputs, groups, sizeof(InputGroup));        \
  _tile_dpbsud(low, inputs, 6);                           \
  _tile_dpbsud(high, inputs, 7);                          \
  _tile_stored(low, &(sums)[0][0], sizeof((sums)[0]));    \
  _tile_stored(high, &(sums)[0][1], sizeof((sums)[0]))

// Not for weights that go by halves. A tile is scaled while the next one is summed, in the other
// registers. Rows that fill no tile are left to VNNI.
template <bool Known, typename Scales>
SARDINE_INLINE void AddRows(const Scales& scales, const GroupCodes<Scales::kWide>& codes,
                            RoundedRows in, Totals* totals) {
  const int tiled = in.count / kTileRows * kTileRows;
  Words room[2][kGroupSteps];
  const Words* steps = codes.InMemory(room);
  Ints sums[kMaxIntegerRows][2];
  SARDINE_MEMORY_IS_READ(steps);
  _tile_loadd(6, steps, sizeof(Words));
  _tile_loadd(7, steps + kGroupSteps, sizeof(Words));
  for (int first = 0; first <= tiled; first += kTileRows) {
    if (first < tiled && first / kTileRows % 2 == 0) {
      SARDINE_SUM_TILE(0, 1, 4, in.groups + first, sums + first);
    } else if (first < tiled) {
      SARDINE_SUM_TILE(2, 3, 5, in.groups + first, sums + first);
    }
    for (int row = std::max(0, first - kTileRows); row < first; ++row) {
      const int32_t start = Scales::StartOf(in.factors[row], 0);
      const Ints exact[Scales::kParts][2] = {{sums[row][0] + start, sums[row][1] + start}};
      scales.AddScaled(exact, in.factors[row], totals[row]);
    }
  }
  for (int row = tiled; row < in.count; ++row)
    AddTile<1>(scales, steps, in.From(row), totals + row);
  SARDINE_MEMORY_IS_READ(steps);
}

#undef SARDINE_SUM_TILE
#undef SARDINE_MEMORY_IS_READ
