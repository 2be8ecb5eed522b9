#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <new>

#include "engine/image/formats.h"

namespace sardine::image {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning)),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Size> ReadHeader() {
    if (info_ == nullptr) throw std::bad_alloc();
    RETURN_IF_ERROR(Run([&] {
      png_set_read_fn(png_, this, OnRead);
      // The caller has the limits. No row is allocated yet, and no long chunk is ever kept.
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_set_chunk_malloc_max(png_, 0);
      // Skips every chunk that pixels do not need, so no text or profile is inflated.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    }));
    return Size{static_cast<int32_t>(png_get_image_width(png_, info_)),
                static_cast<int32_t>(png_get_image_height(png_, info_))};
  }

  absl::Status ReadPixels(Rgb& picture) {
    const bool deep_grey = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY &&
                           png_get_bit_depth(png_, info_) == 16;
    const int64_t row_bytes = int64_t{picture.size.width} * (deep_grey ? 2 : 3);
    RETURN_IF_ERROR(Run([&] {
      if (!deep_grey) {
        png_set_expand(png_);
        png_set_strip_16(png_);
        png_set_strip_alpha(png_);
        png_set_gray_to_rgb(png_);
      }
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      SARDINE_CHECK(png_get_rowbytes(png_, info_) == row_bytes);
      for (int pass = 0; pass < passes; ++pass) {
        for (int64_t y = 0; y < picture.size.height; ++y) {
          png_read_row(png_, &picture.bytes[y * row_bytes], nullptr);
        }
      }
    }));
    if (deep_grey) ClipDeepGrey(picture);
    return absl::OkStatus();
  }

 private:
  // libpng leaves `work` by longjmp, so it must hold nothing that has a destructor.
  template <typename Work>
  absl::Status Run(const Work& work) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      return surplus_ > kMostSurplus ? absl::OkStatus() : Broken("PNG", error_.data());
    }
    work();
    return absl::OkStatus();
  }

  // Pillow scales every other kind of 16-bit sample, but clips these.
  static void ClipDeepGrey(Rgb& picture) {
    uint8_t* bytes = picture.bytes.data();
    for (int64_t i = picture.size.pixels() - 1; i >= 0; --i) {
      const uint8_t grey = bytes[2 * i] == 0 ? bytes[2 * i + 1] : 255;
      std::fill_n(bytes + 3 * i, 3, grey);
    }
  }

  bool HasAllRows() const {
    constexpr int kPasses = 7;
    const uint32_t height = png_get_image_height(png_, info_);
    return height > 0 && (png_get_current_row_number(png_) >= height ||
                          png_get_current_pass_number(png_) >= kPasses);
  }

  static void OnRead(png_structp png, png_bytep out, size_t size) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (self.HasAllRows()) self.surplus_ += size;
    if (self.surplus_ > kMostSurplus) png_longjmp(png, 1);
    if (size > self.rest_.size()) png_error(png, kCutOff);
    self.rest_.remove_prefix(self.rest_.copy(reinterpret_cast<char*>(out), size));
  }

  static void OnError(png_structp png, png_const_charp message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::snprintf(self.error_.data(), self.error_.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void OnWarning(png_structp /*png*/, png_const_charp /*message*/) {}

  // libpng would inflate all that follows the last row, to a thousand times the file's size.
  static constexpr size_t kMostSurplus = 1 << 14;

  std::string_view rest_;
  size_t surplus_ = 0;
  std::array<char, 256> error_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

absl::StatusOr<Header> ReadPngHeader(std::string_view file) {
  ASSIGN_OR_RETURN(const Size size, PngReader(file).ReadHeader());
  ASSIGN_OR_RETURN(Metadata metadata, ReadPngMetadata(file));
  return Header{size, std::move(metadata)};
}

absl::Status DecodePng(std::string_view file, Rgb& picture) {
  PngReader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader().status());
  return reader.ReadPixels(picture);
}

}  // namespace sardine::image
