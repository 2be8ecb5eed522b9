#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sardine::kernels {

// A set of token ids: bit `id % 32` of word `id / 32`. Ids beyond its end are not in it.
using TokenMask = std::vector<uint32_t>;

inline bool Allows(std::span<const uint32_t> mask, int32_t id) {
  return id / 32 < std::ssize(mask) && (mask[id / 32] >> (id % 32) & 1) != 0;
}

}  // namespace sardine::kernels
