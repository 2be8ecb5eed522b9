#pragma once

#include <png.h>

#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/text/chat/chat.h"

namespace sardine {

// A black PNG, with `padding` bytes after its end.
inline chat::Image PngImage(uint32_t width, uint32_t height, std::string field = "image",
                            size_t padding = 0) {
  png_image png = {.version = PNG_IMAGE_VERSION, .width = width, .height = height};
  const std::vector<uint8_t> pixels(size_t{width} * height);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  SARDINE_CHECK(png_image_write_to_memory(&png, file.data(), &size, 0, pixels.data(), 0, nullptr));
  file.resize(size + padding);
  return {std::make_shared<const std::string>(std::move(file)), "", std::move(field)};
}

inline chat::ChatMessage Showing(std::string role, std::vector<chat::Image> images,
                                 std::string text = "") {
  chat::ContentBuilder content;
  for (chat::Image& image : images) content.AddImage(std::move(image));
  content.AddText(std::move(text));
  return content.Take(std::move(role));
}

}  // namespace sardine
