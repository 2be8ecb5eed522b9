#include "engine/vision/patches.h"

#include <algorithm>
#include <array>

namespace sardine::vision {
namespace {

// An entry of a table, or of one of its axes.
struct Tap {
  int32_t index = 0;
  float weight = 0;
};

// In f32, step by step as transformers has it.
std::array<Tap, 2> LinearTaps(int32_t index, int32_t size, int32_t side) {
  const float place = static_cast<float>(index) * static_cast<float>(side - 1) /
                      static_cast<float>(std::max(size - 1, 1));
  const auto before = static_cast<int32_t>(place);
  const float past = place - static_cast<float>(before);
  return {
      {{std::min(before, side - 1), 1 - past}, {std::min(before + 1, side - 1), 1 - (1 - past)}}};
}

int32_t NearestTap(int32_t index, int32_t size, int32_t side) {
  return static_cast<int32_t>(int64_t{index} * side / size);
}

// Those that are not needed have no weight.
std::array<Tap, 4> TapsOf(const PositionConfig& config, const View& view, Place place) {
  const int32_t side = config.side;
  switch (config.kind) {
    case PositionConfig::Kind::kNone:
      break;
    case PositionConfig::Kind::kNearest:
      return {{{NearestTap(place.line, view.rows, side) * side +
                    NearestTap(place.column, view.columns, side),
                1}}};
    case PositionConfig::Kind::kByAxis:
      return {{{place.column, 1}, {side + place.line, 1}}};
    case PositionConfig::Kind::kBilinear:
      std::array<Tap, 4> taps;
      Tap* next = taps.data();
      for (const Tap line : LinearTaps(place.line, view.rows, side)) {
        for (const Tap column : LinearTaps(place.column, view.columns, side)) {
          *next++ = {line.index * side + column.index, line.weight * column.weight};
        }
      }
      return taps;
  }
  return {};
}

}  // namespace

PatchOrder OrderPatches(const TowerConfig& config, const View& view) {
  const int merge = config.merge;
  const int side = config.window > 0 ? config.window * merge : std::max(view.rows, view.columns);
  PatchOrder order;
  order.places.reserve(view.patches());
  const auto add_window = [&](kernels::Range lines, kernels::Range columns) {
    order.windows.push_back(lines.size() * columns.size());
    for (int line = lines.begin; line < lines.end; line += merge) {
      for (int column = columns.begin; column < columns.end; column += merge) {
        for (int i = 0; i < merge * merge; ++i) {
          order.places.push_back({line + i / merge, column + i % merge});
        }
      }
    }
  };
  for (int top = 0; top < view.rows; top += side) {
    for (int left = 0; left < view.columns; left += side) {
      add_window({top, std::min(top + side, view.rows)},
                 {left, std::min(left + side, view.columns)});
    }
  }
  return order;
}

void ReadPatch(const PatchConfig& patch, std::span<const float> levels, const image::Rgb& pixels,
               Place place, float* out) {
  const int side = patch.side;
  const int area = side * side;
  const int step = patch.channels_last ? 3 : 1;
  const int64_t pitch = int64_t{pixels.size.width} * 3;
  const uint8_t* corner = &pixels.bytes[place.line * side * pitch + place.column * side * 3];
  for (int channel = 0; channel < 3; ++channel) {
    const float* own = &levels[channel * 256];
    float* const plane = out + channel * (patch.channels_last ? 1 : patch.frames * area);
    for (int y = 0; y < side; ++y) {
      const uint8_t* from = corner + y * pitch + channel;
      for (int x = 0; x < side; ++x) plane[(y * side + x) * step] = own[from[3 * x]];
    }
    for (int frame = 1; frame < patch.frames; ++frame) {
      std::copy_n(plane, area, plane + frame * area);
    }
  }
  for (int i = 0; patch.centered && i < patch.inputs(); ++i) out[i] = 2 * (out[i] - 0.5F);
}

void PositionTable::Find(const View& view, std::span<const Place> places, float* out) const {
  std::vector<float> entry(width);
  const float* const values = entry.data();
  for (const Place place : places) {
    std::fill_n(out, width, 0.0F);
    for (const auto [index, weight] : TapsOf(config, view, place)) {
      if (weight == 0) continue;
      kernels::Widen(dtype, &bytes[int64_t{index} * width * SizeOf(dtype)], width, entry.data());
      for (int i = 0; i < width; ++i) out[i] += weight * values[i];
    }
    out += width;
  }
}

}  // namespace sardine::vision
