// Where a model's folder keeps its chat templates.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace sardine::text {

// The longest templates in use are about 20 KB.
inline constexpr int64_t kMaxTemplateBytes = 1 << 20;

// Each is empty if the model has no such template.
struct TemplateSources {
  static absl::StatusOr<TemplateSources> Read(const std::filesystem::path& folder);

  std::string usual;
  std::string for_tools;
  // The processor's, where that is not the usual one. A fault in it matters only to pictures.
  absl::StatusOr<std::string> for_images = "";
};

}  // namespace sardine::text
