// What each format's reader gives. Sizes and pixels are as stored, before any turning.
#pragma once

#include <string_view>

#include "base/status.h"
#include "engine/image/image_file.h"
#include "engine/image/orientation.h"

namespace sardine::image {

struct Header {
  Size size;
  Metadata metadata;
};

absl::StatusOr<Header> ReadPngHeader(std::string_view file);
absl::StatusOr<Header> ReadJpegHeader(std::string_view file);
absl::StatusOr<Header> ReadWebpHeader(std::string_view file);

// `picture` is black, and has the size in the file's header.
absl::Status DecodePng(std::string_view file, Rgb& picture);
absl::Status DecodeJpeg(std::string_view file, Rgb& picture);
absl::Status DecodeWebp(std::string_view file, Rgb& picture);

// From all the chunks, since it may follow the pixels, where libpng gets only by decoding them.
absl::StatusOr<Metadata> ReadPngMetadata(std::string_view file);

inline constexpr char kCutOff[] = "the file ends too soon";

inline absl::Status Broken(std::string_view format, std::string_view cause) {
  return Invalid("is a broken ", format, " image: ", cause);
}

}  // namespace sardine::image
