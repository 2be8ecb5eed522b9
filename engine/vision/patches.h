// What the host works out for each patch: its row, its pixels and its place's vector.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/vision/processor.h"
#include "engine/vision/tower_config.h"

namespace sardine::vision {

// A patch within its view.
struct Place {
  int32_t line = 0;
  int32_t column = 0;
};

// A view's patches as the tower's rows. Those of a token are together, line by line, and so are the
// tokens of a window.
struct PatchOrder {
  std::vector<Place> places;
  std::vector<int32_t> windows;  // How many rows each has.
};

PatchOrder OrderPatches(const TowerConfig& config, const View& view);

// Fills the patch.inputs() values of a patch. `levels` are PatchFormat's.
void ReadPatch(const PatchConfig& patch, std::span<const float> levels, const image::Rgb& pixels,
               Place place, float* out);

// The table that PositionConfig describes, in its stored type.
struct PositionTable {
  PositionConfig config;
  int width = 0;
  DType dtype = DType::kF32;
  std::vector<std::byte> bytes;

  // The vectors of some of a view's patches, one after the other.
  void Find(const View& view, std::span<const Place> places, float* out) const;
};

}  // namespace sardine::vision
