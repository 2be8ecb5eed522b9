#include "engine/image/image_file.h"

#include "base/status.h"
#include "engine/image/formats.h"

namespace sardine::image {
namespace {

struct Format {
  absl::StatusOr<Header> (*read_header)(std::string_view file);
  absl::Status (*decode)(std::string_view file, Rgb& picture);
};

absl::StatusOr<Format> FormatOf(std::string_view file) {
  if (file.starts_with("\x89PNG\r\n\x1a\n")) return Format{ReadPngHeader, DecodePng};
  if (file.starts_with("\xff\xd8\xff")) return Format{ReadJpegHeader, DecodeJpeg};
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") {
    return Format{ReadWebpHeader, DecodeWebp};
  }
  return Invalid("is not a PNG, JPEG or WebP image");
}

}  // namespace

absl::Status CheckSides(Size size) {
  if (size.width >= 1 && size.height >= 1 && size.width <= kLongestSide &&
      size.height <= kLongestSide) {
    return absl::OkStatus();
  }
  return Invalid("is ", size.width, " by ", size.height, " pixels, but a side must have from 1 to ",
                 kLongestSide);
}

absl::StatusOr<Size> ReadSize(std::string_view file) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  ASSIGN_OR_RETURN(const Header header, format.read_header(file));
  return Upright(header.size, OrientationOf(header.metadata));
}

absl::StatusOr<Rgb> Decode(std::string_view file) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  ASSIGN_OR_RETURN(const Header header, format.read_header(file));
  const Orientation orientation = OrientationOf(header.metadata);
  RETURN_IF_ERROR(CheckSides(Upright(header.size, orientation)));
  Rgb picture{header.size, std::vector<uint8_t>(3 * header.size.pixels())};
  RETURN_IF_ERROR(format.decode(file, picture));
  return Upright(std::move(picture), orientation);
}

}  // namespace sardine::image
