// An adapter's terms at one site, for the rows that have one. Shrink gives D x, Expand gives U of
// that, and the product adds it to its sums. Which adapters a step has is in its upload
// and in no argument, so one graph serves any of them.
#pragma once

#include "kernels/band.h"
#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/launch.h"

namespace sardine::kernels::gpu {

// Ranks, outputs and a step's rows all go in bands of this many.
inline constexpr int kLowRankBand = 16;

// An adapter is one block of memory that starts with its sites. Offsets are bytes from that start,
// and weights have the operand type.
struct LowRankSite {
  int64_t terms = 0;
  int32_t count = 0;
};

struct LowRankTerm {
  int64_t down = 0;  // [rank][PitchOf(inputs)]
  int64_t up = 0;    // [rows][UpPitch()]
  Range rows;
  Range bands;  // Of the site's ranks, which are its terms', each padded to whole bands.
  int32_t rank = 0;

  constexpr int32_t UpPitch() const { return RoundUp(rank, 2); }
};

// Up to a band of rows with one adapter, which read it together.
struct AdapterTile {
  const std::byte* adapter = nullptr;
  int32_t sites = 0;
  Range places;  // In AdapterStep::rows.
};

struct AdapterStep {
  Varying<AdapterTile> tiles;
  Varying<int32_t> rows;  // Those that have an adapter.
  int32_t bands = 0;      // The most at any site of any of them.
};

struct LowRankArgs {
  DeviceRows in;
  int32_t rows = 0;  // The most that the step's bucket has.
  int32_t site = 0;
  Fixed<AdapterStep> step;
  // These two are f32 in the step's scratch.
  int64_t shrunk = 0;    // [place][AdapterStep::bands][rank]
  int64_t expanded = 0;  // [place][pitch], as MatrixSource counts the outputs.
  int32_t pitch = 0;     // Whole bands.

  bool operator==(const LowRankArgs&) const = default;
};

LaunchPtr Shrink(const LowRankArgs& args, int multiprocessors);

// Where an adapter has no term it writes 0.
LaunchPtr Expand(const LowRankArgs& args, int multiprocessors);

}  // namespace sardine::kernels::gpu
