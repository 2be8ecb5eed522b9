#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> before it, and jerror.h needs its settings.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/image/formats.h"

namespace sardine::image {
namespace {

// A scan of a few bytes can take a pass over the whole picture. Encoders write about ten.
constexpr int kMostScans = 100;

// JPEG files hold the inks inverted. This is Pillow's arithmetic.
void InksToRgb(const uint8_t* inks, int32_t width, uint8_t* rgb) {
  for (int32_t x = 0; x < width; ++x) {
    const int light = inks[4 * x + 3];
    for (int channel = 0; channel < 3; ++channel) {
      const int absorbed = (255 - inks[4 * x + channel]) * light + 128;
      rgb[3 * x + channel] = light - ((absorbed + (absorbed >> 8)) >> 8);
    }
  }
}

class JpegReader {
 public:
  explicit JpegReader(std::string_view file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  JpegReader(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  absl::StatusOr<Header> ReadHeader() {
    RETURN_IF_ERROR(Run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(file_.data()), file_.size());
      // jpeg_save_markers would take time by the square of their number.
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, OnMetadata);
      jpeg_read_header(&jpeg_, TRUE);
    }));
    if (jpeg_.jpeg_color_space == JCS_UNKNOWN) {
      return Invalid("is a JPEG image with ", jpeg_.num_components, " channels, and not 1, 3 or 4");
    }
    // Its scans need no data to keep the decoder busy with every coefficient.
    if (jpeg_.arith_code != 0)
      return Invalid("is a JPEG image with arithmetic coding, which is not supported");
    return Header{
        {static_cast<int32_t>(jpeg_.image_width), static_cast<int32_t>(jpeg_.image_height)},
        {std::string(exif_), std::string(xmp_)}};
  }

  absl::Status ReadPixels(Rgb& picture) {
    const int32_t width = picture.size.width;
    const bool has_inks = jpeg_.out_color_space == JCS_CMYK;
    if (!has_inks) jpeg_.out_color_space = JCS_RGB;
    std::vector<uint8_t> inks(has_inks ? 4 * width : 0);
    return Run([&] {
      jpeg_start_decompress(&jpeg_);
      for (int64_t y = 0; y < picture.size.height; ++y) {
        uint8_t* rgb = &picture.bytes[3 * y * width];
        uint8_t* row = has_inks ? inks.data() : rgb;
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (has_inks) InksToRgb(row, width, rgb);
      }
    });
  }

 private:
  // libjpeg leaves `work` by longjmp, so it must hold nothing that has a destructor.
  template <typename Work>
  absl::Status Run(const Work& work) {
    if (setjmp(escape_) != 0) return Failure();
    work();
    return absl::OkStatus();
  }

  absl::Status Failure() {
    if (jpeg_.input_scan_number > kMostScans) {
      return Invalid("is a JPEG image with more than ", kMostScans, " scans");
    }
    if (errors_.msg_code == JWRN_JPEG_EOF) return Broken("JPEG", kCutOff);
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    return Invalid("is a JPEG image that cannot be read: ", message.data());
  }

  [[noreturn]] void Escape() { std::longjmp(escape_, 1); }

  static void OnError(j_common_ptr jpeg) { static_cast<JpegReader*>(jpeg->client_data)->Escape(); }

  // After these warnings libjpeg would make pixels up. Cameras cause some of the others.
  static void OnMessage(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC) {
      OnError(jpeg);
    }
  }

  static void OnProgress(j_common_ptr jpeg) {
    auto& self = *static_cast<JpegReader*>(jpeg->client_data);
    if (self.jpeg_.input_scan_number > kMostScans) self.Escape();
  }

  static boolean OnMetadata(j_decompress_ptr jpeg) {
    constexpr std::string_view kExif("Exif\0\0", 6);
    constexpr std::string_view kXmp("http://ns.adobe.com/xap/1.0/\0", 29);
    auto& self = *static_cast<JpegReader*>(jpeg->client_data);
    // The rest of the file is all in the buffer. A segment's size counts its own two bytes.
    jpeg_source_mgr& source = *jpeg->src;
    const uint8_t* start = source.next_input_byte;
    const size_t size = source.bytes_in_buffer < 2 ? 2 : std::max(2, start[0] << 8 | start[1]);
    if (size > source.bytes_in_buffer) {
      self.errors_.msg_code = JWRN_JPEG_EOF;
      self.Escape();
    }
    source.next_input_byte += size;
    source.bytes_in_buffer -= size;
    const std::string_view segment(reinterpret_cast<const char*>(start) + 2, size - 2);
    if (segment.starts_with(kExif) && self.exif_.empty()) self.exif_ = segment;
    if (segment.starts_with(kXmp)) self.xmp_ = segment;
    return TRUE;
  }

  const std::string_view file_;
  std::string_view exif_;
  std::string_view xmp_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

absl::StatusOr<Header> ReadJpegHeader(std::string_view file) {
  return JpegReader(file).ReadHeader();
}

absl::Status DecodeJpeg(std::string_view file, Rgb& picture) {
  JpegReader reader(file);
  RETURN_IF_ERROR(reader.ReadHeader().status());
  return reader.ReadPixels(picture);
}

}  // namespace sardine::image
