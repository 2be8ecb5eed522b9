// Gemma 4: every picture is scaled, up or down, to the most whole tokens that fit a budget.
#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "engine/vision/processors/family.h"

namespace sardine::vision {
namespace {

class Gemma4Processor final : public FamilyProcessor {
 public:
  Gemma4Processor(Traits traits, std::string begin, std::string end)
      : FamilyProcessor(std::move(traits)), begin_(std::move(begin)), end_(std::move(end)) {}

 private:
  // By Python's arithmetic.
  absl::StatusOr<Layout> Arrange(image::Size size) const override {
    const int32_t budget = MostViewTokens();
    const double unit = SizeOf(ViewOf(1, 1)).width;
    const double scale = std::sqrt(budget * unit * unit / size.pixels());
    auto rows = static_cast<int32_t>(scale * size.height / unit);
    auto columns = static_cast<int32_t>(scale * size.width / unit);
    if (rows == 0) {
      rows = 1;
      columns = std::clamp(size.width / size.height, 1, budget);
    } else if (columns == 0) {
      columns = 1;
      rows = std::clamp(size.height / size.width, 1, budget);
    }
    return Layout{{ViewOf(rows, columns)},
                  Cat(begin_, Repeat(placeholder(), int64_t{rows} * columns), end_)};
  }

  const std::string begin_;
  const std::string end_;
};

}  // namespace

OpenedProcessor OpenGemma4(const ProcessorFiles& files, const ProcessorOptions& options) {
  RETURN_IF_ERROR(files.CheckClass({"Gemma4ImageProcessor"}));
  Traits traits;
  ASSIGN_OR_RETURN(
      traits.pixels,
      files.ReadPixels({.normalize = false, .mean = {0, 0, 0}, .deviation = {1, 1, 1}}));
  ASSIGN_OR_RETURN(traits.token,
                   files.config()["image_token_id"].IntOr(258880, 0, kLargestTokenId));
  ASSIGN_OR_RETURN(traits.patch, files.tower()["patch_size"].IntOr(16, 1, kLargestPatch));
  ASSIGN_OR_RETURN(traits.merge, files.tower()["pooling_kernel_size"].IntOr(3, 1, kLargestMerge));
  RETURN_IF_ERROR(CheckAgrees(files["patch_size"], 16, traits.patch));
  RETURN_IF_ERROR(CheckAgrees(files["pooling_kernel_size"], 3, traits.merge));
  ASSIGN_OR_RETURN(const int32_t budget, files["max_soft_tokens"].IntOr(280, 1, 1120));
  traits.most_view_tokens = std::min(budget, options.max_tokens.value_or(budget));

  ASSIGN_OR_RETURN(traits.placeholder, files.Token("image_token"));
  ASSIGN_OR_RETURN(std::string begin, files.Token("boi_token"));
  ASSIGN_OR_RETURN(std::string end, files.Token("eoi_token"));
  traits.settings = Cat("gemma4 ", begin, " ", end);
  return std::make_unique<Gemma4Processor>(std::move(traits), std::move(begin), std::move(end));
}

}  // namespace sardine::vision
