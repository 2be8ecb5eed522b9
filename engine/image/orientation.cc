#include "engine/image/orientation.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <optional>

namespace sardine::image {
namespace {

std::optional<int64_t> ExifOrientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr size_t kMostBytes = 1 << 16;  // libexif looks no further.
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  if (exif.empty()) return std::nullopt;
  const std::string bytes = std::string(kPrefix).append(exif.substr(0, kMostBytes));

  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(),
                                                                   exif_data_unref);
  if (!data) throw std::bad_alloc();
  // Or it would make up the entries that are missing.
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  switch (entry->format) {
    case EXIF_FORMAT_SHORT:
    case EXIF_FORMAT_SSHORT:
      return exif_get_short(entry->data, order);
    case EXIF_FORMAT_LONG:
    case EXIF_FORMAT_SLONG:
      return exif_get_long(entry->data, order);
    default:
      return 0;
  }
}

// It is an attribute or an element.
int64_t XmpOrientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName)) {
    xmp.remove_prefix(at + kName.size());
    const size_t digit = xmp.starts_with("=\"") ? 2 : 1;
    if (digit == 1 && !xmp.starts_with('>')) continue;
    if (digit < xmp.size() && xmp[digit] >= '0' && xmp[digit] <= '9') return xmp[digit] - '0';
  }
  return 0;
}

}  // namespace

Orientation OrientationOf(const Metadata& metadata) {
  const std::optional<int64_t> exif = ExifOrientation(metadata.exif);
  const int64_t code = exif ? *exif : XmpOrientation(metadata.xmp);
  return {.mirror_columns = code == 2 || code == 3 || code == 7 || code == 8,
          .mirror_rows = code == 3 || code == 4 || code == 6 || code == 7,
          .transpose = code >= 5 && code <= 8};
}

Size Upright(Size stored, Orientation orientation) {
  return orientation.transpose ? Size{stored.height, stored.width} : stored;
}

Rgb Upright(Rgb stored, Orientation orientation) {
  if (!orientation.mirror_columns && !orientation.mirror_rows && !orientation.transpose) {
    return stored;
  }
  const int64_t row_bytes = 3 * int64_t{stored.size.width};
  const uint8_t* corner = stored.bytes.data();
  if (orientation.mirror_columns) corner += row_bytes - 3;
  if (orientation.mirror_rows) corner += (stored.size.height - 1) * row_bytes;
  int64_t across = orientation.mirror_columns ? -3 : 3;
  int64_t down = orientation.mirror_rows ? -row_bytes : row_bytes;
  if (orientation.transpose) std::swap(across, down);

  Rgb upright{Upright(stored.size, orientation), std::vector<uint8_t>(stored.bytes.size())};
  const auto [width, height] = upright.size;
  // In bands, so that the rows which a transposition reads stay in the cache.
  constexpr int64_t kBand = 64;
  for (int64_t left = 0; left < width; left += kBand) {
    const int64_t right = std::min<int64_t>(left + kBand, width);
    for (int64_t y = 0; y < height; ++y) {
      uint8_t* row = &upright.bytes[3 * y * width];
      for (int64_t x = left; x < right; ++x) {
        std::memcpy(row + 3 * x, corner + (y * down + x * across), 3);
      }
    }
  }
  return upright;
}

}  // namespace sardine::image
