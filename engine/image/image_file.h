// PNG, JPEG and WebP files, read as `load_image` in `transformers` reads them with Pillow: turned
// upright, with no colour profile applied, and of an animation only the first frame. Transparency
// is dropped, so each pixel has the colour that is stored for it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sardine::image {

struct Size {
  int32_t width = 0;
  int32_t height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

struct Rgb {
  Size size;
  std::vector<uint8_t> bytes;  // [height][width][3]
};

// Work for each row or column would otherwise outgrow the work for the pixels.
inline constexpr int32_t kLongestSide = 65535;
// Decode refuses what this does.
absl::Status CheckSides(Size size);

// The size that Decode will give, after EXIF rotation. It decodes no pixel, and its time and memory
// do not depend on the size that the file declares. Errors go on from a name, as in "is not a PNG,
// JPEG or WebP image".
absl::StatusOr<Size> ReadSize(std::string_view file);

// Call it only for a file whose size has been checked.
absl::StatusOr<Rgb> Decode(std::string_view file);

}  // namespace sardine::image
