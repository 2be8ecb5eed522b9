// Gemma 3: every picture is stretched to the tower's one square.
#include <cmath>

#include "base/status.h"
#include "engine/vision/processors/family.h"

namespace sardine::vision {
namespace {

class Gemma3Processor final : public FamilyProcessor {
 public:
  Gemma3Processor(Traits traits, int32_t tokens_across, std::string text)
      : FamilyProcessor(std::move(traits)),
        layout_{{ViewOf(tokens_across, tokens_across)}, std::move(text)} {}

 private:
  absl::StatusOr<Layout> Arrange(image::Size /*size*/) const override { return layout_; }

  const Layout layout_;
};

absl::Status CheckSquare(const Json& size, int64_t side) {
  if (!size.IsObject()) return CheckAgrees(size, 224, side);
  for (const char* key : {"height", "width"}) {
    ASSIGN_OR_RETURN(const int64_t given, size[key].Int(1, kLargestView));
    RETURN_IF_ERROR(CheckAgrees(size[key], given, side));
  }
  return absl::OkStatus();
}

}  // namespace

OpenedProcessor OpenGemma3(const ProcessorFiles& files, const ProcessorOptions& /*options*/) {
  RETURN_IF_ERROR(files.CheckClass({"Gemma3ImageProcessor"}));
  RETURN_IF_ERROR(files.CheckSwitch("do_pan_and_scan", false));
  const Json& config = files.config();
  Traits traits;
  ASSIGN_OR_RETURN(traits.pixels, files.ReadPixels({.filter = image::Filter::kBilinear}));
  ASSIGN_OR_RETURN(traits.token, config["image_token_index"].IntOr(262144, 0, kLargestTokenId));
  ASSIGN_OR_RETURN(traits.token, config["image_token_id"].IntOr(traits.token, 0, kLargestTokenId));
  ASSIGN_OR_RETURN(traits.patch, files.tower()["patch_size"].IntOr(16, 1, kLargestPatch));
  ASSIGN_OR_RETURN(const int64_t side, files.tower()["image_size"].IntOr(224, 1, kLargestView));
  ASSIGN_OR_RETURN(const int64_t tokens, config["mm_tokens_per_image"].IntOr(256, 1, 1 << 16));
  RETURN_IF_ERROR(CheckSquare(files["size"], side));
  RETURN_IF_ERROR(CheckAgrees(files.processor()["image_seq_length"], 256, tokens));

  const auto across = static_cast<int32_t>(std::sqrt(tokens));
  if (across * across != tokens || side % (across * traits.patch) != 0) {
    return Unsupported(config["mm_tokens_per_image"].Where(), " is ", tokens,
                       ", which does not divide the image_size into squares of whole patches");
  }
  traits.merge = side / (across * traits.patch);
  traits.most_view_tokens = tokens;

  ASSIGN_OR_RETURN(traits.placeholder, files.Token("boi_token"));
  ASSIGN_OR_RETURN(const std::string image, files.Token("image_token"));
  ASSIGN_OR_RETURN(const std::string end, files.Token("eoi_token"));
  std::string text = Cat("\n\n", traits.placeholder, Repeat(image, tokens), end, "\n\n");
  traits.settings = Cat("gemma3 ", image, " ", end);
  return std::make_unique<Gemma3Processor>(std::move(traits), across, std::move(text));
}

}  // namespace sardine::vision
