// The AMX instructions that the kernels use, as Intel's manual describes them. It aborts where the
// processor would fault.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace emulated_amx {

struct Tile {
  int rows = 0;  // 0 unless it is configured.
  int row_bytes = 0;
  uint8_t bytes[16][64] = {};
};

inline thread_local Tile tiles[8];

inline void Require(bool holds) {
  if (!holds) std::abort();
}

inline Tile& Configured(int tile) {
  Require(tiles[tile].rows > 0);
  return tiles[tile];
}

inline void Configure(const void* config) {
  const auto* bytes = static_cast<const uint8_t*>(config);
  Require(bytes[0] == 1);
  for (int i = 1; i < 16; ++i) Require(bytes[i] == 0);
  for (int i = 0; i < 16; ++i) {
    const int row_bytes = bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8;
    const int rows = bytes[48 + i];
    Require(rows <= (i < 8 ? 16 : 0) && row_bytes <= 64 && (rows == 0) == (row_bytes == 0));
    if (i < 8) tiles[i] = {rows, row_bytes};
  }
}

inline void Release() {
  for (Tile& tile : tiles) tile = {};
}

inline void Zero(Tile& tile) { std::memset(tile.bytes, 0, sizeof(tile.bytes)); }

inline void Load(Tile& tile, const void* from, int64_t stride) {
  for (int row = 0; row < tile.rows; ++row) {
    std::memcpy(tile.bytes[row], static_cast<const char*>(from) + row * stride, tile.row_bytes);
  }
}

inline void Store(const Tile& tile, void* to, int64_t stride) {
  for (int row = 0; row < tile.rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride, tile.bytes[row], tile.row_bytes);
  }
}

inline void AddSignedTimesUnsigned(Tile& sums, const Tile& a, const Tile& b) {
  Require(&sums != &a && &sums != &b && &a != &b);
  Require(a.rows == sums.rows && a.row_bytes == 4 * b.rows && b.row_bytes == sums.row_bytes);
  for (int row = 0; row < sums.rows; ++row) {
    for (int at = 0; at < sums.row_bytes; at += 4) {
      int32_t sum = 0;
      std::memcpy(&sum, &sums.bytes[row][at], 4);
      for (int k = 0; k < a.row_bytes; ++k) {
        sum += static_cast<int8_t>(a.bytes[row][k]) * b.bytes[k / 4][at + k % 4];
      }
      std::memcpy(&sums.bytes[row][at], &sum, 4);
    }
  }
}

}  // namespace emulated_amx

// NOLINTBEGIN(bugprone-reserved-identifier): they take the place of the compiler's.
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud
#define _tile_loadconfig emulated_amx::Configure
#define _tile_release emulated_amx::Release
#define _tile_zero(tile) emulated_amx::Zero(emulated_amx::Configured(tile))
#define _tile_loadd(tile, from, stride) \
  emulated_amx::Load(emulated_amx::Configured(tile), from, stride)
#define _tile_stored(tile, to, stride) \
  emulated_amx::Store(emulated_amx::Configured(tile), to, stride)
#define _tile_dpbsud(sums, a, b)                                       \
  emulated_amx::AddSignedTimesUnsigned(emulated_amx::Configured(sums), \
                                       emulated_amx::Configured(a), emulated_amx::Configured(b))
// NOLINTEND(bugprone-reserved-identifier)
