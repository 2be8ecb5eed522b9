// From a picture's file to what a tower reads, as the model's processor in `transformers` does it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/image/image_file.h"

namespace sardine::vision {

// A tile or a whole picture, which the tower reads as one sequence. It becomes one run of tokens.
struct View {
  int32_t rows = 0;  // Of patches.
  int32_t columns = 0;
  int32_t token_rows = 0;
  int32_t token_columns = 0;

  int32_t patches() const { return rows * columns; }
  int32_t tokens() const { return token_rows * token_columns; }
};

// All that follows from a picture's size.
struct Layout {
  std::vector<View> views;  // In the order of the text.
  std::string text;         // What the template's placeholder becomes.
};

// What a view's patches hold.
struct PatchFormat {
  int32_t side = 0;           // In pixels.
  std::vector<float> levels;  // [3][256]: each byte of each channel, rescaled and normalized.
};

struct ProcessorOptions {
  // The most tokens of a picture, for models that let it vary. A larger one is scaled down.
  std::optional<int32_t> max_tokens;
};

// Thread-safe.
class Processor {
 public:
  // Reads a folder's config and its processor's. Null for a model that sees no pictures. A setting
  // that is not implemented is refused by name.
  static absl::StatusOr<std::unique_ptr<Processor>> Open(const std::filesystem::path& folder,
                                                         const ProcessorOptions& options);

  virtual ~Processor() = default;

  // What the chat template writes for a picture.
  virtual const std::string& placeholder() const = 0;
  // The token whose places the vectors take. A view's are consecutive.
  virtual int32_t token() const = 0;
  virtual const PatchFormat& format() const = 0;
  // No view has more.
  virtual int32_t MostPatches() const = 0;
  virtual int32_t MostViewTokens() const = 0;
  // Changes whenever its results may.
  virtual std::string Settings() const = 0;

  // Its errors go on from a name, as ReadSize's do.
  virtual absl::StatusOr<Layout> LayOut(image::Size size) const = 0;
  // For each view of that layout, its resized pixels.
  virtual absl::StatusOr<std::vector<image::Rgb>> Cut(std::string_view file) const = 0;
};

}  // namespace sardine::vision
