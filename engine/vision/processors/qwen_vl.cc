// Qwen2.5-VL, Qwen3-VL and Qwen3.5: a picture keeps about its size, in whole tokens, unless its
// area is outside a range.
#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "engine/vision/processors/family.h"

namespace sardine::vision {
namespace {

constexpr int64_t kMostElongation = 200;

struct AreaRange {
  int32_t unit = 0;   // Pixels along a token's side.
  int64_t least = 0;  // Pixels.
  int64_t most = 0;
};

class QwenProcessor final : public FamilyProcessor {
 public:
  QwenProcessor(Traits traits, AreaRange area) : FamilyProcessor(std::move(traits)), area_(area) {}

 private:
  // In tokens, by Python's arithmetic, in which a half rounds to the even side.
  image::Size Grid(image::Size size) const {
    const auto each_side = [&](const auto& tokens) {
      return image::Size{static_cast<int32_t>(tokens(size.width)),
                         static_cast<int32_t>(tokens(size.height))};
    };
    const double unit = area_.unit;
    const auto pixels = static_cast<double>(size.pixels());
    const image::Size nearest = each_side([&](double side) { return std::nearbyint(side / unit); });
    const int64_t area = nearest.pixels() * area_.unit * area_.unit;
    if (area > area_.most) {
      const double shrink = std::sqrt(pixels / area_.most);
      return each_side(
          [&](double side) { return std::max(std::floor(side / shrink / unit), 1.0); });
    }
    if (area >= area_.least) return nearest;
    const double grow = std::sqrt(area_.least / pixels);
    return each_side([&](double side) { return std::ceil(side * grow / unit); });
  }

  absl::StatusOr<Layout> Arrange(image::Size size) const override {
    const auto [shorter, longer] = std::minmax(size.width, size.height);
    if (longer > kMostElongation * shorter) {
      return Invalid("is ", size.width, " by ", size.height,
                     " pixels, but this model takes no side ", "that is over ", kMostElongation,
                     " times the other");
    }
    auto [columns, rows] = Grid(size);
    // Rounding up can pass the operator's limit, though never the bound for the model's own.
    while (int64_t{rows} * columns > MostViewTokens()) --(rows > columns ? rows : columns);
    return Layout{{ViewOf(rows, columns)}, Repeat(placeholder(), int64_t{rows} * columns)};
  }

  const AreaRange area_;
};

// A side is rounded up when a picture grows, and when it would shrink to nothing.
int32_t MostTokens(const AreaRange& area) {
  const double least = static_cast<double>(area.least) / (area.unit * area.unit);
  const double most = static_cast<double>(area.most) / (area.unit * area.unit);
  const double grown =
      least + std::sqrt(least * kMostElongation) + std::sqrt(least / kMostElongation) + 1;
  return static_cast<int32_t>(
      std::max({most, std::ceil(std::sqrt(most * kMostElongation)), std::ceil(grown)}));
}

absl::StatusOr<int64_t> ReadArea(const ProcessorFiles& files, std::string_view key,
                                 std::string_view edge, int64_t fallback, int64_t most) {
  if (!files[key].IsNull()) return files[key].Int(1, most);
  if (files["size"].IsNull()) return fallback;
  return files["size"][edge].Int(1, most);
}

OpenedProcessor OpenQwen(const ProcessorFiles& files, const ProcessorOptions& options,
                         int32_t default_patch, int32_t default_token) {
  RETURN_IF_ERROR(files.CheckClass({"Qwen2VLImageProcessor", "Qwen2_5_VLImageProcessor"}));
  Traits traits;
  ASSIGN_OR_RETURN(traits.pixels,
                   files.ReadPixels({.mean = {0.48145466, 0.4578275, 0.40821073},
                                     .deviation = {0.26862954, 0.26130258, 0.27577711}}));
  ASSIGN_OR_RETURN(traits.placeholder, files.Token("image_token", "<|image_pad|>"));
  ASSIGN_OR_RETURN(traits.token,
                   files.config()["image_token_id"].IntOr(default_token, 0, kLargestTokenId));
  const Json tower = files.tower();
  ASSIGN_OR_RETURN(traits.patch, tower["patch_size"].IntOr(default_patch, 1, kLargestPatch));
  ASSIGN_OR_RETURN(traits.merge, tower["spatial_merge_size"].IntOr(2, 1, kLargestMerge));
  ASSIGN_OR_RETURN(const int64_t frames, tower["temporal_patch_size"].IntOr(2, 1, kLargestPatch));
  RETURN_IF_ERROR(CheckAgrees(files["patch_size"], 14, traits.patch));
  RETURN_IF_ERROR(CheckAgrees(files["merge_size"], 2, traits.merge));
  RETURN_IF_ERROR(CheckAgrees(files["temporal_patch_size"], 2, frames));

  AreaRange area{.unit = traits.patch * traits.merge};
  ASSIGN_OR_RETURN(area.least, ReadArea(files, "min_pixels", "shortest_edge", 56 * 56, 1 << 26));
  ASSIGN_OR_RETURN(area.most,
                   ReadArea(files, "max_pixels", "longest_edge", 28 * 28 * 1280, 1 << 30));
  traits.most_view_tokens = MostTokens(area);
  if (options.max_tokens && *options.max_tokens < traits.most_view_tokens) {
    traits.most_view_tokens = *options.max_tokens;
    const int64_t allowed = int64_t{traits.most_view_tokens} * area.unit * area.unit;
    area.most = std::min(area.most, allowed);
    area.least = std::min(area.least, allowed);
  }
  traits.settings = Cat("qwen ", area.least, " ", area.most);
  return std::make_unique<QwenProcessor>(std::move(traits), area);
}

}  // namespace

OpenedProcessor OpenQwen25Vl(const ProcessorFiles& files, const ProcessorOptions& options) {
  return OpenQwen(files, options, 14, 151655);
}

OpenedProcessor OpenQwen3Vl(const ProcessorFiles& files, const ProcessorOptions& options) {
  return OpenQwen(files, options, 16, 151655);
}

OpenedProcessor OpenQwen35(const ProcessorFiles& files, const ProcessorOptions& options) {
  return OpenQwen(files, options, 16, 248056);
}

}  // namespace sardine::vision
