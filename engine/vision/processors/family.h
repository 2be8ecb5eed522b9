// What the families' processors share. Each family has one file, and a line in processor.cc.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/vision/processor.h"
#include "engine/vision/processors/processor_files.h"

namespace sardine::vision {

// Limits on settings, far past any model's, which keep sizes within 32 bits.
inline constexpr int64_t kLargestPatch = 128;
inline constexpr int64_t kLargestMerge = 16;   // Patches along a token's side.
inline constexpr int64_t kLargestView = 4096;  // Pixels along the side of a view of a fixed size.
inline constexpr int64_t kLargestTokenId = (1 << 30) - 1;

struct Traits {
  std::string placeholder;
  int32_t token = 0;
  int32_t patch = 0;  // Pixels along a patch's side.
  int32_t merge = 0;  // Patches along a token's side.
  int32_t most_view_tokens = 0;
  Pixels pixels;
  std::string settings;  // All else that the family's results depend on.
};

class FamilyProcessor : public Processor {
 public:
  const std::string& placeholder() const final { return traits_.placeholder; }
  int32_t token() const final { return traits_.token; }
  const PatchFormat& format() const final { return format_; }
  int32_t MostPatches() const final { return MostViewTokens() * traits_.merge * traits_.merge; }
  int32_t MostViewTokens() const final { return traits_.most_view_tokens; }
  std::string Settings() const final;
  absl::StatusOr<Layout> LayOut(image::Size size) const final;
  absl::StatusOr<std::vector<image::Rgb>> Cut(std::string_view file) const final;

 protected:
  explicit FamilyProcessor(Traits traits);

  // For a size that CheckSides has passed.
  virtual absl::StatusOr<Layout> Arrange(image::Size size) const = 0;
  // Unless a family does otherwise, the whole picture is resized to its one view.
  virtual std::vector<image::Rgb> CutViews(image::Rgb picture, const Layout& layout) const;

  View ViewOf(int32_t token_rows, int32_t token_columns) const;
  image::Size SizeOf(const View& view) const;
  image::Rgb Resized(image::Rgb picture, image::Size size) const;

 private:
  const Traits traits_;
  const PatchFormat format_;
};

std::string Repeat(std::string_view text, int64_t times);

using OpenedProcessor = absl::StatusOr<std::unique_ptr<Processor>>;

OpenedProcessor OpenGemma3(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenGemma4(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenIdefics3(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenQwen25Vl(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenQwen3Vl(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenQwen35(const ProcessorFiles& files, const ProcessorOptions& options);
OpenedProcessor OpenSmolVlm(const ProcessorFiles& files, const ProcessorOptions& options);

}  // namespace sardine::vision
