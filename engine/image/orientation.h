// Which way up a picture is stored.
#pragma once

#include <string>

#include "engine/image/image_file.h"

namespace sardine::image {

// Either may be empty.
struct Metadata {
  std::string exif;  // TIFF data, with or without "Exif\0\0" before it.
  std::string xmp;
};

// What to do to the stored pixels: mirror them, and then exchange rows with columns.
struct Orientation {
  bool mirror_columns = false;
  bool mirror_rows = false;
  bool transpose = false;
};

// By EXIF, or else by XMP. Metadata that cannot be read turns nothing.
Orientation OrientationOf(const Metadata& metadata);

Size Upright(Size stored, Orientation orientation);
Rgb Upright(Rgb stored, Orientation orientation);

}  // namespace sardine::image
