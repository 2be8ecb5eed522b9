#pragma once

#include <array>
#include <cstdint>

namespace sardine::emulator {

// What the emulator's driver writes into a CUtensorMap. Axes go from the innermost outwards, and
// those past `rank` have a size of 1.
struct TiledMap {
  static constexpr int kMaxRank = 5;
  static constexpr uint64_t kMagic = 0x70614D64656C6954;

  uint64_t magic = kMagic;
  uint64_t address = 0;
  std::array<int64_t, kMaxRank> sizes = {1, 1, 1, 1, 1};
  std::array<int64_t, kMaxRank> strides = {};  // In bytes. The first is an element's size.
  std::array<int32_t, kMaxRank> box = {1, 1, 1, 1, 1};
  int32_t rank = 0;
  int64_t swizzle_bytes = 16;
};

// In rows of `row_bytes` (16 for no swizzle), the number of a 16-byte chunk is XORed with that of
// its 128-byte line. It follows the address in shared memory, and not the start of the tile.
constexpr uint32_t SwizzledAddress(uint32_t address, uint32_t row_bytes) {
  return address ^ ((address / 128 & (row_bytes / 16 - 1)) * 16);
}

}  // namespace sardine::emulator
