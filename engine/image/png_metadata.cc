#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "engine/image/formats.h"

namespace sardine::image {
namespace {

struct PngText {
  std::string_view key;
  std::string_view value;
  bool compressed = false;
};

// Removes all up to the first `end` from `text`, and that too.
std::string_view TakeUntil(char end, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// Has no key unless the chunk is one of text.
PngText SplitText(std::string_view type, std::string_view data) {
  if (type != "tEXt" && type != "zTXt" && type != "iTXt") return {};
  const std::string_view key = TakeUntil('\0', data);
  if (type == "tEXt") return {key, data};
  if (data.size() < 2) return {};
  if (type == "zTXt") return {key, data.substr(1), true};
  const bool compressed = data[0] != 0;
  data.remove_prefix(2);
  TakeUntil('\0', data);  // The language.
  TakeUntil('\0', data);  // The key in that language.
  return {key, data, compressed};
}

absl::StatusOr<std::string> ValueOf(const PngText& text) {
  if (!text.compressed) return std::string(text.value);
  constexpr uLongf kMostBytes = 1 << 20;  // As in Pillow.
  std::string value(kMostBytes, '\0');
  uLongf size = kMostBytes;
  const int result =
      uncompress(reinterpret_cast<Bytef*>(value.data()), &size,
                 reinterpret_cast<const Bytef*>(text.value.data()), text.value.size());
  if (result == Z_BUF_ERROR) {
    return Invalid("is a PNG image whose text ", Quote(text.key), " has over ", kMostBytes,
                   " bytes");
  }
  value.resize(result == Z_OK ? size : 0);
  return value;
}

// ImageMagick's form: three lines of heading, and then lines of hexadecimal digits.
std::string RawProfile(std::string_view text) {
  for (int line = 0; line < 3; ++line) TakeUntil('\n', text);
  std::string digits(text);
  std::erase_if(digits, absl::ascii_isspace);
  if (digits.size() % 2 != 0 || !std::ranges::all_of(digits, absl::ascii_isxdigit)) return "";
  return absl::HexStringToBytes(digits);
}

}  // namespace

absl::StatusOr<Metadata> ReadPngMetadata(std::string_view file) {
  constexpr size_t kSignature = 8;
  constexpr size_t kFraming = 12;  // A chunk's length, type and checksum.
  // The last of each counts, so only that is inflated.
  std::optional<std::string_view> exif;
  PngText profile;
  PngText xmp;
  bool after_pixels = false;
  for (file.remove_prefix(kSignature); file.size() >= kFraming;) {
    const size_t size = png_get_uint_32(reinterpret_cast<png_const_bytep>(file.data()));
    const std::string_view type = file.substr(4, 4);
    if (type == "IEND" || (type == "fcTL" && after_pixels)) break;
    if (size > file.size() - kFraming) return Broken("PNG", kCutOff);
    const std::string_view data = file.substr(8, size);
    file.remove_prefix(size + kFraming);

    after_pixels |= type == "IDAT";
    if (type == "eXIf") exif = data;
    const PngText text = SplitText(type, data);
    if (text.key == "exif" && type == "tEXt") exif = text.value;
    if (text.key == "Raw profile type exif") profile = text;
    if (text.key == "XML:com.adobe.xmp") xmp = text;
  }
  Metadata metadata;
  ASSIGN_OR_RETURN(metadata.xmp, ValueOf(xmp));
  if (exif) {
    metadata.exif = *exif;
  } else {
    ASSIGN_OR_RETURN(const std::string text, ValueOf(profile));
    metadata.exif = RawProfile(text);
  }
  return metadata;
}

}  // namespace sardine::image
