// A processor's settings, from wherever `transformers` finds them in a model's folder.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/image/resize.h"

namespace sardine::vision {

// What a family does where its files do not say.
struct PixelDefaults {
  image::Filter filter = image::Filter::kBicubic;
  bool normalize = true;
  std::array<double, 3> mean = {0.5, 0.5, 0.5};
  std::array<double, 3> deviation = {0.5, 0.5, 0.5};
};

struct Pixels {
  image::Filter filter = image::Filter::kBicubic;
  std::vector<float> levels;  // As in PatchFormat.
};

class ProcessorFiles {
 public:
  static absl::StatusOr<ProcessorFiles> Load(const std::filesystem::path& folder, Json config);

  const Json& config() const { return config_; }
  Json tower() const { return config_["vision_config"]; }
  const Json& processor() const { return processor_; }
  // One of the image processor's settings.
  Json operator[](std::string_view key) const;

  // Fails if the files name an image processor other than these, on whichever backend.
  absl::Status CheckClass(std::initializer_list<std::string_view> names) const;
  // Fails unless the switch is unset or has the one value that is implemented.
  absl::Status CheckSwitch(std::string_view key, bool implemented) const;
  // The text of the tokenizer's token of that name, such as `boi_token`.
  absl::StatusOr<std::string> Token(std::string_view name,
                                    std::optional<std::string_view> fallback = {}) const;
  absl::StatusOr<Pixels> ReadPixels(const PixelDefaults& defaults) const;

 private:
  Json config_;
  Json processor_;
  Json images_;
  Json tokenizer_;
  Json special_tokens_;
};

// Fails unless the processor's `setting`, or `fallback` if it is unset, is what the tower needs.
absl::Status CheckAgrees(const Json& setting, int64_t fallback, int64_t needed);

}  // namespace sardine::vision
