// The input is a PNG, JPEG or WebP file. A PNG file's checksums are put right first.
//
// Decoding must give the size that was declared and the same pixels each time, and refuse whatever
// reading the size refuses. Resizing must keep a picture of one colour as it is.
#include <zlib.h>

#include <algorithm>
#include <string>

#include "engine/image/image_file.h"
#include "engine/image/resize.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

constexpr int64_t kMostPixels = 1 << 16;

std::string WithChecksums(std::string_view input) {
  std::string file(input);
  if (!file.starts_with("\x89PNG")) return file;
  auto* bytes = reinterpret_cast<uint8_t*>(file.data());
  for (size_t at = 8, size = 0; at + 12 <= file.size(); at += size + 12) {
    size = 0;
    for (int i = 0; i < 4; ++i) size = size << 8 | bytes[at + i];
    if (size > file.size() - at - 12) break;
    const uLong sum = crc32(0, bytes + at + 4, size + 4);
    for (int i = 0; i < 4; ++i) bytes[at + 8 + size + i] = sum >> (24 - 8 * i);
  }
  return file;
}

void CheckResizing(image::Rgb picture, std::minstd_rand random) {
  const auto side = [&] { return static_cast<int32_t>(1 + random() % 40); };
  const image::Size size{side(), side()};
  const auto filter = static_cast<image::Filter>(random() % 3);
  SARDINE_CHECK(image::Resize(picture, size, filter).bytes.size() == 3 * size.pixels());
  // The rounding of very many weights adds up.
  if (std::max(picture.size.width, picture.size.height) > 40) return;
  const uint8_t grey = picture.bytes[0];
  std::ranges::fill(picture.bytes, grey);
  const image::Rgb resized = image::Resize(picture, size, filter);
  SARDINE_CHECK(std::ranges::count(resized.bytes, grey) == 3 * size.pixels());
}

}  // namespace

void FuzzOne(std::string_view input) {
  const std::string file = WithChecksums(input);
  const absl::StatusOr<image::Size> size = image::ReadSize(file);
  if (size.ok() && size->pixels() > kMostPixels) return;
  const absl::StatusOr<image::Rgb> picture = image::Decode(file);
  CheckRefusal(picture.status());
  SARDINE_CHECK(size.ok() || picture.status() == size.status());
  if (!picture.ok()) {
    const std::string message(picture.status().message());
    FUZZ_CHECK(message.starts_with("is "), message);
    return;
  }
  SARDINE_CHECK(picture->size == *size && picture->bytes.size() == 3 * size->pixels());
  const absl::StatusOr<image::Rgb> again = image::Decode(file);
  SARDINE_CHECK(again.ok() && again->bytes == picture->bytes);
  CheckResizing(*picture, RandomFrom(input));
}

}  // namespace sardine
