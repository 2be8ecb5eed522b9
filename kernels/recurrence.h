// What a recurrent layer keeps of a sequence, and where.
//
// A sequence's state is f32, and lies in blocks of the KV pool, so that memory moves between states
// and pages on demand. It is cut into tiles of kStateColumns columns, none of which crosses a
// block. The order within a tile is the backend's own.
#pragma once

#include <cstdint>

#include "base/integers.h"

namespace sardine::kernels {

inline constexpr int kStateColumns = 16;
inline constexpr int kMaxTaps = 8;
inline constexpr int kMaxScanKeyDim = 256;

// One operation's tiles. They are part of a list of equal tiles that fills some of a state's
// blocks.
struct StateTiles {
  int32_t lines = 0;  // In a tile.
  int32_t first_block = 0;
  int32_t per_block = 1;
  int32_t first = 0;  // In the list.

  // Which of the state's blocks has a tile, and after how many floats.
  constexpr int32_t BlockOf(int tile) const { return first_block + (first + tile) / per_block; }
  constexpr int32_t OffsetOf(int tile) const {
    return (first + tile) % per_block * lines * kStateColumns;
  }
  bool operator==(const StateTiles&) const = default;
};

// A convolution keeps its last taps - 1 inputs, in a tile for each kStateColumns channels.
constexpr int ConvolutionTiles(int channels) { return CeilDiv(channels, kStateColumns); }

// A head's state S is [key_dim, value_dim]. Each row has a decay and a strength for each head, and
//   S = decay * S + key (x) strength * written,   out = transposed(S) query.
enum class ScanRule : uint8_t {
  // A row is its queries, keys and values, and its gates are b and then a for each head. Queries
  // and keys are divided by sqrt(their squares' sum + 1e-6), and queries by sqrt(key_dim) too.
  // strength = sigmoid(b), decay = exp(rate * softplus(a + bias)), and written = value -
  // decay * transposed(S) key.
  kGatedDelta,
  // A row is its values, keys and queries, which Mamba calls x, B and C, and its gates are dt.
  // strength = softplus(dt + bias), decay = exp(rate * strength), and written = value. The output
  // also gets skip * value.
  kMamba2,
};

struct ScanShape {
  ScanRule rule = ScanRule::kGatedDelta;
  int32_t heads = 0;
  int32_t key_heads = 0;  // It divides `heads`.
  int32_t key_dim = 0;
  int32_t value_dim = 0;
  bool keys_take_turns = false;  // Or else neighbouring heads share a key head.

  constexpr bool delta() const { return rule == ScanRule::kGatedDelta; }
  constexpr int keys() const { return key_heads * key_dim; }
  constexpr int values() const { return heads * value_dim; }
  constexpr int inputs() const { return 2 * keys() + values(); }
  constexpr int gates() const { return delta() ? 2 * heads : heads; }

  constexpr int KeyHeadOf(int head) const {
    return keys_take_turns ? head % key_heads : head / (heads / key_heads);
  }
  // Columns of a row.
  constexpr int QueryAt(int key_head) const {
    return (delta() ? 0 : values() + keys()) + key_head * key_dim;
  }
  constexpr int KeyAt(int key_head) const {
    return (delta() ? keys() : values()) + key_head * key_dim;
  }
  constexpr int ValueAt(int head) const { return (delta() ? 2 * keys() : 0) + head * value_dim; }

  // A GPU's threads take a tile's lines eight at a time.
  constexpr int TileLines() const { return RoundUp(key_dim, 8); }
  constexpr int TilesPerHead() const { return CeilDiv(value_dim, kStateColumns); }
  constexpr int Tiles() const { return heads * TilesPerHead(); }

  bool operator==(const ScanShape&) const = default;
};

inline constexpr float kScanEpsilon = 1e-6F;

}  // namespace sardine::kernels
