#include "tests/engine/vision/made_up_tower.h"

#include <cmath>
#include <numeric>
#include <random>
#include <sstream>

#include "base/status.h"
#include "kernels/pieces.h"
#include "kernels/synthetic.h"

namespace sardine::vision {
namespace {

constexpr int kPoisonSeed = 1 << 30;
constexpr uint8_t kPoison = 255;

uint64_t SeedOf(std::string_view name) {
  return std::accumulate(name.begin(), name.end(), uint64_t{0},
                         [](uint64_t seed, char c) { return seed * 131 + c; });
}

class NamedTensors final : public model::Tensors {
 public:
  explicit NamedTensors(DType dtype) : dtype_(dtype) {}

  bool Has(const std::string& /*name*/) const override { return true; }

  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override {
    std::vector<kernels::TensorSource> sources;
    for (const Part& part : parts) {
      const uint64_t seed = SeedOf(Cat(part.name, part.index, " ", part.selection.first));
      const std::vector<float> values = kernels::RandomFloats(
          part.rows * columns, seed, 2 / std::sqrt(static_cast<float>(columns)));
      sources.push_back(kernels::TensorOf(values, columns, dtype_));
    }
    return kernels::Stacked(sources);
  }

  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override {
    return Stack({&part, 1}, columns);
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& name, int64_t size) override {
    if (name.ends_with("_min")) return std::vector{-1.25F};
    if (name.ends_with("_max")) return std::vector{1.5F};
    return kernels::RandomFloats(size, SeedOf(name));
  }

  absl::StatusOr<bool> Equal(const std::string& a, const std::string& b) override { return a == b; }
  absl::Status RefuseUnused(const std::string& /*prefix*/) override { return absl::OkStatus(); }

 private:
  DType dtype_;
};

}  // namespace

std::vector<MadeUpFamily> MadeUpFamilies() {
  return {
      {"idefics3", R"({"model_type": "idefics3", "vision_config": {"hidden_size": 12,
        "intermediate_size": 19, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 2,
        "image_size": 16}})"},
      {"gemma3", R"({"model_type": "gemma3", "mm_tokens_per_image": 16, "vision_config": {
        "hidden_size": 12, "intermediate_size": 19, "num_hidden_layers": 1,
        "num_attention_heads": 2, "patch_size": 2, "image_size": 16}})"},
      {"qwen2_5_vl", R"({"model_type": "qwen2_5_vl", "vision_config": {"hidden_size": 24,
        "intermediate_size": 19, "depth": 2, "num_heads": 2, "patch_size": 2, "window_size": 12,
        "fullatt_block_indexes": [1], "out_hidden_size": 10}})"},
      {"qwen3_vl", R"({"model_type": "qwen3_vl", "vision_config": {"hidden_size": 12,
        "intermediate_size": 19, "depth": 2, "num_heads": 1, "patch_size": 2,
        "num_position_embeddings": 25, "deepstack_visual_indexes": [0], "out_hidden_size": 10}})"},
      {"gemma4", R"({"model_type": "gemma4", "vision_config": {"hidden_size": 14,
        "intermediate_size": 19, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 1, "head_dim": 12, "patch_size": 2, "pooling_kernel_size": 2,
        "position_embedding_size": 100, "use_clipped_linears": true, "standardize": true}})"},
  };
}

Picture MadeUpPicture(int token_rows, int token_columns, int seed, int views) {
  const View view = {2 * token_rows, 2 * token_columns, token_rows, token_columns};
  return {std::make_shared<std::string>(Cat(token_rows, " ", token_columns, " ", seed, " ", views)),
          {std::vector(views, view)},
          Cat("picture ", seed)};
}

Picture PoisonedPicture() { return MadeUpPicture(2, 3, kPoisonSeed); }

MadeUpProcessor::MadeUpProcessor(int32_t most_tokens)
    : most_tokens_(most_tokens), format_{2, kernels::RandomFloats(3 * 256, 1)} {
  format_.levels[kPoison] = INFINITY;
}

absl::StatusOr<Layout> MadeUpProcessor::LayOut(image::Size size) const {
  return MadeUpPicture(size.height / 4, size.width / 4, 0).layout;
}

absl::StatusOr<std::vector<image::Rgb>> MadeUpProcessor::Cut(std::string_view file) const {
  ++cuts_;
  if (on_cut) on_cut();
  int rows = 0;
  int columns = 0;
  int seed = 0;
  int views = 0;
  std::istringstream(std::string(file)) >> rows >> columns >> seed >> views;
  if (seed < 0) return Invalid("is broken");
  std::mt19937 random(seed);
  std::vector<image::Rgb> all(views, {{4 * columns, 4 * rows}});
  for (image::Rgb& rgb : all) {
    for (int i = 0; i < 3 * rgb.size.pixels(); ++i) rgb.bytes.push_back(random() % kPoison);
    if (seed == kPoisonSeed) rgb.bytes[0] = kPoison;
  }
  return all;
}

std::unique_ptr<model::Tensors> MadeUpTensors(DType dtype) {
  return std::make_unique<NamedTensors>(dtype);
}

std::future<Insets> Send(Encoder& encoder, EncodeRequest request) {
  const auto reply = std::make_shared<std::promise<Insets>>();
  std::future<Insets> future = reply->get_future();
  request.done = [reply](Insets insets) {
    std::promise(std::move(*reply)).set_value(std::move(insets));
  };
  encoder.Encode(std::move(request));
  return future;
}

std::vector<float> VectorsOf(std::span<const kernels::Inset> insets) {
  std::vector<float> all;
  for (const kernels::Inset& inset : insets) {
    const float* first = inset.vectors.get();
    all.insert(all.end(), first, first + inset.positions().size() * inset.depth * kMadeUpHidden);
  }
  return all;
}

}  // namespace sardine::vision
