// Idefics 3 and SmolVLM: a picture is scaled to a fixed longest side and stretched to whole tiles.
// An overview follows the tiles.
#include <algorithm>

#include "base/status.h"
#include "engine/vision/processors/family.h"

namespace sardine::vision {
namespace {

constexpr int32_t kMostTilesAcross = 32;

struct Tiling {
  int32_t longest_side = 0;
  int32_t tile = 0;  // Pixels along its side.
  int32_t tokens_across = 0;
  bool split = true;
  std::string around = "<fake_token_around_image>";
  std::string overview = "<global-img>";
  std::string image = "<image>";
};

// `size` with its longer side at `longer`. The other keeps the proportion, by Python's arithmetic,
// and is then adjusted.
template <typename Adjust>
image::Size WithLongerSide(image::Size size, int32_t longer, const Adjust& adjust) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const int32_t other =
      std::max(adjust(static_cast<int32_t>(wide ? longer / ratio : longer * ratio)), 1);
  return wide ? image::Size{longer, other} : image::Size{other, longer};
}

class Idefics3Processor final : public FamilyProcessor {
 public:
  Idefics3Processor(Traits traits, Tiling tiling)
      : FamilyProcessor(std::move(traits)), tiling_(std::move(tiling)) {}

 private:
  image::Size Scaled(image::Size size) const {
    size = WithLongerSide(size, tiling_.longest_side, [](int32_t side) { return side + side % 2; });
    if (std::max(size.width, size.height) <= kLargestView) return size;
    return WithLongerSide(size, kLargestView, [](int32_t side) { return side; });
  }

  image::Size Stretched(image::Size scaled) const {
    const int32_t tile = tiling_.tile;
    if (!tiling_.split) return {tile, tile};
    const auto to_tiles = [&](int32_t side) { return (side + tile - 1) / tile * tile; };
    return WithLongerSide(scaled, to_tiles(std::max(scaled.width, scaled.height)), to_tiles);
  }

  absl::StatusOr<Layout> Arrange(image::Size size) const override {
    const image::Size stretched = Stretched(Scaled(size));
    const int32_t rows = stretched.height / tiling_.tile;
    const int32_t columns = stretched.width / tiling_.tile;
    const View view = ViewOf(tiling_.tokens_across, tiling_.tokens_across);
    const std::string run = Repeat(tiling_.image, view.tokens());
    Layout layout;
    if (rows * columns > 1) {
      layout.views.assign(rows * columns, view);
      for (int32_t row = 1; row <= rows; ++row) {
        for (int32_t column = 1; column <= columns; ++column) {
          layout.text += Cat(tiling_.around, "<row_", row, "_col_", column, ">", run);
        }
        layout.text += "\n";
      }
      layout.text += "\n";
    }
    layout.views.push_back(view);
    layout.text += Cat(tiling_.around, tiling_.overview, run, tiling_.around);
    return layout;
  }

  std::vector<image::Rgb> CutViews(image::Rgb picture, const Layout& layout) const override {
    const image::Size scaled = Scaled(picture.size);
    picture = Resized(Resized(std::move(picture), scaled), Stretched(scaled));
    // The tower does not see what is left of a tile after its whole patches.
    const image::Size seen = SizeOf(layout.views.front());
    const int32_t tile = tiling_.tile;
    const int32_t columns = picture.size.width / tile;
    std::vector<image::Rgb> views;
    views.reserve(layout.views.size());
    for (int32_t i = 0; i + 1 < layout.views.size(); ++i) {
      views.push_back(image::Crop(picture, i % columns * tile, i / columns * tile, seen));
    }
    views.push_back(image::Crop(Resized(std::move(picture), {tile, tile}), 0, 0, seen));
    return views;
  }

  const Tiling tiling_;
};

absl::StatusOr<int32_t> LongestEdge(const Json& size, int32_t fallback, int32_t most) {
  if (size.IsNull()) return fallback;
  return size["longest_edge"].Int(1, most);
}

// The longest side at which no picture has too many tokens, or else that of one tile.
int32_t LongestSideWithin(int32_t max_tokens, const Tiling& tiling) {
  const int32_t views = max_tokens / (tiling.tokens_across * tiling.tokens_across);
  int32_t across = 1;
  while (across <= kMostTilesAcross && (across + 1) * (across + 1) + 1 <= views) ++across;
  // An odd side could be rounded up into another tile.
  return std::max(across * tiling.tile / 2 * 2, 1);
}

OpenedProcessor OpenTiled(const ProcessorFiles& files, const ProcessorOptions& options,
                          Tiling tiling) {
  RETURN_IF_ERROR(files.CheckClass({"Idefics3ImageProcessor", "SmolVLMImageProcessor"}));
  Traits traits{.placeholder = tiling.image};
  ASSIGN_OR_RETURN(traits.pixels, files.ReadPixels({.filter = image::Filter::kLanczos}));
  ASSIGN_OR_RETURN(traits.token,
                   files.config()["image_token_id"].IntOr(128257, 0, kLargestTokenId));
  ASSIGN_OR_RETURN(traits.patch, files.tower()["patch_size"].IntOr(32, 1, kLargestPatch));
  ASSIGN_OR_RETURN(traits.merge, files.config()["scale_factor"].IntOr(2, 1, kLargestMerge));
  ASSIGN_OR_RETURN(tiling.split, files["do_image_splitting"].BoolOr(true));
  ASSIGN_OR_RETURN(tiling.tile, LongestEdge(files["max_image_size"], 364, kLargestView));
  ASSIGN_OR_RETURN(tiling.longest_side, LongestEdge(files["size"], 4 * 364, image::kLongestSide));

  const int32_t patches_across = tiling.tile / traits.patch;
  if (patches_across == 0 || patches_across % traits.merge != 0) {
    return Invalid(files["max_image_size"].Where(), " gives tiles of ", patches_across,
                   " patches across, which a scale_factor of ", traits.merge, " does not divide");
  }
  if (tiling.split &&
      std::min<int32_t>(tiling.longest_side, kLargestView) > kMostTilesAcross * tiling.tile) {
    return Unsupported(files["size"].Where(), " gives more than ", kMostTilesAcross,
                       " tiles across");
  }
  tiling.tokens_across = patches_across / traits.merge;
  traits.most_view_tokens = tiling.tokens_across * tiling.tokens_across;
  if (files.processor().IsNull() && traits.most_view_tokens != 169) {
    return absl::NotFoundError("the model has no processor_config.json, to give image_seq_len");
  }
  RETURN_IF_ERROR(CheckAgrees(files.processor()["image_seq_len"], 169, traits.most_view_tokens));
  if (options.max_tokens && tiling.split) {
    tiling.longest_side =
        std::min(tiling.longest_side, LongestSideWithin(*options.max_tokens, tiling));
  }
  traits.settings = Cat("idefics3 ", tiling.longest_side, " ", tiling.tile, " ", tiling.split, " ",
                        tiling.around, " ", tiling.overview);
  return std::make_unique<Idefics3Processor>(std::move(traits), std::move(tiling));
}

}  // namespace

OpenedProcessor OpenIdefics3(const ProcessorFiles& files, const ProcessorOptions& options) {
  return OpenTiled(files, options, {});
}

OpenedProcessor OpenSmolVlm(const ProcessorFiles& files, const ProcessorOptions& options) {
  Tiling tiling;
  ASSIGN_OR_RETURN(tiling.around, files.Token("fake_image_token", tiling.around));
  ASSIGN_OR_RETURN(tiling.overview, files.Token("global_image_token", tiling.overview));
  ASSIGN_OR_RETURN(tiling.image, files.Token("image_token", tiling.image));
  return OpenTiled(files, options, std::move(tiling));
}

}  // namespace sardine::vision
