// Resizing, with the very bytes that torchvision gives for 8-bit pictures with antialiasing. It
// goes across, rounds to bytes and then goes down, with 16-bit weights and exact sums.
#pragma once

#include <cstdint>

#include "engine/image/image_file.h"

namespace sardine::image {

enum class Filter : char { kBilinear, kBicubic, kLanczos };

// Neither size is empty. Beside the result, it holds only the rows that one row is made from.
Rgb Resize(const Rgb& picture, Size size, Filter filter);

// The part lies within the picture.
Rgb Crop(const Rgb& picture, int32_t left, int32_t top, Size size);

}  // namespace sardine::image
