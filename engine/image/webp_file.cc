#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "engine/image/formats.h"

namespace sardine::image {
namespace {

using Demuxer = std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)>;

// It refuses a file with a frame that, by its own bitstream, does not lie within the canvas.
absl::StatusOr<Demuxer> Demux(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  Demuxer demuxer(WebPDemuxPartial(&data, &state), WebPDemuxDelete);
  if (demuxer && state == WEBP_DEMUX_DONE) return demuxer;
  const bool cut_off = state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER;
  return Broken("WebP", cut_off ? kCutOff : "its chunks are malformed, or a frame does not fit");
}

std::string WebpChunk(const Demuxer& demuxer, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(demuxer.get(), name, 1, &found) == 0) return "";
  const WebPData chunk = found.chunk;
  WebPDemuxReleaseChunkIterator(&found);
  return {reinterpret_cast<const char*>(chunk.bytes), chunk.size};
}

}  // namespace

absl::StatusOr<Header> ReadWebpHeader(std::string_view file) {
  ASSIGN_OR_RETURN(const Demuxer demuxer, Demux(file));
  return Header{{static_cast<int32_t>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH)),
                 static_cast<int32_t>(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT))},
                {WebpChunk(demuxer, "EXIF"), WebpChunk(demuxer, "XMP ")}};
}

absl::Status DecodeWebp(std::string_view file, Rgb& picture) {
  ASSIGN_OR_RETURN(const Demuxer demuxer, Demux(file));
  WebPIterator frame;
  if (WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0) return Broken("WebP", "it has no frame");
  // An animation's first frame may leave some of the canvas black.
  const int row_bytes = 3 * picture.size.width;
  const size_t corner = int64_t{frame.y_offset} * row_bytes + 3 * frame.x_offset;
  SARDINE_CHECK(corner < picture.bytes.size());
  const bool decoded =
      WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, &picture.bytes[corner],
                        picture.bytes.size() - corner, row_bytes) != nullptr;
  WebPDemuxReleaseIterator(&frame);
  return decoded ? absl::OkStatus() : Broken("WebP", "its pixels cannot be decoded");
}

}  // namespace sardine::image
