// What a picture goes through on its way to a prompt: resizing, and each kind of tower.
#include "engine/image/resize.h"
#include "engine/vision/pack.h"
#include "tests/arithmetic/case.h"
#include "tests/arithmetic/made_up.h"

namespace sardine::golden {
namespace {

image::Rgb MadeUpRgb(image::Size size) {
  const std::vector<int32_t> bytes = Numbers("pixels").Tokens(3 * size.width * size.height, 256);
  return {size, {bytes.begin(), bytes.end()}};
}

absl::Status ResizePictures(image::Filter filter, kernels::Backend& /*backend*/, Bits& bits) {
  const image::Rgb picture = MadeUpRgb({157, 61});
  for (const image::Size size : {image::Size{211, 140}, {23, 97}, {64, 7}, {157, 33}}) {
    for (const uint8_t byte : Resize(picture, size, filter).bytes) bits.Add(uint64_t{byte});
  }
  return absl::OkStatus();
}

absl::Status RunTower(const std::string& text, bool int16, kernels::Backend& backend, Bits& bits) {
  constexpr int kLanguageWidth = 20;
  ASSIGN_OR_RETURN(const Json json, Json::Parse(text, "config.json"));
  ASSIGN_OR_RETURN(const vision::TowerConfig config, vision::ReadTowerConfig(json, kLanguageWidth));
  MadeUpTensors tensors("tower", DType::kF32, 1);
  vision::TowerWeights weights;
  RETURN_IF_ERROR(LoadTowerWeights(
      config, tensors, backend,
      int16 ? kernels::Quantization::kInt16 : kernels::Quantization::kNone, weights));
  ASSIGN_OR_RETURN(const vision::PositionTable positions, ReadPositions(config, weights));

  const vision::View view = {4 * config.merge, 5 * config.merge, 4, 5};
  vision::Tower tower(config, weights, backend);
  vision::PackMemory memory(config, view.patches(), int16 ? DType::kScaled16 : DType::kF32);
  RETURN_IF_ERROR(tower.Allocate());
  RETURN_IF_ERROR(memory.Allocate(backend));
  const std::vector<float> levels = Numbers("levels").Floats(3 * 256, 1);
  std::vector<float> vectors(view.tokens() * config.TokenFloats());
  const image::Size size = {view.columns * config.patch.side, view.rows * config.patch.side};
  vision::Pack pack({config, positions, levels}, {{view, MadeUpRgb(size), vectors.data()}});
  while (!pack.done()) RETURN_IF_ERROR(pack.Step(tower, memory, vision::kChunkRows).status());
  SARDINE_CHECK(!pack.Overflowed(0));
  bits.Add(vectors);
  return absl::OkStatus();
}

}  // namespace

std::vector<Case> PictureCases() {
  std::vector<Case> cases = {
      {"resize/bilinear", std::bind_front(ResizePictures, image::Filter::kBilinear)},
      {"resize/bicubic", std::bind_front(ResizePictures, image::Filter::kBicubic)},
      {"resize/lanczos", std::bind_front(ResizePictures, image::Filter::kLanczos)}};
  const auto add = [&cases](std::string_view family, std::string_view own) {
    const std::string config = Cat(R"({"model_type": ")", family, R"(", "vision_config": {
        "hidden_size": 40, "intermediate_size": 27, "num_hidden_layers": 2,
        "num_attention_heads": 2, "patch_size": 3, )",
                                   own, "}}");
    cases.push_back({Cat("tower/", family, "-f32"), std::bind_front(RunTower, config, false)});
    cases.push_back({Cat("tower/", family, "-int16"), std::bind_front(RunTower, config, true)});
  };
  add("idefics3", R"("image_size": 30)");
  add("qwen2_5_vl", R"("out_hidden_size": 20, "window_size": 18, "fullatt_block_indexes": [1])");
  add("qwen3_vl", R"("out_hidden_size": 20, "num_position_embeddings": 49,
                     "deepstack_visual_indexes": [0])");
  add("gemma4", R"("num_key_value_heads": 1, "head_dim": 20, "pooling_kernel_size": 2,
                   "position_embedding_size": 10, "standardize": true)");
  return cases;
}

}  // namespace sardine::golden
